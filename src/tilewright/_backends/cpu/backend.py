"""The back end for the `cpu` targets."""

from dataclasses import replace
from typing import TYPE_CHECKING

from tilewright._backends.base import Artifact, Backend, Launcher, Remark
from tilewright._backends.cpu.launcher import CpuLauncher
from tilewright._backends.cpu.llvm import toolchain
from tilewright._backends.cpu.processors import processor
from tilewright._backends.interpreter import InterpreterBackend
from tilewright._errors import TileUnsupportedFeatureError
from tilewright._ir import Function

if TYPE_CHECKING:
    from tilewright._backends.export import Export


class CpuBackend(Backend):
    uses_hints = False

    def __init__(self, target: str) -> None:
        super().__init__(target)
        self._processor = processor(target.partition(":")[2])

    def status(self) -> str:
        if obstacle := self._processor.obstacle:
            raise TileUnsupportedFeatureError(obstacle)
        return f"native code, with {self._processor}"

    def fingerprint(self) -> str:
        return toolchain.fingerprint(self._processor)

    def compile(self, function: Function) -> Artifact:
        from tilewright._backends.cpu.compiler import compile_source

        if stop := next((op.location for op in function.body.walk() if op.kind == "breakpoint"), None):
            return Artifact(remarks=(Remark(stop.file, stop.line, "breakpoint() needs the interpreter", True),))
        artifact = compile_source(function, self._processor)
        return replace(artifact, binary=toolchain.build(artifact.source, self._processor))

    def _export(self, export: "Export", artifact: Artifact) -> dict[str, bytes]:
        from tilewright._backends.cpu.export import export_files

        return export_files(export, artifact, self._processor)

    def load(self, function: Function, artifact: Artifact, device: int) -> Launcher:
        if obstacle := self._processor.obstacle:
            raise TileUnsupportedFeatureError(f"cannot launch on {self.target}, since {obstacle}")
        if not artifact.binary:
            return InterpreterBackend("interpreter").load(function, artifact, device)
        return CpuLauncher(function, artifact)
