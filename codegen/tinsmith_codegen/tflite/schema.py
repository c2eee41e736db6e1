"""Names and numbers of the TFLite schema."""

from __future__ import annotations

import re

from ai_edge_litert import schema_py_generated as fb

from tinsmith_codegen.ir import DType

__all__ = ["BUILTIN_NAMES", "DTYPES", "SUBGRAPH_FIELDS", "TYPE_NAMES", "fb", "snake_case"]


def _names(enumeration: type) -> dict[int, str]:
    return {code: name for name, code in vars(enumeration).items() if name.isupper()}


BUILTIN_NAMES = _names(fb.BuiltinOperator)
TYPE_NAMES = _names(fb.TensorType)
DTYPES = {code: DType[name] for code, name in TYPE_NAMES.items() if name in DType.__members__}

SUBGRAPH_FIELDS = {
    "WHILE": ("cond_subgraph_index", "body_subgraph_index"),
    "IF": ("then_subgraph_index", "else_subgraph_index"),
    "CALL_ONCE": ("init_subgraph_index",),
    "STABLEHLO_COMPOSITE": ("decomposition_subgraph_index",),
}
"""The options that refer to subgraphs, in the order of `Operator.subgraphs`."""


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()
