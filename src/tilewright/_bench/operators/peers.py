"""Peers that several families of operators share."""

import importlib

import torch

from tilewright._bench.operators.entries import Arguments, Callee, Peer


def from_fla(family: str, name: str) -> Callee:
    try:
        module = importlib.import_module(f"fla.ops.{family}")
    except ImportError as error:
        raise RuntimeError(f"this row's peer needs `pip install fla-core`: {error}") from error
    function: Callee = getattr(module, name)
    return function


def compile_afresh(function: Callee) -> Callee:
    """For one set of shapes. Otherwise Dynamo would reach its limit of recompiles."""
    torch.compiler.reset()
    # A backward pass is timed by running it again and again, so it must not overwrite what was saved.
    torch._functorch.config.donated_buffer = False
    return torch.compile(function, fullgraph=True, dynamic=False)


def compiled(function: Callee) -> Peer:
    def prepare(arguments: Arguments) -> Callee:
        return compile_afresh(function)

    return Peer("torch.compile", prepare)
