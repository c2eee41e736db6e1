"""`tinsmith.Interpreter`: the interface of `tflite_runtime.interpreter.Interpreter`."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tinsmith import api
from tinsmith.reference.model_file import listed
from tinsmith.runners import DrivenModel
from tinsmith.sources import load
from tinsmith_codegen.errors import Error
from tinsmith_codegen.interface import EntryPoint, Port
from tinsmith_codegen.ir import Array, DType, Signature, Tensor
from tinsmith_codegen.tflite.schema import DTYPES, TYPE_NAMES, fb

Details = dict[str, Any]


class ArgumentError(Error, ValueError):
    """LiteRT raises ValueError for these."""


class StateError(Error, RuntimeError):
    """LiteRT raises RuntimeError for these."""


def _index(tensor: Tensor | Port) -> int:
    assert tensor.source is not None
    return tensor.source.index


class Interpreter:
    """It compiles the model in `allocate_tensors`. Delegates and the like are ignored."""

    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | None = None,
        experimental_delegates: Any = None,
        num_threads: int | None = None,
        **experimental: Any,
    ) -> None:
        if bool(model_path) == bool(model_content):
            raise ArgumentError("give either `model_path` or `model_content`")
        if num_threads is not None and (not isinstance(num_threads, int) or num_threads < 1):
            raise ArgumentError("num_threads should be a whole number, 1 or more")
        try:
            self._graph = load(model_content or model_path or "")
        except Error as error:
            raise ArgumentError(str(error)) from error
        self._stored = fb.ModelT.InitFromPackedBuf(self._graph.file, 0).subgraphs
        self._threads = num_threads or 1
        self._model: DrivenModel | None = None
        self._resized: dict[str, tuple[int, ...]] = {}
        self._values: dict[tuple[int, int], Array] = {}
        self._main = min(self._graph.signatures, key=self._subgraph)

    def _subgraph(self, signature: Signature) -> int:
        sources = (tensor.source for tensor in (*signature.body.inputs, *signature.body.outputs))
        return next((source.subgraph for source in sources if source), 0)

    def _loaded(self) -> DrivenModel:
        if self._model is None:
            try:
                self._model = api.compile(
                    self._graph, threads=self._threads, shapes=self._resized
                ).load()
            except Error as error:
                raise StateError(str(error)) from error
            for entry in self._model.interface.entry_points:
                for port in entry.inputs + entry.outputs:
                    assert port.source is not None
                    key = port.source.subgraph, port.source.index
                    if key not in self._values or self._values[key].shape != port.shape:
                        self._values[key] = np.zeros(port.shape, port.dtype.numpy)
        return self._model

    def allocate_tensors(self) -> None:
        self._loaded()

    def _details(self, index: int, subgraph: int = 0) -> Details:
        if not 0 <= index < len(self._stored[subgraph].tensors):
            raise ArgumentError(f"there is no tensor {index}")
        stored = self._stored[subgraph].tensors[index]
        scales = listed(stored.quantization and stored.quantization.scale)
        zero_points = listed(stored.quantization.zeroPoint) if scales else []
        ports = (
            p
            for s in self._graph.signatures
            if self._subgraph(s) == subgraph
            for p in s.inputs.items()
        )
        shape = next(
            (self._resized[n] for n, t in ports if _index(t) == index and n in self._resized), None
        )
        if shape is None:
            shape = (
                self._values[subgraph, index].shape
                if (subgraph, index) in self._values
                else tuple(listed(stored.shape))
            )
        dtype = DTYPES.get(stored.type, DType.INT8)
        return {
            "name": (stored.name or b"").decode(errors="replace"),
            "index": index,
            "shape": np.array(shape, np.int32),
            "shape_signature": np.array(listed(stored.shapeSignature) or shape, np.int32),
            "dtype": np.bytes_ if dtype is DType.STRING else dtype.numpy.type,
            "quantization": (scales[0], zero_points[0]) if len(scales) == 1 else (0.0, 0),
            "quantization_parameters": {
                "scales": np.array(scales, np.float32),
                "zero_points": np.array(zero_points, np.int32),
                "quantized_dimension": stored.quantization.quantizedDimension if scales else 0,
                "block_size": 0,
            },
            "sparsity_parameters": {},
        }

    def get_input_details(self) -> list[Details]:
        return [self._details(index) for index in listed(self._stored[0].inputs)]

    def get_output_details(self) -> list[Details]:
        return [self._details(index) for index in listed(self._stored[0].outputs)]

    def get_tensor_details(self, subgraph_index: int = 0) -> list[Details]:
        return [
            self._details(index, subgraph_index)
            for index in range(len(self._stored[subgraph_index].tensors))
        ]

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        declared = (s for s in self._graph.signatures if s.declared)
        return {
            s.name: {"inputs": sorted(s.input_names), "outputs": sorted(s.output_names)}
            for s in declared
        }

    def resize_tensor_input(
        self, input_index: int, tensor_size: Sequence[int], strict: bool = False
    ) -> None:
        details, shape = self._details(input_index), tuple(map(int, tensor_size))
        name = next(
            (name for name, tensor in self._main.inputs.items() if _index(tensor) == input_index),
            None,
        )
        if name is None:
            raise ArgumentError(f"tensor {input_index} is not an input")
        allowed = details["shape_signature"]
        if strict and (
            len(shape) != len(allowed)
            or any(a not in (-1, n) for a, n in zip(allowed, shape, strict=True))
        ):
            raise StateError(
                f"strict resizing can change only the open sizes of {allowed.tolist()}"
            )
        self._resize(name, shape, tuple(details["shape"]))

    def _resize(self, name: str, shape: tuple[int, ...], current: tuple[int, ...]) -> None:
        if shape != current:
            self._resized[name], self._model = shape, None

    def _buffer(self, index: int) -> Array:
        name = self._details(index)["name"]
        if self._model is None:
            raise ArgumentError("the tensors are not allocated. Call allocate_tensors() first.")
        if (0, index) in self._values:
            return self._values[0, index]
        for tensor in self._main.body.tensors():
            if tensor.data is not None and _index(tensor) == index:
                return tensor.data
        raise ArgumentError(
            f"{name!r} is not kept after a call. Make it an output with tinsmith.load(fetch=...)."
        )

    def set_tensor(self, tensor_index: int, value: Any) -> None:
        buffer, value = self._buffer(tensor_index), np.asarray(value)
        is_text = buffer.dtype == object and value.dtype.kind in "OSU"
        if (0, tensor_index) not in self._values:
            raise ArgumentError(
                f"tensor {tensor_index} is a constant, and is compiled into the model"
            )
        if value.dtype != buffer.dtype and not is_text:
            wanted = TYPE_NAMES[self._stored[0].tensors[tensor_index].type]
            raise ArgumentError(
                f"Cannot set tensor: Got value of type {value.dtype.name.upper()} but expected "
                f"type {wanted}"
            )
        if value.shape != buffer.shape:
            raise ArgumentError(
                "Cannot set tensor: Dimension mismatch. "
                f"Got {value.shape} but expected {buffer.shape}"
            )
        buffer[...] = value

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> Array:
        return self._buffer(tensor_index).copy()

    def tensor(self, tensor_index: int) -> Callable[[], Array]:
        return lambda: self._buffer(tensor_index)

    def _run(self, signature: Signature) -> dict[str, Array]:
        model, subgraph = self._loaded(), self._subgraph(signature)
        entry: EntryPoint = model.entry_point(signature.name)[1]
        try:
            outputs = model.run(
                {p.name: self._values[subgraph, _index(p)] for p in entry.inputs}, signature.name
            )
        except Error as error:
            raise StateError(str(error)) from error
        for name, tensor in signature.outputs.items():
            self._values[subgraph, _index(tensor)] = outputs[name]
        return outputs

    def invoke(self) -> None:
        if self._model is None:
            raise StateError(
                "Invoke called on model that is not ready. Call allocate_tensors() first."
            )
        self._run(self._main)

    def reset_all_variables(self) -> None:
        if self._model is not None:
            self._model.reset()

    def get_signature_runner(self, signature_key: str | None = None) -> SignatureRunner:
        declared = {s.name: s for s in self._graph.signatures if s.declared}
        if signature_key is None and len(declared) == 1:
            signature_key = next(iter(declared))
        if signature_key not in declared:
            raise ArgumentError(f"give one of the model's signatures: {list(declared)}")
        return SignatureRunner(self, declared[signature_key])


class SignatureRunner:
    def __init__(self, interpreter: Interpreter, signature: Signature) -> None:
        self._interpreter, self._signature = interpreter, signature
        self._subgraph = interpreter._subgraph(signature)

    def get_input_details(self) -> dict[str, Details]:
        return {
            n: self._interpreter._details(_index(t), self._subgraph)
            for n, t in self._signature.inputs.items()
        }

    def get_output_details(self) -> dict[str, Details]:
        return {
            n: self._interpreter._details(_index(t), self._subgraph)
            for n, t in self._signature.outputs.items()
        }

    def __call__(self, **inputs: Any) -> dict[str, Array]:
        interpreter, details = self._interpreter, self.get_input_details()
        if set(inputs) != set(details):
            raise ArgumentError(
                f"the signature takes {sorted(details)}, but was given {sorted(inputs)}"
            )
        for name, value in inputs.items():
            interpreter._resize(name, np.shape(value), tuple(details[name]["shape"]))
        interpreter.allocate_tensors()
        for name, value in inputs.items():
            buffer = interpreter._values[self._subgraph, details[name]["index"]]
            if buffer.dtype not in (np.asarray(value).dtype, object):
                raise ArgumentError(f"Cannot set tensor: {name!r} takes {buffer.dtype}")
            buffer[...] = value
        return {name: value.copy() for name, value in interpreter._run(self._signature).items()}
