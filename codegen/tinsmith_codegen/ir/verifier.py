"""The rules that every graph obeys, checked after reading and after each pass."""

from __future__ import annotations

from collections.abc import Iterator

from tinsmith_codegen.ir import dims
from tinsmith_codegen.ir.graph import Graph, Subgraph, Tensor


def faults(graph: Graph) -> Iterator[str]:
    subgraphs = graph.subgraphs()
    if len(set(subgraphs)) != len(subgraphs):
        yield "a subgraph has two owners"
    for signature in graph.signatures:
        for names, tensors in (
            (signature.input_names, signature.body.inputs),
            (signature.output_names, signature.body.outputs),
        ):
            if len(set(names)) != len(tensors) or len(names) != len(tensors):
                yield f"signature {signature.name!r} does not name each of its tensors once"
    for subgraph in subgraphs:
        yield from _dataflow_faults(subgraph)
    for tensor in graph.tensors():
        yield from _tensor_faults(tensor)


def _dataflow_faults(subgraph: Subgraph) -> Iterator[str]:
    written = set(subgraph.inputs)
    if len(written) != len(subgraph.inputs):
        yield f"subgraph {subgraph.name!r} lists an input twice"

    def available(tensor: Tensor) -> bool:
        return tensor in written or tensor.is_constant or tensor.is_state

    for operator in subgraph.operators:
        for tensor in operator.operands:
            if not available(tensor):
                yield f"layer {operator.layer!r} reads {tensor.name!r} before anything writes it"
        for tensor in operator.outputs:
            if tensor in written:
                yield f"tensor {tensor.name!r} is written twice"
            written.add(tensor)
    for tensor in subgraph.outputs:
        if not available(tensor):
            yield f"nothing writes output {tensor.name!r}"


def _tensor_faults(tensor: Tensor) -> Iterator[str]:
    if any(dims.upper(dim) < 0 for dim in tensor.shape):
        yield f"tensor {tensor.name!r} has a negative size"
    for value in (tensor.data, tensor.initial):
        if value is not None and (value.shape, value.dtype) != (tensor.shape, tensor.dtype.numpy):
            yield f"tensor {tensor!r} holds {value.dtype} data of shape {value.shape}"
    quantization = tensor.quantization
    if quantization is None:
        return
    if len(quantization.scales) != len(quantization.zero_points):
        yield f"tensor {tensor.name!r} has unequal numbers of scales and zero points"
    channels = tensor.shape[quantization.axis : quantization.axis + 1]
    if quantization.per_channel and channels != (len(quantization.scales),):
        yield f"tensor {tensor!r} has {quantization}"
