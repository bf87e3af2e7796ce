"""Finds advice by changing a launch and pricing it again."""

from collections.abc import Iterator
from dataclasses import replace

from tilewright._analysis.caches import shared_capacity_bytes
from tilewright._analysis.pricing import predict
from tilewright._analysis.report import Advice
from tilewright._analysis.timing import Prediction
from tilewright._explain.changes import changes
from tilewright._explain.subjects import Subject
from tilewright._runtime.build import collector_paused

#: Smaller gains are within the model's noise.
_LEAST_SPEEDUP, _MOST_ADVICE = 1.03, 6


def advise(subject: Subject) -> tuple[Advice, ...]:
    """Of the changes on one topic, only one is given: the first, unless a later one is clearly better."""
    now, best = subject.prediction, dict[str, tuple[float, str]]()
    with collector_paused():
        # The changes are not built, so they are compared with a prediction for which this launch was not either.
        unbuilt = predict(subject.launch, now.profile) if subject.artifact else now
        for topic, message, changed in changes(replace(subject, prediction=unbuilt, artifact=None)):
            if (
                changed
                and (speedup := unbuilt.time_us / changed.time_us) > _LEAST_SPEEDUP * best.get(topic, (0, ""))[0]
            ):
                best[topic] = speedup, message
        speedups = [*best.values(), *((now.time_us / time_us, message) for time_us, message in _bounds(now))]
    worthwhile = sorted((entry for entry in speedups if entry[0] >= _LEAST_SPEEDUP), key=lambda entry: -entry[0])
    return tuple(Advice(message, now.time_us / speedup, speedup) for speedup, message in worthwhile[:_MOST_ADVICE])


def _bounds(now: Prediction) -> Iterator[tuple[float, str]]:
    """The best that could come of changes that only the user can make."""
    profile, phases, trace = now.profile, now.phases, now.study.trace
    if now.spill_bytes:
        message = f"Keep fewer or smaller tiles alive at once: each thread spills {now.spill_bytes} bytes."
        yield replace(now, spill_bytes=0).time_us, message
    if any(window > shared_capacity_bytes(profile) for window in now.replay.windows.values()):
        roomy = replace(now, profile=replace(profile, l2_effective_bytes=2**60))
        message = "Let blocks that read the same data run closer together: it has left L2 before it is read again."
        yield roomy.time_us, message
    longest = max((trace.mean_count(each.body) for each in now.passes if each.loop), default=0)
    if (parts := int(min(profile.processors // trace.blocks, longest))) > 1:
        steady_us = max(phases.steady_us / parts, now.busy_us["dram"])
        message = (
            f"Split the loop among {parts} times as many blocks, and combine their results: "
            f"{trace.blocks} of {profile.processors} processors have work."
        )
        yield now.time_us - phases.steady_us + steady_us + profile.launch_us + profile.dram_latency_us, message
    if phases.launch_us > now.time_us / 4:
        message = "Fuse the kernel with its neighbour: it is so short that starting it takes much of its time."
        yield max(now.time_us - phases.launch_us, profile.dram_latency_us), message
