"""Decodes an operator's options into plain values under their schema names."""

from __future__ import annotations

from typing import Any

import numpy as np
from flatbuffers import flexbuffers

from tinsmith_codegen.tflite.schema import snake_case


def builtin_attributes(options: Any) -> dict[str, Any]:
    fields = {} if options is None else vars(options)
    return {
        snake_case(name): tuple(value.tolist()) if isinstance(value, np.ndarray) else value
        for name, value in fields.items()
        if value is not None
    }


def custom_attributes(raw: bytes) -> dict[str, Any]:
    """The entries of a FlexBuffers map. Any other format is left to the declaration."""
    try:
        root = flexbuffers.GetRoot(raw)
        return dict(root.Value) if root.IsMap else {}
    except Exception:  # The decoder fails in many ways on bytes of another format.
        return {}
