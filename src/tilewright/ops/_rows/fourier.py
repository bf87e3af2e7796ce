"""The fast Fourier transform in Stockham's form, which leaves its results in order.

A step of radix R cuts what is left of the signal into R parts, transforms across them, turns the results by their
twiddle factors, and interleaves them. Within a tile R is 8. A signal too long for one takes a launch for each step,
with a whole tile's transform as that across the parts.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

import tilewright as tw
from tilewright.ops._arrays import Array, Bool, dtype_of, empty, is_tensor
from tilewright.ops._checks import check, check_array
from tilewright.ops._operator import operator
from tilewright.ops._rows.tiling import Shape, Tile, columns, hinted

#: The real and the imaginary part.
Complex = tuple[Tile, Tile]

_RADIX = 8
#: A group of warps takes the first of these. With more threads, each would have less than two points of a part.
_FEWEST_POINTS, _MOST_POINTS, _LONGEST = 2048, 4096, 2**28
#: The radix of a launch is at most 2 to this power, so that a tile has room for 8 neighbouring points.
_LAUNCH_BITS = 9


def fft(x: Array, *, inverse: bool = False) -> Array:
    """The discrete Fourier transform along the last axis, whose length is a power of two up to 2**28.

    `x` is complex64 or complex128; or float32 or float64 with a further last axis of 2, as from `torch.view_as_real`.
    The result is of the same kind. As in NumPy, only the `inverse` divides by the length.
    """
    check_array("x", x)
    if not x.ndim:
        raise ValueError("`x` must have an axis to transform, but is a scalar")
    if "complex" not in str(x.dtype):
        return _fft(x, inverse, inverse)
    if is_tensor(x):
        torch = sys.modules["torch"]
        return torch.view_as_complex(_fft(torch.view_as_real(x.resolve_conj()), inverse, inverse))
    return _fft(x[..., None].view(x.real.dtype), inverse, inverse).view(x.dtype)[..., 0]


@operator()
def _fft(x: Array, inverse: bool, divides: bool) -> Iterator[Array]:
    check("x", x, None, (tw.float32, tw.float64))
    if x.ndim < 2 or x.shape[-1] != 2:
        raise ValueError(f"`x` must be complex, or have the shape (..., n, 2), but is real and has {tuple(x.shape)}")
    length = int(x.shape[-2])
    if length.bit_count() != 1 or length > _LONGEST:
        raise ValueError(f"`x` must have a length that is a power of two up to 2**28, but has {length}")
    yield (out := empty(x))
    if 0 in x.shape:
        return
    gain, bits = np.float64(1 / length if divides else 1), length.bit_length() - 1
    points = _MOST_POINTS // (2 if dtype_of(x) == tw.float64 else 1)
    if length <= points:
        tile = max(_FEWEST_POINTS // length, 1), length
        signals, results = (array.reshape(-1, 2 * length) for array in (x, out))
        _for_tile(fft_kernel, tile)[tw.cdiv(signals.shape[0], tile[0]),](signals, results, gain, inverse, tile)
        return
    launches, done = tw.cdiv(bits, _LAUNCH_BITS), 1
    targets = [out, empty(x)]
    for left in range(launches, 0, -1):
        radix, target = 1 << ((length // done).bit_length() - 1) // left, targets[(left - 1) % 2]
        parts, across = x.reshape(-1, radix, 2 * length // radix), min(points // radix, done if done > 1 else points)
        results = target.reshape(-1, radix, 2 * done) if done > 1 else target.reshape(-1, 2 * radix)
        blocks = parts.shape[0] * (length // radix // across)
        tile, own_gain = (radix, across), gain if left == 1 else np.float64(1)
        _for_tile(step_kernel, tile)[blocks,](parts, results, own_gain, inverse, left > 1, tile)
        x, done = target, done * radix


def _for_tile(kernel: tw.kernel, tile: tuple[int, int]) -> Any:
    return hinted(kernel, num_warp_groups=tw.cdiv(math.prod(tile), _FEWEST_POINTS))


@_fft.gradient
def _fft_gradient(grad_out: Array, inverse: bool, divides: bool) -> Any:
    return {"x": _fft(grad_out, not inverse, divides)}


def _times(a: Complex, b: Complex) -> Complex:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


def _root(steps: Tile, whole: Tile, dtype: tw.DType) -> Complex:
    """exp(-2 pi i steps / whole). The angle is kept small, where it is most precise."""
    angle = tw.where(steps + steps > whole, steps - whole, steps).astype(dtype) * (-math.tau / tw.astype(whole, dtype))
    return tw.cos(angle), tw.sin(angle)


def _across(parts: tuple[Complex, ...]) -> tuple[Complex, ...]:
    """The transform of a few points, each of which is a tile."""
    if len(parts) == 1:
        return parts
    evens, odds, half = _across(parts[::2]), _across(parts[1::2]), len(parts) // 2

    def turned(k: int) -> Complex:
        if 2 * k in (0, half):
            return (odds[k][1], -odds[k][0]) if k else odds[k]
        return _times(odds[k], (math.cos(math.pi * k / half), -math.sin(math.pi * k / half)))

    pairs = tuple((evens[k], turned(k)) for k in range(half))
    sums = tuple((even[0] + odd[0], even[1] + odd[1]) for even, odd in pairs)
    return sums + tuple((even[0] - odd[0], even[1] - odd[1]) for even, odd in pairs)


def _transform(signal: Complex, left: int) -> Complex:
    """Along axis 1 of a tile of rank 3. Its points are `left` groups, of which each has been transformed."""
    if left == 1:
        return signal
    (before, length, after), radix = signal[0].shape, min(left, _RADIX)
    size, done = length // radix, length // left
    parts = _across(tuple(tuple(x[:, k * size : (k + 1) * size] for x in signal) for k in range(radix)))
    if left > radix:
        root = _root((tw.arange(size, dtype=tw.int32) // done)[:, None], left, signal[0].dtype)
        powers: Any = root, root
        for k in tw.static_iter(range(2, radix)):
            powers += (_times(powers[k // 2], powers[k - k // 2]),)
        parts = (parts[0], *tuple(_times(parts[k], powers[k]) for k in range(1, radix)))
    grouped = before, left // radix, 1, done * after
    joined = tuple(tw.cat(tuple(part[k].reshape(grouped) for part in parts), 2) for k in range(2))
    return _transform((joined[0].reshape(signal[0].shape), joined[1].reshape(signal[0].shape)), left // radix)


def _parted(pairs: Tile, shape: tuple[int, ...], inverse: bool) -> Complex:
    """With its two parts swapped before and after, the transform is the inverse."""
    pairs = pairs.reshape((*shape, 2))
    return pairs[..., int(inverse)], pairs[..., 1 - inverse]


def _paired(signal: Complex, gain: Tile, inverse: bool) -> Tile:
    parts = tuple((part * gain)[..., None] for part in (signal[::-1] if inverse else signal))
    return tw.cat(parts, -1).reshape((*signal[0].shape[:-1], -1))


@tw.kernel
def fft_kernel(x: Array, out: Array, gain: Tile, INVERSE: Bool, TILE: Shape) -> None:
    signal = _parted(tw.load(x, (tw.bid(0), 0), (TILE[0], 2 * TILE[1])), (*TILE, 1), INVERSE)
    tw.store(out, (tw.bid(0), 0), _paired(_transform(signal, TILE[1]), gain, INVERSE).reshape((TILE[0], -1)))


@tw.kernel
def step_kernel(x: Array, out: Array, gain: Tile, INVERSE: Bool, TWIDDLES: Bool, TILE: Shape) -> None:
    """`x` is [signals, radix, the rest]. `out` is [groups, radix, done], without that last axis at the first step."""
    radix, across = TILE
    rest, done = (x.shape[2] // 2).astype(tw.int32), 1 if out.ndim == 2 else (out.shape[2] // 2).astype(tw.int32)
    i, j = divmod(tw.bid(0), rest // across)
    signal = _transform(_parted(tw.load(x, (i, 0, j), (1, radix, 2 * across)), (1, *TILE), INVERSE), radix)
    if TWIDDLES:
        steps = tw.arange(radix, dtype=tw.int32)[:, None] * (columns(j, across) // done)
        signal = _times(signal, _root(steps, rest // done * radix, x.dtype))
    if out.ndim == 2:
        tw.store(out, (tw.bid(0), 0), _paired((signal[0][0].T, signal[1][0].T), gain, INVERSE))
    else:
        group, place = tw.divmod(tw.bid(0), done // across)
        tw.store(out, (group, 0, place), _paired(signal, gain, INVERSE))
