"""Keeps a block's accesses to global memory in program order, although different threads make them."""

from collections import Counter
from typing import NamedTuple

from tilewright._backends.gpu.memory.barriers import is_barrier, since_last_barrier
from tilewright._backends.gpu.memory.footprints import Footprints, on_first_thread
from tilewright._ir import Block, Function, Op, Value
from tilewright._ir.ops import ACCESSES, LOOPS, WRITES
from tilewright._passes.rewrite import count_uses

_WRITE = "write"
#: For whether an access acquires, and whether it releases.
_ORDERS = {(False, False): "relaxed", (True, False): "acquire", (False, True): "release", (True, True): "acq_rel"}
#: An access that would have to be compared with more earlier ones than this gets a barrier without that.
_MOST_COMPARED = 64


class _Kind(NamedTuple):
    alias_groups: frozenset[int]
    #: Accesses that do the same need no order, unless they write.
    action: str
    acquires: bool


#: The accesses since the last barrier, each with the loop that has gone on to another step since, if any.
_Pending = dict[_Kind, frozenset[tuple[Op, Op | None]]]


def acquires(op: Op) -> bool:
    return op.attrs.get("order") in ("acquire", "acq_rel")


def releases(op: Op) -> bool:
    return op.attrs.get("order") in ("release", "acq_rel")


def order_accesses(role: Function) -> None:
    """Puts a `sync` between two accesses if different threads may touch the same bytes with them, unless they commute.
    It also goes between an access that orders memory and those of other threads.

    The barriers of the role's writes to shared memory must be final, since they count as well.
    """
    uses = count_uses(role.body)
    _weaken_atomics(role, uses)
    _Orderer(role, uses).visit(role.body, {})


def _takes_part(op: Op) -> bool:
    """What nothing writes during the launch may be read at any time."""
    return op.kind in ACCESSES and not op.attrs.get("is_constant")


def _commutes(op: Op, uses: Counter[Value]) -> bool:
    return op.kind == "atomic" and op.attrs["fn"] not in ("xchg", "cas") and not uses[op.result]


def _weaken_atomics(role: Function, uses: Counter[Value]) -> None:
    """The block's first access has nothing to release. And a block that looks at no result of an ordered access cannot
    know whose updates came before its own, so it has nothing to gain from acquiring them."""
    accesses = list(filter(_takes_part, role.body.walk()))
    repeated = {inner for op in role.body.walk() if op.kind in LOOPS for inner in op.walk()}
    listens = any("order" in op.attrs and op.results and uses[op.result] for op in accesses)
    for op in accesses:
        if op.kind == "atomic":
            must_acquire = acquires(op) and (listens or not _commutes(op, uses))
            must_release = releases(op) and (op is not accesses[0] or op in repeated)
            # A reduction does not count as a read, so no fence could make it acquire.
            is_reduction = _commutes(op, uses) and not must_acquire
            op.attrs.update(order=_ORDERS[must_acquire, must_release], is_reduction=is_reduction)


def _joined(*parts: _Pending) -> _Pending:
    joined: _Pending = {}
    for part in parts:
        for kind, accesses in part.items():
            if len(known := joined.get(kind, frozenset())) <= _MOST_COMPARED:
                joined[kind] = known | accesses if known else accesses
    return joined


class _Orderer:
    def __init__(self, role: Function, uses: Counter[Value]) -> None:
        self.facts, self.footprints, self.uses = role.facts, Footprints(role), uses
        #: If so, no barrier counts but a `sync`, which alone orders the copy engine too.
        self.has_staged_stores = any(op.kind in WRITES and "staging" in op.attrs for op in role.body.walk())

    def visit(self, block: Block, pending: _Pending) -> _Pending:
        ops, block.ops = block.ops, []
        for op in ops:
            if op.kind in LOOPS:
                pending = _joined(pending, self.visit(op.blocks[0], _joined(pending, self.left_by_a_step(op))))
            elif op.blocks:
                pending = _joined(*(self.visit(branch, pending) for branch in op.blocks))
            elif is_barrier(op) and not self.has_staged_stores:
                pending = {}
            elif _takes_part(op):
                if self.must_wait(op, pending):
                    block.ops.append(Op("sync", [], location=op.location))
                    pending = {}
                pending = _joined(pending, self.only(op))
            block.ops.append(op)
        return pending

    def left_by_a_step(self, loop: Op) -> _Pending:
        ops = loop.blocks[0].ops if self.has_staged_stores else since_last_barrier(loop.blocks[0])
        return _joined(*(self.only(inner, loop) for op in ops for inner in op.walk() if _takes_part(inner)))

    def only(self, op: Op, loop: Op | None = None) -> _Pending:
        return {self.kind(op): frozenset([(op, loop)])}

    def kind(self, op: Op) -> _Kind:
        groups = frozenset(self.facts[root].alias_group for root in self.footprints.roots[op.operands[0]])
        action = _WRITE if op.kind in WRITES else "read"
        return _Kind(
            groups, f"{op.attrs['fn']} {op.result.dtype}" if _commutes(op, self.uses) else action, acquires(op)
        )

    def must_wait(self, op: Op, pending: _Pending) -> bool:
        groups, action, _ = self.kind(op)
        for kind, accesses in pending.items():
            orders_all = kind.acquires or releases(op)
            if not orders_all and (groups.isdisjoint(kind.alias_groups) or kind.action == action != _WRITE):
                continue
            if len(accesses) > _MOST_COMPARED:
                return True
            for earlier, loop in accesses:
                if on_first_thread(earlier) and on_first_thread(op):
                    continue
                if orders_all or not self.keep_order(earlier, op, loop):
                    return True
        return False

    def keep_order(self, earlier: Op, later: Op, loop: Op | None) -> bool:
        """Whether that takes no barrier. A warp can wait for its own staged stores by itself."""
        if self.footprints.are_apart(earlier, later, loop):
            return True
        if earlier.attrs.get("staging") != later.attrs.get("staging"):
            return False
        if (is_own := self.footprints.share_owners(earlier, later, loop)) and "staging" in later.attrs:
            later.attrs["overwrites"] = True
        return is_own
