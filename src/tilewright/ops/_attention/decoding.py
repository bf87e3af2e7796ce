"""Attention over a cache, as an operator."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial, update_wrapper
from numbers import Integral
from typing import Any

from tilewright.ops._arrays import FLOATS, Array, dtype_of, empty, sum_dtype
from tilewright.ops._attention.cache import INDICES, paged_cache
from tilewright.ops._attention.decode import run_decode
from tilewright.ops._attention.operators import check_heads, check_options, make_rules
from tilewright.ops._checks import check
from tilewright.ops._operator import operator


def attention_decode(
    q: Array,
    k_cache: Array,
    v_cache: Array,
    k: Array | None = None,
    v: Array | None = None,
    *,
    cache_seqlens: Array | int | None = None,
    block_table: Array | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    sinks: Array | None = None,
    num_splits: int = 0,
    return_lse: bool = False,
) -> Any:
    """`attention` of new queries over a cache, as flash-attn's `flash_attn_with_kvcache`. It has no gradient.

    `q` is (batch, tokens, heads, head size). The caches are (batch, capacity, heads, head size), or with a
    `block_table` (pages, page size, heads, head size) for any page size. Key `j` of sequence `b` then lies in the page
    `block_table[b, j // page size]`.

    - `cache_seqlens` is the length of each sequence, as an array of the shape (batch,) or one number. By default the
      cache is full. What lies past a length is never read, in the caches or the table, and may be anything.
    - `k` and `v`, of the shape (batch, new tokens, heads, head size), are first written into the caches at those
      lengths, and are seen too. `cache_seqlens` is left as it is. Tokens that do not fit are dropped.
    - Long sequences are split between blocks, in a way that depends on the lengths alone: results repeat bit for bit.
      With `num_splits=1` they are not, and a sequence's result is the same in any batch. Other numbers mean 0.

    The lengths and the table are read on the device, so they may change between replays of a CUDA graph.
    """
    given, shared = (None, cache_seqlens) if isinstance(cache_seqlens, Integral) else (cache_seqlens, None)
    options = softmax_scale, causal, window_size, softcap, sinks, num_splits
    decode = _reading if k is None else _appending
    results = decode(q, k_cache, v_cache, k, v, given, shared, block_table, *options)
    return results if return_lse else results[0]


def _attention_decode(
    q: Array, k_cache: Array, v_cache: Array, k: Array | None, v: Array | None, cache_seqlens: Array | None,
    cache_seqlen: int | None, block_table: Array | None, softmax_scale: float | None, causal: bool,
    window_size: Sequence[int], softcap: float, sinks: Array | None, num_splits: int,
) -> Iterator[tuple[Array, Array]]:  # fmt: skip
    _check_caches(q, k_cache, v_cache, block_table)
    check_options(softmax_scale, window_size, softcap)
    check_heads(q, k_cache, v_cache, sinks, "_cache")
    check("cache_seqlens", cache_seqlens, (q.shape[0],), INDICES)
    _check_new(q, k_cache, v_cache, k, v, cache_seqlens is not None or cache_seqlen is not None)
    entries, added = 1 if block_table is None else block_table.shape[1], 0 if k is None else k.shape[1]
    capacity = entries * k_cache.shape[1]
    if cache_seqlen is not None and not 0 <= cache_seqlen <= capacity - added:
        raise ValueError(
            f"`cache_seqlens` is {cache_seqlen}, but the cache holds {capacity} tokens, and {added} are new"
        )
    out = empty(q, (*q.shape[:3], v_cache.shape[3]))
    lse = empty(q, (q.shape[0], q.shape[2], q.shape[1]), sum_dtype(dtype_of(q)))
    yield out, lse

    lengths = cache_seqlens if cache_seqlen is None else int(cache_seqlen)
    cache = paged_cache(k_cache, v_cache, block_table, lengths, added)
    # One query is the last, and no key lies after it.
    window, causal = (window_size, causal) if q.shape[1] > 1 else ((window_size[0], -1), False)
    rules = make_rules(q, causal, softmax_scale, window, softcap)
    run_decode(q, cache, out, lse, rules, num_splits != 1, k, v, sinks)


# PyTorch takes what an operator may write for written, so the same steps are registered twice.
_attention_append: Any = update_wrapper(partial(_attention_decode), _attention_decode)
_attention_append.__name__ = "_attention_append"
_reading = operator(results=("out", "lse"))(_attention_decode)
_appending = operator(results=("out", "lse"), mutates=("k_cache", "v_cache"))(_attention_append)


def _check_caches(q: Array, k_cache: Array, v_cache: Array, block_table: Array | None) -> None:
    check("q", q, ("batch", "tokens", "heads", "head size"), FLOATS)
    outer = (q.shape[0], "capacity") if block_table is None else ("pages", "page size")
    check("k_cache", k_cache, (*outer, "heads", q.shape[3]), [dtype_of(q)])
    check("v_cache", v_cache, (*k_cache.shape[:3], "head size"), [dtype_of(q)])
    check("block_table", block_table, (q.shape[0], "pages of a sequence"), INDICES)


def _check_new(q: Array, k_cache: Array, v_cache: Array, k: Array | None, v: Array | None, has_lengths: bool) -> None:
    if k is None or v is None:
        if k is not v:
            raise ValueError(f"`{'k' if k is None else 'v'}` is missing: new keys and values come together")
        return
    check("k", k, (q.shape[0], "new tokens", *k_cache.shape[2:]), [dtype_of(q)])
    check("v", v, (*k.shape[:3], v_cache.shape[3]), [dtype_of(q)])
    if not has_lengths:
        raise ValueError("`cache_seqlens` must say where in the cache `k` and `v` go")
