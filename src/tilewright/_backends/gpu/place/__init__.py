"""Turns Tile IR into placed IR."""

# Each of these registers the rules of some ops.
from tilewright._backends.gpu.place import debugging, folds, global_memory, parts, products, stages  # noqa: F401
