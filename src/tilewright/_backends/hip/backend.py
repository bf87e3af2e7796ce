"""The back end for AMD GPUs. Loading a cached kernel imports neither the compiler nor hiprtc."""

from tilewright._backends.base import Artifact, Backend, Remark, Resources
from tilewright._backends.gpu.interface import Interface
from tilewright._backends.hip import driver
from tilewright._backends.hip.builders import builder, metadata
from tilewright._backends.hip.driver import HipDriver
from tilewright._backends.hip.launcher import HipLauncher
from tilewright._errors import TileUnsupportedFeatureError
from tilewright._ir import Function


class HipBackend(Backend):
    driver: HipDriver = HipDriver()
    takes_host_arrays = False

    def status(self) -> str:
        gpus = [self.driver.device(ordinal) for ordinal in range(driver.device_count())]
        if not (models := dict.fromkeys(gpu.name for gpu in gpus if self.runs_on(gpu))):
            present = ", ".join(f"{gpu.name} ({gpu.target})" for gpu in gpus) or "none"
            raise TileUnsupportedFeatureError(f"it needs a GPU of type {self.target}, and this machine has {present}")
        return f"{', '.join(models)}, built by {builder().path.name}"

    def fingerprint(self) -> str:
        return f"{self.target} {builder().fingerprint()}"

    def compile(self, function: Function) -> Artifact:
        from tilewright._backends.hip.source import hip_program, hip_source

        program = hip_program(function, self.target)
        interface, remarks, source = program.interface, program.remarks, hip_source(program, self.target)
        code = builder().build(source, self.target)
        # Spills to the accumulation registers are counted too, but take no memory.
        spill_bytes = min(4 * metadata(code, ".vgpr_spill_count"), metadata(code, ".private_segment_fixed_size"))
        if spill_bytes:
            message = f"each thread spills {spill_bytes} bytes of registers to memory: try smaller tiles"
            remarks += (Remark(*interface.lines[0], message, declined=True),)
        resources = Resources(metadata(code, ".vgpr_count"), spill_bytes, interface.shared_bytes, interface.threads)
        return Artifact(source, code, resources, remarks, interface.to_json())

    def load(self, function: Function | None, artifact: Artifact, device: int) -> HipLauncher:
        return HipLauncher(artifact.binary, Interface.from_json(artifact.interface), device)
