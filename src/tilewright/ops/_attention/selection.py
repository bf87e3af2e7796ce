"""Attention over selected blocks, as an operator."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from numbers import Integral

from tilewright.ops._arrays import FLOATS, Array, dtype_of, empty
from tilewright.ops._attention.cache import INDICES
from tilewright.ops._attention.operators import check_heads, make_rules
from tilewright.ops._attention.sparse import run_sparse
from tilewright.ops._checks import check
from tilewright.ops._operator import operator


def block_sparse_attention(
    q: Array,
    k: Array,
    v: Array,
    block_indices: Array,
    block_counts: Array | int | None = None,
    block_size: int = 64,
    scale: float | None = None,
    cu_seqlens: Array | tuple[Array, Array] | None = None,
) -> Array:
    """Causal attention of each token over the blocks of keys that it selects, as in NSA. It has no gradient.

    This is the selected branch of FLA's `parallel_nsa`. `q`, `k` and `v` are (batch, length, heads, head size), and the
    heads of `k` must divide those of `q`. If there are fewer queries than keys, they are the last tokens.

    - `block_indices` is (batch, queries, heads of `k`, slots), in any order. Block `n` has the `block_size` keys from
      `n * block_size` on. An index that is negative, or lies after the token, selects nothing. One that is repeated
      counts again. A token that selects nothing gives zeros.
    - `block_counts` says how many of the slots are in use: one number, or an array of (batch, queries, heads of `k`).
    - With `cu_seqlens` the batch is one row of packed sequences, and blocks count from the start of each. It has the
      first token of each sequence and then the end of the last, or is a pair of those, for the queries and the keys.
      The output of a token that is in no sequence is undefined.
    """
    counts, count = (None, block_counts) if isinstance(block_counts, Integral) else (block_counts, None)
    is_pair = isinstance(cu_seqlens, tuple) and len(cu_seqlens) == 2
    starts = cu_seqlens if is_pair else None if cu_seqlens is None else (cu_seqlens, cu_seqlens)
    return _block_sparse_attention(q, k, v, block_indices, counts, count, block_size, scale, starts)


@operator(autocast=("q", "k", "v"))
def _block_sparse_attention(
    q: Array, k: Array, v: Array, block_indices: Array, block_counts: Array | None, block_count: int | None,
    block_size: int, scale: float | None, cu_seqlens: Sequence[Array] | None,
) -> Iterator[Array]:  # fmt: skip
    check("q", q, ("batch" if cu_seqlens is None else 1, "queries", "heads", "head size"), FLOATS)
    check("k", k, (q.shape[0], "keys", "heads", q.shape[3]), [dtype_of(q)])
    check("v", v, (*k.shape[:3], "head size"), [dtype_of(q)])
    check_heads(q, k, v, None)
    check("block_indices", block_indices, (*q.shape[:2], k.shape[2], "slots"), INDICES)
    check("block_counts", block_counts, block_indices.shape[:3], INDICES)
    if block_count is not None and block_count < 0:
        raise ValueError(f"`block_counts` must not be negative, but is {block_count}")
    if block_size < 1:
        raise ValueError(f"`block_size` must be positive, not {block_size}")
    if scale is not None and not 0 < scale < math.inf:
        raise ValueError(f"`scale` must be positive and finite, not {scale}")
    query_starts, key_starts = (None, None) if cu_seqlens is None else cu_seqlens
    if query_starts is not None:
        check("cu_seqlens", query_starts, ("sequences + 1",), INDICES)
        check("cu_seqlens", key_starts, query_starts.shape, INDICES)
        if query_starts.shape[0] == 0:
            raise ValueError("`cu_seqlens` must start with 0, but is empty")
    out = empty(q, (*q.shape[:3], v.shape[3]))
    yield out

    rules = make_rules(q, True, scale, (-1, -1), 0, query_starts=query_starts, key_starts=key_starts)
    run_sparse(q, k, v, block_indices[..., :block_count], block_counts, out, rules, int(block_size))
