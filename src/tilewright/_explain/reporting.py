"""Gathers what a prediction found into a report."""

import math
from collections.abc import Iterator, Sequence

from tilewright._analysis.caches import shared_capacity_bytes
from tilewright._analysis.launches import STAND_IN, KnownArray
from tilewright._analysis.passes import Pass
from tilewright._analysis.report import ArrayTraffic, Occupancy, Report, Step, Transfer
from tilewright._analysis.roofline import roofline
from tilewright._analysis.timing import BUSY_ENOUGH, UNITS, Prediction
from tilewright._backends.gpu.memory.prefetch import FIRST_STEPS
from tilewright._explain.advice import advise
from tilewright._explain.collectives import Collective
from tilewright._explain.findings import bank_conflicts, declined, place_of, uncoalesced
from tilewright._explain.listings import generated_passages, source_lines
from tilewright._explain.pictures import pictures
from tilewright._explain.subjects import Subject
from tilewright._explain.timelines import timeline
from tilewright._language import ConstantAnnotation
from tilewright._runtime.registry import NVIDIA_TARGETS

_MOST_OF_IT = 0.8


def make_report(subject: Subject, collectives: Sequence[Collective]) -> Report:
    prediction, launch = subject.prediction, subject.launch
    named = zip(launch.kernel._parameters, launch.args, strict=True)
    return Report(
        kernel=launch.kernel._name,
        grid=launch.grid,
        constants={name: str(arg) for (name, note), arg in named if isinstance(note, ConstantAnnotation)},
        device=prediction.profile,
        time_us=prediction.time_us,
        limit=prediction.limit,
        clock_mhz=prediction.clock_mhz,
        busy_us=prediction.busy_us,
        phases=prediction.phases,
        roofline=roofline(prediction),
        occupancy=_occupancy(subject),
        steps=tuple(_step(prediction, each) for each in prediction.passes if not _only_loads_ahead(each)),
        arrays=tuple(_traffic(prediction, position, arrays) for position, arrays in enumerate(launch.arrays) if arrays),
        l2_hit_rate=prediction.l2_hit_rate,
        bank_conflicts=bank_conflicts(prediction),
        uncoalesced=uncoalesced(prediction),
        declined=declined(subject),
        advice=advise(subject),
        assumptions=tuple(dict.fromkeys(_assumptions(subject))),
        collectives=tuple(Transfer(str(each), each.time_us) for each in collectives),
        pictures=pictures(launch.plan),
        source=source_lines(prediction),
        generated=generated_passages(launch.plan),
    )


def _occupancy(subject: Subject) -> Occupancy:
    """Blocks are the hardware's, where several of the user's share one."""
    prediction, plan = subject.prediction, subject.launch.plan
    first, *others = (subject.launch.blocks[axis] for axis in plan.axes)
    blocks, resident = -(-first // plan.packed) * math.prod(others), prediction.residency.blocks // plan.packed
    order = str(plan.order or f"blocks are started by the hardware, with axis {plan.axes[0]} fastest")
    order += f"; each of the grid's runs as {plan.pieces}" * (plan.pieces > 1)
    order += f"; each runs {plan.packed} of the grid's" * (plan.packed > 1)
    order += "; pairs of them share loads" * subject.launch.is_paired
    return Occupancy(
        threads=plan.threads,
        registers=prediction.registers,
        spill_bytes=prediction.spill_bytes,
        is_estimate=subject.artifact is None,
        shared_bytes=plan.memory.size_bytes,
        blocks=blocks,
        blocks_per_processor=resident,
        limited_by=prediction.residency.limited_by,
        waves=blocks / (resident * prediction.profile.processors),
        order=order,
    )


def _only_loads_ahead(each: Pass) -> bool:
    """The compiler puts such a loop before one of the user's."""
    return each.loop is not None and [arg.name for arg in each.body.args[:1]] == [FIRST_STEPS]


def _step(prediction: Prediction, each: Pass) -> Step:
    count, processors = prediction.study.trace.mean_count(each.body), prediction.profile.processors
    ops = {op for op, _ in each.ops}
    streams = {op.attrs["stream"] for op in ops if op.kind == "acquire"}
    memory = prediction.memory.time_of(
        transfer
        for transfer in prediction.study.transfers
        if transfer.op in ops or transfer.op.attrs.get("stream") in streams
    )
    busy = {name: float(getattr(each.cost, name)) for name in UNITS}
    busy["l2"] = max(memory.port_cycles, memory.l2_us * processors * prediction.clock_mhz) / count
    busy["dram"] = memory.dram_us * processors * prediction.clock_mhz / count
    # A burst of traffic costs nothing where other blocks leave the bandwidth free.
    pressing = [name for name in busy if name in UNITS or prediction.busy_us[name] >= BUSY_ENOUGH * prediction.time_us]
    busiest = max(pressing, key=busy.__getitem__)
    limit = busiest if busy[busiest] >= BUSY_ENOUGH * each.cycles and busy[busiest] else "latency"
    file, line = place_of(each.loop, prediction.study.launch)
    return Step(file, line, each.loop is not None, count, each.cycles, busy, limit, timeline(prediction, each))


def _traffic(prediction: Prediction, position: int, arrays: Sequence[KnownArray]) -> ArrayTraffic:
    trace, replay, first = prediction.study.trace, prediction.replay, arrays[0].use
    transfers = [each for each in prediction.study.transfers if each.parameter == position]
    sizes = {
        each: float((each.useful_bytes * each.instances.weight).sum()) * trace.blocks / trace.traced
        for each in transfers
    }
    is_list, window = isinstance(prediction.study.launch.values[position], list), replay.windows.get(position)
    shapes = {str(list(array.use.array.shape)) for array in arrays}
    return ArrayTraffic(
        name=first.name.removesuffix("[0]") if is_list else first.name,
        type=f"{len(arrays)} of " * is_list + f"{first.array.dtype}{shapes.pop() if len(shapes) == 1 else ''}",
        read_bytes=sum(size for each, size in sizes.items() if each.reads),
        written_bytes=sum(size for each, size in sizes.items() if each.writes),
        footprint_bytes=replay.footprints.get(position, 0),
        dram_bytes=sum(replay.traffic[each].dram_bytes for each in transfers) * trace.blocks,
        reuse_window_bytes=window,
        fits_l2=None if window is None else window <= shared_capacity_bytes(prediction.profile),
    )


def _assumptions(subject: Subject) -> Iterator[str]:
    profile, study = subject.prediction.profile, subject.prediction.study
    yield "The arrays are not in L2 when the kernel starts, and the launch is part of a graph."
    if profile.target not in NVIDIA_TARGETS:
        yield (
            f"There is no back end for {profile.target}. This is the plan for {STAND_IN}, within the capacities of the "
            f"{profile.title} and at its rates, so it is a rough guide."
        )
    if study.trace.traced < study.trace.blocks:
        yield f"{study.trace.traced:,} of the {study.trace.blocks:,} blocks were followed, and stand for all."
    for op in study.trace.guesses:
        guess = "its longer branch" if op.kind == "if" else "one step"
        line = place_of(op, study.launch)[1]
        yield f"The `{op.kind}` on line {line} depends on data that is not known here, and is taken to run {guess}."
    for transfer in (each for each in study.transfers if each.is_guess):
        yield (
            f"The positions on line {place_of(transfer.op, study.launch)[1]} depend on data that is not known here. "
            "An array that is only described is taken to count from zero, and a real one would be read."
        )
    for transfer in (each for each in study.transfers if each.op.kind == "atomic"):
        line = place_of(transfer.op, study.launch)[1]
        yield f"The atomics on line {line} are taken to spread evenly over what they touch, and their cost is rough."
    for position in dict.fromkeys(each.parameter for each in study.transfers if each.writes):
        arrays = study.launch.arrays[position]
        share = subject.prediction.replay.footprints[position] / max(sum(array.size_bytes for array in arrays), 1)
        if share < _MOST_OF_IT and any(array.size_bytes for array in arrays):
            yield f"The grid is meant to write only about {100 * share:.2g}% of `{arrays[0].use.name}`."
