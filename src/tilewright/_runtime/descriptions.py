"""Arrays that have a shape and a dtype but no memory."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, SupportsIndex

import numpy as np

from tilewright._backends.arrays import row_major, to_dtype
from tilewright._ir import Shape
from tilewright._runtime.arrays import Described, named_dtype


class ArrayDescription(Described):
    """Stands for an array in `tw.explain` and `tw.compile`. `strides` count elements, and are row-major by default.

    `dtype` may be a name, such as "bfloat16". Each use of one is an array of its own, aligned as an allocator would.

    Not in cuTile.
    """

    def __init__(
        self, shape: SupportsIndex | Sequence[SupportsIndex], dtype: Any, strides: Sequence[SupportsIndex] | None = None
    ) -> None:
        self.shape, self.dtype = extents_of(shape), named_dtype(dtype) if isinstance(dtype, str) else to_dtype(dtype)
        self.strides = row_major(self.shape) if strides is None else tuple(map(operator.index, strides))
        if len(self.strides) != len(self.shape):
            raise ValueError(f"the shape {self.shape} needs {len(self.shape)} strides, not {self.strides}")

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def T(self) -> ArrayDescription:
        """The same array with its axes reversed."""
        return ArrayDescription(self.shape[::-1], self.dtype, self.strides[::-1])

    def swapaxes(self, first: int, second: int) -> ArrayDescription:
        """The same array with two axes exchanged."""
        view = self._view().swapaxes(first, second)
        return ArrayDescription(view.shape, self.dtype, view.strides)

    def reshape(self, *shape: Any) -> ArrayDescription:
        """The same array in another shape, or where its strides do not allow that, a row-major copy."""
        try:
            view = self._view().reshape(*shape, copy=False)
        except ValueError:
            return ArrayDescription(np.broadcast_to(0, self.shape).reshape(*shape).shape, self.dtype)
        return ArrayDescription(view.shape, self.dtype, view.strides)

    def __getitem__(self, index: Any) -> ArrayDescription:
        """A part, by integers, slices, `None` and `...`. It counts as aligned wherever it starts."""
        items = index if isinstance(index, tuple) else (index,)
        if not all(item is None or item is ... or type(item) in (int, slice) for item in items):
            raise TypeError(f"a description is indexed by integers and slices, not by {index!r}")
        part = self._view()[items if ... in items else (*items, ...)]
        return ArrayDescription(part.shape, self.dtype, part.strides)

    def _view(self) -> Any:
        """With elements of one byte, NumPy's strides count elements. None of them may be read."""
        return np.lib.stride_tricks.as_strided(np.empty(1, np.uint8), self.shape, self.strides)

    def __repr__(self) -> str:
        strides = "" if self.strides == row_major(self.shape) else f", {self.strides}"
        return f"ArrayDescription({self.shape}, {self.dtype}{strides})"


@dataclass
class Rehearsal:
    """While one is set, host code can run on descriptions: they are on `device`, and launches are only noted."""

    device: Any
    #: The device's `Profile`, with which a tuned kernel prices its candidates.
    profile: Any
    #: Each is a kernel, a grid and the arguments.
    launches: list[tuple[Any, tuple[int, ...], tuple[Any, ...]]] = field(default_factory=list)


rehearsal: ContextVar[Rehearsal | None] = ContextVar("tilewright.rehearsal", default=None)


def current_rehearsal(subject: str) -> Rehearsal:
    if (current := rehearsal.get()) is None:
        raise TypeError(
            f"{subject} only describes an array, which serves `tw.explain` and `tw.compile`: pass a real one"
        )
    return current


def extents_of(shape: SupportsIndex | Sequence[SupportsIndex]) -> Shape:
    extents = tuple(map(operator.index, shape if isinstance(shape, Sequence) else (shape,)))
    if extents and min(extents) < 0:
        raise ValueError(f"the shape {extents} has a negative extent")
    return extents
