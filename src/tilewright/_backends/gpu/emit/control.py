"""Prints loops and branches."""

from collections.abc import Sequence

from tilewright._backends.gpu.emit.emitter import Emitter, Variable, prints
from tilewright._backends.gpu.emit.numbers import c_type
from tilewright._backends.gpu.placed import layout_of
from tilewright._ir import Op, Value
from tilewright._ir.ops import LOOPS


def _set_together(out: Emitter, targets: Sequence[Variable], values: Sequence[Value]) -> None:
    """One target may be another's source. A value that is already in its target may be in flight, and is left be."""
    moves = [
        (target, value, out.fresh(value)) for target, value in zip(targets, values, strict=True) if out[value] != target
    ]
    for _, value, temporary in moves:
        out.assign(temporary, value, out[value]["r"])
    for target, value, temporary in moves:
        out.assign(target, value, temporary["r"])


def _start_variables(out: Emitter, loop: Op, values: Sequence[Value]) -> list[Variable]:
    variables = [out.fresh(value) for value in values]
    for variable, value in zip(variables, values, strict=True):
        out.assign(variable, value, out[value]["r"])
    homes = {op.attrs.get("home") for op in loop.blocks[0].ops}
    for index, (variable, value) in enumerate(zip(variables, values, strict=True), len(loop.results) - len(values)):
        # Unless an accumulator that stays in flight starts in registers of its own, ptxas serialises its products.
        if index in homes and not value.made_by("constant", *LOOPS):
            out.code.each(layout_of(value).count, f"pin({variable['r']});")
    return variables


def _body(out: Emitter, loop: Op, variables: list[Variable]) -> None:
    (body,) = loop.blocks
    carried = variables[len(variables) - len(loop.results) :]
    out.variables.update(zip(body.args[len(body.args) - len(carried) :], carried, strict=True))
    out.loop_variables.append(carried)
    out.block(body)
    out.loop_variables.pop()
    _set_together(out, variables, body.yields)
    out.variables.update(zip(loop.results, carried, strict=True))


@prints("for")
def for_(out: Emitter, op: Op) -> None:
    start, stop, step = (out[bound] for bound in op.operands[:3])
    variables, counter = _start_variables(out, op, op.operands[3:]), op.blocks[0].args[0]
    type_, name = c_type(counter.dtype), out.name(counter.name)
    out.variables[counter] = Variable(name)
    if op.operands[2].constant == 1:
        head = f"for ({type_} {name} = {start}; {name} < {stop}; {name}++)"
    else:
        left = out.declare(f"u{max(counter.dtype.bitwidth, 32)}", 1, "steps_left")
        count, add = (out.spell.generic(function, type_) for function in ("trip_count", "int_add"))
        out.code.line(f"{left} = {count}({start}, {stop}, {step});")
        head = f"for ({type_} {name} = {start}; {left}--; {name} = {add}({name}, {step}))"
    # Unrolling a loop of asynchronous work gains nothing, and costs registers and compile time.
    rolled = any(inner.kind in ("mma", "mma_start", "fill", "prefetch") for inner in op.walk())
    with out.code.block(f"TW_ROLLED {head}" if rolled else head):
        _body(out, op, variables)


@prints("while")
def while_(out: Emitter, op: Op) -> None:
    variables = _start_variables(out, op, op.operands)
    with out.code.block(f"while ({variables[0]})"):
        _body(out, op, variables)


@prints("if")
def if_(out: Emitter, op: Op) -> None:
    results = [out.define(result) for result in op.results]
    for head, branch in zip((f"if ({out[op.operands[0]]})", "else"), op.blocks, strict=True):
        if head != "else" or branch.ops or results:
            with out.code.block(head):
                out.block(branch)
                for result, value in zip(results, branch.yields, strict=True):
                    out.assign(result, value, out[value]["r"])
