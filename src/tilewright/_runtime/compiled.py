"""What `tw.compile` gives."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from tilewright._backends.base import Artifact, Remark, Resources
from tilewright._frontend import ConstantSpec
from tilewright._ir import Function, format_function
from tilewright._runtime.arguments import Call
from tilewright._runtime.registry import backend


class _Origin(NamedTuple):
    function: Function
    artifact: Artifact
    #: Of the function's parameters.
    names: list[str]
    #: The integer constants.
    constants: dict[str, int]


@dataclass(frozen=True)
class CompiledKernel:
    """One specialisation of a kernel, to read or to export. The texts may change between releases."""

    target: str
    ir: str = field(repr=False)
    source: str = field(repr=False)
    binary: bytes = field(repr=False)
    resources: Resources
    remarks: tuple[Remark, ...]
    _origin: _Origin = field(repr=False, compare=False)

    def export(self, folder: str | os.PathLike[str], name: str | None = None) -> list[Path]:
        """Writes its source, its binary, and a header and a C file that launch it without Python. Gives their paths.

        `name` is that of the files and the prefix of the C functions, and by default the kernel's own. Files of that
        name are replaced. Only the `cpu` and `sm_` targets have an export.
        """
        from tilewright._backends.export import Export

        function, artifact, names, constants = self._origin
        export = Export(function.name if name is None else name, self.target, function, names, constants)
        files = {Path(folder, file): data for file, data in backend(self.target)._export(export, artifact).items()}
        Path(folder).mkdir(parents=True, exist_ok=True)
        for path, data in files.items():
            path.write_bytes(data)
        return list(files)


def compiled_kernel(
    target: str, function: Function, artifact: Artifact, call: Call, names: Sequence[str]
) -> CompiledKernel:
    """`names` are those of the kernel's parameters."""
    specs: dict[str, Any] = dict(zip(names, call.specs(), strict=True))
    constants = {k: spec.value for k, spec in specs.items() if type(spec) is ConstantSpec and type(spec.value) is int}
    origin, ir = _Origin(function, artifact, call.names, constants), format_function(function)
    return CompiledKernel(target, ir, artifact.source, artifact.binary, artifact.resources, artifact.remarks, origin)
