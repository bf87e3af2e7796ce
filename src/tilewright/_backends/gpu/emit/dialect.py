"""What C++ and C spell differently. All else that the generic lowering prints is valid in both.

Paths that need special hardware print C++ directly, since only targets that have it take them.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import TYPE_CHECKING

from tilewright._backends.gpu.interface import Interface

if TYPE_CHECKING:
    from tilewright._backends.gpu.emit.emitter import Emitter, Printer


def helper(name: str) -> str:
    """The text of a file in this folder. Those in `common/` are both C and C++."""
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


class Dialect:
    """C++, which has templates and overloading. A dialect without them overrides the first half."""

    #: Half of what a launch can pass. Tables of lists that take more together go through global memory.
    passed_tables_bytes = 16000
    #: Whether one call can add a whole run of floats.
    adds_runs = True
    #: Whether a user's PTX is printed beside its fallback, for the prelude to choose from.
    has_assembly = True
    #: For the ops that the dialect prints in its own way.
    printers: Mapping[str, Printer] = {}

    def generic(self, name: str, *parameters: object, of: str = "") -> str:
        """One instance of a generic function or type. `of` is a last parameter, which C++ deduces."""
        return f"{name}<{', '.join(map(str, parameters))}>" if parameters else name

    def math(self, name: str, type_: str) -> str:
        """A function of C's library, by its name for doubles."""
        return name if type_ == "f64" else f"{name}f"

    def pointer(self, type_: str) -> str:
        """The type of an address in global memory."""
        return f"{type_}*"

    def struct(self, type_: str, members: Sequence[str]) -> str:
        return f"{type_}{{{', '.join(members)}}}"

    def listed_address(self, argument: int, word: str) -> str:
        """Where the item of a list lies, from the first word of its row in the table."""
        return f"u64({word})"

    def kernel(self, out: Emitter, interface: Interface, statements: str) -> str:
        """All that follows the target's prelude."""
        members = [f"TensorMap {name};" for name in out.tensor_maps.values()]
        members += ["{} {};".format(*out.fields[field]) for field in interface.fields]
        common = [f"common/{name}.h" for name in ("integers", "floats", "formats", "blocks")]
        head = f"TW_KERNEL({interface.symbol}, {interface.threads}, {out.plan.resident_blocks})"
        return "\n".join(
            [
                *map(helper, ["generic.cuh", *common, "numbers.cuh", "helpers.cuh"]),
                "\n  ".join(["struct alignas(64) Params {", *members]) + "\n};\n",
                f"{head} {{\n{statements}\n}}\n",
            ]
        )

    # ---- Runs of `length` elements of `type_`, whose registers start at `first`

    def run(self, length: int, type_: str) -> str:
        return self.generic("Run", length, type_)

    def pack(self, length: int, type_: str, first: str) -> str:
        return f"{self.generic('pack', length, of=type_)}(&{first})"

    def unpack(self, length: int, type_: str, first: str, run: str) -> str:
        return f"{self.generic('unpack', length, of=type_)}(&{first}, {run});"

    def read_shared(self, length: int, type_: str, first: str, address: str) -> str:
        return self.unpack(length, type_, first, f"{self.generic('load_shared', self.run(length, type_))}({address})")

    def write_shared(self, length: int, type_: str, first: str, address: str) -> str:
        store = self.generic("store_shared", of=self.run(length, type_))
        return f"{store}({address}, {self.pack(length, type_, first)});"
