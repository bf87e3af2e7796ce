"""What a report says, in the words and tables that the terminal and the page share."""

from collections.abc import Sequence
from dataclasses import dataclass

from tilewright._analysis.caches import shared_capacity_bytes
from tilewright._analysis.devices import Profile
from tilewright._analysis.report import RESOURCES, ArrayTraffic, Finding, Report, Step
from tilewright._explain.display.wording import counted, duration, fraction, number, percent, place, size, with_prefix

#: The units that can be busy, by names short enough for the head of a column.
UNITS = {"tensor": "tensor", "alu": "ALU", "special": "special", "shared": "shared", "l2": "L2", "dram": "DRAM"}
#: The notes of a search that found nothing.
NOTHING = ("None.",)


@dataclass(frozen=True)
class Share:
    """A cell that is drawn as a bar."""

    value: float
    resource: str = ""


@dataclass(frozen=True)
class Place:
    """A cell that names a line of the user's."""

    file: str
    line: int
    prefix: str = ""
    suffix: str = ""

    def __str__(self) -> str:
        return self.prefix + place(self.file, self.line) + self.suffix


Cell = str | Share | Place


@dataclass(frozen=True)
class Section:
    title: str
    rows: Sequence[Sequence[Cell]]
    #: For each column, "<" if it holds words and ">" if it holds figures. A single column is a list.
    alignments: str
    heads: Sequence[str] = ()
    notes: Sequence[str] = ()


def headline(report: Report) -> str:
    return f"{duration(report.time_us)} predicted, limited by {RESOURCES[report.limit]}"


def launch_facts(report: Report) -> dict[str, str]:
    device = report.device
    facts = {
        "device": f"{device.title} ({device.target}) at {number(report.clock_mhz)} MHz",
        "profile": f"{device.name}, {provenance(device)}",
        "grid": " x ".join(map(str, report.grid)),
        "constants": ", ".join(f"{name}={value}" for name, value in report.constants.items()),
    }
    return {name: fact for name, fact in facts.items() if fact}


def provenance(device: Profile) -> str:
    if not device.measured:
        return "from datasheets, not measured"
    if device.assumed:
        return f"partly measured ({len(device.measured)} measured figures, {len(device.assumed)} assumed)"
    return "measured"


def sections(report: Report) -> dict[str, Section]:
    """In the order of the terminal. Those that have nothing to say are left out."""
    every = {
        "advice": _advice(report),
        "busy": _busy(report),
        "phases": _phases(report),
        "roofline": _roofline(report),
        "occupancy": _occupancy(report),
        "steps": _steps(report),
        "arrays": _arrays(report),
        "bank_conflicts": _findings("Bank conflicts", report.bank_conflicts),
        "uncoalesced": _findings("Uncoalesced accesses", report.uncoalesced),
        "declined": _findings("Declined fast paths", report.declined),
        "collectives": _collectives(report),
        "assumptions": Section("Assumptions", [(each,) for each in report.assumptions], "<"),
    }
    return {key: section for key, section in every.items() if section.rows or section.notes}


def step_place(report: Report, step: Step) -> Place:
    if not step.is_loop:
        return Place(step.file, step.line, "body at ")
    # The compiler may have split the user's loop.
    parts = [each for each in report.steps if each.is_loop and (each.file, each.line) == (step.file, step.line)]
    part = next(number for number, each in enumerate(parts, 1) if each is step)
    return Place(step.file, step.line, "loop at ", f", part {part}" * (len(parts) > 1))


def _advice(report: Report) -> Section:
    rows = [(f"{each.speedup:.2f}x", duration(each.time_us), each.message) for each in report.advice]
    notes = [] if rows else ["The model knows of no change that would make this launch faster."]
    return Section("Advice", rows, ">><", ("speedup", "time", "change"), notes)


def _busy(report: Report) -> Section:
    rows: list[list[Cell]] = [
        [RESOURCES[unit], duration(us), Share(fraction(us, report.time_us), unit)]
        for unit, us in report.busy_us.items()
    ]
    return Section("Busy time of each unit", rows, "<><")


def _phases(report: Report) -> Section:
    phases = report.phases
    times = {
        "launch": phases.launch_us,
        "fill": phases.fill_us,
        "steady state": phases.steady_us,
        "drain": phases.drain_us,
    }
    rows: list[list[Cell]] = [[name, duration(us), Share(fraction(us, report.time_us))] for name, us in times.items()]
    return Section("Phases", rows, "<><")


def _roofline(report: Report) -> Section:
    roofline, seconds = report.roofline, report.time_us / 1e6
    arithmetic = f"{with_prefix(roofline.flops, 'FLOP')} at {with_prefix(fraction(roofline.flops, seconds), 'FLOP/s')}"
    traffic = f"{size(roofline.dram_bytes)} at {with_prefix(fraction(roofline.dram_bytes, seconds), 'B/s')}"
    peak = with_prefix(roofline.peak_tflops * 1e12, "FLOP/s")
    rows = [
        ("arithmetic", f"{arithmetic}; the peak is {peak}" if roofline.flops else "none on floats"),
        ("DRAM traffic", f"{traffic}; the peak is {with_prefix(roofline.peak_gb_per_s * 1e9, 'B/s')}"),
        ("least traffic", f"{size(roofline.least_bytes)}, if each byte moved only once"),
        ("plain roofline", f"{duration(roofline.time_us)}, from those peaks alone"),
    ]
    return Section("Roofline", rows, "<<")


def _occupancy(report: Report) -> Section:
    held, device = report.occupancy, report.device
    estimated = " (estimated: the kernel was not built)" * held.is_estimate
    rows = [
        ("blocks", f"{held.blocks:,}, on {device.processors} processors"),
        ("threads", f"{held.threads:,} for each block"),
        ("at once", f"{counted(held.blocks_per_processor, 'block')} on each processor, limited by {held.limited_by}"),
        ("waves", number(held.waves)),
        ("block order", held.order),
        ("registers", f"{held.registers} for each thread{estimated}"),
        ("spills", f"{size(held.spill_bytes) if held.spill_bytes else 'none'}{estimated}"),
        ("shared memory", f"{size(held.shared_bytes)} for each block, of {size(device.shared_bytes)}"),
    ]
    return Section("Occupancy", [row for row in rows if row[1]], "<<")


def _steps(report: Report) -> Section:
    rows: list[list[Cell]] = [
        [
            step_place(report, step),
            number(step.count),
            *(f"{cycles:,.0f}" for cycles in (step.cycles, *(step.busy_cycles.get(unit, 0) for unit in UNITS))),
            UNITS.get(step.limit) or RESOURCES[step.limit],
        ]
        for step in report.steps
    ]
    note = (
        "Each row leaves out the loops inside it. Runs are for each block, and the length is for a block that has its "
        "processor to itself. L2 and DRAM are at one processor's share of the bandwidth."
    )
    heads = ("code", "runs", "length", *UNITS.values(), "limit")
    return Section("Cycles of one iteration", rows, "<>>>>>>>><", heads, [note] * bool(rows))


def _arrays(report: Report) -> Section:
    device, hit_rate = report.device, report.l2_hit_rate
    notes = [
        f"L2 hit rate: {'no accesses' if hit_rate is None else percent(hit_rate) + ', as Nsight Compute counts it'}.",
        f"L2 holds {size(device.l2_bytes)}, or {size(shared_capacity_bytes(device))} of data that processors share.",
    ]
    if any(array.reuse_window_bytes is not None for array in report.arrays):
        notes += ["A reuse window is all the data touched between two uses of a tile, for 99 reuses in 100."]
    heads = ("array", "read", "written", "footprint", "DRAM", "reuse window", "fits L2")
    return Section("Traffic of each array", [_array_row(array) for array in report.arrays], "<>>>>><", heads, notes)


def _array_row(array: ArrayTraffic) -> list[str]:
    sizes = map(size, (array.read_bytes, array.written_bytes, array.footprint_bytes, array.dram_bytes))
    window = "no reuse" if array.reuse_window_bytes is None else size(array.reuse_window_bytes)
    return [f"{array.name}: {array.type}", *sizes, window, {None: "-", True: "yes", False: "no"}[array.fits_l2]]


def _collectives(report: Report) -> Section:
    times = [(each.description, each.time_us) for each in report.collectives]
    if times:
        times.append(("the whole step, with the kernel and no overlap", report.time_us + sum(us for _, us in times)))
    rows = [(description, duration(us)) for description, us in times]
    return Section("Collectives (unvalidated: never checked against hardware)", rows, "<>")


def _findings(title: str, findings: Sequence[Finding]) -> Section:
    rows: list[list[Cell]] = [[Place(each.file, each.line), each.message] for each in findings]
    return Section(title, rows, "<<", notes=() if rows else NOTHING)
