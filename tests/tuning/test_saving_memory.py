"""Copies of arrays, and the comparison of results. NumPy's own indexing is the reference."""

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from tilewright._backends.arrays import HOST, Place
from tilewright._backends.cuda import driver
from tilewright._runtime.arrays import library_of
from tilewright._tuning.comparison import difference, tolerance
from tilewright._tuning.memory import Memory, preserved, undone

VIEWS = {
    "whole": lambda x: x,
    "transposed": lambda x: x.transpose(2, 0, 1),
    "rows": lambda x: x[:, :, 1:5],
    "sparse": lambda x: x[::2, 1::3, ::2],
    "backwards": lambda x: x[::-1, 2:, ::-3],
    "broadcast": lambda x: as_strided(x[1, 1], (3, 4), (0, 4)),
    "windows": lambda x: sliding_window_view(x[:, 2, :6], 3, axis=1, writeable=True),
    "interleaved": lambda x: as_strided(x, (5, 4), (6, 4)),
    "scalar": lambda x: x[1, 2, 3, ...],
    "empty": lambda x: x[:, :0],
}


@pytest.fixture(params=["host", "gpu", "full gpu"])
def place(request):
    if request.param == "host":
        yield HOST
        return
    mock = request.getfixturevalue("mock")
    mock["is_full"] = request.param == "full gpu"
    yield Place("cuda", 1)
    assert mock["live_objects"] == 0 and mock.current_context() == 0


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_elements_come_back_and_their_neighbours_are_left_alone(place, view):
    whole = np.arange(4 * 6 * 8, dtype=np.int16).reshape(4, 6, 8)
    part, expected = view(whole), np.full_like(whole, -1)
    view(expected)[...] = part
    memory = Memory(library_of(part).read(part, 0), place, 0)
    np.testing.assert_array_equal(memory.values(memory.read()), part, strict=True)
    with pytest.raises(KeyboardInterrupt), preserved([memory]):
        whole[...] = -1
        raise KeyboardInterrupt
    np.testing.assert_array_equal(whole, expected)


def test_a_dense_array_in_any_order_takes_one_copy_on_its_own_stream(mock):
    x = np.zeros((4, 6, 8), np.float32).transpose(1, 2, 0)[::-1]
    Memory(library_of(x).read(x, 0), Place("cuda", 0), 1 << 40).read()
    assert (mock["copy_count"], mock["copy_stream"]) == (1, 1 << 40)


def test_a_pitch_that_the_driver_refuses_is_copied_row_by_row(mock, monkeypatch):
    monkeypatch.setattr(driver.library(), "cuMemcpy2DAsync_v2", lambda copy, stream: 1)
    part = np.arange(24.0).reshape(4, 6)[:, 1:4]
    memory = Memory(library_of(part).read(part, 0), Place("cuda", 0), 0)
    np.testing.assert_array_equal(memory.values(memory.read()), part)


def test_an_interrupted_restore_starts_again():
    calls = []

    def restore():
        calls.append(None)
        if len(calls) == 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), undone(restore):
        pass
    assert len(calls) == 2


def differs(actual, expected):
    return difference(actual, expected, tolerance(expected.dtype, []))


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn])
def test_sums_in_another_order_agree_and_a_lost_term_does_not(dtype):
    terms = np.random.default_rng(0).normal(size=(512, 300)).astype(np.float64 if dtype is np.float64 else np.float32)
    forwards, backwards = (np.cumsum(x, axis=0)[-1].astype(dtype) for x in (terms, terms[::-1]))
    assert differs(forwards, backwards) is None
    assert differs(terms[128:].sum(axis=0).astype(dtype), backwards)


def test_what_is_equal_in_both_hides_nothing():
    expected = np.ones((3, 50_000), np.float32)
    expected[0, :4] = [-1e30, np.nan, np.inf, 0]
    actual = expected.copy()
    actual[0, 1], actual[0, 3] = -actual[0, 1], -0.0
    assert differs(actual, expected) is None
    actual[2, 7] = 1.01
    assert differs(actual, expected).startswith("is 1.0") and "at [2, 7], and should be 1.0" in differs(
        actual, expected
    )


@pytest.mark.parametrize("pair", [(np.nan, 1.0), (np.inf, 1.0), (np.inf, -np.inf), (2**60, 2**60 + 1), (True, False)])
def test_special_values_differ(pair):
    one, other = map(np.array, pair)
    assert differs(one, other) and differs(other, one)


def test_the_narrowest_float_sets_the_tolerance():
    single, fp8, bf16 = (np.dtype(kind) for kind in (np.float32, ml_dtypes.float8_e5m2, ml_dtypes.bfloat16))
    assert tolerance(single, [np.dtype(np.int8)]) < tolerance(single, [fp8]) == tolerance(bf16, []) < tolerance(fp8, [])
    assert tolerance(np.dtype(np.int32), [bf16]) == 0
