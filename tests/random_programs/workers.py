"""Tries programs in other processes, which may crash or hang without ending the campaign."""

import contextlib
import importlib
import multiprocessing
import os
import tempfile
import time
from collections.abc import Iterable, Iterator
from multiprocessing.connection import wait
from pathlib import Path

from tilewright._store import cache_directory
from tilewright.conformance._programs.outcomes import Outcome, attempt
from tilewright.conformance._programs.program import Program

#: A process keeps every kernel that it has loaded, so it is replaced after this many.
_PROGRAMS_PER_WORKER = 250


def _serve(connection, target: str, build_only: bool, folder: Path) -> None:
    os.environ["TILEWRIGHT_CACHE_DIR"] = os.environ["TMPDIR"] = tempfile.tempdir = str(folder)
    with contextlib.suppress(EOFError, KeyboardInterrupt):
        while True:
            connection.send(attempt(connection.recv(), target, build_only, folder))


class _Worker:
    def __init__(self, *settings) -> None:
        # Forked, so that it starts with everything imported. The parent never touches the GPU.
        context = multiprocessing.get_context("fork")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs, *settings), daemon=True)
        self.process.start()
        theirs.close()
        self.served = 0

    def start(self, program: Program, timeout: float) -> None:
        self.program, self.deadline = program, time.monotonic() + timeout
        self.served += 1
        self.connection.send(program)

    def outcome(self) -> Outcome | None:
        if not self.connection.poll():
            return Outcome("hang", "no answer in time") if time.monotonic() >= self.deadline else None
        try:
            return self.connection.recv()
        except (EOFError, ConnectionError):
            self.process.join()
            return Outcome("crash", f"the worker ended with code {self.process.exitcode}")

    def stop(self) -> None:
        self.process.kill()
        self.process.join()
        self.connection.close()


class Pool(contextlib.AbstractContextManager):
    def __init__(self, target: str, build_only: bool = False, jobs: int = 1, timeout: float = 120) -> None:
        importlib.import_module("tilewright._backends.gpu.compiler")
        self.jobs, self.timeout = jobs, timeout
        self.folder = tempfile.TemporaryDirectory(prefix="tilewright-campaign-", ignore_cleanup_errors=True)
        # Only the emulator's machine is worth keeping. A file in place of the kernels' folder turns their cache off.
        Path(self.folder.name, "kernels").touch()
        with contextlib.suppress(OSError):
            (machines := cache_directory().absolute() / "emulator").mkdir(parents=True, exist_ok=True)
            Path(self.folder.name, "emulator").symlink_to(machines)
        self.settings = (target, build_only, Path(self.folder.name))
        self.idle: list[_Worker] = []
        self.busy: list[_Worker] = []

    def __exit__(self, *_) -> None:
        for worker in self.idle + self.busy:
            worker.process.kill()
        for worker in self.idle + self.busy:
            worker.stop()
        self.folder.cleanup()

    def run(self, programs: Iterable[Program]) -> Iterator[tuple[Program, Outcome]]:
        """Gives the outcomes as they come."""
        programs = iter(programs)
        while True:
            while len(self.busy) < self.jobs and (program := next(programs, None)):
                self.busy.append(self.idle.pop() if self.idle else _Worker(*self.settings))
                self.busy[-1].start(program, self.timeout)
            if not self.busy:
                return
            patience = min(worker.deadline for worker in self.busy) - time.monotonic()
            wait([worker.connection for worker in self.busy], max(patience, 0))
            for worker in list(self.busy):
                if outcome := worker.outcome():
                    self.busy.remove(worker)
                    # After an error, a GPU's context may be dead.
                    if outcome.kind in ("error", "crash", "hang") or worker.served >= _PROGRAMS_PER_WORKER:
                        worker.stop()
                    else:
                        self.idle.append(worker)
                    yield worker.program, outcome

    def outcome(self, program: Program) -> Outcome:
        ((_, outcome),) = self.run([program])
        return outcome
