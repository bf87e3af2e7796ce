"""The format of a packed weight, which users keep in files. docs/int4.md defines it.

Version 1 must be read for ever. Any change to what its arrays mean is a new version, with new names.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

import tilewright as tw
from tilewright.ops._arrays import Array, empty, is_tensor
from tilewright.ops._checks import check

Packed = Mapping[str, Array]

VERSION = 1
WORDS, GROUPS, ORDER = "words_v1", "groups_v1", "order_v1"
#: So many weights lie in four words.
RUN = 32
GROUP_SIZES = (128, 64, 32)


def arrays_of(weight: Packed) -> tuple[Array, Array, Array | None]:
    """The version is in the names, so that it is known without waiting for the device."""
    if not isinstance(weight, Mapping):
        raise TypeError(f"`weight` must be a dict from `ops.int4.pack`, not {type(weight).__name__}")
    if WORDS in weight and GROUPS in weight and len(weight) == 2 + (ORDER in weight):
        return weight[WORDS], weight[GROUPS], weight.get(ORDER)
    versions = [str(name).rpartition("_v")[2] for name in weight]
    if (newest := max((int(text) for text in versions if text.isdecimal()), default=0)) > VERSION:
        raise ValueError(
            f"`weight` is packed in format {newest}, and this Tilewright reads formats up to {VERSION}: upgrade it"
        )
    raise ValueError(f"`weight` must hold {WORDS}, {GROUPS} and perhaps {ORDER}, but holds {list(weight)[:6]}")


def checked_shape(words: Array, groups: Array, order: Array | None) -> tuple[int, int]:
    """The outputs and the inputs."""
    check(f"weight[{WORDS!r}]", words, ("outputs", "inputs / 8"), (tw.int32,))
    outputs, inputs = words.shape[0], words.shape[1] * 8
    check(f"weight[{GROUPS!r}]", groups, ("groups", outputs), (tw.int32,))
    check(f"weight[{ORDER!r}]", order, (inputs,), (tw.int32,))
    count = groups.shape[0]
    if inputs % RUN or not (count == 1 or any(count * size == inputs for size in GROUP_SIZES)):
        raise ValueError(f"`weight` has {count} groups for {inputs} inputs, which no packed weight has")
    return outputs, inputs


def group_size(words: Array, groups: Array) -> int:
    """0 for a whole row."""
    return int(words.shape[1] * 8 // groups.shape[0]) if groups.shape[0] > 1 else 0


def encode(values: Array, scales: Array, zeros: Array, order: list[int] | None) -> dict[str, Array]:
    """`values` is (outputs, inputs), and already in `order`. The others are (groups, outputs)."""
    outputs, inputs = values.shape
    runs = values.reshape(outputs, inputs // RUN, 4, 4, 2)
    words = converted(runs[:, :, 0, :, 0], tw.int32)
    for nibble in range(1, 8):
        words |= converted(runs[:, :, nibble % 4, :, nibble // 4], tw.int32) << 4 * nibble
    groups = converted(scales, tw.float32).view(words.dtype) & -16 | converted(zeros, tw.int32)
    packed = {WORDS: words.reshape(outputs, inputs // 8), GROUPS: groups}
    return packed if order is None else packed | {ORDER: _integers(order, words)}


def converted(array: Array, dtype: tw.DType) -> Array:
    """A row-major copy."""
    out = empty(array, dtype=dtype)
    out[...] = array
    return out


def _integers(numbers: list[int], like: Array) -> Any:
    return like.new_tensor(numbers) if is_tensor(like) else np.asarray(numbers, np.int32, like=like)
