"""The back end for the `emulate:` targets."""

import sys
from collections.abc import Sequence

from tilewright._backends.base import Argument, Artifact, Backend, Grid, Launcher, Resources
from tilewright._backends.cuda.targets import TARGETS as NVIDIA_TARGETS
from tilewright._backends.devices import Device, host_memory_bytes
from tilewright._backends.emulator import machine, toolchain
from tilewright._backends.emulator.parameters import byte_ranges, pack_params
from tilewright._backends.emulator.source import kernel_source
from tilewright._backends.gpu.interface import Interface, Program
from tilewright._backends.hip.targets import TARGETS as AMD_TARGETS
from tilewright._errors import TileUnsupportedFeatureError
from tilewright._ir import Function

_MAX_THREADS = 1024
# Probing the stack makes a frame of any size hit its guard page. The C++ library would only slow the link down.
_KERNEL_OPTIONS = (
    *("-Og", "-w", "-fwrapv", "-fvisibility=hidden", "-fstack-clash-protection"),
    *(("-nodefaultlibs", "-lm", "-lc", "-lgcc") if sys.platform == "linux" else ()),
)


class EmulatorBackend(Backend):
    is_for_speed = False

    def __init__(self, target: str) -> None:
        super().__init__(target)
        self.target_name = target.removeprefix("emulate:")
        self.table = (NVIDIA_TARGETS | AMD_TARGETS)[self.target_name]

    def status(self) -> str:
        return f"the GPU's code on the CPU, built by {toolchain.find_compiler()[0]}"

    def device_for_host_arrays(self) -> Device:
        kind, shared_bytes = "hip" if self.target_name in AMD_TARGETS else "cuda", self.table.shared_bytes
        return Device(kind, 0, "emulator", self.target, machine.RESIDENT_BLOCKS, shared_bytes, 0, host_memory_bytes())

    def fingerprint(self) -> str:
        return f"emulate:{self.target_name} {toolchain.fingerprint()}"

    def compile(self, function: Function) -> Artifact:
        from tilewright._backends.gpu.compiler import compile_program
        from tilewright._backends.hip.source import hip_program

        if self.target_name in AMD_TARGETS:
            return self.build(hip_program(function, self.target_name))
        return self.build(compile_program(function, self.table))

    def build(self, program: Program) -> Artifact:
        interface, source = program.interface, kernel_source(program, self.target_name)
        binary = toolchain.build_library(source, _KERNEL_OPTIONS)
        resources = Resources(shared_bytes=interface.shared_bytes, threads=interface.threads)
        return Artifact(source, binary, resources, program.remarks, interface.to_json())

    def load(self, function: Function, artifact: Artifact, device: int) -> Launcher:
        interface, shared_bytes = Interface.from_json(artifact.interface), self.table.shared_bytes
        if interface.shared_bytes > shared_bytes or not 1 <= interface.threads <= _MAX_THREADS:
            raise TileUnsupportedFeatureError(
                f"{interface.symbol} needs {interface.shared_bytes} bytes of shared memory and {interface.threads} "
                f"threads, and {self.target_name} has {shared_bytes} and {_MAX_THREADS}: use smaller tiles"
            )
        kernel = machine.LoadedKernel(artifact.binary, interface, self.table.lanes)
        itemsizes = [parameter.dtype.itemsize for parameter in function.body.args]

        def launch(grid: Grid, arguments: Sequence[Argument], stream: int) -> None:
            ranges = byte_ranges(arguments, itemsizes)
            for first_block, blocks in interface.launches(grid, machine.RESIDENT_BLOCKS):
                kernel.run(
                    blocks, pack_params(interface, arguments, grid, first_block), ranges, interface.cluster_blocks(grid)
                )

        return launch
