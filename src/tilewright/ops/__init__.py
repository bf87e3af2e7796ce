"""Operators for transformers. Each takes NumPy, PyTorch or CuPy arrays, and runs on the device that holds them."""

from tilewright.ops._attention.decoding import attention_decode
from tilewright.ops._attention.functions import attention, attention_varlen

__all__ = [
    "attention",
    "attention_decode",
    "attention_varlen",
]
