"""Prints the ops that stay within registers. Each makes a new variable; the C++ compiler removes the copies."""

from tilewright._backends.gpu.emit.emitter import Emitter, Variable, prints
from tilewright._backends.gpu.emit.indexing import FIRST, all_of, coordinates, register_among, register_holding
from tilewright._backends.gpu.emit.numbers import c_type, literal
from tilewright._backends.gpu.layouts.routes import Fetch, lane_bits
from tilewright._backends.gpu.placed import InShared, layout_of
from tilewright._ir import ArrayType, Op, dtypes


@prints("constant")
def constant(out: Emitter, op: Op) -> None:
    out.variables[op.result] = Variable(literal(op.attrs["value"], op.result.dtype))


@prints("bid", "num_blocks", "dim", "stride")
def query(out: Emitter, op: Op) -> None:
    axis = op.attrs["axis"]
    if op.kind == "bid":
        text = f"bid{axis}"
    elif op.kind == "num_blocks":
        text = out.parameter("grid", dtypes.int32, axis=axis)
    else:
        text = (out.extent if op.kind == "dim" else out.stride)(op.operands[0], axis)
    out.compute(op.result, text)


@prints("slice")
def slice_(out: Emitter, op: Op) -> None:
    array, start, stop = (out[operand] for operand in op.operands)
    assert isinstance(op.result.type, ArrayType)
    call = out.spell.generic("slice", of=out.view_type(op.result.type))
    out.compute(op.result, f"{call}({array}, {op.attrs['axis']}, {start}, {stop})")


@prints("iota")
def iota(out: Emitter, op: Op) -> None:
    out.compute(op.result, coordinates(layout_of(op.result))[0])


@prints("broadcast", "reshape", "permute", "renumber")
def rearrange(out: Emitter, op: Op) -> None:
    (source,) = op.operands
    if isinstance(source.type, InShared) or not out[source].is_array:
        out.variables[op.result] = out[source]
        return
    layout, register = layout_of(op.result), "r"
    if op.kind == "broadcast" and layout.count != layout_of(source).count:
        register = register_among(layout, lambda digit: digit.axis is not None and source.shape[digit.axis] > 1)
    elif op.kind == "renumber":
        out.code.flush()
        register = register_holding(layout_of(source), coordinates(layout, thread=FIRST))
    out.compute(op.result, out[source][register])
    if op.kind == "renumber":
        out.code.flush()  # the source may be a loop's variable, which the next statements overwrite


@prints("pick")
def pick(out: Emitter, op: Op) -> None:
    fetches: tuple[tuple[Fetch, ...], ...] = op.attrs["route"].fetches
    elements, lanes, result = {}, out.plan.target.lanes, out.define(op.result)
    for operand, register, planes in dict.fromkeys(fetch[:3] for choices in fetches for fetch in choices):
        element = out[op.operands[operand]][str(register)]
        if planes:
            element = out.constant(c_type(op.result.dtype), _shuffled(element, planes, lanes))
        elements[operand, register, planes] = element
    statements = []
    for register, (*choices, last) in enumerate(fetches):
        selects = "".join(f"{_is_taker(fetch, lanes)} ? {elements[fetch[:3]]} : " for fetch in choices)
        statements.append(f"{result[str(register)]} = {selects}{elements[last[:3]]};")
    for first in range(0, len(statements), 4):
        out.code.line(" ".join(statements[first : first + 4]))


def _is_among(number: str, mask: int, lanes: int) -> str:
    """1 if bit `number` of `mask` is set, and otherwise 0."""
    everyone = (1 << lanes) - 1
    simple = {0: "0", everyone: "1"}
    for bit, plane in enumerate(lane_bits(lanes)):
        simple |= {plane: f"({number} >> {bit} & 1)", everyone ^ plane: f"(~{number} >> {bit} & 1)"}
    return simple.get(mask, f"({mask:#x}{'ul' if lanes > 32 else 'u'} >> {number} & 1)")


def _is_taker(fetch: Fetch, lanes: int) -> str:
    masks = {"lane": fetch.lanes, f"(thread / {lanes})": fetch.warps}
    return all_of(_is_among(number, mask, lanes) for number, mask in masks.items() if mask is not None)


def _shuffled(element: str, planes: tuple[int, ...], lanes: int) -> str:
    changes = [plane ^ own for plane, own in zip(planes, lane_bits(lanes), strict=True)]
    if set(changes) <= {0, (1 << lanes) - 1}:
        return f"shuffle_xor({element}, {sum(1 << bit for bit, change in enumerate(changes) if change)})"
    source = " | ".join(f"{_is_among('lane', plane, lanes)} << {bit}" for bit, plane in enumerate(planes) if plane)
    return f"shuffle<false>({element}, {source or 0})"
