"""What `score.py` and `fit.py` share: their arguments, the measured figure of each case, and tables."""

import argparse
import sys
from pathlib import Path

import measurements

from tilewright._analysis.profiles import closest_profile, named_profile
from tilewright._backends.cuda.driver import Properties
from tilewright._errors import TileError

HIT_RATE, DRAM_READS, L2_READS = (
    "lts__t_sector_hit_rate.pct",
    "dram__bytes_read.sum",
    "lts__t_sectors_srcunit_tex_op_read.sum",
)


def parser_for(description):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path, help="written by measure.py")
    parser.add_argument("--profile", help="a name or a file; by default the shipped one for the measured device")
    return parser


def open_inputs(options):
    """The measurements and the profile."""
    stored = measurements.read(options.file)
    try:
        profile = named_profile(options.profile) if options.profile else closest_profile(Properties(**stored["device"]))
    except TileError as error:
        sys.exit(error.message)
    print(f"Measured on an {stored['device']['name']}. Profile {profile.name}: {profile.origin}\n")
    return stored, profile


def measured(stored, section, chosen):
    """Yields each case with its entry, or says why it has none."""
    for case in chosen:
        entry = stored[section].get(case.name) or {"failure": "not measured"}
        reason = stored["builds"].get(case.name, {}).get("failure") or entry.get("failure")
        if not reason and section == "counters" and not entry.keys() >= {HIT_RATE, DRAM_READS, L2_READS}:
            reason = "a counter is missing"
        if reason:
            print(f"MISSING {case.name}: {reason}")
        else:
            yield case, entry


def read_bytes(prediction, field):
    """A field of the traffic, for all the reads of a launch."""
    reads = (traffic for transfer, traffic in prediction.replay.traffic.items() if transfer.reads)
    return sum(getattr(traffic, field) for traffic in reads) * prediction.study.trace.blocks


def table(header, rows):
    """In Markdown."""
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in row), "|")
    print()
