"""The one recurrence behind all of these operators.

For each token, the state S of a head, which is (value size, key size), does this:

    S *= exp(gate)
    u = v * weight, or under the delta rule (v - S k) * weight
    S += outer(u, k)
    out = S q * scale
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

import tilewright as tw
from tilewright.ops._arrays import HALVES, Array, dtype_of, sum_dtype
from tilewright.ops._attention.rules import Sequence, positions
from tilewright.ops._checks import check

_LARGEST_KEY = 256
#: FLA's, under the root of a norm.
_EPSILON = 1e-6


@dataclass(frozen=True)
class TimeSteps:
    """Mamba's: a token's step is its weight, and the step times the head's rate is its gate."""

    dt: Any
    rates: Any
    bias: Any
    softplus: tw.Constant[bool]
    least: Any
    most: Any

    def steps(self, raw: tw.Tile, part: Any) -> tw.Tile:
        if self.bias is not None:
            raw += tw.load(self.bias, part, raw.shape[1]).astype(raw.dtype)
        if self.softplus:
            raw = tw.maximum(raw, 0.0, propagate_nan=True) + tw.log1p(tw.exp(-abs(raw)))
        return tw.minimum(tw.maximum(raw, self.least, propagate_nan=True), self.most, propagate_nan=True)


@dataclass(frozen=True)
class Recurrence:
    """Arrays of tokens are (batch, length, heads, size). Those that an operator lacks are None."""

    q: Any
    k: Any
    v: Any
    scale: Any
    #: Of packed sequences.
    starts: Any = None
    #: These, `beta` and `time.dt` are (batch, length, 1, heads).
    head_gates: Any = None
    key_gates: Any = None
    #: The weights of the delta rule.
    beta: Any = None
    normalizes: tw.Constant[bool] = False
    time: Any = None
    #: Mamba's D, as (heads,) or (heads, value size), and its z.
    skip: Any = None
    out_gates: Any = None

    def count(self) -> int:
        """Of sequences."""
        return int(self.v.shape[0] if self.starts is None else self.starts.shape[0] - 1)

    def key_head(self, head: Any) -> Any:
        return head // (self.v.shape[2] // self.k.shape[2])

    def queries_and_keys(self, own: Sequence, head: Any, index: Any, rows: int, K: int) -> tuple[tw.Tile, tw.Tile]:
        """Once they are normalised, they are wide."""
        q, k = (
            own.load(self.q, self.key_head(head), index, rows, K),
            own.load(self.k, self.key_head(head), index, rows, K),
        )
        return (_normalized(q), _normalized(k)) if self.normalizes else (q, k)

    def gates_and_weights(self, own: Sequence, index: Any, part: Any, rows: int, heads: int) -> tuple[Any, Any]:
        """Wide tiles of tokens by heads, with zeros past the end. Either may be None."""

        def tile(array: Any) -> Any:
            return None if array is None else own.load(array, 0, index, rows, heads, part).astype(sum_dtype_of(self.v))

        if self.time is None:
            return tile(self.head_gates), tile(self.beta)
        is_token = positions(index, rows)[:, None] < own.length
        steps = tw.where(is_token, self.time.steps(tile(self.time.dt), part), 0.0)
        return steps * tw.load(self.time.rates, part, heads).astype(steps.dtype), steps

    def store_output(
        self, out: Array, own: Sequence, head: Any, index: Any, part: Any, read: tw.Tile, values: tw.Tile
    ) -> None:
        """`read` is S q. It and `values` are wide, with a column for each token."""
        rows, tokens = read.shape
        result = read * self.scale
        if self.skip is not None:
            skip = (
                tw.load(self.skip, head, ()) if self.skip.ndim == 1 else tw.load(self.skip, (head, part), (1, rows)).T
            )
            result += values * skip.astype(read.dtype)
        if self.out_gates is not None:
            result *= silu(own.load(self.out_gates, head, index, tokens, rows, part).T.astype(read.dtype), out.dtype)
        own.store(out, head, index, result.astype(out.dtype).T, part)


def sum_dtype_of(x: Any) -> Any:
    """For an array or a tile, in a kernel."""
    return sum_dtype(x.dtype)


def silu(x: tw.Tile, dtype: tw.DType) -> tw.Tile:
    """As exact as arrays of `dtype` need it."""
    if dtype in HALVES:
        return tw.truediv(x, 1 + tw.exp(-x), rounding_mode=tw.RoundingMode.APPROX)
    return x / (1 + tw.exp(-x))


def _normalized(x: tw.Tile) -> tw.Tile:
    x = x.astype(sum_dtype_of(x))
    return x * tw.rsqrt(tw.sum(x * x, 1, keepdims=True) + _EPSILON)


def load_matrix(array: tw.Array, slot: Any, head: Any, part: Any, rows: int, columns: int) -> tw.Tile:
    """From an array of the shape (slots, heads, rows, columns)."""
    return tw.load(array, (slot, head, part, 0), (1, 1, rows, columns)).reshape((rows, columns))


def store_matrix(array: tw.Array | None, slot: Any, head: Any, part: Any, matrix: tw.Tile) -> None:
    if array is not None:
        tw.store(array, (slot, head, part, 0), matrix.astype(array.dtype)[None, None])


def load_state(states: Array, slot: Any, head: Any, part: Any, rows: int, K: int, dtype: tw.DType) -> tw.Tile:
    return (
        tw.zeros((rows, K), dtype) if states is None else load_matrix(states, slot, head, part, rows, K).astype(dtype)
    )


def follow_previous_kernel() -> None:
    """Starts each kernel that `launch` runs."""
    tw.grid_dependency_control_wait()
    tw.grid_dependency_control_launch_dependents()


def launch(kernel: Any, grid: tuple[int, ...], *args: Any) -> None:
    tw.launch(None, grid, kernel, args, programmatic_dependent_launch=True)


def number_for(array: Array, number: float) -> Any:
    """As a kernel's argument, with the precision that `array` computes in."""
    return np.float64(number) if dtype_of(array) == tw.float64 else float(number)


def check_keys(name: str, keys: Array, values_name: str, values: Array) -> None:
    (heads, size), value_heads = keys.shape[-2:], values.shape[-2]
    if heads == 0 or value_heads % heads:
        raise ValueError(f"`{name}` has {heads} heads, which must divide the {value_heads} of `{values_name}`")
    if not 0 < size <= _LARGEST_KEY:
        raise ValueError(f"`{name}` must have a last axis of 1 to {_LARGEST_KEY}, but has {size}")


def count_sequences(values: Array, cu_seqlens: Array | None) -> Any:
    if cu_seqlens is None:
        return values.shape[0]
    check("cu_seqlens", cu_seqlens, ("sequences + 1",), (tw.int32, tw.int64))
    if cu_seqlens.shape[0] == 0:
        raise ValueError("`cu_seqlens` must start with 0, but is empty")
    if values.shape[0] != 1:
        raise ValueError(f"`cu_seqlens` needs the sequences packed into a batch of 1, not {values.shape[0]}")
    return cu_seqlens.shape[0] - 1
