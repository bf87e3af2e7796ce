"""What the launcher hands to the driver, for interfaces written by hand."""

import ctypes
import struct
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from mock_gpu import EncodedMap

from tilewright._backends.base import ArrayArgument
from tilewright._backends.cuda import driver
from tilewright._backends.cuda.launcher import CudaLauncher
from tilewright._backends.gpu.interface import TILE_COUNTERS, Field, Interface, TensorMap
from tilewright._errors import TileError

ADDRESS, STREAM = 0x7F12_3456_7000, 0x55AA_0000_1000
MATRIX = ArrayArgument(ADDRESS, (300, 64), (80, 1))


def launcher(fields=(), maps=(), persistent=False, shared_bytes=0, device=0, **order):
    return CudaLauncher(
        b"\x7fELF", Interface("probe", 256, shared_bytes, persistent, maps, fields, (), **order), device
    )


def test_fields_are_packed_in_order(mock):
    fields = (
        *(Field("address", "Q", 1), Field("stride", "q", 1, 0), Field("scalar", "d", 3), Field("extent", "i", 1, 1)),
        *(Field("grid", "i", axis=1), Field("scalar", "f", 0), Field("extent", "i", 1, 0), Field("scalar", "?", 2)),
    )
    launcher(fields, shared_bytes=200_000)((5, 6, 7), [1.5, MATRIX, True, 0.1], STREAM)
    (launch,) = mock.launches
    assert struct.unpack_from("=Qqdiifi?", launch.params) == (ADDRESS, 80, 0.1, 64, 6, 1.5, 300, True)
    assert (launch.grid[:], launch.block[:]) == ([5, 6, 7], [256, 1, 1])
    assert (launch.shared_bytes, launch.stream) == (200_000, STREAM)


def test_tensor_maps_come_first_and_run_innermost_first(mock):
    maps = (TensorMap(0, 2, (1, 0), (64, 128), 128), TensorMap(1, 4, (0, 2, 1), (8, 1, 4), 32))
    cube = ArrayArgument(ADDRESS + 4096, (8, 5, 1), (1, 2**32, 0))
    launcher((Field("extent", "i", 1, 1),), maps)((1, 1, 1), [MATRIX, cube], 0)
    first, second = (EncodedMap.from_buffer_copy(mock.last.params, offset) for offset in (0, 128))
    assert (first.address, first.extents[:2], first.strides[0], first.box[:2]) == (ADDRESS, [64, 300], 160, [64, 128])
    assert (first.type, first.rank, first.interleave, first.swizzle, first.promotion, first.fill) == (1, 2, 0, 3, 3, 0)
    assert (second.address, second.extents[:3], second.strides[1]) == (ADDRESS + 4096, [8, 1, 5], 2**34)
    assert (second.type, second.swizzle) == (2, 1)
    assert struct.unpack_from("i", mock.last.params, 256) == (5,)


def test_tensor_maps_are_encoded_once_for_each_address(mock):
    launch = launcher(maps=(TensorMap(0, 2, (1, 0), (64, 128), 128),)).bind((1, 1, 1), [MATRIX])
    addresses = [ADDRESS, ADDRESS + 256] * 3
    for address in addresses:
        launch(0, address)
    assert [EncodedMap.from_buffer_copy(entry.params).address for entry in mock.launches] == addresses
    assert mock["encode_count"] == 2


@pytest.mark.parametrize("grid", [(1, 65535, 1), (1, 65536, 1), (2, 1, 200_000), (1, 70_000, 70_000)])
def test_large_grids_are_covered_exactly_by_parts(mock, grid):
    fields = tuple(Field(kind, "i", axis=axis) for kind in ("first_block", "grid") for axis in range(3))
    launcher(fields)(grid, [], 0)
    parts = [(struct.unpack_from("6i", launch.params), launch.grid[:]) for launch in mock.launches]
    assert all(values[3:] == grid for values, _ in parts)
    assert len({values for values, _ in parts}) == len(parts)
    assert sum(np.prod(blocks) for _, blocks in parts) == np.prod(grid)
    for axis in range(3):
        pieces = sorted({(values[axis], blocks[axis]) for values, blocks in parts})
        assert [i for first, count in pieces for i in range(first, first + count)] == list(range(grid[axis]))


def test_an_absurd_grid_is_refused(mock):
    with pytest.raises(ValueError, match="65536 launches"):
        launcher()((1, 2**30, 2**30), [], 0)
    assert not mock.launches


@pytest.mark.parametrize(
    ("shared_bytes", "grid", "blocks"), [(0, (3, 4, 5), 60), (0, (1, 10**5, 1), 264), (200_000, (50, 50, 1), 132)]
)
def test_a_persistent_kernel_takes_what_the_device_holds(mock, shared_bytes, grid, blocks):
    launcher(persistent=True, shared_bytes=shared_bytes)(grid, [], 0)
    assert [launch.grid[:] for launch in mock.launches] == [[blocks, 1, 1]]


def test_a_persistent_kernel_may_have_a_block_for_each_tile(mock):
    launcher(persistent=True, block_per_tile=True)((50, 50, 2), [], 0)
    assert [launch.grid[:] for launch in mock.launches] == [[5000, 1, 1]]


def test_a_persistent_kernel_counts_tiles_in_31_bits(mock):
    with pytest.raises(ValueError, match="at most 2147483647"):
        launcher(persistent=True)((2**16, 2**15, 1), [], 0)


def test_counters_are_never_shared_by_launches_that_may_overlap(mock):
    launch = launcher((Field("counter", "i"),), persistent=True).bind((1, 1, 1), [])

    def counter(stream):
        launch(stream)
        return struct.unpack_from("i", mock.last.params)[0]

    eager = [counter(0), counter(STREAM), counter(driver.PER_THREAD_STREAM)]
    assert [counter(0), counter(STREAM), counter(driver.PER_THREAD_STREAM)] == eager
    with ThreadPoolExecutor(1) as pool:
        eager.append(pool.submit(counter, driver.PER_THREAD_STREAM).result())
    mock["capturing_stream"] = STREAM
    captured = [counter(STREAM) for _ in range(TILE_COUNTERS - len(eager))]
    assert sorted(eager + captured) == list(range(TILE_COUNTERS))
    assert (counter(STREAM), counter(STREAM + 8), counter(0)) == (-1, -1, eager[0])


def test_loading_works_during_capture(mock):
    mock["capturing_stream"] = STREAM
    launcher()((1, 1, 1), [], STREAM)
    assert mock.last.stream == STREAM


def test_the_current_device_is_left_alone(mock):
    launcher(device=1)((1, 1, 1), [], 0)
    assert (mock.last.device, mock.current_context()) == (1, 0)
    with driver.on_device(0):
        before = mock.current_context()
        launcher(device=1)((1, 1, 1), [], 0)
        assert (mock.last.device, mock.current_context()) == (1, before)


def test_threads_do_not_mix_their_arguments(mock):
    launch = launcher((Field("scalar", "i", 0), Field("scalar", "i", 1))).bind((1, 1, 1), [0, 0])
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda thread: [launch(thread, thread, i) for i in range(500)], range(4)))
    seen = sorted((entry.stream, *struct.unpack_from("2i", entry.params)) for entry in mock.launches)
    assert seen == [(thread, thread, i) for thread in range(4) for i in range(500)]


def test_driver_errors_have_names(mock):
    mock["next_status"] = 700
    with pytest.raises(TileError, match="launching probe failed with CUDA_ERROR_ILLEGAL_ADDRESS"):
        launcher()((1, 1, 1), [], 0)
    assert mock.current_context() == 0


def test_too_much_shared_memory_gives_both_sizes(mock):
    with pytest.raises(TileError, match=r"needs 300000 bytes.*has 232448"):
        launcher(shared_bytes=300_000)


def test_a_sliced_map_starts_at_its_array_and_reaches_any_offset(mock):
    launcher(maps=(TensorMap(0, 2, (1, 0), (64, 8), 128, sliced=(0,)),))((1, 1, 1), [MATRIX], 0)
    encoded = EncodedMap.from_buffer_copy(mock.last.params)
    assert (encoded.rank, encoded.box[:4], encoded.extents[:4]) == (4, [64, 8, 1, 1], [64, 8, 2**30, 2**30])
    assert (encoded.address, encoded.strides[:3]) == (ADDRESS, [160, 16, 2**34])


def test_a_list_has_a_map_and_a_row_for_each_item(mock):
    fields = Field("table", "q", 0, count=15), Field("length", "i", 0)
    other = ArrayArgument(ADDRESS + 2**20, (8, 128), (128, 1))
    launcher(fields, (TensorMap(0, 2, (1, 0), (64, 8), 128, capacity=3),))((1, 1, 1), [[MATRIX, other]], 0)
    maps = [EncodedMap.from_buffer_copy(mock.last.params, offset) for offset in (0, 128)]
    assert [(each.address, each.extents[:2]) for each in maps] == [(ADDRESS, [64, 300]), (other.address, [128, 8])]
    rows = (ADDRESS, 300, 64, 80, 1), (other.address, 8, 128, 128, 1), (0,) * 5
    assert struct.unpack_from("=15qi", mock.last.params, 384) == (*sum(rows, ()), 2)


@pytest.mark.parametrize("captured", [False, True])
def test_a_long_list_is_uploaded_and_lasts_as_long_as_it_may_be_used(mock, captured):
    mock["capturing_stream"], before = STREAM * captured, mock["live_objects"]
    launcher((Field("table_address", "Q", 1), Field("scalar", "i", 0)))((1, 1, 1), [7, [MATRIX] * 500], STREAM)
    assert struct.unpack_from("=Qi", mock.last.params) == (2**40, 7)
    assert (ctypes.c_int64 * 2500).in_dll(mock.library, "upload")[:] == [ADDRESS, 300, 64, 80, 1] * 500
    assert (mock["upload_stream"] != STREAM, mock["live_objects"] - before) == (captured, captured)


def test_an_early_launch_has_no_counter_and_only_its_first_part_is_early(mock):
    launcher((Field("counter", "i"),)).bind((1, 70_000, 1), [], early=True)(STREAM)
    assert [launch.count for launch in mock.launches] == [1, 0]
    assert struct.unpack_from("=i", mock.launches[0].params) == (-1,)


@pytest.mark.parametrize(
    ("grid", "early", "attributes"), [((3, 4, 1), False, [4]), ((3, 4, 1), True, [6, 4]), ((4, 3, 1), False, [])]
)
def test_blocks_are_paired_only_along_an_even_extent(mock, grid, early, attributes):
    launcher(persistent=True, paired_axis=1).bind(grid, [], early)(STREAM)
    assert [
        ctypes.c_int32.from_address(mock.last.attributes + 72 * i).value for i in range(mock.last.count)
    ] == attributes


def test_blocks_are_cut_into_pieces_then_turned_then_packed(mock):
    fields = Field("grid", "i", axis=0), Field("grid", "i", axis=1), Field("first_block", "i", axis=1)
    launch = launcher(fields, pieces=2, axes=(1, 0, 2), packed=4)
    launch((40_000, 9, 5), [], 0)
    parts = [(each.grid[:], struct.unpack_from("=3i", each.params)) for each in mock.launches]
    assert parts == [([3, 65535, 5], (80_000, 9, 0)), ([3, 14465, 5], (80_000, 9, 65535))]
    with pytest.raises(ValueError, match="at most 1073741823 blocks along axis 0"):
        launch((2**30, 1, 1), [], 0)
