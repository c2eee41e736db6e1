"""Where a runtime's fixed-width arithmetic wraps, the answer is that of unbounded integers.

Only the elements that overflow are computed here. All others stay the runtime's.
"""

from __future__ import annotations

import math

import numpy as np

from tinsmith.reference import contractions
from tinsmith.reference.model_file import Layer, StoredTensor
from tinsmith.reference.repairs import Values
from tinsmith_codegen.ir import Array, DType

_ELEMENTWISE = ("MUL", "QUANTIZE")
_NEAR_INT32_LIMIT = 2**31 - 2**16  # Leaves room for the output's zero point.


class Overflow:
    """The repair for one quantised layer whose sums can leave 32 bits."""

    def __init__(self, layer: Layer) -> None:
        self._layer = layer
        self._bias: StoredTensor | None = None
        self._positions = list(range(len(layer.inputs)))
        if layer.kind in contractions.SUMS:
            *self._positions, self._bias_position = contractions.operand_positions(layer)
            self._bias = [*layer.inputs, None, None][self._bias_position]
        self._factors = [layer.input(position) for position in self._positions]
        self._scales = np.ones(1)
        for factor in self._factors:
            self._scales = self._scales * np.array(factor.scales)
        self._scales = self._scales / layer.outputs[0].scales[0]
        self._is_wide = layer.kind in contractions.SUMS and (
            self._bias.dtype is DType.INT64 if self._bias else self._factors[0].dtype is DType.INT16
        )

    @staticmethod
    def of(layer: Layer) -> Overflow | None:
        if layer.kind not in contractions.SUMS and layer.kind not in _ELEMENTWISE:
            return None
        is_elementwise = layer.kind in _ELEMENTWISE
        factors = layer.operands if is_elementwise else layer.operands[1:2]
        source = layer.input(0 if is_elementwise else contractions.operand_positions(layer)[0])
        if not all(tensor.is_quantized for tensor in (source, *factors, layer.outputs[0])):
            return None
        overflow = Overflow(layer)
        return overflow if overflow._wraps(overflow._largest_sum()).any() else None

    def repaired(self, values: Values, output: Array) -> Array | None:
        """None if nothing overflowed."""
        sums = self._sums(values, output.shape)
        wraps = self._wraps(sums)
        if not wraps.any():
            return None
        result = self._layer.outputs[0]
        scales = np.broadcast_to(self._scales, sums.shape)
        pairs = zip(sums[wraps], scales[wraps], strict=True)
        exact = [float(rescale(int(total), scale, self._is_wide)) for total, scale in pairs]
        limits = np.array(contractions.activation_limits(self._layer.options) or (), np.float32)
        steps = limits / np.float32(result.scales[0])
        low, high = np.trunc(steps + np.copysign(0.5, steps))
        output = output.copy()
        output[wraps] = np.clip(np.clip(exact, low, high) + result.zero_point, *result.dtype.limits)
        return output

    def _wraps(self, sums: Array) -> Array:
        if self._is_wide:
            wide: Array = (abs(sums) >= 2**47) | (abs(sums * self._scales) >= _NEAR_INT32_LIMIT)
            return wide
        left_shift = np.maximum(np.frexp(self._scales)[1], 0)
        narrow: Array = abs(sums) * 2.0**left_shift >= _NEAR_INT32_LIMIT
        return narrow

    def _largest_sum(self) -> Array:
        largest = math.prod(2.0 ** (8 * factor.dtype.size) for factor in self._factors)
        if self._layer.kind in contractions.SUMS:
            shape = self._factors[1].shape
            depthwise = self._layer.kind == "DEPTHWISE_CONV_2D"
            largest *= math.prod(shape[:3] if depthwise else shape[1:])
        if self._bias is None:
            return np.array([largest])
        bias = abs(self._bias.value().astype(float)) if self._bias.is_constant else [np.inf]
        return np.asarray(np.ravel(bias) + largest)

    def _sums(self, values: Values, shape: tuple[int, ...]) -> Array:
        def real(position: int) -> Array:
            tensor, value = self._layer.input(position), values[position]
            return np.asarray(
                (tensor.value() if value is None else value).astype(float) - tensor.zero_point
            )

        factors = [real(position) for position in self._positions]
        if self._layer.kind in _ELEMENTWISE:
            return np.asarray(math.prod(factors))
        total = contractions.SUMS[self._layer.kind](
            self._layer.options, factors[0], factors[1], shape
        )
        return total if self._bias is None else total + real(self._bias_position)


def rescale(total: int, scale: float, is_wide: bool) -> int:
    """The runtimes' two requantisations, on Python's integers."""
    fraction, shift = math.frexp(scale)
    multiplier = int(math.copysign(math.floor(abs(fraction) * 2**31 + 0.5), fraction))
    if multiplier == 2**31:
        multiplier, shift = 2**30, shift + 1
    if is_wide:
        multiplier = min((multiplier + 2**15) >> 16, 2**15 - 1)
        return ((total * multiplier << max(shift, 0)) + (1 << 14 + max(-shift, 0))) >> (
            15 + max(-shift, 0)
        )
    high = ((total << max(shift, 0)) * multiplier + 2**30) >> 31
    right = max(-shift, 0)
    magnitude = (abs(high) + (1 << right >> 1)) >> right
    return magnitude if high >= 0 else -magnitude
