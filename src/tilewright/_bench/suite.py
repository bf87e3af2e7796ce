"""The rows of `tilewright bench` on a GPU: their shapes, peers and bars."""

import platform
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, replace
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import torch

import tilewright as tw
from tilewright._bench import generations, ladder, model, overheads, workloads
from tilewright._bench.contests import contest, variation_contest
from tilewright._bench.operators import races
from tilewright._bench.results import Bar, Row

#: M, N and K.
GEMM_SHAPES = [(2048, 2048, 2048), (4096, 4096, 4096), (8192, 8192, 8192), (4096, 14336, 4096), (8192, 8192, 512)]
#: Batch, heads, length and head size; and whether it is causal.
ATTENTION_SHAPES = [
    ((4, 16, 4096, 128), False),
    ((4, 16, 4096, 128), True),
    ((1, 16, 16384, 128), True),
    ((16, 16, 1024, 128), True),
    ((4, 32, 4096, 64), False),
]
MEMORY_SHAPE = (32768, 4096)
_LIBRARIES = ("numpy", "llvmlite", "nvidia-cuda-nvrtc", "nvidia-cublas")

#: Each row's name, and the function that measures it on a device. Nothing that can fail happens before that call.
Cases = Iterator[tuple[str, Callable[[str], Row]]]


def times(shape: Iterable[int]) -> str:
    return "x".join(map(str, shape))


def _gemm() -> Cases:
    def measure(m: int, n: int, k: int, transposed: bool, device: str) -> Row:
        work = workloads.matmul(m, n, k, transposed)
        return contest(work, workloads.cublas(work), Bar(">=", 0.94), device)

    for shape in GEMM_SHAPES:
        yield f"a @ b {times(shape)}", partial(measure, *shape, False)
        yield f"a @ b.T {times(shape)}", partial(measure, *shape, True)


def _attention() -> Cases:
    def measure(shape: tuple[int, ...], causal: bool, device: str) -> Row:
        work = workloads.attention(shape, causal)
        return contest(work, workloads.cudnn(work, causal), Bar(">=", 0.9), device)

    for shape, causal in ATTENTION_SHAPES:
        yield f"{'causal' if causal else 'full'} {times(shape)}", partial(measure, shape, causal)


def _variations() -> Cases:
    def measure(pair: Callable[[], tuple[workloads.Workload, workloads.Workload]], device: str) -> Row:
        return variation_contest(*pair(), Bar(">=", 0.85), device)

    small, cube, wide = GEMM_SHAPES[0], GEMM_SHAPES[1], GEMM_SHAPES[3]
    short, long = ATTENTION_SHAPES[0][0], ATTENTION_SHAPES[2][0]
    window, w = long[2] // 4, workloads
    pairs = {
        f"bias, GELU, residual {times(cube)}": lambda: (w.linear_gelu_residual(*cube), w.matmul(*cube)),
        f"SwiGLU {times(wide)}": lambda: (w.swiglu(*wide), w.matmul(*wide)),
        f"batched 16x{times(small)}": lambda: (w.batched_matmul(16, *small), w.matmul(*cube)),
        f"soft cap {times(short)}": lambda: (w.soft_cap_attention(short), w.attention(short, False)),
        f"window {window} of {times(long)}": lambda: (w.window_attention(long, window), w.attention(long, True)),
    }
    for name, pair in pairs.items():
        yield name, partial(measure, pair)


def _memory() -> Cases:
    def measure(work: Callable[[int, int], workloads.Workload], bar: float, device: str) -> Row:
        return contest(work(*MEMORY_SHAPE), workloads.copy(*MEMORY_SHAPE), Bar(">=", bar), device)

    for name, work, bar in [
        ("RMSNorm", workloads.rms_norm, 0.93),
        ("softmax", workloads.softmax, 0.93),
        ("softmax by gather", workloads.gather_softmax, 0.9),
        ("vector add", workloads.vector_add, 0.9),
        ("transpose", workloads.transpose, 0.9),
        ("layer norm", workloads.layer_norm, 0.9),
        ("layer norm backward", workloads.layer_norm_backward, 0.9),
    ]:
        yield f"{name} {times(MEMORY_SHAPE)}", partial(measure, work, bar)


def _launch() -> Cases:
    yield "warm launch of an add", partial(overheads.warm_launch, Bar("<=", 1.3))


def _compile() -> Cases:
    with tempfile.TemporaryDirectory(prefix="tilewright-bench-") as cache_folder:
        first_launch = partial(overheads.first_launch, GEMM_SHAPES[1][0], cache_folder)
        yield "first matmul, empty cache", partial(first_launch, Bar("<=", 1500))
        yield "first matmul, from the disk cache", partial(first_launch, Bar("<=", 50))


GROUPS = {
    "gemm": _gemm,
    "attention": _attention,
    "variations": _variations,
    "memory": _memory,
    "generations": generations.rows,
    "launch": _launch,
    "compile": _compile,
    **races.groups(),
    "model": model.rows,
    "ladder": ladder.rows,
}


def run(groups: Iterable[str], device: str, table: Mapping[str, Callable[[], Cases]] = GROUPS) -> Iterator[Row]:
    """A row that fails says why, and the others still run."""
    for group in groups:
        for name, measure in table[group]():
            try:
                torch.manual_seed(0)
                row = measure(device)
            except Exception as error:
                row = Row(failure=f"{type(error).__name__}: {error}")
            yield replace(row, group=str(group), name=name)


def obstacle() -> str | None:
    """Why nothing can be measured on a GPU here, if that is so."""
    if not torch.cuda.is_available():
        cause = "finds none" if torch.version.cuda else "was built without CUDA"
        return (
            f"bench needs an NVIDIA GPU, and PyTorch {torch.__version__} {cause}; `tilewright info` lists the targets"
        )
    try:
        overheads.add[(1,)](*torch.empty(3, overheads.ADD_ELEMENTS, dtype=workloads.DTYPE, device="cuda"))
    except (tw.TileError, ValueError) as error:
        return f"bench cannot run even a small kernel on this GPU: {error}"
    return None


def environment(device: str) -> dict[str, Any]:
    versions = {
        "tilewright": tw.__version__,
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "cuda": torch.version.cuda,
        "cudnn": torch.backends.cudnn.version(),  # type: ignore[no-untyped-call]
        **{name: _installed_version(name) for name in _LIBRARIES},
    }
    return {
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "device": asdict(tw.device(torch.empty(1, device=device))),
        "processor": _processor_model(),
        "versions": {name: str(number) for name, number in versions.items() if number},
    }


def _processor_model() -> str:
    """With its numbers: a virtual machine gives several generations one name, and Linux on Arm gives none."""
    first = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
    facts = dict(re.findall(r"^(.+?)\s*: *(.*)$", first, re.MULTILINE))
    numbers = [f"{key} {facts[key]}" for key in ("cpu family", "model", "CPU implementer", "CPU part") if key in facts]
    return f"{facts.get('model name', platform.machine())} ({', '.join(numbers)})"


def _installed_version(package: str) -> str | None:
    try:
        return version(package)
    except PackageNotFoundError:
        return None
