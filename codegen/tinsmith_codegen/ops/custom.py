"""Kernels that a plugin writes in C."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tinsmith_codegen.errors import InvalidLayer
from tinsmith_codegen.ir import Dim, Operator, dims
from tinsmith_codegen.kernel import Argument, Code, Constant, Kernel, Read, Scratch, Write
from tinsmith_codegen.primitives.custom import CustomCode
from tinsmith_codegen.rendering import c_identifier, environment
from tinsmith_codegen.targets import TARGETS, Feature


def c_kernel(
    op: Operator,
    code: str,
    *,
    versions: Mapping[str, str] | None = None,
    scratch_bytes: Dim = 0,
    constants: Mapping[str, Any] | None = None,
    inputs: Sequence[int] | None = None,
    stack_bytes: int = 256,
    **values: Any,
) -> CustomCode:
    """`code` is a function's body, as a Jinja template over `values`.

    It sees `input0`, ..., `output0`, ..., the `constants` and `scratch`, and may return a
    `tin_status` to fail. `versions` replace it for a target, or for a feature such as `dsp`.
    """
    for name in versions or ():
        if name not in TARGETS and name not in list(Feature):
            raise InvalidLayer(
                f"its plugin has a version for {name!r}, which is neither a target nor one of "
                f"{[*map(str, Feature)]}"
            )
    wanted = range(len(op.inputs)) if inputs is None else inputs
    arguments: dict[str, Argument] = {
        f"input{n}": Read(op.input(n)) for n in wanted if op.inputs[n]
    }
    arguments |= {f"output{n}": Write(tensor) for n, tensor in enumerate(op.outputs)}
    arguments |= {name: Constant(np.asarray(data)) for name, data in (constants or {}).items()}
    if scratch_bytes != 0:
        arguments["scratch"] = Scratch(dims.upper(scratch_bytes))

    def kernel(version: str, text: str) -> Kernel:
        try:
            lines = environment().from_string(text).render(values).splitlines()
        except Exception as error:  # The template is the user's code.
            raise InvalidLayer(
                f"its plugin's C template failed ({error}). Mend the plugin."
            ) from error
        return Kernel(
            "_".join(
                filter(None, ("plugin", c_identifier(op.kind).lower(), c_identifier(version)))
            ),
            Code("assembly.j2", {"lines": lines}),
            arguments,
            cycles=20 * sum(dims.upper(tensor.elements) for tensor in op.outputs),
            fallible="return TIN_" in text,
            code_bytes=100 + 4 * len(text.split()),
            stack_bytes=stack_bytes,
        )

    return CustomCode(
        {name: kernel(name, text) for name, text in {**(versions or {}), "": code}.items()}
    )
