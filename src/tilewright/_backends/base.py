"""What the runtime asks of a back end."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from tilewright._backends.devices import Device, Driver
from tilewright._errors import TileUnsupportedFeatureError
from tilewright._ir import Function

if TYPE_CHECKING:
    from tilewright._backends.export import Export

#: Goes up with any change, here or in the IR, that an outside back end could not ignore.
PROTOCOL_VERSION = 1

Grid = tuple[int, int, int]


@dataclass(frozen=True)
class Resources:
    """What one block of a compiled kernel takes. Zero where the target has no such thing.

    On the CPU, `shared_bytes` is each thread's scratch memory.
    """

    registers: int = 0
    spill_bytes: int = 0
    shared_bytes: int = 0
    threads: int = 0


@dataclass(frozen=True)
class Remark:
    """A fast path that the compiler took or declined, and why."""

    file: str
    line: int
    message: str
    declined: bool = False

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.message}"


@dataclass(frozen=True)
class Artifact:
    """The result of compiling: plain data, which the disk cache stores."""

    source: str = ""
    binary: bytes = b""
    resources: Resources = Resources()
    remarks: tuple[Remark, ...] = ()
    #: Whatever else `Backend.load` needs, in JSON's types.
    interface: dict[str, Any] = field(default_factory=dict)


class ArrayArgument(NamedTuple):
    """Strides count elements. An axis of extent 1 has stride 1 if it is the unit axis, and otherwise 0."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


def byte_range(address: int, shape: Sequence[int], strides: Sequence[int], itemsize: int) -> tuple[int, int]:
    """An array's first byte, and the one after its last. Strides count elements, and may be negative."""
    if 0 in shape:
        return address, address
    low = high = 0
    for extent, stride in zip(shape, strides, strict=True):
        if stride < 0:
            low += (extent - 1) * stride
        else:
            high += (extent - 1) * stride
    return address + low * itemsize, address + (high + 1) * itemsize


Argument = ArrayArgument | list[ArrayArgument] | bool | int | float
#: Called with a grid that is not empty, one argument for each parameter of the function, and a stream handle.
Launcher = Callable[[Grid, Sequence[Argument], int], None]
#: Called with a stream handle and then `passed` of each argument.
BoundLauncher = Callable[..., None]


def passed(argument: Argument) -> object:
    """An array's address, a list's addresses or a scalar's value."""
    if isinstance(argument, list):
        return [item.address for item in argument]
    return argument.address if isinstance(argument, ArrayArgument) else argument


class BindingLauncher(Protocol):
    """What a launcher may offer besides, to make repeated launches cheap."""

    def bind(self, grid: Grid, arguments: Sequence[Argument], early: bool = False) -> BoundLauncher:
        """Fixes the grid, shapes and strides. A scalar may then come as any Python number that rounds to its value.

        An `early` launch may start before the previous kernel on its stream has finished.
        """


class Backend(ABC):
    """Compiles and launches for one target, whose name it is made with. Making one must not touch the hardware."""

    #: The `PROTOCOL_VERSION` that an outside back end was written for, as a literal.
    protocol: int
    #: Speaks for the devices whose arrays it takes. None if it takes only host arrays.
    driver: Driver | None = None
    takes_host_arrays = True
    #: Whether artifacts are kept, in memory and on disk.
    is_cached = True
    #: If not, the tuner tries only one of the configurations that differ in nothing but hints.
    uses_hints = True
    #: If not, `tw.guard` does not race it against a reference.
    is_for_speed = True

    def __init__(self, target: str) -> None:
        self.target = target

    @abstractmethod
    def fingerprint(self) -> str:
        """Everything outside Tilewright's own source that affects `compile`, such as the versions of tools."""

    @abstractmethod
    def compile(self, function: Function) -> Artifact:
        """Takes the front end's IR, which it must not change, and needs no device."""

    @abstractmethod
    def load(self, function: Function, artifact: Artifact, device: int) -> Launcher:
        """Makes a compiled kernel ready to run on the device with that ordinal, which is 0 for host arrays."""

    @abstractmethod
    def status(self) -> str:
        """What it runs on here, for `tilewright info`. If it cannot run, its error says what is missing."""

    def runs_on(self, device: Device) -> bool:
        """Whether its code runs on that device of its driver's."""
        return device.target == self.target

    def limited(self, device: Device) -> Device:
        """What `tw.device` reports when this target is requested on a device whose default is another."""
        return replace(device, target=self.target)

    def device_for_host_arrays(self) -> Device | None:
        """What `tw.device` reports for host arrays under this target, if that is not the CPU."""
        return None

    def _export(self, export: "Export", artifact: Artifact) -> dict[str, bytes]:
        """The files of `CompiledKernel.export`, by name. This is no part of the public protocol."""
        raise TileUnsupportedFeatureError(
            f"kernels for {self.target} cannot be exported: compile for a `cpu` or an `sm_` target"
        )
