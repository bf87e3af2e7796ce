"""Runs a function of tiles on every target, and compares its results with a reference's."""

import numpy as np
import pytest

import tilewright as tw
from tilewright.conformance._samples import assert_same


@tw.kernel
def _apply(function: tw.Constant, inputs, outputs, input_places: tw.Constant, output_places: tw.Constant):
    _store_all(outputs, function(*_load_all(inputs, input_places)), output_places)


def _load_all(arrays, places):
    if not arrays:
        return ()
    return (tw.load(arrays[0], *places[0]), *_load_all(arrays[1:], places[1:]))


def _store_all(arrays, tiles, places):
    tw.static_assert(len(arrays) == len(tiles), "the reference has another number of results")
    if arrays:
        origin, shape = places[0]
        tw.static_assert(tiles[0].dtype == arrays[0].dtype, "the reference has another dtype")
        tw.static_assert(tiles[0].shape == shape, "the reference has another shape")
        tw.store(arrays[0], origin, tiles[0])
        _store_all(arrays[1:], tiles[1:], places[1:])


@pytest.fixture
def evaluate(run, target):
    """`evaluate(function, inputs, like)` gives `function(*tiles)`, as arrays of the dtypes and shapes in `like`.

    With `build`, the GPU's own compiler builds what the emulator runs, so that its prelude is checked too.
    """

    def evaluate(function, inputs, like, build=False):
        inputs, outputs = [np.asarray(x, order="C") for x in inputs], [np.ones_like(x, order="C") for x in like]
        places = [tuple(((0,) * max(x.ndim, 1), x.shape) for x in arrays) for arrays in (inputs, outputs)]
        arguments = function, tuple(map(np.atleast_1d, inputs)), tuple(map(np.atleast_1d, outputs)), *places
        run(_apply, (1,), *arguments)
        if build and target.startswith("emulate:"):
            tw.compile(_apply, arguments, target=target.removeprefix("emulate:"))
        return outputs

    return evaluate


@pytest.fixture
def check(evaluate):
    """`check(function, inputs, expected)` compares each result. `ulps` is one tolerance, or one for each result."""

    def check(function, inputs, expected, ulps=0, build=False):
        results = evaluate(function, inputs, expected, build)
        for index, (result, tolerance) in enumerate(zip(results, np.broadcast_to(ulps, len(results)), strict=True)):
            assert_same(result, np.asarray(expected[index]), tolerance, f"result {index}")

    return check
