"""Prices one configuration of a kernel without building it."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from tilewright._analysis.devices import Profile
from tilewright._analysis.launches import Launch, plan_launch
from tilewright._analysis.registers import estimate_registers
from tilewright._analysis.roofline import roofline
from tilewright._analysis.timing import Prediction, Study
from tilewright._backends.gpu.pipeline.clusters import Pairing, pair_blocks
from tilewright._ir import format_function
from tilewright._runtime.build import collector_paused
from tilewright._runtime.grids import GridLike
from tilewright._runtime.kernel import kernel as Kernel


@dataclass(frozen=True)
class Price:
    prediction: Prediction

    @property
    def time_us(self) -> float:
        return self.prediction.time_us

    @property
    def roofline_us(self) -> float:
        return roofline(self.prediction).time_us

    @property
    def l2_hit_rate(self) -> float | None:
        return self.prediction.l2_hit_rate

    @property
    def identity(self) -> Hashable:
        """Equal for two prices of what would be the same launch."""
        launch = self.prediction.study.launch
        plan, (_, *code) = launch.plan, format_function(launch.function).splitlines()
        rings = [ring.slots for ring in plan.memory.distinct_rings] + [each.slots for each in plan.pipelines]
        slots = rings, self.prediction.study.trace.depths.values()
        return launch.grid, tuple(code), plan.economy, plan.threads, plan.order, launch.is_paired, *map(tuple, slots)

    @property
    def alternatives(self) -> list[dict[str, int]]:
        """Hints, each of which changes one of the compiler's own choices to a neighbour. The user's hints stand."""
        launch = self.prediction.study.launch
        options = [{name: value} for name, values in neighbouring_hints(launch).items() for value in values]
        return [hint for hint in options if launch.kernel._hints[next(iter(hint))] is None]


def price(kernel: Kernel, grid: GridLike, args: Sequence[Any], profile: Profile, stream: int | None = None) -> Price:
    with collector_paused():
        return Price(predict(plan_launch(kernel, grid, args, profile, stream), profile))


def predict(launch: Launch, profile: Profile) -> Prediction:
    return Prediction(Study.of(launch), profile, *estimate_registers(launch.plan, profile))


def neighbouring_hints(launch: Launch) -> dict[str, list[int]]:
    plan = launch.plan
    groups = plan.consumer_threads / plan.target.group_threads
    choices = {
        "num_warp_groups": [count for count in (1, 2, 3) if count != groups and groups / 2 <= count <= 2 * groups]
    }
    steps = [each.slots // len(each.stages) for each in plan.pipelines]
    steps = steps or [max((stash.slots for stash in plan.memory.stashes), default=0)]
    if stages := plan.memory.loop_slots or min(steps, default=0):
        choices["num_stages"] = [n for n in dict.fromkeys([stages // 2, stages - 1, stages + 1]) if 2 <= n <= 8]
    if order := plan.order:
        choices["persistent"] = [False] * plan.target.has_roles
        pairing = pair_blocks(plan.loader, plan.memory, order, plan.target)
        if isinstance(pairing, Pairing) and launch.blocks[pairing.axis] % 2 == 0:
            choices["cluster"] = [2]
        rows = launch.blocks[order.axes[1]] * launch.blocks[order.axes[2]]
        band = min(order.band_rows(launch.blocks[order.axes[0]]), rows)
        choices["block_band"] = [
            n for n in dict.fromkeys([band // 2, min(2 * band, rows, 64)]) if 0 < n <= 64 and n != band
        ]
    return choices
