"""What each op of the placed IR asks of a processor's units, for a whole block."""

import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from tilewright._analysis.arithmetic import Instructions, instructions
from tilewright._analysis.behaviour import Behaviour
from tilewright._analysis.devices import Profile
from tilewright._analysis.transfers import Requests, Transfer, layout_of_access
from tilewright._backends.gpu.layouts.banks import access_cycles, fewest_cycles, matrix_rows, run_length
from tilewright._backends.gpu.layouts.layout import Layout
from tilewright._backends.gpu.place.mover import MOST_REGISTERS
from tilewright._backends.gpu.placed import InRegisters, InShared, layout_of
from tilewright._backends.gpu.plan import Plan
from tilewright._backends.gpu.products.matrix import MatrixChoice
from tilewright._errors import TileUnsupportedFeatureError
from tilewright._ir import VECTOR_BYTES, Block, Op, Value, dtypes

#: For an access, with its address and its guard; and for a ring's barrier, or a loop's step.
_ACCESS_INSTRUCTIONS, _BOOKKEEPING_INSTRUCTIONS = 4, 6
#: What `mma.sync` reaches of a device's rate, by the most float16 flops in a cycle: all of it, unless the device has an
#: asynchronous instruction too. The last is a guess, that Blackwell's is no faster than an A100's.
_SYNCHRONOUS_SHARES = ((2048, 1.0), (4096, 0.65), (math.inf, 0.25))
SCHEDULERS = 4


@dataclass(frozen=True)
class Cost:
    """Cycles of each unit; and those in which a warp only waits."""

    tensor: float = 0
    alu: float = 0
    special: float = 0
    shared: float = 0
    latency: float = 0

    def __add__(self, other: "Cost") -> "Cost":
        return self if other is FREE else Cost(*map(operator.add, vars(self).values(), vars(other).values()))

    def __mul__(self, factor: float) -> "Cost":
        return self if factor == 1 or self is FREE else Cost(*(cycles * factor for cycles in vars(self).values()))


FREE = Cost()


@dataclass
class Costs:
    plan: Plan
    profile: Profile
    how: Behaviour
    #: For each access that threads make.
    requests: dict[Op, Requests]
    #: How many times longer than it should an op's access to shared memory takes, where that is over 1.
    conflicts: dict[Op, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.warps = self.plan.consumer_threads // self.plan.target.lanes
        users: dict[Value, list[Op]] = {}
        for op in self.plan.consumer.body.walk():
            for operand in op.operands:
                users.setdefault(operand, []).append(op)
        self._fused = {value for value, ops in users.items() if _is_float(value.op, "mul") and _are_sums(ops)}
        for value, ops in users.items():  # one instruction does any logic of three words
            if value.op and len(ops) == 1 and _is_logic(value.op) and _is_logic(ops[0]):
                self._fused |= {value} if self._fused.isdisjoint(value.op.operands) else set()
        tiles = (tile for tile in users if not tile.made_by("constant", "broadcast"))
        self._oversized = {tile: count for tile in tiles if (count := _count(tile)) > MOST_REGISTERS}
        self._known: dict[Op, Cost] = {}
        #: The loads that ptxas spreads between their uses, if it is free to save registers.
        self.piecemeal = set[Op]() if self.plan.resident_blocks else _only_mapped(self.plan.consumer.body)

    def round_trips(self, transfer: Transfer) -> float:
        """How much of what a thread can have on its way this takes. A loader waits only for what it cannot copy."""
        load = transfer.op
        if load.kind == "fill" and load.attrs["stream"].is_loose and transfer.has_odd_pitch:
            return layout_of_access(load).count / self.how.loads_in_flight
        if load.kind not in ("load", "gather"):
            return 0
        count = _count(load.result)
        words = count * load.result.dtype.itemsize / 4 * (load in self.piecemeal)
        return max(count / load.attrs["runs"].length / self.how.loads_in_flight, words / self.how.words_in_flight)

    def of(self, op: Op) -> Cost:
        if op not in self._known:
            self._known[op] = self._cost(op) + self._local_memory(op)
        return self._known[op]

    def _cost(self, op: Op) -> Cost:
        how, count = self.how, _count(op.results[0]) if op.results else 1
        match op.kind:
            case "map":
                return FREE if op.result in self._fused else self._issue(instructions(op), count)
            case "reduce" | "prefix" | "fold_lanes":
                steps = _count(op.operands[0]) * (op.kind != "fold_lanes")
                levels = len(op.attrs["lanes"])
                folds = self._issue(instructions(op), steps + levels * count * len(op.results))
                return folds + self._shuffles(levels * count, levels)
            case "pick":
                route = op.attrs["route"]
                return self._issue(Instructions(0, 1), route.selects) + self._shuffles(route.shuffles, 1)
            case "iota" | "first_lane" | "pad":
                return self._issue(Instructions(0, 1), count)
            case "mma" | "mma_start":
                return self._product(op, op.attrs["choice"])
            case "load" | "gather" | "store" | "scatter" | "atomic" | "stash" | "prefetch" | "fill":
                return self._global(op)
            case "acquire" | "release" | "for" | "while" | "stash_wait" | "stage_wait" | "take_turn" | "sync":
                if op.kind == "acquire" and "pipeline" in op.attrs:
                    return FREE
                waits = op.kind in ("acquire", "stage_wait", "take_turn", "sync")
                return replace(
                    self._issue(Instructions(_BOOKKEEPING_INSTRUCTIONS), 1), latency=how.barrier_cycles * waits
                )
        return sum(self._moves(op), FREE)

    def _issue(self, each: Instructions, count: float) -> Cost:
        """`count` for each thread. With few, and few warps to take turns, each waits for the one before it."""
        profile, threads = self.profile, self.plan.consumer_threads * count
        slots = each.full + each.half * self.how.half_rate_cost + each.special
        alu = threads * (slots / profile.alu_per_cycle + each.double / profile.double_per_cycle)
        idle = max(self.how.alu_cycles - count * max(self.warps / SCHEDULERS, 1), 0) if count else 0
        return Cost(0, alu, threads * each.special / profile.special_per_cycle, 0, sum(each) * idle / 2)

    def _shuffles(self, count: int, levels: int) -> Cost:
        return self._accesses(count, 1, latency=self.how.shuffle_cycles * levels) if count else FREE

    def _accesses(self, count: float, cycles_each: float, latency: float = 0) -> Cost:
        """`count` instructions of each warp that go through shared memory or L1."""
        alu = count * self.plan.consumer_threads / self.profile.alu_per_cycle
        return Cost(alu=alu, shared=count * cycles_each * self.warps, latency=latency)

    def _buffer(self, op: Op, layout: Layout, buffer: InShared, run: int = 0) -> Cost:
        dtype = buffer.dtype
        if not run and buffer.shape and matrix_rows(layout, buffer, self.plan.target):
            return self._accesses(
                layout.count * dtype.itemsize / VECTOR_BYTES, fewest_cycles(dtypes.uint8, VECTOR_BYTES)
            )
        run = run or run_length(layout, buffer)
        cycles, fewest = access_cycles(layout, buffer, run, self.plan.target.lanes), fewest_cycles(dtype, run)
        if cycles > fewest:
            self.conflicts[op] = max(self.conflicts.get(op, 1), cycles / fewest)
        return self._accesses(layout.count / run, cycles)

    def _moves(self, op: Op) -> Iterator[Cost]:
        how, kind = self.how, op.kind
        if kind == "to_shared" and isinstance(buffer := op.result.type, InShared) and op.operands:
            yield from (self._buffer(op, layout_of(tile), buffer) for tile in op.operands)
            barriers = 2 - bool(op.attrs.get("has_no_readers")) - bool(op.attrs.get("shares_barrier"))
            yield Cost(latency=barriers * how.barrier_cycles)
        elif kind == "from_shared" and isinstance(buffer := op.operands[0].type, InShared):
            is_hidden = "is_slab" in op.attrs  # it is read while the slab before it is multiplied
            yield self._buffer(op, layout_of(op.result), buffer) + Cost(latency=how.shared_cycles * (not is_hidden))
        elif kind == "deposit":
            yield self._buffer(op, layout_of(op.operands[0]), op.attrs["stream"].buffer)
        elif kind in ("unstash", "transpose_bytes", "restage"):
            vectors = _count(op.result) * op.result.dtype.itemsize / VECTOR_BYTES * (2 if kind == "restage" else 1)
            yield self._accesses(vectors, fewest_cycles(dtypes.uint8, VECTOR_BYTES), how.shared_cycles)
        elif kind == "relay":
            pieces = math.ceil(math.prod(op.attrs["shape"]) / op.operands[0].size)
            yield self._issue(Instructions(0, _ACCESS_INSTRUCTIONS), 2 * pieces * _count(op.result))
            yield self._accesses(2 * _count(op.result), 1, 2 * pieces * how.barrier_cycles)

    def _global(self, op: Op) -> Cost:
        layout = layout_of_access(op)
        if staging := op.attrs.get("staging"):
            boxes = layout.count // staging.layout.count
            each = self._buffer(op, staging.layout, staging.buffer) + Cost(latency=self.how.barrier_cycles)
            return (each + self._issue(Instructions(_BOOKKEEPING_INSTRUCTIONS), 1)) * int(boxes)
        if op not in self.requests and op.kind != "prefetch":
            return FREE
        runs = op.attrs["runs"]
        count = layout.count / runs.length
        if op.kind == "fill" and self.plan.target.has_roles:  # by the loader's threads, which may be fewer
            count *= self.plan.target.group_threads / self.plan.consumer_threads
        checks = layout.count * 3 * (runs.check_elements == "all" and runs.length > 1)
        guards = replace(self._issue(Instructions(0, 1), count * (_ACCESS_INSTRUCTIONS - 1) + checks), latency=0)
        return guards + self._accesses(count, self.requests.get(op, Requests()).lines)

    def _product(self, op: Op, choice: MatrixChoice) -> Cost:
        a, b, _ = op.operands
        depth, count, profile = a.shape[-1], choice.acc.count, self.profile
        if choice.unit is None:
            *_, rows, columns = range(len(op.result.shape))
            cost = self._issue(Instructions(double=1) if a.dtype == dtypes.float64 else Instructions(1), count * depth)
            for tile, k_axis in ((a, columns), (b, rows)):
                own, buffer = choice.acc.collapse([k_axis]), tile.type
                assert isinstance(buffer, InShared)
                along_k = math.gcd(depth, VECTOR_BYTES // op.result.dtype.itemsize)
                cost += self._buffer(op, own, buffer, along_k if buffer.inner == k_axis else 0) * depth
                cost += self._issue(Instructions(tile.dtype.itemsize < 4), own.count * depth)
            return cost
        if a.dtype == dtypes.float64:  # profiles have no rate for it; Hopper's is twice that of its multiply-adds
            return self._issue(Instructions(double=0.5), count * depth)
        rates = profile.tensor_flops_per_cycle
        if (rate := rates.get(profile.multiplied_as(a.dtype))) is None:
            raise TileUnsupportedFeatureError(
                f"the {profile.title} has no matrix instruction for {a.dtype}", op.location
            )
        flops = 2 * count * self.plan.consumer_threads * depth
        count = flops // (2 * choice.m * choice.n * choice.k)
        if not choice.is_asynchronous:
            issue = self._issue(Instructions(1), count / self.warps)
            share = next(share for most, share in _SYNCHRONOUS_SHARES if rates.get("float16", rate) <= most)
            latency = self.how.shuffle_cycles * (self.plan.target.has_roles or not op.operands[2].made_by("mma"))
            return replace(issue, tensor=flops / rate / share, latency=latency)
        rows_read = choice.n + choice.m * isinstance(a.type, InShared)
        shared = count * rows_read * choice.k * b.dtype.itemsize / profile.shared_bytes_per_cycle
        groups = self.plan.consumer_threads // self.plan.target.group_threads
        return replace(self._issue(Instructions(3), count / groups), tensor=flops / rate, shared=shared, latency=0)

    def _local_memory(self, op: Op) -> Cost:
        """A tile that is too large for the registers is read and written an element at a time."""
        count = sum(self._oversized.get(tile, 0) for tile in (*op.operands, *op.results))
        return self._accesses(count, 1) if count and not op.blocks else FREE

    def spills(self, size_bytes: int) -> Cost:
        return self._accesses(2 * size_bytes / 4, 1, self.how.shared_cycles * bool(size_bytes))


def _count(value: Value) -> int:
    return value.type.layout.count if isinstance(value.type, InRegisters) else 1


def _only_mapped(body: Block) -> set[Op]:
    """The loads whose tiles are never needed whole."""
    whole = set[Value]()
    for op in reversed(list(body.walk())):
        if op.kind in ("reduce", "prefix", "to_shared", "mma", "mma_start") or not whole.isdisjoint(op.results):
            whole.update(op.operands)
    return {op for op in body.walk() if op.kind in ("load", "gather") and op.result not in whole and op.result.size > 1}


def _is_float(op: Op | None, *functions: str) -> bool:
    is_map = op is not None and op.kind in ("map", "reduce") and op.attrs["fn"] in functions
    return is_map and op is not None and op.result.dtype in (dtypes.float32, dtypes.float64)


def _is_logic(op: Op) -> bool:
    return op.kind == "map" and op.attrs["fn"] in ("and", "or", "xor")


def _are_sums(users: list[Op]) -> bool:
    """A product that is only added to something becomes a part of that instruction."""
    return all(_is_float(op, "add", "sub") for op in users)
