"""Launches a loaded kernel. All that follows from shapes, strides and the grid is worked out once, in `bind`."""

import struct
from collections.abc import Sequence
from contextlib import ExitStack
from ctypes import c_char_p, c_void_p
from typing import Any

from tilewright._backends.base import Argument, BoundLauncher, Grid, passed
from tilewright._backends.gpu.interface import Interface, ListTable
from tilewright._backends.hip import driver
from tilewright._errors import TileUnsupportedFeatureError

_MAX_PARAMS_BYTES, _PARAMS_ALIGNMENT = 4096, 64
#: A dispatch counts threads, not blocks, in 32 bits.
_MAX_THREADS_ALONG_X = 2**32 - 1
_CHANGING = ("address", "scalar", "table", "table_address")
_KernelParams = c_char_p * 1


class HipLauncher:
    def __init__(self, code_object: bytes, interface: Interface, device: int) -> None:
        formats = "=" + "".join(f"{f.size_bytes}s" if f.kind == "table" else f.format for f in interface.fields)
        if (size := struct.calcsize(formats)) > _MAX_PARAMS_BYTES:
            raise TileUnsupportedFeatureError(
                f"the arguments of {interface.symbol} take {size} bytes, and HIP allows {_MAX_PARAMS_BYTES}: "
                "pass fewer arrays"
            )
        # The runtime copies the whole struct, padding included.
        self._params = struct.Struct(f"{formats}{-size % _PARAMS_ALIGNMENT if size else _PARAMS_ALIGNMENT}x")
        self._function = driver.load_function(code_object, interface.symbol, device)
        self._interface, self._device, self._is_alone = interface, device, driver.device_count() == 1

    def __call__(self, grid: Grid, arguments: Sequence[Argument], stream: int) -> None:
        self.bind(grid, arguments)(stream, *map(passed, arguments))

    def bind(self, grid: Grid, arguments: Sequence[Argument], early: bool = False) -> BoundLauncher:
        """HIP has no dependent launch, so an `early` one waits like any other."""
        interface, fields = self._interface, list(enumerate(self._interface.fields))
        parts = [self._part(grid, arguments, *part) for part in interface.launches(grid, resident_blocks=0)]
        plain = [(slot, field.argument) for slot, field in fields if field.kind in ("address", "scalar")]
        tables = [(slot, f, ListTable(arguments[f.argument])) for slot, f in fields if f.kind.startswith("table")]

        def launch_parts(stream: int, changes: Sequence[tuple[int, object]]) -> None:
            for dimensions, fixed in parts:
                operands = fixed.copy()
                for slot, value in changes:
                    operands[slot] = value
                self._launch(dimensions, operands, stream)

        def launch(stream: int, *values: Any) -> None:
            changes = [(slot, values[position]) for slot, position in plain]
            if not tables and (self._is_alone or driver.current_device() == self._device):
                return launch_parts(stream, changes)
            with driver.on_device(self._device), ExitStack() as stack:
                for slot, field, table in tables:
                    data = table.at(values[field.argument])
                    upload = field.kind == "table_address" and driver.uploaded(data, self._device, stream)
                    changes.append((slot, stack.enter_context(upload) if upload else data))
                launch_parts(stream, changes)

        return launch

    def _part(
        self, grid: Grid, arguments: Sequence[Argument], first_block: Sequence[int], blocks: Sequence[int]
    ) -> tuple[tuple[int, ...], list[object]]:
        """The dimensions of one launch, and the fields that stay the same."""
        interface, whole = self._interface, self._interface.in_pieces(grid)
        if blocks[0] * interface.threads > _MAX_THREADS_ALONG_X:
            raise ValueError(
                f"the grid {grid} of {interface.symbol} takes {blocks[0] * interface.threads} threads along axis "
                f"{interface.axes[0]}, and HIP allows {_MAX_THREADS_ALONG_X}: spread its blocks over two axes"
            )
        fixed: list[object] = [
            None if field.kind in _CHANGING else field.fixed_value(arguments, whole, first_block)
            for field in interface.fields
        ]
        return (*blocks, interface.threads, 1, 1, interface.shared_bytes), fixed

    def _launch(self, dimensions: tuple[int, ...], operands: list[object], stream: int) -> None:
        params, launch = _KernelParams(self._params.pack(*operands)), driver.library().hipModuleLaunchKernel
        if status := launch(self._function, *dimensions, c_void_p(stream), params, None):
            raise driver.failure(f"launching {self._interface.symbol}", status)
