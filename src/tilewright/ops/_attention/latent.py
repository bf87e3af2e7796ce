"""Multi-head latent attention over a cache, as an operator."""

from __future__ import annotations

from collections.abc import Iterator

from tilewright.ops._arrays import FLOATS, Array, dtype_of, empty, sum_dtype
from tilewright.ops._attention.cache import INDICES, paged_cache
from tilewright.ops._attention.decode import run_decode
from tilewright.ops._attention.operators import LARGEST_HEAD, check_options, make_rules
from tilewright.ops._checks import check
from tilewright.ops._operator import operator

_NO_WINDOW = (-1, -1)


def mla_decode(
    q: Array,
    k_cache: Array,
    block_table: Array,
    cache_seqlens: Array,
    head_dim_v: int = 512,
    *,
    softmax_scale: float | None = None,
    causal: bool = False,
    num_splits: int = 0,
) -> tuple[Array, Array]:
    """Multi-head latent attention of new queries over a paged cache, as FlashMLA's `flash_mla_with_kvcache`.

    `q` is (batch, tokens, heads, head size). `k_cache` is (pages, page size, cache heads, head size) for any page size,
    and may lack the axis of a single head. Each of its rows is a key, whose first `head_dim_v` elements are also the
    value. In DeepSeek's models those are the 512 of the latent, and 64 rotary ones follow.

    Gives the output as (batch, tokens, heads, `head_dim_v`), and the log-sum-exps as (batch, heads, tokens). The other
    arguments are as for `attention_decode`, and the new tokens must be in the cache already. The default scale is that
    of the whole head size. There is no metadata to prepare, and no gradient.
    """
    out, lse = _mla_decode(q, k_cache, block_table, cache_seqlens, head_dim_v, softmax_scale, causal, num_splits)
    return out, lse


@operator(results=("out", "lse"))
def _mla_decode(
    q: Array, k_cache: Array, block_table: Array, cache_seqlens: Array, head_dim_v: int, softmax_scale: float | None,
    causal: bool, num_splits: int,
) -> Iterator[tuple[Array, Array]]:  # fmt: skip
    check("q", q, ("batch", "tokens", "heads", "head size"), FLOATS)
    cache_heads = () if len(k_cache.shape) == 3 else ("cache heads",)
    check("k_cache", k_cache, ("pages", "page size", *cache_heads, q.shape[3]), [dtype_of(q)])
    check("block_table", block_table, (q.shape[0], "pages of a sequence"), INDICES)
    check("cache_seqlens", cache_seqlens, (q.shape[0],), INDICES)
    check_options(softmax_scale, _NO_WINDOW, 0)
    if cache_heads and (k_cache.shape[2] == 0 or q.shape[2] % k_cache.shape[2]):
        raise ValueError(f"`k_cache` has {k_cache.shape[2]} heads, which must divide the {q.shape[2]} of `q`")
    if not (0 < head_dim_v <= LARGEST_HEAD and 0 <= q.shape[3] - head_dim_v <= LARGEST_HEAD):
        raise ValueError(
            f"`head_dim_v` is {head_dim_v}, but must be from 1 to {LARGEST_HEAD}, and leave from 0 to {LARGEST_HEAD} "
            f"of the head size of {q.shape[3]}"
        )
    out = empty(q, (*q.shape[:3], head_dim_v))
    lse = empty(q, (q.shape[0], q.shape[2], q.shape[1]), sum_dtype(dtype_of(q)))
    yield out, lse

    rules = make_rules(q, causal and q.shape[1] > 1, softmax_scale, _NO_WINDOW, 0)
    keys = k_cache if cache_heads else k_cache[:, :, None]
    values, qv = keys[..., :head_dim_v], None
    if head_dim_v < q.shape[3]:
        q, qv, keys = q[..., head_dim_v:], q[..., :head_dim_v], keys[..., head_dim_v:]
    run_decode(q, paged_cache(keys, values, block_table, cache_seqlens), out, lse, rules, num_splits != 1, qv=qv)
