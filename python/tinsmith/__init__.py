"""Compiles a trained model into exact, fast, plain C for one processor."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from tinsmith_codegen.errors import Error

if TYPE_CHECKING:
    from tinsmith.api import compile
    from tinsmith.build import Build
    from tinsmith.graph import Graph
    from tinsmith.sources import load

__all__ = ["Build", "Error", "Graph", "compile", "load"]
__version__ = "0.1.0"

# Imported on first use, so that `tinsmith --help` does not wait for NumPy.
_HOMES = {
    "Build": "tinsmith.build",
    "Graph": "tinsmith.graph",
    "compile": "tinsmith.api",
    "load": "tinsmith.sources",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tinsmith' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
