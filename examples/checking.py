"""What the examples use to check themselves: bfloat16 arrays, on the GPU if there is one, and float64 references."""

import importlib.util
import os
import sys

import ml_dtypes
import numpy as np

RANDOM = np.random.default_rng(0)


def on_gpu():
    if not os.environ.get("TILEWRIGHT_TARGET", "sm_").startswith("sm_") or not importlib.util.find_spec("torch"):
        return False
    import torch

    return torch.cuda.is_available()


def random(*shape, scale=1.0):
    """A bfloat16 array for a kernel, and the same numbers in float64."""
    host = (scale * RANDOM.standard_normal(shape)).astype(ml_dtypes.bfloat16)
    exact = host.astype(np.float64)
    if on_gpu():
        import torch

        return torch.tensor(exact, dtype=torch.bfloat16, device="cuda"), exact
    return host, exact


def check(name, result, exact):
    result = result.double().cpu().numpy() if on_gpu() else result.astype(np.float64)
    error = np.linalg.norm(result - exact) / np.linalg.norm(exact)
    if not error < 5e-3:
        sys.exit(f"{name}: WRONG, with a relative error of {error:.1e}")
    print(f"{name}: right on the {'GPU' if on_gpu() else 'CPU'}, with a relative error of {error:.1e}")


def exact_attention(q, k, v, window=None, cap=None):
    """Causal if there is a window. A query that sees no key gives zeros."""
    k, v = (np.repeat(array, q.shape[1] // array.shape[1], axis=1) for array in (k, v))
    scores = q @ k.swapaxes(2, 3) / np.sqrt(q.shape[3])
    weights = np.exp(cap * np.tanh(scores / cap) if cap else scores)
    if window:
        behind = np.arange(q.shape[2])[:, None] + k.shape[2] - q.shape[2] - np.arange(k.shape[2])
        weights *= (behind >= 0) & (behind < window)
    return weights @ v / np.maximum(weights.sum(3, keepdims=True), 1e-300)
