"""Compares a target with the interpreter on random programs. A seed always gives the same program.

    python tests/random_programs/campaign.py --target emulate:sm_90 --seeds 0:5000 --workers 2
    python tests/random_programs/campaign.py --target sm_90 --seeds 0:1000 --workers 16 --seconds 90
    python tests/random_programs/campaign.py --target sm_90 --seeds 0:200 --build-only
    python tests/random_programs/campaign.py --seeds 17 --show
    python tests/random_programs/campaign.py --seeds 17 --shrink --out reproducers

The exit status is 1 if any program failed.
"""

import argparse
import os
import sys
import time
from collections import Counter
from itertools import takewhile
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).parents[1])
    # The workers fill the cores already. NumPy reads this when it is imported.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"

from random_programs.shrink import shrink
from random_programs.workers import Pool
from tilewright.conformance._mirror import needs_device
from tilewright.conformance._programs.generator import generate
from tilewright.conformance._programs.outcomes import Outcome
from tilewright.conformance._programs.program import Program


def _seeds(text: str) -> list[int]:
    ranges = [[int(end) for end in part.split(":")] for part in text.split(",")]
    return [seed for ends in ranges for seed in (range(*ends) if len(ends) > 1 else ends)]


def _parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--target", default="emulate:sm_90")
    parser.add_argument("--seeds", type=_seeds, default="0:100", help="such as 0:5000 or 3,17")
    parser.add_argument("--workers", type=int, default=os.cpu_count(), help="worker processes")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="start no program after this long")
    parser.add_argument("--timeout", type=float, default=120, help="seconds after which a program counts as hung")
    parser.add_argument("--build-only", action="store_true", help="compile and run nothing, which needs no GPU")
    parser.add_argument("--show", action="store_true", help="only print the programs")
    parser.add_argument("--shrink", action="store_true", help="cut each failing program down, and print it")
    parser.add_argument("--out", type=Path, help="a folder that gets a standalone script for each failure")
    options = parser.parse_args(argv)
    if options.workers < 1:
        parser.error("--workers must be at least 1")
    return options


def _save(program: Program, options: argparse.Namespace) -> None:
    if options.out:
        options.out.mkdir(parents=True, exist_ok=True)
        (options.out / f"seed_{program.seed}.py").write_text(program.reproducer(options.target))


def _shrunk(program: Program, failure: Outcome, pool: Pool) -> Program:
    small = shrink(program, lambda candidate: pool.outcome(candidate).symptom == failure.symptom)
    print(f"# seed {program.seed}, shrunk\n{small.listing()}{pool.outcome(small).detail}\n", flush=True)
    return small


def main(argv: list[str] | None = None) -> int:
    options, started = _parse(argv), time.monotonic()
    in_time = takewhile(lambda _: time.monotonic() - started < options.seconds, options.seeds)
    programs = (generate(seed, crowded=needs_device(options.target)) for seed in in_time)
    if options.show:
        print(*(f"# seed {program.seed}\n{program.listing()}" for program in programs), sep="\n")
        return 0
    kinds, paths, failures = Counter(), Counter(), []
    with Pool(options.target, options.build_only, options.workers, options.timeout) as pool:
        for program, outcome in pool.run(programs):
            kinds[outcome.kind] += 1
            paths.update(outcome.fast_paths)
            if outcome.kind != "passed":
                print(f"seed {program.seed}: {outcome.kind}: {outcome.headline}", flush=True)
            if outcome.failed:
                failures.append((program, outcome))
                _save(program, options)
        counts = ", ".join(f"{count} {kind}" for kind, count in kinds.most_common())
        reached = "; ".join(f"{count} {path}" for path, count in paths.most_common())
        seconds = time.monotonic() - started
        print(f"{options.target}: {kinds.total()} programs in {seconds:.0f} s: {counts}. Paths: {reached}", flush=True)
        for program, outcome in failures if options.shrink else []:
            _save(_shrunk(program, outcome, pool), options)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
