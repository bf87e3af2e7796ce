"""Tile IR as C. Each tile is an array in row-major order, and each op a loop over its elements."""

import math
from pathlib import Path

import tilewright as tw
from tilewright.backend import ArrayType, ListType, TileType, Value
from tilewright_c.elements import apply, constant, from_number, number_type, stored_type, to_number

_ROUNDING_MODES = {"rz": "FE_TOWARDZERO", "rm": "FE_DOWNWARD", "rp": "FE_UPWARD"}
_RUN = """
int run(int x, int y, int z, void **arguments) {
    int num_blocks[] = {x, y, z}, bid[3], failure;
    for (bid[2] = 0; bid[2] < z; bid[2]++)
        for (bid[1] = 0; bid[1] < y; bid[1]++)
            for (bid[0] = 0; bid[0] < x; bid[0]++)
                if ((failure = run_block(bid, num_blocks, arguments))) return failure;
    return 0;
}
"""


def largest_rank(function):
    return max([1, *(value.type.ndim for value in function.body.args if isinstance(value.type, ArrayType))])


def _coordinates(shape):
    """Of element `i`."""
    return [f"(i / {math.prod(shape[axis + 1 :])} % {extent})" for axis, extent in enumerate(shape)]


def _offset(coordinates, shape):
    return " + ".join(["0", *(f"{x} * {math.prod(shape[axis + 1 :])}" for axis, x in enumerate(coordinates))])


class Emitter:
    def __init__(self, function, rank):
        self._function, self._rank, self._names, self._lines = function, rank, {}, []
        #: The kernel returns 0, or one more than an index into this.
        self.failures = []

    def source(self):
        for position, parameter in enumerate(self._function.body.args):
            name, is_list = self._name(parameter), isinstance(parameter.type, ListType)
            self._lines.append(f"memcpy(&{name}, {'&' * is_list}arguments[{position}], sizeof {name});")
        self._block(self._function.body)
        prelude = [f"#define RANK {self._rank}", Path(__file__).with_name("prelude.h").read_text()]
        variables = [self._declaration(value) for value in self._names]
        head = "static int run_block(const int *bid, const int *num_blocks, void **arguments) {"
        return "\n".join([*prelude, *variables, head, *self._lines, "return 0;", "}", _RUN])

    def _name(self, value):
        return self._names.setdefault(value, f"v{len(self._names)}")

    def _declaration(self, value):
        if isinstance(value.type, TileType):
            return f"static {stored_type(value.dtype)} {self._name(value)}[{value.size}];"
        return f"static {'List *' if isinstance(value.type, ListType) else 'View '}{self._name(value)};"

    def _block(self, block, results=()):
        for op in block.ops:
            if (emit := getattr(self, f"_op_{op.kind}", None)) is None:
                raise tw.TileUnsupportedFeatureError(f"the C back end has no `{op.kind}`", op.location)
            mode = _ROUNDING_MODES.get(op.attrs.get("rounding")) if op.attrs.get("fn") != "cast" else None
            self._lines += [f"fesetround({mode});"] if mode else []
            emit(op, *map(self._name, op.operands))
            self._lines += ["fesetround(FE_TONEAREST);"] if mode else []
        self._copy(results, block.yields)

    def _copy(self, targets, sources):
        for to, source in zip(map(self._name, targets), map(self._name, sources), strict=True):
            self._lines.append(f"memcpy(&{to}, &{source}, sizeof {to});")

    def _each(self, size, statement):
        self._lines.append(f"for (unsigned i = 0; i < {size}; i++) {{ {statement} }}")

    def _fill(self, op, element):
        self._each(op.result.size, f"{self._name(op.result)}[i] = {element};")

    def _pick(self, op, coordinates):
        """The result's elements are those of the first operand at these coordinates."""
        self._fill(op, f"{self._name(op.operands[0])}[{_offset(coordinates, op.operands[0].shape)}]")

    def _fail_unless(self, condition, message, op):
        self.failures.append(f"{op.location}: {message}")
        self._lines.append(f"if (!({condition})) return {len(self.failures)};")

    # Scalars and views

    def _op_constant(self, op):
        self._fill(op, constant(op.result.dtype, op.attrs["value"]))

    def _op_bid(self, op):
        self._fill(op, f"{op.kind}[{op.attrs['axis']}]")

    _op_num_blocks = _op_bid

    def _op_dim(self, op, array):
        self._fill(op, f"{array}.shape[{op.attrs['axis']}]")

    def _op_stride(self, op, array):
        self._fill(op, f"{array}.strides[{op.attrs['axis']}]")

    def _op_length(self, op, arrays):
        self._fill(op, f"{arrays}->length")

    def _view(self, op, view):
        self._lines.append(f"{self._name(op.result)} = {view};")

    def _op_item(self, op, arrays, index):
        self._view(op, f"{arrays}->items[clamp(*{index}, 0, {arrays}->length - 1)]")

    def _op_slice(self, op, array, start, stop):
        self._view(op, f"slice({array}, {op.attrs['axis']}, *{start}, *{stop}, {op.result.dtype.itemsize})")

    def _op_flat(self, op, array, start, length):
        self._view(op, f"(View){{{array}.data + *{start} * {op.result.dtype.itemsize}, {{*{length}}}, {{1}}}}")

    # Tiles

    def _op_iota(self, op):
        self._fill(op, "i")

    def _op_map(self, op, *tiles):
        self._fill(op, apply(op.attrs, [f"{tile}[i]" for tile in tiles], op.operands[-1].dtype, op.result.dtype))

    def _op_reshape(self, op, tile):
        self._copy(op.results, op.operands)

    def _op_broadcast(self, op, tile):
        pairs = zip(_coordinates(op.result.shape), op.operands[0].shape, strict=False)  # a scalar has no extents
        self._pick(op, [x if extent > 1 else "0" for x, extent in pairs])

    def _op_permute(self, op, tile):
        self._pick(op, [x for _, x in sorted(zip(op.attrs["axes"], _coordinates(op.result.shape), strict=True))])

    def _op_extract(self, op, tile, *starts):
        axes = zip(_coordinates(op.result.shape), starts, op.result.shape, op.operands[0].shape, strict=True)
        self._pick(op, [f"({x} + clamp(*{start}, 0, {whole - part}))" for x, start, part, whole in axes])

    def _op_take(self, op, tile, indices):
        coordinates, axis = _coordinates(op.result.shape), op.attrs["axis"]
        coordinates[axis] = f"clamp({indices}[i], 0, {op.operands[0].shape[axis] - 1})"
        self._pick(op, coordinates)

    def _op_cat(self, op, *tiles):
        axis, start = op.attrs["axis"], 0
        for tile, part in zip(tiles, op.operands, strict=True):
            coordinates = _coordinates(part.shape)
            coordinates[axis] = f"({coordinates[axis]} + {start})"
            self._each(part.size, f"{self._name(op.result)}[{_offset(coordinates, op.result.shape)}] = {tile}[i];")
            start += part.shape[axis]

    def _op_reduce(self, op, tile):
        """Pairwise, which keeps a long sum accurate."""
        (source,), axis = op.operands, op.attrs["axis"]
        extent, step = source.shape[axis], math.prod(source.shape[axis + 1 :])
        first = _offset(_coordinates(op.result.shape), source.shape)
        folded = apply(op.attrs, ["row[j]", "row[j + gap]"], source.dtype, source.dtype)
        self._each(
            op.result.size,
            f"static {stored_type(source.dtype)} row[{extent}]; "
            f"for (int j = 0; j < {extent}; j++) row[j] = {tile}[{first} + j * {step}]; "
            f"for (int gap = 1; gap < {extent}; gap *= 2) for (int j = 0; j + gap < {extent}; j += 2 * gap) "
            f"row[j] = {folded}; {self._name(op.result)}[i] = row[0];",
        )

    def _op_scan(self, op, tile):
        result, name, axis = op.result, self._name(op.result), op.attrs["axis"]
        # Turning every axis around reverses the one that matters.
        here, sign = (f"{result.size - 1} - i", "+") if op.attrs["reverse"] else ("i", "-")
        before = f"{name}[{here} {sign} {math.prod(result.shape[axis + 1 :])}]"
        folded = apply(op.attrs, [before, f"{tile}[{here}]"], result.dtype, result.dtype)
        self._each(result.size, f"{name}[{here}] = {_coordinates(result.shape)[axis]} ? {folded} : {tile}[{here}];")

    def _op_mma(self, op, *tiles):
        kind, (m, k), n = number_type(op.result.dtype), op.operands[0].shape[-2:], op.result.shape[-1]
        self._lines.append("{")
        for copy, tile, value in zip(("a", "b", "sums"), tiles, op.operands, strict=True):
            self._lines.append(f"static {kind} {copy}[{value.size}];")
            self._each(value.size, f"{copy}[i] = {to_number(value.dtype, f'{tile}[i]')};")
        self._each(
            op.operands[0].size,
            f"{kind} *to = sums + i / {k} * {n}, *from = b + (i / {m * k} * {k} + i % {k}) * {n}; "
            f"for (int j = 0; j < {n}; j++) to[j] += a[i] * from[j];",
        )
        self._fill(op, from_number(op.result.dtype, "sums[i]"))
        self._lines.append("}")

    # Memory. With one thread, every order and scope holds by itself.

    def _access(self, op, tile, indices, statement, mask=None):
        """In `statement`, `at` points at the array's element, or is null if it is outside or masked."""
        array, index = op.operands[0], f"(int64_t[]){{{', '.join(indices) or 0}}}"
        found = f"element(&{self._name(array)}, {len(indices)}, {index}, {array.dtype.itemsize})"
        found = f"{mask}[i] ? {found} : 0" if mask else found
        self._each(tile.size, f"{stored_type(array.dtype)} *at = {found}; {statement}")

    def _access_box(self, op, tile, starts, statement):
        steps = dict(zip(op.attrs["axes"], _coordinates(tile.shape), strict=True))
        self._access(op, tile, [f"(int64_t)*{x} + {steps.get(axis, 0)}" for axis, x in enumerate(starts)], statement)

    def _access_indexed(self, op, mask, indices, statement):
        self._access(op, op.operands[1], [f"{index}[i]" for index in indices], statement, mask)

    def _op_load(self, op, array, *starts):
        padding = constant(op.result.dtype, op.attrs["padding"])
        self._access_box(op, op.result, starts, f"{self._name(op.result)}[i] = at ? *at : {padding};")

    def _op_store(self, op, array, tile, *starts):
        self._access_box(op, op.operands[1], starts, f"if (at) *at = {tile}[i];")

    def _op_gather(self, op, array, mask, padding, *indices):
        self._access_indexed(op, mask, indices, f"{self._name(op.result)}[i] = at ? *at : {padding}[i];")

    def _op_scatter(self, op, array, mask, tile, *indices):
        self._access_indexed(op, mask, indices, f"if (at) *at = {tile}[i];")

    def _op_atomic(self, op, array, mask, update, expected, *indices):
        special = {"xchg": f"{update}[i]", "cas": f"memcmp(at, {expected} + i, sizeof *at) ? *at : {update}[i]"}
        new = special.get(op.attrs["fn"]) or apply(op.attrs, ["*at", f"{update}[i]"], op.result.dtype, op.result.dtype)
        old = f"{self._name(op.result)}[i] = at ? *at : {expected}[i];"
        self._access_indexed(op, mask, indices, f"{old} if (at) *at = {new};")

    def _op_await_previous(self, op):
        """Launches never overlap."""

    _op_admit_next = _op_await_previous

    # Control. Between the steps of a loop its variables are in its results, so a step may swap them freely.

    def _op_assert(self, op, condition):
        self._fail_unless(f"*{condition}", op.attrs["message"], op)

    def _op_if(self, op, condition):
        for opening, block in zip((f"if (*{condition}) {{", "} else {"), op.blocks, strict=True):
            self._lines.append(opening)
            self._block(block, op.results)
        self._lines.append("}")

    def _op_for(self, op, start, stop, step, *inits):
        (body,), counter = op.blocks, self._name(op.blocks[0].args[0])
        self._fail_unless(f"*{step} > 0", "a range cannot have the step 0", op)
        self._copy(op.results, op.operands[3:])
        self._lines += [f"for (wide n = *{start}; n < *{stop}; n += *{step}) {{", f"*{counter} = n;"]
        self._copy(body.args[1:], op.results)
        self._block(body, op.results)
        self._lines.append("}")

    def _op_while(self, op, condition, *inits):
        (body,), goes_on = op.blocks, Value(op.operands[0].type)
        self._copy([goes_on, *op.results], op.operands)
        self._lines.append(f"while (*{self._name(goes_on)}) {{")
        self._copy(body.args, op.results)
        self._block(body, [goes_on, *op.results])
        self._lines.append("}")
