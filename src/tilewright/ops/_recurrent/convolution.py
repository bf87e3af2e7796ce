"""The short causal convolution of each channel that comes before a recurrence."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import tilewright as tw
from tilewright.ops._arrays import FLOATS, Array, Bool, Int, empty, swapped
from tilewright.ops._checks import check, check_choice
from tilewright.ops._operator import operator
from tilewright.ops._recurrent.recurrence import silu, sum_dtype_of

_ACTIVATIONS = (None, "silu", "swish")
#: Taps are unrolled, and one tile holds a state.
_WIDEST, _LONGEST_STATE = 16, 64
_TILE_ELEMS, _TILES_OF_A_BLOCK = 2048, 8


def causal_conv1d(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    initial_states: Array | None = None,
    return_final_states: bool = False,
    activation: str | None = None,
) -> Any:
    """Convolves each channel with its own taps, as the package causal-conv1d's `causal_conv1d_fn`. It has no gradient.

    `x` is (batch, channels, length), `weight` is (channels, width) with a width up to 16, and `bias` is (channels,).
    The last tap weighs the token itself. `activation` is None, or "silu" or "swish", which are the same. If the
    channels of `x` are contiguous, so are those of the output.

    States are (batch, channels, width - 1). The initial ones are the tokens before `x`, by default zeros. With
    `return_final_states` it returns the output and the last tokens.
    """
    check_choice("activation", activation, _ACTIVATIONS)
    results = _causal_conv1d(x, weight, bias, initial_states, return_final_states, activation is not None)
    return results if return_final_states else results[0]


def causal_conv1d_update(
    x: Array, conv_state: Array, weight: Array, bias: Array | None = None, *, activation: str | None = None
) -> Array:
    """`causal_conv1d` for decoding, which shifts `x` into the end of `conv_state` in place.

    `x` is (batch, channels), or (batch, channels, length) for a few tokens. `conv_state` is (batch, channels, kept
    tokens), and keeps from `width - 1` to 64.
    """
    check_choice("activation", activation, _ACTIVATIONS)
    return _causal_conv1d_update(x, conv_state, weight, bias, activation is not None)


@operator(results=("out", "final_states"), autocast=("x",))
def _causal_conv1d(
    x: Array,
    weight: Array,
    bias: Array | None,
    initial_states: Array | None,
    return_final_states: bool,
    activates: bool,
) -> Iterator[tuple[Array, Array]]:
    check("x", x, ("batch", "channels", "length"), FLOATS)
    _check_taps(x, weight, bias)
    (batch, channels, length), kept = x.shape, weight.shape[1] - 1
    check("initial_states", initial_states, (batch, channels, kept), FLOATS)
    is_channels_last = _has_channels_last(x)
    out = swapped(empty(x, (batch, length, channels)), 1, 2) if is_channels_last else empty(x)
    final_states = empty(x, (batch, channels, kept) if return_final_states else (0,))
    yield out, final_states

    BC = 128 if is_channels_last else 4
    BT, final = _TILE_ELEMS // BC, final_states if return_final_states else None
    grid = tw.cdiv(channels, BC), max(tw.cdiv(length, BT * _TILES_OF_A_BLOCK), 1), batch
    convolve[grid](x, weight, bias, initial_states, out, final, activates, kept + 1, kept, BC, BT)


@operator(autocast=("x",), mutates=("conv_state",))
def _causal_conv1d_update(
    x: Array, conv_state: Array, weight: Array, bias: Array | None, activates: bool
) -> Iterator[Array]:
    check("x", x, ("batch", "channels") if x.ndim < 3 else ("batch", "channels", "length"), FLOATS)
    _check_taps(x, weight, bias)
    check("conv_state", conv_state, (*x.shape[:2], "kept tokens"), FLOATS)
    width, kept = weight.shape[1], conv_state.shape[2]
    if not width - 1 <= kept <= _LONGEST_STATE:
        raise ValueError(f"`conv_state` must keep from {width - 1} to {_LONGEST_STATE} tokens, but keeps {kept}")
    yield (out := empty(x))

    if x.ndim == 2:
        x, out = x[..., None], out[..., None]
    BC, BT = 128, 1 if x.shape[2] == 1 else 8
    grid = tw.cdiv(x.shape[1], BC), 1, x.shape[0]
    convolve[grid](x, weight, bias, conv_state, out, conv_state, activates, width, kept, BC, BT)


def _check_taps(x: Array, weight: Array, bias: Array | None) -> None:
    check("weight", weight, (x.shape[1], "width"), FLOATS)
    check("bias", bias, (x.shape[1],), FLOATS)
    if not 0 < weight.shape[1] <= _WIDEST:
        raise ValueError(f"`weight` must have a width from 1 to {_WIDEST}, but has {weight.shape[1]}")


def _has_channels_last(x: Array) -> bool:
    strides = x.stride() if hasattr(x, "stride") else x.strides
    return bool(0 < abs(strides[1]) < abs(strides[2]))


@tw.kernel(num_stages=1)  # the taps' loads overlap, so L1 serves them better than copies made ahead
def convolve(
    x: Array, weight: Array, bias: Array, initial: Array, out: Array, final: Array, activates: Bool, WIDTH: Int,
    KEPT: Int, BC: Int, BT: Int,
) -> None:  # fmt: skip
    """`final` may be `initial`, if the grid has one block along the tokens."""
    first, batch, wide = tw.bid(0) * BC, tw.bid(2), sum_dtype_of(x)

    def window(array: Array, start: Any, count: int) -> tw.Tile:
        return tw.load_at(array, (batch, first, start), (1, BC, count)).astype(wide)

    def tokens(start: Any, count: int) -> tw.Tile:
        """Those before the first are the initial state's."""
        found = window(x, start, count)
        if initial is not None and start < 0:
            found += window(initial, KEPT + start, count)
        return found

    taps = tuple(tw.load_at(weight, (first, tap), (BC, 1)).astype(wide) for tap in range(WIDTH))
    offset = 0.0 if bias is None else tw.load_at(bias, first, BC).astype(wide)[:, None]
    for i in range(tw.bid(1), tw.cdiv(x.shape[2], BT), tw.num_blocks(1)):
        total: Any = offset
        for tap in tw.static_iter(range(WIDTH)):
            total += tokens(i * BT + tap + 1 - WIDTH, BT) * taps[tap]
        tw.store_at(out, (batch, first, i * BT), (silu(total, x.dtype) if activates else total).astype(x.dtype))
    if final is not None and KEPT > 0 and tw.bid(1) == 0:
        tw.store_at(final, (batch, first, 0), tokens(x.shape[2] - KEPT, KEPT).astype(final.dtype))
