"""All that lies between a layer's joined projection and its attention, as one launch."""

from typing import Any

from torch import Tensor

import tilewright as tw


def rotate_and_cache(
    q: Tensor, k: Tensor, v: Tensor, attention: Any, tables: tuple[Tensor, Tensor], lengths: Tensor, caches: Tensor
) -> Tensor:
    """Gives the rotated queries. The rotated keys and the values end each sequence, whose `lengths` count them.

    Heads are first normalised if the `attention` module has norms for them, as Qwen3's does.
    """
    norms = (attention.q_norm, attention.k_norm) if hasattr(attention, "q_norm") else ()
    gains, eps = tuple(norm.weight for norm in norms), norms[0].variance_epsilon if norms else 0.0
    out, (batch, tokens, heads, size) = q.new_empty(q.shape), q.shape
    arguments = q, k, v, gains, eps, tables, lengths, out, caches[0], caches[1], heads, k.shape[2], size // 2
    tw.launch(None, (tokens, batch), heads_kernel, arguments, programmatic_dependent_launch=True)
    return out


@tw.kernel
def heads_kernel(
    q: tw.Array, k: tw.Array, v: tw.Array, gains: Any, eps: Any, tables: Any, lengths: tw.Array,
    out: tw.Array, keys: tw.Array, values: tw.Array,
    HEADS: tw.Constant[int], KV_HEADS: tw.Constant[int], HALF: tw.Constant[int],
) -> None:  # fmt: skip
    tw.grid_dependency_control_wait()
    tw.grid_dependency_control_launch_dependents()
    token, batch = tw.bid(0), tw.bid(1)
    position = tw.load(lengths, batch, ()) - tw.num_blocks(0) + token

    def halves(x: tw.Array, heads: int) -> Any:
        return tuple(tw.load(x, (batch, token, 0, i), (1, 1, heads, HALF)) for i in range(2))

    def rotated(pair: Any, which: int) -> Any:
        first, second = tuple(half.astype(cos.dtype) for half in pair)
        if gains:
            scale = tw.rsqrt(tw.sum(first * first + second * second, 3, keepdims=True) / (2 * HALF) + eps)
            first, second = (
                first * scale * tw.load(gains[which], 0, HALF),
                second * scale * tw.load(gains[which], 1, HALF),
            )
        return first * cos - second * sin, second * cos + first * sin

    # Every load comes before the first store, so that they are all on their way at once.
    own_q, own_k, own_v = halves(q, HEADS), halves(k, KV_HEADS), halves(v, KV_HEADS)
    cos, sin = tuple(tw.load(table, (position, 0), (1, HALF)) for table in tables)
    results = (out, token, rotated(own_q, 0)), (keys, position, rotated(own_k, 1)), (values, position, own_v)
    for array, row, pair in results:
        for i, half in enumerate(pair):
            tw.store(array, (batch, row, 0, i), half.astype(array.dtype))
