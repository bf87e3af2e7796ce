"""Runs the plan for a processor that this machine is not: its vectors, its register blocks and its packing.

LLVM splits vectors that are too long. Only the dot products are not portable, and plain arithmetic replaces them.
"""

from dataclasses import astuple, replace

from tilewright._backends.cpu import instructions
from tilewright._backends.cpu.processors import Processor, host, processor
from tilewright._ir.dtypes import float32, int32
from tilewright._runtime.registry import backend


def _dot_of_bfloat16(a, b, sums):
    for x, y in (a & 0xFFFF0000, b & 0xFFFF0000), (a << 16, b << 16):
        sums += x.view(float32) * y.view(float32)
    return sums


def _dot_of_int16(a, b, sums):
    a, b = a.view(int32), b.view(int32)
    return sums + (a >> 16) * (b >> 16) + (a << 16 >> 16) * (b << 16 >> 16)


def stand_in(target, monkeypatch):
    model = processor(target.removeprefix("cpu:"))

    class StandIn(Processor):
        vector_bytes, vector_registers = model.vector_bytes, model.vector_registers

    present = min(host().features)
    dot_products = [
        (present, factors, replace(each, emit=_dot_of_bfloat16 if each.accumulator is float32 else _dot_of_int16))
        for feature, factors, each in instructions.DOT_PRODUCTS
        if feature in model.features
    ]
    monkeypatch.setattr(instructions, "DOT_PRODUCTS", dot_products)
    monkeypatch.setattr(backend(target), "_processor", StandIn(*astuple(host())))
