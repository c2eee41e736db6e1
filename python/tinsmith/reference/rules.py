"""Which runtime defines the result of a layer."""

from __future__ import annotations

from dataclasses import dataclass

from tinsmith.reference.model_file import Layer
from tinsmith.reference.runtimes import Runtime
from tinsmith_codegen.errors import Error
from tinsmith_codegen.ir import DType

_LSTMS = {"LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM"}


@dataclass(frozen=True)
class Rule:
    has_micro: bool
    lite: Runtime
    """LiteRT or its predecessor."""

    @staticmethod
    def named(option: str | None) -> Rule:
        """By default, the best that is installed."""
        if option is None:
            return Rule(Runtime.MICRO.is_installed, Runtime.LITERT)
        runtimes = {runtime.option: runtime for runtime in Runtime}
        if option not in runtimes:
            raise Error(f"there is no reference {option!r}. Choose from: {', '.join(runtimes)}")
        runtime = runtimes[option]
        if not runtime.is_installed:
            raise Error(f"the reference {option} is not installed. {runtime.remedy}")
        return Rule(True, Runtime.LITERT) if runtime is Runtime.MICRO else Rule(False, runtime)

    def runtimes(self, layer: Layer) -> list[Runtime]:
        """The first of these that runs the layer is its reference."""
        if not self.has_micro:
            return [] if _only_micro_is_right(layer) else [self.lite]
        if _micro_is_wrong(layer):
            return [self.lite]
        if _is_int8_or_16x8(layer):
            return [Runtime.MICRO, self.lite]
        return [self.lite, Runtime.MICRO]


def _is_int8_or_16x8(layer: Layer) -> bool:
    computed = [t for t in (*layer.operands, *layer.outputs) if not t.is_constant]
    types = {tensor.dtype for tensor in computed if tensor.is_quantized}
    return bool(types & {DType.INT8, DType.INT16}) and DType.UINT8 not in types


def _only_micro_is_right(layer: Layer) -> bool:
    if layer.kind == "SOFTMAX":
        return layer.input(0).dtype is DType.INT16
    return layer.kind in _LSTMS and layer.input(0).is_quantized


def _micro_is_wrong(layer: Layer) -> bool:
    """Layers that TFLite Micro may accept while it ignores part of their meaning."""
    tensors = [*layer.operands, *layer.outputs]
    if layer.is_dynamic_range or any(0 in tensor.shape for tensor in tensors):
        return True
    if any(len(t.scales) > 1 and not t.is_constant for t in tensors):
        return True
    if layer.kind == "SPACE_TO_BATCH_ND":  # It never sets the value that it pads with.
        return True
    if layer.kind == "GREATER" and layer.input(0).dtype is DType.INT16:  # It finds none greater.
        return True
    if layer.kind == "RELU6":
        source, result = layer.input(0), layer.outputs[0]
        return (source.scales, source.zero_points) != (result.scales, result.zero_points)
    if layer.kind == "STRIDED_SLICE" and layer.options is not None:
        return bool(layer.options.ellipsisMask or layer.options.newAxisMask or layer.options.offset)
    return False
