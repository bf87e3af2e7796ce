"""A kernel as a cubin, and a launcher in C that does the work of `launcher.py`."""

from typing import Any

from tilewright._backends.base import Artifact
from tilewright._backends.cuda.launcher import PROMOTIONS, SECTOR_BYTES, SWIZZLES, data_type
from tilewright._backends.export import Export
from tilewright._backends.gpu.interface import IDLE_STEP_BYTES, TILE_COUNTERS, Interface, TensorMap

#: By the format characters of the `struct` module.
_C_TYPES = {"?": "bool", "f": "float", "d": "double"}
_C_TYPES |= {letter: f"int{bits}_t" for letter, bits in zip("bhiq", (8, 16, 32, 64), strict=True)}
_C_TYPES |= {letter: f"uint{bits}_t" for letter, bits in zip("BHIQ", (8, 16, 32, 64), strict=True)}


def export_files(export: Export, artifact: Artifact) -> dict[str, bytes]:
    interface = Interface.from_json(artifact.interface)
    launcher = export.launcher(
        "cuda",
        interface=interface,
        cubin=artifact.binary,
        fields=[(_C_TYPES[field.format], field) for field in interface.fields],
        kinds={field.kind for field in interface.fields},
        maps=list(map(_encoding, interface.tensor_maps)),
        counters=TILE_COUNTERS,
        sector_bytes=SECTOR_BYTES,
        narrow_promotion=PROMOTIONS[128],
    )
    return launcher | {f"{export.name}.cu": artifact.source.encode(), f"{export.name}.cubin": artifact.binary}


def _encoding(map_: TensorMap) -> dict[str, Any]:
    """`TensorMap.geometry` in C. What does not depend on the array is taken from that of any array."""
    array, ones = f"a{map_.argument}", [1] * (max(map_.axes) + 1)
    *numbers, box = map_.geometry(ones, ones)
    extents, strides = (list(map(str, each)) for each in numbers)
    for index, axis in enumerate(map_.axes):
        extent = f"{array}.shape[{axis}]"
        extents[index] = extents[index] if axis in map_.sliced else extent
        strides[index] = f"{extent} > 1 ? {array}.strides[{axis}] * {map_.itemsize} : {IDLE_STEP_BYTES}"
    options = {
        "type": data_type(map_),
        "swizzle": SWIZZLES[map_.swizzle_bytes],
        "promotion": PROMOTIONS[map_.fetch_bytes],
    }
    return {"array": array, "extents": extents, "strides": strides, "box": box, **options}
