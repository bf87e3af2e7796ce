"""Tile IR in, GPU source out."""

from tilewright._backends.gpu.emit.kernel import emit_kernel
from tilewright._backends.gpu.interface import Program
from tilewright._backends.gpu.plan import make_plan
from tilewright._backends.gpu.target import Target
from tilewright._ir import Function


def compile_program(function: Function, target: Target) -> Program:
    return emit_kernel(make_plan(function, target))
