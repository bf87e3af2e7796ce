"""Runs a product: repacks the factors that would load slowly, multiplies, and adds up the parts of a split K."""

import math
from functools import cache, lru_cache
from typing import Any

import tilewright as tw
from tilewright.ops._arrays import Array, dtype_of, empty, is_tensor, power_of_two, round_up
from tilewright.ops._gemm import kernels
from tilewright.ops._gemm.epilogue import Epilogue
from tilewright.ops._gemm.kernels import GROUP
from tilewright.ops._gemm.tiling import Problem, choose_tiling

#: The copy engine needs rows that start at multiples of the first, and is fastest if they do at those of the second.
_VECTOR_BYTES, _LINE_BYTES = 16, 128
#: A factor is copied to cure either fault if each of its elements takes part in this many products.
_USES_TO_TURN, _USES_TO_ALIGN = 256, 2048
#: With fewer multiply-adds than this, a launch costs more than any copy saves.
_LEAST_WORK = 2**22
_TILE_ELEMS = 2048

_choose = lru_cache(4096)(choose_tiling)


def multiply(
    a: Array,
    rights: tuple[Array, ...],
    epilogue: Epilogue,
    tf32: bool = False,
    promotes: bool = False,
    group_scales: tuple[Array, ...] = (),
) -> None:
    """Fills `epilogue.out` from `a` times each of `rights`. All have at least two axes."""
    *batch_shape, m, n = epilogue.out.shape
    k, batch, dtype, device = a.shape[-1], math.prod(batch_shape), dtype_of(a), tw.device(a)
    if not m * n * batch:
        return
    tf32, itemsize = tf32 and dtype == tw.float32, dtype.bitwidth // 8
    on_units = itemsize <= 2 or tf32
    along_k = strides_of(rights[0])[-2] == 1
    problem = Problem(m, n, k, batch, itemsize, len(rights), on_units, promotes, along_k)
    rows, columns, depth, splits, stages, cluster = _choose(problem, device.processors, device.shared_bytes)
    if device.shared_bytes and rows > 1 and m * n * k * batch >= _LEAST_WORK:
        needs_k = on_units and itemsize != 2
        a = _loadable(a, -1, n, needs_k)
        rights = tuple([_loadable(b, -2, m, needs_k) for b in rights])

    partials: tuple[Array, ...] = ()
    if splits > 1:
        shape = batch, splits, m, round_up(n, 32) if n > 1 else 1
        partials = tuple([empty(a, shape, kernels.sum_dtype_of(dtype)) for _ in rights])
    grid = -(-m // rows), -(-n // columns), batch * splits
    if rows == 1:
        _launch(kernels.row_kernel, grid, a, rights, partials, epilogue, columns, depth, int(along_k or n == 1))
    elif promotes:
        shared = GROUP if group_scales and group_scales[1].shape[1] != n else 1
        parts = 2 if columns > 192 else 1
        options = rows, columns // parts, parts, shared
        kernel = _hinted(kernels.promoting_kernel, stages, cluster)
        _launch(kernel, grid, a, rights[0], group_scales, partials, epilogue, *options)
    else:
        kernel = _hinted(kernels.product_kernel, stages, cluster)
        _launch(kernel, grid, a, rights, partials, epilogue, rows, columns, depth, tf32)
    if partials:
        width = 512 if n > 32 else 32
        grid = m, -(-n // width), batch
        _launch(kernels.combine_kernel, grid, partials, epilogue, power_of_two(splits), 1, width)


def _launch(kernel: tw.kernel, grid: tuple[int, ...], *arguments: Any) -> None:
    tw.launch(None, grid, kernel, arguments, programmatic_dependent_launch=True)


@cache
def _hinted(kernel: tw.kernel, stages: int | None, cluster: int | None) -> tw.kernel:
    return kernel.replace_hints(num_stages=stages, cluster=cluster)


def strides_of(array: Array) -> tuple[int, ...]:
    """In elements."""
    if is_tensor(array):
        return array.stride()  # type: ignore[no-any-return]
    size = 1 if isinstance(array, tw.ArrayDescription) else array.itemsize
    return tuple(stride // size for stride in array.strides)


def _address(array: Array) -> int:
    if is_tensor(array):
        return array.data_ptr()  # type: ignore[no-any-return]
    interface = getattr(array, "__array_interface__", None)
    return int(interface["data"][0] if interface else array.data.ptr if hasattr(array, "data") else 0)


def _loadable(factor: Array, k_axis: int, uses: int, needs_k: bool) -> Array:
    """`factor`, or a copy that loads faster. With `needs_k`, matrix units read only what is contiguous along K."""
    itemsize = dtype_of(factor).bitwidth // 8
    axis = _axis_to_pack(
        factor.shape, strides_of(factor), itemsize, _address(factor) % _LINE_BYTES, k_axis, uses, needs_k
    )
    if axis is None:
        return factor
    source = factor if axis == -1 else factor.swapaxes(-1, -2)
    *batch, rows, width = source.shape
    out = empty(source, (*batch, rows, round_up(width, _LINE_BYTES // itemsize)))[..., :width]
    columns = 256 if strides_of(source)[-1] == 1 else 64
    grid = tw.cdiv(rows, _TILE_ELEMS // columns), tw.cdiv(width, columns), math.prod(batch)
    _launch(kernels.copy_kernel, grid, source, out, _TILE_ELEMS // columns, columns)
    return out if axis == -1 else out.swapaxes(-1, -2)


@lru_cache(4096)
def _axis_to_pack(
    shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int, offset: int, k_axis: int, uses: int, needs_k: bool
) -> int | None:
    """The axis along which a copy should be contiguous, if one is worth making."""
    unit = next((axis for axis in (k_axis, -3 - k_axis) if strides[axis] == 1 and shape[axis] > 1), None)
    if unit is None or (needs_k and unit != k_axis and uses >= _USES_TO_TURN):
        return k_axis
    steps = [strides[axis] * itemsize for axis in range(-len(shape), 0) if axis != unit and shape[axis] > 1]
    alignment = math.gcd(offset, _LINE_BYTES, *steps)
    if alignment < _VECTOR_BYTES or min(steps, default=0) < 0 or (alignment < _LINE_BYTES and uses >= _USES_TO_ALIGN):
        return k_axis if needs_k else unit
    return None
