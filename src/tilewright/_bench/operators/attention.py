"""Attention over whole and packed sequences."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, flex_attention, sdpa_kernel
from torch.utils.checkpoint import checkpoint

import tilewright as tw
from tilewright import ops
from tilewright._bench.operators.entries import Arguments, Callee, Case, Entry, Maker, Peer, Workload
from tilewright._bench.operators.peers import compile_afresh

QKV = ("q", "k", "v")
#: A reference keeps no more scores than this for its backward pass.
_MOST_SCORES = 2**26


def read(array: Any, index: Any) -> Any:
    """So that one function serves a kernel and PyTorch."""
    return tw.gather(array, index) if isinstance(array, tw.Array) else array[index]


def alibi(score: Any, batch: Any, head: Any, q_idx: Any, kv_idx: Any, slopes: Any) -> Any:
    return score - read(slopes, head) * abs(q_idx - kv_idx)


def squashed(score: Any, batch: Any, head: Any, q_idx: Any, kv_idx: Any) -> Any:
    return score / (1 + abs(score) * (batch + 1))


def prefix(batch: Any, head: Any, q_idx: Any, kv_idx: Any, lengths: Any) -> Any:
    return (kv_idx <= q_idx) | (kv_idx < read(lengths, batch))


def same_document(batch: Any, head: Any, q_idx: Any, kv_idx: Any, documents: Any) -> Any:
    return read(documents, q_idx) == read(documents, kv_idx)


def strided(batch: Any, head: Any, q_idx: Any, kv_idx: Any) -> Any:
    return (q_idx // 100 - kv_idx // 100) % (head + 2) == 1


def visible(
    batch: Any, head: Any, rows: Tensor, columns: Tensor, shift: int, causal: bool = False,
    window_size: Sequence[int] = (-1, -1), mask_mod: Callee | None = None, aux_tensors: Sequence[Tensor] = (), **_: Any,
) -> Tensor:  # fmt: skip
    """`shift` is how many more keys there are than queries."""
    (left, right), ahead = window_size, columns - rows - shift
    seen = ahead <= 0 if causal else ahead <= right if right >= 0 else torch.ones_like(ahead, dtype=torch.bool)
    seen = seen & (ahead >= -left) if left >= 0 else seen
    return seen & mask_mod(batch, head, rows, columns, *aux_tensors) if mask_mod else seen


def _positions(queries: int, keys: int, device: torch.device) -> tuple[Tensor, Tensor, int]:
    return torch.arange(queries, device=device)[:, None], torch.arange(keys, device=device)[None], keys - queries


def _one_head(
    q: Tensor, k: Tensor, v: Tensor, batch: int, head: int, softmax_scale: float | None = None, softcap: float = 0,
    sinks: Tensor | None = None, score_mod: Callee | None = None, **options: Any,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    rows, columns, shift = _positions(len(q), len(k), q.device)
    scores = q @ k.T * (softmax_scale or q.shape[1] ** -0.5)
    scores = softcap * torch.tanh(scores / softcap) if softcap else scores
    scores = score_mod(scores, batch, head, rows, columns, *options.get("aux_tensors", ())) if score_mod else scores
    scores = scores.masked_fill(~visible(batch, head, rows, columns, shift, **options), -math.inf)
    sink = q.new_full((), -math.inf) if sinks is None else sinks[head]
    blind = scores.isneginf().all(1) & sink.isneginf()
    lse = torch.cat([scores, torch.where(blind, 0, sink)[:, None]], 1).logsumexp(1)
    return (scores - lse[:, None]).exp() @ v, lse.masked_fill(blind, -math.inf)


def attend(q: Tensor, k: Tensor, v: Tensor, batch: int, **options: Any) -> tuple[Tensor, Tensor]:
    """One sequence's output and log-sum-exp."""
    heads, group = q.shape[1], q.shape[1] // k.shape[1]
    large = len(q) * len(k) * heads > _MOST_SCORES
    one: Callable[..., Any] = partial(checkpoint, _one_head, use_reentrant=False) if large else _one_head
    qs, ks, vs = q.unbind(1), k.unbind(1), v.unbind(1)
    results = [one(qs[h], ks[h // group], vs[h // group], batch, h, **options) for h in range(heads)]
    outs, sums = zip(*results, strict=True)
    return torch.stack(outs, 1), torch.stack(sums)


def _reference(q: Tensor, k: Tensor, v: Tensor, return_lse: bool = False, **options: Any) -> Any:
    sequences = enumerate(zip(q.unbind(), k.unbind(), v.unbind(), strict=True))
    out, lse = map(torch.stack, zip(*(attend(*each, batch, **options) for batch, each in sequences), strict=True))
    return (out, lse) if return_lse else out


def _lengths(arguments: Arguments) -> tuple[list[int], list[int]]:
    return arguments["cu_seqlens_q"].diff().tolist(), arguments["cu_seqlens_k"].diff().tolist()


def _packed_reference(q: Tensor, k: Tensor, v: Tensor, return_lse: bool = False, **options: Any) -> Any:
    queries, keys = _lengths(options)
    sequences = enumerate(zip(torch.split(q, queries), torch.split(k, keys), torch.split(v, keys), strict=True))
    outs, sums = zip(*(attend(*each, batch, **options) for batch, each in sequences), strict=True)
    return (torch.cat(outs), torch.cat(sums, 1)) if return_lse else torch.cat(outs)


def _flops(arguments: Arguments, backward: bool) -> int:
    q, k, v = (arguments[name] for name in QKV)
    lengths = zip(*_lengths(arguments), strict=True) if q.ndim == 3 else [(q.shape[1], k.shape[1])] * len(q)
    heads = range(q.shape[-2] if "mask_mod" in arguments else 1)
    places = itertools.product(enumerate(lengths), heads)
    pairs = sum(int(visible(b, h, *_positions(m, n, q.device), **arguments).sum()) for (b, (m, n)), h in places)
    return int((5 if backward else 2) * pairs * (q.shape[-2] // len(heads)) * (q.shape[-1] + v.shape[-1]))


def _case(
    name: str, shape: Sequence[int], gradients: Sequence[str] = (), dtype: torch.dtype = torch.bfloat16,
    keys: int | None = None, kv_heads: int | None = None, value_size: int | None = None, **options: Any,
) -> Case:  # fmt: skip
    """`options` that are arrays are functions of the maker."""
    batch, length, heads, size = shape

    def arguments(make: Maker) -> Arguments:
        other = batch, length if keys is None else keys, kv_heads or heads
        arrays = {"q": make(*shape), "k": make(*other, size), "v": make(*other, value_size or size)}
        return arrays | {key: x(make) if key in ("sinks", "aux_tensors") else x for key, x in options.items()}

    return Case(f"{name} {'x'.join(map(str, shape))}", arguments, dtype, gradients)


def _packed(name: str, queries: Sequence[int], keys: Sequence[int], heads: int, size: int, **options: Any) -> Case:
    whole = _case(name, (1, sum(queries), heads, size), keys=sum(keys), **options)

    def arguments(make: Maker) -> Arguments:
        found = {key: x[0] if key in QKV else x for key, x in whole.arguments(make).items()}
        for side, lengths in ("q", queries), ("k", keys):
            found[f"cu_seqlens_{side}"] = make.integers([0, *itertools.accumulate(lengths)])
            found[f"max_seqlen_{side}"] = max(lengths)
        return found

    return Case(f"{name} {len(queries)} of {sum(queries)}x{heads}x{size}", arguments, whole.dtype, whole.gradients)


def _library(name: str, backend: SDPBackend) -> Peer:
    def run(q: Tensor, k: Tensor, v: Tensor, causal: bool = False) -> Tensor:
        with sdpa_kernel(backend if q.is_cuda else SDPBackend.MATH):
            q, k, v = (x.transpose(1, 2) for x in (q, k, v))
            out = functional.scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=q.shape != k.shape)
        return out.transpose(1, 2)

    return Peer(name, lambda arguments: run)


def _prepare_flex(arguments: Arguments) -> Callee:
    """Its block mask is made here, and is not timed."""
    q, cap, starts = arguments["q"], float(arguments.get("softcap", 0)), arguments.get("cu_seqlens_q")
    options = {name: x for name, x in arguments.items() if name not in QKV}
    documents = None if starts is None else torch.repeat_interleave(starts.diff()).int()

    def mask(batch: Tensor, head: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
        seen = visible(batch, head, rows, columns, 0, **options)
        return seen if documents is None else seen & (documents[rows] == documents[columns])

    def capped(score: Tensor, *indices: Tensor) -> Tensor:
        return cap * torch.tanh(score / cap)

    batch, length = len(q) if options.get("mask_mod") is prefix else None, q.shape[-3]
    is_masked = options.keys() != {"softcap"}
    blocks = flex_attention.create_block_mask(mask, batch, None, length, length, q.device) if is_masked else None
    flex = compile_afresh(flex_attention.flex_attention)

    def run(q: Tensor, k: Tensor, v: Tensor, **_: Any) -> Tensor:
        heads_first = ((x if starts is None else x[None]).transpose(1, 2) for x in (q, k, v))
        out: Tensor = flex(*heads_first, capped if cap else None, blocks, enable_gqa=True).transpose(1, 2)
        return out if starts is None else out[0]

    return run


CUDNN = _library("cuDNN", SDPBackend.CUDNN_ATTENTION)
FLASH = _library("FlashAttention-2", SDPBackend.FLASH_ATTENTION)
FLEX = Peer("FlexAttention", _prepare_flex)
_UNEVEN = [3000, 170, 2048, 1000, 5200, 77, 640, 1900, 333, 2016]


def _workloads() -> Iterator[Workload]:
    """Flash-attn's own sizes: 16k tokens of the width 2048."""

    def sized(size: int, length: int, causal: bool, gradients: Sequence[str] = ()) -> Case:
        shape = 16384 // length, length, 2048 // size, size
        return _case("causal" if causal else "full", shape, gradients, causal=causal)

    for size, length, causal in itertools.product((64, 128, 256), (1024, 4096, 16384), (False, True)):
        yield Workload(f"forward{size}", sized(size, length, causal), CUDNN)
    for size, length, causal in itertools.product((64, 128), (1024, 4096, 16384), (False, True)):
        yield Workload("backward", sized(size, length, causal, QKV), CUDNN)
        yield Workload("backward_fa2", sized(size, length, causal, QKV), FLASH)
    grouped = _case("causal, 8 heads of keys", (2, 4096, 32, 128), QKV, kv_heads=8, causal=True)
    for case in grouped, sized(256, 4096, True, QKV):
        yield from (Workload("backward", case, CUDNN), Workload("backward_fa2", case, FLASH))

    def documents(make: Maker) -> tuple[Tensor]:
        return (torch.repeat_interleave(make.integers(_UNEVEN)).int(),)

    for case in [
        _case("window 1024", (2, 8192, 16, 128), causal=True, window_size=(1023, 0)),
        _case("window 128", (1, 8192, 64, 64), kv_heads=8, causal=True, window_size=(127, 0)),
        _case("soft cap", (4, 4096, 16, 128), softcap=2.0),
        _case("causal, soft cap", (2, 8192, 16, 256), kv_heads=8, causal=True, softcap=2.0),
        _case("prefix mask", (2, 8192, 16, 128), mask_mod=prefix, aux_tensors=lambda m: (m.integers([900, 3000]),)),
        _case("document mask", (1, 16384, 16, 128), mask_mod=same_document, aux_tensors=documents),
    ]:
        yield Workload("flex", case, FLEX)


_WORK = "`4 * head size` for each visible score, and 2.5 times that backward"
ENTRIES = [
    Entry(
        ops.attention,
        _reference,
        [
            _case("causal, grouped", (2, 150, 4, 64), QKV, torch.float16, keys=200, kv_heads=2, causal=True),
            _case("more queries", (1, 300, 1, 128), QKV, keys=140, causal=True, return_lse=True),
            _case(
                "window, cap, sinks", (1, 260, 2, 96), (*QKV, "sinks"), window_size=(70, 9), softcap=2.0,
                sinks=lambda make: make(2), softmax_scale=0.2,
            ),
            _case("narrower values", (1, 70, 2, 192), QKV, value_size=128, kv_heads=1),
            _case("many keys", (1, 70, 2, 128), QKV, keys=1100, kv_heads=1),
            _case("wide", (1, 130, 1, 256), QKV),
            _case("own score", (2, 40, 1, 20), QKV, torch.float32, score_mod=squashed),
            _case("doubles", (1, 9, 2, 3), QKV, torch.float64, score_mod=alibi, aux_tensors=lambda make: (make(2),)),
            _case("own mask", (1, 600, 2, 32), QKV, mask_mod=strided),
        ],
        list(_workloads()),
        _flops,
        work=_WORK,
    ),
    Entry(
        ops.attention_varlen,
        _packed_reference,
        [
            _packed(
                "causal", [0, 1, 130, 2, 50], [3, 1, 200, 0, 40], 2, 64, gradients=(*QKV, "sinks"), dtype=torch.float16,
                kv_heads=1, causal=True, return_lse=True, sinks=lambda make: make(2),
            ),
            _packed(
                "own mask", [70, 20], [70, 33], 1, 128, mask_mod=prefix, aux_tensors=lambda m: (m.integers([9, 30]),)
            ),
        ],
        [
            Workload("flex", _packed("causal", _UNEVEN, _UNEVEN, 32, 128, kv_heads=8, causal=True), FLEX),
            Workload("flex", _packed("full", _UNEVEN[::-1], _UNEVEN[::-1], 16, 64), FLEX),
        ],
        _flops,
        work=_WORK,
    ),
]  # fmt: skip
