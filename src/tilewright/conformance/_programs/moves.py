"""Ops that move a tile's elements about."""

import math
from itertools import pairwise

from tilewright.conformance._programs.arrays import along
from tilewright.conformance._programs.builder import ANY, FLOATS, INTEGERS, NUMBERS, TILES, bits, listed, replaced


@TILES.rule(1.5)
def reshape(b, dtype, shape):
    size = math.prod(shape)
    rows = b.choice([n for n in range(1, min(size, 256) + 1) if size % n == 0])
    sources = [(size,), (rows, size // rows), shape[::-1], *(x.shape for x in b.values if math.prod(x.shape) == size)]
    return b.moved(f"{{}}.reshape({shape})", shape, b.tile(dtype, b.choice(sources)))


@TILES.rule(0.4)
def repack(b, dtype, shape):
    old, new = b.choice(INTEGERS), b.dtype(INTEGERS, dtype)
    count, spare = divmod(math.prod(shape) * bits(new), bits(old))
    if not spare and b.fits([count]):
        rows = shape[0] if shape and count % shape[0] == 0 else 1
        packed = f"tw.pack_to_bytes({b.tile(old, (rows, count // rows))})"
        return b.define(f"tw.unpack_from_bytes({packed}, tw.{new}).reshape({shape})", new, shape, ANY)


@TILES.rule(2)
def permute(b, dtype, shape):
    if len(shape) > 1:
        axes = (1, 0) if len(shape) == 2 else tuple(b.sample(range(len(shape)), len(shape)))
        x = b.tile(dtype, [shape[axes.index(axis)] for axis in range(len(shape))])
        return b.moved(f"{{}}.permute({axes})", shape, x)


@TILES.rule(1)
def broadcast(b, dtype, shape):
    return b.moved(f"tw.broadcast_to({{}}, {shape})", shape, b.tile(dtype, b.thinner(shape)))


def _part_index(b, parts):
    return listed([b.choice([b.randrange(n), f"{b.position()} % {n}"]) for n in parts])


@TILES.rule(1)
def extract(b, dtype, shape):
    parts = [b.choice([1, 2, 2, 3]) for _ in shape]
    source = [n * extent for n, extent in zip(parts, shape, strict=True)]
    if shape and b.fits(source):
        return b.moved(f"tw.extract({{}}, {_part_index(b, parts)}, {shape})", shape, b.tile(dtype, source))


@TILES.rule(0.7)
def insert(b, dtype, shape):
    if shape:
        parts = [b.choice([n for n in (1, 2, 3, 4, extent) if extent % n == 0]) for extent in shape]
        part = b.tile(dtype, [extent // n for n, extent in zip(parts, shape, strict=True)])
        return b.moved(f"tw.insert({{}}, {_part_index(b, parts)}, {{}})", shape, b.tile(dtype, shape), part)


@TILES.rule(1.5)
def subscript(b, dtype, shape):
    keys, source = [], []
    for extent in shape:
        step, start, spare = b.choice([1, 1, 1, 2, 3, -1]), *b.choices([0, 0, 0, extent, 8, 1], k=2)
        stop = start + extent * abs(step)
        keys.append(f"{start}:{stop}:{step}" if step > 0 else f"{stop - 1}:{start - 1 if start else ''}:-1")
        source.append(stop + spare)
    if not shape or b.chance(0.25):
        axis, extent = b.randint(0, len(shape)), b.choice([2, *b.extents])
        keys.insert(axis, b.choice([str(b.randrange(-extent, extent)), f"{b.position()} % {extent}"]))
        source.insert(axis, extent)
    if b.fits(source):
        return b.moved(f"{{}}[{', '.join(keys)}]", shape, b.tile(dtype, source))


@TILES.rule(1.2)
def cat(b, dtype, shape):
    if axes := [axis for axis, extent in enumerate(shape) if extent > 1]:
        extent = shape[axis := b.choice(axes)]
        cuts = b.choice([[extent // 2], [extent // 4, extent // 2], [b.randrange(extent), b.randrange(extent)]])
        ends = sorted({0, *cuts, extent})
        parts = [b.tile(dtype, replaced(shape, axis, stop - start)) for start, stop in pairwise(ends)]
        return b.moved(f"tw.cat({listed(['{}'] * len(parts))}, {axis})", shape, *parts)


@TILES.rule(1)
def take(b, dtype, shape):
    if not shape:
        return None
    axis = b.randrange(len(shape))
    length = b.choice([shape[axis], b.choice(b.extents)])
    if b.fits(source := replaced(shape, axis, length)):
        steps = along(f"tw.arange({shape[axis]}, dtype=tw.int32)", axis, len(shape))
        if b.chance(0.5):
            indices = b.tile(b.dtype(INTEGERS), replaced(b.thinner(shape) or shape, axis, shape[axis]))
        else:
            indices = steps + b.choice([" ^ 1", " ^ 8", " // 2", " - 1", " + 8", f" + {b.position()}", " * 5 % 16"])
        return b.moved(f"tw.take_along_axis({{}}, {indices}, {axis})", shape, b.tile(dtype, source))


@TILES.rule(0.5)
def sort(b, dtype, shape):
    if not shape:
        return None
    axis, flag = b.randrange(len(shape)), b.chance(0.5)
    source = replaced(shape, axis, shape[axis] * b.choice([1, 1, 2, 3]))
    if source[axis] > 128 or math.prod(source) > 4096:
        return None
    x, positions = b.tile(b.dtype(NUMBERS, dtype), source), b.chance(0.5)
    # Zeros are sorted by their signs, which depend on the order of a sum.
    keys = f"abs({x})" if positions and x.dtype in FLOATS else x
    text = f"tw.topk({keys}, {shape[axis]}, {axis}, largest={flag})[{int(positions)}]"
    if source == shape:
        text = f"tw.{'arg' * positions}sort({keys}, {axis}, descending={flag})"
    return b.define(text, "int32", shape, source[axis]) if positions else b.define(text, x.dtype, shape, x.bound, [x])
