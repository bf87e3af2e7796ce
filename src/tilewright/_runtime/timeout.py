"""A time limit on compiling. NVRTC cannot be interrupted, so a limited compile runs in a process of its own."""

import math
import os
import pickle
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from io import BufferedReader
from typing import IO, cast

from tilewright._backends.base import Artifact
from tilewright._errors import TileCompilerExecutionError, TileCompilerTimeoutError, TileError
from tilewright._ir import Function
from tilewright._runtime.registry import backend

_limit: ContextVar[float] = ContextVar("tilewright.compiler_timeout")
#: While set, children are kept for further compiles.
_children: ContextVar["_Children | None"] = ContextVar("tilewright.compiler_children", default=None)
_CHILD = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import _serve; _serve()"
#: The child's first output. Its imports may take seconds on a busy machine, and are not the kernel's fault.
_READY = b"!"
_START_SECONDS, _END_SECONDS = 60, 5


@contextmanager
def compiler_timeout(timeout_sec: float | None) -> Iterator[None]:
    """Stops any compile inside the `with` block that takes longer, and raises `TileCompilerTimeoutError`.

    None lifts the limit of an enclosing block.
    """
    if timeout_sec is not None and not timeout_sec > 0:
        raise ValueError(f"timeout_sec must be positive, not {timeout_sec}")
    token = _limit.set(timeout_sec or math.inf)
    try:
        yield
    finally:
        _limit.reset(token)


def default_timeout(seconds: float) -> AbstractContextManager[None]:
    """A limit that gives way to the user's own, even to None."""
    return compiler_timeout(_limit.get(seconds))


@contextmanager
def children_reused() -> Iterator[None]:
    """Starting a child takes longer than most compiles, so those inside the `with` block share theirs.

    So do threads that run in a copy of its context. Whatever is still compiling at its end is stopped.
    """
    token = _children.set(children := _Children())
    try:
        yield
    finally:
        _children.reset(token)
        children.stop()


def compile_in_time(function: Function, target: str) -> Artifact:
    if (seconds := _limit.get(math.inf)) == math.inf:
        return backend(target).compile(function)
    if children := _children.get():
        return children.compile(function, target, seconds)
    with children_reused():
        return compile_in_time(function, target)


class _Children:
    def __init__(self) -> None:
        self._all: list[_Child] = []
        self._idle: list[_Child] = []
        self._is_stopped = False

    def compile(self, function: Function, target: str, seconds: float) -> Artifact:
        try:
            child = self._idle.pop()
        except IndexError:
            self._all.append(child := _Child())
        try:
            if self._is_stopped:
                child.kill()
            result = child.compile(function, target, seconds)
        except BaseException:
            child.close()
            raise
        self._idle.append(child)
        if isinstance(result, TileError):
            raise result
        return result

    def stop(self) -> None:
        """A child that is busy is closed by the thread that waits for it."""
        self._is_stopped = True
        for child in self._all:
            child.kill()
        for child in self._idle:
            child.close()


class _Child:
    def __init__(self) -> None:
        from subprocess import PIPE, Popen

        command = [sys.executable, "-c", _CHILD, *map(str, sys.path)]
        self._process = process = Popen(command, stdin=PIPE, stdout=PIPE, stderr=PIPE, process_group=0)
        self._input, self._output, self._errors = cast(list[IO[bytes]], [process.stdin, process.stdout, process.stderr])
        self._is_ready, self._log = False, b""

    def compile(self, function: Function, target: str, seconds: float) -> Artifact | TileError:
        """If this raises, the child is of no further use."""
        if not self._is_ready and self._has_output_within(_START_SECONDS):
            self._is_ready = os.read(self._output.fileno(), len(_READY)) == _READY
        if self._is_ready:
            with suppress(BrokenPipeError):
                pickle.dump((function, target), self._input)
                self._input.flush()
            if not self._has_output_within(seconds):
                raise TileCompilerTimeoutError(
                    f"compiling {function.name} for {target} took over {seconds} s: use smaller tiles or a longer limit"
                )
            with suppress(EOFError, pickle.UnpicklingError):
                return cast(Artifact | TileError, pickle.load(self._output))
        with suppress(Exception):  # One that is ending gets time to say why.
            self._log += self._process.communicate(timeout=_END_SECONDS)[1]
        self.kill()
        raise TileCompilerExecutionError(
            f"compiling {function.name} for {target} ended with status {self._process.wait()}\n"
            + self._log.decode(errors="replace")
        )

    def kill(self) -> None:
        """With the C++ compiler that it may have started."""
        if self._process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        with suppress(BrokenPipeError), self._process:
            pass

    def _has_output_within(self, seconds: float) -> bool:
        """Meanwhile it reads the standard error, whose pipe must not fill."""
        from selectors import EVENT_READ, DefaultSelector

        deadline = time.monotonic() + seconds
        with DefaultSelector() as selector:
            for pipe in (self._output, self._errors):
                selector.register(pipe, EVENT_READ)
            while (remaining := deadline - time.monotonic()) > 0:
                for key, _ in selector.select(min(remaining, _START_SECONDS)):
                    if key.fileobj is self._output:
                        return True
                    if not (text := os.read(key.fd, 1 << 16)):
                        selector.unregister(key.fileobj)
                    self._log += text
        return False


def _serve() -> None:
    os.write(sys.stdout.fileno(), _READY)
    while cast(BufferedReader, sys.stdin.buffer).peek():
        function, target = pickle.load(sys.stdin.buffer)
        result: Artifact | TileError
        try:
            result = backend(target).compile(function)
        except TileError as error:
            result = error
        pickle.dump(result, sys.stdout.buffer)
        sys.stdout.flush()
