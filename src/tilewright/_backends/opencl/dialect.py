"""How OpenCL C spells what the emitter prints, and the frame of a kernel."""

from collections.abc import Sequence

from tilewright._backends.gpu.emit.dialect import Dialect
from tilewright._backends.gpu.emit.emitter import Emitter
from tilewright._backends.gpu.interface import Field, Interface
from tilewright._backends.gpu.memory.ordering import acquires, releases
from tilewright._backends.opencl.debugging import report_printers
from tilewright._backends.opencl.features import DOUBLES, features_needed
from tilewright._backends.opencl.instances import Instances, stored
from tilewright._backends.opencl.signature import OFFSET_BITS, PARAMETER_BYTES, Signature
from tilewright._ir import VECTOR_BYTES, ListType

_POINTER_BYTES = 8
#: The report and `Passed` may each take one more.
_MOST_BUFFERS = PARAMETER_BYTES // _POINTER_BYTES - 2


class OpenCLDialect(Dialect):
    """For one kernel, whose `signature` is complete once that is printed."""

    passed_tables_bytes = 0
    adds_runs = has_assembly = False

    def __init__(self) -> None:
        self.signature = Signature()
        self.printers = report_printers(self.signature.messages)
        self._instances = Instances()

    def generic(self, name: str, *parameters: object, of: str = "") -> str:
        return self._instances.name(name, [*parameters, of] if of else [*parameters])

    def math(self, name: str, type_: str) -> str:
        return {"fmin": f"smaller_{type_}", "fmax": f"larger_{type_}"}.get(name, name)

    def pointer(self, type_: str) -> str:
        return f"global {stored(type_)}*"

    def struct(self, type_: str, members: Sequence[str]) -> str:
        return f"(({type_}){{{', '.join(members)}}})"

    def listed_address(self, argument: int, word: str) -> str:
        return f"u64(buffer_of_{argument}({word} >> {OFFSET_BITS}) + {word} % (1l << {OFFSET_BITS}))"

    def kernel(self, out: Emitter, interface: Interface, statements: str) -> str:
        signature, role = self.signature, out.plan.consumer
        signature.needs = features_needed(role)
        signature.has_fences = any(acquires(op) or releases(op) for op in role.body.walk())
        self._assign_buffers(out, interface.fields)
        extensions = [f"#pragma OPENCL EXTENSION {name} : enable" for name in signature.needs if name.startswith("cl_")]
        prelude = self._instances.text(has_doubles=DOUBLES in signature.needs)
        return "\n".join([*extensions, prelude, *self._frame(out, interface), statements, "}\n"])

    def _assign_buffers(self, out: Emitter, fields: Sequence[Field]) -> None:
        """OpenCL 1.2 gives the host no addresses, so all memory that a kernel reaches must be among its arguments."""
        signature, arguments = self.signature, out.plan.consumer.body.args
        positions = sorted(field.argument for field in fields if field.kind in ("address", "table_address"))
        lists = {i: type_.capacity for i in positions if isinstance(type_ := arguments[i].type, ListType)}
        share = (_MOST_BUFFERS - len(positions)) // max(len(lists), 1) + 1
        for position in positions:
            count = min(lists.get(position, 1), share) if share > 0 else 1
            signature.slots.append((position, signature.buffers if share > 0 else 0, count))
            signature.buffers = signature.slots[-1][1] + count
        size_bytes = (signature.buffers + 3) * _POINTER_BYTES + sum(field.size_bytes for field in fields)
        signature.is_indirect = bool(lists) or size_bytes > PARAMETER_BYTES

    def _frame(self, out: Emitter, interface: Interface) -> list[str]:
        """Up to the kernel's first statement, which finds its parameters in `params` as on every target."""
        signature = self.signature
        slots = {position: range(first, first + count) for position, first, count in signature.slots}
        passed, members, values, choices = ["u64 first_group;"], ["u64 first_group;"], ["passed.first_group"], []
        for field in interface.fields:
            type_, name = out.fields[field]
            base = ""
            if field.kind == "address":
                base = f"buffer{slots[field.argument][0]}"
            elif field.kind == "table_address":
                base, (*others, last) = "(global u8*)indirect", slots[field.argument]
                choice = "".join(f"(number) == {index} ? buffer{slot} : " for index, slot in enumerate(others))
                choices.append(f"#define buffer_of_{field.argument}(number) ({choice}buffer{last})")
            passed.append(f"{'u64' if base else stored(type_)} {name};")
            members.append(f"{type_} {name};")
            values.append(f"({type_})({base} + passed.{name})" if base else f"passed.{name}")

        parameters = [f"global u8* buffer{slot}" for slot in range(signature.buffers)]
        parameters += ["global u32* report"] * bool(signature.messages)
        parameters.append("global Passed* indirect" if signature.is_indirect else "const Passed passed")
        lines = [
            "\n  ".join(["typedef struct {", *passed]) + "\n} Passed;",
            "\n  ".join(["typedef struct {", *members]) + "\n} Params;",
            *choices,
            f"\nkernel __attribute__((reqd_work_group_size({interface.threads}, 1, 1)))",
            f"void {interface.symbol}({', '.join(parameters)}) {{",
            *["  const Passed passed = *indirect;"] * signature.is_indirect,
            f"  const Params params = {{{', '.join(values)}}};",
        ]
        if interface.shared_bytes:
            lines.append(f"  local uint4 shared_vectors[{-(-interface.shared_bytes // VECTOR_BYTES)}];")
            lines.append("  local u8* const shared_memory = (local u8*)shared_vectors;")
        return lines
