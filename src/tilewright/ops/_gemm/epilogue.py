"""What becomes of a tile of sums before it is stored."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import tilewright as tw
from tilewright.ops._rows import activations

#: The indices along the batch axes, and then those of a tile's rows and columns.
Place = tuple[Any, ...]


def _relu(x: tw.Tile, dtype: tw.DType) -> tuple[tw.Tile, tw.Tile]:
    return tw.where(x < 0, 0, x), (x > 0).astype(x.dtype)


#: Each gives its value and its slope, as precisely as data of a dtype can show.
ACTIVATIONS: dict[str, Callable[..., tuple[tw.Tile, tw.Tile]]] = {"relu": _relu, **activations.ACTIVATIONS}


def activated(activation: Any, x: tw.Tile, dtype: tw.DType) -> tw.Tile:
    """`activation` is None, a name, or the user's function."""
    if isinstance(activation, str):
        return ACTIVATIONS[activation](x, dtype)[0]
    return x if activation is None else tw.broadcast_to(activation(x), x.shape).astype(x.dtype)


def slope(activation: Any, x: tw.Tile, dtype: tw.DType) -> Any:
    if isinstance(activation, str):
        return ACTIVATIONS[activation](x, dtype)[1]
    return 1 if activation is None else tw.derivative(activation, x)


@dataclass(frozen=True)
class Epilogue:
    """`out = activation(alpha * scale_a * scale_b * sums + bias) * up_sums + beta * residual`, less what is None."""

    out: Any
    alpha: Any = None
    #: Each has rank 0, or one element for each row or column.
    scale_a: Any = None
    scale_b: Any = None
    bias: Any = None
    activation: tw.Constant[Any] = None
    beta: Any = None
    residual: Any = None
    #: Arrays that keep the activation's argument and the second factor, for the gradient.
    kept: tuple[Any, ...] = ()

    def store(self, place: Place, sums: tw.Tile, *up_sums: tw.Tile) -> None:
        (i, j), (rows, columns) = place[-2:], sums.shape
        if self.alpha is not None:
            sums *= self.alpha
        if self.scale_a is not None:
            sums = sums.astype(tw.float32) * _scales(self.scale_a, i, rows)[:, None] * _scales(self.scale_b, j, columns)
        if self.bias is not None:
            sums += tw.load(self.bias, j, columns).astype(sums.dtype)
        for array, tile in zip(self.kept, (sums, *up_sums)):  # noqa: B905
            store_tile(array, place, tile)
        sums = activated(self.activation, sums, self.out.dtype)
        for factor in up_sums:
            sums *= factor
        if self.residual is not None:
            addend = load_tile(self.residual, place, (rows, columns)).astype(sums.dtype)
            sums += addend if self.beta is None else self.beta * addend
        store_tile(self.out, place, sums)


def _scales(array: tw.Array, index: Any, count: int) -> tw.Tile:
    return tw.load(array, index, count) if array.ndim else tw.load(array, (), ())[None]


def batch_indices(out: tw.Array, number: Any) -> Place:
    """Those of matrix `number` of the result."""
    indices: Place = ()
    for axis in tw.static_iter(range(out.ndim - 3, 0, -1)):
        number, indices = number // out.shape[axis], (number % out.shape[axis], *indices)
    return (number, *indices) if out.ndim > 2 else ()


def load_tile(array: tw.Array, place: Place, shape: tuple[int, int]) -> tw.Tile:
    """The array's batch axes are broadcast."""
    batch = place[len(place) - array.ndim : -2]
    own = tuple(min(batch[axis], array.shape[axis] - 1) for axis in range(len(batch)))
    return tw.load(array, own + place[-2:], (1,) * len(own) + shape).reshape(shape)


def store_tile(array: tw.Array, place: Place, tile: tw.Tile) -> None:
    tw.store(array, place, tile.astype(array.dtype).reshape((1,) * (array.ndim - 2) + tile.shape))
