"""Finds the libraries of ROCm."""

import os
import re
import sys
from pathlib import Path


def find_library(name: str) -> Path | None:
    """The copy that the process has loaded, or else PyTorch's own: its streams mean nothing to any other copy."""
    maps = Path("/proc/self/maps")
    mapped = maps.read_text(errors="surrogateescape") if maps.exists() else ""
    if loaded := re.search(rf" (/.*/{name}\.so[.\w-]*)$", mapped, re.MULTILINE):
        return Path(loaded[1])
    folders = [Path(entry, "torch", "lib") for entry in sys.path] + [root / "lib" for root in rocm_roots()]
    return next((path.resolve() for folder in folders for path in sorted(folder.glob(f"{name}.so*"))), None)


def rocm_roots() -> list[Path]:
    return [Path(root) for root in (os.environ.get("ROCM_PATH"), sys.prefix, "/opt/rocm") if root]
