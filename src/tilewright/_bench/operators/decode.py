"""Attention over a cache."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from tilewright import ops
from tilewright._bench.operators.attention import CUDNN, FLASH, attend
from tilewright._bench.operators.entries import COPY, NO_PEER, Arguments, Callee, Case, Entry, Maker, Peer, Workload

_BAR, _LATENT_TFLOPS = 0.9, 400


def _reference(
    q: Tensor, k_cache: Tensor, v_cache: Tensor, k: Tensor | None = None, v: Tensor | None = None, *,
    cache_seqlens: Tensor | int | None = None, block_table: Tensor | None = None, return_lse: bool = False,
    **options: Any,
) -> Any:  # fmt: skip
    table = torch.arange(len(q), device=q.device)[:, None] if block_table is None else block_table.long()
    page, results = k_cache.shape[1], []
    lengths = torch.as_tensor(table.shape[1] * page if cache_seqlens is None else cache_seqlens).expand(len(q))
    for batch, length in enumerate(lengths.tolist()):
        positions = torch.arange(length + (0 if k is None else k.shape[1]), device=q.device)
        pages, rows = table[batch, positions // page], positions % page
        if k is not None and v is not None:
            k_cache[pages[length:], rows[length:]], v_cache[pages[length:], rows[length:]] = k[batch], v[batch]
        results.append(attend(q[batch], k_cache[pages, rows], v_cache[pages, rows], batch, **options))
    out, lse = map(torch.stack, zip(*results, strict=True))
    return (out, lse) if return_lse else out


def _bytes(arguments: Arguments, results: Sequence[Tensor], gradients: Sequence[str]) -> int:
    row_bytes = sum(cache[0, 0].nbytes for name, cache in arguments.items() if name.endswith("_cache"))
    return int(int(arguments["cache_seqlens"].sum()) * row_bytes + arguments["q"].nbytes + results[0].nbytes)


def decode_case(
    name: str, lengths: Sequence[int], heads: tuple[int, int], size: int, page: int | None, tokens: int = 1,
    new: int = 0, dtype: torch.dtype = torch.bfloat16, value_size: int | None = None, **options: Any,
) -> Case:  # fmt: skip
    """Pages are shuffled, and the unused entries of the table are junk. `heads` are those of the queries and keys."""
    batch, longest, sizes = len(lengths), max(lengths) + new, {"k": size, "v": value_size or size}

    def arguments(make: Maker) -> Arguments:
        found: Arguments = {"q": make(batch, tokens, heads[0], size)}
        outer, table = (batch, longest), None
        if page:
            counts = [math.ceil((length + new) / page) for length in lengths]
            outer, own_pages = (sum(counts), page), torch.split(torch.randperm(sum(counts)), counts)
            table = make.integers(pad_sequence(list(own_pages), batch_first=True, padding_value=2**31 - 1))
        found |= {f"{side}_cache": make(*outer, heads[1], extent) for side, extent in sizes.items()}
        found |= {side: make(batch, new, heads[1], extent) for side, extent in sizes.items() if new}
        found |= {"cache_seqlens": make.integers(lengths)} | ({"block_table": table} if page else {})
        return found | {key: make(heads[0]) if key == "sinks" else x for key, x in options.items()}

    keys = longest - new if len(set(lengths)) == 1 else f"{min(lengths)}..{max(lengths)}"
    shape = f"{batch}x{keys}, {heads[0]}/{heads[1]}x{size}, " + (f"pages of {page}" if page else "unpaged")
    return Case(f"{name} {shape}".strip(), arguments, dtype)


def _over_cache(peer: Peer) -> Peer:
    """PyTorch's attention takes neither pages nor lengths."""

    def prepare(arguments: Arguments) -> Callee:
        assert peer.prepare
        run = peer.prepare(arguments)
        return lambda q, k_cache, v_cache, cache_seqlens: run(q, k_cache, v_cache)

    return Peer(peer.name, prepare)


def _workloads() -> Iterator[Workload]:
    """Most read just over 256 MB, where the start and the end weigh most."""
    llama = (32, 8)
    ragged = [37 + (i * 29 % 64) ** 3 // 56 for i in range(64)]
    for case in [
        decode_case("", [65536], llama, 128, 16),
        decode_case("", [131072], llama, 128, 256),
        decode_case("", [16384] * 4, llama, 128, 64),
        decode_case("", [4096] * 32, llama, 128, 64),
        decode_case("", [512] * 128, llama, 128, 16),
        decode_case("", [4000] * 128, llama, 128, 256),
        decode_case("ragged", ragged, llama, 128, 16),
        decode_case("one long", [200] * 31 + [60000], llama, 128, 64),
        decode_case("append", [4099] * 16, (64, 8), 128, 16, new=1),
        decode_case("4 tokens", [4099] * 16, llama, 128, 64, tokens=4, new=4, causal=True),
        decode_case("", [5500] * 24, (28, 4), 128, 256),
        decode_case("", [32768] * 16, (16, 1), 128, 16),
        decode_case("", [2048] * 8, (32, 32), 128, 16),
        decode_case("sinks", [4096] * 32, (64, 8), 64, 16, sinks=True),
        decode_case("", [5500] * 4, (32, 32), 96, 64),
        decode_case("", [5500] * 8, (64, 8), 192, 64),
        decode_case("soft cap", [4096] * 8, (16, 8), 256, 16, softcap=2.0),
    ]:
        yield Workload("decode", case, COPY, _BAR)
    for lengths in [1024], [8192], [1024] * 16, [4096] * 32:
        for peer in CUDNN, FLASH:
            yield Workload("decode_unpaged", decode_case(peer.name, lengths, llama, 128, None), _over_cache(peer))


def _latent_reference(q: Tensor, k_cache: Tensor, head_dim_v: int = 512, **options: Any) -> Any:
    return _reference(q, k_cache, k_cache[..., :head_dim_v], return_lse=True, **options)


def _latent_flops(arguments: Arguments, backward: bool) -> int:
    _, tokens, heads, size = arguments["q"].shape
    return int(2 * int(arguments["cache_seqlens"].sum()) * tokens * heads * (size + arguments["head_dim_v"]))


def latent_case(
    name: str, lengths: Sequence[int], heads: int, page: int = 64, sizes: tuple[int, int] = (576, 512), **options: Any
) -> Case:
    """The rows after a sequence's end hold NaN."""
    case = decode_case(name, lengths, (heads, 1), sizes[0], page, value_size=1, head_dim_v=sizes[1], **options)

    def arguments(make: Maker) -> Arguments:
        found = {key: x for key, x in case.arguments(make).items() if key != "v_cache"}
        for pages, length in zip(found["block_table"], lengths, strict=True):
            if length % page:
                found["k_cache"][pages[length // page], length % page :] = math.nan
        return found

    return replace(case, arguments=arguments)


def _latent_workloads() -> Iterator[Workload]:
    yield Workload("mla", latent_case("", [8192] * 128, 128), NO_PEER, _LATENT_TFLOPS)
    for case in [
        latent_case("", [4096] * 64, 128),
        latent_case("2 tokens", [8192] * 32, 128, tokens=2, causal=True),
        latent_case("ragged", [37 + (i * 29 % 128) ** 2 for i in range(128)], 128),
        latent_case("", [65536], 128),
    ]:
        yield Workload("mla", case, NO_PEER)
    for heads in 16, 32:  # as on one of several devices, where memory sets the pace
        yield Workload("mla", latent_case("", [8192] * 64, heads), COPY)


ENTRIES = [
    Entry(
        ops.attention_decode,
        _reference,
        [
            decode_case("append", [700, 0, 15, 64], (8, 2), 64, 16, new=1, dtype=torch.float16, return_lse=True),
            decode_case("sinks", [3, 800], (6, 1), 96, None, tokens=3, new=3, causal=True, sinks=True),
            decode_case(
                "window, cap", [900, 1], (2, 2), 192, 5, tokens=2, value_size=128, window_size=(600, 0), softcap=2.0,
                softmax_scale=0.1,
            ),
            decode_case("many tokens", [300, 20], (3, 1), 128, 256, tokens=40, causal=True, return_lse=True),
            decode_case("many heads", [50], (70, 1), 20, 64, dtype=torch.float32),
        ],
        list(_workloads()),
        bytes=_bytes,
        work="the valid part of the caches, `q` and the result",
    ),
    Entry(
        ops.mla_decode,
        _latent_reference,
        [latent_case("2 tokens", [333, 0, 1], 20, tokens=2, causal=True, dtype=torch.float16)],
        list(_latent_workloads()),
        flops=_latent_flops,
        bytes=_bytes,
        work="2 * queries * keys * (key size + value size)",
    ),
]  # fmt: skip
