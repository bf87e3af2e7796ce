"""The unchanged examples, compiled as for other generations of NVIDIA's cards, on the card that is here."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from torch.nn.attention import SDPBackend

import tilewright as tw
from tilewright._bench import workloads
from tilewright._bench.contests import contest
from tilewright._bench.results import Bar, Row

GEMM_SIZE = 4096
#: Batch, heads, length and head size.
ATTENTION_SHAPE = (4, 16, 4096, 128)
#: FlashAttention-2 uses the instructions of sm_80. The other target has less shared memory.
_ATTENTION_BARS = {"sm_80": 0.95, "sm_120": 0.9}
#: On Hopper, cuBLAS has `wgmma`.
_GEMM_BAR = 0.55


def _as_target(work: workloads.Workload, target: str, device: str) -> workloads.Workload:
    def run(*inputs: Any, **options: Any) -> Any:
        with tw.target(target if device == "cuda" else f"emulate:{target}"):
            return work.run(*inputs, **options)

    return replace(work, run=run)


def _gemm(device: str) -> Row:
    work = workloads.matmul(GEMM_SIZE, GEMM_SIZE, GEMM_SIZE)
    return contest(_as_target(work, "sm_80", device), workloads.cublas(work), Bar(">=", _GEMM_BAR), device)


def _attention(target: str, causal: bool, device: str) -> Row:
    work = workloads.attention(ATTENTION_SHAPE, causal)
    peer = workloads.library_attention(work, causal, "FlashAttention-2", SDPBackend.FLASH_ATTENTION)
    return contest(_as_target(work, target, device), peer, Bar(">=", _ATTENTION_BARS[target]), device)


def rows() -> Iterator[tuple[str, Callable[[str], Row]]]:
    yield f"a @ b {GEMM_SIZE}x{GEMM_SIZE}x{GEMM_SIZE} as sm_80", _gemm
    for target in _ATTENTION_BARS:
        for causal in (False, True):
            name = f"{'causal' if causal else 'full'} {'x'.join(map(str, ATTENTION_SHAPE))} as {target}"
            yield name, partial(_attention, target, causal)
