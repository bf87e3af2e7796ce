"""Launches a loaded kernel. All that follows from shapes, strides and the grid is worked out once, in `bind`."""

import ctypes
import itertools
import struct
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from ctypes import byref, c_uint32, c_uint64, c_void_p
from functools import cache
from typing import Any, cast

from tilewright._backends.base import Argument, ArrayArgument, BoundLauncher, Grid, passed
from tilewright._backends.cuda import driver
from tilewright._backends.cuda.generations import starts_early
from tilewright._backends.gpu.interface import TENSOR_MAP_BYTES, TILE_COUNTERS, Field, Interface, ListTable, TensorMap
from tilewright._errors import TileUnsupportedFeatureError

_MAX_PARAMS_BYTES = 32764
_CACHED_ADDRESSES = 256

# The driver's enumerations. A copy that only moves bits takes the unsigned type of the right size.
_DATA_TYPES, _FLOAT32, _TFLOAT32 = {1: 0, 2: 1, 4: 2, 8: 4}, 7, 11
SWIZZLES = {0: 0, 32: 1, 64: 2, 128: 3}
PROMOTIONS = {128: 2, 256: 3}
_NO_INTERLEAVE, _FILL_ZERO = 0, 0
SECTOR_BYTES = 32

#: A `CUlaunchConfig` up to its stream. The stream and the attributes make it `_CONFIG_BYTES` long; `Params` follows.
_DIMENSIONS = struct.Struct("=7I4x")
_CONFIG_BYTES = 64
#: Two `CUlaunchAttribute`s: PROGRAMMATIC_STREAM_SERIALIZATION turned on, and a CLUSTER_DIMENSION of 2, 1, 1.
_ATTRIBUTES = (c_uint64 * 9 * 2)((c_uint64 * 9)(6, 1), (c_uint64 * 9)(4, 2 | 1 << 32, 1))

# Asking which context is current would cost a tenth of a launch. The driver refuses a function of another context
# before it does anything, so the launch is simply tried again in the right one.
_BINDER = """
def binder(dimensions, {bound}):
    def launch(stream, {values}):
        buffer, params = scratch.launch
        pack_into(buffer, 0, dimensions, stream, {operands})
        if status := launch_kernel(buffer, function, params, None):
            if status in wrong_context:
                with on_device(device):
                    status = launch_kernel(buffer, function, params, None)
            if status:
                raise failure(status)
    return launch
"""
#: How `launch` finds each kind of field that changes from one call to the next, given its argument's position.
_OPERANDS = {
    "address": "v{0}",
    "scalar": "v{0}",
    "table": "table{0}(v{0})",
    "table_address": "upload{0}",
    "counter": "counter(stream)",
}


def data_type(map_: TensorMap) -> int:
    return _TFLOAT32 if map_.to_tfloat32 else _FLOAT32 if map_.adds else _DATA_TYPES[map_.itemsize]


def _attributes(early: bool, paired: bool) -> bytes:
    """The end of a `CUlaunchConfig`. It is empty if there are none."""
    first = _ATTRIBUTES[0 if early else 1]
    return struct.pack("=QI", ctypes.addressof(first), early + paired) if early or paired else b""


def _aligned_buffer(size: int, alignment: int = 128) -> ctypes.Array[ctypes.c_char]:
    storage = ctypes.create_string_buffer(size + alignment)
    return (ctypes.c_char * size).from_buffer(storage, -ctypes.addressof(storage) % alignment)


class _Scratch(threading.local):
    """Each thread's own memory for talking to the driver, which copies what it needs before a call returns."""

    def __init__(self) -> None:
        buffer = _aligned_buffer(_CONFIG_BYTES + _MAX_PARAMS_BYTES)
        params = (c_void_p * 1)(ctypes.addressof(buffer) + _CONFIG_BYTES)
        self.launch = (buffer, byref(params))
        self.tensor_map = _aligned_buffer(TENSOR_MAP_BYTES)


_scratch = _Scratch()


class _TensorMaps(dict[int, bytes]):
    """The encoded tensor map of one shape and strides, at each address where it was lately seen."""

    def __init__(self, map_: TensorMap, array: ArrayArgument, device: int) -> None:
        extents, strides, box = map_.geometry(array.shape, array.strides)
        rank = len(extents)
        self._encode = driver.library().cuTensorMapEncodeTiled
        self._element = (data_type(map_), rank)
        # Rows that straddle sectors keep L2 busy as it is, and are up to a tenth slower with the wider fetches.
        fetch_bytes = 128 if any(stride % SECTOR_BYTES for stride in strides[1:]) else map_.fetch_bytes
        self._geometry = (
            (c_uint64 * rank)(*extents),
            (c_uint64 * rank)(*strides[1:]),
            (c_uint32 * rank)(*box),
            (c_uint32 * rank)(*[1] * rank),
            *(_NO_INTERLEAVE, SWIZZLES[map_.swizzle_bytes], PROMOTIONS[fetch_bytes], _FILL_ZERO),
        )
        self._subject, self._device = (map_, array.shape, array.strides), device

    def __missing__(self, address: int) -> bytes:
        buffer = _scratch.tensor_map
        arguments = buffer, *self._element, c_void_p(address), *self._geometry
        if (status := self._encode(*arguments)) in driver.WRONG_CONTEXT:  # as in a thread that has never used CUDA
            with driver.on_device(self._device):
                status = self._encode(*arguments)
        if status:
            map_, shape, strides = self._subject
            raise driver.failure(f"encoding {map_} for shape {shape} and strides {strides} at {address:#x}", status)
        if len(self) >= _CACHED_ADDRESSES:
            self.clear()
        encoded = self[address] = buffer.raw
        return encoded


def _maps_of(map_: TensorMap, argument: Argument, device: int) -> Any:
    """Gives an array's map by its address, or else is a function from a list's addresses to their maps."""
    if not isinstance(argument, list):
        return _TensorMaps(map_, cast(ArrayArgument, argument), device)
    items = [_TensorMaps(map_, item, device) for item in argument]
    return lambda addresses: b"".join(map(_TensorMaps.__getitem__, items, addresses))


class _Counters:
    """Hands out one module's tile counters, so that launches which may overlap in time never share one."""

    def __init__(self) -> None:
        self._unused = iter(range(TILE_COUNTERS))
        self._by_stream: dict[object, int] = {}

    def for_launch(self, stream: int) -> int:
        # A graph may be replayed on any stream, beside anything else.
        if driver.is_capturing(stream):
            return next(self._unused, -1)
        key = threading.current_thread() if stream == driver.PER_THREAD_STREAM else stream
        if (counter := self._by_stream.get(key, -1)) < 0 and (counter := next(self._unused, -1)) >= 0:
            self._by_stream[key] = counter
        return counter


class CudaLauncher:
    def __init__(self, cubin: bytes, interface: Interface, device: int) -> None:
        self._interface = interface
        properties = driver.properties(device)
        self._starts_early = starts_early(properties.target)
        if interface.shared_bytes > properties.shared_bytes:
            raise TileUnsupportedFeatureError(
                f"{interface.symbol} needs {interface.shared_bytes} bytes of shared memory, and the {properties.name} "
                f"has {properties.shared_bytes}: use smaller tiles"
            )
        with driver.on_device(device):
            function = driver.load_function(cubin, interface.symbol, interface.shared_bytes)
            resident = driver.blocks_per_multiprocessor(function, interface.threads, interface.shared_bytes)
        # A kernel that does not fit at all is left for the driver to refuse, which says why.
        self._resident_blocks = max(resident, 1) * properties.multiprocessors
        # Neighbouring fields that `bind` can fill in are packed ahead, as one string of bytes.
        runs = [(changes, list(run)) for changes, run in itertools.groupby(interface.fields, _changes_by_launch)]
        self._fixed_runs = [(struct.Struct(_formats(run)), run) for changes, run in runs if not changes]
        self._runs, self._function, self._device = runs, function, device
        self._binder = cache(self._generate_binder)
        self._binder(False, False)  # so that arguments which cannot be passed are refused at once

    def __call__(self, grid: Grid, arguments: Sequence[Argument], stream: int) -> None:
        self.bind(grid, arguments)(stream, *map(passed, arguments))

    def bind(self, grid: Grid, arguments: Sequence[Argument], early: bool = False) -> BoundLauncher:
        interface, pieced_grid = self._interface, self._interface.in_pieces(grid)
        paired, early = interface.cluster_blocks(grid) > 1, early and self._starts_early
        maps = [_maps_of(map_, arguments[map_.argument], self._device) for map_ in interface.tensor_maps]
        tables = [ListTable(arguments[position]).at for position in self._positions("table")]

        def bind_part(first_block: Sequence[int], blocks: Sequence[int]) -> BoundLauncher:
            dimensions = _DIMENSIONS.pack(*blocks, interface.threads, 1, 1, interface.shared_bytes)
            fixed = [
                layout.pack(*(field.fixed_value(arguments, pieced_grid, first_block) for field in run))
                for layout, run in self._fixed_runs
            ]
            # Only the first part starts early, so that whoever waits for the last has waited for them all.
            return self._binder(early and not any(first_block), paired)(dimensions, *fixed, *maps, *tables)

        parts = [bind_part(*part) for part in interface.launches(grid, self._resident_blocks)]
        uploads = {position: ListTable(arguments[position]) for position in self._positions("table_address")}

        def launch_parts(stream: int, *values: Any) -> None:
            with ExitStack() as stack:
                addresses = [
                    stack.enter_context(driver.uploaded(table.at(values[position]), self._device, stream))
                    for position, table in uploads.items()
                ]
                for part in parts:
                    part(stream, *addresses, *values)

        return parts[0] if len(parts) == 1 and not uploads else launch_parts

    def _positions(self, kind: str) -> list[int]:
        return [field.argument for field in self._interface.fields if field.kind == kind]

    def _generate_binder(self, early: bool, paired: bool) -> Callable[..., BoundLauncher]:
        symbol, maps, attributes = self._interface.symbol, self._interface.tensor_maps, _attributes(early, paired)
        layout = f"={_DIMENSIONS.size}sQ{_CONFIG_BYTES - _DIMENSIONS.size - 8}{'s' if attributes else 'x'}"
        operands = ["attributes"] if attributes else []
        for i, map_ in enumerate(maps):
            layout += f"{TENSOR_MAP_BYTES * (map_.capacity or 1)}s"
            operands.append(f"map{i}(v{map_.argument})" if map_.capacity else f"map{i}[v{map_.argument}]")
        fixed = itertools.count()
        for changes, run in self._runs:
            if changes:
                layout += _formats(run).removeprefix("=")
                operands += [_OPERANDS[field.kind].format(field.argument) for field in run]
            else:
                layout += f"{struct.calcsize(_formats(run))}s"
                operands.append(f"fixed{next(fixed)}")
        if (size := struct.calcsize(layout) - _CONFIG_BYTES) > _MAX_PARAMS_BYTES:
            raise TileUnsupportedFeatureError(
                f"the arguments of {symbol} take {size} bytes, and CUDA allows {_MAX_PARAMS_BYTES}: pass fewer arrays"
            )
        names: dict[str, Any] = {
            "scratch": _scratch,
            "pack_into": struct.Struct(layout).pack_into,
            "launch_kernel": driver.library().cuLaunchKernelEx,
            "function": self._function,
            "attributes": attributes,
            "wrong_context": driver.WRONG_CONTEXT,
            "device": self._device,
            "on_device": driver.on_device,
            # An early launch may overlap the last one on its own stream, so it can have no counter.
            "counter": (lambda stream: -1) if early else _Counters().for_launch,
            "failure": lambda status: driver.failure(f"launching {symbol}", status),
        }
        bound = [*(f"fixed{i}" for i in range(next(fixed))), *(f"map{i}" for i in range(len(maps)))]
        bound += [f"table{position}" for position in self._positions("table")]
        uploads = [f"upload{position}" for position in self._positions("table_address")]
        count = 1 + max([0, *(map_.argument for map_ in maps), *(field.argument for field in self._interface.fields)])
        values = [*uploads, *(f"v{i}=0" for i in range(count)), "*unused"]
        exec(_BINDER.format(bound=", ".join(bound), values=", ".join(values), operands=", ".join(operands)), names)
        return cast(Callable[..., BoundLauncher], names["binder"])


def _changes_by_launch(field: Field) -> bool:
    return field.kind in _OPERANDS


def _formats(fields: Sequence[Field]) -> str:
    return "=" + "".join(f"{field.size_bytes}s" if field.kind == "table" else field.format for field in fields)
