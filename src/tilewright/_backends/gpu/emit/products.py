"""Prints matrix products, in each of their three forms."""

import math

from tilewright._backends.gpu.emit.emitter import Emitter, Variable, prints
from tilewright._backends.gpu.emit.indexing import FIRST, coordinates, register_among, shared_offset, total
from tilewright._backends.gpu.emit.numbers import c_type, widen
from tilewright._backends.gpu.interface import MatrixCall
from tilewright._backends.gpu.layouts.banks import run_length
from tilewright._backends.gpu.layouts.layout import Layout, radix_size
from tilewright._backends.gpu.placed import SWIZZLE_ROWS, InShared, layout_of
from tilewright._backends.gpu.products.matrix import MatrixChoice
from tilewright._ir import VECTOR_BYTES, Op, Value

#: With more registers than this for one step of K, multiply-adds read no further ahead.
_MOST_OPERAND_WORDS = 24


@prints("pack")
def pack(out: Emitter, op: Op) -> None:
    (tile,), itemsize = op.operands, op.result.dtype.itemsize
    count, per_word = layout_of(tile).count * itemsize // 4, max(4 // itemsize, 1)
    registers, words = out.addressable(tile), out.declare("u32", count, tile.name)
    out.variables[op.result] = words
    with out.code.loop("r", count, max(itemsize // 4, 1)):
        out.code.line(f"pack_words<{per_word}>(&{words['r']}, &{registers[f'r * 4 / {itemsize}']});")
        if op.attrs.get("read_asynchronously"):
            out.code.line(f"pin({words['r']});")


@prints("transpose_bytes")
def transpose_bytes(out: Emitter, op: Op) -> None:
    """As `from_shared`, for a left operand whose bytes lie along M and whose rows are paired.

    A transposing load gives a thread words of two rows by two steps of K, and it needs four steps of each row. So two
    matrices take turns along K. Their lower halves take them the other way round, to lie in different banks.
    """
    (buffer,), layout, result, code = op.operands, layout_of(op.result), out.define(op.result), out.code
    assert isinstance(buffer.type, InShared)
    row, k = coordinates(layout, ("warp", out.plan.target.lanes), ("step", 16))
    k = f"({k} + lane / 16 * 16 + lane % 8 / 2 * 4 + (lane / 8 ^ lane / 4) % 2 * 2 + lane % 2)"
    with code.loop("step", layout.count // 16):
        address = f"{out[buffer]} + {shared_offset(buffer.type, [row, k])}"
        code.line(f"u32 words[4]; load_matrices_transposed(words, {address});")
        with code.loop("i", 4):
            code.line(f"const u32 word = lane & 2 ? words[i ^ 1] : words[i]; {c_type(buffer.dtype)} bytes[4];")
            code.line("unpack_words<4>(bytes, &word);")
            with code.loop("j", 4):
                code.line(f"{result['step * 16 + i / 2 * 8 + j % 2 * 4 + i % 2 * 2 + j / 2']} = bytes[j];")


def _call(out: Emitter, op: Op, **forms: bool) -> str:
    choice: MatrixChoice = op.attrs["choice"]
    a, b, acc = (operand.dtype for operand in op.operands)
    call = MatrixCall(choice.is_asynchronous, choice.m, choice.n, choice.k, a, b, acc, **forms)
    out.matrix_calls[call] = None
    return call.name


def _steps(op: Op) -> tuple[int, int, int, int]:
    """How many instructions a thread issues along M, N and K, and the accumulator registers of one."""
    choice: MatrixChoice = op.attrs["choice"]
    assert choice.unit
    registers = choice.m * choice.n // radix_size(choice.unit.acc.threads)
    m_steps = choice.acc.collapse([1]).count // choice.unit.acc.collapse([1]).count
    return m_steps, choice.acc.count // registers // m_steps, op.operands[0].shape[1] // choice.k, registers


@prints("mma")
def mma(out: Emitter, op: Op) -> None:
    acc = out.define(op.result)
    out.assign(acc, op.result, out[op.operands[2]]["r"])
    if op.attrs["choice"].unit is None:
        _multiply_adds(out, op, acc)
        return
    a, b = (out[tile] for tile in op.operands[:2])
    m_steps, n_steps, k_steps, registers = _steps(op)
    a_words, b_words = (
        layout_of(tile).count * tile.dtype.itemsize // 4 // (steps * k_steps)
        for tile, steps in zip(op.operands, (m_steps, n_steps), strict=False)
    )
    with out.code.loop("k", k_steps), out.code.loop("m", m_steps), out.code.loop("n", n_steps):
        fragments = f"{a} + (m * {k_steps} + k) * {a_words}, {b} + (n * {k_steps} + k) * {b_words}"
        out.code.line(f"{_call(out, op)}({acc} + (m * {n_steps} + n) * {registers}, {fragments});")


def _multiply_adds(out: Emitter, op: Op, acc: Variable) -> None:
    """Each thread reads its rows of A and its columns of B for a few values of K, and multiplies them out."""
    layout, depth = layout_of(op.result), op.operands[0].shape[-1]
    *_, rows, columns = range(len(layout.shape))
    sides = [(op.operands[0], columns), (op.operands[1], rows)]
    words = sum(layout.collapse([k_axis]).count for _, k_axis in sides) * op.result.dtype.itemsize // 4
    vector = math.gcd(depth, VECTOR_BYTES // op.result.dtype.itemsize) if words <= _MOST_OPERAND_WORDS else 1
    # A whole period of the swizzle, so that it costs no arithmetic.
    unrolled = math.gcd(depth, SWIZZLE_ROWS)
    with out.code.loop("k", depth, unrolled, rolled=True), out.code.loop("first", unrolled, vector):
        a, b = (_read_operand(out, tile, layout, k_axis, vector) for tile, k_axis in sides)
        update = f"{acc['r']} + {a} * {b}"
        if not op.result.dtype.is_float:
            add, mul = (out.spell.generic(name, c_type(op.result.dtype)) for name in ("int_add", "int_mul"))
            update = f"{add}({acc['r']}, {mul}({a}, {b}))"
        with out.code.loop("j", vector):
            out.code.each(layout.count, f"{acc['r']} = {update};")


def _read_operand(out: Emitter, tile: Value, layout: Layout, k_axis: int, vector: int) -> str:
    """Reads `vector` steps of K. Gives the factor of register `r` of `layout` in step `j`."""
    buffer, own, name = tile.type, layout.collapse([k_axis]), out.name("factors")
    assert isinstance(buffer, InShared)
    position = coordinates(own)
    if own.is_padded:
        least = out.spell.generic("int_min", "u32")
        position = [f"{least}({x}, {extent - 1})" for x, extent in zip(position, own.shape, strict=True)]
    position[k_axis] = "(k + first + j)"
    if buffer.inner == k_axis:
        run, steps, index = vector, (1, vector), f"{{}} * {vector} + j"
    else:
        run = 1 if own.is_padded else run_length(own, buffer)
        steps, index = (run, 1), f"j * {own.count} + {{}}"
    out.code.line(f"{c_type(tile.dtype)} {name}[{own.count * vector}];")
    with out.code.loop("j", vector, steps[1]), out.code.loop("r", own.count, steps[0]):
        first, address = f"{name}[{index.format('r')}]", f"{out[tile]} + {shared_offset(buffer, position)}"
        out.code.line(out.spell.read_shared(run, c_type(tile.dtype), first, address))
    factor = f"{name}[{index.format(register_among(layout, lambda digit: digit.axis != k_axis))}]"
    return widen(factor, tile.dtype) if tile.dtype.is_float else f"i32({factor})"


@prints("mma_start")
def mma_start(out: Emitter, op: Op) -> None:
    choice: MatrixChoice = op.attrs["choice"]
    (a, b, addend), home, code = op.operands, op.attrs["home"], out.code
    acc = out.fresh(op.result) if home is None else out[addend] if home == "acc" else out.loop_variables[-1][home]
    out.variables[op.result] = acc
    accumulates = addend.constant != 0
    if accumulates:
        out.assign(acc, op.result, out[addend]["r"])
    m_steps, _, k_steps, registers = _steps(op)
    group = out.plan.target.group_threads
    row, column = coordinates(choice.acc, (f"(warp / {group // out.plan.target.lanes})", group), FIRST)

    def describe(tile: Value, k_axis: int, first: str, step: str) -> tuple[str, bool]:
        buffer = tile.type
        assert isinstance(buffer, InShared) and choice.unit and choice.unit.descriptor
        transposed = buffer.inner != k_axis
        base = choice.unit.descriptor(buffer.swizzle_bytes, buffer.rows * buffer.swizzle_bytes if transposed else 16)
        corner, further = ([x, k][:: 1 if k_axis else -1] for x, k in ((first, "0"), (step, f"k * {choice.k}")))
        # In a cluster, an address also holds its block's rank, for which a descriptor's 14 bits have no room.
        mask = " % 16384" if out.plan.pairing else ""
        start = out.constant("u32", f"{total([out[tile].text, shared_offset(buffer, corner)])} / 16{mask}")
        return f"descriptor({base:#x}ull, {start} + {shared_offset(buffer, further)} / 16)", transposed

    if in_registers := not isinstance(a.type, InShared):
        a_operand, a_transposed = f"{out[a]} + (m * {k_steps} + k) * 4", False
    else:
        a_operand, a_transposed = describe(a, 1, row, f"m * {choice.m}")
    b_operand, b_transposed = describe(b, 0, column, "0")
    name = _call(out, op, a_in_registers=in_registers, a_transposed=a_transposed, b_transposed=b_transposed)
    if accumulates:
        code.each(choice.acc.count, f"pin({acc['r']});")
    flag = "true" if accumulates else "k > 0"
    code.line("mma_fence();")
    with code.loop("k", k_steps), code.loop("m", m_steps):
        code.line(f"{name}({acc} + m * {registers}, {a_operand}, {b_operand}, {flag});")
    code.line("mma_commit();")


@prints("mma_wait")
def mma_wait(out: Emitter, op: Op) -> None:
    out.code.line(f"mma_wait<{op.attrs['pending']}>();")
    for value in op.operands:
        if not isinstance(value.type, InShared):
            out.code.each(layout_of(value).count, f"pin({out[value]['r']});")
    out.code.flush()
