"""The inputs that a build is verified on."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tinsmith_codegen.errors import Error
from tinsmith_codegen.interface import Interface, Port
from tinsmith_codegen.ir import Array, DType

_EXTREMES = ("lowest", "highest", "either end")
_FLOAT_LIMIT = 4.0
_INDEX_LIMIT = 3


@dataclass(frozen=True)
class Case:
    name: str
    inputs: Mapping[str, Array]
    signature: str | None = None
    expected: Mapping[str, Array] | None = None
    is_generated: bool = False
    """Then it may be no valid input at all, as when it holds an index."""


def _values(port: Port, shape: tuple[int, ...], style: str, random: np.random.Generator) -> Array:
    dtype = port.dtype
    if dtype is DType.STRING:
        return np.array(
            [b"text %d" % n for n in random.integers(9, size=shape).flat], object
        ).reshape(shape)
    values: Array
    if dtype.numpy.kind in "fc":
        low, high, values = -_FLOAT_LIMIT, _FLOAT_LIMIT, random.standard_normal(shape)
    else:
        is_index = dtype.size >= 4 and port.quantization is None
        low, high = (
            (0, 1) if dtype is DType.BOOL else (0, _INDEX_LIMIT) if is_index else dtype.limits
        )
        values = random.integers(int(low), int(high), shape, endpoint=True)
    ends = {"lowest": [low], "highest": [high], "either end": [low, high]}
    return np.asarray(random.choice(ends[style], shape) if style in ends else values).astype(
        dtype.numpy
    )


def generated_cases(
    interface: Interface, count: int, seed: int = 0, extremes: bool = True
) -> Iterator[Case]:
    """`count` random calls of each signature, then the extremes. Varying axes shrink in turn."""
    random = np.random.default_rng(seed)
    styles = [f"random {n}" for n in range(count)] + list(_EXTREMES) * extremes
    for number, style in enumerate(styles):
        for entry in interface.entry_points:
            inputs = {}
            for port in entry.inputs:
                sizes = enumerate(port.shape)
                shape = tuple(
                    n - number % max(n, 1) if axis in port.varying_axes else n for axis, n in sizes
                )
                inputs[port.name] = _values(port, shape, style, random)
            yield Case(style, inputs, entry.name, is_generated=True)


def read_expected(path: Path, interface: Interface) -> list[Case]:
    """Keys are `caseN/in/NAME`, `caseN/out/NAME` and `caseN/signature`. `caseN/` is optional."""
    try:
        with np.load(path, allow_pickle=False) as archive:
            arrays = dict(archive)
    except Exception as error:  # NumPy and zipfile fail in many ways on other files.
        raise Error(f"cannot read {path} as an .npz file: {error}") from error
    ports = {p.name: "in" for e in interface.entry_points for p in e.inputs}
    found: dict[int, dict[str, Any]] = {}
    for key, array in arrays.items():
        match = re.fullmatch(r"(?:case(\d{1,9})/)?(?:(in|out)/)?(.*)", key, re.DOTALL)
        assert match is not None
        case = found.setdefault(int(match[1] or 0), {"in": {}, "out": {}, "signature": None})
        if match[3] == "signature" and not match[2]:
            case["signature"] = array.item().decode() if array.dtype.kind == "S" else str(array)
        else:
            side = match[2] or ports.get(match[3], "out")
            case[side][match[3]] = array.astype(object) if array.dtype.kind == "S" else array
    if not found or not all(case["out"] for case in found.values()):
        raise Error(f"{path} holds no outputs. Name its arrays case0/in/NAME and case0/out/NAME.")
    return [Case(f"case{n}", c["in"], c["signature"], c["out"]) for n, c in sorted(found.items())]
