"""What to tell someone whose model has an operator that nothing declares."""

from __future__ import annotations

import shlex

from tinsmith_codegen.ir import Operator, dims

_LONGEST_VALUE = 60


def unknown_operator(op: Operator) -> str:
    inputs = ", ".join(f"{t.dtype} {dims.format_shape(t.shape)}" for t in op.operands) or "none"
    attributes = ", ".join(f"{k}={v!r:.{_LONGEST_VALUE}}" for k, v in op.attributes.items())
    return (
        f"this operator is not supported. Inputs: {inputs}. Attributes: {attributes or 'none'}. "
        "Replace it in the source model, or write a starter plugin with "
        f"`tinsmith plugin MODEL --operator {shlex.quote(op.kind)}` and pass that with --plugin."
    )
