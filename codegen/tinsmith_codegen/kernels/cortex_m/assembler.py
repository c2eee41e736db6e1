"""A small assembler: straight-line code on virtual registers, scheduled and then allocated.

Loads that follow each other take one cycle each instead of two, so the scheduler lifts each load
to the one before it wherever there is a register to hold it. Cycles are counted by the Cortex-M4
manual's rules, which makes the assembler its own cost model.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeAlias

from tinsmith_codegen.kernel import Code, Routine

REGISTERS = (*(f"r{number}" for number in range(13)), "lr")
BRANCH_CYCLES = 3


class Unencodable(Exception):
    """The code needs more registers, or a longer reach, than the core has."""


class Virtual:
    pass


Register: TypeAlias = Virtual | str


@dataclass
class Instruction:
    text: str
    """A format string: `{d}` is the result, and numbers are the sources."""
    result: Register | None = None
    sources: Sequence[Register] = ()
    is_load: bool = False
    is_store: bool = False
    base: Register | None = None
    offset: int = 0
    cycles: int = 1


@dataclass
class Assembler:
    """Registers that are not in `free` belong to the caller, and are named directly."""

    free: Sequence[str] = ()
    is_thumb: bool = True
    counts_instructions: bool = False
    lines: list[str] = field(default_factory=list)
    cycles: float = 0
    size: int = 0
    _pending: list[Instruction] = field(default_factory=list)
    _labels: Iterator[int] = field(default_factory=lambda: itertools.count(1))
    _turns: float = 1

    def op(self, text: str, *sources: Register, into: Register | None = None) -> Register:
        result = into or Virtual()
        self._pending.append(Instruction(text, result, sources))
        return result

    def do(self, text: str, *sources: Register, cycles: int = 1) -> None:
        """An instruction with no virtual result."""
        self._pending.append(Instruction(text, None, sources, cycles=cycles))

    def reach(self, mnemonic: str) -> int:
        """The largest offset of a load or a store."""
        return 4095 if self.is_thumb or mnemonic in ("ldr", "ldrb", "str", "strb") else 255

    def _address(self, mnemonic: str, offset: int) -> str:
        if not -255 <= offset <= self.reach(mnemonic):
            raise Unencodable
        return f"[{{0}}, #{offset}]" if offset else "[{0}]"

    def load(
        self, mnemonic: str, base: Register, offset: int = 0, into: Register | None = None
    ) -> Register:
        result, text = into or Virtual(), f"{mnemonic} {{d}}, {self._address(mnemonic, offset)}"
        self._pending.append(
            Instruction(text, result, (base,), True, base=base, offset=offset, cycles=2)
        )
        return result

    def store(self, mnemonic: str, value: Register, base: Register, offset: int = 0) -> None:
        text = f"{mnemonic} {{1}}, {self._address(mnemonic, offset)}"
        self._pending.append(
            Instruction(text, None, (base, value), is_store=True, base=base, offset=offset)
        )

    def advance(self, pointer: Register, distance: int) -> None:
        """Add to a pointer. The last access through it does that for nothing, if it can."""
        last = next((i for i in reversed(self._pending) if pointer in (*i.sources, i.result)), None)
        can_write_back = last and last.base == pointer != last.result and last.text.endswith("]")
        if last and can_write_back and 0 < distance <= 255 and last.offset in (0, distance):
            last.text += "!" if last.offset else f", #{distance}"
            return
        self.add(pointer, pointer, distance)

    def add(self, result: Register, source: Register, amount: int) -> None:
        """Leaves the flags alone."""
        mnemonic, rest = "sub" if amount < 0 else "add", abs(amount)
        while rest:
            lowest = (rest & -rest).bit_length() - 1 & ~1
            part = rest if self.is_thumb and rest < 4096 else rest & 255 << lowest
            self.op(f"{mnemonic} {{d}}, {{0}}, #{part}", source, into=result)
            source, rest = result, rest - part
        if source != result:
            self.op("mov {d}, {0}", source, into=result)

    def constant(self, value: int, into: Register | None = None) -> Register:
        value &= 2**32 - 1
        if value < 256 or value >= 2**32 - 256:
            return self.op(
                f"mov {{d}}, #{value}" if value < 256 else f"mvn {{d}}, #{~value & 255}", into=into
            )
        if self.is_thumb:
            parts, first, more = [value & 0xFFFF, value >> 16], "movw", "movt {{d}}, #{}"
        else:
            parts, first, more = (
                [value & 255 << n for n in (0, 8, 16, 24)],
                "mov",
                "orr {{d}}, {{0}}, #{}",
            )
        result = self.op(f"{first} {{d}}, #{parts[0]}", into=into)
        for part in filter(None, parts[1:]):
            self.op(more.format(part), result, into=result)
        return result

    def new_label(self) -> int:
        return next(self._labels)

    def label(self, number: int | None = None) -> int:
        self.flush()
        number = number or self.new_label()
        self.lines.append(f"{number}:")
        return number

    def branch(self, condition: str, target: str, taken: float = 1) -> None:
        """`taken` is the share of times that it is."""
        self.do(f"b{condition} {target}")
        self.flush()
        self.cycles += self._turns * taken * (BRANCH_CYCLES - 1) * (not self.counts_instructions)

    @contextmanager
    def counted(self, turns: float) -> Iterator[None]:
        """The code inside runs this often."""
        self.flush()
        outer, self._turns = self._turns, self._turns * turns
        yield
        self.flush()
        self._turns = outer

    def flush(self) -> None:
        """End the straight line. No virtual register lives on."""
        code, self._pending = _with_loads_lifted(self._pending, len(self.free)), []
        last_uses, free = _last_uses(code), list(self.free)
        names: dict[Register, str] = {}
        previous: Instruction | None = None
        for index, instruction in enumerate(code):
            sources = [s if isinstance(s, str) else names[s] for s in instruction.sources]
            result = instruction.result
            free += (
                names[s]
                for s in dict.fromkeys(instruction.sources)
                if last_uses.get(s) == index and s != result
            )
            if isinstance(result, Virtual) and result not in names:
                if not free:
                    raise Unencodable
                names[result] = free.pop(free.index(min(free, key=REGISTERS.index)))
            if isinstance(result, Virtual) and last_uses.get(result, index) == index:
                free.append(names[result])
            text = instruction.text.format(*sources, d=names.get(result or "", result))
            self.lines += (f"    {line}" for line in text.split("\n"))
            self.size += sum(map(self._size, text.split("\n")))
            self.cycles += self._turns * self._cycles(instruction, previous, text)
            previous = instruction

    def _cycles(self, instruction: Instruction, previous: Instruction | None, text: str) -> int:
        if self.counts_instructions:
            return text.count("\n") + 1
        if previous is None or instruction.base is None:
            return instruction.cycles
        if previous.result == instruction.base:
            return instruction.cycles + (not previous.is_load)
        return instruction.cycles - (instruction.is_load and previous.is_load)

    def _size(self, line: str) -> int:
        if match := re.fullmatch(r"(ldr|str)([bh]?) r[0-7], \[(r[0-7]|sp)(?:, #(\d+))?\]", line):
            width, offset = {"": 4, "h": 2, "b": 1}[match[2]], int(match[4] or 0)
            is_short = (
                offset % width == 0 and offset < 32 * width and (match[3] != "sp" or width == 4)
            )
        else:
            is_short = bool(
                re.fullmatch(
                    r"mov \w+, \w+|cmp \w+, \w+|(adds|subs|cmp) r[0-7], #\d{1,2}|it+e? \w+", line
                )
            )
        return 2 if is_short and self.is_thumb else 4

    def routine(self, name: str, parameters: str) -> Routine:
        self.flush()
        code = Code("assembly.j2", {"lines": self.lines})
        return Routine(name, parameters, code, self.size + 2, is_assembly=True)

    def enter(self, frame: int = 0) -> None:
        self.do("push {{r4-r11, lr}}", cycles=10)
        self.add("sp", "sp", -frame)
        self.flush()

    def leave(self, frame: int = 0) -> None:
        self.flush()
        self.add("sp", "sp", frame)
        self.do("pop {{r4-r11, pc}}", cycles=12)
        self.flush()


def _last_uses(code: Sequence[Instruction]) -> dict[Register, int]:
    return {s: index for index, i in enumerate(code) for s in i.sources if isinstance(s, Virtual)}


def _with_loads_lifted(code: list[Instruction], registers: int) -> list[Instruction]:
    last_uses, live, pressure = _last_uses(code), set[object](), []
    for index, instruction in enumerate(code):
        live -= {source for source in instruction.sources if last_uses.get(source) == index}
        if isinstance(instruction.result, Virtual):
            live.add(instruction.result)
        pressure.append(len(live))
    run_end = -1
    for index, instruction in enumerate(code):
        if not instruction.is_load:
            continue
        passed = code[run_end + 1 : index]
        # A load keeps its order with all that changes its pointer, or uses one that it changes.
        moves_base = not instruction.text.endswith("]")
        is_blocked = any(
            other.result == instruction.base
            or (instruction.base in other.sources and (moves_base or other.is_store))
            for other in passed
        )
        has_room = max(pressure[max(run_end, 0) : index], default=0) < registers
        if run_end >= 0 and isinstance(instruction.result, Virtual) and has_room and not is_blocked:
            code[run_end + 1 : index + 1] = [instruction, *passed]
            pressure[run_end + 1 : index + 1] = [count + 1 for count in pressure[run_end:index]]
            run_end += 1
        else:
            run_end = index
    return code
