"""Arithmetic in plain C++, which a prelude takes where its hardware has no instruction."""

from pathlib import Path


def software(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")
