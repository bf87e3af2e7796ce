"""What the model knows of a device."""

from collections.abc import Mapping
from dataclasses import dataclass

from tilewright._ir import DType


@dataclass(frozen=True)
class Profile:
    """A processor is a streaming multiprocessor, or a compute unit. Rates `per_cycle` are those of one processor."""

    #: What users call it, such as "h100"; and what its driver does.
    name: str
    title: str
    #: Such as "sm_90".
    target: str
    #: The fields that probes measured, and those that no datasheet gives and that are taken from a similar device.
    #: All others are from datasheets, or from the driver.
    measured: tuple[str, ...]
    assumed: tuple[str, ...]
    #: Where the figures come from.
    origin: str

    processors: int
    threads_per_processor: int
    blocks_per_processor: int
    registers_per_processor: int
    #: The most that one block can have.
    shared_bytes: int
    #: A processor's first-level cache, when no shared memory is taken from it.
    l1_bytes: int
    l2_bytes: int
    #: The most data that can be read again and again, each line by few processors, with half of it still found in L2.
    l2_effective_bytes: int

    #: Under a light load.
    clock_mhz: float
    #: By the operands' dtype: what the matrix units can do, and what the whole device keeps up on random data.
    tensor_flops_per_cycle: Mapping[str, float]
    sustained_tflops: Mapping[str, float]
    #: Instructions, counted for each thread: float32 arithmetic, float64 arithmetic, special functions.
    alu_per_cycle: float
    double_per_cycle: float
    special_per_cycle: float
    shared_bytes_per_cycle: float
    #: What one processor can take from L2, and what all can.
    l2_bytes_per_cycle: float
    l2_gb_per_s: float
    #: For reads alone, and for a copy, which counts its reads and its writes.
    dram_read_gb_per_s: float
    dram_copy_gb_per_s: float

    #: Of a load, on an idle device.
    l2_latency_us: float
    dram_latency_us: float
    #: From one empty kernel to the next, in a graph.
    launch_us: float
    #: How many empty blocks the whole device starts.
    blocks_per_us: float

    #: A processor reaches the others through its own, which keeps a copy.
    l2_partitions: int = 1

    def multiplied_as(self, dtype: DType) -> str:
        """The key of a dtype's rates. Where there is none for the 8-bit floats, they are widened."""
        is_widened = dtype.is_float and dtype.itemsize == 1 and dtype.name not in self.tensor_flops_per_cycle
        return "float16" if is_widened else dtype.name
