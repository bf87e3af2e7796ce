"""Kernels from strings, for tests that need many small ones."""

import itertools
import linecache
import textwrap

import numpy as np

import tilewright as tw
from tilewright._frontend import ArraySpec, ScalarSpec, lower
from tilewright._ir import ArrayFacts, ArrayType

_NUMBERS = itertools.count()


def define(source, **names):
    """Runs `source` as a notebook runs a cell, and returns its globals."""
    source, file = textwrap.dedent(source), f"<cell {next(_NUMBERS)}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    namespace = {"tw": tw, "np": np, **names}
    exec(compile(source, file, "exec", dont_inherit=True), namespace)
    return namespace


PREAMBLE = """\
def kernel(vector, matrix, ints, halves, n, scale):
    f32, f16, bf16 = tw.zeros((4,), tw.float32), tw.zeros((4,), tw.float16), tw.zeros((4,), tw.bfloat16)
    f64, fp8, mask = tw.zeros((4,), tw.float64), tw.zeros((4,), tw.float8_e4m3fn), tw.zeros((4,), tw.bool_)
    i8, i32, i64 = tw.zeros((4,), tw.int8), tw.zeros((4,), tw.int32), tw.zeros((4,), tw.int64)
    u8, u32, square = tw.zeros((4,), tw.uint8), tw.zeros((4,), tw.uint32), tw.zeros((4, 4), tw.float32)
"""


def lower_body(body, **names):
    """Lowers statements that may use the variables of `PREAMBLE`."""
    kernel = define(PREAMBLE + textwrap.indent(textwrap.dedent(body), "    ") + "\n", **names)["kernel"]
    arrays = [(tw.float32, 1), (tw.float32, 2), (tw.int32, 1), (tw.float16, 1)]
    specs = [ArraySpec(ArrayType(*array), ArrayFacts(group)) for group, array in enumerate(arrays)]
    return lower(kernel, [*specs, ScalarSpec(tw.int32), ScalarSpec(tw.float32)], {})
