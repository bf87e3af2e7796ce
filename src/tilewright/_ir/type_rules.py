"""The types that each op of `ops.py` takes and gives."""

from collections.abc import Callable, Sequence

from tilewright._ir import numerics
from tilewright._ir.core import ArrayType, ListType, Op, TileType, Value
from tilewright._ir.dtypes import DType, bool_, float8_e8m0fnu, float32, float64, int32, int64
from tilewright._ir.ops import ATOMICS, FOLDS, MAPS, PREDICATES

_FUNCTIONS = {"exp", "exp2", "log", "log2", "sqrt", "rsqrt", "tanh", "sin", "cos", "tan", "sinh", "cosh", "erf"}
_FLOAT_MAPS = {"floor", "ceil", "round", "isnan", "div", "fma", "log1p", "atan2", *_FUNCTIONS}
_INTEGER_MAPS = {"shl", "shr", "mulhi", "assume"}
_DIRECTED = ("rz", "rm", "rp")
#: The functions that take each option.
_OPTIONS = {
    "approx": {"div", "sqrt", "exp", "tanh"},
    "ftz": {"add", "sub", "mul", "div", "sqrt", "fma", "min", "max", "exp2", "rsqrt"},
    "rounding": {"add", "sub", "mul", "div", "sqrt", "fma", "cast"},
    "precise": {"div"},
    "propagate_nan": {"min", "max"},
    "divisor": {"assume"},
}
_BIT_MAPS = {"not", "and", "or", "xor"}
_Types = list[TileType | ArrayType]


class BrokenRuleError(Exception):
    pass


def require(condition: object, rule: str) -> None:
    if not condition:
        raise BrokenRuleError(rule)


def types_of(values: Sequence[Value]) -> _Types:
    return [value.type for value in values]


def _tile(value: Value) -> TileType:
    if not isinstance(value.type, TileType):
        raise BrokenRuleError("expected a tile, not an array")
    require(all(extent > 0 for extent in value.shape), "extents must be positive")
    return value.type


def _array(value: Value) -> ArrayType:
    if not isinstance(value.type, ArrayType) or isinstance(value.type, ListType):
        raise BrokenRuleError("expected an array")
    return value.type


def _list(value: Value) -> ListType:
    if not isinstance(value.type, ListType):
        raise BrokenRuleError("expected a list of arrays")
    return value.type


def _axis(op: Op, rank: int) -> int:
    axis: int = op.attrs["axis"]
    require(0 <= axis < rank, "the axis is out of range")
    return axis


def _scalars(values: Sequence[Value], dtype: DType, count: int) -> None:
    if types_of(values) != [TileType(dtype)] * count:
        raise BrokenRuleError(f"expected {count} scalars of {dtype}")


def _exact(number: object, dtype: DType) -> None:
    if not isinstance(number, bool | int | float):
        raise BrokenRuleError("expected a Python number")
    exact = dtype.is_float if number != number else numerics.convert(number, dtype) == number
    require(exact, "the number is not exact in its dtype")


def _constant(op: Op) -> _Types:
    _exact(op.attrs["value"], op.result.dtype)
    return [_tile(op.result)]


def _grid(op: Op) -> _Types:
    _axis(op, 3)
    return [TileType(int32)]


def _dim(op: Op, array: Value) -> _Types:
    _axis(op, _array(array).ndim)
    return [TileType(_array(array).index_dtype)]


def _slice(op: Op, array: Value, *bounds: Value) -> _Types:
    _axis(op, _array(array).ndim)
    _scalars(bounds, _array(array).index_dtype, 2)
    return [_array(array).sliced(op.attrs["axis"])]


def _flat(op: Op, array: Value, *span: Value) -> _Types:
    _scalars(span, int64, 2)
    return [ArrayType(_array(array).dtype, 1, int64)]


def _length(op: Op, arrays: Value) -> _Types:
    _list(arrays)
    return [TileType(int32)]


def _item(op: Op, arrays: Value, index: Value) -> _Types:
    _scalars([index], int32, 1)
    return [_list(arrays).item]


def _iota(op: Op) -> _Types:
    return [TileType(int32, (_tile(op.result).shape[0],))]


def _options(op: Op, dtype: DType, *others: str) -> None:
    fn, rounding = op.attrs["fn"], op.attrs.get("rounding")
    for option in op.attrs.keys() - {"fn", *others}:
        require(fn in _OPTIONS.get(option, ()), f"{fn} has no option {option}")
    require(dtype is float32 or not (op.attrs.get("ftz") or op.attrs.get("approx")), "the option needs float32")
    require(not rounding or dtype in ((float8_e8m0fnu,) if fn == "cast" else (float32, float64)), "bad dtype to round")
    require(not rounding or rounding in _DIRECTED, "no such rounding")
    require(fn != "assume" or op.attrs["divisor"] > 0, "the divisor must be positive")


def _map(op: Op, *tiles: Value) -> _Types:
    fn, dtype, shape = op.attrs["fn"], tiles[-1].dtype, tiles[0].shape
    if fn == "ptx":
        require(isinstance(op.attrs["text"], str), "expected text")
        require(op.attrs["results"][op.attrs["index"]] is tiles[0].dtype, "the fallback has another dtype")
        require(all(_tile(tile).shape == shape for tile in tiles), "operands differ in shape")
        return [tiles[0].type]
    require(MAPS[fn] == len(tiles), "wrong number of operands")
    wanted = [bool_, dtype, dtype] if fn == "select" else [dtype] * len(tiles)
    require(types_of(tiles) == [TileType(each, shape) for each in wanted], "operands differ in dtype or shape")
    if fn == "cast":
        dtype = op.result.dtype
        require(dtype is not float8_e8m0fnu or op.attrs["rounding"] in ("rz", "rp"), "bad rounding")
    elif fn == "bitcast":
        require(dtype.bitwidth == op.result.dtype.bitwidth, "a bit cast keeps the width")
        dtype = op.result.dtype
    elif fn != "select":
        require(not dtype.is_restricted, "restricted dtypes have no arithmetic")
        require(dtype.is_float or fn not in _FLOAT_MAPS, "operands must be floats")
        require(not dtype.is_float or fn not in _BIT_MAPS, "operands must not be floats")
        require(dtype.is_integer or fn not in _INTEGER_MAPS, "operands must be integers")
        require(dtype is not bool_ or fn in _BIT_MAPS or fn in PREDICATES, "bools have no arithmetic")
    _options(op, dtype)
    return [TileType(bool_ if fn in PREDICATES else dtype, shape)]


def _broadcast(op: Op, tile: Value) -> _Types:
    source, target = _tile(tile).shape, _tile(op.result).shape
    require(len(source) in (0, len(target)), "the rank changes")
    require(all(a in (1, b) for a, b in zip(source, target, strict=False)), "only extents of 1 stretch")
    return [TileType(tile.dtype, target)]


def _reshape(op: Op, tile: Value) -> _Types:
    require(tile.size == op.result.size, "the size changes")
    return [TileType(_tile(tile).dtype, _tile(op.result).shape)]


def _permute(op: Op, tile: Value) -> _Types:
    require(sorted(op.attrs["axes"]) == list(range(len(_tile(tile).shape))), "the axes are no permutation")
    return [TileType(tile.dtype, tuple(tile.shape[axis] for axis in op.attrs["axes"]))]


def _extract(op: Op, tile: Value, *starts: Value) -> _Types:
    whole, part = _tile(tile).shape, _tile(op.result).shape
    _scalars(starts, int32, len(whole))
    require(all(a <= b for a, b in zip(part, whole, strict=True)), "the part is larger than the tile")
    return [TileType(tile.dtype, part)]


def _with_extent(tile: Value, axis: int, extent: int) -> TileType:
    return TileType(_tile(tile).dtype, (*tile.shape[:axis], extent, *tile.shape[axis + 1 :]))


def _cat(op: Op, *tiles: Value) -> _Types:
    axis = _axis(op, len(tiles[0].shape))
    total = sum(tile.shape[axis] for tile in tiles)
    return list({_with_extent(tile, axis, total) for tile in tiles})


def _take(op: Op, tile: Value, indices: Value) -> _Types:
    axis = _axis(op, len(_tile(tile).shape))
    taken = _with_extent(tile, axis, indices.shape[axis])
    require(indices.type == TileType(int32, taken.shape), "the indices must be int32, and fit the other axes")
    return [taken]


def _fold(op: Op, tile: Value) -> _Types:
    axis = _axis(op, len(_tile(tile).shape))
    require(op.attrs["fn"] in FOLDS, "no such fold")
    require(not tile.dtype.is_restricted, "the dtype has no arithmetic")
    require(not tile.dtype.is_float or tile.dtype.bitwidth >= 32, "narrow floats must be widened")
    require(not tile.dtype.is_float or op.attrs["fn"] not in _BIT_MAPS, "operands must not be floats")
    require(tile.dtype is not bool_ or op.attrs["fn"] in _BIT_MAPS, "bools have no arithmetic")
    _options(op, tile.dtype, "axis", "reverse")
    require(op.kind == "reduce" or "reverse" in op.attrs, "a scan has a direction")
    return [_with_extent(tile, axis, 1) if op.kind == "reduce" else tile.type]


def _mma(op: Op, a: Value, b: Value, acc: Value) -> _Types:
    *batch, m, n = _tile(acc).shape
    k = a.shape[-1]
    require(len(batch) <= 1 and a.shape == (*batch, m, k) and b.shape == (*batch, k, n), "the shapes do not fit")
    may_mix = a.dtype.is_float and b.dtype.is_float and a.dtype.bitwidth == b.dtype.bitwidth == 8
    require(a.dtype is b.dtype or may_mix or (a.dtype.is_integer and b.dtype.is_integer), "the factors differ in dtype")
    require(a.dtype.is_float == acc.dtype.is_float and not acc.dtype.is_restricted, "bad accumulator dtype")
    return [acc.type]


def _window(op: Op, array: Value, tile: Value, starts: Sequence[Value]) -> TileType:
    axes, ndim = op.attrs["axes"], _array(array).ndim
    _scalars(starts, _array(array).index_dtype, ndim)
    named = [axis for axis in axes if axis is not None]
    require(len(axes) == len(_tile(tile).shape), "there must be one axis for each of the tile's")
    require(len(set(named)) == len(named) and set(named) <= set(range(ndim)), "axes repeat or are out of range")
    require(all(n == 1 for n, axis in zip(tile.shape, axes, strict=True) if axis is None), "None needs extent 1")
    return TileType(array.dtype, tile.shape)


def _ordering(op: Op, *orders: str) -> None:
    if op.kind == "atomic" or op.attrs.keys() & {"order", "scope"}:
        require(op.attrs["order"] in orders, "no such order")
        require(op.attrs["scope"] in ("block", "device", "sys"), "no such scope")


def _load(op: Op, array: Value, *starts: Value) -> _Types:
    _ordering(op, "relaxed", "acquire")
    _exact(op.attrs["padding"], array.dtype)
    return [_window(op, array, op.result, starts)]


def _store(op: Op, array: Value, tile: Value, *starts: Value) -> _Types:
    _ordering(op, "relaxed", "release")
    require(_window(op, array, tile, starts) == tile.type, "the tile's dtype is not the array's")
    return []


def _indexed(op: Op, array: Value, mask: Value, tile: Value, *indices: Value) -> _Types:
    require(len(indices) == _array(array).ndim, "there must be one index for each axis")
    require(all(_tile(index).dtype.is_integer for index in indices), "indices must be integers")
    require(all(value.shape == tile.shape for value in (mask, *indices)), "the shapes differ")
    require(_tile(mask).dtype is bool_ and _tile(tile).dtype is array.dtype, "wrong dtype of mask or values")
    return [] if op.kind == "scatter" else [tile.type]


def _atomic(op: Op, array: Value, mask: Value, update: Value, expected: Value, *indices: Value) -> _Types:
    require(op.attrs["fn"] in ATOMICS, "no such atomic")
    _ordering(op, "relaxed", "acquire", "release", "acq_rel")
    require(expected.type == update.type, "the update and the expected value differ in type")
    return _indexed(op, array, mask, update, *indices)


def _print(op: Op, *tiles: Value) -> _Types:
    conversions = [part for part in op.attrs["parts"] if not isinstance(part, str)]
    require(all(isinstance(part, tuple) and len(part) == 1 for part in conversions), "a part is text or a 1-tuple")
    require(len(conversions) == len([_tile(tile) for tile in tiles]), "there must be one conversion for each tile")
    return []


def _assert(op: Op, condition: Value) -> _Types:
    _scalars([condition], bool_, 1)
    require(isinstance(op.attrs["message"], str | None), "the message must be text")
    return []


def _breakpoint(op: Op, *values: Value) -> _Types:
    require(len(op.attrs["names"]) == len(values), "there must be one name for each value")
    return []


def _for(op: Op, start: Value, stop: Value, step: Value, *inits: Value) -> _Types:
    counter, *arguments = op.blocks[0].args
    require(start.dtype.is_integer, "the bounds must be integers")
    _scalars([start, stop, step, counter], start.dtype, 4)
    require(step.constant is None or step.constant > 0, "the step must be positive")
    require(types_of(inits) == types_of(arguments) == types_of(op.blocks[0].yields), "a carried value changes type")
    return types_of(inits)


def _while(op: Op, condition: Value, *inits: Value) -> _Types:
    again, *nexts = op.blocks[0].yields
    _scalars([condition, again], bool_, 2)
    require(types_of(inits) == types_of(op.blocks[0].args) == types_of(nexts), "a carried value changes type")
    return types_of(inits)


def _if(op: Op, condition: Value) -> _Types:
    then, otherwise = op.blocks
    _scalars([condition], bool_, 1)
    require(not then.args and not otherwise.args, "branches take no arguments")
    require(types_of(then.yields) == types_of(otherwise.yields), "the branches yield different types")
    return types_of(then.yields)


#: Each rule takes the op and its operands, and returns the types that the results must have.
RULES: dict[str, Callable[..., _Types]] = {
    "constant": _constant,
    "bid": _grid,
    "num_blocks": _grid,
    "dim": _dim,
    "stride": _dim,
    "slice": _slice,
    "flat": _flat,
    "length": _length,
    "item": _item,
    "iota": _iota,
    "map": _map,
    "broadcast": _broadcast,
    "reshape": _reshape,
    "permute": _permute,
    "extract": _extract,
    "cat": _cat,
    "take": _take,
    "reduce": _fold,
    "scan": _fold,
    "mma": _mma,
    "load": _load,
    "store": _store,
    "gather": _indexed,
    "scatter": _indexed,
    "atomic": _atomic,
    "await_previous": lambda op: [],
    "admit_next": lambda op: [],
    "print": _print,
    "assert": _assert,
    "breakpoint": _breakpoint,
    "for": _for,
    "while": _while,
    "if": _if,
}
