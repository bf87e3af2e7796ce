"""Small changes that a user could make to a launch: to its hints, its tiles, its arrays' strides and its precision."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from typing import Any, NamedTuple

from tilewright._analysis.launches import Launch, plan_launch, target_for
from tilewright._analysis.pricing import neighbouring_hints, predict
from tilewright._analysis.timing import Prediction
from tilewright._backends.arrays import Array
from tilewright._backends.gpu.compiler import plan_program
from tilewright._errors import TileError
from tilewright._explain.findings import is_uncoalesced
from tilewright._explain.subjects import Subject
from tilewright._ir import VECTOR_BYTES, DType, Op, Value, dtypes
from tilewright._ir.ops import ACCESSES, accessed_tile
from tilewright._language import ConstantAnnotation
from tilewright._passes.rewrite import Rewriter
from tilewright._runtime.descriptions import ArrayDescription
from tilewright._runtime.grids import GridLike

#: Those that the compiler follows.
_OWN_HINTS = ("num_stages", "num_warp_groups", "block_band", "persistent", "cluster", "tensor_cores")
#: Footprints come from samples, so those of equal work may differ by this much.
_SAME_WITHIN = 0.02
#: The search for better tiles ends after this many steps, or at one that gains less than this.
_MOST_STEPS, _LEAST_STEP = 8, 1.02


class Change(NamedTuple):
    topic: str
    message: str
    #: None if the compiler refuses it.
    prediction: Prediction | None


def changes(subject: Subject) -> Iterator[Change]:
    """Its prediction is one for which it was not built, like those of the changes."""
    for find in (_hints, _tiles, _strides, _precisions):
        yield from find(subject)


def _replanned(now: Prediction, **changed: Any) -> Prediction | None:
    launch = now.study.launch
    parts: dict[str, Any] = {"kernel": launch.kernel, "grid": launch.grid, "args": launch.args} | changed
    try:
        return predict(plan_launch(**parts, profile=now.profile), now.profile)
    except (TileError, ValueError):
        return None


def _hints(subject: Subject) -> Iterator[Change]:
    kernel = subject.launch.kernel
    removals = [(name, None) for name in _OWN_HINTS if kernel._hints[name] is not None]
    neighbours = [(name, value) for name, values in neighbouring_hints(subject.launch).items() for value in values]
    for name, value in [*removals, *neighbours]:
        message = f"Leave out the hint `{name}`." if value is None else f"Give the hint `{name}={value}`."
        yield Change(name, message, _replanned(subject.prediction, kernel=kernel.replace_hints(**{name: value})))


def _tiles(subject: Subject) -> Iterator[Change]:
    """Takes the best step from tile to tile, for as long as that gains."""
    best = subject.prediction
    for _ in range(_MOST_STEPS):
        grid = subject.grid if callable(subject.grid) else best.study.launch.grid
        better = min(_neighbouring_tiles(best, grid), key=lambda each: each.time_us, default=best)
        if better.time_us * _LEAST_STEP > best.time_us:
            break
        best = better
    before, after = subject.launch, best.study.launch
    pairs = zip(before.kernel._signature, before.args, after.args, strict=True)
    if changed := [f"{name}={new}" for name, old, new in pairs if type(old) is int and old != new]:
        follows = "" if after.grid == before.grid else f", and a grid to match, such as {after.grid}"
        yield Change("tiles", f"Pass `{', '.join(changed)}`{follows}.", best)


def _neighbouring_tiles(now: Prediction, grid: GridLike) -> Iterator[Prediction]:
    """Halves and doubles each constant that is an extent of a tile, with a grid that still covers the same data."""
    launch, shapes = now.study.launch, _accessed_shapes(now.study.launch)
    for position, ((_, note), old) in enumerate(zip(launch.kernel._parameters, launch.args, strict=True)):
        if not isinstance(note, ConstantAnnotation) or type(old) is not int or not any(old in each for each in shapes):
            continue
        for new in [2 * old] + [old // 2] * (old % 2 == 0):
            kept = _replanned(now, grid=grid, args=(*launch.args[:position], new, *launch.args[position + 1 :]))
            if kept and _accessed_shapes(kept.study.launch) != shapes:
                is_settled = callable(grid) or (new < old and _covers_the_same(now, kept))
                options = chain(() if is_settled else _regridded(kept, old / new), [kept])
                yield from islice((option for option in options if _covers_the_same(now, option)), 1)


def _accessed_shapes(launch: Launch) -> list[tuple[int, ...]]:
    return [accessed_tile(op).shape for op in launch.function.body.walk() if op.kind in ACCESSES]


def _regridded(prediction: Prediction, factor: float) -> Iterator[Prediction]:
    launch = prediction.study.launch
    for axis, blocks in enumerate(launch.grid):
        if (scaled := math.ceil(blocks * factor)) != blocks:
            grid = (*launch.grid[:axis], scaled, *launch.grid[axis + 1 :])
            yield predict(replace(launch, grid=grid), prediction.profile)


def _covers_the_same(first: Prediction, second: Prediction) -> bool:
    before, after = first.replay.footprints, second.replay.footprints
    return all(math.isclose(size, after.get(array, 0), rel_tol=_SAME_WITHIN) for array, size in before.items())


def _strides(subject: Subject) -> Iterator[Change]:
    """Tries each array that lost a fast path with aligned rows, and with its last two axes stored the other way."""
    now, launch = subject.prediction, subject.launch
    declined = {(remark.file, remark.line) for remark in launch.plan.remarks if remark.declined}
    suspects = {}
    for transfer in now.study.transfers:
        use, location = launch.arrays[transfer.parameter][0].use, transfer.op.location
        is_declined = location and (location.file, location.line) in declined
        if is_uncoalesced(transfer) or not _has_aligned_rows(use.array) or is_declined:
            suspects[use.name] = use.array
    named = dict(zip(launch.kernel._signature, launch.args, strict=True))
    suspects = {name: array for name, array in suspects.items() if name in named and array.shape}

    def attempt(orders: dict[str, list[int]]) -> Prediction | None:
        new = {
            name: ArrayDescription((x := suspects[name]).shape, x.dtype, _aligned(x, order))
            for name, order in orders.items()
        }
        return _replanned(now, args=tuple((named | new).values()))

    aligned = {name: _order(array) for name, array in suspects.items() if not _has_aligned_rows(array)}
    if aligned:
        names = ", ".join(f"`{name}`" for name in aligned)
        message = f"Store {names} in contiguous rows that start at multiples of {VECTOR_BYTES} bytes."
        yield Change("strides", message, attempt(aligned))
    for name, array in suspects.items():
        *outer, inner = _order(array)
        if outer and array.shape[outer[-1]] > 1:
            message = f"Store `{name}` in aligned rows along axis {outer[-1]}, in place of axis {inner}."
            yield Change("strides", message, attempt({name: [*outer[:-1], inner, outer[-1]]}))


def _has_aligned_rows(array: Array) -> bool:
    return array.address % VECTOR_BYTES == 0 and array.strides == _aligned(array, _order(array))


def _order(array: Array) -> list[int]:
    """The axes as they lie in memory, outermost first."""
    return sorted(range(len(array.shape)), key=lambda axis: (array.shape[axis] > 1, -abs(array.strides[axis])))


def _aligned(array: Array, order: list[int]) -> tuple[int, ...]:
    """The strides of a copy with aligned rows. Axes of one element, and broadcast ones, keep theirs."""
    strides, pitch, unit = list(array.strides), 1, VECTOR_BYTES // array.dtype.itemsize
    for axis in (axis for axis in reversed(order) if array.shape[axis] > 1 and array.strides[axis]):
        strides[axis], pitch = pitch, -(-pitch * array.shape[axis] // unit) * unit
    return tuple(strides)


def _precisions(subject: Subject) -> Iterator[Change]:
    now, function = subject.prediction, subject.launch.function
    for topic, (applies, options, message) in _RELAXATIONS.items():
        chosen = {op for op in function.body.walk() if applies(op) and not options.keys() & op.attrs.keys()}
        if chosen:
            relaxed = _Relaxer(chosen, options).run(function)
            with suppress(TileError):
                launch = replace(subject.launch, function=relaxed, plan=plan_program(relaxed, target_for(now.profile)))
                yield Change(topic, message, predict(launch, now.profile))


def _multiplies(*factors: DType) -> Callable[[Op], bool]:
    return lambda op: op.kind == "mma" and op.operands[0].dtype in factors


def _computes(fn: str) -> Callable[[Op], bool]:
    return lambda op: op.kind == "map" and op.attrs["fn"] == fn and op.result.dtype == dtypes.float32


#: The ops that could be less precise, the options that make them so, and how the user says that.
_RELAXATIONS = {
    "tfloat32": (
        _multiplies(dtypes.float32),
        {},
        "Convert the factors of `mma` with `.astype(tw.tfloat32)`, if 10 bits of mantissa are enough.",
    ),
    "fast_acc": (
        _multiplies(dtypes.float8_e4m3fn, dtypes.float8_e5m2),
        {"fast_acc": True},
        "Pass `use_fast_acc=True` to `mma`, if sums with about 14 bits of mantissa are enough.",
    ),
    "exp2": (_computes("exp2"), {"ftz": True}, "Pass `flush_to_zero=True` to `tw.exp2`, if tiny results may be zero."),
    **{
        fn: (
            _computes(fn),
            {"approx": True},
            f"Use `tw.{name}` with `rounding_mode=tw.RoundingMode.APPROX`, if that is precise enough.",
        )
        for fn, name in {"exp": "exp", "tanh": "tanh", "div": "truediv", "sqrt": "sqrt"}.items()
    },
}


class _Relaxer(Rewriter):
    """Gives some ops these options. With none, it rounds their factors to tfloat32."""

    def __init__(self, chosen: set[Op], options: dict[str, Any]) -> None:
        super().__init__()
        self.chosen, self.options = chosen, options

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if op not in self.chosen:
            return super().rewrite(op, operands)
        if not self.options:
            operands[:2] = (self.builder.cast(factor, dtypes.tfloat32) for factor in operands[:2])
        return super().rewrite(replace(op, attrs=op.attrs | self.options), operands)
