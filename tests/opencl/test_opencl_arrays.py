"""Host arrays, which are copied for each launch, and pyopencl's, which are not."""

import numpy as np
import pyopencl as cl
import pytest
import torch
from opencl_kernels import accumulated, doubled, numbers
from pyopencl.array import Array, to_device

import tilewright as tw
from tilewright import ops
from tilewright._backends.opencl import launcher, memory


@pytest.fixture
def no_copies(monkeypatch):
    monkeypatch.delattr(memory, "Staged")


def test_views_with_negative_strides_and_read_only_inputs(opencl):
    x, whole = numbers(20, 32), np.full((40, 48), -1, np.float32)
    x.flags.writeable = False
    expected = whole.copy()
    expected[::-2, ::3] = 2 * x[:, ::-2]
    doubled[3](x[:, ::-2], whole[::-2, ::3])
    np.testing.assert_array_equal(whole, expected)


def test_bytes_between_a_views_elements_are_not_written(opencl, monkeypatch):
    x, whole, enqueue = numbers(20, 32), np.zeros((40, 48), np.float32), launcher.OpenCLLauncher._enqueue

    def while_another_thread_writes(*arguments):
        whole[:, 1::3] = 7
        enqueue(*arguments)

    monkeypatch.setattr(launcher.OpenCLLauncher, "_enqueue", while_another_thread_writes)
    doubled[3](x[:, ::-2], whole[::-2, ::3])
    assert (whole[:, 1::3] == 7).all() and (whole[::-2, ::3] == 2 * x[:, ::-2]).all()


def test_tensors_and_empty_arrays(opencl):
    x, out = torch.from_numpy(numbers(8, 16)), torch.ones(8, 16)
    doubled[1](x, out)
    assert torch.equal(out, 2 * x)
    doubled[1](x[:0], out)
    assert not out.any()
    assert tw.device(x).kind == "opencl" and 0 < tw.device(x).shared_bytes <= 65536


def overlapping(whole):
    return [whole[start : start + 4] for start in (0, 2, 9, 1)]


def test_the_items_of_a_list_may_overlap(opencl, queue):
    expected, actual, on_device = numbers(16), numbers(16), to_device(queue, numbers(16))
    with tw.target("interpreter"):
        accumulated[1](overlapping(expected))
    accumulated[1](overlapping(actual))
    accumulated[1](overlapping(on_device))
    assert actual.tolist() == on_device.get().tolist() == expected.tolist()


def test_device_arrays_choose_the_target_and_are_not_copied(queue, no_copies):
    x = to_device(queue, numbers(20, 32))
    out = tw.empty((40, 48), tw.float32, like=x)
    assert isinstance(out, Array) and out.queue == queue and tw.device(out).target == "opencl"
    out.fill(0)
    tw.launch(queue, 3, doubled, (x[:, ::-2], out[::-2, ::3]))
    expected = np.zeros(out.shape, np.float32)
    expected[::-2, ::3] = 2 * numbers(20, 32)[:, ::-2]
    np.testing.assert_array_equal(out.get(), expected)


@pytest.mark.parametrize("count", [4, 130])
def test_a_list_may_lie_in_any_number_of_buffers(queue, count, request):
    if count == 4:
        request.getfixturevalue("no_copies")
    items = [to_device(queue, row) for row in numbers(count, 4)]
    accumulated[1](items)
    np.testing.assert_array_equal([item.get() for item in items], numbers(count, 4).cumsum(0))


@tw.kernel
def spread(arrays, shift):
    for index in tw.static_iter(range(len(arrays))):
        tw.store(arrays[index], 0, shift + index)


def test_more_arguments_than_opencl_passes(queue):
    arrays = tuple(to_device(queue, np.zeros(1, np.int32)) for _ in range(130))
    spread[1](arrays, 5)
    assert [array.get().item() for array in arrays] == list(range(5, 135))


def test_sub_buffers_are_seen_to_overlap(queue):
    whole, step = to_device(queue, numbers(4096)), queue.device.mem_base_addr_align // 8
    parts = [Array(queue, (4096 - start // 4,), np.float32, data=whole.data[start:]) for start in (0, step)]
    first = step // 4
    accumulated[1]([parts[1][:4], parts[0][first : first + 4], parts[0][:4], parts[0][4:8]])
    assert whole.get()[first] == 2 * first


def test_out_of_order_queues_and_arrays_with_no_queue(queue):
    unordered = cl.CommandQueue(queue.context, properties=cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE)
    for own in (unordered, None):
        x, y = (to_device(unordered, numbers(8, 16), async_=True).with_queue(own) for _ in range(2))
        for _ in range(5):
            doubled[1](x, y)
            doubled[1](y, x)
        np.testing.assert_array_equal(x.get(unordered), 1024 * numbers(8, 16))


def test_what_cannot_be_launched_is_named(queue):
    x = to_device(queue, numbers(8, 16))
    fixed = Array(queue, x.shape, x.dtype, data=cl.Buffer(queue.context, cl.mem_flags.READ_ONLY, x.nbytes))
    refused = {
        "`out`: its queue": x.with_queue(cl.CommandQueue(queue.context)),
        "`out` is on opencl": to_device(cl.CommandQueue(cl.Context([queue.device])), numbers(8, 16)),
        "`out` is on cpu": numbers(8, 16),
        "`out` is read-only": fixed,
        "`out`: it takes bytes 0 to 576 of a buffer of 512": Array(queue, (9, 16), x.dtype, data=x.data),
    }
    for message, out in refused.items():
        with pytest.raises(ValueError, match=message):
            doubled[1](x, out)


def test_an_operator_stays_on_the_device(queue, no_copies):
    x = np.random.default_rng(0).standard_normal((5, 40, 3), np.float32)
    out = ops.softmax(to_device(queue, x), 1)
    np.testing.assert_allclose(out.get(), np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-5)


@tw.autotune(N=[8, 16])
@tw.kernel
def incremented(x, N: tw.Constant[int]):
    tw.store(x, (0, tw.bid(0)), tw.load(x, (0, tw.bid(0)), (8, N)) + 1)


def test_tuning_restores_the_arrays(queue):
    x = to_device(queue, numbers(8, 32))
    incremented[lambda N: (16 // N,)](x[:, 3:19])
    expected = numbers(8, 32)
    expected[:, 3:19] += 1
    np.testing.assert_array_equal(x.get(), expected)
