"""How long one pass through a loop's body takes, or through a block's own code, with the processor to itself.

A team is the warps that go through the code together: each consumer group if they take turns at the tensor cores, and
otherwise the whole block. One team's pass is scheduled op by op. The others then overlap with it as well as they can.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from tilewright._analysis.costs import FREE, SCHEDULERS, Cost, Costs
from tilewright._analysis.registers import peak_words
from tilewright._analysis.report import Span
from tilewright._analysis.trace import Trace
from tilewright._ir import Block, Op, Value
from tilewright._ir.ops import LOOPS
from tilewright._passes.rewrite import defined_in

#: The last two of this many steps of a loop show its steady state.
_STEPS = 3
#: How the units overlap in a software pipeline; see `Behaviour`. It is a guess, which no measurement has checked.
_STAGE_OVERLAP = 3
_MOVABLE = ("map", "constant", "iota", "broadcast", "reshape", "permute", "bid", "num_blocks", "dim", "stride")


def overlap(demands: Iterable[float], exponent: float) -> float:
    return float(sum(demand**exponent for demand in demands) ** (1 / exponent))


def side_by_side(alone: float, demands: Iterable[float], count: float, exponent: float) -> float:
    """The time for `count` of something that takes `alone` by itself, within which it makes these `demands`."""
    return overlap([alone, *(demand * (count**exponent - 1) ** (1 / exponent) for demand in demands)], exponent)


@dataclass(frozen=True)
class Wait:
    """What an access to memory makes a block wait for, in cycles."""

    latency: float = 0
    #: While its bytes pass the processor's port.
    transfer: float = 0
    #: How many round trips it takes, since a thread has only so many loads on their way.
    trips: float = 0


@dataclass(frozen=True)
class Work:
    #: None for a block's own code.
    loop: Op | None
    body: Block
    #: Its ops, without those of inner loops, each with how often a pass runs it.
    ops: list[tuple[Op, float]]
    #: That of the whole, and the part of it that belongs to no op: the loop's own step, and spills.
    cost: Cost
    overhead: Cost


@dataclass(frozen=True)
class Pass(Work):
    cycles: float
    #: What one team would take without the others.
    alone_cycles: float
    #: What the round trips of the loads that run ahead would allow.
    supply_cycles: float
    teams: int
    spans: tuple[Span, ...]


def find_work(trace: Trace, costs: Costs, spill_bytes: int) -> list[Work]:
    """The block's own code comes first. Spills are charged to the code that holds the most tiles."""
    whole = costs.plan.consumer.body
    loops = [op for op in whole.walk() if op.kind in LOOPS and trace.mean_count(op.blocks[0])]
    bodies = {whole: None, **{loop.blocks[0]: loop for loop in loops}}
    peaks = peak_words(costs.plan) if spill_bytes else {}
    crowded = max(bodies, key=lambda body: (peaks.get(body, 0), trace.mean_count(body)))
    found = []
    for body, loop in bodies.items():
        ops, overhead = (
            list(_flattened(body, trace, trace.mean_count(body))),
            costs.spills(spill_bytes * (body is crowded)),
        )
        if loop:
            ops = list(_hoisted(ops, loop, trace.entries[loop] / trace.mean_count(body)))
            overhead += costs.of(loop)
        found.append(Work(loop, body, ops, sum((costs.of(op) * share for op, share in ops), overhead), overhead))
    return found


def _flattened(block: Block, trace: Trace, passes: float) -> Iterator[tuple[Op, float]]:
    if share := trace.mean_count(block) / passes:
        for op in block.ops:
            yield op, share
            for branch in op.blocks if op.kind == "if" else ():
                yield from _flattened(branch, trace, passes)


def _hoisted(ops: list[tuple[Op, float]], loop: Op, once: float) -> Iterator[tuple[Op, float]]:
    """The C++ compiler computes before the loop what is the same in every step."""
    varying = defined_in(loop)
    for op, share in ops:
        is_invariant = op.kind in _MOVABLE and varying.isdisjoint(op.operands)
        varying.difference_update(op.results if is_invariant else ())
        yield op, min(share, once) if is_invariant else share


def schedule(work: Work, trace: Trace, costs: Costs, waits: Mapping[Op, Wait]) -> Pass:
    plan, how, loop, ops, cost = costs.plan, costs.how, work.loop, work.ops, work.cost
    kinds = {op.kind for op, _ in ops}
    is_staggered = "mma_start" in kinds and not kinds & {"to_shared", "sync"}
    teams = plan.consumer_threads // plan.target.group_threads if is_staggered else 1

    team, ends = _Team(costs, waits, teams), [0.0]
    for _ in range(_STEPS if loop and "mma_start" in kinds else 1):
        team.run(ops, work.overhead)
        ends.append(team.now)
    demands = (demand / teams for demand in unit_demands(cost, how.issue_overlap))
    core = side_by_side(max(ends[-1] - ends[-2], cost.tensor / teams), demands, teams, how.unit_overlap)

    supply = _supply_cycles(ops, trace, costs, waits, core) if loop else 0
    cycles = overlap([core, supply], how.pipelined_overlap)
    begin = ends[-2]
    spans = (replace(s, start_cycles=s.start_cycles - begin, stop_cycles=s.stop_cycles - begin) for s in team.spans)
    return Pass(loop, work.body, ops, cost, work.overhead, cycles, team.now - begin, supply, teams, tuple(spans))


def _supply_cycles(
    ops: list[tuple[Op, float]], trace: Trace, costs: Costs, waits: Mapping[Op, Wait], core: float
) -> float:
    """A slot is asked for, filled and used before it can be asked for again."""
    products = sum(costs.of(op).tensor * share for op, share in ops if op.kind == "mma_start")
    slots, taken, late = dict[Op, float](), {}, set()
    for op, _ in ops:
        if op.kind == "acquire" and (pipeline := op.attrs.get("pipeline")):
            slots[op] = max(pipeline.slots / len(pipeline.stages), 1)
        elif op.kind == "acquire":
            slots[op], taken[op.attrs["stream"]] = costs.plan.memory.rings[op.attrs["stream"]].slots, op
        elif op.kind == "stash_wait":
            slots[op] = int(trace.depths[op]) + 1
        elif op.kind == "release" and op.operands and op.attrs["stream"] in taken:
            late.add(taken[op.attrs["stream"]])
    transfer = sum(waits[op].transfer * share for op, share in ops if op in slots and op in waits)
    rounds = [sum(waits[op].latency * waits[op].trips for op in slots if op in waits)]
    for op in slots.keys() & waits.keys():
        # A slot that is only freed once the next has arrived is never on its way. The slowest of the others counts.
        count = max(slots[op] - (op in late), 1)
        trip = waits[op].latency * count**costs.how.straggling + transfer
        use = products if op.kind == "acquire" and not op.attrs.get("read_by_threads") else core
        if pipeline := op.attrs.get("pipeline"):  # a slot is asked for when the stage after its own starts
            stages = len(pipeline.stages)
            rounds.append(trip * stages / (pipeline.slots - 1) if pipeline.slots > 1 else trip * stages + core)
        else:
            rounds += [trip / count, (trip + use) / slots[op]]
    return max(rounds)


def unit_demands(cost: Cost, issue_overlap: float) -> tuple[float, float, float]:
    return cost.tensor, overlap([cost.alu, cost.special], issue_overlap), cost.shared


@dataclass
class _Team:
    costs: Costs
    waits: Mapping[Op, Wait]
    teams: int
    now: float = 0
    #: Those of the latest pass.
    spans: list[Span] = field(default_factory=list)
    #: When each asynchronous product ends, and when the port is free.
    product_ends: list[float] = field(default_factory=lambda: [0.0])
    port_free: float = 0
    loads_free: float = 0
    #: Work that has been gathered and not yet run, and its ops.
    pending: Cost = FREE
    pending_ops: list[Op] = field(default_factory=list)

    def run(self, ops: list[tuple[Op, float]], extra: Cost) -> None:
        # A load of memory that nothing changes starts as early as its position is known.
        begin, known_at, arrivals = self.now, dict[Value, float](), dict[Value, float]()
        self.spans, self.pending = [], extra
        for op, share in ops:
            due = max((arrivals.get(operand, 0) for operand in op.operands), default=0) if arrivals else 0
            if due > self.now:
                self.wait(due, "waits for a load")
            cost, wait = self.costs.of(op) * share, self.waits.get(op) if op.kind != "acquire" else None
            if op.kind == "mma_start":
                self.start_product(op, cost)
            elif op.kind == "mma_wait" or op.kind in LOOPS:
                self.wait(self.product_ends[max(len(self.product_ends) - 1 - op.attrs.get("pending", 0), 0)], "")
            else:
                self.pending += cost
                self.pending_ops += [op] * bool(cost.alu)
            earliest = max((known_at.get(x, begin) for x in op.operands), default=begin) if known_at else begin
            if wait and op.kind != "stash_wait":
                if not op.attrs.get("is_constant") or op in self.costs.piecemeal:
                    self.flush()
                    earliest = self.now
                arrivals |= dict.fromkeys(op.results, earliest := self.access(op, wait, share, earliest))
            if earliest > begin:
                known_at |= dict.fromkeys(op.results, earliest)
        self.wait(self.port_free, "")

    def start_product(self, op: Op, cost: Cost) -> None:
        self.pending += replace(cost, tensor=0, shared=0)
        self.flush()
        latency = self.costs.how.product_cycles
        start = max(self.now, self.product_ends[-1] - latency)
        stop = start + max(cost.tensor, cost.shared) / self.teams
        self.product_ends.append(stop + latency)
        self.spans.append(Span("products", _label([op]), "tensor", start, stop))

    def access(self, op: Op, wait: Wait, share: float, earliest: float) -> float:
        """Gives the time at which its result arrives."""
        start = max(earliest, self.port_free)
        self.port_free = start + wait.transfer * share / self.teams
        self.loads_free = max(earliest, self.loads_free) + wait.latency * wait.trips * share
        stop = max(self.port_free + wait.latency * share, self.loads_free)
        self.spans.append(Span("memory", f"{op.kind}, {_label([op])}", "l2", start, stop))
        return stop

    def wait(self, time: float, why: str) -> None:
        self.flush()
        if why and time > self.now:
            self.spans.append(Span("threads", why, "latency", self.now, time))
        self.now = max(self.now, time)

    def flush(self) -> None:
        """Runs the gathered work. A team of few warps has only as many schedulers."""
        cost, crowding = self.pending, max(SCHEDULERS * self.teams / self.costs.warps, 1)
        units = {"tensor": cost.tensor, "alu": cost.alu, "special": cost.special}
        units = {name: cycles * crowding / self.teams for name, cycles in units.items()}
        units["shared"] = cost.shared / self.teams
        exponent = (
            _STAGE_OVERLAP if cost.tensor and not self.costs.plan.target.has_roles else self.costs.how.issue_overlap
        )
        if length := overlap(units.values(), exponent) + cost.latency:
            busiest = max(units, key=units.__getitem__)
            self.spans.append(Span("threads", _label(self.pending_ops), busiest, self.now, self.now + length))
        self.now, self.pending, self.pending_ops = self.now + length, FREE, []


def _label(ops: list[Op]) -> str:
    lines = []
    for op in ops:
        location = op.location
        while location and location.caller:
            location = location.caller
        lines += [location.line] if location else []
    return (
        "" if not lines else f"line {lines[0]}" if min(lines) == max(lines) else f"lines {min(lines)} to {max(lines)}"
    )
