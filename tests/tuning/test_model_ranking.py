"""What the performance model does for the tuner: on descriptions, and on the mock GPU, where a launch takes a
microsecond for each block along x and computes nothing."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from mock_gpu import on_gpu
from tuning_kernels import blocks, increment, matmul, row_sums, tiles

import tilewright as tw
from tilewright._analysis import pricing
from tilewright._backends.cuda import driver

MATRICES = [tw.ArrayDescription((1024, 1024), tw.float16)] * 3
STREAM = 1 << 40


@pytest.fixture(autouse=True)
def in_this_process():
    with tw.compiler_timeout(None):
        yield


@pytest.fixture
def model(monkeypatch):
    """Makes a function of the constants and hints the model. Gives the list of what it has priced."""

    def install(cost, alternatives=()):
        def price(kernel, grid, args, profile, stream):
            hints = {name: value for name, value in kernel._hints.items() if value is not None and name != "opt_level"}
            priced.append(config := dict(zip(kernel._signature, args, strict=True)) | hints)
            options = [each for each in alternatives if each.keys().isdisjoint(hints)]
            return SimpleNamespace(time_us=cost(**config), identity=tuple(hints.items()), alternatives=options)

        priced = []
        monkeypatch.setattr(pricing, "price", price)
        return priced

    return install


def pick(tuned, grid=tiles, args=MATRICES):
    with tw.target("sm_90"):
        return tuned.choose(grid, *args)


def test_explain_and_compile_take_the_models_pick(cache):
    tuned = tw.autotune(matmul, BM=[16, 128], BN=128, BK=64)
    choice = pick(tuned)
    assert choice.config["BM"] == 128 and not choice.is_measured
    searched = {name for trial in choice.trials for name in trial.config}
    assert searched >= {"num_stages", "num_warp_groups", "block_band", "persistent"}
    report = tw.explain(tuned, tiles, MATRICES, device="h100", build=False)
    assert (
        report.time_us
        == tw.explain(choice.kernel, tiles, (*MATRICES, 128, 128, 64), device="h100", build=False).time_us
    )
    assert not cache.exists()
    with pytest.raises(TypeError, match="only describes an array"):
        tuned[tiles](*MATRICES)
    small, x = tw.autotune(increment, BLOCK=[1, 1024]), np.zeros(1 << 20, np.float32)
    assert "[1024]" in tw.compile(small, (x,), grid=blocks, target="sm_90").ir


def test_a_configuration_that_does_not_fit_is_skipped_unless_it_is_forced():
    """T31. This device has 227 KiB of shared memory, and a stage takes 48."""

    def explain(stages):
        tuned = tw.autotune(matmul, BM=128, BN=256, BK=64, num_stages=stages)
        return tw.explain(tuned, tiles, MATRICES, device="h100")

    plain = matmul.replace_hints(num_stages=2)
    assert explain([5, 2]).time_us <= tw.explain(plain, tiles, (*MATRICES, 128, 256, 64), device="h100").time_us
    for stages in (5, [5, 6]):
        with pytest.raises(tw.TileError, match=r"needs 2\d{5} bytes of shared memory for num_stages=5 .* has 232448"):
            explain(stages)


def test_a_smaller_card_takes_fewer_stages_and_says_why():
    """T31. This target has 99 KiB of shared memory, and a stage takes 32."""

    def remarks(stages):
        compiled = tw.compile(matmul.replace_hints(num_stages=stages), (*MATRICES, 128, 128, 64), target="sm_89")
        return "\n".join(map(str, compiled.remarks))

    assert "software pipeline of 3 slots" in remarks(5)
    assert "num_stages=5 needs 163840 bytes of shared memory, and sm_89 has 101376" in remarks(5)
    assert "num_stages" not in remarks(3)


def test_a_large_space_is_searched_with_few_prices(model):
    priced = model(lambda BM, BN, BK, **_: 1 + abs(BM - 48) + abs(BN - 112) + abs(BK - 32))
    sizes = range(16, 129, 16)
    assert pick(tw.autotune(matmul, BM=sizes, BN=sizes, BK=sizes)).config == {"BM": 48, "BN": 112, "BK": 32}
    assert len(priced) == 36


@pytest.mark.parametrize(("gain", "hints"), [(0.99, {}), (0.9, {"num_stages": 2, "block_band": 4})])
def test_the_compilers_choices_are_overruled_only_for_a_clear_gain(model, gain, hints):
    def cost(BM, num_stages=None, block_band=None, **_):
        return BM * (gain if num_stages else 1) * (gain if block_band else 1)

    model(cost, [{"num_stages": 2}, {"block_band": 4}])
    assert pick(tw.autotune(matmul, BM=[128, 64], BN=64, BK=64)).config == {"BM": 64, "BN": 64, "BK": 64, **hints}


def test_what_the_model_cannot_price_still_runs(model):
    model(lambda **_: 1 / 0)
    assert pick(tw.autotune(matmul, BM=[128, 64], BN=64, BK=64)).config["BM"] == 128


def test_the_models_best_are_measured_and_only_written_arrays_are_saved(mock, model):
    """T23. The model is wrong here: larger blocks are faster."""
    model(lambda BLOCK, num_warp_groups=0, **_: 1000 + BLOCK + num_warp_groups, [{"num_warp_groups": 2}])
    tuned = tw.autotune(row_sums.replace_hints(), BLOCK=[128, 64, 32, 16], top_k=3)
    x, out = on_gpu(torch.ones(8, 16), 1), on_gpu(torch.ones(8), 1)
    mock.current_streams[1] = STREAM
    choice = tuned.choose(lambda BLOCK: 128 // BLOCK, x, out)
    measured = [trial.config for trial in choice.trials if trial.time_us]
    assert measured == [{"BLOCK": 32}, {"BLOCK": 16}, {"BLOCK": 16, "num_warp_groups": 2}]
    assert choice.config == measured[0]
    assert {(launch.device, launch.stream) for launch in mock.launches} == {(1, STREAM)}
    # One copy saves `out`, one restores it before each launch and at the end, and four look at it.
    assert mock["copy_count"] == 1 + mock["launch_count"] + 1 + 4
    assert mock["live_objects"] == 0 and mock.current_context() == 0


def test_the_model_reads_no_array_while_the_launchs_own_stream_is_captured(mock, monkeypatch):
    @tw.autotune(BLOCK=[128, 256])
    @tw.kernel
    def fill(x, counts, BLOCK: tw.Constant[int]):
        for i in range(tw.load(counts, 0, ())):
            tw.store(x, i, tw.ones(BLOCK, x.dtype))

    names, call = [], driver.call
    monkeypatch.setattr(driver, "call", lambda name, *words: names.append(name) or call(name, *words))
    mock["capturing_stream"] = STREAM
    tw.launch(STREAM, 1, fill, (on_gpu(torch.zeros(512)), on_gpu(torch.ones(1, dtype=torch.int32))))
    assert [launch.stream for launch in mock.launches] == [STREAM]
    assert not any("Memcpy" in name for name in names)


def test_under_capture_the_models_pick_runs_and_tuning_waits(mock, model):
    """T26."""
    priced, x = model(lambda BLOCK, **_: BLOCK), on_gpu(torch.zeros(8192))

    def tuned():
        return tw.autotune(increment.replace_hints(), BLOCK=[8192, 4096])

    mock.current_streams[0] = mock["capturing_stream"] = STREAM
    (first := tuned())[blocks](x)
    tuned()[blocks](x)
    assert [launch.grid[0] for launch in mock.launches] == [2, 2] and mock["copy_count"] == 0
    assert len(priced) == 2, "the pick is stored"

    mock.current_streams[0] = 0
    first[blocks](x)
    assert (mock.last.grid[0], mock.last.stream) == (1, 0) and mock["flush_count"]

    mock["launch_count"] = 0
    for kernel in (first, tuned()):
        tw.launch(STREAM, blocks, kernel, (x,))
    assert [(launch.grid[0], launch.stream) for launch in mock.launches] == [(1, STREAM)] * 2


def test_hints_of_one_wrong_constant_are_no_majority(model, timed_by_blocks, monkeypatch):
    """The interpreter stands in for a GPU, since the mock computes nothing."""
    model(lambda BLOCK, **_: 1000 + BLOCK, [{"num_stages": n} for n in (1, 2, 3)])
    monkeypatch.setattr("tilewright._tuning.problem.Problem.profile", "a profile")
    monkeypatch.delenv("TILEWRIGHT_STRICT")
    with tw.target("interpreter"), pytest.warns(RuntimeWarning, match="BLOCK=64 is dropped: going by the majority"):
        tw.autotune(row_sums, BLOCK=[64, 100, 128], top_k=6)[2](np.ones((2, 100)), out := np.zeros(2))
    assert out.tolist() == [100, 100]
