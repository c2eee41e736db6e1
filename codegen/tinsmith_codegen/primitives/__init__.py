"""The few kinds of work that operators lower to, and that instruction sets offer kernels for."""

from tinsmith_codegen.primitives.base import Axis, Primitive, View, Window
from tinsmith_codegen.primitives.contraction import (
    Clamp,
    Contraction,
    Convolution,
    Depthwise,
    MatMul,
    Requantize,
)
from tinsmith_codegen.primitives.elementwise import (
    Lookup,
    Map,
    QuantizedAdd,
    QuantizedLeak,
    QuantizedMultiply,
)
from tinsmith_codegen.primitives.movement import Copy, Fill, Join
from tinsmith_codegen.primitives.reduction import History, Pool, Reduce, Resize, Softmax

__all__ = [
    "Axis",
    "Clamp",
    "Contraction",
    "Convolution",
    "Copy",
    "Depthwise",
    "Fill",
    "History",
    "Join",
    "Lookup",
    "Map",
    "MatMul",
    "Pool",
    "Primitive",
    "QuantizedAdd",
    "QuantizedLeak",
    "QuantizedMultiply",
    "Reduce",
    "Requantize",
    "Resize",
    "Softmax",
    "View",
    "Window",
]
