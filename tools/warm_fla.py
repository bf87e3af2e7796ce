"""Compiles one share of the kernels that FLA tunes among, so that all cores can fill Triton's cache before a benchmark.

    for i in $(seq 0 11); do python tools/warm_fla.py $i 12 deltanet recurrent & done; wait

It times nothing and stores no choice, so FLA still tunes itself as it would have.
"""

import itertools
import sys

import fla.ops  # noqa: F401  It defines subclasses of Autotuner.
from triton.runtime.autotuner import Autotuner

from tilewright._bench.operators import TABLE
from tilewright._bench.operators.entries import Maker


def compile_only(share, shares):
    """What takes the place of an autotuner's launch."""
    seen, turn = set(), itertools.count()

    def run(tuner, *args, **kwargs):
        tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
        sizes = {name: x for name, x in (tuner.nargs | kwargs).items() if isinstance(x, int | None) and name != "T"}
        if (key := (tuner.base_fn, str(sizes))) in seen:
            return
        seen.add(key)
        for config in (config for config in tuner.prune_configs(kwargs) if next(turn) % shares == share):
            try:
                tuner.fn.run(*args, **kwargs | config.all_kwargs() | {"warmup": True})
            except Exception as error:
                print(tuner.base_fn.__name__, repr(error)[:200])

    return run


def main(share, shares, *groups):
    run = compile_only(int(share), int(shares))
    for kind in Autotuner, *Autotuner.__subclasses__():
        kind.run = run
    for workload in (each for entry in TABLE.values() for each in entry.workloads if each.group in groups):
        arguments = workload.case.arguments(Maker("cuda", workload.case.dtype))
        workload.peer.prepare(arguments)(**arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
