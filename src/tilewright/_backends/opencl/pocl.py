"""Keeps PoCL's builds short.

PoCL copies all the code that follows a conditional barrier, and puts barriers of its own in loops, so each branch or
loop can double its time. Without optimisation it has far less to copy, but the kernel runs up to ten times slower.
"""

import re
import resource
import warnings
from typing import Any

_CONTROL = re.compile(r"^ *(?:if \(\w+\)|while .*|(?:TW_ROLLED )?for \(i.*) \{$", re.MULTILINE)
_ARRAY = re.compile(r"[fiu](\d+) \w+\[(\d+)\];")
_MOST_CONTROLS = 4
#: What glibc gives a thread if the stack has no limit; and the part of a stack that arrays may take.
_UNLIMITED_STACK_BYTES, _ARRAYS_SHARE = 2 << 20, 0.7


def pocl_options(device: Any, source: str, threads: int) -> list[str]:
    """None for other drivers."""
    if device.platform.name != "Portable Computing Language":
        return []
    kernel = source.rpartition("\nkernel ")[2]
    if "sync_" not in kernel or len(_CONTROL.findall(kernel)) <= _MOST_CONTROLS:
        return []
    # Every variable of every work-item then has a place of its own on one stack.
    needed = threads * sum(int(bits) // 8 * int(count) for bits, count in _ARRAY.findall(kernel)) / _ARRAYS_SHARE
    if needed <= _stack_bytes():
        return ["-cl-opt-disable"]
    warnings.warn(
        f"PoCL may take very long to build this kernel, unless `ulimit -s` is at least {needed // 1024 + 1:.0f}",
        stacklevel=2,
    )
    return []


def _stack_bytes() -> int:
    limit, _ = resource.getrlimit(resource.RLIMIT_STACK)
    return _UNLIMITED_STACK_BYTES if limit == resource.RLIM_INFINITY else limit
