"""Times cases on the GPU as `tilewright bench` does: replays of a graph, after a rest, on arrays that are not in L2."""

import math
import time
from functools import cache, partial

import torch
from launches import Array, Indices, Table

from tilewright._bench.timing import interleave
from tilewright._runtime import build

DEVICE = "cuda"
_REPLAY_US, _REST_SECONDS, _ROUNDS = 4000, 0.02, 3
_FEWEST_CALLS, _MOST_CALLS = 4, 200
#: Arrays rotate through enough sets to fill L2 three times. If that takes too many, L2 is flushed before each replay.
_L2_FILLS, _MOST_SETS = 3, 200
_ALIGNMENT_ELEMS = 512


def argument_sets(case, count):
    """Each has arrays of its own, of random numbers."""
    columns = [_arrays(arg, count) if isinstance(arg, Array) else [arg] * count for arg in case.args]
    return list(zip(*columns, strict=True))


def _arrays(like, count):
    """Descriptions here are dense, whatever the order of their axes."""
    if isinstance(like, Table) and count > 1:
        return _arrays(like, 1) * count
    pitch = -(-math.prod(like.shape) // _ALIGNMENT_ELEMS) * _ALIGNMENT_ELEMS
    dtype = getattr(torch, str(like.dtype))
    if isinstance(like, Indices):
        storage = torch.randint(like.limit, (count * pitch,), dtype=dtype, device=DEVICE)
    elif dtype.is_floating_point:
        storage = torch.randn(count * pitch, dtype=dtype if dtype.itemsize > 1 else torch.bfloat16, device=DEVICE)
    else:
        storage = torch.randint(-128, 128, (count * pitch,), dtype=dtype, device=DEVICE)
    storage = storage.to(dtype)
    return [storage.as_strided(like.shape, like.strides, index * pitch) for index in range(count)]


def race(cases, l2_bytes):
    """The times of cases that take the same arrays, by name. They take turns."""
    torch.cuda.set_stream(_stream())
    wanted = max(math.ceil(_L2_FILLS * l2_bytes / _touched_bytes(cases[0])), 2)
    sets = argument_sets(cases[0], min(wanted, _MOST_SETS))
    flush = _filler(_L2_FILLS * l2_bytes).sum if wanted > _MOST_SETS else lambda: None
    figures = interleave({case.name: _sampler(case, sets, flush) for case in cases}, _ROUNDS)
    return {
        name: {"us": round(figure.median, 3), "spread": round(figure.spread, 4)} for name, figure in figures.items()
    }


def _touched_bytes(case):
    """Or fewer, since a table counts for nothing."""
    arrays = [arg for arg in case.args if isinstance(arg, Array) and not isinstance(arg, Table)]
    return sum(math.prod(x.shape) * x.dtype.itemsize for x in arrays)


def _sampler(case, sets, flush):
    # Each captured launch of some kernels uses up one of their counters, and with none left they run another way.
    build._launchers.clear()
    launch = case.kernel.replace_hints()[case.grid]
    calls = [
        partial(launch, *(real if isinstance(arg, Array) else arg for arg, real in zip(case.args, args, strict=True)))
        for args in sets
    ]
    count = min(max(math.ceil(_REPLAY_US / _elapsed_us(calls[0], lambda: None)), _FEWEST_CALLS), _MOST_CALLS)
    calls *= math.ceil(count / len(calls))
    # `torch.cuda.graph` would give all cached memory back to the driver first, which is slow.
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    for call in calls:
        call()
    graph.capture_end()

    def sample():
        time.sleep(_REST_SECONDS)
        return _elapsed_us(graph.replay, flush) / len(calls)

    return sample


def _elapsed_us(work, flush):
    """An untimed run goes first. It wakes the card, and keeps it busy while the host queues the timed one."""
    start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    work()
    flush()
    start.record()
    work()
    stop.record()
    stop.synchronize()
    return start.elapsed_time(stop) * 1e3


@cache
def _stream():
    """The default stream cannot be captured."""
    return torch.cuda.Stream()


@cache
def _filler(size_bytes):
    return torch.randn(size_bytes // 4, device=DEVICE)
