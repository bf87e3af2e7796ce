"""Arrays, and positions, indices and masks for them."""

import math

from tilewright.conformance._programs.builder import INTEGERS, LEAVES, UNSIGNED
from tilewright.conformance._programs.harness import View


def view(b, dtype, shape, bound, written, unit_axis):
    """An array of about this shape."""
    shape, unit_axis = list(shape), unit_axis % len(shape)
    for axis, extent in enumerate(shape):
        if extent > 4 and b.chance(0.4):
            step = 1 if axis != unit_axis or b.untidy() else 16
            shape[axis] -= b.randint(0, min(extent // 3, 70)) // step * step
    if b.untidy() and b.chance(0.02):
        shape[b.randrange(len(shape))] = 0
    axes = [unit_axis, *(axis for axis in reversed(range(len(shape))) if axis != unit_axis)]
    if b.untidy() and b.chance(0.3):
        b.shuffle(axes)
    strides, pitch = [0] * len(shape), b.choice([1, 1, 1, 1, 2, 3]) if b.untidy() else 1
    for axis in axes:
        strides[axis] = pitch * (b.choice([1] * 8 + [-1, -1, 1 if written else 0]) if b.untidy() else 1)
        pitch *= max(shape[axis], 1)
        pitch += b.choice([0, 0, 1, 4]) if b.untidy() else -pitch % 16
    low, skew = 0 if dtype in (*UNSIGNED, "bool_") else -bound, b.choice([0, 1, 2, 4]) if b.untidy() else 0
    return View(dtype.rstrip("_"), tuple(shape), tuple(strides), low, bound, b.randrange(1000), skew, written)


def array(b, dtype, shape, bound, written=False, unit_axis=-1):
    return b.argument("out" if written else "x", view(b, dtype, shape, bound, written, unit_axis))


def source(b, dtype, shape, bound, tile, unit_axis=-1):
    """An array to read: an argument, an item of a list, or one that is chosen at run time; perhaps sliced."""
    if b.hinders(0.08):
        views = [view(b, dtype, shape, bound, False, unit_axis) for _ in range(b.randint(1, 3))]
        name = b.let("item", f"{b.argument('xs', views)}[{b.position()} % {len(views)}]")
    elif b.hinders(0.04):
        name = b.argument("wide", view(b, dtype, shape, bound, False, unit_axis))
    elif b.hinders(0.04):
        first, second = (array(b, dtype, shape, bound, False, unit_axis) for _ in range(2))
        name = b.let("either", f"{first} if {b.condition()} else {second}")
    else:
        if (key := (dtype, bound, *tile)) not in b.inputs or b.chance(0.3):
            b.inputs[key] = array(b, dtype, shape, bound, False, unit_axis)
        name = b.inputs[key]
    while b.hinders(0.22):
        axis = b.randrange(len(shape))
        start, _ = offset(b, b.choice([tile[axis], 16, 8, 3]), 1)
        stop = f"{shape[axis]} - {b.position()} * {b.choice([1, 5, 16])}"
        stop = b.choice([stop, b.argument("n", b.randint(shape[axis] // 2, shape[axis] + 2))])
        name = b.let("view", f"{name}.slice({axis}, {start}, {stop})")
    return name


def offset(b, extent, bound=3):
    """The text of a position in elements, and about the most that it can be."""
    x, tiles = b.index(bound)
    shift = b.choice([" + 1", " - 3", " + 4", " + 8", f" + {b.position()}"]) if b.untidy() or b.hinders(0.1) else ""
    if b.chance(0.05):
        shift += f" + tw.assume_divisible_by({b.argument('n', b.choice([0, 16, 32]))}, {b.choice([4, 16])})"
    elif b.hinders(0.04):
        shift += f" + {b.argument('n', b.choice([2**31 - 1, 2**31 - 20, 2**31 - 256, -(2**31), 5 - 2**31]))}"
    return f"{x} * {extent}{shift}", (tiles - 1) * extent


def along(text, axis, rank):
    return text if rank == 1 else f"{text}[{', '.join(':' if a == axis else 'None' for a in range(rank))}]"


def index_vector(b, extent, distinct):
    """The text of a vector of indices, and about the length of the axis that they need."""
    (start, most), steps = offset(b, extent, 2), f"tw.arange({extent}, dtype=tw.{b.choice(['int32'] * 5 + ['int64'])})"
    text, reach = f"{start} + {steps}", most + extent
    if b.chance(0.35):
        forms = [f"{start} + {steps} * 2", f"{start} + {extent - 1} - {steps}", f"({text}) % {reach}"]
        forms += [f"tw.where({text} < {b.argument('n', b.randint(reach // 2, reach))}, {text}, -1)"]
        if not distinct:
            forms += [f"({text}) // {b.choice([2, 8])}", f"({text}) % {b.choice([4, 8, 12])}"]
            forms += [f"tw.minimum({text}, {reach - 3})", f"({text}).astype(tw.{b.choice(INTEGERS)})"]
            forms += [f"{b.tile('int32', (extent,))} % {reach + 2} - 1"] if b.depth > 0 else []
        text = b.choice(forms)
    return b.let("at", text), reach


@LEAVES.rule(1)
def mask(b, dtype, shape):
    """Compares ranges, as the masks of edges and of causal attention do."""
    if not shape or (dtype != "bool_" and b.chance(0.7)):
        return None

    def side(axis):
        start, most = offset(b, shape[axis], 5)
        return along(f"({start} + tw.arange({shape[axis]}, dtype=tw.int32))", axis, len(shape)), most + shape[axis]

    def test():
        axes = b.sample(range(len(shape)), min(len(shape), b.randint(1, 2)))
        left, reach = side(axes[0])
        if len(axes) == 2:
            return f"({left} {b.choice(['<', '<=', '>', '>='])} {side(axes[1])[0]})"
        limit = b.randint(reach // 3, reach)
        limit = b.choice([limit, limit // 16 * 16, b.argument("n", limit), b.argument("n", limit)])
        return f"({left} {b.choice(['<', '<', '<', '<=', '>='])} {limit})"

    text = b.choice(["{}", "{}", "{}", "{} & {}", "{} & {}", "{} | {}", "~{}"])
    text = text.format(*(test() for _ in range(text.count("{}"))))
    return b.define(f"tw.broadcast_to({text}, {shape})", "bool_", shape, 1)


def some_mask(b, shape):
    return (not b.hinders(0.2) and mask(b, "bool_", shape)) or b.tile("bool_", shape)


def mask_option(b, shape):
    return f", mask={some_mask(b, shape)}" if b.chance(0.5) else ""


def index_tiles(b, shape, distinct):
    """Indices that broadcast to `shape`, and the shape of an array for them: of the same rank, or flat."""
    if not shape:
        return [str(b.position())], [6]
    vectors, reach = zip(*(index_vector(b, extent, distinct) for extent in shape), strict=True)
    indices = [along(vector, axis, len(shape)) for axis, vector in enumerate(vectors)]
    if len(shape) == 2 and not distinct and b.chance(0.3):
        pitch = b.choice([reach[1], b.argument("n", reach[1] + b.untidy())])
        return [f"{indices[0]}.astype(tw.int32) * {pitch} + {indices[1]}.astype(tw.int32)"], [math.prod(reach)]
    return indices, list(reach)
