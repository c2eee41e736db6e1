"""Writes small .tflite models through the schema alone, with no help from the compiler."""

import re
from dataclasses import dataclass

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as fb
from flatbuffers import flexbuffers

SAME, VALID = fb.Padding.SAME, fb.Padding.VALID
NONE, RELU, RELU_N1_TO_1, RELU6, TANH = range(5)
QUANTIZED = ("int8", "uint8", "int16")
_TABLES = {
    r"(AVERAGE|MAX|L2)_POOL_2D": "Pool2D",
    r"MEAN|SUM|REDUCE_\w+": "Reducer",
    "L2_NORMALIZATION": "L2Norm",
}


@dataclass(frozen=True)
class Tensor:
    index: int
    shape: tuple
    dtype: str
    scale: float | None
    zero: int

    @property
    def quantization(self):
        return {"scale": self.scale, "zero": self.zero}


def _options(kind, values):
    stem = next((name for kinds, name in _TABLES.items() if re.fullmatch(kinds, kind)), kind)
    wanted = f"{stem.replace('_', '')}options".lower()
    name = next((name for name in vars(fb.BuiltinOptions) if name.lower() == wanted), None)
    if name is None:
        assert not values, f"{kind} has no options"
        return 0, None
    table = getattr(fb, f"{name}T")()
    for key, value in values.items():
        field = re.sub(r"_(\w)", lambda match: match[1].upper(), key)
        assert hasattr(table, field), f"{name} has no {field}"
        setattr(table, field, value)
    return getattr(fb.BuiltinOptions, name), table


class Builder:
    """One subgraph. Tensors that nothing reads are its outputs, unless `outputs` names others."""

    def __init__(self, seed=0, parent=None):
        self.random = parent.random if parent else np.random.default_rng(seed)
        self.model = parent.model if parent else fb.ModelT()
        if parent is None:
            self.model.version, self.model.buffers = 3, [fb.BufferT()]
            self.model.operatorCodes, self.model.subgraphs = [], []
        self.graph, self.index = fb.SubGraphT(), len(self.model.subgraphs)
        self.graph.tensors, self.graph.operators, self.graph.inputs, self.graph.outputs = (
            [],
            [],
            [],
            [],
        )
        self.model.subgraphs.append(self.graph)
        self._unread = []

    def subgraph(self):
        return Builder(parent=self)

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def between(self, low, high):
        return int(self.random.integers(low, high + 1))

    def shape(self, rank=None, most=5):
        return tuple(self.between(1, most) for _ in range(rank or self.between(1, 4)))

    def quantization(self, dtype, reach=4.0):
        """Random, for values of about that size."""
        if dtype not in QUANTIZED:
            return {}
        zero = {"int8": self.between(-60, 60), "uint8": self.between(68, 188), "int16": 0}[dtype]
        steps = 32768 if dtype == "int16" else 128
        return {"scale": float(self.scales(reach / steps)), "zero": zero}

    def scales(self, about, count=None):
        return np.float32(about * self.random.uniform(0.5, 1.5, count))

    def tensor(
        self,
        shape,
        dtype,
        scale=None,
        zero=0,
        *,
        axis=0,
        name=None,
        data=None,
        variable=False,
        signature=None,
    ):
        tensor, index = fb.TensorT(), len(self.graph.tensors)
        tensor.name = f"t{self.index}_{index}" if name is None else name
        tensor.shape, tensor.shapeSignature = list(shape), signature and list(signature)
        tensor.type, tensor.isVariable = getattr(fb.TensorType, dtype.upper()), variable
        if scale is not None:
            tensor.quantization = fb.QuantizationParametersT()
            tensor.quantization.scale = np.atleast_1d(scale).astype(np.float32)
            tensor.quantization.zeroPoint = [zero] * np.size(scale)
            tensor.quantization.quantizedDimension = axis
        if data is not None:
            tensor.buffer = len(self.model.buffers)
            self.model.buffers.append(fb.BufferT())
            self.model.buffers[-1].data = np.frombuffer(data, np.uint8)
        self.graph.tensors.append(tensor)
        return Tensor(index, tuple(shape), dtype, scale, zero)

    def input(self, shape, dtype="float32", **details):
        details = details if "scale" in details else {**self.quantization(dtype), **details}
        tensor = self.tensor(shape, dtype, **details)
        self.graph.inputs.append(tensor.index)
        return tensor

    def constant(self, values, dtype="int32", **details):
        values = np.asarray(values, dtype)
        return self.tensor(values.shape, dtype, data=values.tobytes(), **details)

    def values(self, shape, dtype):
        if dtype in QUANTIZED:
            return self.random.integers(
                np.iinfo(dtype).min, np.iinfo(dtype).max, shape, endpoint=True
            )
        return self.random.standard_normal(shape) * (1 if dtype.startswith("float") else 50)

    def operator(self, kind, inputs, outputs, intermediates=(), **options):
        code, op = fb.OperatorCodeT(), fb.OperatorT()
        code.builtinCode = getattr(fb.BuiltinOperator, kind, fb.BuiltinOperator.CUSTOM)
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        code.version = 2 if kind == "BROADCAST_TO" else 1
        if code.builtinCode == fb.BuiltinOperator.CUSTOM:
            code.customCode, op.customOptions = kind, list(flexbuffers.Dumps(options))
        else:
            op.builtinOptionsType, op.builtinOptions = _options(kind, options)
        known = [(other.builtinCode, other.customCode) for other in self.model.operatorCodes]
        if (code.builtinCode, code.customCode) not in known:
            self.model.operatorCodes.append(code)
            known.append((code.builtinCode, code.customCode))
        op.opcodeIndex = known.index((code.builtinCode, code.customCode))
        op.inputs = [-1 if tensor is None else tensor.index for tensor in inputs]
        op.outputs = [tensor.index for tensor in outputs]
        for tensor in outputs:
            self.graph.tensors[tensor.index].shapeSignature = [-1] * len(tensor.shape)
        op.intermediates = [tensor.index for tensor in intermediates]
        self.graph.operators.append(op)
        self._unread = [index for index in self._unread if index not in op.inputs] + op.outputs
        return outputs

    def op(
        self,
        kind,
        inputs,
        like=None,
        *,
        shape=None,
        dtype=None,
        scale=None,
        zero=0,
        name=None,
        **options,
    ):
        """One output, by default like the first input. Its stored shape is only a placeholder."""
        like = like or inputs[0]
        if scale is None and dtype is None:
            scale, zero = like.scale, like.zero
        output = self.tensor(
            like.shape if shape is None else shape, dtype or like.dtype, scale, zero, name=name
        )
        return self.operator(kind, inputs, [output], **options)[0]

    def outputs(self, *tensors):
        self.graph.outputs = [tensor.index for tensor in tensors]
        return self.index

    def signature(self, name, inputs, outputs):
        def maps(tensors):
            found = [fb.TensorMapT() for _ in tensors]
            for entry, (key, tensor) in zip(found, tensors.items(), strict=True):
                entry.name, entry.tensorIndex = key, tensor.index
            return found

        entry = fb.SignatureDefT()
        entry.signatureKey, entry.subgraphIndex = name, self.index
        entry.inputs, entry.outputs = maps(inputs), maps(outputs)
        self.model.signatureDefs = [*(self.model.signatureDefs or ()), entry]

    def build(self):
        self.graph.outputs = self.graph.outputs or self._unread
        packer = flatbuffers.Builder(1024)
        packer.Finish(self.model.Pack(packer), b"TFL3")
        return bytes(packer.Output())

    def save(self, path):
        path.write_bytes(self.build())
        return path
