"""Inputs whose products are exact in float32, so that results can be compared without a tolerance."""

import ml_dtypes
import numpy as np

import tilewright as tw

BF16 = ml_dtypes.bfloat16
Int = tw.Constant[int]


def integers(*shape, dtype=BF16, seed=0):
    low = 0 if np.dtype(dtype).kind == "u" else -3
    return np.random.default_rng([seed, *shape]).integers(low, 4, shape).astype(dtype)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(BF16)


def poisoned(*shape, dtype=np.float32):
    return np.full(shape, 99, dtype)


def wide(array):
    return array.astype(np.float64)


def remarks(kernel, *args):
    return "\n".join(remark.message for remark in tw.compile(kernel, args, target="emulate:sm_90").remarks)
