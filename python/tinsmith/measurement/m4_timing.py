"""The Cortex-M4's instruction timings, from its Technical Reference Manual, at zero wait states."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

REFILL_CYCLES = 2
"""After a taken branch. The manual says 1 to 3."""

_MULTIPLE = re.compile(r"v?(ldm|stm)(ia|db)?|v?push|v?pop|ldrd|strd|vldr|vstr")
_FIXED = {"tbb": 2, "tbh": 2, "vdiv": 14, "vsqrt": 14}


@dataclass(frozen=True)
class Timing:
    size: int
    cycles: int
    is_it: bool = False
    pipelines: bool = False
    """It takes a cycle less straight after a single load."""
    address: frozenset[int] = frozenset()
    loaded: frozenset[int] = frozenset()
    computed: frozenset[int] = frozenset()

    def after(self, previous: Timing | None) -> int:
        """`previous` is None after a taken branch."""
        if previous is None:
            return self.cycles
        if self.is_it and previous.size == 2:
            return 0
        if self.address & previous.computed:
            return self.cycles + 1
        return self.cycles - bool(
            self.pipelines and previous.loaded and not self.address & previous.loaded
        )


def timing(instruction: Any, arm: Any) -> Timing:
    """Of a Capstone instruction. `arm` is Capstone's module of Arm constants."""
    name, size = instruction.insn_name(), instruction.size
    registers = [operand.reg for operand in instruction.operands if operand.type == arm.ARM_OP_REG]
    memory = next((op.mem for op in instruction.operands if op.type == arm.ARM_OP_MEM), None)
    address = frozenset({memory.base, memory.index} - {0} if memory else ())
    if _MULTIPLE.fullmatch(name):
        if "push" in name or "pop" in name:
            address = frozenset({arm.ARM_REG_SP})
        elif memory is None:
            address = frozenset({registers.pop(0)})
        words = sum(1 + instruction.reg_name(register).startswith("d") for register in registers)
        return Timing(size, 1 + words, address=address)
    if name.startswith("ldr"):
        loaded = frozenset(registers[:1]) - {arm.ARM_REG_PC}
        return Timing(size, 2, pipelines=bool(loaded), address=address, loaded=loaded)
    if name.startswith("str"):
        is_indexed = bool(memory and memory.index)
        return Timing(size, 1 + is_indexed, pipelines=is_indexed, address=address)
    if name in _FIXED or (name == "vmov" and len(registers) > 2):
        return Timing(size, _FIXED.get(name, 2), address=address)
    if re.fullmatch(r"vn?ml[as]|vfn?m[as]", name):
        return Timing(size, 3)
    computed = frozenset(instruction.regs_access()[1]) - {arm.ARM_REG_PC}
    return Timing(
        size, 7 if name in ("sdiv", "udiv") else 1, name == "it", address=address, computed=computed
    )
