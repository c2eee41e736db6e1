"""Where a tensor or an operator came from."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from tinsmith_codegen.ir.types import Array


@dataclass(frozen=True)
class Origin:
    """The layer of the source model, which of its calls, and which output of that call."""

    name: str
    kind: str | None = None
    config: Mapping[str, Any] = field(default_factory=dict)
    call_index: int = 0
    output_index: int = 0


@dataclass(frozen=True)
class FileTensor:
    """The tensor of the `.tflite` file whose values a tensor holds, so `verify` can compare them.

    A rewrite that changes how the values are laid out says so with `then`.
    """

    subgraph: int
    index: int
    changes: tuple[Callable[[Array], Array], ...] = ()

    def then(self, change: Callable[[Array], Array]) -> FileTensor:
        return replace(self, changes=(*self.changes, change))

    def convert(self, values: Array) -> Array:
        """What the tensor should hold when the file's tensor holds `values`."""
        for change in self.changes:
            values = change(values)
        return values
