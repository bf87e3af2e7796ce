"""Describes launches of each kernel. Their arrays are only descriptions, so they can be priced with no GPU."""

from dataclasses import dataclass, field, replace

import more_kernels as more

import tilewright as tw
from tilewright._bench.examples import example
from tilewright._runtime.descriptions import ArrayDescription as Array


@dataclass(frozen=True)
class Case:
    family: str
    #: The kind of work and its shapes, and how it is done.
    problem: str
    configuration: str
    kernel: tw.kernel
    grid: tuple
    args: tuple
    hints: dict = field(default_factory=dict)

    @property
    def name(self):
        """Measurements are filed under it, so it must say all that the time depends on."""
        return " ".join([self.problem, self.configuration, *(f"{key}={value}" for key, value in self.hints.items())])

    def hinted(self, **hints):
        return replace(self, kernel=self.kernel.replace_hints(**hints), hints=self.hints | hints)


class Indices(Array):
    """Holds random integers below `limit`."""

    def __init__(self, count, limit):
        super().__init__(count, tw.int32)
        self.limit = limit


class Table(Array):
    """Far larger than what one launch takes from it, so launches with different indices can share it."""


def _case(family, kind, shape, dtype, tile, kernel, grid, *args):
    shape, tile = ("x".join(map(str, extents)) for extents in (shape, tile))
    return Case(family, f"{kind} {shape} {dtype}", f"by {tile}", kernel, grid, args)


def _product(kind, shape, tile, dtype, kernel, *args, third_axis=()):
    grid = (tw.cdiv(shape[-3], tile[0]), tw.cdiv(shape[-2], tile[1]), *third_axis)
    return _case("gemm", kind, shape, dtype, tile, kernel, grid, *args, *tile)


def _factors(shape, dtype, order):
    """`order` has an "n" for each factor that is stored by rows, and a "t" for one that is stored by columns."""
    m, n, k = shape
    pairs = zip(((m, k), (k, n)), order, strict=True)
    return [Array(extents, dtype) if letter == "n" else Array(extents[::-1], dtype).T for extents, letter in pairs]


def matmul(shape, tile, order="nn", dtype=tw.bfloat16):
    """Shapes and tiles are M, N, K."""
    if dtype in (tw.bfloat16, tw.float16, tw.float32):
        kernel, rest = example("matmul", "matmul_kernel"), [Array(shape[:2], dtype)]
    else:
        kernel, rest = more.typed_matmul_kernel, [Array(shape[:2], tw.bfloat16), dtype]
    factors = _factors(shape, tw.float32 if dtype is tw.tfloat32 else dtype, order)
    return _product(f"matmul {order}", shape, tile, dtype, kernel, *factors, *rest)


def split_k(shape, tile, splits):
    arrays = *_factors(shape, tw.bfloat16, "nt"), Array(shape[:2], tw.float32)
    return _product(f"split-K in {splits}", shape, tile, tw.bfloat16, more.split_k_kernel, *arrays, third_axis=[splits])


def linear_gelu(shape, tile):
    kernel, out = example("matmul_variations", "linear_gelu_residual_kernel"), Array(shape[:2], tw.bfloat16)
    arrays = *_factors(shape, tw.bfloat16, "nt"), Array(shape[1], tw.bfloat16), out, out
    return _product("linear GELU residual", shape, tile, tw.bfloat16, kernel, *arrays)


def swiglu(shape, tile):
    kernel, (x, weight) = example("matmul_variations", "swiglu_kernel"), _factors(shape, tw.bfloat16, "nt")
    return _product("SwiGLU", shape, tile, tw.bfloat16, kernel, x, weight, weight, Array(shape[:2], tw.bfloat16))


def batched(shape, tile):
    kernel, (batch, m, n, k) = example("matmul_variations", "batched_matmul_kernel"), shape
    arrays = [Array((batch, *extents), tw.bfloat16) for extents in ((m, k), (k, n), (m, n))]
    return _product("batched matmul", shape, tile, tw.bfloat16, kernel, *arrays, third_axis=[batch])


def _attend(kind, shape, tile, dtype, kernel, *options):
    """Shapes are the batch, the heads of queries and of keys, the numbers of queries and of keys, and the head size."""
    batch, heads, key_heads, queries, keys, size = shape
    tile = tile or ((192, 128) if size <= 64 else (128, 128) if size <= 128 else (128, 64))
    q, k = Array((batch, heads, queries, size), dtype), Array((batch, key_heads, keys, size), dtype)
    grid = tw.cdiv(queries, tile[0]), heads, batch
    return _case("attention", kind, shape, dtype, tile, kernel, grid, q, k, k, q, size**-0.5, *options, *tile, size)


def attention(shape, tile=None, causal=False, dtype=tw.bfloat16):
    kind = "causal attention" if causal else "attention"
    return _attend(kind, shape, tile, dtype, example("attention", "attention_kernel"), causal)


def soft_cap(shape, tile=(128, 128)):
    return _attend("soft cap", shape, tile, tw.bfloat16, example("attention_variations", "soft_cap_kernel"), 30.0)


def window(shape, keys, tile=(128, 128)):
    kernel = example("attention_variations", "window_kernel")
    return _attend(f"window of {keys}", shape, tile, tw.bfloat16, kernel, keys)


def _rows(kind, shape, dtype, kernel, *args, blocks=None):
    """Whole rows, one at a time."""
    width = 256 * tw.cdiv(shape[1], 256)
    return _case("norms", kind, shape, dtype, (1, width), kernel, (blocks or shape[0],), *args, width)


def rms_norm(shape, dtype=tw.bfloat16):
    x, kernel = Array(shape, dtype), example("rms_norm", "rms_norm_kernel")
    return _rows("RMSNorm", shape, dtype, kernel, x, Array(shape[1], dtype), x, 1e-6)


def softmax(shape, dtype=tw.bfloat16):
    x = Array(shape, dtype)
    return _rows("softmax", shape, dtype, example("softmax", "softmax_kernel"), x, x)


def gather_softmax(shape):
    x = Array(shape, tw.bfloat16)
    return _rows("softmax by gather", shape, x.dtype, example("softmax", "gather_softmax_kernel"), x, x)


def layer_norm(shape, dtype=tw.bfloat16):
    x, row, column = Array(shape, dtype), Array(shape[1], dtype), Array(shape[0], tw.float32)
    kernel = example("layer_norm", "forward_kernel")
    return _rows("layer norm", shape, dtype, kernel, x, row, row, x, column, column, 1e-5)


def layer_norm_backward(shape, blocks):
    x, row, column = Array(shape, tw.bfloat16), Array(shape[1], tw.bfloat16), Array(shape[0], tw.float32)
    arrays = x, x, row, column, column, x, Array((blocks, 2, shape[1]), tw.float32)
    kernel = example("layer_norm", "backward_kernel")
    return _rows(f"layer norm backward in {blocks}", shape, x.dtype, kernel, *arrays, blocks=blocks)


def narrow_rms_norm(shape, rows):
    x, tile, grid = Array(shape, tw.bfloat16), (rows, shape[1]), (tw.cdiv(shape[0], rows),)
    args = x, Array(shape[1], x.dtype), x, *tile
    return _case("norms", "narrow RMSNorm", shape, x.dtype, tile, more.narrow_rms_norm_kernel, grid, *args)


def looped_rms_norm(shape, step):
    x = Array(shape, tw.bfloat16)
    args = x, Array(shape[1], x.dtype), x, step
    return _case("norms", "looped RMSNorm", shape, x.dtype, (1, step), more.looped_rms_norm_kernel, shape[:1], *args)


def looped_softmax(shape, step):
    x = Array(shape, tw.bfloat16)
    return _case(
        "norms", "looped softmax", shape, x.dtype, (1, step), more.looped_softmax_kernel, shape[:1], x, x, step
    )


def _flat(kind, count, dtype, block, kernel, *args):
    return _case("elementwise", kind, [count], dtype, [block], kernel, (tw.cdiv(count, block),), *args, block)


def add(count, block=1024, dtype=tw.bfloat16):
    return _flat("add", count, dtype, block, example("vector_add", "vector_add_kernel"), *[Array(count, dtype)] * 3)


def cast(count, source, result, block=2048):
    return _flat(
        f"cast to {result}", count, source, block, more.cast_kernel, Array(count, source), Array(count, result)
    )


def noise(count, block=1024):
    x = Array(count, tw.bfloat16)
    return _flat("add noise", count, x.dtype, block, more.noise_kernel, x, x, 7)


def dropout(count, block=1024):
    x = Array(count, tw.bfloat16)
    return _flat("dropout", count, x.dtype, block, more.dropout_kernel, x, x, 7)


def silu_mul(shape, width=1024):
    x, kernel = Array(shape, tw.bfloat16), example("silu_mul", "silu_mul_kernel")
    grid = tw.cdiv(shape[1], width), shape[0]
    return _case("elementwise", "SiLU-multiply", shape, x.dtype, (1, width), kernel, grid, x, x, x, width)


def bias_gelu(shape, tile):
    x, grid = Array(shape, tw.bfloat16), (tw.cdiv(shape[1], tile[1]), tw.cdiv(shape[0], tile[0]))
    args = x, Array(shape[1], x.dtype), x, *tile
    return _case("elementwise", "bias GELU", shape, x.dtype, tile, more.bias_gelu_kernel, grid, *args)


def transpose(shape, side=64, dtype=tw.bfloat16):
    kernel, grid = example("transpose", "transpose_kernel"), tuple(tw.cdiv(extent, side) for extent in shape)
    args = Array(shape, dtype), Array(shape[::-1], dtype), side
    return _case("elementwise", "transpose", shape, dtype, (side, side), kernel, grid, *args)


def embedding(shape, rows=1):
    """Shapes are the rows that are taken, the rows of the table, and their width."""
    count, entries, width = shape
    args = Table((entries, width), tw.bfloat16), Indices(count, entries), Array((count, width), tw.bfloat16)
    tile, grid = (rows, width), (tw.cdiv(count, rows),)
    return _case("elementwise", "embedding", shape, tw.bfloat16, tile, more.embedding_kernel, grid, *args, *tile)
