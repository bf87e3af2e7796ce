"""Where in global memory the elements of an access lie, and the loops that move them in runs."""

from collections.abc import Callable

from tilewright._backends.gpu.emit.emitter import Emitter
from tilewright._backends.gpu.emit.indexing import FIRST, all_of, coordinates, guarded, is_first_copy, is_real
from tilewright._backends.gpu.emit.numbers import bits_type, c_type, literal
from tilewright._backends.gpu.layouts.layout import Layout
from tilewright._backends.gpu.memory.accesses import Runs, pads_with_zero
from tilewright._backends.gpu.memory.copies import SHORTEST_COPY_BYTES
from tilewright._ir import ArrayType, Op
from tilewright._ir.ops import starts_of


class Addresses:
    """Each method takes a register's number, as an expression that binds as tightly as a name."""

    def __init__(self, out: Emitter, op: Op, layout: Layout, once: bool) -> None:
        """With `once`, only the first of the threads that hold copies of an element accesses it."""
        self.out, self.op, self.layout, self.once = out, op, layout, once
        self.array, self.unit_axis, self.positions = op.operands[0], op.attrs["facts"].unit_axis, starts_of(op)
        self.runs: Runs = op.attrs["runs"]
        self.type = c_type(self.array.dtype)
        assert isinstance(self.array.type, ArrayType)
        # An index of up to 32 bits that is negative becomes too large when it is read as unsigned.
        self.unsigned = f"u{max([self.array.type.index_dtype.bitwidth, *(x.dtype.bitwidth for x in self.positions)])}"
        self.is_tile, self.base = "axes" in op.attrs, out.address(self.array)
        if self.is_tile:
            corner = self._offset({axis: out[start].text for axis, start in enumerate(self.positions)})
            own = self._offset(dict(zip(op.attrs["axes"], coordinates(layout, register=FIRST), strict=True)))
            first = out.name("first")
            out.code.line(f"{out.spell.pointer(self.type)} const {first} = {self.base}{corner}{own};")
            self.base = first
        self.room = {axis: self._room(axis) for axis in op.attrs["on_grid"]}

    def address(self, register: str) -> str:
        if not self.is_tile:
            return self.base + self._offset(self._positions(register))
        steps = coordinates(self.layout, FIRST, (register, 1))
        return self.base + self._offset(dict(zip(self.op.attrs["axes"], steps, strict=True)))

    def guard(self, register: str) -> str:
        steps = dict(zip(self.op.attrs.get("axes", ()), coordinates(self.layout, FIRST, (register, 1)), strict=False))
        inside = [
            f"{steps[axis]} < {self.room[axis]}"
            if axis in self.room
            else f"{self._index(axis, register)} < {self.unsigned}({self.out.extent(self.array, axis)})"
            for axis in range(len(self.positions))
        ]
        mask = [] if self.is_tile else [self.out[self.op.operands[1]][register]]
        real = is_real(self.layout, coordinates(self.layout, register=(register, 1)))
        return all_of([*mask, *inside, *real, *(is_first_copy(self.layout) if self.once else [])])

    def padding(self, register: str) -> str:
        if self.is_tile:
            return literal(self.op.attrs["padding"], self.array.dtype)
        return self.out[self.op.operands[2]][register]

    def element(self, register: str, load: str = "load_global") -> str:
        generic = self.out.spell.generic
        bits = f"{generic(load, bits_type(self.array.dtype))}({self.address(register)})"
        loaded = f"{generic('from_bits', self.type)}({bits})"
        return f"{self.guard(register)} ? {loaded} : {self.padding(register)}"

    def packed(self, element: str) -> str:
        """The run whose element `i` is given by an expression."""
        self.out.code.line(f"{self.type} elements[{self.runs.length}];")
        with self.out.code.loop("i", self.runs.length):
            self.out.code.line(f"elements[i] = {element};")
        return self.out.spell.pack(self.runs.length, self.type, "elements[0]")

    def move(self, whole: Callable[[], None], in_pieces: Callable[[], None]) -> None:
        """Each callback prints the statements for the run that starts at register `r`.

        A thread takes one branch for all of its runs, so that their accesses are under way together.
        """
        code, length = self.out.code, self.runs.length
        if self.runs.is_certain:
            with code.loop("r", self.layout.count, length):
                whole()
            return
        regular = self._check()
        for head, body in ((f"if ({regular})", whole), ("else", in_pieces)):
            with code.block(head), code.loop("r", self.layout.count, length):
                body()

    def copy(self, to: str, conditions: list[str], after_store: str = "") -> None:
        """Starts copying each run to the address `to` in shared memory, for threads that meet the `conditions`.

        What cannot be copied is stored, followed by the statement `after_store`.
        """
        code, size = self.out.code, self.runs.length * self.array.dtype.itemsize
        start = f"copy_async<{size}>({to}, {self.address('r')}"

        def write(element: str) -> None:
            code.line(guarded(conditions, f"store_shared({to}, {self.packed(element)});") + after_store)

        def whole() -> None:
            if pads_with_zero(self.op):
                code.line(guarded(conditions, f"{start}, {self.guard('r')} ? {size} : 0);"))
                return
            code.line(guarded([self.guard("r"), *conditions], f"{start}, {size});"))
            with code.block("else"):
                write(self.padding("(r + i)"))

        def in_pieces() -> None:
            write(self.element("(r + i)"))

        self.move(whole if size >= SHORTEST_COPY_BYTES else in_pieces, in_pieces)

    def _room(self, axis: int) -> str:
        """How many elements lie between a thread's first and the array's end, so that a guard is one comparison."""
        first, extent = self._index(axis, "0"), f"{self.unsigned}({self.out.extent(self.array, axis)})"
        least = self.out.spell.generic("int_min", self.unsigned)
        return self.out.constant(self.unsigned, f"{extent} - {least}({first}, {extent})", "room")

    def _check(self) -> str:
        code, length, regular = self.out.code, self.runs.length, self.out.name("regular")
        aligned = [f"u64({self.address('r')}) % {length * self.array.dtype.itemsize} == 0"] * self.runs.check_address
        code.line(f"bool {regular} = true;")
        with code.loop("r", self.layout.count, length):
            if self.runs.check_elements != "all":
                aligned += [f"({self._index(self.unit_axis, 'r')}) % {length} == 0"] * self.runs.check_index
                if self.runs.check_elements == "ends":
                    # Within an aligned run, the elements to access come before those to skip.
                    aligned.append(f"({self.guard('r')}) == ({self.guard(f'(r + {length - 1})')})")
                code.line(f"{regular} &= {all_of(aligned)};")
                return regular
            aligned.append(f"{self._index(self.unit_axis, 'r')} % {length} == 0")
            follows = [
                f"{self._index(axis, '(r + i)')} == {self._index(axis, 'r')}{' + i' * (axis == self.unit_axis)}"
                for axis in range(len(self.positions))
            ]
            code.line(f"bool any = false, all = {all_of(aligned)};")
            with code.loop("i", length):
                code.line(f"const bool wanted = {self.guard('(r + i)')};")
                code.line(f"any |= wanted, all &= wanted & {all_of(follows)};")
            code.line(f"{regular} &= all | !any;")
        return regular

    def _positions(self, register: str) -> dict[int, str]:
        if self.is_tile:
            return dict(zip(self.op.attrs["axes"], coordinates(self.layout, register=(register, 1)), strict=True))
        return {axis: self.out[index][register] for axis, index in enumerate(self.positions)}

    def _index(self, axis: int, register: str) -> str:
        along = self._positions(register).get(axis, "0")
        return (
            f"{self.unsigned}({self.out[self.positions[axis]]}) + {along}"
            if self.is_tile
            else f"{self.unsigned}({along})"
        )

    def _offset(self, positions: dict[int, str]) -> str:
        """Always 64 bits wide: on a GPU, widening is part of the multiply."""
        return "".join(
            f" + i64({position})" + ("" if axis == self.unit_axis else f" * {self.out.stride(self.array, axis)}")
            for axis, position in positions.items()
        )
