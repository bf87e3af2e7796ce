"""Prints a plan as C++, or C, for one thread. All that is particular to the hardware is a call into the prelude."""

# Each of these registers the printers of some ops.
from tilewright._backends.gpu.emit import (  # noqa: F401
    atomics,
    buffers,
    control,
    debugging,
    elementwise,
    folds,
    global_memory,
    lists,
    products,
    rings,
    stages,
    staging,
    stashes,
    tiles,
    turns,
)
