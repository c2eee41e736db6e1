"""Collects the kernels on offer for each step, and chooses among them."""

from __future__ import annotations

from collections.abc import Sequence

from tinsmith_codegen.errors import CompilerBug
from tinsmith_codegen.kernel import Kernel
from tinsmith_codegen.kernels import cortex_m, portable, vector
from tinsmith_codegen.options import BuildOptions
from tinsmith_codegen.primitives import Primitive
from tinsmith_codegen.program import Step

INSTRUCTION_SETS = (cortex_m.HELIUM, vector.VECTOR, cortex_m.DSP, cortex_m.THUMB1, portable.PORTABLE)
"""The first that offers a kernel for a primitive is used."""

FLASH_PRICES = (2, 8, 30, 100, 400, 2000, 10_000, 1e5, 1e9)
"""Cycles that a byte of flash may be worth, from a build for speed to the smallest one."""


def collect(steps: Sequence[Step], options: BuildOptions) -> None:
    for step in steps:
        work = step.work
        step.candidates = [work] if isinstance(work, Kernel) else _candidates(work, options)


def _candidates(work: Primitive, options: BuildOptions) -> list[Kernel]:
    target, wanted = options.target, options.prefer_kernel
    found: list[Kernel] = []
    for instruction_set in INSTRUCTION_SETS:
        if instruction_set.serves(target) and (wanted or not found):
            found += instruction_set.kernels(work, target)
    if target.is_microcontroller or wanted:
        found += portable.COMPACT.kernels(work, target)
    if not found:
        raise CompilerBug(f"no kernel for {type(work).__name__}")
    return [kernel for kernel in found if wanted and kernel.name.startswith(wanted)] or found


def choose(steps: Sequence[Step], flash_price: float, constant_price: float = 0) -> None:
    """Take the least cycles plus flash, with constants at the higher of the two prices."""

    def score(kernel: Kernel) -> float:
        constants = kernel.constant_bytes * max(flash_price, constant_price)
        return kernel.cycles + kernel.code_bytes * flash_price + constants

    for step in steps:
        if len(step.candidates) > 1:
            scores = list(map(score, step.candidates))
            step.choice = scores.index(min(scores))


def weight_bytes(steps: Sequence[Step]) -> int:
    """Constants that look alike count once."""
    sizes = {
        (data.shape, data.ravel()[:64].tobytes()): data.nbytes
        for step in steps
        for data in step.kernel.constants()
    }
    return sum(sizes.values())


def reason(step: Step) -> str:
    """Why the step has its kernel, for the report."""
    chosen = step.kernel
    rivals = [kernel for kernel in step.candidates if kernel is not chosen]
    if not rivals:
        is_tuned = not chosen.name.startswith("portable")
        return "the tuned kernel for this layer" if is_tuned else "no tuned kernel takes this layer"
    best = min(rivals, key=lambda kernel: kernel.cycles)
    if best.cycles >= chosen.cycles:
        return f"the fastest of {len(step.candidates)}; {best.name} takes {best.cycles:,.0f} cycles"
    saved = best.code_bytes + best.constant_bytes - chosen.code_bytes - chosen.constant_bytes
    return f"{saved:,} bytes smaller than {best.name}, which takes {best.cycles:,.0f} cycles"
