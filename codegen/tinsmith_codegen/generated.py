"""The result of compiling."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from tinsmith_codegen.interface import Interface
from tinsmith_codegen.report import Report
from tinsmith_codegen.targets import Target


@dataclass(frozen=True)
class Generated:
    target: Target
    files: Mapping[str, str]
    """By file name, all in one folder. Every `.c` and `.S` among them is to be built."""
    interface: Interface
    report: Report
