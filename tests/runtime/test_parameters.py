"""Lists of arrays, and what annotations say about a kernel's parameters."""

import dataclasses
import enum
from typing import Annotated

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw
from tilewright._runtime import kernel as kernel_module
from tilewright._runtime.annotations import Items, parameter_notes

CONSTANT, WIDE = tw.ConstantAnnotation(), tw.ArrayAnnotation(index_dtype=tw.int64)
StaticRows = Annotated[tw.Array, tw.ArrayAnnotation(static_shape_dims=(0,))]


@tw.kernel
def accumulate(totals, steps):
    for index in range(tw.bid(0), len(totals), tw.num_blocks(0)):
        total = totals[index]
        for i in range(tw.num_tiles(total, 0, 32)):
            tw.store(total, i, tw.load(total, i, 32) + tw.load(steps[index], i, 32))


@pytest.mark.parametrize("length", [1, 8, 9, 128, 1500])
def test_lists_of_any_length(run, length):
    sizes = np.random.default_rng(0).integers(0, 70, length)
    totals = np.split(np.arange(sizes.sum(), dtype=np.float32), sizes.cumsum()[:-1])
    steps = [np.full(size, index, np.float32) for index, size in enumerate(sizes)]
    expected = np.concatenate(totals) + np.concatenate(steps)
    run(accumulate, 5, totals, steps)
    assert_array_equal(np.concatenate(totals), expected)
    assert tw.compile(accumulate, (totals, steps), target="sm_90").resources.spill_bytes == 0


def test_items_may_differ_in_layout_and_be_chosen_in_any_way(run):
    @tw.kernel
    def pick(pair, order):
        sources, out = pair
        for turn in range(order.shape[0]):
            index = tw.load(order, turn, ())
            if index == 50:
                return
            chosen = sources[index] if turn else sources[-1]
            tw.store(out, (turn, 0), tw.load(chosen, (0, 0), (4, 8)))

    x = np.arange(64, dtype=np.int16).reshape(8, 8)
    sources, out = [x[:4], x.T[2:6], x[::-2, ::-1], np.broadcast_to(x[3], (4, 8))], np.zeros((28, 8), np.int16)
    run(pick, 1, (sources, out), np.int64([0, 1, -2, 0, 2**32, -9, 50]))
    assert_array_equal(out, np.concatenate([*(sources[index] for index in (3, 1, 2, 0, 3, 0)), 0 * x[:4]]))


def test_an_item_may_alias_another_parameter(run):
    @tw.kernel
    def turn(written, read, out):
        tw.store(written[1], (0, 0), tw.arange(2048, dtype=tw.float32).reshape((8, 256)))
        tw.store(out, (0, 0), tw.load(read, (0, 0), (256, 8), order="F"))

    (other, scratch), out = np.full((2, 8, 256), np.nan, np.float32), np.zeros((256, 8), np.float32)
    run(turn, 1, [other, scratch], scratch, out)
    assert_array_equal(out, np.arange(2048).reshape(8, 256).T)


def test_a_product_for_each_item(run):
    @tw.kernel
    def grouped(lefts, rights, outs):
        for group in range(len(outs)):
            a, b, acc = lefts[group], rights[group], tw.zeros((64, 64), tw.float32)
            for k in range(tw.num_tiles(a, 1, (64, 64))):
                acc = tw.mma(tw.load(a, (tw.bid(0), k), (64, 64)), tw.load(b, (k, 0), (64, 64)), acc)
            tw.store(outs[group], (tw.bid(0), 0), acc)

    rng, shapes = np.random.default_rng(0), [(100, 64, 64), (7, 200, 24), (128, 8, 40)]
    lefts = [rng.integers(-3, 4, (m, k)).astype(np.float16) for m, k, _ in shapes]
    rights = [rng.integers(-3, 4, (k, n)).astype(np.float16) for _, k, n in shapes]
    outs = [np.ones((m, n), np.float32) for m, _, n in shapes]
    run(grouped, 2, lefts, rights, outs)
    for a, b, out in zip(lefts, rights, outs, strict=True):
        assert_array_equal(out, a @ b)


@pytest.mark.parametrize(
    ("totals", "error", "words"),
    [
        ([], TypeError, "`totals`.*empty list"),
        ([np.zeros(4), np.zeros(4, np.int32)], TypeError, "item 1 is int32"),
        ([np.zeros(4), np.zeros((4, 1))], TypeError, "item 1 is float64 of rank 2"),
        ([np.zeros(4), [np.zeros(4)]], TypeError, r"`totals\[1\]`"),
        ([np.zeros(4), np.broadcast_to(0.0, 4)], ValueError, r"`totals\[1\]` is read-only"),
    ],
)
def test_bad_lists_say_why(totals, error, words):
    with pytest.raises(error, match=words):
        accumulate[1](totals, [np.zeros(4)])


def test_wide_scalars_and_indices(run):
    @tw.kernel
    def widths(
        out: tw.IndexedWithInt64,
        pair: tuple[tw.ScalarInt64, int],
        many: tuple[tw.ScalarInt64, ...],
        arrays: Annotated[list, tw.ListAnnotation(element=tw.IndexedWithInt64)],
    ):
        tw.static_assert(out.shape[0].dtype == out.strides[0].dtype == arrays[0].shape[0].dtype == tw.int64)
        tw.static_assert(pair[1].dtype == tw.int32)
        tw.store(out, pair[1], pair[0] + many[0] * many[1] + arrays[0].shape[0] * 2**33)

    out = np.zeros(2, np.int64)
    run(widths, 1, out, (-(2**62), 1), (2**20, np.int32(2**20)), [np.zeros(3)])
    assert out.tolist() == [0, -(2**62) + 2**40 + 3 * 2**33]


def test_static_extents_and_strides_are_constants(run):
    @tw.kernel
    def row_sums(
        x: Annotated[tw.Array, tw.ArrayAnnotation(static_shape_dims=(0, -1), static_stride_dims=(0,))], out, n
    ):
        if n == 0:
            return
        part = x.slice(0, 1, n)
        tile = tw.load(part, (0, 0), (x.shape[0], part.shape[1]))
        tw.store(out, 0, tw.sum(tile, 1) + tw.sum(tw.ones(part.strides[0], tw.int32)) * 1000 + part.shape[0] * 100)

    for shape in (4, 3), (3, 5):
        x, out = np.arange(32, dtype=np.int32).reshape(4, 8)[: shape[0], : shape[1]], np.zeros(shape[0], np.int32)
        run(row_sums, 1, x, out, 3)
        assert_array_equal(out, np.pad(x[1:3].sum(1), (0, len(x) - 2)) + 8200)


def test_an_array_that_one_path_never_makes():
    def tail(arrays, n):
        if n > 0:
            return arrays[n].slice(0, 1, n)
        return arrays[0].slice(0, 0, 1)

    @tw.kernel
    def lengths(arrays: list[StaticRows], out):
        tw.store(out, tw.bid(0), tail(arrays, tw.bid(0)).shape[0] + tw.sum(tw.ones(arrays[1].shape[0], tw.int32)))

    lengths[4]([np.zeros(5)] * 4, out := np.zeros(4, np.int32))
    assert out.tolist() == [6, 5, 6, 7]


@pytest.mark.parametrize(
    ("annotation", "value", "error", "words"),
    [
        (tw.ScalarInt64, 2**63, OverflowError, "int64"),
        (tw.ScalarInt64, 1.5, TypeError, "asks for an integer"),
        (tw.ScalarInt64, np.zeros(1), TypeError, "is an array"),
        (tw.IndexedWithInt64, 3, TypeError, "asks for an array"),
        (list[tw.IndexedWithInt64], np.zeros(1), TypeError, "ListAnnotation"),
        (tw.Constant[tw.ScalarInt64], 3, TypeError, "cannot be both"),
        (StaticRows, np.zeros(()), ValueError, "rank 0"),
        (list[StaticRows], [np.zeros(2), np.zeros(3)], ValueError, "2 in one item and 3 in another"),
        ("Annotated[tw.Array, tw.ArrayAnnotation(index_dtype=tw.int8)]", np.zeros(1), ValueError, "index_dtype"),
        ("Annotated[tw.Array, tw.ArrayAnnotation(static_shape_dims=0)]", np.zeros(1), TypeError, "tuple of axes"),
        ("Annotated[list, tw.ListAnnotation(element=int)]", [np.zeros(1)], TypeError, "element"),
    ],
)
def test_an_annotation_is_honoured_or_refused(annotation, value, error, words):
    @tw.kernel
    def annotated(x: annotation):
        pass

    with pytest.raises(error, match=f"`x`.*{words}"):
        annotated[1](value)


@pytest.mark.parametrize("header", ["", "from __future__ import annotations"])
def test_ways_to_spell_an_annotation(header):
    source = f"""{header}
Size = tw.Constant[int]
def kernel(a, b: int, c: tw.Constant, d: Size, e: Annotated[int, tw.ConstantAnnotation()], f: "tw.Constant",
           g: tuple[Size, float], h: tuple[int, int], i: tuple["Size", ...], j: tw.Constant[tuple[int, int]],
           k: Size | None, l: "the number of rows", m: tw.Scalar, n: tw.IndexedWithInt64[tw.Array]): pass"""
    exec(source, namespace := {"tw": tw, "Annotated": Annotated})
    items = Items((CONSTANT, None)), None, Items((CONSTANT,), repeated=True)
    expected = None, None, *[CONSTANT] * 4, *items, CONSTANT, CONSTANT, None, None, WIDE
    assert parameter_notes(namespace["kernel"]) == expected


def test_postponed_annotations_may_use_local_imports():
    source = """from __future__ import annotations
def kernel(a: torch.Tensor | None, n: ct.Constant[Size], pair: tuple[Rate, Constant[int]],
           x: Annotated[Grid[2], ct.ArrayAnnotation(index_dtype=ct.int64)]): pass"""
    exec(source, namespace := {})
    assert parameter_notes(namespace["kernel"]) == (None, CONSTANT, Items((None, CONSTANT)), WIDE)


class Mode(enum.Enum):
    PLAIN, NEGATED = range(2)


def test_constants_of_every_kind(run):
    @tw.kernel
    def settings(out, bias: tw.Constant, name: tw.Constant[str], mode: tw.Constant, rest: tw.Constant[tuple]):
        dtype, (activation, shape) = rest
        x = activation(tw.full(shape, 2.75 if name == "more" else 1.75, dtype)) + (0 if bias is None else bias)
        tw.store(out, 0, -x if mode == Mode.NEGATED else x)

    out = np.zeros(2, np.float32)
    run(settings, 1, out, None, "more", Mode.PLAIN, (tw.float16, (tw.floor, (2,))))
    run(settings, 1, out, 10, "less", Mode.NEGATED, (np.float32, (lambda x: x * 2, 1)))
    assert out.tolist() == [-13.5, 2]


def test_a_fresh_lambda_is_compiled_again_only_if_it_differs(monkeypatch):
    @tw.kernel
    def apply(out, function: tw.Constant):
        tw.store(out, 0, function(1))

    def result(factor):
        apply[1](out := np.zeros(1), lambda x: x * factor)
        return out[0]

    lowerings, lower = [], kernel_module.lower
    monkeypatch.setattr(kernel_module, "lower", lambda *args: lowerings.append(None) or lower(*args))
    assert ([result(factor) for factor in (2, 3, 2, 3)], len(lowerings)) == ([2, 3, 2, 3], 2)


@dataclasses.dataclass(frozen=True)
class Scaling:
    arrays: list
    factors: tuple
    size: tw.Constant[int] = 4

    def apply(self, i):
        return tw.load(self.arrays[i], 0, self.size) * self.factors[i]


def test_none_stands_for_an_argument_that_is_left_out():
    @tw.kernel
    def shift(x, bias):
        tw.store(x, 0, tw.load(x, 0, 4) + (1 if bias is None else tw.load(bias, 0, 4)))

    x = np.zeros(4, np.float32)
    for bias in [None, np.full(4, 10, np.float32)] * 2:
        shift[1](x, bias)
    assert x.tolist() == [22] * 4


def test_frozen_dataclasses_are_passed_field_by_field():
    @tw.kernel
    def combine(pair):
        scaling, out = pair
        tw.store(out, 0, scaling.apply(0) + scaling.apply(1))

    ones, out = np.ones(4, np.float32), np.zeros(4, np.float32)
    combine[1]((Scaling([ones, 2 * ones], (3, 0.5)), out))
    combine[1]((Scaling([ones, ones], (5, 1.5), size=2), out))
    assert out.tolist() == [6.5, 6.5, 4, 4]
    with pytest.raises(TypeError, match=r"`pair\[0\]\.factors\[1\]`: a str is not an array"):
        combine[1]((Scaling([ones], (1, "a")), out))
