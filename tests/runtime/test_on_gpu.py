"""What only a real GPU can show: streams, graphs, other array libraries, large grids and large arrays."""

import contextlib
import ctypes
from concurrent.futures import ThreadPoolExecutor

import pytest
import sample_kernels
import torch
from sample_kernels import add, axpb, fill_row, matmul, number_blocks, scatter_row

import tilewright as tw
from tilewright._backends.cuda import driver
from tilewright._runtime import build
from tilewright.tune import exhaustive_search

pytestmark = pytest.mark.gpu
#: Long enough that work on another stream, if it were not held back, would finish first.
DELAY_CYCLES = 50_000_000


class ThroughDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class ThroughInterface:
    def __init__(self, array, stream=None):
        self.__cuda_array_interface__ = array.__cuda_array_interface__ | {"version": 3, "stream": stream}


@tw.kernel
def causal_product(a, b, c):
    """Its blocks differ in length, which is when the compiler hands out tiles from a counter."""
    i, j = tw.bid(0), tw.bid(1)
    acc = tw.zeros((128, 128), tw.float32)
    for k in range(i + 1):
        acc = tw.mma(tw.load(a, (i, k), (128, 128)), tw.load(b, (k, j), (128, 128)), acc)
    tw.store(c, (i, j), acc)


def zeros(*shape, dtype=torch.float32):
    return torch.zeros(shape, dtype=dtype, device="cuda")


def small_integers(*shape):
    """Sums of their products are exact in float32, in any order."""
    return torch.randint(-2, 3, shape, device="cuda").to(torch.bfloat16)


@pytest.mark.parametrize("how", ["current", "object", "handle"])
def test_work_is_ordered_on_the_stream(how):
    x, y, stream = zeros(128), zeros(128), torch.cuda.Stream()
    axpb[1](x, y, 1.0, 1.0)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(DELAY_CYCLES)
        x.fill_(5)
        if how == "current":
            axpb[1](x, y, 1.0, 1.0)
    if how != "current":
        tw.launch(stream if how == "object" else stream.cuda_stream, 1, axpb, (x, y, 1.0, 1.0))
    torch.cuda.synchronize()
    assert (y == 6).all()


@pytest.mark.parametrize("warm", [True, False])
def test_graph_capture(warm, monkeypatch):
    monkeypatch.setattr(build, "_launchers", {})
    kernel, x, graph = sample_kernels.axpb.replace_hints(), zeros(128), torch.cuda.CUDAGraph()
    if warm:
        kernel[1](x, zeros(128), 1.0, 1.0)
    with torch.cuda.graph(graph):
        y = tw.empty(128, tw.float32, like=x)
        kernel[1](x, y, 1.0, 1.0)
    for value in (5, 8):
        x.fill_(value)
        graph.replay()
        assert (y == value + 1).all()


def test_one_kernel_on_streams_and_in_graphs_at_once(monkeypatch):
    monkeypatch.setattr(build, "_launchers", {})
    kernel, a, b = causal_product.replace_hints(), small_integers(2048, 2048), small_integers(2048, 2048)
    blocks = torch.arange(2048, device="cuda") // 128
    expected = ((a * (blocks[:, None] >= blocks)).double() @ b.double()).float()
    outputs, graphs = [zeros(2048, 2048) for _ in range(4)], [torch.cuda.CUDAGraph() for _ in range(2)]
    for graph, out in zip(graphs, outputs[:2], strict=True):
        with torch.cuda.graph(graph):
            kernel[16, 16](a, b, out)
    jobs = [graph.replay for graph in graphs] + [lambda out=out: kernel[16, 16](a, b, out) for out in outputs[2:]]
    streams = [torch.cuda.Stream() for _ in jobs]
    torch.cuda.synchronize()
    for _ in range(10):
        for job, stream, out in zip(jobs, streams, outputs, strict=True):
            with torch.cuda.stream(stream):
                out.zero_()
                job()
    torch.cuda.synchronize()
    assert all(torch.equal(out, expected) for out in outputs)


def test_tensor_maps_follow_the_addresses():
    sets = [(small_integers(256, 192), small_integers(192, 384), zeros(256, 384)) for _ in range(3)]
    for a, b, c in sets * 2:
        matmul[2, 3](a, b, c.zero_())
        assert torch.equal(c.double(), a.double() @ b.double())


@pytest.mark.parametrize("rows", [1, 200])
def test_tensor_maps_of_a_single_or_repeated_row(rows):
    a, b, c = small_integers(1, 128).expand(rows, 128), small_integers(128, 128), zeros(rows, 128)
    matmul[2, 1](a, b, c)
    assert torch.equal(c.double(), a.double() @ b.double())


def test_a_thread_that_has_never_used_cuda():
    x, y = zeros(128), zeros(128)
    axpb[1](x, y, 1.0, 1.0)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(axpb[1], x, y, 1.0, 3.0).result()
    assert (y == 3).all()


def test_such_a_thread_encodes_tensor_maps():
    a, b, c = small_integers(256, 128), small_integers(128, 128), zeros(256, 128)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(matmul[2, 1], a, b, c).result()
    assert torch.equal(c.double(), a.double() @ b.double())


def test_another_context_is_current():
    """As when the arrays are on another GPU than the current one."""
    x, y = zeros(128), zeros(128)
    axpb[1](x, y, 1.0, 1.0)
    other, current = ctypes.c_void_p(), ctypes.c_void_p()
    driver.call("cuCtxCreate_v2", ctypes.byref(other), 0, 0)
    try:
        axpb[1](x, y, 1.0, 3.0)
        driver.call("cuCtxGetCurrent", ctypes.byref(current))
    finally:
        driver.call("cuCtxDestroy_v2", other)
    assert current.value == other.value
    assert (y == 3).all()


def test_cupy():
    import cupy

    with cupy.cuda.Stream(non_blocking=True) as stream:
        for start in (0, 1, 0):
            x = cupy.arange(600, dtype=cupy.float32)[start::2]
            y = tw.empty(300, tw.float32, like=x)
            add[3](x, x[::-1], y)
            tw.launch(stream, 3, add, (y, x, y))
            assert isinstance(y, cupy.ndarray)
            assert bool((y == 2 * x + x[::-1]).all())
    assert tw.device(x) == tw.device(zeros(1))


@pytest.mark.parametrize("protocol", ["dlpack", "interface"])
def test_foreign_arrays_are_waited_for(protocol):
    x, y, producer, consumer = zeros(128), zeros(128), torch.cuda.Stream(), torch.cuda.Stream()
    axpb[1](x, y, 1.0, 1.0)
    torch.cuda.synchronize()
    with torch.cuda.stream(producer):
        torch.cuda._sleep(DELAY_CYCLES)
        x.fill_(5)
        wrapped = ThroughDLPack(x) if protocol == "dlpack" else ThroughInterface(x, producer.cuda_stream)
        tw.launch(consumer, 1, axpb, (wrapped, y, 1.0, 1.0))
    torch.cuda.synchronize()
    assert (y == 6).all()


@pytest.mark.parametrize("grid", [(1, 65536, 1), (1, 1, 65536), (2, 140_000, 3), (70_000, 2, 1)])
def test_large_grids(grid):
    out = zeros(*grid, dtype=torch.int32)
    for _ in range(2):
        number_blocks[grid](out.fill_(-1))
        assert torch.equal(out.flatten(), torch.arange(out.numel(), dtype=torch.int32, device="cuda"))


@pytest.mark.parametrize("layout", [((65537, 32768), (32768, 1)), ((3, 16), (2**30, 1)), ((2, 16), (2**31, 1))])
def test_offsets_beyond_32_bits(layout):
    buffer = zeros(65537 * 32768, dtype=torch.int8)
    view = buffer.as_strided(*layout)
    rows, columns = view.shape
    fill_row[columns // 16](view, rows - 1)
    scatter_row[columns // 16](view, rows - 1)
    assert (view[-1] == 8).all()
    view[-1] = 0
    assert not buffer.any()


def test_an_extent_beyond_32_bits():
    x = zeros(2**31 + 4096, dtype=torch.int8).fill_(3)
    add[len(x) // 4096](x, x, x, 4096)
    assert (x.min().item(), x.max().item()) == (6, 6)


def test_device_agrees_with_pytorch():
    device, known = tw.device(zeros(1)), torch.cuda.get_device_properties(0)
    assert (device.name, device.processors, device.l2_bytes) == (
        known.name,
        known.multi_processor_count,
        known.L2_cache_size,
    )
    assert device.shared_bytes == known.shared_memory_per_block_optin


def test_tuning():
    a, c = zeros(4096).fill_(1), zeros(4096)
    result = exhaustive_search([128, 1024], None, lambda tile: 4096 // tile, add, lambda tile: (a, a, c, tile))
    assert {measurement.config for measurement in result.successes} == {128, 1024}
    assert result.best.mean_us > 0
    assert (c == 2).all()


@pytest.mark.parametrize("length", [3, 2000])
def test_lists_on_streams_and_in_graphs(length):
    @tw.kernel
    def bump(arrays):
        tw.store(arrays[tw.bid(0)], 0, tw.load(arrays[tw.bid(0)], 0, 32) + 1)

    replayed, eager, graph, stream = zeros(length, 32), zeros(length, 32), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.graph(graph):
        bump[length](list(replayed))
    torch.cuda.synchronize()
    for _ in range(3):
        tw.launch(stream, length, bump, (list(eager),))
        graph.replay()
    torch.cuda.synchronize()
    assert (replayed == 3).all()
    assert (eager == 3).all()


@pytest.mark.parametrize("captured", [False, True])
def test_a_chain_of_dependent_launches(captured):
    @tw.kernel
    def step(x, y):
        tw.grid_dependency_control_launch_dependents()
        tw.grid_dependency_control_wait()
        tw.store(y, tw.bid(0), tw.load(x, tw.num_blocks(0) - 1 - tw.bid(0), 1024) + 1)

    pair, graph = [zeros(2**20), zeros(2**20)], torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph) if captured else contextlib.nullcontext():
        for turn in range(100):
            tw.launch(None, 1024, step, (pair[turn % 2], pair[1 - turn % 2]), programmatic_dependent_launch=True)
    if captured:
        graph.replay()
    assert (pair[0] == 100).all()
