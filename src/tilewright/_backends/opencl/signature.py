"""What a kernel in OpenCL C expects of whoever launches it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

#: OpenCL lets a kernel take this much on every device.
PARAMETER_BYTES = 1024
#: In the table of a list, an item's address is an offset below these bits, and the number of its buffer above.
OFFSET_BITS = 56

# The report is an array of 32-bit words. It starts with how many words of records follow from `FIRST_RECORD` on, and
# with the number of a failed assertion, from 1, and its block. `LOST` is zero, or the complement of the place of the
# first record that found no room. A record is the number of a message, and then its tiles.
USED, FAILED, BLOCK, LOST, FIRST_RECORD = 0, 1, 2, 5, 6
RECORD_WORDS = 2**22


@dataclass
class Signature:
    """The kernel takes `buffers` buffers; then the report, if it has messages; and then the struct `Passed`.

    That holds the index of the first work-group along axis 0, as a u64, and the fields of the `Interface`. An address
    among them is an offset: into its buffer for an array, and from the struct's start for the table of a list.
    """

    buffers: int = 0
    #: For each array or list that the kernel uses: its position, its first buffer, and how many it may lie in.
    slots: list[tuple[int, int, int]] = field(default_factory=list)
    #: Whether `Passed` comes in a buffer, with any tables after it.
    is_indirect: bool = False
    #: For each `print`, its `parts` and the dtype and shape of each of its `tiles`; for each assertion, its `text`
    #: and `location`.
    messages: list[dict[str, Any]] = field(default_factory=list)
    #: For each optional feature that the kernel uses, a file and a line that do.
    needs: dict[str, tuple[str, int] | None] = field(default_factory=dict)
    has_fences: bool = False
