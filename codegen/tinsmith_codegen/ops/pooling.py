"""Pools."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, ClassVar, Literal

from tinsmith_codegen import formula
from tinsmith_codegen.formula import Function
from tinsmith_codegen.ir import Dim, DType, Operator, Shape, dims
from tinsmith_codegen.ops.common import (
    Padding,
    float_limits,
    for_each,
    is_quantized,
    quantized_limits,
    sliding,
)
from tinsmith_codegen.ops.declaration import FLOAT, QUANTIZED, Declaration, Types, constraint
from tinsmith_codegen.primitives import Pool, Reduce, View, Window
from tinsmith_codegen.program import Node

if TYPE_CHECKING:
    from tinsmith_codegen.inference import Scope

_ROUNDED_DIVIDE = Function("tin_divide_rounding({0}, {1})", None, cycles=12)


class _Pool(Declaration):
    types: ClassVar[Types] = FLOAT + QUANTIZED
    pool: ClassVar[Literal["average", "max", "l2"]]

    padding: int = Padding.SAME
    stride_h: int = 1
    stride_w: int = 1
    filter_height: int = 1
    filter_width: int = 1
    fused_activation_function: int = 0

    @constraint
    def has_images(self, op: Operator) -> bool:
        """The input must have rank 4."""
        return op.input(0).rank == 4

    def window(self, op: Operator) -> Window:
        _, height, width, _ = op.input(0).shape
        return Window(
            sliding(height, self.filter_height, self.stride_h, 1, self.padding),
            sliding(width, self.filter_width, self.stride_w, 1, self.padding),
        )

    def shapes(self, op: Operator, scope: Scope) -> Sequence[Shape]:
        window, (batch, _, _, channels) = self.window(op), op.input(0).shape
        return [(batch, window.rows.out, window.columns.out, channels)]

    def limits(self, op: Operator) -> tuple[float, float]:
        if is_quantized(op.output):
            return quantized_limits(self.fused_activation_function, op.output)
        low, high = float_limits(self.fused_activation_function)
        if op.output.dtype is DType.FLOAT32:
            return low, high
        least, most = op.output.dtype.limits
        return int(max(low, least)), int(min(high, most))

    def lower(self, op: Operator) -> Iterator[Node]:
        source, output = op.input(0), op.output

        def image(index: Dim) -> Iterator[Node]:
            a, b = (View(t, index * dims.product(t.shape[1:])) for t in (source, output))
            yield Pool(a, b, self.window(op).upright(), source.shape[3], self.pool, self.limits(op))

        return for_each(source.shape[0], image)


class AveragePool(_Pool, kind="AVERAGE_POOL_2D"):
    pool = "average"

    def lower(self, op: Operator) -> Iterator[Node]:
        window, source = self.window(op), op.input(0)
        is_float = source.dtype is DType.FLOAT32
        fits = is_float or window.taps < 2 ** (31 - 8 * source.dtype.size)
        if not (window.rows.is_global and window.columns.is_global and fits):
            yield from super().lower(op)
            return
        total, element = formula.operands(DType.FLOAT32 if is_float else DType.INT32, source.dtype)
        mean = total / window.taps if is_float else total.apply(_ROUNDED_DIVIDE, window.taps)
        yield Reduce(
            source,
            op.output,
            source.shape[0],
            window.taps,
            source.shape[3],
            0,
            total + element,
            mean.clamp(*self.limits(op)).to(op.output.dtype),
            is_sum=True,
        )


class MaxPool(_Pool, kind="MAX_POOL_2D"):
    pool = "max"


class L2Pool(_Pool, kind="L2_POOL_2D"):
    types = FLOAT
    pool = "l2"
