"""Deals the rows and columns of a product to its instructions in turns, for targets that cannot transpose as they read.

An instruction gives each lane one column of B. If `n` instructions take every `n`th column, and not a block of them
each, then a lane has `n` neighbouring columns. Where B lies along N, it reads those as one and sorts them in its
registers. Its part of the accumulator has longer runs too: long enough to be the next product's operand.
"""

import math
from dataclasses import replace

from tilewright._backends.gpu.layouts.layout import Digit, Digits, Layout
from tilewright._backends.gpu.memory.accesses import Accesses
from tilewright._backends.gpu.products.matrix import MatrixChoice
from tilewright._ir import Function, Op, Value
from tilewright._passes.axes import links

#: The 16 lanes that shared memory serves at once then read one whole row of a swizzled panel.
_READ_BYTES = 8


def interleave(choices: dict[Op, MatrixChoice], function: Function, are_chained: bool) -> dict[Op, MatrixChoice]:
    """Products `are_chained` if the result of one leads to the left operand of another."""
    if not any(choice.unit and choice.unit.interleaves for choice in choices.values()):
        return choices
    accesses = Accesses(function)
    return {op: _interleaved(op, choice, accesses, are_chained) for op, choice in choices.items()}


def _interleaved(op: Op, choice: MatrixChoice, accesses: Accesses, are_chained: bool) -> MatrixChoice:
    if not (choice.unit and choice.unit.interleaves and choice.a and choice.b):
        return choice
    (a, b, _), itemsize = op.operands, op.operands[0].dtype.itemsize
    across = _READ_BYTES // itemsize
    as_operand = max(choice.a.run(1) // choice.unit.acc.run(1), 1) if are_chained else 1
    rows = math.gcd(choice.a.collapse([1]).count, across if _lies_along(a, 0, accesses) else 1)
    columns = math.gcd(choice.b.collapse([0]).count, across if _lies_along(b, 1, accesses) else as_operand)
    return replace(
        choice,
        acc=_in_turns(_in_turns(choice.acc, 0, choice.m, rows), 1, choice.n, columns),
        a=_in_turns(choice.a, 0, choice.m, rows),
        b=_in_turns(choice.b, 1, choice.n, columns),
    )


def _in_turns(layout: Layout, axis: int, extent: int, turns: int) -> Layout:
    """The registers keep their order, but `turns` instructions of `extent` now alternate along `axis`."""

    def dealt(digits: Digits) -> Digits:
        new = []
        for digit in digits:
            if digit.axis == axis and digit.stride == extent:
                new += [Digit(turns, axis, 1), Digit(digit.size // turns, axis, extent * turns)]
            else:
                is_within = digit.axis == axis and digit.stride < extent
                new.append(digit._replace(stride=digit.stride * turns) if is_within else digit)
        return tuple(new)

    return Layout(layout.shape, dealt(layout.registers), dealt(layout.threads)) if turns > 1 else layout


def _lies_along(tile: Value, axis: int | None, accesses: Accesses) -> bool:
    """Whether it comes from a load that is contiguous along `axis`."""
    while axis is not None and (op := tile.made_by("map", "permute", "reshape", "cat")):
        axis = axis if op.kind == "cat" else next((link[0] for link in links(op) if link[-1] == axis), None)
        tile = op.operands[0]
    load = tile.made_by("load", "gather")
    return axis is not None and load is not None and accesses.contiguous_axis(load) == axis
