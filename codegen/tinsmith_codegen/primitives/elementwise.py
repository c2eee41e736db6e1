"""One output element from the matching element of each input."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tinsmith_codegen.formula import Formula, operands
from tinsmith_codegen.integer_functions import LOOKUP
from tinsmith_codegen.ir import Array, Dim, DType, Tensor, dims
from tinsmith_codegen.kernel import Argument, Constant, Read, Rows, Write
from tinsmith_codegen.numerics.fixed_point import Scale
from tinsmith_codegen.primitives.base import Primitive, row_count


@dataclass(frozen=True)
class Level:
    """One loop of a nest, and how far each operand moves in a turn."""

    count: Dim
    strides: tuple[Dim, ...]


def merged(levels: Sequence[Level]) -> list[Level]:
    """The fewest loops that visit the same elements in the same order."""
    result: list[Level] = []
    for level in levels:
        if level.count == 1:
            continue
        if result and result[-1].strides == tuple(s * level.count for s in level.strides):
            level = Level(result.pop().count * level.count, level.strides)
        result.append(level)
    return result


@dataclass(frozen=True, eq=False)
class Map(Primitive):
    """The inputs are broadcast to the output's shape."""

    output: Tensor
    inputs: tuple[Tensor, ...]
    formula: Formula
    invalid: Formula | None = None
    """True for operands that have no result."""

    def without_unused(self) -> Map:
        used = sorted({node.operand for node in self.formula.nodes() if node.function is None})
        leaves = {old: Formula(self.inputs[old].dtype, operand=new) for new, old in enumerate(used)}
        return Map(
            self.output, tuple(self.inputs[i] for i in used), self.formula.substitute(leaves)
        )

    @cached_property
    def levels(self) -> list[Level]:
        """Never empty. The strides are those of the inputs, then of the output."""
        columns = []
        for tensor in (*self.inputs, self.output):
            shape = (1,) * (self.output.rank - tensor.rank) + tensor.shape
            steps = zip(shape, dims.strides(shape), strict=True)
            columns.append([0 if size == 1 else stride for size, stride in steps])
        levels = map(Level, self.output.shape, zip(*columns, strict=True))
        return merged(list(levels)) or [Level(1, (1,) * len(columns))]

    @cached_property
    def rows(self) -> Dim | None:
        rows = row_count(self.output)
        return rows if rows != 1 and self.levels[0].count % rows == 0 else None

    @property
    def turns_per_row(self) -> Dim:
        """Of the outermost loop."""
        return self.levels[0].count // (self.rows or 1)

    @property
    def names(self) -> list[str]:
        return [f"input{index}" for index in range(len(self.inputs))]

    @property
    def elements(self) -> list[str]:
        """What a kernel calls the current element of each input."""
        return [f"x{index}" for index in range(len(self.inputs))]

    @property
    def in_place(self) -> tuple[str, ...]:
        return tuple(
            name
            for name, tensor in zip(self.names, self.inputs, strict=True)
            if tensor.elements == self.output.elements and tensor.bytes == self.output.bytes
        )

    def operands(self) -> dict[str, Argument]:
        def rows(position: int, tensor: Tensor) -> Rows | None:
            stride = self.levels[0].strides[position]
            if self.rows is None or stride == 0:
                return None
            return Rows(self.turns_per_row * stride * tensor.dtype.size, self.rows)

        found: dict[str, Argument] = {
            name: Read(tensor, rows=rows(position, tensor))
            for position, (name, tensor) in enumerate(zip(self.names, self.inputs, strict=True))
        }
        found |= {name: Constant(table) for name, table in self.formula.tables.items()}
        return found | {"output": Write(self.output, rows=rows(-1, self.output))}


@dataclass(frozen=True, eq=False, kw_only=True)
class QuantizedAdd(Map):
    """Each input less its zero point is shifted left and scaled; their sum is scaled again."""

    left_shift: int
    scales: tuple[Scale, Scale, Scale]
    subtracts: bool
    limits: tuple[int, int]


@dataclass(frozen=True, eq=False, kw_only=True)
class QuantizedMultiply(Map):
    scale: Scale
    limits: tuple[int, int]


@dataclass(frozen=True, eq=False, kw_only=True)
class QuantizedLeak(Map):
    """An int16 input with no zero point is scaled by one factor above 0, and by another below."""

    scales: tuple[Scale, Scale]
    limits: tuple[int, int]


@dataclass(frozen=True, eq=False)
class SaturatingAdd(Map):
    """Of two int16 tensors."""

    @staticmethod
    def of(output: Tensor, first: Tensor, second: Tensor) -> SaturatingAdd:
        a, b = operands(DType.INT16, DType.INT16)
        total = (a.to(DType.INT32) + b).clamp(*DType.INT16.limits).to(DType.INT16)
        return SaturatingAdd(output, (first, second), total)


@dataclass(frozen=True, eq=False)
class Lookup(Primitive):
    output: Tensor
    input: Tensor
    table: Array
    """Indexed by the input's byte."""

    @cached_property
    def layout(self) -> Map:
        return Map(self.output, (self.input,), Formula(self.input.dtype))

    @property
    def as_map(self) -> Map:
        entry = replace(LOOKUP, table=np.array(self.table))
        looked_up = Formula(self.input.dtype).apply(entry, dtype=self.output.dtype)
        return Map(self.output, (self.input,), looked_up)
