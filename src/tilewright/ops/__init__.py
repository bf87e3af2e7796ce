"""Operators for transformers. Each takes NumPy, PyTorch or CuPy arrays, and runs on the device that holds them."""

from tilewright.ops import int4 as int4
from tilewright.ops._attention.decoding import attention_decode
from tilewright.ops._attention.functions import attention, attention_varlen
from tilewright.ops._attention.latent import mla_decode
from tilewright.ops._attention.selection import block_sparse_attention
from tilewright.ops._experts.grouped import grouped_mm
from tilewright.ops._experts.layer import fused_moe
from tilewright.ops._experts.routing import topk_routing
from tilewright.ops._gemm.blas import axpy, dot, gemm, gemv, matmul
from tilewright.ops._gemm.linear import linear
from tilewright.ops._gemm.scaled import scaled_mm
from tilewright.ops._int4.linear import linear_int4
from tilewright.ops._recurrent.convolution import causal_conv1d, causal_conv1d_update
from tilewright.ops._recurrent.linear_attention import delta_rule, gated_delta_rule, gla
from tilewright.ops._recurrent.ssd import ssd, ssd_update
from tilewright.ops._rows.activations import gelu, silu_mul
from tilewright.ops._rows.cross_entropy import cross_entropy
from tilewright.ops._rows.dropout import dropout
from tilewright.ops._rows.engram import engram
from tilewright.ops._rows.fourier import fft
from tilewright.ops._rows.mhc import mhc_post, mhc_pre
from tilewright.ops._rows.norms import layer_norm, rms_norm
from tilewright.ops._rows.quantize import quantize_fp8
from tilewright.ops._rows.rope import rope, rope_tables
from tilewright.ops._rows.sampling import sample
from tilewright.ops._rows.selection import topk
from tilewright.ops._rows.softmax import softmax

__all__ = [
    "attention",
    "attention_decode",
    "attention_varlen",
    "axpy",
    "block_sparse_attention",
    "causal_conv1d",
    "causal_conv1d_update",
    "cross_entropy",
    "delta_rule",
    "dot",
    "dropout",
    "engram",
    "fft",
    "fused_moe",
    "gated_delta_rule",
    "gelu",
    "gemm",
    "gemv",
    "gla",
    "grouped_mm",
    "layer_norm",
    "linear",
    "linear_int4",
    "matmul",
    "mhc_post",
    "mhc_pre",
    "mla_decode",
    "quantize_fp8",
    "rms_norm",
    "rope",
    "rope_tables",
    "sample",
    "scaled_mm",
    "silu_mul",
    "softmax",
    "ssd",
    "ssd_update",
    "topk",
    "topk_routing",
]
