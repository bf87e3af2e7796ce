"""Launches on a mock GPU. The warm path must give the driver exactly what the general path would."""

import ctypes
import dataclasses
import random
import struct
import types

import numpy as np
import pytest
import sample_kernels
import torch
from ml_dtypes import bfloat16
from mock_gpu import EncodedMap, on_gpu

import tilewright as tw
from tilewright._backends.cuda import launcher
from tilewright._runtime import dispatch
from tilewright._runtime import kernel as kernel_module

STREAM = 0x55AA_0000_1000
SCALE = 2


@pytest.fixture
def add():
    return sample_kernels.add.replace_hints()


@pytest.fixture
def general_calls(monkeypatch):
    """Grows by one for each launch that takes the general path."""
    calls, real = [], kernel_module.Call
    monkeypatch.setattr(kernel_module, "Call", lambda *args: calls.append(None) or real(*args))
    return calls


def vectors(n=256, ordinal=0):
    return [on_gpu(torch.zeros(n), ordinal) for _ in range(3)]


def record(mock, kernel, grid, *args):
    # What an earlier launch left beyond the end of this one's parameters would spoil a comparison.
    ctypes.memset(launcher._scratch.launch[0], 0, 2048)
    kernel[grid](*args)
    return bytes(mock.last)


def assert_warm_matches_general(mock, kernel, grid, *args):
    assert record(mock, kernel, grid, *args) == record(mock, kernel.replace_hints(), grid, *args)


def test_new_addresses_stay_on_the_warm_path(mock, add, general_calls):
    held, sets = add[2], [vectors() for _ in range(5)]
    for arrays in sets:
        for launch in (held, add[lambda c: len(c) // 128], lambda *args: tw.launch(0, [2], add, args)):
            launch(*arrays)
            assert all(struct.pack("Q", array.data_ptr()) in bytes(mock.last.params) for array in arrays)
    assert (mock["launch_count"], len(general_calls)) == (15, 1)


def test_alignment_and_overlap_are_checked_at_every_launch(mock, add):
    choose, buffer = random.Random(0).choice, torch.zeros(1024)
    for _ in range(150):
        a, c = (on_gpu(buffer[choose([0, 1, 2, 124, 128, 252, 256, 384, 385]) :][:128]) for _ in range(2))
        assert_warm_matches_general(mock, add, 1, a, a, c)


def test_a_negated_view_is_refused_after_a_plain_one(mock, add):
    a, b, c = vectors()
    add[2](a, b, c)
    with pytest.raises(ValueError, match="resolve_neg"):
        add[2](on_gpu(torch._neg_view(torch.zeros(256))), b, c)


def test_dataclasses_take_the_warm_path(mock, general_calls):
    job = dataclasses.make_dataclass("Job", ["out", "value", ("size", tw.Constant[int])], frozen=True)
    fill = tw.kernel(lambda job: tw.store(job.out, 0, tw.full(job.size, job.value, tw.float32)))
    for out, value, size in zip(vectors() * 2, range(6), [64, 128] * 3, strict=True):
        assert_warm_matches_general(mock, fill, 1, job(out, value, size))
    assert len(general_calls) == 2 + 6


def test_layouts_dtypes_devices_and_grids_are_in_the_key(mock):
    copy, x, y = sample_kernels.copy_2d.replace_hints(), torch.zeros(32, 32), torch.zeros(32, 32)
    views = [lambda t: t, lambda t: t.T, lambda t: t[:16], lambda t: t[:0], lambda t: t.view(torch.int32)]
    for view in views * 2:
        for ordinal, grid in [(0, (2, 2)), (1, (2, 2)), (0, (1, 2))]:
            assert_warm_matches_general(mock, copy, grid, on_gpu(view(x), ordinal), on_gpu(view(y), ordinal))
            assert mock.last.device == ordinal


def test_scalars_change_without_leaving_the_warm_path(mock, general_calls):
    axpb, (x, y, _) = sample_kernels.axpb.replace_hints(), vectors()
    for scale, offset in [(0.1, 7), (float("inf"), -(2**31)), (2.5, 123456)]:
        axpb[2](x, y, scale, offset)
        assert struct.pack("f", scale) in bytes(mock.last.params)
        assert struct.pack("i", offset) in bytes(mock.last.params)
    assert len(general_calls) == 1
    with pytest.raises(OverflowError, match="`offset`"):
        axpb[2](x, y, 1.0, 2**31)
    for scale in [1e300, 1, True, np.float64(0.1), np.float16(0.1), bfloat16(0.1), np.int64(2**40)] * 2:
        assert_warm_matches_general(mock, axpb, 2, x, y, scale, 0)


def test_constants_and_tuples(mock, general_calls):
    @tw.kernel
    def fill(outputs, VALUE: tw.Constant, DTYPE: tw.Constant):
        tw.store(outputs[-1], (0,), tw.full((8,), VALUE[0], DTYPE).astype(tw.float32))

    x, y, _ = vectors()
    values = [1, 1.0, True, 0.0, -0.0, float("nan"), np.float32(0), np.float32(-0.0)]
    cases = [
        *(((x,), (value,), tw.float32) for value in values),
        ((x, y), (0.1,), np.float16),
        ((y,), (0.1,), np.float32),
    ]
    for case in cases * 2:
        assert_warm_matches_general(mock, fill, 1, *case)
    assert len(general_calls) == 3 * len(cases)


def test_guards_are_checked_at_every_launch(mock, monkeypatch):
    @tw.kernel
    def fill(out):
        tw.store(out, (0,), tw.full((8,), SCALE, out.dtype))

    modules, (x, _, _) = [], vectors()
    for value in (2, 2, 3, 3, 2):
        monkeypatch.setitem(globals(), "SCALE", value)
        fill[1](x)
        modules.append(mock.last.module)
    assert [module == modules[0] for module in modules] == [True, True, False, False, True]


def test_a_warm_kernel_still_obeys_the_target(mock, add, monkeypatch):
    arrays = vectors()
    add[2](*arrays)
    with pytest.raises(ValueError, match="on cuda:0"), tw.target("interpreter"):
        add[2](*arrays)
    monkeypatch.setenv("TILEWRIGHT_TARGET", "emulate:sm_90")
    with pytest.raises(ValueError, match="on cuda:0"):
        add[2](*arrays)


def test_the_stream_is_read_at_every_launch(mock, add):
    arrays = vectors(ordinal=1)
    for stream in (0, STREAM, 0):
        mock.current_streams[1] = stream
        add[2](*arrays)
        assert mock.last.stream == stream


@pytest.mark.parametrize(
    "stream",
    [
        STREAM,
        types.SimpleNamespace(cuda_stream=STREAM),
        types.SimpleNamespace(ptr=STREAM),
        types.SimpleNamespace(handle=ctypes.c_void_p(STREAM)),
        types.SimpleNamespace(__cuda_stream__=lambda: (0, STREAM)),
    ],
)
def test_kinds_of_stream(mock, add, stream):
    for _ in range(2):
        tw.launch(stream, 2, add, vectors())
    assert [launch.stream for launch in mock.launches] == [STREAM] * 2


def test_a_cuda_array_interface_brings_its_device_and_stream(mock, add):
    interface = {"version": 3, "data": (2**40, False), "shape": (256,), "typestr": "<f4", "stream": STREAM}
    x = types.SimpleNamespace(__cuda_array_interface__=interface)
    add[2](x, x, x)
    assert (mock.last.device, mock.last.stream, mock["waiting_stream"]) == (1, STREAM, 0)
    tw.launch(STREAM + 8, 2, add, (x, x, x))
    assert (mock["recorded_stream"], mock["waiting_stream"], mock.last.stream) == (STREAM, STREAM + 8, STREAM + 8)


def test_mixed_and_unsupported_devices_are_refused(mock, add):
    a, b, c = vectors()
    add[2](a, b, c)
    with pytest.raises(ValueError, match="`b` is on cuda:1, but `a` is on cuda:0"):
        add[2](a, on_gpu(b, 1), c)
    with pytest.raises(ValueError, match="`c` is on cpu"):
        add[2](a, b, torch.zeros(256))
    assert mock["launch_count"] == 1


def test_an_empty_grid_launches_nothing(mock, add):
    for _ in range(2):
        add[4, 0](*vectors())
    assert not mock.launches


def test_a_gemm_gets_tensor_maps_for_the_arrays_of_each_call(mock, general_calls):
    matmul = sample_kernels.matmul.replace_hints()
    sets = [[on_gpu(torch.zeros(256, 256, dtype=torch.bfloat16)) for _ in range(3)] for _ in range(3)]
    for arrays in sets * 2:
        matmul[2, 2](*arrays)
        mapped = {EncodedMap.from_buffer_copy(mock.last.params, offset).address for offset in (0, 128, 256)}
        assert mapped == {array.data_ptr() for array in arrays}
    assert (mock["encode_count"], len(general_calls)) == (9, 1)


def test_the_memo_is_bounded(mock, add, monkeypatch):
    monkeypatch.setattr(dispatch, "MAX_MEMO_ENTRIES", 8)
    for n in range(4, 200, 4):
        add[2](*vectors(n))
    assert all(0 < len(memo) <= 8 for memo in add._dispatcher._memos.values())
    assert len({launch.module for launch in mock.launches}) == 1


def test_device_capacities(mock):
    device = tw.device(vectors(ordinal=1)[0])
    assert (device.kind, device.index, device.name, device.target) == ("cuda", 1, "NVIDIA H100", "sm_90")
    assert (device.processors, device.shared_bytes, device.l2_bytes, device.memory_bytes) == (
        132,
        232448,
        50 << 20,
        80 << 30,
    )


def test_lists_stay_on_the_warm_path_while_they_are_placed_alike(mock, general_calls):
    @tw.kernel
    def spread(source, targets):
        tw.store(targets[tw.bid(0)], 0, tw.load(source, 0, 128))

    buffer = torch.zeros(2048)
    for starts in [(0, 128, 256), (512, 1024, 128), (0, 128, 257), (0, 64, 256), (0, 128, 256, 384), (0, 128, 256)]:
        source, *targets = (on_gpu(buffer[start:][:128]) for start in starts)
        assert_warm_matches_general(mock, spread, 2, source, targets)
    assert len(general_calls) == 6 + 4
    with pytest.raises(TypeError, match=r"`targets\[1\]`"):
        spread[2](source, [source, 1.0])


def test_a_wide_scalar_stays_on_the_warm_path(mock, general_calls):
    @tw.kernel
    def keep(out, n: tw.ScalarInt64):
        tw.store(out, 0, n)

    for n in (1, 2**40, -(2**63)):
        keep[1](vectors()[0], n)
        assert struct.pack("q", n) in bytes(mock.last.params)
    assert len(general_calls) == 1
    with pytest.raises(OverflowError, match="`n`"):
        keep[1](vectors()[0], 2**63)


def test_each_launch_says_whether_it_may_start_early(mock, add, general_calls):
    arrays, choices = vectors(), [True, False, True, True, False]
    for early in choices:
        tw.launch(STREAM, 2, add, arrays, programmatic_dependent_launch=early)
    assert [launch.count for launch in mock.launches] == choices
    assert (len(general_calls), len({launch.module for launch in mock.launches})) == (2, 1)


@pytest.mark.parametrize("count", [3, 20])
def test_repeated_launches_never_analyse_their_arguments_again(mock, general_calls, count):
    @tw.kernel
    def first_to_last(arrays):
        tw.store(arrays[-1], 0, tw.load(arrays[0], 0, 256))

    arrays = tuple(vectors()[0] for _ in range(count))
    for _ in range(10_000):
        first_to_last[1](arrays)
    assert (mock["launch_count"], len(general_calls)) == (10_000, 1)
