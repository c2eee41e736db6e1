"""`tinsmith.load`: every form of a model, as one graph."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tinsmith.graph import Graph
from tinsmith_codegen import ir
from tinsmith_codegen.errors import Error
from tinsmith_codegen.tflite import reader


def load(
    model: ir.Graph | str | os.PathLike[str] | bytes,
    *,
    feed: Sequence[str] = (),
    fetch: Sequence[str] = (),
    plugins: Sequence[str | os.PathLike[str]] = (),
    signature: str | None = None,
    tags: Sequence[str] | None = None,
    calibrate: Any = None,
    allow_code: bool = False,
) -> Graph:
    """Read a model from a path, from `.tflite` bytes or from another graph."""
    if feed or fetch or plugins or signature or tags or calibrate is not None or allow_code:
        raise Error("load takes no options yet")
    if isinstance(model, ir.Graph):
        return Graph.of(model)
    if isinstance(model, bytes):
        return Graph.of(reader.read(model))
    path = Path(model)
    try:
        data = path.read_bytes()
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from error
    return Graph.of(reader.read(data, path.stem))
