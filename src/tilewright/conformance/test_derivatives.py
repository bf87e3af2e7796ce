"""`tw.derivative`, against central differences."""

import math

import numpy as np
import pytest

import tilewright as tw

FUNCTIONS = (
    *(tw.exp, tw.exp2, tw.log, tw.log2, tw.log1p, tw.sqrt, tw.rsqrt, tw.sin, tw.cos, tw.tan, tw.sinh, tw.cosh, tw.tanh),
    *(tw.erf, tw.sigmoid, tw.floor),
    lambda x: abs(0.5 - x) * -x,
    lambda x: x / (x * x + 3) + 2 / x,
    lambda x: x**3 + 2**x + x**x,
    lambda x: tw.fma(x, x, x) % (x + 0.25),
    lambda x: tw.atan2(x, 1 - x),
    lambda x: tw.maximum(x, 0.5) + tw.minimum(x * x, 1 - x) + tw.where(x > 0.3, 2 * x, 1.0),
    lambda x: tw.ones(x.shape, x.dtype),
)


@tw.kernel
def values_and_slopes(x, out, functions: tw.Constant):
    point = tw.load(x, 0, 32)
    for i, function in enumerate(functions):
        both = function(point + 1e-6) - function(point - 1e-6), tw.derivative(function, point)
        tw.store(out, (i, 0, 0), tw.cat((both[0][None, None] / 2e-6, both[1][None, None]), 1))


def test_every_rule_matches_a_difference(run):
    out = np.zeros((len(FUNCTIONS), 2, 32))
    run(values_and_slopes, 1, np.linspace(0.11, 0.97, 32), out, FUNCTIONS)
    np.testing.assert_allclose(out[:, 1], out[:, 0], rtol=1e-6, atol=1e-8)


def test_captured_tiles_are_constants_and_overflow_gives_no_nan(run):
    @tw.kernel
    def slopes(x, out):
        point = tw.load(x, 0, 4)
        tw.store(out, (0, 0), tw.derivative(lambda y: y * point * tw.arange(2, dtype=tw.int32)[:, None], point))
        tw.store(out, (2, 0), tw.derivative(lambda y: y * tw.sigmoid(y), point)[None])
        tw.store(out, (3, 0), tw.derivative(lambda y: tw.maximum(y.astype(tw.float16), 0), point)[None])

    x, out = np.float32([-200, 0, 1, 200]), np.zeros((4, 4), np.float32)
    run(slopes, 1, x, out)
    sigmoid = 1 / (1 + math.exp(-1))
    np.testing.assert_allclose(out, [0 * x, x, [0, 0.5, sigmoid * (2 - sigmoid), 1], [0, 0, 1, 1]], atol=1e-6)


@pytest.mark.parametrize(
    ("function", "dtype", "message"),
    [(lambda x: x / tw.sum(x), np.float32, "must be elementwise"), (abs, np.int32, "tile of floats")],
)
def test_what_has_no_slope_is_refused(function, dtype, message):
    with pytest.raises(tw.TileError, match=message):
        tw.compile(values_and_slopes, (np.zeros(32, dtype), np.zeros((1, 2, 32)), (function,)))
