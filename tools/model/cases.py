"""The launches that the model is judged on. Each held-out case was chosen before it was measured.

The model may be fitted to `FITTING` alone. `HELD_OUT` has none of its problems, and some kernels that it lacks. A case
that leads to a change of the model moves to `FITTING`, and a new one of its sort takes its place.
"""

import itertools
from dataclasses import replace
from typing import NamedTuple

import launches as of

import tilewright as tw

WIDE, TALL, SQUARE, SMALL = (128, 256, 64), (256, 128, 64), (128, 128, 64), (128, 64, 64)
FLOAT8 = tw.float8_e4m3fn


class Suite(NamedTuple):
    timed: list
    #: For Nsight Compute.
    counted: list
    #: Each is a list of many ways to do one problem, on the same arrays.
    spaces: list

    @property
    def all(self):
        return [*self.timed, *self.counted, *itertools.chain(*self.spaces)]


def shapes(text):
    return [tuple(map(int, word.split("x"))) for word in text.split()]


def each(describe, text, *options, **fixed):
    """A case for each shape in `text`. Each option is a list, whose values the shapes take in turn."""
    rows = zip(shapes(text), *map(itertools.cycle, options), strict=False)
    return [describe(shape if len(shape) > 1 else shape[0], *rest, **fixed) for shape, *rest in rows]


def hinted(cases, *hints):
    return [case.hinted(**chosen) for case, chosen in zip(cases, itertools.cycle(hints), strict=False)]


_ORDERS, _DTYPES = ["nn", "nt"], [tw.bfloat16, tw.bfloat16, tw.float32, tw.float16]
_TILES = [SQUARE, SMALL, (64, 128, 64), (64, 64, 64), (128, 128, 32)]
_THIN_TILES = [(16, 128, 128), (64, 64, 128), (32, 64, 256), (64, 128, 64), (16, 64, 128)]
_HINTS = [{"num_stages": 2}, {"persistent": False}, {"block_band": 1}, {"num_stages": 3}, {"num_stages": 1}]

_FITTING_TIMED = [
    *each(of.matmul, "2048x2048x2048 4096x4096x4096 8192x8192x8192 8192x8192x512 4096x14336x4096", [WIDE], _ORDERS),
    *each(of.matmul, "16384x1024x1024 2048x8192x128 1024x4096x16384 6144x6144x2048", [TALL, SQUARE], _ORDERS),
    *each(of.matmul, "128x128x128 256x256x256 512x512x512 1024x1024x1024 512x512x8192", _TILES, _ORDERS),
    *each(of.matmul, "1024x2048x512 2048x1024x4096 4096x4096x1024 4096x2048x2048 2048x4096x256", _TILES, ["nt", "tn"]),
    *each(of.matmul, "1x4096x4096 16x14336x4096 32x4096x14336 64x8192x8192 8x32000x4096", _THIN_TILES, order="nt"),
    *each(of.matmul, "128x4096x4096 256x8192x2048 48x2048x2048", [SMALL, SQUARE, (64, 64, 64)], _ORDERS),
    *each(of.matmul, "1000x1000x1000 2056x4104x520 3000x3000x3000 1001x1003x1002", [SQUARE, WIDE], _ORDERS),
    *each(of.matmul, "2048x2048x1501 1024x1025x2048 4096x4096x1025", [SQUARE, SQUARE, WIDE], ["nt", "nn"]),
    *each(of.matmul, "2048x4096x4096 4096x8192x2048", [(128, 128, 128)], ["nt"], [FLOAT8, tw.int8]),
    *each(of.matmul, "4096x2048x4096 1024x2048x1024", [(128, 128, 32)], ["nt"], [tw.tfloat32]),
    *each(of.matmul, "4096x4096x2048 2048x2048x512", [WIDE, (64, 64, 16)], ["nn"], [tw.float16, tw.float32]),
    *hinted(
        each(of.matmul, "4096x6144x2048 8192x4096x512 8192x12288x4096 2048x6144x4096 2048x2048x1024", [SQUARE, WIDE]),
        *_HINTS,
    ),
    *each(of.matmul, "64x64x64 128x256x16384 8192x8192x64 32768x128x1024", [(64, 64, 64), WIDE, WIDE, SQUARE]),
    *hinted(each(of.matmul, "4096x4096x6144 2048x3072x2048 1024x1024x2048", [WIDE, SQUARE, SMALL]), {"cluster": 2}),
    *each(of.linear_gelu, "4096x4096x4096 8192x4096x1024 512x2048x2048", [WIDE, WIDE, SQUARE]),
    *each(of.split_k, "128x1024x16384 16x4096x8192 512x512x32768", [SQUARE, (16, 128, 128), SQUARE], [16, 4, 8]),
    # Attention.
    *each(of.attention, "4x16x16x4096x4096x128 16x16x16x512x512x128 1x8x8x1024x1024x128 2x32x8x2048x2048x128"),
    *each(of.attention, "4x32x32x2048x2048x64 32x12x12x256x256x64 2x8x8x4096x4096x256 2x16x16x1000x1500x128"),
    *each(of.attention, "4x16x16x4096x4096x128 1x16x16x16384x16384x128 16x16x16x1024x1024x128", causal=True),
    *each(of.attention, "1x32x8x2048x2048x128 8x12x12x1024x1024x64 2x16x16x8192x8192x64", causal=True),
    *each(of.attention, "4x8x2x2048x2048x256 1x4x4x512x512x128 2x32x8x512x4096x128 32x16x16x128x128x128", causal=True),
    *each(
        of.attention, "4x16x4x2048x2048x128 2x16x16x4096x4096x64 8x8x8x1024x1024x128", [(64, 64), (128, 64), (64, 128)]
    ),
    *each(of.attention, "32x8x8x4x4096x128 8x32x32x1x2048x128 1x8x8x8x16384x128", [(64, 128), (16, 128), (64, 64)]),
    *each(of.attention, "64x16x16x1x512x64 16x32x8x1x1024x128", [(16, 64), (64, 128)]),
    *each(of.soft_cap, "4x16x16x4096x4096x128 4x8x4x1024x1024x128 2x16x16x2048x2048x64"),
    *hinted(each(of.attention, "2x16x16x2048x2048x128", causal=True), {"persistent": False}),
    *each(of.attention, "8x16x16x2048x64x128 1x2x2x8192x8192x128 4x16x16x2048x2048x96"),
    # Norms.
    *each(of.rms_norm, "32768x4096 4096x8192 8192x1024 256x4096 1x4096 65536x256 2048x16384 1024x2048", _DTYPES),
    *each(of.softmax, "32768x4096 8192x512 4096x2048 64x8192 131072x128 1024x32768 4096x1000 2048x1023", _DTYPES),
    *each(of.layer_norm, "16384x4096 8192x768 2048x2048 128x1024 4096x12288 32768x512", _DTYPES),
    *each(of.layer_norm_backward, "32768x4096 8192x1024 4096x8192 1024x2048", [264, 1056, 132, 264]),
    *each(of.narrow_rms_norm, "524288x128 65536x64 4096x128", [16, 64, 4]),
    *each(of.looped_softmax, "1024x131072 4096x32000 64x65536 8192x8192 8x32000", [4096, 2048, 8192, 1024]),
    # Elementwise.
    *each(of.add, "256 16384 262144 1048576 4194304 16777216 134217728 1000003", [1024], _DTYPES),
    *each(of.add, "33554432 8388608 2097152", [128, 8192, 256]),
    *each(of.silu_mul, "8192x14336 1024x4096 16x14336 256x11008 4096x1500"),
    *each(of.transpose, "8192x8192 32768x4096 1024x1024 256x512 4096x2048 3001x2001", [64, 64, 32], _DTYPES),
    *each(of.cast, "67108864 1048576 16777216", [tw.float32, tw.bfloat16], [tw.bfloat16, tw.float32, FLOAT8]),
    *each(of.cast, "65536 33554432", [tw.bfloat16], [FLOAT8, tw.float32]),
    *each(of.embedding, "8192x128000x4096 512x256000x2048 262144x8000000x64 32x128000x4096", [1, 1, 32, 1]),
    *each(of.dropout, "75497472 6291456 196608 20000000", [1024, 2048]),
]

_HELD_OUT_TIMED = [
    *each(of.matmul, "3072x3072x3072 5120x5120x5120 6144x6144x6144 10240x10240x4096 8192x3584x3584", [WIDE], _ORDERS),
    *each(of.matmul, "4096x11008x4096 4096x4096x11008 12288x12288x768 2048x28672x8192 16384x4096x256", [WIDE], ["nt"]),
    *each(
        of.matmul, "32768x768x768 1536x6144x12288 7168x2048x7168 4096x5120x640", [TALL, SQUARE, (128, 192, 64)], _ORDERS
    ),
    *each(of.matmul, "192x192x192 384x384x384 768x768x768 1536x1536x1536 256x1024x4096", _TILES, _ORDERS),
    *each(
        of.matmul, "1280x1280x5120 2560x2560x640 768x3072x768 3072x768x3072 5120x3072x1536", _TILES, ["nt", "tn", "tt"]
    ),
    *each(of.matmul, "1x11008x4096 4x5120x13824 24x28672x8192 56x3584x3584 2x128256x2048", _THIN_TILES, order="nt"),
    *each(of.matmul, "12x6144x4096 40x7168x2048 32x1536x8960 64x18944x3584 16x2560x2560", _THIN_TILES, _ORDERS),
    *each(of.matmul, "96x5120x5120 192x14336x4096 384x4096x11008 160x3072x1024", [SMALL, SQUARE], ["nt", "nt", "nn"]),
    *each(of.matmul, "1200x1800x600 4100x4360x2008 777x5000x1320 2500x2500x2504 999x2047x515", [SQUARE, WIDE], _ORDERS),
    *each(
        of.matmul,
        "6144x6144x6144 3072x5120x2560 1024x7168x7168 1536x1536x3072",
        [(128, 128, 128)],
        ["nt"],
        [FLOAT8, tw.int8],
    ),
    *each(of.matmul, "3072x3072x3072 768x1536x2048 6144x2560x1024", [(128, 128, 32)], ["nt"], [tw.tfloat32]),
    *each(of.matmul, "5120x3072x4096 1536x1536x768", [WIDE, (64, 64, 16)], ["nt", "nn"], [tw.float16, tw.float32]),
    *hinted(
        each(of.matmul, "5120x5120x1536 6144x7168x768 10240x10240x5120 3072x4608x3072 1536x3072x1280", [WIDE, SQUARE]),
        *_HINTS,
    ),
    *hinted(each(of.matmul, "5120x7168x3072 3072x2560x5120 1536x768x3072", [WIDE, SQUARE, SMALL]), {"cluster": 2}),
    *each(of.linear_gelu, "6144x3072x768 3072x12288x3072 1000x5120x1280 256x3072x768", [WIDE, WIDE, SQUARE, SMALL]),
    *each(
        of.split_k, "256x768x24576 8x5120x13824 384x384x49152 64x2560x10240", [SQUARE, (16, 128, 128)], [8, 3, 12, 6]
    ),
    *each(
        of.swiglu, "4096x11008x4096 2048x5632x2048 512x8960x1536 32x14336x4096", [SQUARE, SQUARE, SQUARE, (64, 64, 64)]
    ),
    *each(of.batched, "12x1536x1536x1536 96x512x512x64 8x256x4096x1024 256x128x128x128", [WIDE, SQUARE]),
    # Attention.
    *each(of.attention, "2x24x24x3072x3072x128 1x24x24x4608x4608x128 24x20x20x384x384x128 1x12x12x768x768x128"),
    *each(of.attention, "3x28x4x1536x1536x128 1x16x2x12288x12288x128 4x16x16x6144x77x128 3x10x10x2500x900x128"),
    *each(of.attention, "8x20x20x1500x1500x64 64x12x12x197x197x64 2x10x10x6144x6144x64 16x16x16x577x577x64"),
    *each(of.attention, "1x16x8x3072x3072x256 6x8x8x768x768x256 2x16x16x3072x3072x96 2x16x16x1536x1536x192"),
    *each(of.attention, "2x40x40x3072x3072x128 1x28x4x12288x12288x128 12x24x8x768x768x128", causal=True),
    *each(of.attention, "1x64x8x6144x6144x128 1x8x1x24576x24576x128 48x8x8x320x320x128", causal=True),
    *each(of.attention, "1x12x2x1280x1280x128 3x28x4x768x6144x128 5x20x20x1900x1900x128", causal=True),
    *each(of.attention, "6x25x25x1536x1536x64 1x32x8x10240x10240x64 24x16x16x384x384x64 1x6x6x640x640x64", causal=True),
    *each(of.attention, "2x16x8x6144x6144x256 8x8x1x1280x1280x256 4x32x32x1536x1536x96", causal=True),
    *each(of.attention, "4x20x4x3072x3072x128 2x12x12x5120x5120x64", causal=True, dtype=tw.float16),
    *each(
        of.attention,
        "3x24x8x1536x1536x128 3x12x12x3072x3072x64 6x10x10x1280x1280x128",
        [(128, 64), (64, 128), (64, 64)],
    ),
    *each(of.attention, "48x4x4x7x3072x128 6x40x40x1x6144x128 2x8x8x4x24576x128", [(64, 128), (16, 128), (64, 64)]),
    *each(of.attention, "96x12x12x1x768x64 12x28x4x1x1536x128 24x8x8x2x2560x256", [(16, 64), (64, 128), (64, 64)]),
    *each(of.soft_cap, "2x32x16x3072x3072x128 6x12x12x768x768x128 3x20x20x1536x1536x64"),
    *each(of.window, "1x32x8x12288x12288x128 4x16x8x3072x3072x128 2x64x8x6144x6144x64", [4096, 1024, 128]),
    *each(of.window, "1x8x8x24576x24576x128 8x12x12x1536x1536x64", [512, 256]),
    *hinted(each(of.attention, "3x20x20x2560x2560x128", causal=True), {"persistent": False}),
    # Norms.
    *each(of.rms_norm, "24576x5120 6144x3584 12288x1536 384x7168 4x8192 98304x384 1536x12288 768x2560", _DTYPES),
    *each(of.rms_norm, "48x5120 10000x3000 49152x2304"),
    *each(of.softmax, "24576x3072 12288x768 3072x1536 96x6144 196608x197 768x24576 6000x1200 3000x2049", _DTYPES),
    *each(of.softmax, "20x1000 49152x1280"),
    *each(of.layer_norm, "24576x3072 12608x768 3072x1280 200x1600 3072x10240 49152x384 6144x5120 16x2560", _DTYPES),
    *each(of.layer_norm_backward, "24576x3072 12288x768 6144x5120 1536x1280 49152x1536", [264, 1320, 132, 396, 660]),
    *each(of.narrow_rms_norm, "786432x64 98304x128 6144x256 393216x96", [32, 8, 8, 16]),
    *each(of.looped_softmax, "768x151936 3072x50304 48x128256 12288x12288 4x262144", [4096, 2048, 8192, 1024]),
    *each(of.looped_rms_norm, "12288x7168 1536x53248 96x18432 24576x3072 3072x16384", [1024, 4096, 2048]),
    *each(of.gather_softmax, "24576x2560 1536x6144 6144x600 160x3072"),
    # Elementwise.
    *each(of.add, "1000 49152 393216 1572864 6291456 25165824 201326592 3000001 100000000", [1024], _DTYPES),
    *each(of.add, "50331648 12582912 786432 3145728", [256, 4096, 128, 16384]),
    *each(of.silu_mul, "6144x11008 1536x5632 4x18944 384x13824 3072x2900 12288x8960 48x28672", [1024, 2048, 512]),
    *each(of.transpose, "6144x6144 24576x3072 1536x768 384x192 5120x2560 2500x4099", [64, 64, 32], _DTYPES),
    *each(of.transpose, "12288x10240 98304x128 3072x3072", [128, 64, 16]),
    *each(of.cast, "100663296 786432 25165824", [tw.float32, tw.bfloat16], [tw.float16, tw.float32, FLOAT8]),
    *each(of.cast, "98304 50331648 6291456 12582912", [tw.float16, FLOAT8, tw.int8], [FLOAT8, tw.bfloat16, tw.float32]),
    *each(of.embedding, "12288x151936x3584 768x600000x768 393216x4000000x128 8x128256x8192", [1, 4, 16, 1]),
    *each(of.embedding, "49152x500000x1024", [2]),
    *each(of.bias_gelu, "12288x3072 1536x5120 24x12288 6144x20480 600x1000", [(1, 1024), (8, 256), (4, 512)]),
    *each(of.noise, "58720256 7340032 229376 30000000", [1024, 2048]),
]


def _matmul_space(shape, order):
    if shape[0] > 64:
        tiles = shapes(
            "128x256x64 256x128x64 128x192x64 128x128x64 128x128x128 128x64x64 64x256x64 64x128x64 64x64x128"
        )
        hints = [{}, {"num_stages": 3}, {"persistent": False}, {"cluster": 2}]
    else:
        tiles = shapes("32x32x256 32x64x128 32x128x128 32x256x64 64x32x128 64x64x64 64x64x256 64x128x128 64x256x64")
        hints = [{}, {"num_stages": 2}, {"num_stages": 3}]
    space = [of.matmul(shape, tile, order).hinted(**chosen) for tile in tiles for chosen in hints]
    return space + [of.matmul(shape, tile, order).hinted(block_band=rows) for tile in tiles[:4:3] for rows in (1, 32)]


def _attention_space(shape, causal):
    tiles = shapes("64x32 64x64 64x128 128x32 128x64 128x96 128x128 192x64" + " 192x128" * (shape[-1] <= 64))
    hints = [{}, {"num_stages": 2}, {"persistent": False}, {"cluster": 2}]
    return [of.attention(shape, tile, causal).hinted(**chosen) for tile in tiles for chosen in hints]


_FITTING_SPACES = [
    *each(_matmul_space, "4096x8192x4096 1024x2048x2048 16x8192x8192", ["nn", "nt", "nt"]),
    *each(_matmul_space, "2560x1536x3072 640x768x1024 8192x3072x256 3000x4200x1000 192x8192x4096", ["nn", "nt", "nt"]),
    *each(_attention_space, "4x16x16x2048x2048x128 8x8x8x1280x1280x64 12x16x16x384x384x128", [True, False]),
]
_HELD_OUT_SPACES = [
    *each(_matmul_space, "7168x7168x4096 3584x3584x3584 1792x1792x1792 896x896x896", _ORDERS),
    *each(_matmul_space, "14336x2560x384 320x6144x6144 2200x5000x1400 32x12288x5120", ["nt"]),
    *each(_attention_space, "2x20x20x3584x3584x128 2x28x4x5120x5120x128", [False, True]),
    *each(_attention_space, "6x14x14x1792x1792x64 20x12x12x640x640x128", [False, True]),
]

_FITTING_COUNTED = [
    *each(of.matmul, "2048x2048x2048 4096x4096x4096 8192x8192x8192 4096x14336x4096 6144x6144x24576", [WIDE], _ORDERS),
    *each(of.matmul, "64x8192x8192 4096x4096x16384 16384x16384x2048", [SQUARE], ["nt"]),
    *hinted(
        each(of.matmul, "8192x12288x4096 8192x8192x2048 12288x8192x4096 8192x4096x12288", [WIDE, SQUARE]),
        *({"block_band": 1}, {"block_band": 1}, {"block_band": 64}, {"persistent": False}),
    ),
]
#: The factors of the first five fit L2 together, and those of the last ten exceed it twice over.
_HELD_OUT_COUNTED = [
    *each(of.matmul, "640x640x640 1280x1280x1280 2304x2304x2304 2560x3584x1024 7680x7680x384", [SQUARE, WIDE], _ORDERS),
    *each(of.matmul, "3328x3328x3328 4608x4608x4608 32x10240x5120 256x12288x6144 1024x1024x24576", [SQUARE], _ORDERS),
    *each(of.matmul, "7680x7680x7680 9216x9216x9216 4096x18432x6144 20480x2048x8192 8192x8192x28672", [WIDE], _ORDERS),
    *each(of.matmul, "4608x4608x18432 12288x12288x3584", [SQUARE, TALL], ["nt"]),
    *hinted(
        each(of.matmul, "8704x8704x6144 9728x9728x4608 6656x6656x8192", [WIDE, SQUARE]),
        *({"block_band": 1}, {"block_band": 64}, {"persistent": False}),
    ),
]

FITTING = Suite(_FITTING_TIMED, _FITTING_COUNTED, _FITTING_SPACES)
HELD_OUT = Suite(_HELD_OUT_TIMED, _HELD_OUT_COUNTED, _HELD_OUT_SPACES)

#: The products that `tw.autotune` tunes from empty caches, and what it may choose among.
TUNED = [
    replace(case, configuration="tuned")
    for case in each(of.matmul, "5632x7680x3840 1408x2816x1408 48x9216x4608", [SQUARE], ["nn", "nt", "nt"])
]
TUNED_TILES = {"BM": [64, 128, 256], "BN": [64, 128, 256], "BK": [64, 128]}
