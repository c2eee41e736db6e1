"""Compares one tensor with its reference over all the cases."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from tinsmith_codegen.ir import Array

RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE = 1e-4, 1e-6


@dataclass(frozen=True)
class Difference:
    layer: str
    tensor: str
    case: str
    largest: float
    allowed: float
    wrong: int
    elements: int
    detail: str

    def __str__(self) -> str:
        return f"layer {self.layer!r} differs on {self.case}: {self.detail}"


@dataclass(frozen=True)
class Verdict:
    references: Mapping[str, int]
    """Who gave the right answers, and for how many layers."""
    ran_on: str
    cases: int
    tensors: int
    is_exact: bool
    """Whether each tensor that was compared is an integer one, with no allowance."""
    differences: Sequence[Difference]
    """In running order."""
    notes: Sequence[str] = ()

    @property
    def passed(self) -> bool:
        return not self.differences

    def to_json(self) -> dict[str, Any]:
        return {"passed": self.passed, **asdict(self)}


def _errors(actual: Array, expected: Array) -> Array:
    if actual.dtype == object:
        return np.asarray(actual != expected, float)
    with np.errstate(all="ignore"):
        wide = complex if actual.dtype.kind == "c" else float
        errors = np.nan_to_num(np.abs(actual.astype(wide) - expected.astype(wide)), nan=np.inf)
        are_same = (actual == expected) | ((actual != actual) & (expected != expected))
    return np.where(are_same, 0, np.maximum(errors, actual.dtype.kind in "iu"))


@dataclass
class Tally:
    layer: str
    tensor: str
    steps: int = 0
    """How far an integer may be off, where it was rounded from a float."""
    is_float: bool = False
    magnitude: float = 0
    worst: Difference | None = None
    second_opinion: list[float] = field(default_factory=lambda: [0.0, 0.0])
    """How far the build, and the reference, are from float64."""

    @property
    def allowed(self) -> float:
        return (
            RELATIVE_TOLERANCE * self.magnitude + ABSOLUTE_TOLERANCE
            if self.is_float
            else self.steps
        )

    def add(self, case: str, actual: Array, expected: Array, precise: Array | None = None) -> None:
        self.is_float = actual.dtype.kind in "fc"
        if actual.size == expected.size and (actual.size == 0 or 0 in (actual.ndim, expected.ndim)):
            expected = expected.reshape(actual.shape)
        if actual.shape != expected.shape:
            self._note(
                case,
                np.inf,
                actual.size,
                actual.size,
                f"its shape is {actual.shape}, not {expected.shape}",
            )
            return
        if self.is_float:
            finite = np.abs(expected[np.isfinite(expected)])
            self.magnitude = max(self.magnitude, float(finite.max(initial=0)))
        errors = _errors(actual, expected)
        if precise is not None and self.is_float:
            for side, values in enumerate((actual, expected)):
                distance = float(_errors(values, precise.reshape(actual.shape)).max(initial=0))
                self.second_opinion[side] = max(self.second_opinion[side], distance)
        if errors.any():
            at = tuple(map(int, np.unravel_index(errors.argmax(), errors.shape)))
            wrong = int((errors > self.allowed).sum())
            self._note(
                case,
                float(errors[at]),
                wrong,
                actual.size,
                f"{wrong:,} of {actual.size:,} values, by up to {errors[at]:.6g}"
                f"{'' if self.is_float else ' steps'} (at {list(at)} it is {actual[at]}, not "
                f"{expected[at]})",
            )

    def _note(self, case: str, largest: float, wrong: int, elements: int, detail: str) -> None:
        if self.worst is None or largest > self.worst.largest:
            largest = min(largest, np.finfo(float).max)
            self.worst = Difference(
                self.layer, self.tensor, case, largest, 0, wrong, elements, detail
            )

    def difference(self) -> Difference | None:
        ours, theirs = self.second_opinion
        if self.worst is None or self.worst.largest <= self.allowed or ours < theirs:
            return None
        return Difference(**{**vars(self.worst), "allowed": self.allowed})
