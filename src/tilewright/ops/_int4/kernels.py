"""The kernels that read packed weights. A `GROUP` of 0 is a whole row."""

from typing import Any

import tilewright as tw
from tilewright.ops._arrays import Int
from tilewright.ops._gemm.epilogue import Epilogue, store_tile

#: Up to so many rows of the input are always one tile.
FEW_ROWS = 16
#: Of the least float whose last bit is worth 1.
_UNIT_BITS = {tw.float16: 0x6400, tw.bfloat16: 0x4300}


def unit_pair(dtype: tw.DType, shared_bytes: int) -> int | None:
    """For weights that are made in pairs, and otherwise None.

    It is an argument, since one instruction can apply a constant mask and a variable, but not two constants.
    """
    return _UNIT_BITS[dtype] * 0x10001 if dtype in _UNIT_BITS and shared_bytes else None


def _weights(
    words: tw.Array, groups: tw.Array, units: Any, dtype: tw.DType, j: Any, k: Any, BN: int, BK: int, GROUP: int
) -> tw.Tile:
    """Tile (j, k). Each word's weights are those that one thread gives to the tensor cores, so none changes threads."""

    def spread(tile: tw.Tile) -> tw.Tile:
        return tw.broadcast_to(tile, (BN, count, BK // count // 2, 2)).reshape((BN, BK))

    count = max(BK // GROUP, 1) if GROUP else 1
    own = tw.load(groups, (k // max(GROUP // BK, 1) if GROUP else 0, j), (count, BN)).T[:, :, None]
    zeros, scales = own & 15, tw.bitcast(own & -16, tw.float32).astype(dtype)
    tile, shifts = tw.load(words, (j, k), (BN, BK // 8)), 4 * tw.arange(4, dtype=tw.int32)[:, None]
    if units is None:
        values = _halves(tile).reshape((BN, count, -1, 1, 8)).astype(tw.int32) >> shifts & 15
        weights = (values - zeros[..., None, None]).astype(tw.float32) * scales[..., None, None].astype(tw.float32)
        return weights.astype(dtype).reshape((BN, BK))
    # In the last bits of floats, values and zero points need no conversion.
    values = tw.bitcast(_halves(tile.reshape((BN, -1, 1, 4)) >> shifts & 0x000F000F | units), dtype)
    zeros = tw.bitcast(_halves(zeros * 0x10001 | units), dtype)
    return (values.reshape((BN, BK)) - spread(zeros)) * spread(scales[..., None])


def _halves(words: tw.Tile) -> tw.Tile:
    return (words[..., None] >> 16 * tw.arange(2, dtype=tw.int32)).astype(tw.int16)


@tw.kernel
def int4_kernel(
    x: tw.Array, words: tw.Array, groups: tw.Array, units: Any, partials: Any, epilogue: Epilogue, BM: Int, BN: Int,
    BK: Int, GROUP: Int,
) -> None:  # fmt: skip
    """The product is transposed, since tensor cores take only their left factor from registers."""
    tw.grid_dependency_control_wait()
    tw.grid_dependency_control_launch_dependents()
    i, j, part = tw.bid(0) if BM > FEW_ROWS else 0, tw.bid(1), tw.bid(2)
    steps = tw.cdiv(tw.cdiv(x.shape[1], BK), tw.num_blocks(2))
    sums = tw.zeros((BN, BM), tw.float32)
    for step in range(steps):
        k = part * steps + step
        weights = _weights(words, groups, units, x.dtype, j, k, BN, BK, GROUP)
        sums = tw.mma(weights, tw.load(x, (i, k), (BM, BK)).T, sums)
    if partials:
        store_tile(partials[0], (0, part, i, j), sums.T)
    else:
        epilogue.store((i, j), sums.T)


@tw.kernel
def dequantize_kernel(
    words: tw.Array, groups: tw.Array, units: Any, order: Any, out: tw.Array, BN: Int, BK: Int, GROUP: Int
) -> None:
    j, k = tw.bid(0), tw.bid(1)
    weights = _weights(words, groups, units, out.dtype, j, k, BN, BK, GROUP)
    if order is None:
        tw.store(out, (j, k), weights)
    else:
        columns = tw.gather(order, k * BK + tw.arange(BK, dtype=tw.int32), padding_value=-1)
        tw.scatter(out, (j * BN + tw.arange(BN, dtype=tw.int32)[:, None], columns), weights)


@tw.kernel
def reorder_kernel(x: tw.Array, order: tw.Array, out: tw.Array, BK: Int) -> None:
    tw.grid_dependency_control_wait()
    tw.grid_dependency_control_launch_dependents()
    row, k = tw.bid(0), tw.bid(1)
    tw.store(out, (row, k), tw.gather(x, (row, tw.load(order, k, BK)))[None])
