"""Runs generated GPU source on the CPU, against a model of the hardware that is as unhelpful as the hardware may be."""

from tilewright._backends.emulator.backend import EmulatorBackend

__all__ = ["EmulatorBackend"]
