"""Elementwise ops, reductions and scans."""

import math

from tilewright.conformance._programs.arrays import along, some_mask
from tilewright.conformance._programs.builder import (
    ANY,
    FLOATS,
    INTEGERS,
    LEAVES,
    NUMBERS,
    SIGNED,
    TILES,
    UNSIGNED,
    bits,
    exact,
    replaced,
)

_FUNCTIONS = {"exp2": math.exp2} | {name: getattr(math, name) for name in ["exp", "log", "log2", "sqrt", "tanh", "sin"]}
_FUNCTIONS |= {name: getattr(math, name) for name in ["cos", "erf", "log1p", "sinh"]}


@LEAVES.rule(0.7)
def constant(b, dtype, shape):
    dtype = b.dtype(NUMBERS, dtype)
    if shape and b.chance(0.5):
        axis = b.randrange(len(shape))
        steps = along(f"tw.arange({shape[axis]}, dtype=tw.int32)", axis, len(shape))
        return b.define(f"tw.broadcast_to({steps}, {shape})", "int32", shape, shape[axis])
    fill = b.choice([0, 1, 2, f"abs({b.position(2)})"])
    return b.define(f"tw.full({shape}, {fill}, tw.{dtype})", dtype, shape, 2)


@TILES.rule(5)
def arithmetic(b, dtype, shape):
    dtype = b.dtype(NUMBERS, dtype)
    form = b.choice(["{} + {}", "{} + {}", "{} - {}", "{} * {}", "tw.maximum({}, {})", "tw.minimum({}, {})"])
    form = b.choice([form, form, form, "{0} * {1} + {0}", "abs({}) - {}"])
    most = exact(dtype) ** 0.5 - 1 if "*" in form else exact(dtype) / 2
    x, y = b.sample([b.tile(dtype, shape, most), b.tile(dtype, b.thinner(shape), most)], 2)
    bound = x.bound * (y.bound + 1) if "*" in form else x.bound + y.bound
    return b.define(form.format(x, y), dtype, shape, ANY if dtype in UNSIGNED else bound, [x, y])


@TILES.rule(1.5)
def integer_arithmetic(b, dtype, shape):
    dtype = b.dtype(INTEGERS, dtype)
    forms = ["{} // {}", "{} % {}", "{} & {}", "{} | {}", "~{} ^ {}", "{} << {}", "{} >> {}", "tw.cdiv({}, {})"]
    forms += ["tw.mulhi({}, {})", "{} ** ({} & 7)"]
    x = b.tile(dtype, shape)
    y = b.tile(dtype, b.thinner(shape)) if b.chance(0.6) else b.choice([1, 2, 3, 4, 7, 16])
    if b.chance(0.15):
        other = f"{'u' * (dtype in SIGNED)}int{bits(dtype)}"
        return b.define(f"tw.bitcast({x}, tw.{other})", other, shape, ANY)
    return b.define(b.choice(forms).format(x, y), dtype, shape, ANY, [x])


@TILES.rule(1)
def function(b, dtype, shape):
    return inexact(b, b.tile("float32", shape, 3))


def inexact(b, x):
    """An inexact function of 1 to 4, rounded at points that are far from all four results."""
    name = b.choice(["exp2", "exp2", *_FUNCTIONS])
    results = [_FUNCTIONS[name](n) * 2 for n in range(1, 5)]
    shift = max((n / 16 for n in range(16)), key=lambda s: min(abs(r + s - round(r + s)) for r in results))
    text = f"tw.floor(tw.{name}(abs({x}) + 1) * 2 + {shift})"
    return b.define(text, "float32", x.shape, int(max(map(abs, results))) + 2, [x])


@TILES.rule(3)
def select(b, dtype, shape):
    dtype = b.dtype(NUMBERS, dtype)
    condition, x = some_mask(b, shape), b.tile(dtype, shape)
    if b.chance(0.6):
        fill = 0 if dtype in UNSIGNED else b.choice([0, -1])
        return b.define(f"tw.where({condition}, {x}, {fill})", dtype, shape, x.bound, [x])
    y = b.tile(dtype, b.thinner(shape))
    return b.define(f"tw.where({condition}, {x}, {y})", dtype, shape, max(x.bound, y.bound), [x, y])


@TILES.rule(1)
def comparison(b, dtype, shape):
    dtype = b.dtype((*NUMBERS, "bool_"), dtype)
    operator = b.choice(["&", "|", "^", "=="] if dtype == "bool_" else ["<", "<=", "==", "!=", ">"])
    return b.define(f"{b.tile(dtype, shape)} {operator} {b.tile(dtype, b.thinner(shape))}", "bool_", shape, 1)


def _folded(b, dtype, shape, names, length):
    """A fold's name, an operand for it, and the bound of its result."""
    name, dtype = b.choice(names), b.dtype(NUMBERS, dtype)
    if name.endswith("sum"):
        dtype = dtype if exact(dtype) >= length else "float32"
        x = b.tile(dtype, shape, exact(dtype) / length)
        return name, x, x.bound * length
    if name.endswith("prod"):
        x = b.tile(dtype, shape, 1 if dtype in FLOATS else ANY)
        return name, x, 1 if dtype in FLOATS else ANY
    x = b.tile(dtype, shape)
    return name, x, x.bound


@TILES.rule(3)
def reduction(b, dtype, shape):
    keep = 1 in shape and b.chance(0.8)
    axis = shape.index(1) if keep else b.randint(0, len(shape))
    known = [x.shape for x in b.values if x.shape[axis:] and replaced(x.shape, axis, *[1] * keep) == shape]
    length = b.choice(known)[axis] if known else b.choice(b.extents)
    source = (*shape[:axis], length, *shape[axis + keep :])
    if not shape and b.chance(0.5):
        source, axis = b.shape() or source, None
        length = math.prod(source)
    if not b.fits(source):
        return None
    name, x, bound = _folded(b, dtype, source, ["sum"] * 4 + ["max", "max", "min", "prod", "argmax", "argmin"], length)
    dtype, bound = ("int32", length) if name.startswith("arg") else (x.dtype, bound)
    return b.define(f"tw.{name}({x}, {axis}, keepdims={keep})", dtype, shape, bound)


@TILES.rule(1.5)
def normalised(b, dtype, shape):
    """A tile less a fold of itself, as in a softmax."""
    if shape:
        axis, x = b.choice([-1, -1, b.randrange(len(shape))]), b.tile("float32", shape, 2**23 // max(shape))
        text = f"{x} - tw.{b.choice(['max', 'sum'])}({x}, {axis}, keepdims=True)"
        return b.define(text, "float32", shape, x.bound * (shape[axis] + 1), [x])


@TILES.rule(0.8)
def generic_fold(b, dtype, shape):
    """Keeps the last element that is not zero, which is associative and not commutative."""
    last, dtype = "lambda a, b: tw.where(b != 0, b, a), 0", b.dtype(NUMBERS, dtype)
    if shape and b.chance(0.5):
        options = f"{b.randrange(len(shape))}, {last}, reverse={b.chance(0.3)}"
        return b.moved(f"tw.scan({{}}, {options})", shape, b.tile(dtype, shape))
    axis = b.randint(0, len(shape))
    if b.fits(source := (*shape[:axis], b.choice(b.extents), *shape[axis:])):
        return b.moved(f"tw.reduce({{}}, {axis}, {last})", shape, b.tile(dtype, source))


@TILES.rule(1)
def scan(b, dtype, shape):
    if shape:
        axis = b.randrange(len(shape))
        name, x, bound = _folded(b, dtype, shape, ["cumsum"] * 3 + ["cumprod"], shape[axis])
        return b.define(f"tw.{name}({x}, {axis}, reverse={b.chance(0.3)})", x.dtype, shape, bound, [x])
