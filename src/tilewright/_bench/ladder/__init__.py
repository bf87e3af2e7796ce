"""One GEMM source lowered to three kinds of instruction, beside WMMA and Triton. Each races cuBLAS."""

import ast
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib import import_module
from pathlib import Path

from torch import Tensor

import tilewright as tw
from tilewright._bench import examples, workloads
from tilewright._bench.contests import contest
from tilewright._bench.ladder import wmma
from tilewright._bench.results import Bar, Row

#: M, N and K; and the example's tile for them.
SHAPE, TILE = (4096, 4096, 4096), (128, 256, 64)


@dataclass(frozen=True)
class Level:
    """How a user asks for it."""

    target: str
    tensor_cores: bool = True

    def __call__(self, a: Tensor, b: Tensor, out: Tensor) -> None:
        with tw.target(self.target):
            example_kernel(self.tensor_cores)[tuple(map(tw.cdiv, out.shape, TILE))](a, b, out, *TILE)


LEVELS = {"FMA": Level("sm_90", tensor_cores=False), "mma.sync": Level("sm_80"), "wgmma": Level("sm_90")}


@cache
def example_kernel(tensor_cores: bool) -> tw.kernel:
    kernel = examples.example("matmul", "matmul_kernel")
    assert isinstance(kernel, tw.kernel)
    return kernel.replace_hints(tensor_cores=tensor_cores)


def rows() -> Iterator[tuple[str, Callable[[str], Row]]]:
    for name, level in LEVELS.items():
        yield f"Tilewright on {name}", partial(_measure, level, examples.FOLDER / "matmul.py")
    yield "CUDA C++ on WMMA", partial(_measure, wmma.matmul, wmma.SOURCE)
    yield "Triton", partial(_measure, _triton, Path(__file__).with_name("with_triton.py"))


def _triton(a: Tensor, b: Tensor, out: Tensor) -> None:
    """Imported only now, so that its absence fails one row."""
    import_module(f"{__name__}.with_triton").matmul(a, b, out)


def _measure(run: Callable[..., None], source: Path, device: str) -> Row:
    work = workloads.matmul(*SHAPE)
    row = contest(replace(work, run=run), workloads.cublas(work), Bar(">=", 0), device)
    return replace(row, notes=(f"{kernel_lines(source)} lines of kernel",))


def kernel_lines(source: Path) -> int:
    """Without blank lines, comments and host code."""
    text = source.read_text()
    if source.suffix == ".py":
        (kernel,) = (node for node in ast.parse(text).body if getattr(node, "name", "") == "matmul_kernel")
        text = ast.get_source_segment(text, kernel) or ""
    return sum(1 for line in map(str.strip, text.splitlines()) if line and not line.startswith(("//", "# ")))
