"""Random kernels with loops, branches, reductions and products, against the interpreter."""

from collections import Counter

from tilewright.conformance._programs.generator import generate
from tilewright.conformance._programs.outcomes import attempt


def test_random_programs_agree_with_the_interpreter(target, tmp_path, monkeypatch, pytestconfig):
    monkeypatch.setenv("TILEWRIGHT_EMULATOR_SEED", "0")
    paths, count = Counter(), pytestconfig.getoption("programs")
    for seed in range(count):
        program = generate(seed)
        outcome = attempt(program, target, False, tmp_path)
        assert not outcome.failed, f"seed {seed}: {outcome.detail}\n{program.listing()}"
        paths.update(outcome.fast_paths)
    # Otherwise the programs would test only the generic lowering.
    if target.endswith("sm_90") and count >= 40:
        for path in ["mma runs on wgmma", "load runs ahead", "store goes through", "gather moves"]:
            assert any(taken.startswith(path) for taken in paths), path
