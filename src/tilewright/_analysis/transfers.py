"""Which bytes each access to global memory touches, and how well its threads share their requests."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np

from tilewright._analysis.scopes import Scope
from tilewright._analysis.trace import Instances, Trace
from tilewright._analysis.views import View
from tilewright._backends.gpu.layouts.layout import Layout
from tilewright._backends.gpu.layouts.routes import offsets
from tilewright._backends.gpu.placed import layout_of
from tilewright._ir import Op
from tilewright._ir.numerics import Elements
from tilewright._ir.ops import READS, WRITES, accessed_tile

#: Memory moves in sectors. L1 looks up one line in each cycle.
SECTOR_BYTES, LINE_BYTES = 32, 128
_SAMPLED_ELEMS, _SAMPLED_REQUESTS = 1024, 8
_FIRST = np.zeros((1, 1), np.int64)


@dataclass(frozen=True)
class Requests:
    """An average instruction of one warp."""

    lines: float = 1
    sectors: float = 1
    #: The sectors that the same bytes would fill.
    fewest_sectors: float = 1


@dataclass(frozen=True, eq=False)
class Transfer:
    """The traced executions of one access. Each vector has an entry for each."""

    op: Op
    #: The position of the array among the parameters.
    parameter: int
    instances: Instances
    #: Equal for two executions, of any accesses, that touch the same tile.
    tiles: Elements
    #: The bytes of the elements that are in the array, and those of their sectors.
    useful_bytes: Elements
    moved_bytes: Elements
    #: The length of a piece that is contiguous in memory, and what one request to L2 moves, which is within a line.
    segment_bytes: float
    request_bytes: float
    #: None for the copy engine.
    requests: Requests | None
    #: Whether its positions depend on something unknown.
    is_guess: bool
    #: Whether some rows start within a word.
    has_odd_pitch: bool

    @property
    def reads(self) -> bool:
        return bool(self.op.attrs.get("access", self.op.kind) in READS)

    @property
    def writes(self) -> bool:
        return self.op.kind in WRITES

    @property
    def tile_bytes(self) -> int:
        return math.prod(layout_of_access(self.op).shape) * self.op.operands[0].dtype.itemsize

    @property
    def splits(self) -> float:
        """The second requests that the copy engine makes for each row, if rows straddle lines."""
        return 0 if self.requests else max(min(self.segment_bytes, LINE_BYTES) / self.request_bytes - 1, 0)

    @cached_property
    def inside_share(self) -> float:
        """How much of an average tile is in the array."""
        return min(float(np.average(self.useful_bytes, weights=self.instances.weight + 1e-9)) / self.tile_bytes, 1)


def layout_of_access(op: Op) -> Layout:
    return op.attrs.get("layout") or layout_of(accessed_tile(op))


def uses_copy_engine(op: Op) -> bool:
    means = op.attrs.get("stream") or op.attrs.get("staging")
    return bool(means and means.tensor_map)


def find_transfers(trace: Trace) -> list[Transfer]:
    return [_transfer(op, instances) for op, instances in trace.transfers.items() if instances.scope.size]


def _transfer(op: Op, instances: Instances) -> Transfer:
    scope, layout = instances.scope, layout_of_access(op)
    view, launch = scope.view(op.operands[0]), scope.role.launch
    parameter = next(position for position, arrays in enumerate(launch.arrays) if arrays is view.arrays)
    relative = replace(view, address=view.address - launch.origin_of(parameter))
    tiles, elems = (_boxes if "axes" in op.attrs else _indexed)(op, scope, relative, layout.shape)
    tiles, elems = (np.broadcast_to(part[:, 0], scope.size) for part in (tiles, elems))

    fullest = scope.child(None, np.array([elems.argmax()]))
    addresses = _addresses(op, fullest, _corner(op, fullest, layout))
    sectors = np.unique(addresses[addresses >= 0] // SECTOR_BYTES)
    bytes_per_elem = len(sectors) * SECTOR_BYTES / max(int((addresses >= 0).sum()), 1)
    segments = 1 + int((np.diff(sectors) > 1).sum())
    segment_bytes = max(elems.max() * bytes_per_elem if segments == 1 else len(sectors) * SECTOR_BYTES / segments, 1)
    requests = None if uses_copy_engine(op) else _requests(op, fullest, layout, view.itemsize)
    is_guess = any(position.is_guess for position in scope.positions(op, layout.shape, _FIRST))
    if requests and op.kind in WRITES:  # L1 gathers reads, but each instruction's writes go to L2 by themselves
        request_bytes = SECTOR_BYTES * requests.sectors / requests.lines
    else:
        request_bytes = max(len(sectors), 1) * SECTOR_BYTES / _lines(addresses, view.itemsize, in_rows=not requests)
    has_odd_pitch = any(((stride > 1) & (stride * view.itemsize % 4 > 0)).any() for stride in view.strides)
    sizes = elems * view.itemsize, elems * bytes_per_elem, segment_bytes, request_bytes
    return Transfer(op, parameter, instances, tiles, *sizes, requests, is_guess, has_odd_pitch)


def _lines(addresses: Elements, itemsize: int, in_rows: bool) -> int:
    """The copy engine works in rows as long as a line, and asks twice for a line that two of them share."""
    wanted = np.sort(addresses[addresses >= 0])
    rows = np.arange(len(wanted)) * itemsize // LINE_BYTES * in_rows
    return 1 + int(np.count_nonzero(np.diff(wanted // LINE_BYTES + rows)))


def _boxes(op: Op, scope: Scope, view: View, shape: tuple[int, ...]) -> tuple[Elements, Elements]:
    """A box counts as the one on a grid of such boxes that it overlaps most. Those within a sector count as one."""
    along = dict(zip(op.attrs["axes"], shape, strict=True))
    extents = [along.get(axis, 1) for axis in range(len(view.shape))]
    corner, lengths = [], []
    for start, extent, size in zip(_indices(op, scope, view, _FIRST), extents, view.shape, strict=True):
        lengths.append(np.maximum(np.minimum(start + extent, size) - np.maximum(start, 0), 0))
        corner.append(np.maximum(np.minimum(start + extent // 2, size - 1), 0) // extent * extent)
    # An odd factor keeps different sectors apart, even when it wraps.
    tiles = view.addresses(corner) // SECTOR_BYTES * 0x9E3779B1 + hash(tuple(extents))
    return tiles, reduce(np.multiply, lengths, np.ones((1, 1)))


def _indexed(op: Op, scope: Scope, view: View, shape: tuple[int, ...]) -> tuple[Elements, Elements]:
    """Such a tile is known by its first element. How much of it is wanted is an average over all executions."""
    size, probes = math.prod(shape), max(_SAMPLED_ELEMS // scope.size, 1)
    at = np.random.default_rng(0).integers(size, size=(scope.size, probes)) if size > probes else np.arange(size)[None]
    tiles = view.addresses(_indices(op, scope, view, _FIRST)) // SECTOR_BYTES
    return tiles, np.array([[np.mean(_addresses(op, scope, at) >= 0) * size]])


def _indices(op: Op, scope: Scope, view: View, at: Elements) -> list[Elements]:
    """A guess is taken to lie within the array."""
    positions = zip(scope.positions(op, layout_of_access(op).shape, at), view.shape, strict=True)
    return [index % np.maximum(size, 1) if is_guess else index for (index, is_guess), size in positions]


def _addresses(op: Op, scope: Scope, at: Elements) -> Elements:
    """Of these elements of the tile, with -1 for those that are skipped."""
    view = scope.view(op.operands[0])
    indices = _indices(op, scope, view, at)
    wanted = view.contains(indices) & (at >= 0)
    if "axes" not in op.attrs:
        mask, is_guess = scope.elements(op.operands[1], at)
        wanted = wanted & (mask | is_guess)
    return np.where(wanted, view.addresses(indices), -1)


def _corner(op: Op, scope: Scope, layout: Layout) -> Elements:
    """The first elements of the tile, along the axes that step least in memory first."""
    shape = layout.shape
    if math.prod(shape) <= _SAMPLED_ELEMS:
        return np.arange(math.prod(shape))[None]
    pitches = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    first, *seconds = _addresses(
        op, scope, np.array([[0, *(p * (n > 1) for p, n in zip(pitches, shape, strict=True))]])
    )[0]
    at = np.zeros(1, np.int64)
    for axis in sorted(range(len(shape)), key=lambda axis: abs(seconds[axis] - first)):
        at = (np.arange(min(shape[axis], max(_SAMPLED_ELEMS // len(at), 1)))[:, None] * pitches[axis] + at).ravel()
    return at[None]


def _requests(op: Op, scope: Scope, layout: Layout, itemsize: int) -> Requests:
    """From the first few instructions of the first warp."""
    rank, run, lanes = len(layout.shape), op.attrs["runs"].length, scope.role.launch.plan.target.lanes
    if not rank:
        return Requests()
    registers = offsets(layout.registers, rank)[::run][:_SAMPLED_REQUESTS, None, :rank]
    position = np.moveaxis(registers + offsets(layout.threads, rank)[:lanes, :rank], -1, 0)
    at = np.asarray(np.ravel_multi_index(tuple(position), layout.shape, mode="clip"))
    addresses = np.sort(_addresses(op, scope, at.reshape(1, -1)).reshape(at.shape), axis=1)

    def distinct(unit_bytes: int) -> float:
        return max(np.count_nonzero(np.diff(addresses // unit_bytes, prepend=-1)) / len(addresses), 1)

    return Requests(
        distinct(LINE_BYTES), distinct(SECTOR_BYTES), math.ceil(distinct(1) * run * itemsize / SECTOR_BYTES)
    )
