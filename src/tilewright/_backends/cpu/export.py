"""A kernel as an object file, and a launcher in C that does the work of `launcher.py` and `parameters.py`."""

from typing import Any

from tilewright._backends.base import Artifact
from tilewright._backends.cpu import jobs
from tilewright._backends.cpu.launcher import MOST_BLOCKS, PAGE_BYTES, ZERO_STEP, location_of
from tilewright._backends.cpu.llvm import toolchain
from tilewright._backends.cpu.parameters import SYMBOL
from tilewright._backends.cpu.processors import Processor
from tilewright._backends.export import Export
from tilewright._errors import TileUnsupportedFeatureError

#: Those that GCC 10 and Clang 9 can test for.
_TESTED_FEATURES = ("avx2", "fma", "bmi2", *(f"avx512{part}" for part in ("f", "vl", "bw", "dq", "vnni", "bf16")))


def export_files(export: Export, artifact: Artifact, processor: Processor) -> dict[str, bytes]:
    if op := next((op for op in export.function.body.walk() if op.kind in ("print", "breakpoint")), None):
        raise TileUnsupportedFeatureError(f"on the CPU `{op.kind}` needs Python, so it cannot be exported", op.location)
    # Each kernel of a program needs a symbol of its own.
    symbol = f"{export.name}_{SYMBOL}"
    source = artifact.source.replace(f"@{SYMBOL}(", f"@{symbol}(")
    launcher = export.launcher(
        "cpu",
        symbol=symbol,
        jobs=jobs,
        most_blocks=MOST_BLOCKS,
        page_bytes=PAGE_BYTES,
        scratch_bytes=(artifact.resources.shared_bytes // PAGE_BYTES + 1) * PAGE_BYTES,
        may_wait=artifact.interface["may_wait"],
        sites=list(map(_message, artifact.interface["sites"])),
        features=[name for name in _TESTED_FEATURES if name in processor.features],
    )
    return launcher | {f"{export.name}.ll": source.encode(), f"{export.name}.o": toolchain.build(source, processor)}


def _message(site: dict[str, Any]) -> str:
    text = ZERO_STEP if site["kind"] == "for" else ": ".join(filter(None, ["assertion failed", site["message"]]))
    return f"{location_of(site['location'])}: {text}"
