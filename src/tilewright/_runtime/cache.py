"""Compiled kernels on disk, one file each.

An entry is `_MAGIC`, a SHA-256 digest of its key and the rest, a line of JSON, and the binary. It appears by a rename,
so there are no locks, and a reader sees all of it or none. Whatever cannot be read or written counts as absent.
"""

import contextlib
import hashlib
import json
import os
from dataclasses import asdict, astuple
from functools import cache
from pathlib import Path

from tilewright._backends.base import Artifact, Remark, Resources
from tilewright._ir import Function, format_function

_MAGIC = b"tilewright kernel 1\n"
_DIGEST_BYTES = 32


def cache_directory() -> Path:
    if chosen := os.environ.get("TILEWRIGHT_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "tilewright")


def cache_key(function: Function, fingerprint: str) -> str:
    # The IR's text gives only line numbers, and artifacts quote files and callers as well.
    locations = [op.location for op in function.body.walk()]
    parts = (_MAGIC, _source_digest(), fingerprint, format_function(function), locations)
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def read_artifact(key: str) -> Artifact | None:
    try:
        entry = _path(key).read_bytes()
    except OSError:
        return None
    payload = entry[len(_MAGIC) + _DIGEST_BYTES :]
    if not entry.startswith(_header(key, payload)):
        return None
    line, _, binary = payload.partition(b"\n")
    source, resources, remarks, interface = json.loads(line)
    return Artifact(source, binary, Resources(**resources), tuple(Remark(*remark) for remark in remarks), interface)


def write_artifact(key: str, artifact: Artifact) -> None:
    remarks = [astuple(remark) for remark in artifact.remarks]
    line = json.dumps([artifact.source, asdict(artifact.resources), remarks, artifact.interface])
    payload = line.encode() + b"\n" + artifact.binary
    path = _path(key)
    draft = path.with_name(f".{os.urandom(8).hex()}.draft")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(_header(key, payload) + payload)
        draft.replace(path)
    except OSError:
        with contextlib.suppress(OSError):
            draft.unlink()


def _path(key: str) -> Path:
    return cache_directory() / "kernels" / key


def _header(key: str, payload: bytes) -> bytes:
    return _MAGIC + hashlib.sha256(key.encode() + payload).digest()


@cache
def _source_digest() -> str:
    """Covers the contents of Tilewright's own files, so that an edit or upgrade misses and a reinstall hits."""
    digest = hashlib.sha256()
    root = os.path.dirname(os.path.dirname(__file__))
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = sorted(name for name in subfolders if name != "__pycache__")
        for name in sorted(name for name in names if not name.startswith(".")):
            with open(os.path.join(folder, name), "rb", buffering=0) as file:
                contents = file.read()
            digest.update(f"{folder[len(root) :]}/{name} {len(contents)}\n".encode())
            digest.update(contents)
    return digest.hexdigest()
