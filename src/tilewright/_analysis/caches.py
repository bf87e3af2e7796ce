"""Replays a launch's transfers, in the order in which they happen, through L1 and L2."""

from dataclasses import dataclass

import numpy as np

from tilewright._analysis.behaviour import BEHAVIOUR, Behaviour
from tilewright._analysis.devices import Profile
from tilewright._analysis.launches import Launch
from tilewright._analysis.reuse import Reuse
from tilewright._analysis.slots import Placement
from tilewright._analysis.trace import Trace
from tilewright._analysis.transfers import LINE_BYTES, SECTOR_BYTES, Transfer
from tilewright._ir.numerics import Elements

_WINDOW_QUANTILE, _STARVING_SHARPNESS, _FEW_SPLITS = 0.99, 8, 0.25


@dataclass(frozen=True)
class Traffic:
    """Of one access, for an average block."""

    #: Between the processor and L2; its share of those, if two blocks get them at once; what is left of that once
    #: the crossbar has merged equal requests; and between L2 and DRAM.
    l2_bytes: float
    requested_bytes: float
    served_bytes: float
    dram_bytes: float
    #: The shares of its executions that find their data in L1, and that wait for DRAM, be it at another's request.
    l1_share: float
    dram_share: float


@dataclass(frozen=True)
class Replay:
    traffic: dict[Transfer, Traffic]
    #: By the position of the parameter: its distinct bytes, and its reuse window if it has one.
    footprints: dict[int, float]
    windows: dict[int, float]

    def hit_rate(self, profile: Profile, how: Behaviour) -> float | None:
        """As Nsight Compute counts: writes hit, and what one partition asks of another is a look-up too."""
        if not self.traffic:
            return None
        far, lookups, misses = 1 - 1 / profile.l2_partitions, 0.0, 0.0
        for transfer, traffic in self.traffic.items():
            if transfer.writes:
                lookups += traffic.served_bytes * (1 + far * how.crossing_cost)
            else:
                again = min(traffic.requested_bytes - traffic.dram_bytes, traffic.dram_bytes)
                copied = far * (traffic.dram_bytes + how.copied_share * again)
                lookups += traffic.served_bytes + copied * how.crossing_cost
                misses += traffic.dram_bytes + copied
        return max(1 - misses / lookups, 0) if lookups else None


def replay(
    launch: Launch,
    trace: Trace,
    transfers: list[Transfer],
    placement: Placement,
    profile: Profile,
    how: Behaviour,
    busy_cycles: float,
) -> Replay:
    """`busy_cycles` is what the traced blocks need of their processors' busiest units."""
    if not transfers:
        return Replay({}, {}, {})
    counts = [len(transfer.tiles) for transfer in transfers]
    parts = dict(zip(transfers, map(slice, np.cumsum([0, *counts]), np.cumsum(counts)), strict=False))
    blocks = np.concatenate([transfer.instances.block for transfer in transfers])
    progress = np.concatenate([_progress(transfer, trace) for transfer in transfers])
    sizes = np.concatenate([transfer.moved_bytes * transfer.instances.weight for transfer in transfers])
    tiles = np.concatenate([transfer.tiles for transfer in transfers]) * (sizes > 0)
    times = placement.times(blocks, progress, _drift(launch, transfers, profile, how, busy_cycles))
    shared = Reuse(tiles, times, sizes)

    def hits(distances: Elements, capacity_bytes: float) -> Elements:
        return np.asarray(1 / (1 + (distances / capacity_bytes) ** how.eviction_sharpness))

    l2_bytes = shared_capacity_bytes(profile, how)
    misses = np.where(shared.is_first, 1, 1 - hits(shared.distances, l2_bytes))
    in_l1 = np.zeros(len(tiles))
    through_l1 = np.repeat([transfer.op.kind in ("load", "gather") for transfer in transfers], counts)
    if not shared.is_first[through_l1].all():
        processors = placement.slots[blocks[through_l1]] % profile.processors
        own = Reuse(tiles[through_l1] * 1021 + processors, times[through_l1], sizes[through_l1])
        room = max(profile.l1_bytes - placement.per_processor * launch.plan.memory.size_bytes, SECTOR_BYTES)
        is_repeat = ~own.is_first & ~shared.is_first[through_l1]
        in_l1[through_l1] = is_repeat * hits(own.distances / min(trace.traced, profile.processors), room)

    footprints, windows = {}, {}
    owners = np.repeat([transfer.parameter for transfer in transfers], counts)
    for parameter in dict.fromkeys(transfer.parameter for transfer in transfers):
        first, again = ((owners == parameter) & kind for kind in (shared.is_first, ~shared.is_first & (sizes > 0)))
        touched = float(sizes[first].sum()) * trace.blocks / trace.traced
        size_bytes = sum(-(-array.size_bytes // SECTOR_BYTES) * SECTOR_BYTES for array in launch.arrays[parameter])
        footprints[parameter] = min(touched, size_bytes)
        if touched > size_bytes:  # so some were reuses, which tiles of other shapes, or the sampling, hid
            misses[first] = 1 - (1 - size_bytes / touched) * hits(np.array(size_bytes), l2_bytes)
        if again.any() and any(each.reads for each in transfers if each.parameter == parameter):
            windows[parameter] = round(np.quantile(shared.distances[again], _WINDOW_QUANTILE, method="higher"))

    moment = profile.dram_latency_us * profile.clock_mhz
    waits = np.maximum(misses, (times - times[shared.first_use] < moment) * (1 - in_l1))
    is_written = np.repeat([transfer.writes for transfer in transfers], counts)
    merged = how.merged_share / (1 + shared.gaps / how.merging_cycles)
    # A tile that was read first is in L2 when it is written, but must still go back once.
    misses = np.where(is_written & ~is_written[shared.first_use], 1, misses)
    traffic = {}
    for transfer, part in parts.items():
        each, beyond = sizes[part] / trace.traced, 1 - in_l1[part]
        total = max(float(each.sum()), 1e-9)
        sent = _write_amplification(transfer) * each * beyond
        dram_bytes = float((each * misses[part] * beyond).sum())
        shares = (float((each * share[part]).sum()) / total for share in (in_l1, waits))
        sent_bytes, copies = float(sent.sum()), launch.copies_of(transfer.op)
        can_merge = copies == 1 and not transfer.writes and transfer.splits < _FEW_SPLITS
        served_bytes = max(sent_bytes / copies - can_merge * float((sent * merged[part]).sum()), dram_bytes)
        traffic[transfer] = Traffic(sent_bytes, sent_bytes / copies, served_bytes, dram_bytes, *shares)
    return Replay(traffic, footprints, windows)


def shared_capacity_bytes(profile: Profile, how: Behaviour = BEHAVIOUR) -> int:
    """What L2 holds of data that many processors read."""
    return round(profile.l2_effective_bytes / (1 + how.copied_share * (profile.l2_partitions - 1)))


def _drift(launch: Launch, transfers: list[Transfer], profile: Profile, how: Behaviour, busy_cycles: float) -> float:
    """Processors compute at one speed, but do not get equal shares of L2 when that is short."""
    requests = sum(
        float((each.moved_bytes * each.instances.weight).sum()) / each.request_bytes / launch.copies_of(each.op)
        for each in transfers
        if each.reads
    )
    busy_us = busy_cycles / profile.processors / profile.clock_mhz
    slack = busy_us * profile.l2_gb_per_s * 1e3 * how.starving_demand / (requests * LINE_BYTES + 1)
    return how.drift + how.starved_drift / (1 + min(slack, 10) ** _STARVING_SHARPNESS)


def _progress(transfer: Transfer, trace: Trace) -> Elements:
    """How far through its block each execution is. Within a step, writes come last."""
    here = transfer.instances
    return (here.start + 0.9 * transfer.writes * here.length) / trace.lengths[here.scope.role][here.block]


def _write_amplification(transfer: Transfer) -> float:
    """L1 gathers the parts of a sector for reads, but each instruction's writes go to L2 by themselves."""
    if not transfer.writes or transfer.requests is None or not (moved := transfer.moved_bytes.sum()):
        return 1
    spread = transfer.requests.sectors / transfer.requests.fewest_sectors
    return max(spread * float(transfer.useful_bytes.sum() / moved), 1)
