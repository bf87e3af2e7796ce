"""Writes a whole program from a seed: its grid, its control flow and its variables."""

import math
from dataclasses import dataclass

from tilewright.conformance._programs import moves  # noqa: F401 (it registers its rules)
from tilewright.conformance._programs.builder import ANY, NUMBERS, UNSIGNED, Builder, Rules, Value, exact
from tilewright.conformance._programs.memory import WRITES, load, overwrite
from tilewright.conformance._programs.products import accumulator_dtype, accumulator_room, factors
from tilewright.conformance._programs.program import Program

#: rule(builder, nesting) writes some statements.
STATEMENTS = Rules()
_HINTS = {"occupancy": [1, 2, 4], "num_ctas": [2], "num_worker_warps": [4, 8], "opt_level": [1, 2]}
_HINTS |= {"num_stages": [1, 2, 3, 5], "num_warp_groups": [1, 2, 3], "cluster": [2]}


@dataclass
class Variable:
    """Its value's bound must hold before the statements that add to it are written, so they draw on a budget."""

    value: Value
    spent: float
    #: `Builder.trips` where it was declared.
    trips: int
    is_accumulator: bool

    def room(self, b):
        return ANY if self.value.bound == ANY else (self.value.bound - self.spent) * self.trips / b.trips

    def spend(self, b, bound):
        self.spent += bound * b.trips // self.trips if bound < ANY else ANY


def _declare(b, dtype, shape, is_accumulator=False):
    start = f"tw.zeros({shape}, tw.{dtype})" if b.chance(0.6) else b.tile(dtype, shape, 6)
    bound = accumulator_room(b, dtype) if is_accumulator else exact(dtype)
    value = Value(b.let("v", start), dtype, shape, bound)
    b.values.append(value)
    b.variables.append(Variable(value, 6, b.trips, is_accumulator))
    return b.variables[-1]


def _kept(b, variable):
    """The text of a variable's old value, perhaps changed in a way that leaves its bound alone."""
    x = variable.value
    if x.dtype in UNSIGNED or b.chance(0.7):
        return x.name
    rows = (*x.shape[:-1], 1) if x.shape else ()
    return f"{x} * {b.tile(x.dtype, rows, 1)}"


@STATEMENTS.rule(5)
def update(b, nesting, variable=None):
    if not b.variables:
        return None
    variable = variable or b.choice(b.variables)
    x, room = variable.value, variable.room(b)
    if variable.is_accumulator and (found := factors(b, x.dtype, x.shape, min(room, x.bound) * 0.6)):
        if x.bound > 2**12 and "float8" in found[0].dtype:
            return None
        variable.spend(b, found[2])
        return b.say(f"{x} = tw.mma({found[0]}, {found[1]}, {_kept(b, variable)})")
    if room < 2:
        return None
    matrices = [y for y in b.values if len(y.shape) == 2 and x.shape in (y.shape[:1], (y.shape[0], 1))]
    if matrices and x.dtype in ("float32", "int32") and room > 2**12 and b.chance(0.6):
        y = b.choice(matrices)
        y = b.fit(y, x.dtype, room / 2 / y.shape[1])
        y = b.define(f"tw.sum({y}, 1, keepdims={len(x.shape) == 2})", x.dtype, x.shape, y.bound * y.shape[1])
    else:
        y = b.tile(x.dtype, x.shape, room / 2)
    variable.spend(b, y.bound)
    return b.say(f"{x} = " + b.choice(["{} + {}"] * 3 + ["tw.maximum({}, {})", "{1}"]).format(_kept(b, variable), y))


@STATEMENTS.rule(0.6)
def swap(b, nesting):
    """Two variables of their own, since they share one bound."""
    if nesting < 2:
        dtype, shape = b.dtype(NUMBERS), b.shape()
        x, y = (Value(b.let("v", b.tile(dtype, shape, 6)), dtype, shape, 6) for _ in range(2))
        b.values += [x, y]
        for _ in _loop(b):
            new = b.tile(dtype, shape, 6) if b.chance(0.6) else x
            b.say(f"{x}, {y} = {y}, {new}{'.T' * (len(shape) == 2 and shape[0] == shape[1] and b.chance(0.5))}")
        return b.apply(WRITES, x)


def rotate(b, rows, columns):
    """Pipelines a product by hand: a factor is loaded a step early, or two accumulators trade places."""
    depth = b.choice([16, 32, 64])
    early = Value(b.let("v", load(b, "float16", (rows, depth))), "float16", (rows, depth), 3)
    zeros = f"tw.zeros({rows, columns}, tw.float32)"
    x, y = (Value(b.let("v", zeros), "float32", (rows, columns), 2**14) for _ in range(2))
    for _ in _loop(b):
        late, ahead = load(b, "float16", (depth, columns)), load(b, "float16", early.shape)
        product = f"tw.mma({b.choice([early, ahead])}, {late}, {b.choice([x, y])})"
        b.say(f"{x}, {y} = " + b.choice([f"{y}, {product}", f"{product}, {x}", f"{product}, tw.maximum({x}, {y})"]))
        b.say(f"{early} = {ahead}")
    b.apply(WRITES, x)
    b.apply(WRITES, y)


@STATEMENTS.rule(2)
def write(b, nesting):
    x = b.tile(b.dtype(), b.shape())
    return (b.chance(0.3) and overwrite(b, x)) or b.apply(WRITES, x)


@STATEMENTS.rule(1)
def leave(b, nesting):
    if b.counters or b.chance(0.2):
        with b.inside(_open(b, f"if {b.condition()}:").body):
            return b.say(b.choice(["break", "continue"] * 3 * bool(b.counters) + ["return"]))


def _open(b, header, **details):
    return b.say(header, body=[], **details)


def _loop(b):
    """Yields once, inside a new loop."""
    last, name = b.position(4), b.name("i")
    start = b.position(2) if b.chance(0.25) else 0
    stop = b.choice([f"{last} + 1", f"{last} + 2", last, b.randint(1, 5), b.argument("n", b.randint(0, 6))])
    step = b.choice([1, 1, 1, 1, 2, f"abs({b.position(2)}) + 1"])
    counter = Value(name, "int32", (), 6)
    if not b.counters and b.chance(0.12):  # long enough to go round the deepest ring
        stop, counter.bound = b.argument("n", b.randint(9, 14)), 14
    cursor = b.chance(0.2) and Value(b.let("cursor", "tw.int32(-1)"), "int32", (), counter.bound + 3)
    if is_while := b.chance(0.2):
        b.say(f"{name} = {start} - 1", defines=name, pure=True)
        loop = _open(b, f"while {name} + 1 < {stop}:")
    else:
        bounds = f"{stop} - 1, {start} - 1, -({step})" if b.chance(0.2) else f"{start}, {stop}, {step}"
        loop = _open(b, f"for {name} in range({bounds}):", defines=name, simpler=[f"for {name} in range(2):"])
    with b.inside(loop.body, trips=counter.bound + 3):
        if is_while:
            b.say(f"{name} += 1", vital=True)
        if cursor:
            b.say(f"{cursor} += 1")
            b.counters.append(cursor)
        b.counters.append(counter)
        yield


def _branches(b):
    """Yields inside each arm of a new `if`."""
    branch = _open(b, f"if {b.condition()}:")
    for arm in [branch.body, branch.orelse][: b.choice([1, 1, 2])]:
        with b.inside(arm):
            yield


def _fill(b, nesting, variables):
    """A block that assigns each of `variables`, among other statements."""
    extra = b.fuel > 0 and b.hinders(0.4)
    steps = [*variables, *variables[: b.chance(0.15)], *[None] * extra]
    for variable in b.sample(steps, len(steps)):
        b.fuel -= 1
        if variable is None:
            b.apply(STATEMENTS, nesting)
        elif nesting < 3 and b.hinders(0.3):
            for _ in _branches(b) if b.chance(0.7) else _loop(b):
                _fill(b, nesting + 1, [variable])
        else:
            update(b, nesting, variable)


@STATEMENTS.rule(2)
def region(b, nesting, shape=None):
    """Declares variables, works on them in a loop or a branch, and writes them out."""
    if nesting > 1:
        return None
    accumulators = b.choice([1, 1, 1, 1, 2]) if shape else 0
    variables = [_declare(b, accumulator_dtype(b), shape, is_accumulator=True) for _ in range(accumulators)]
    for _ in range(b.choice([0, 0, 0, 0, 1, 1, 2] if shape else [1, 1, 2])):
        rows = shape and b.choice([shape[:-1], (*shape[:-1], 1), None])
        variables.append(_declare(b, b.dtype(NUMBERS, "float32" if rows else None), rows or b.shape()))
    if shape and b.chance(0.4):
        b.tile("float16", (*shape[:-1], b.choice([32, 64])))
    for _ in _loop(b) if b.chance(0.85) else _branches(b):
        _fill(b, nesting + 1, variables)
    for variable in variables:
        b.variables.remove(variable)
        x = variable.value
        x.bound = x.bound if x.bound == ANY else variable.spent
        b.apply(WRITES, b.tile(b.dtype(), x.shape) if b.chance(0.15) else x)
    return variables


def _number_the_work(b, grid, persistent):
    """Sets `b.work`. Gives the block that the kernel's work goes in."""
    linear = "tw.bid(0)"
    for axis in range(1, len(grid)):
        linear = f"({linear}) * tw.num_blocks({axis}) + tw.bid({axis})"
    b.works, body = math.prod(grid), b.body
    if persistent:
        stride, b.works, name = b.works, b.works + b.randint(0, 5), b.name("work")
        stride = "tw.num_blocks(0)" if len(grid) == 1 else stride
        body = _open(b, f"for {name} in range({linear}, {b.argument('n', b.works)}, {stride}):", defines=name).body
        linear = name
    with b.inside(body):
        if b.works % 2 == 0 and b.chance(0.3):
            linear = f"({linear}) % 2 * {b.works // 2} + ({linear}) // 2"
        b.work = b.let("work", linear)
    return body


def _choose_sizes(b):
    """Gives the shape of the main accumulator, unless the program is not built around products."""
    if b.chance(0.38):
        b.extents = b.choices([1, 2, 4, 8, 16, 32, 64, 128, 256, 1024, 3, 5, 7, 12, 24, 33, 96, 100], k=3)
        b.largest_tile = b.choice([4096, 4096, 4096, 16384])
        return None
    if b.chance(0.2):
        b.extents, b.largest_tile = [*b.choices([8, 16, 16, 32, 48, 5, 20], k=3), 2], 4096
        return (*[b.randint(1, 3)] * b.chance(0.3), *b.extents[:2])
    shape = b.choice([64, 64, 128, 128, 192, 256]), b.choice([16, 32, 64, 64, 128, 24, 48, 80])
    if b.chance(0.45):
        b.streamlined, b.tidiness, b.fuel = True, 1, 7
        shape = b.choice([64, 128, 128, 128, 192]), shape[1]
    if b.chance(0.15):  # too much for one block of the hardware
        shape = b.choice([(256, 256), (384, 128), (2, 64, 64), (3, 32, 32), (4, 64, 32), (2, 128, 64)])
    b.extents, b.largest_tile = [*shape, 16, 32, 64], max(math.prod(shape), 16384)
    return shape


def generate(seed, crowded=False):
    """If `crowded`, some programs have more blocks than a GPU holds at once."""
    b = Builder(seed)
    shape = _choose_sizes(b)
    grid = b.choice([(1,), (2,), (3,), (5,), (2, 2), (3, 2), (1, 3), (2, 1, 2)])
    if b.chance(0.04) and crowded and b.largest_tile <= 16384:
        # A short program, since the interpreter runs the blocks one by one.
        grid, b.fuel = b.choice([(290,), (19, 15), (6, 7, 7)]), 2
    with b.inside(_number_the_work(b, grid, persistent=b.chance(0.2))):
        b.trips = b.works
        b.values.append(Value(b.work, "int32", (), max(b.works - 1, 1)))
        for axis, extent in enumerate(grid):
            b.define(f"tw.bid({axis})", "int32", (), extent - 1, stem="p")
        if b.chance(0.15):
            write(b, 0)
        if shape and b.chance(0.12):
            rotate(b, *shape[-2:])
        elif shape or b.chance(0.6):
            region(b, 0, shape)
        else:
            write(b, 0)
        while b.fuel > 6:
            b.fuel -= 3
            b.apply(STATEMENTS, 0)
    hints = {name: b.choice(values) for name, values in _HINTS.items() if b.chance(0.08)}
    return Program(seed, grid, hints, b.arguments, b.body).tidied()
