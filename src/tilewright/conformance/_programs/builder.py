"""The state of a program that is being written, and the rule that keeps its results exact.

Every value is a whole number, and has a bound on its magnitude. A float's bound never passes the range in which its
dtype holds all whole numbers, so no order of summing and no fused multiply-add can change a result. Integers may wrap.
"""

import math
import random
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count

from tilewright.conformance._programs.harness import View
from tilewright.conformance._programs.program import Statement

ANY = math.inf
SIGNED = ("int8", "int16", "int32", "int64")
UNSIGNED = ("uint8", "uint16", "uint32", "uint64")
INTEGERS = SIGNED + UNSIGNED
FLOATS = ("float16", "bfloat16", "float32", "float64")
NUMBERS = INTEGERS + FLOATS
DTYPES = (*NUMBERS, "bool_", "float8_e4m3fn", "float8_e5m2")
#: Up to here a float dtype holds every whole number. float64 stops early, so that any float fits an int32.
EXACT = {"float16": 2048, "bfloat16": 256, "float32": 2**24, "float64": 2**24}
EXACT |= {"tfloat32": 2048, "float8_e4m3fn": 16, "float8_e5m2": 8}


def bits(dtype):
    return int(dtype.removeprefix("u").removeprefix("int"))


def largest(dtype):
    if dtype in INTEGERS:
        return 2 ** (bits(dtype) - (dtype in SIGNED)) - 1
    return EXACT.get(dtype, 1)


def exact(dtype):
    return EXACT.get(dtype, ANY)


def listed(items):
    return f"({', '.join(map(str, items))}{',' * (len(items) == 1)})"


def replaced(shape, axis, *extents):
    return (*shape[:axis], *extents, *shape[axis + 1 :])


@dataclass(eq=False)
class Value:
    name: str
    dtype: str
    shape: tuple[int, ...]
    bound: float

    def __str__(self):
        return self.name


class Rules(dict):
    """Ways to write something, with their weights. A rule gives None if it does not apply."""

    def rule(self, weight):
        def register(function):
            self[function] = weight
            return function

        return register


#: rule(builder, dtype, shape) gives a value of that shape, if it can of that dtype. Leaves end an expression.
LEAVES, TILES = Rules(), Rules()


class Builder(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.numbers = count()
        self.arguments, self.body = {}, []
        #: What is in scope: values, the counters of the loops around, and variables that may be assigned.
        self.values, self.counters, self.variables = [], [], []
        #: Arrays that blocks both write and read.
        self.scratch = []
        #: Arrays that have been read, by dtype, bound and tile shape.
        self.inputs = {}
        #: At most how often the current statement runs in a block, and how deep an expression may still grow.
        self.trips, self.depth = 1, 3
        self.fuel = self.randint(3, 14)
        #: How likely an array or a position is to be one that the fast paths accept.
        self.tidiness = self.choice([1, 0.95, 0.9, 0.7, 0.3])
        #: Whether products are as in tuned kernels, which the schedules that overlap them need.
        self.streamlined = False
        self.dtypes = self.sample(DTYPES, 2) + self.sample(["float32", "float16", "int32"], 2)
        self.extents, self.largest_tile = [1], 1
        #: A number below `works` that no other block has, nor another turn of a persistent block.
        self.work, self.works = "0", 1
        self.tastes = {}

    def chance(self, probability):
        return self.random() < probability

    def hinders(self, probability):
        """Whether to do something that may keep products from overlapping."""
        return self.chance(probability / 5 if self.streamlined else probability)

    def untidy(self):
        return not self.chance(self.tidiness)

    def apply(self, rules, *args):
        """Each program favours some rules and shuns others, which brings rare combinations together."""
        weights = [w * self.tastes.setdefault(rule, self.choice([0.1, 1, 1, 3])) for rule, w in rules.items()]
        while (result := self.choices(list(rules), weights)[0](self, *args)) is None:
            pass
        return result

    def name(self, stem):
        return f"{stem}_{next(self.numbers)}"

    def argument(self, stem, value):
        self.arguments[name := self.name(stem)] = value
        return name

    def say(self, text, **details):
        self.body.append(Statement(text, **details))
        return self.body[-1]

    def let(self, stem, text):
        """Names something that is not for general use, and that shrinking leaves as it is."""
        name = self.name(stem)
        self.say(f"{name} = {text}", defines=name, pure=True)
        return name

    def define(self, text, dtype, shape, bound, operands=(), stem="t"):
        assert bound <= exact(dtype), text
        bound = 1 if dtype == "bool_" else max(bound, 1) if bound <= largest(dtype) else ANY
        value = Value(self.name(stem), dtype, tuple(shape), bound)
        alike = [x for x in operands if (x.dtype, x.shape) == (dtype, value.shape) and x.bound <= bound]
        simpler = [f"{value} = {x}" for x in alike]
        self.say(f"{value} = {text}", defines=value.name, pure=True, simpler=simpler, type=(dtype, value.shape))
        self.values.append(value)
        return value

    def moved(self, text, shape, *tiles):
        """Defines a tile whose elements all come from `tiles`."""
        return self.define(text.format(*tiles), tiles[0].dtype, shape, max(x.bound for x in tiles), tiles)

    @contextmanager
    def inside(self, block, trips=1):
        saved = self.body, self.values, self.counters, self.variables, self.trips
        self.body, self.values, self.counters, self.variables = block, *map(list, saved[1:4])
        self.trips *= trips
        yield
        self.body, self.values, self.counters, self.variables, self.trips = saved

    def dtype(self, among=DTYPES, wanted=None):
        if wanted in among and self.chance(0.85):
            return wanted
        return self.choice([dtype for dtype in self.dtypes if dtype in among] or among)

    def shape(self):
        known = [value.shape for value in self.values if value.shape]
        if known and self.chance(0.6):
            return self.choice(known)
        while True:
            shape = tuple(self.choices(self.extents, k=self.choice([0, 1, 1, 2, 2, 2, 2, 2, 3, 4])))
            if self.fits(shape):
                return shape

    def thinner(self, shape):
        """A shape that broadcasts to this one."""
        return self.choice([shape, shape, (), tuple(self.choice([1, extent]) for extent in shape)])

    def fits(self, shape):
        return math.prod(shape) <= self.largest_tile

    def tile(self, dtype, shape, bound=ANY):
        """A value of this type: one that is in scope, or a new one."""
        known = [value for value in self.values if value.shape == tuple(shape)]
        if known and self.chance(0.35):
            return self.fit(self.choice(known[-6:]), dtype, bound)
        rules = TILES if self.fuel > 0 and self.chance(0.3 * self.depth) else LEAVES
        self.fuel -= rules is TILES
        self.depth -= 1
        value = self.apply(rules, dtype, tuple(shape))
        self.depth += 1
        return self.fit(value, dtype, bound)

    def fit(self, x, dtype, bound=ANY):
        """Converts `x`, and folds it into the bound if it might pass that."""
        bound = min(bound, exact(dtype))
        if x.dtype == dtype and x.bound <= bound:
            return x
        if dtype == "bool_":
            return self.define(f"{self.fit(x, self.dtype(NUMBERS, x.dtype))} > 0", dtype, x.shape, 1)
        may_be_negative = x.dtype not in (*UNSIGNED, "bool_")
        wraps = dtype in INTEGERS and (x.bound > largest(dtype) or (dtype in UNSIGNED and may_be_negative))
        text, after = x.name, ANY if wraps else x.bound
        if after > bound:
            after = min(int(bound), self.choice([2, 3, 6]))
            if x.dtype in FLOATS and dtype in EXACT and self.chance(0.2):
                text = f"tw.minimum(tw.maximum({x}, -{after}), {after})"
            else:
                fold = f"{after + 1}" if dtype in UNSIGNED else f"{2 * after + 1} - {after}"
                text = f"({x}.astype(tw.int32) % {fold})"
        elif wraps and x.dtype in EXACT:
            text = f"{x}.astype(tw.int32)"
        return self.define(f"{text}.astype(tw.{dtype})", dtype, x.shape, after, [x])

    def position(self, bound=6):
        """A small int32 scalar, seldom negative. Inside a loop it is most often the counter."""
        known = [x for x in self.values if (x.dtype, x.shape) == ("int32", ()) and x.name[0] != "t"]
        if self.counters and self.chance(0.6):
            x = self.choice([*self.counters, self.counters[-1]])
        elif self.untidy() and self.chance(0.2) and self.depth > 0:
            x = self.tile("int32", (), bound)
        elif self.chance(0.08):
            table = self.argument("table", View("int32", (8,), (1,), 0, 3, self.randrange(1000)))
            x = self.define(f"tw.load({table}, ({self.position()},), ())", "int32", (), 3, stem="p")
        elif self.chance(0.15):
            number = self.randint(0, min(bound, 3))
            x = Value(self.argument("n", number), "int32", (), max(number, 1))
        elif self.chance(0.1):
            other = self.position(3)
            form = self.choice(["{} + {}", "{} + {}", "{} - {}", "max({}, {})", "min({}, {})", "{} // 2 + {}"])
            x = self.choice(known)
            x = self.define(form.format(x, other), "int32", (), x.bound + other.bound, stem="p")
        else:
            x = self.choice(known)
        return self._at_most(x, bound)

    def _at_most(self, x, bound):
        return x if x.bound <= bound else self.define(f"{x} % {bound + 1}", "int32", (), bound, stem="p")

    def index(self, most=5):
        """A position that may pass `most`, and about how many tiles an array needs for it."""
        x = self.position(6)
        x = x if x in self.counters and most > 1 else self._at_most(x, most)
        return x, min(int(x.bound), most) + 1

    def condition(self):
        if self.chance(0.1):
            return self.tile("bool_", ())
        x, y = self.position(), self.position()
        test = f"{x} {self.choice(['>=', '>=', '>=', '<', '<=', '!='])} {self.randint(1, 2) if x is y else y}"
        test = f"{x} % 2 == 0" if self.chance(0.15) else test
        return f"{test} {self.choice(['and', 'or'])} {self.condition()}" if self.chance(0.15) else test
