"""Rotary position embedding, from tables of cosines and sines."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

import tilewright as tw
from tilewright.ops._arrays import FLOATS, Array, Bool, Int, dtype_of, empty, power_of_two, sum_dtype
from tilewright.ops._checks import check
from tilewright.ops._operator import operator
from tilewright.ops._rows.frequencies import scaled_frequencies
from tilewright.ops._rows.tiling import Shape, Tile, columns, widened

_INDICES = (tw.int64, tw.int32)
_TILE_ELEMS, _TABLE_ROWS = 1024, 16


def rope_tables(
    length: int, dim: int, *, like: Array, theta: float | None = None, scaling: Mapping[str, Any] | None = None
) -> tuple[Array, Array]:
    """The `cos` and `sin` for `rope`, each [length, dim / 2], for rotating `dim` elements at positions below `length`.

    They are of the library and device of `like`, an array of floats. They are float32, or float64 if `like` is. Angles
    are computed in float64. Make them once for a model.

    `scaling` is a Hugging Face `rope_scaling` or `rope_parameters`, of the type "default", "linear", "dynamic",
    "llama3", "yarn" or "longrope". Its `rope_theta` is the default for `theta`, which is otherwise 10000, and its
    `partial_rotary_factor` multiplies `dim`. "dynamic" and "longrope" take `length` as that of the sequence.
    """
    for name, size in ("length", length), ("dim", dim):
        if size is None or isinstance(size, (float, str)) or size < 0:
            raise ValueError(f"`{name}` must be an integer of 0 or more, not {size!r}")
    cos, sin = _rope_tables(like, length, *scaled_frequencies(length, dim, theta, scaling or {}))
    return cos, sin


@operator(results=("cos", "sin"))
def _rope_tables(like: Array, length: int, frequencies: Sequence[float], gain: float) -> Iterator[Array]:
    check("like", like, None, FLOATS)
    wide = sum_dtype(dtype_of(like))
    yield (tables := tuple(empty(like, (length, len(frequencies)), wide) for _ in range(2)))
    # As bits, since a float argument would be narrowed to float32, and a constant would compile anew.
    bits = np.array([gain, *frequencies], np.float64).view(np.int64)
    tables_kernel[tw.cdiv(length, _TABLE_ROWS),](*tables, tuple(bits))


@_rope_tables.gradient
def _rope_tables_gradient() -> Any:
    return {"like": None}


@tw.kernel
def tables_kernel(cos: Array, sin: Array, bits: Any) -> None:
    gain, frequencies = tw.bitcast(bits[0], tw.float64), tw.bitcast(tw.astile(bits[1:], dtype=tw.int64), tw.float64)
    angles = columns(tw.bid(0), _TABLE_ROWS)[:, None] * frequencies
    tw.store(cos, (tw.bid(0), 0), (tw.cos(angles) * gain).astype(cos.dtype))
    tw.store(sin, (tw.bid(0), 0), (tw.sin(angles) * gain).astype(sin.dtype))


def rope(
    x: Array,
    cos: Array,
    sin: Array,
    *,
    positions: Array | None = None,
    offset: int | Array = 0,
    interleaved: bool = False,
) -> Array:
    """Rotates pairs of elements in each head of `x`, which is [B, S, H, D] or packed as [T, H, D].

    `cos` and `sin` are [positions, R / 2], as for flash-attn's `apply_rotary_emb`; `rope_tables` makes them. The first
    R elements of a head are rotated, and the rest are copied. Pair i is (i, i + R / 2) as in GPT-NeoX and Llama, or
    with `interleaved` (2i, 2i + 1) as in GPT-J.

    A token's position is its index in its sequence, or else its entry in `positions`, which is [S], [B, S] or [T].
    `offset` is added to that: an integer, or an array [B]. One outside the tables fails an assertion in the kernel.
    """
    if isinstance(offset, (int, np.integer)) or type(offset).__name__ == "SymInt":
        return _rope(x, cos, sin, positions, None, offset, interleaved, False)
    return _rope(x, cos, sin, positions, offset, 0, interleaved, False)


@operator()
def _rope(
    x: Array,
    cos: Array,
    sin: Array,
    positions: Array | None,
    offset: Array | None,
    start: int,
    interleaved: bool,
    backwards: bool,
) -> Iterator[Array]:
    _check_arguments(x, cos, sin, positions, offset, start)
    yield (out := empty(x))
    if 0 in x.shape:
        return
    x, out = (x, out) if x.ndim == 4 else (x[None], out[None])
    batch, length, heads, size = x.shape
    rows = max(_TILE_ELEMS // power_of_two(size), 1)
    tile_heads = min(heads & -heads if heads % 4 == 0 else power_of_two(heads), rows)
    tile = 1, rows // tile_heads if length > 1 else 1, tile_heads, cos.shape[1]
    grid = tw.cdiv(length, tile[1]), tw.cdiv(heads, tile_heads), batch
    rest = size - 2 * cos.shape[1]
    rope_kernel[grid](x, cos, sin, positions, offset, np.int64(start), out, tile, rest, interleaved, backwards)


def _check_arguments(x: Array, cos: Array, sin: Array, positions: Array, offset: Array, start: int) -> None:
    check("x", x, ("T", "H", "D") if x.ndim == 3 else ("B", "S", "H", "D"), FLOATS)
    check("cos", cos, ("positions", "R / 2"), FLOATS)
    check("sin", sin, cos.shape, FLOATS)
    if not 0 < 2 * cos.shape[1] <= x.shape[-1]:
        raise ValueError(
            f"`cos` must have a column for each pair, from 1 to {x.shape[-1] // 2}, but has {cos.shape[1]}"
        )
    batch, length = x.shape[0] if x.ndim == 4 else 1, x.shape[-3]
    if positions is not None:
        shape = (length,) if positions.ndim < 2 else (1 if positions.shape[0] == 1 else batch, length)
        check("positions", positions, shape, _INDICES)
    if offset is not None:
        check("offset", offset, (batch,) if offset.ndim else (), _INDICES)
    elif positions is None and (start < 0 or start + length > cos.shape[0]):
        raise ValueError(f"`cos` has {cos.shape[0]} positions, but `x` has {length} from the `offset` {start} on")


@_rope.gradient
def _rope_gradient(
    grad_out: Array,
    cos: Array,
    sin: Array,
    positions: Array,
    offset: Array,
    start: int,
    interleaved: bool,
    backwards: bool,
) -> Any:
    return {"x": _rope(grad_out, cos, sin, positions, offset, start, interleaved, not backwards)}


@tw.kernel
def rope_kernel(
    x: Array, cos: Array, sin: Array, positions: Array, offset: Array, start: Tile, out: Array,
    TILE: Shape, REST: Int, INTERLEAVED: Bool, BACKWARDS: Bool,
) -> None:  # fmt: skip
    batch, tokens, half = tw.bid(2), columns(tw.bid(0), TILE[1]), TILE[3]
    corner = batch, tw.bid(0) * TILE[1], tw.bid(1) * TILE[2]
    if INTERLEAVED:
        pairs = widened(tw.load_at(x, (*corner, 0), (*TILE[:3], 2 * half))).reshape((*TILE, 2))
        first, second = pairs[..., 0], pairs[..., 1]
    else:
        first, second = tuple(widened(tw.load_at(x, (*corner, k * half), TILE)) for k in range(2))
    if REST:
        rest = tw.load_at(x, (*corner, 2 * half), (*TILE[:3], REST))

    where = tokens + start
    if positions is not None:
        own = (tokens,) if positions.ndim == 1 else (min(batch, positions.shape[0] - 1), tokens)
        where = tw.gather(positions, own) + start
    if offset is not None:
        where += tw.load(offset, (batch,) * offset.ndim, ())
    entries = where[:, None, None], tw.arange(half, dtype=tw.int32)
    cosine, sine = tuple(tw.gather(table, entries).astype(first.dtype) for table in (cos, sin))
    sine = -sine if BACKWARDS else sine

    turned = (first * cosine - second * sine).astype(out.dtype), (second * cosine + first * sine).astype(out.dtype)
    if INTERLEAVED:
        tw.store_at(out, (*corner, 0), tw.cat(tuple(each[..., None] for each in turned), 4).reshape((*TILE[:3], -1)))
    else:
        for k, each in enumerate(turned):
            tw.store_at(out, (*corner, k * half), each)
    if REST:
        tw.store_at(out, (*corner, 2 * half), rest)
    if positions is not None or offset is not None:
        is_known = (where >= 0) & (where < cos.shape[0])
        tw.assert_(is_known | (tokens >= x.shape[1]), "`positions` and `offset` give a position that `cos` lacks")
