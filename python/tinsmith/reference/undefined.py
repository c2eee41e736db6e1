"""Settles the results that a runtime leaves unset, or reaches by overflowing."""

from __future__ import annotations

import numpy as np

from tinsmith.reference.model_file import Layer
from tinsmith.reference.overflow import rescale
from tinsmith.reference.repairs import Values
from tinsmith_codegen.ir import Array
from tinsmith_codegen.tflite.attributes import custom_attributes


def runnable(layer: Layer, inputs: Values) -> Values:
    """With a stand-in for what would make the runtimes abort. `settled` puts its result right."""
    flat = _flat_rows(layer, inputs)
    if flat is None or inputs[0] is None:
        return inputs
    limits = layer.input(0).dtype.limits
    peaked = np.full(inputs[0].shape[-1], limits[0], layer.input(0).dtype.numpy)
    peaked[0] = limits[1]
    return [np.where(flat, peaked, inputs[0])]


def _flat_rows(layer: Layer, inputs: Values) -> Array | None:
    """Of a softmax: where the powers sum to 512 or more, which leaves each share under half a step.

    The runtimes would shift a word by 32 bits there.
    """
    if layer.kind != "SOFTMAX" or layer.outputs[0].dtype.size != 1 or inputs[0] is None:
        return None
    steps = inputs[0].astype(np.int64)
    below = steps - steps.max(-1, keepdims=True, initial=-128)
    powers = np.exp(below * layer.input(0).scales[0] * layer.options.beta)
    flat = powers.sum(-1, keepdims=True) >= 512
    return flat if flat.any() else None


def settled(layer: Layer, inputs: Values, outputs: list[Array]) -> list[Array]:
    """`outputs` ends with the new values of the layer's variables."""
    if (flat := _flat_rows(layer, inputs)) is not None:
        return [np.where(flat, layer.outputs[0].dtype.limits[0], outputs[0])]
    if layer.kind == "SVDF" and layer.input(0).is_quantized:
        return [_svdf(layer, *outputs), *outputs[1:]]
    if layer.kind == "DIV" and layer.input(0).is_quantized:
        return [_quotient(layer, inputs, outputs[0])]
    if layer.kind == "SignalFftAutoScale":
        # A peak of -32768 wraps in the runtime's 16 bits. In truth it leaves no room to scale.
        frame = layer.input(0).value() if inputs[0] is None else inputs[0]
        if (frame == -32768).any():
            return [frame.reshape(outputs[0].shape), np.zeros_like(outputs[1])]
    if layer.kind == "SignalEnergy":
        options, bins = (
            custom_attributes(layer.kind, layer.custom_options),
            np.arange(outputs[0].size),
        )
        return [outputs[0] * ((bins >= options["start_index"]) & (bins < options["end_index"]))]
    if layer.kind == "TFLite_Detection_PostProcess":
        options = custom_attributes(layer.kind, layer.custom_options)
        each = 1 if options.get("use_regular_nms") else options.get("max_classes_per_detection", 1)
        for output in outputs[:3]:
            output[:, int(outputs[3].item()) * each :] = 0
    return outputs


def _quotient(layer: Layer, inputs: Values, output: Array) -> Array:
    """For a tiny quotient, the runtimes shift a word by 32 bits or more. That leaves nothing."""
    (first, second), result = layer.operands, layer.outputs[0]
    a, b = (
        (t.value() if x is None else x).astype(np.int64) - t.zero_point
        for t, x in zip(layer.operands, inputs, strict=True)
    )
    a = np.where(b < 0, -a, a)
    headroom = 31 - np.frexp(np.where(a < 0, -a - 1, a))[1]
    exponent = np.frexp(first.scales[0] / (second.scales[0] * result.scales[0]))[1]
    shift = headroom + np.frexp(np.abs(b))[1] - 1 - exponent
    return np.where(shift >= 32, result.zero_point, output).astype(output.dtype)


def _svdf(layer: Layer, output: Array, state: Array) -> Array:
    weights, bias, stored = layer.input(2), layer.inputs[3], layer.input(4)
    history = state.reshape(len(output), *weights.shape).astype(np.int64) - stored.zero_point
    sums = (history * weights.value()).reshape(*output.shape, -1).sum(-1) + (
        bias.value() if bias else 0
    )
    result = layer.outputs[0]
    scale = stored.scales[0] * weights.scales[0] / result.scales[0]
    wraps = np.abs(sums) >= 2**31
    exact = [rescale(int(total), scale, False) + result.zero_point for total in sums[wraps]]
    output[wraps] = np.clip(np.array(exact, np.int64), -128, 127)
    return output
