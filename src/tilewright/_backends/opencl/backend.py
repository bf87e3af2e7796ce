"""The back end for OpenCL. An artifact is source alone: each driver builds and caches its own binaries."""

from dataclasses import asdict
from typing import Any

from tilewright._backends.base import Artifact, Backend, Launcher, Resources
from tilewright._backends.devices import Device
from tilewright._backends.opencl.devices import Limits, OpenCLDriver, default_device, limits_of, site
from tilewright._errors import TileError, TileUnsupportedFeatureError
from tilewright._ir import Function

#: Layouts give neighbouring elements to this many threads. Nothing relies on their running in step.
_LANES = 32


class OpenCLBackend(Backend):
    driver: OpenCLDriver = OpenCLDriver()

    def status(self) -> str:
        _check_device(device := default_device())
        return f"{device.name.strip()} ({device.platform.name.strip()})"

    def device_for_host_arrays(self) -> Device:
        return self.driver.device(0)

    def fingerprint(self) -> str:
        return str(_default_limits())

    def compile(self, function: Function) -> Artifact:
        return _compile(function, _default_limits())

    def load(self, function: Function, artifact: Artifact, device: int) -> Launcher:
        _check_device(chosen := site(device).device)
        from tilewright._backends.gpu.interface import Interface
        from tilewright._backends.opencl.launcher import OpenCLLauncher
        from tilewright._backends.opencl.signature import Signature

        limits, taken = limits_of(chosen), artifact.resources
        if taken.shared_bytes > limits.shared_bytes or taken.threads > limits.threads:  # it is not the default device
            artifact = _compile(function, limits)
        interface, signature = Interface.from_json(artifact.interface["kernel"]), artifact.interface["signature"]
        return OpenCLLauncher(function, artifact.source, interface, Signature(**signature), site(device))


def _default_limits() -> Limits:
    try:
        _check_device(device := default_device())
    except TileError:
        return Limits()
    return limits_of(device)


def _check_device(device: Any) -> None:
    lacks = {
        "OpenCL C 1.2": device.opencl_c_version.startswith(("OpenCL C 1.0", "OpenCL C 1.1")),
        "a compiler": not device.compiler_available,
        "64-bit integers": device.profile != "FULL_PROFILE" and "cles_khr_int64" not in device.extensions,
        "little-endian memory": not device.endian_little,
        f"work-groups of {_LANES}": limits_of(device).threads < _LANES,
    }
    if missing := [what for what, is_missing in lacks.items() if is_missing]:
        raise TileUnsupportedFeatureError(
            f"the OpenCL device {device.name.strip()} lacks {' and '.join(missing)}: choose another with PYOPENCL_CTX"
        )


def _compile(function: Function, limits: Limits) -> Artifact:
    from tilewright._backends.gpu.compiler import plan_program
    from tilewright._backends.gpu.emit.kernel import emit_kernel
    from tilewright._backends.gpu.target import Target
    from tilewright._backends.opencl.dialect import OpenCLDialect

    # OpenCL reports no rates, and a plan with no matrix units hardly depends on them.
    target = Target(
        name="opencl",
        architecture="opencl",
        lanes=_LANES,
        multiprocessors=32,
        shared_bytes=limits.shared_bytes,
        reserved_shared_bytes=0,
        special_functions_per_cycle=16,
        product_bytes_per_cycle=512,
        group_threads=min(128, limits.threads),
        accumulator_registers={1: 64, 2: 64},
        shuffles=False,
        most_threads=limits.threads,
    )
    program = emit_kernel(plan_program(function, target), dialect := OpenCLDialect())
    interface = {"kernel": program.interface.to_json(), "signature": asdict(dialect.signature)}
    resources = Resources(shared_bytes=program.interface.shared_bytes, threads=program.interface.threads)
    return Artifact(program.body, resources=resources, remarks=program.remarks, interface=interface)
