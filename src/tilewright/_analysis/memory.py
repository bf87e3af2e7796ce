"""What a launch's transfers cost at a processor's port, in L2 and in DRAM, and how long blocks wait for them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from tilewright._analysis.caches import Replay
from tilewright._analysis.costs import Costs
from tilewright._analysis.passes import Wait
from tilewright._analysis.trace import Trace
from tilewright._analysis.transfers import LINE_BYTES, SECTOR_BYTES, Transfer
from tilewright._ir import Op


@dataclass(frozen=True)
class MemoryTime:
    """For an average block: cycles at its processor's port, and microseconds with all of L2 and of DRAM to itself."""

    port_cycles: float
    l2_us: float
    dram_us: float


@dataclass(frozen=True)
class Memory:
    replay: Replay
    costs: Costs

    def time_of(self, transfers: Iterable[Transfer]) -> MemoryTime:
        """A port carries reads and writes at once."""
        chosen = list(transfers)
        ports = [sum(self._port_cycles(each) for each in chosen if each.writes == way) for way in (False, True)]
        return MemoryTime(max(ports), sum(map(self._l2_us, chosen)), sum(map(self._dram_us, chosen)))

    def waits(self, trace: Trace) -> dict[Op, Wait]:
        """For the ops at which consumers wait: their own accesses, and those that take what was loaded ahead."""
        counts: dict[Op, float] = {}
        for block in self.costs.plan.consumer.blocks():
            counts |= dict.fromkeys(block.ops, trace.mean_count(block))
        takers = {
            op.attrs.get("stream") or op.attrs["stash"]: op for op in counts if op.kind in ("acquire", "stash_wait")
        }
        prefetched, waits = {op.operands[0] for op in counts if op.kind == "prefetch"}, dict[Op, Wait]()
        for transfer in self.replay.traffic:
            op = transfer.op
            taker = takers.get(op.attrs.get("stream") or op.attrs.get("stash"), op)
            others = waits.get(taker, Wait())
            waits[taker] = Wait(
                max(others.latency, self._latency_cycles(transfer, op.operands[0] in prefetched)),
                others.transfer + self._port_cycles(transfer) / (counts.get(taker) or math.inf),
                others.trips + self.costs.round_trips(transfer) * transfer.inside_share,
            )
        return waits

    def _latency_cycles(self, transfer: Transfer, is_prefetched: bool) -> float:
        if not transfer.reads or transfer.op.attrs.get("is_reduction"):
            return 0
        profile, how, traffic = self.costs.profile, self.costs.how, self.replay.traffic[transfer]
        us = (1 - traffic.l1_share) * profile.l2_latency_us
        us += traffic.dram_share * (not is_prefetched) * (profile.dram_latency_us - profile.l2_latency_us)
        engine = how.copy_engine_cycles * (transfer.requests is None)
        engine += how.sharing_cycles * (traffic.requested_bytes < traffic.l2_bytes)
        return us * profile.clock_mhz + traffic.l1_share * how.shared_cycles + engine

    def _port_cycles(self, transfer: Transfer) -> float:
        how, traffic = self.costs.how, self.replay.traffic[transfer]
        cycles = traffic.l2_bytes / self.costs.profile.l2_bytes_per_cycle
        cycles *= how.write_port_cost if transfer.writes else 1
        if transfer.requests:
            return cycles
        rows = traffic.l2_bytes / min(transfer.segment_bytes, LINE_BYTES) * (1 + transfer.splits * how.split_row_cost)
        rows += self._zero_bytes(transfer) / LINE_BYTES
        return max(cycles, rows * how.row_cycles)

    def _l2_us(self, transfer: Transfer) -> float:
        profile, how, traffic = self.costs.profile, self.costs.how, self.replay.traffic[transfer]
        cost = (
            LINE_BYTES / transfer.request_bytes if transfer.requests else 1 + transfer.splits * how.split_request_cost
        )
        us = (traffic.served_bytes * cost + self._zero_bytes(transfer) * how.zero_fill_cost) / 1e3 / profile.l2_gb_per_s
        if transfer.op.kind == "atomic":  # updates of one line take turns
            lines = max(self.replay.footprints[transfer.parameter] / LINE_BYTES, 1)
            return max(us, traffic.l2_bytes / SECTOR_BYTES / lines * how.atomic_cycles / profile.clock_mhz)
        return us

    def _zero_bytes(self, transfer: Transfer) -> float:
        """What the copy engine fills in for the parts of tiles that lie outside the array."""
        is_filled = transfer.reads and not transfer.requests
        return is_filled * self.replay.traffic[transfer].l2_bytes * (1 / max(transfer.inside_share, 1e-9) - 1)

    def _dram_us(self, transfer: Transfer) -> float:
        profile = self.costs.profile
        us_per_kb = 1 / profile.dram_read_gb_per_s
        if transfer.writes:
            us_per_kb = 2 / profile.dram_copy_gb_per_s - us_per_kb * (not transfer.reads)
        overhead = self.costs.how.segment_overhead_bytes / transfer.segment_bytes
        return self.replay.traffic[transfer].dram_bytes / 1e3 * (1 + overhead) * us_per_kb
