"""Reads what a kernel has printed, and whether an assertion has failed."""

import math
import warnings
from typing import Any

import numpy as np
import pyopencl as cl

from tilewright._backends.interpreter.debugging import write_tiles
from tilewright._backends.opencl.signature import BLOCK, FAILED, FIRST_RECORD, LOST, RECORD_WORDS, USED
from tilewright._errors import KernelAssertionError, Location


class Report:
    """For one launch."""

    def __init__(self, messages: list[dict[str, Any]], queue: cl.CommandQueue) -> None:
        self._messages, self._queue = messages, queue
        words = FIRST_RECORD + RECORD_WORDS * any("parts" in message for message in messages)
        self.buffer = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, 4 * words)
        cl.enqueue_copy(queue, self.buffer, np.zeros(FIRST_RECORD, np.uint32))

    def deliver(self) -> None:
        """Waits for the kernel."""
        head = self._read(0, FIRST_RECORD)
        self._print(self._read(FIRST_RECORD, int(~head[LOST] if head[LOST] else head[USED])))
        if head[FAILED]:
            message = self._messages[int(head[FAILED]) - 1]
            location = Location(*message["location"]) if message["location"] else None
            raise KernelAssertionError.in_block(head[BLOCK : BLOCK + 3].tolist(), message["text"], location)
        if head[LOST]:
            warnings.warn(f"a kernel printed over {4 * RECORD_WORDS} bytes of numbers: the rest is lost", stacklevel=2)

    def _read(self, start: int, count: int) -> np.ndarray[Any, Any]:
        words = np.empty(count, np.uint32)
        if count:
            cl.enqueue_copy(self._queue, words, self.buffer, src_offset=4 * start)
        return words

    def _print(self, words: np.ndarray[Any, Any]) -> None:
        while words.size:
            message, words, tiles = self._messages[words[0]], words[1:], []
            for dtype, shape in message["tiles"]:
                count = math.prod(shape) * np.dtype(dtype).itemsize // 4
                tiles.append(words[:count].view(dtype).reshape(shape))
                words = words[count:]
            write_tiles(message["parts"], tiles)
