"""Float layers in float64: the second opinion where a runtime's float32 sums have drifted."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from tinsmith.reference import contractions
from tinsmith.reference.model_file import Layer
from tinsmith_codegen.ir import Array

_ELEMENTWISE: dict[str, Callable[..., Array]] = {
    "ADD": np.add,
    "SUB": np.subtract,
    "MUL": np.multiply,
    "DIV": np.divide,
    "POW": np.power,
    "SQUARED_DIFFERENCE": lambda a, b: (a - b) ** 2,
    "SQUARE": np.square,
    "SQRT": np.sqrt,
    "RSQRT": lambda x: x**-0.5,
    "EXP": np.exp,
    "LOG": np.log,
    "TANH": np.tanh,
    "LOGISTIC": lambda x: 1 / (1 + np.exp(-x)),
    "RELU": lambda x: np.maximum(x, 0),
    "RESHAPE": lambda x, *_: x,
}
_REDUCTIONS: dict[str, Callable[..., Array]] = {"MEAN": np.mean, "SUM": np.sum}


def evaluate(layer: Layer, inputs: Sequence[Array | None], shape: tuple[int, ...]) -> Array | None:
    """None for a layer that only moves values or rounds once, where float32 serves."""
    limits = contractions.activation_limits(layer.options)
    if limits is None or any(tensor.is_quantized for tensor in layer.operands):
        return None
    operands = [value.astype(float) for value in inputs if value is not None]
    with np.errstate(all="ignore"):
        result = _result(layer, operands, shape)
    return None if result is None else np.clip(result, *limits).reshape(shape)


def _result(layer: Layer, operands: list[Array], shape: tuple[int, ...]) -> Array | None:
    kind, options = layer.kind, layer.options
    if kind in _ELEMENTWISE:
        return _ELEMENTWISE[kind](*operands)
    if kind in _REDUCTIONS:
        axes = {int(axis) % operands[0].ndim for axis in operands[1].ravel()}
        return _REDUCTIONS[kind](operands[0], tuple(axes))
    if kind in contractions.SUMS:
        source, weights, bias = contractions.operand_positions(layer)
        total = contractions.SUMS[kind](options, operands[source], operands[weights], shape)
        return total + operands[bias] if bias < len(operands) else total
    if kind == "BATCH_MATMUL":
        left, right = operands
        left = left.swapaxes(-1, -2) if options and options.adjX else left
        return left @ (right.swapaxes(-1, -2) if options and options.adjY else right)
    if kind == "SOFTMAX":
        powers = np.exp(options.beta * (operands[0] - operands[0].max(-1, keepdims=True)))
        return np.asarray(powers / powers.sum(-1, keepdims=True))
    if kind == "LOCAL_RESPONSE_NORMALIZATION":  # BUILTIN_REF leaves out each window's last channel.
        channels = np.arange(operands[0].shape[-1])
        sums = operands[0] ** 2 @ (np.abs(channels - channels[:, None]) <= options.radius)
        return np.asarray(operands[0] * (options.bias + options.alpha * sums) ** -options.beta)
    if kind == "AVERAGE_POOL_2D":
        window = options.filterHeight, options.filterWidth
        sums, counts = (
            sum(covered for _, _, covered in contractions.taps(source, window, options))
            for source in (operands[0], np.ones_like(operands[0]))
        )
        return np.asarray(sums / counts)
    return None
