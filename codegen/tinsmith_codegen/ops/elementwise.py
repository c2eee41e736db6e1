"""The base of operators that a formula describes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from tinsmith_codegen import formula
from tinsmith_codegen.formula import Formula
from tinsmith_codegen.ir import Array, DType, Operator, Shape, Tensor, dims
from tinsmith_codegen.ops.common import broadcast, expect
from tinsmith_codegen.ops.declaration import Declaration
from tinsmith_codegen.primitives import Lookup, Map
from tinsmith_codegen.program import Node

if TYPE_CHECKING:
    from tinsmith_codegen.inference import Scope


def all_values(dtype: DType) -> Array:
    """Every value of a one-byte type, in the order of its bytes."""
    return np.arange(256, dtype=np.uint8).view(dtype.numpy)


def varying(op: Operator) -> set[Tensor]:
    return {t for t in op.operands if not (t.is_constant and t.elements == 1)}


class Elementwise(Declaration):
    arity: ClassVar[int | None] = 1

    def formula(self, op: Operator, *inputs: Formula) -> Formula:
        raise NotImplementedError

    def invalid(self, op: Operator, *inputs: Formula) -> Formula | None:
        """True for operands that have no result."""
        return None

    def inputs_agree(self, op: Operator) -> bool:
        return len({tensor.dtype for tensor in op.operands}) == 1

    def shapes(self, op: Operator, scope: Scope) -> Sequence[Shape]:
        count = len(op.operands)
        expect(count == len(op.inputs) == (self.arity or count), "it has the wrong inputs")
        expect(self.inputs_agree(op), "its inputs are of different types")
        return [broadcast(scope, *(tensor.shape for tensor in op.operands))]

    def whole_formula(self, op: Operator) -> Formula:
        inputs = formula.operands(*(tensor.dtype for tensor in op.operands))
        return self.formula(op, *inputs).to(op.output.dtype)

    def whole_invalid(self, op: Operator) -> Formula | None:
        return self.invalid(op, *formula.operands(*(tensor.dtype for tensor in op.operands)))

    def evaluate(self, op: Operator, *inputs: Array) -> Sequence[Array] | None:
        whole, invalid = self.whole_formula(op), self.whole_invalid(op)
        if not whole.can_evaluate or (invalid and invalid.evaluate(*inputs).any()):
            return None
        return [np.broadcast_to(whole.evaluate(*inputs), op.output.fixed_shape)]

    def table(self, op: Operator) -> tuple[Tensor, Array] | None:
        """The one input that varies, if it has a byte for each element, and the result for each."""
        sources, whole = varying(op), self.whole_formula(op)
        if len(sources) != 1 or not whole.can_evaluate or self.whole_invalid(op):
            return None
        (source,) = sources
        is_byte = source.dtype in (DType.INT8, DType.UINT8)
        if not is_byte or source.elements != op.output.elements:
            return None
        values = [all_values(t.dtype) if t is source else t.value.ravel() for t in op.operands]
        return source, np.broadcast_to(whole.evaluate(*values), 256)

    def lower(self, op: Operator) -> Iterator[Node]:
        whole = self.whole_formula(op)
        # A table of wide results takes more flash than the arithmetic, and is no faster.
        is_worthwhile = op.output.dtype.size == 1 and whole.cycles > 4
        if is_worthwhile and dims.upper(op.output.elements) and (table := self.table(op)):
            yield Lookup(op.output, *table)
        else:
            yield self.map(op)

    def map(self, op: Operator) -> Map:
        return Map(op.output, tuple(op.operands), self.whole_formula(op), self.whole_invalid(op))


class Fused(Elementwise, kind="ELEMENTWISE"):
    """Several elementwise operators in one."""

    is_internal = True
    arity = None

    combined: Formula

    def formula(self, op: Operator, *inputs: Formula) -> Formula:
        return self.combined
