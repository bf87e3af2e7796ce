"""What all operators share, with PyTorch and without it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tilewright import ops


def run_python(*words):
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2] / "src"), "GLOO_SOCKET_IFNAME": "lo"}
    child = subprocess.run([sys.executable, *words], env=environment, capture_output=True, text=True)
    assert child.returncode == 0, child.stderr
    return child.stdout


def test_a_tensor_parallel_block_matches_a_whole_one():
    options = "--nproc-per-node=2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"
    printed = run_python("-m", "torch.distributed.run", *options, str(Path(__file__).with_name("parallel_block.py")))
    assert printed.count("agrees") == 2


def test_numpy_arrays_need_no_pytorch():
    code = """
import sys
sys.modules["torch"] = None
import numpy as np
import tilewright as tw
assert "tilewright.ops" not in sys.modules
x = np.ones((1, 3, 1, 4), np.float32)
assert (tw.ops.attention(x, x, x) == 1).all()
"""
    run_python("-c", code)


def test_autocast_narrows_what_it_should_and_gradients_keep_their_dtype():
    q = torch.randn(1, 5, 1, 8, requires_grad=True)
    with torch.autocast("cpu", torch.bfloat16):
        out, doubles = ops.attention(q, q.bfloat16(), q), ops.attention(*[q.double()] * 3)
    assert torch.equal(out, ops.attention(*[q.bfloat16()] * 3)) and doubles.dtype == torch.float64
    assert torch.autograd.grad(out.sum(), q)[0].dtype == torch.float32


def test_tracers_and_the_profiler_see_calls_that_need_no_gradient():
    q = torch.randn(2, 1, 5, 1, 8)
    with torch.profiler.profile() as profile:
        expected = torch.stack([ops.attention(x, x, x) for x in q])
    assert "tilewright::attention" in {event.name for event in profile.events()}
    assert torch.equal(torch.vmap(lambda x: ops.attention(x, x, x))(q), expected)
    assert ops.attention(*[q[0].to("meta")] * 3).shape == expected[0].shape


def test_sizes_stay_symbolic_under_compile():
    graphs = []
    compiled = torch.compile(ops.attention, backend=lambda graph, _: graphs.append(graph) or graph, dynamic=True)
    torch.compiler.reset()
    for length in 5, 9, 300:
        q, k, v = torch.randn(3, 2, length, 3, 8).clone().unbind()
        assert torch.equal(compiled(q.clone(), k.clone(), v.clone()), ops.attention(q, k, v))
    assert len(graphs) == 1


def test_forward_mode_and_second_derivatives_are_refused():
    q = torch.randn(1, 5, 1, 8, requires_grad=True)
    with pytest.raises(NotImplementedError, match="forward-mode"):
        torch.func.jvp(ops.gelu, (q,), (q,))
    (gradient,) = torch.autograd.grad(ops.attention(q, q, q).square().sum(), q, create_graph=True)
    with pytest.raises(RuntimeError, match="no autograd formula"):
        gradient.sum().backward()
