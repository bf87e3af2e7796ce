"""Runs Tile IR with NumPy, one op and one block at a time: the definition that other back ends are tested against."""

from tilewright._backends.interpreter.backend import InterpreterBackend

__all__ = ["InterpreterBackend"]
