"""Dropout. The mask is a function of a seed and each element's position, so the backward pass draws it again."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

import tilewright as tw
from tilewright.ops._arrays import FLOATS, Array, empty, is_tensor
from tilewright.ops._checks import check, check_array
from tilewright.ops._operator import operator
from tilewright.ops._rows.tiling import Tile, widened

#: Each draw of 128 bits serves this many elements.
_SHARING, _BITS = 8, 16
_DRAWS = 256


def dropout(x: Array, p: float = 0.5, training: bool = True, *, seed: int | Array | None = None) -> Array:
    """Zeroes each element with probability `p`, and divides the others by `1 - p`. Without `training` it returns `x`.

    For a tensor the seed comes from PyTorch's generator, so it follows `torch.manual_seed`, and each replay of a CUDA
    graph has a new one. Other arrays need a `seed`: an integer, or an int64 array of one element. A seed and a shape
    give one mask on every target. The probability is rounded to a multiple of 2**-16.
    """
    check_array("x", x)
    if p is None or isinstance(p, str) or not 0 <= p <= 1:
        raise ValueError(f"`p` must be from 0 to 1, not {p!r}")
    if not training or p == 0:
        return x
    return _dropout(x, p, *number_or_array(seed, x))


def number_or_array(seed: int | Array | None, x: Array) -> tuple[int, Array | None]:
    """A seed as a schema can carry it."""
    if seed is None:
        if not is_tensor(x):
            raise TypeError("`seed` is needed for arrays that are not PyTorch's")
        seed = sys.modules["torch"].randint(2**63 - 1, (), device=x.device)
    if not isinstance(seed, (int, float, np.number)) and type(seed).__name__ != "SymInt":
        return 0, seed
    if isinstance(seed, (float, np.floating)) or not 0 <= seed < 2**63:
        raise ValueError(f"`seed` must be an integer from 0 to 2**63 - 1, not {seed!r}")
    return seed, None


def check_seed(seed: Array | None) -> None:
    if seed is not None:
        check("seed", seed, (1,) * seed.ndim, (tw.int64,))


def scalar_of(source: Any) -> Tile:
    """In a kernel, from a scalar or an array of one element."""
    return tw.load(source, (0,) * source.ndim, ()) if isinstance(source, tw.Array) else source


@operator()
def _dropout(x: Array, p: float, number: int, seed: Array | None) -> Iterator[Array]:
    check("x", x, None, FLOATS)
    check_seed(seed)
    yield (out := empty(x))
    blocks, gain = tw.cdiv(math.prod(x.shape), _DRAWS * _SHARING), 1 / (1 - p) if p < 1 else 0
    source = np.int64(number) if seed is None else seed
    dropout_kernel[blocks,](x.reshape(-1), out.reshape(-1), source, round(p * 2**_BITS), np.float64(gain))


@_dropout.gradient
def _dropout_gradient(grad_out: Array, p: float, number: int, seed: Array) -> Any:
    return {"x": _dropout(grad_out, p, number, seed)}


@tw.kernel
def dropout_kernel(x: Array, out: Array, seed: Any, threshold: Tile, gain: Tile) -> None:
    tile = widened(tw.load(x, tw.bid(0), _DRAWS * _SHARING))
    words = tw.philox(scalar_of(seed), tw.arange(_DRAWS, dtype=tw.int32)[:, None], tw.bid(0), 0, 0)
    draws = tw.cat(tuple(half for word in words for half in (word & 0xFFFF, word >> _BITS)), 1).reshape((-1,))
    kept = tw.where(draws.astype(tw.int32) >= threshold, tile * gain.astype(tile.dtype), 0)
    tw.store(out, tw.bid(0), kept.astype(out.dtype))
