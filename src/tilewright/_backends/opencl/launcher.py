"""Builds a kernel with a device's driver, and launches it."""

import struct
import threading
from collections.abc import Sequence
from typing import Any

import pyopencl as cl

from tilewright._backends.base import Argument, ArrayArgument, Grid
from tilewright._backends.gpu.interface import Interface, ListTable
from tilewright._backends.opencl.devices import Site
from tilewright._backends.opencl.features import build_options, check_features
from tilewright._backends.opencl.memory import InPlace, Staged, arrange, spans_of
from tilewright._backends.opencl.pocl import pocl_options
from tilewright._backends.opencl.reports import Report
from tilewright._backends.opencl.signature import OFFSET_BITS, Signature
from tilewright._errors import TileCompilerExecutionError, TileError, TileUnsupportedFeatureError
from tilewright._ir import Function
from tilewright._ir.arrays import written_positions

#: Many drivers count the work-items along an axis in 32 bits.
_MOST_WORK_ITEMS = 2**31


class OpenCLLauncher:
    def __init__(self, function: Function, source: str, interface: Interface, signature: Signature, site: Site) -> None:
        self._interface, self._signature, self._site = interface, signature, site
        self._itemsizes = [parameter.dtype.itemsize for parameter in function.body.args]
        self._written = written_positions(function)
        self._layout = struct.Struct(f"@Q{''.join(field.format for field in interface.fields)}0Q")
        self._kernel = _build(source, interface, signature, site)
        #: A kernel holds its arguments from when they are set until it is enqueued.
        self._lock = threading.Lock()

    def __call__(self, grid: Grid, arguments: Sequence[Argument], stream: int) -> None:
        try:
            self._launch(grid, arguments, stream)
        except cl.Error as error:
            name = self._site.device.name.strip()
            raise TileError(f"the OpenCL device {name} could not run {self._interface.symbol}: {error}") from error

    def _launch(self, grid: Grid, arguments: Sequence[Argument], stream: int) -> None:
        signature, queue, parts = self._signature, self._site.queue(stream), self._interface.launches(grid, 0)

        def order() -> None:
            if queue.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE:
                cl.enqueue_barrier(queue)

        order()
        spans = {i: spans_of(_arrays(arguments[i]), self._itemsizes[i]) for i, _, _ in signature.slots}
        memory = arrange(signature, spans, queue)
        report = Report(signature.messages, queue) if signature.messages else None
        buffers = [*memory.buffers, *([report.buffer] if report else [])]
        order()
        most_groups = _MOST_WORK_ITEMS // self._interface.threads
        for first_block, (groups, *others) in parts:
            for first in range(0, groups, most_groups):
                passed = self._pack(arguments, memory, grid, (first, *first_block[1:]))
                self._enqueue(queue, buffers, passed, (min(groups - first, most_groups), *others))
        order()
        memory.bring_back(span for position in self._written for span in spans.get(position, ()))
        order()
        if stream:
            queue.flush()
        else:  # nobody else can wait for this queue
            queue.finish()
        if report:
            report.deliver()

    def _pack(self, arguments: Sequence[Argument], memory: InPlace | Staged, grid: Grid, first: Sequence[int]) -> bytes:
        def address(position: int, array: ArrayArgument) -> int:
            number, offset = memory.locate(position, array.address) if all(array.shape) else (0, 0)
            return number << OFFSET_BITS | offset

        values: list[Any] = []
        tables = b""
        for field in self._interface.fields:
            if field.kind == "scalar":
                values.append(arguments[field.argument])
            elif field.kind in ("address", "table_address"):
                addresses = [address(field.argument, array) for array in _arrays(arguments[field.argument])]
                if field.kind == "address":
                    values += addresses
                else:
                    values.append(self._layout.size + len(tables))
                    tables += ListTable(arguments[field.argument]).at(addresses)
            else:
                values.append(field.fixed_value(arguments, self._interface.in_pieces(grid), first))
        return self._layout.pack(first[0], *values) + tables

    def _enqueue(self, queue: cl.CommandQueue, buffers: list[Any], passed: Any, groups: Sequence[int]) -> None:
        if self._signature.is_indirect:
            passed = cl.Buffer(queue.context, cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR, hostbuf=passed)
        with self._lock:
            for index, argument in enumerate([*buffers, passed]):
                self._kernel.set_arg(index, argument)
            cl.enqueue_nd_range_kernel(
                queue, self._kernel, tuple(groups), (self._interface.threads, 1, 1), g_times_l=True
            )


def _arrays(argument: Argument) -> list[ArrayArgument]:
    assert isinstance(argument, list | ArrayArgument)
    return argument if isinstance(argument, list) else [argument]


def _build(source: str, interface: Interface, signature: Signature, site: Site) -> cl.Kernel:
    device, name = site.device, site.device.name.strip()
    check_features(signature.needs, device)
    options = build_options(device, signature.has_fences) + pocl_options(device, source, interface.threads)
    try:
        program = cl.Program(site.context, source).build(options, [device])
        kernel = cl.Kernel(program, interface.symbol)
    except cl.Error as error:
        raise TileCompilerExecutionError(f"the driver of {name} could not build {interface.symbol}: {error}") from error
    if (most := kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, device)) < interface.threads:
        raise TileUnsupportedFeatureError(
            f"{interface.symbol} has {interface.threads} threads, and {name} has room for {most}: use smaller tiles"
        )
    return kernel
