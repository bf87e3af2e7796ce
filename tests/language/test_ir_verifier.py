"""The verifier accepts what the front end makes, and refuses each way of breaking it."""

import pytest
from kernel_text import lower_body

import tilewright as tw
from tilewright._ir import TileType
from tilewright._ir.verifier import verify

BODY = """
x = tw.load(matrix.slice(0, 0, n), (0, 0), (4, 8))
for i in range(n):
    square = tw.mma(x, x.T, square)
    if i > 1:
        inner = tw.cumsum(square)
        square = inner
while n > 0:
    n -= 1
rows = tw.sum(tw.cat((square, square), 0).extract((n, 0), (2, 4)), 0) + scale
tw.scatter(vector, tw.arange(4, dtype=tw.int32), rows + tw.gather(vector, i32) + tw.atomic_add(vector, i32, 1))
tw.store(ints, tw.bid(0), vector.shape[0])
"""


def first(function, kind):
    return next(op for op in function.body.walk() if op.kind == kind)


KINDS = sorted({op.kind for op in lower_body(BODY).function.body.walk()})


@pytest.mark.parametrize("kind", KINDS)
def test_every_op_checks_its_operands(kind):
    function = lower_body(BODY).function
    op = first(function, kind)
    op.operands[-1:] = [function.body.args[4 if kind == "dim" else 3]]
    with pytest.raises(tw.TileInternalError, match=f"invalid IR: {kind}"):
        verify(function)


@pytest.mark.parametrize("kind", sorted(set(KINDS) - {"constant", "store", "scatter"}))
def test_every_op_checks_its_results(kind):
    function = lower_body(BODY).function
    result = first(function, kind).results[0]
    result.type = TileType(tw.uint16, result.shape)
    with pytest.raises(tw.TileInternalError, match=f"invalid IR: {kind}"):
        verify(function)


@pytest.mark.parametrize(
    ("kind", "attrs"),
    [
        ("constant", {"value": 0.1}),
        ("bid", {"axis": 3}),
        ("map", {"fn": "erf"}),
        ("map", {"fn": "div"}),
        ("map", {"ftz": True}),
        ("permute", {"axes": (0, 0)}),
        ("reduce", {"fn": "sub"}),
        ("load", {"axes": (0, 0)}),
        ("load", {"axes": (None, 1)}),
        ("atomic", {"scope": "cluster"}),
    ],
)
def test_attributes_are_checked(kind, attrs):
    function = lower_body(BODY).function
    first(function, kind).attrs.update(attrs)
    with pytest.raises(tw.TileInternalError, match=f"invalid IR: {kind}"):
        verify(function)


def test_definitions_must_dominate_uses():
    function = lower_body(BODY).function
    first(function, "cat").operands[0] = first(function, "scan").result
    with pytest.raises(tw.TileInternalError, match=r"(?s)does not dominate this use.*tw.cat"):
        verify(function)

    function = lower_body(BODY).function
    then, otherwise = first(function, "if").blocks
    otherwise.yields = then.yields
    with pytest.raises(tw.TileInternalError, match="does not dominate the yield"):
        verify(function)

    function = lower_body(BODY).function
    function.body.ops.append(first(function, "bid"))
    with pytest.raises(tw.TileInternalError, match="defined twice"):
        verify(function)
