from dataclasses import replace

import pytest

from tilewright._explain.display import wording
from tilewright._explain.display.text import render_text


def rows(report):
    return [" ".join(line.split()) for line in render_text(report).splitlines()]


def test_the_headline_comes_first_and_then_the_advice(report):
    head, advice, *_ = render_text(report).split("\n\n")
    assert head.splitlines()[0] == "product: 200 µs predicted, limited by tensor cores"
    assert "NVIDIA H100" in head and "TM=128, TK=64" in head
    assert advice.splitlines()[-1].split(maxsplit=3) == ["1.25x", "160", "µs", "Use 4 stages."]


@pytest.mark.parametrize(
    "row",
    [
        "tensor cores 180 µs 90% " + "#" * 27,
        "special functions 0 µs 0%",
        "fill 0.75 µs <1%",
        "arithmetic 120 GFLOP at 600 TFLOP/s; the peak is 800 TFLOP/s",
        "DRAM traffic 140 MiB at 734 GB/s; the peak is 2.93 TB/s",
        "at once 1 block on each processor, limited by shared memory",
        "waves 3.88",
        "spills 24 B",
        "loop at product.py:12 64 540 512 21 0 333 444 0 tensor",
        "b: bfloat16[4096, 4096] 1 GiB 0 B 32 MiB 75 MiB 60 MiB no",
        "c: bfloat16[4096, 4096] 0 B 32 MiB 32 MiB 32 MiB no reuse -",
        "product.py:14 a store takes 2 passes",
        "product.py:13 a load uses 25% of each sector",
        "product.py:13 no copy engine: the rows are not aligned",
        "Collectives (unvalidated: never checked against hardware)",
        "all-reduce of 32 MiB among 8 1.5 ms",
        "the whole step, with the kernel and no overlap 1.7 ms",
        "- L2 starts empty.",
    ],
)
def test_figures_are_shown(report, row):
    assert row in rows(report)


@pytest.mark.parametrize(
    ("measured", "assumed", "label"),
    [
        (("clock_mhz",), (), "measured"),
        ((), ("clock_mhz",), "from datasheets, not measured"),
        (("clock_mhz", "l2_gb_per_s"), ("launch_us",), "partly measured (2 measured figures, 1 assumed)"),
    ],
)
def test_a_profile_says_how_far_it_is_measured(report, measured, assumed, label):
    device = replace(report.device, measured=measured, assumed=assumed)
    assert f"profile h100, {label}" in rows(replace(report, device=device))


def test_estimated_registers_are_marked(report):
    guessed = replace(report, occupancy=replace(report.occupancy, is_estimate=True))
    assert "estimated" in render_text(guessed) and "estimated" not in render_text(report)


def test_the_parts_of_a_split_loop_are_told_apart(report):
    body, loop = report.steps
    text = render_text(replace(report, steps=(body, loop, replace(loop))))
    assert "product.py:12, part 1" in text and "product.py:12, part 2" in text


def test_a_launch_that_does_nothing(idle_report):
    text = render_text(idle_report)
    assert "L2 hit rate: no accesses" in text and "Bank conflicts: none\nUncoalesced accesses: none" in text
    assert "Collectives" not in text


def test_control_characters_are_spelled_out(report_with):
    text = render_text(report_with("\x1b[2J\r\n\x9b\u202e\udc80é"))
    assert all(line.isprintable() for line in text.split("\n"))
    assert text.startswith(r"product\x1b[2J\r\n\x9b\u202e\udc80é: ")


def test_long_text_wraps_and_none_is_lost(report_with):
    short, long = (render_text(report_with("§" * count)) for count in (1, 300))
    assert max(map(len, long.splitlines())) <= 100
    assert long.count("§") == 300 * short.count("§")


@pytest.mark.parametrize(
    ("function", "value", "text"),
    [
        (wording.duration, 999.7, "1 ms"),
        (wording.duration, 1e-9, "0 µs"),
        (wording.duration, 4.2e9, "4,200 s"),
        (wording.size, 1023, "1,023 B"),
        (wording.size, 1536, "1.5 KiB"),
        (wording.number, 99.96, "100"),
    ],
)
def test_units(function, value, text):
    assert function(value) == text
