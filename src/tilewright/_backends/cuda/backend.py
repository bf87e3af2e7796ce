"""The back end for NVIDIA GPUs. Loading a cached kernel imports neither the compiler nor NVRTC's library."""

from dataclasses import replace
from typing import TYPE_CHECKING

from tilewright._backends.base import Artifact, Backend, Remark, Resources
from tilewright._backends.cuda import driver, generations, nvrtc
from tilewright._backends.cuda.devices import CudaDriver
from tilewright._backends.cuda.launcher import CudaLauncher
from tilewright._backends.cuda.source import cuda_source
from tilewright._backends.devices import Device
from tilewright._backends.gpu.interface import Interface, Program
from tilewright._errors import TileError, TileUnsupportedFeatureError
from tilewright._ir import Function

if TYPE_CHECKING:
    from tilewright._backends.export import Export

#: Of a multiprocessor.
_REGISTERS = 65536
_BEARABLE_SPILL_BYTES = 64


class CudaBackend(Backend):
    driver: CudaDriver = CudaDriver()
    takes_host_arrays = False

    def status(self) -> str:
        problems, models = [], []
        try:
            gpus = [self.driver.device(ordinal) for ordinal in range(driver.device_count())]
            if not (models := [gpu.name for gpu in gpus if self.runs_on(gpu)]):
                present = ", ".join(f"{gpu.name} ({gpu.target})" for gpu in gpus) or "none"
                problems.append(f"it needs a GPU of type {self.target}, and this machine has {present}")
        except TileError as error:
            problems.append(error.message)
        try:
            nvrtc.library_path()
        except TileError as error:
            problems.append(error.message)
        if problems:
            raise TileUnsupportedFeatureError("; ".join(problems))
        return ", ".join(dict.fromkeys(models))

    def runs_on(self, device: Device) -> bool:
        card = driver.properties(device.index)
        return device.target == self.target or generations.runs_on(self.target, card.target, card.shared_bytes)

    def limited(self, device: Device) -> Device:
        shared_bytes = min(device.shared_bytes, generations.GENERATIONS[self.target].shared_bytes)
        return replace(device, target=self.target, shared_bytes=shared_bytes)

    def fingerprint(self) -> str:
        return f"{self.target} {nvrtc.fingerprint()}"

    def compile(self, function: Function) -> Artifact:
        from tilewright._backends.cuda.assembly import check_inline_ptx
        from tilewright._backends.cuda.targets import TARGETS
        from tilewright._backends.gpu.compiler import plan_program
        from tilewright._backends.gpu.emit.kernel import emit_kernel

        check_inline_ptx(function, TARGETS[self.target].architecture)
        plan = plan_program(function, TARGETS[self.target])
        artifact = self.build(emit_kernel(plan))
        if plan.resident_blocks or 2 * artifact.resources.registers * plan.threads <= _REGISTERS:
            return artifact
        # A block that is alone leaves memory idle while it computes. Only ptxas knows if half the registers would do.
        squeezed = self.build(emit_kernel(replace(plan, is_squeezed=True)))
        return squeezed if squeezed.resources.spill_bytes <= _BEARABLE_SPILL_BYTES else artifact

    def build(self, program: Program) -> Artifact:
        from tilewright._backends.cuda.targets import TARGETS

        interface, source = program.interface, cuda_source(program)
        built = nvrtc.build(source, TARGETS[self.target].architecture)
        messages = [f"ptxas: {message}" for message in built.slowdowns]
        if built.spill_bytes:
            messages.append(f"each thread spills {built.spill_bytes} bytes of registers to memory: try smaller tiles")
        resources = Resources(built.registers, built.spill_bytes, interface.shared_bytes, interface.threads)
        remarks = program.remarks + _declined(interface, messages)
        return Artifact(source, built.cubin, resources, remarks, interface.to_json())

    def _export(self, export: "Export", artifact: Artifact) -> dict[str, bytes]:
        from tilewright._backends.cuda.export import export_files

        return export_files(export, artifact)

    def load(self, function: Function | None, artifact: Artifact, device: int) -> CudaLauncher:
        binary = generations.binary_for(artifact.source, artifact.binary, self.target, driver.properties(device).target)
        return CudaLauncher(binary, Interface.from_json(artifact.interface), device)


def _declined(interface: Interface, messages: list[str]) -> tuple[Remark, ...]:
    """Remarks about a whole kernel, which point at its first line."""
    file, line = interface.lines[0] if interface.lines else (interface.symbol, 0)
    return tuple(Remark(file, line, message, declined=True) for message in messages)
