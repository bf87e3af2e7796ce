"""The plain roofline of a launch: its arithmetic at the peak rate, or its distinct bytes at that of DRAM."""

from collections import Counter

from tilewright._analysis.report import Roofline
from tilewright._analysis.timing import Prediction
from tilewright._ir import dtypes


def roofline(prediction: Prediction) -> Roofline:
    profile, trace, replay = prediction.profile, prediction.study.trace, prediction.replay
    products, others = Counter[float](), Counter[float]()
    for each in prediction.passes:
        for op, share in each.ops:
            if op.kind not in ("mma", "mma_start", "map", "reduce") or op.attrs.get("fn") in ("cast", "select"):
                continue
            count, first = round(share * trace.mean_count(each.body) * trace.blocks), op.operands[0]
            lanes = profile.double_per_cycle if first.dtype == dtypes.float64 else profile.alu_per_cycle
            tflops = 2 * lanes * profile.processors * profile.clock_mhz / 1e6
            if "choice" in op.attrs:
                if op.attrs["choice"].unit:
                    tflops = profile.sustained_tflops.get(profile.multiplied_as(first.dtype), 2 * tflops)
                products[tflops] += count * 2 * op.result.size * first.shape[-1]
            elif first.dtype.is_float:
                others[tflops] += count * first.size

    work = products or others
    flops, compute_us = sum(work.values()), sum(amount / tflops / 1e6 for tflops, amount in work.items())
    uses = {(each.parameter, is_write) for each in replay.traffic for is_write in (each.writes, not each.reads)}
    least_bytes = sum(replay.footprints[parameter] for parameter, _ in uses)
    dram_bytes = sum(traffic.dram_bytes for traffic in replay.traffic.values()) * trace.blocks
    peak = (
        flops / compute_us / 1e6 if flops else 2 * profile.alu_per_cycle * profile.processors * profile.clock_mhz / 1e6
    )
    time_us = max(compute_us, least_bytes / profile.dram_copy_gb_per_s / 1e3)
    return Roofline(flops, least_bytes, dram_bytes, peak, profile.dram_copy_gb_per_s, time_us)
