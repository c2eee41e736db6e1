"""The options that shape a build."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from tinsmith_codegen.targets import Target


class Goal(StrEnum):
    BALANCED = "balanced"  # The least RAM within 3% of the fastest.
    SPEED = "speed"
    RAM = "ram"
    FLASH = "flash"


@dataclass(frozen=True)
class BuildOptions:
    target: Target
    name: str = "model"
    goal: Goal = Goal.BALANCED
    ram: int | None = None
    flash: int | None = None
    threads: int = 1
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    max_shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    max_items: int | None = None
    max_iterations: int | None = None
    expose_inner: bool = False
    """For `verify`: each of the file's tensors that survives the rewrites is an output too."""
    prefer_kernel: str | None = None
    """For tests: use a kernel whose name starts with this wherever one is on offer."""
