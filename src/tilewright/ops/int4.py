"""Packs 4-bit weights for `linear_int4`, once. These functions check values, and so wait for the device."""

from typing import Any

import numpy as np

import tilewright as tw
from tilewright.ops._arrays import FLOATS, Array, empty
from tilewright.ops._checks import check, check_arrays, check_choice
from tilewright.ops._gemm.blas import dtype_name
from tilewright.ops._int4.linear import _dequantize_int4
from tilewright.ops._int4.stored import GROUP_SIZES, RUN, Packed, arrays_of, encode

__all__ = ["dequantize", "from_awq", "from_gptq", "pack"]

_INTEGERS = tw.uint8, tw.int8, tw.int16, tw.int32, tw.int64
#: The place in a word of each of eight neighbours.
_GPTQ_NIBBLES, _AWQ_NIBBLES = (0, 1, 2, 3, 4, 5, 6, 7), (0, 4, 1, 5, 2, 6, 3, 7)


def pack(values: Array, scales: Array, zeros: Array | None = None, *, g_idx: Array | None = None) -> dict[str, Array]:
    """Packs the weight `(values[n, k] - zeros[n, g]) * scales[n, g]`, where `g` is the group of input `k`.

    `values` is (outputs, inputs), and the others are (outputs, groups). `values` and `zeros` are integers from 0 to 15,
    and `zeros` is 8 by default. The groups are equal runs, unless `g_idx` gives that of each input.
    """
    _check_together(values=values, scales=scales, zeros=zeros, g_idx=g_idx)
    check("values", values, ("outputs", "inputs"), _INTEGERS)
    check("scales", scales, (values.shape[0], "groups"), FLOATS)
    check("zeros", zeros, scales.shape, _INTEGERS)
    if zeros is None:
        zeros = empty(scales, dtype=tw.uint8)
        zeros[...] = 8
    _check_below("values", values, 16)
    _check_below("zeros", zeros, 16)
    return _packed(values, scales.T, zeros.T, g_idx)


def from_gptq(
    qweight: Array, qzeros: Array, scales: Array, g_idx: Array | None = None, *, checkpoint_format: str = "gptq"
) -> dict[str, Array]:
    """Packs a layer of a 4-bit GPTQ checkpoint, with or without act-order.

    `qweight` is (inputs / 8, outputs), `qzeros` is (groups, outputs / 8) and `scales` is (groups, outputs).
    `checkpoint_format` is as in its configuration: `"gptq"` stores each zero point less one, and `"gptq_v2"` does not.
    """
    _check_together(qweight=qweight, qzeros=qzeros, scales=scales, g_idx=g_idx)
    check_choice("checkpoint_format", checkpoint_format, ("gptq", "gptq_v2"))
    check("qweight", qweight, ("inputs / 8", "outputs"), (tw.int32,))
    _check_groups(qzeros, scales, qweight.shape[1])
    if checkpoint_format == "gptq":
        qzeros = qzeros + 0x11111111  # as whole words: a zero point of 0 has borrowed from its neighbour
    return _packed(_nibbles(qweight.T, _GPTQ_NIBBLES), scales, _nibbles(qzeros, _GPTQ_NIBBLES), g_idx)


def from_awq(qweight: Array, qzeros: Array, scales: Array) -> dict[str, Array]:
    """Packs a layer of an AWQ checkpoint of the usual version, `"gemm"`.

    `qweight` is (inputs, outputs / 8), `qzeros` is (groups, outputs / 8) and `scales` is (groups, outputs).
    """
    _check_together(qweight=qweight, qzeros=qzeros, scales=scales)
    check("qweight", qweight, ("inputs", "outputs / 8"), (tw.int32,))
    _check_groups(qzeros, scales, qweight.shape[1] * 8)
    return _packed(_nibbles(qweight, _AWQ_NIBBLES).T, scales, _nibbles(qzeros, _AWQ_NIBBLES), None)


def dequantize(weight: Packed, dtype: Any = "float32") -> Array:
    """The (outputs, inputs) matrix that `linear_int4` multiplies an input of `dtype` by."""
    return _dequantize_int4(*arrays_of(weight), dtype_name("dtype", dtype))


def _check_together(**arrays: Array | None) -> None:
    check_arrays([(name, x) for name, x in arrays.items() if x is not None or name not in ("zeros", "g_idx")])


def _check_groups(qzeros: Array, scales: Array, outputs: int) -> None:
    if outputs % 8:
        raise ValueError(f"`qweight` must have a multiple of 8 outputs, but has {outputs}")
    check("scales", scales, ("groups", outputs), FLOATS)
    check("qzeros", qzeros, (scales.shape[0], outputs // 8), (tw.int32,))


def _check_below(name: str, array: Array, limit: int) -> None:
    if 0 not in array.shape and not 0 <= int(array.min()) <= int(array.max()) < limit:
        raise ValueError(
            f"`{name}` must be from 0 to {limit - 1}, but is from {int(array.min())} to {int(array.max())}"
        )


def _nibbles(words: Array, places: tuple[int, ...]) -> Array:
    out = empty(words, (words.shape[0], words.shape[1] * 8), tw.uint8)
    for neighbour, place in enumerate(places):
        out[:, neighbour::8] = words >> 4 * place & 15
    return out


def _packed(values: Array, scales: Array, zeros: Array, g_idx: Array | None) -> dict[str, Array]:
    """Sorts the inputs by group, and cuts the groups to the largest size of the format that suits them all."""
    inputs, count = values.shape[1], scales.shape[0]
    if inputs % RUN:
        raise ValueError(f"a packed weight must have a multiple of {RUN} inputs, not {inputs}: pad it and the input")
    owners = _equal_groups(inputs, count) if g_idx is None else _given_groups(g_idx, inputs, count)
    order = np.argsort(owners, kind="stable")
    ranked = owners[order]
    borders = np.append(np.flatnonzero(np.diff(ranked)) + 1, inputs)
    size = next((size for size in (inputs or 1, *GROUP_SIZES) if not (borders % size).any()), None)
    if size is None:
        raise ValueError(f"`g_idx` must give each group a multiple of {RUN} inputs")
    kept, columns = ranked[::size].tolist() or [0], None if (ranked == owners).all() else order.tolist()
    return encode(values if columns is None else values[:, columns], scales[kept], zeros[kept], columns)


def _equal_groups(inputs: int, count: int) -> Any:
    """Other sizes than powers of two are refused, since they may come from a last group that is short."""
    size = inputs // max(count, 1)
    if count != 1 and (size * count != inputs or size < RUN or size.bit_count() > 1):
        raise ValueError(
            f"`scales` has {count} groups for {inputs} inputs. A group must be a whole row, or a power of two from"
            f" {RUN}, unless `g_idx` gives the groups"
        )
    return np.arange(inputs) // max(size, 1)


def _given_groups(g_idx: Array, inputs: int, count: int) -> Any:
    check("g_idx", g_idx, (inputs,), _INTEGERS)
    _check_below("g_idx", g_idx, count)
    return np.array(g_idx.tolist(), np.int64)
