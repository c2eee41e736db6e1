"""Cuts a graph down to what lies between the tensors that are fed and those that are fetched."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import TypeVar

from tinsmith_codegen.errors import Error
from tinsmith_codegen.ir.graph import Graph, Operator, Signature, Subgraph, Tensor
from tinsmith_codegen.ir.names import find_signature, find_tensor

G = TypeVar("G", bound=Graph)


def select_signature(graph: G, name: str) -> G:
    """A copy with only that signature."""
    graph = graph.copy()
    graph.signatures = [find_signature(graph, name)]
    return graph


def cut(graph: G, feed: Sequence[str], fetch: Sequence[str]) -> G:
    """A copy with one signature, whose inputs and outputs go by the names that were asked for.

    Fetched tensors replace the outputs. Fed tensors come first among the inputs, followed by those
    of the old inputs that are still needed.
    """
    graph = graph.copy()
    signature = _signature_with(graph, [*feed, *fetch])
    graph.signatures = [signature]
    body = signature.body
    fed = {name: _reachable(graph, name) for name in feed}
    fetched = {name: _reachable(graph, name) for name in fetch} or signature.outputs
    if len(set(fed.values())) < len(fed):
        raise Error(f"two of the names {list(feed)} are one tensor. Feed it once.")
    batch_is_open = any(0 in tensor.open_axes for tensor in body.inputs)
    for tensor in fed.values():
        _detach(body, tensor)
        if not batch_is_open and tensor not in body.inputs:
            tensor.open_axes = tuple(axis for axis in tensor.open_axes if axis)
    body.outputs = list(fetched.values())
    body.operators = _needed(body)
    used = {*body.outputs, *(tensor for op in body.operators for tensor in op.operands)}
    kept = {n: t for n, t in signature.inputs.items() if t in used and t not in fed.values()}
    inputs = {**fed, **kept}
    body.inputs = list(inputs.values())
    signature.input_names, signature.output_names = list(inputs), list(fetched)
    return graph


def _signature_with(graph: Graph, names: Sequence[str]) -> Signature:
    """The first signature that has all the names."""
    for signature in graph.signatures:
        try:
            for name in names:
                find_tensor(Graph([signature]), name)
        except Error:
            continue
        return signature
    for name in names:
        find_tensor(graph, name)
    raise Error(f"{list(names)} belong to different signatures. Choose one with --signature.")


def _reachable(graph: Graph, name: str) -> Tensor:
    tensor = find_tensor(graph, name)
    if tensor not in graph.main.tensors():
        raise Error(
            f"{name!r} is inside a loop or a branch, so it has no single value. "
            "Name a tensor before or after it."
        )
    if not tensor.dtype.size:
        raise Error(f"{name!r} is a handle to a variable or a list. Name a tensor read from it.")
    return tensor


def _detach(body: Subgraph, tensor: Tensor) -> None:
    """Leave the tensor with no value and no writer. Its writer may be needed for other results."""
    tensor.data = tensor.initial = None
    for operator in body.operators:
        if tensor in operator.outputs:
            unused = copy.copy(tensor)
            unused.name, unused.origin, unused.annotations = f"{tensor.name}/unused", None, {}
            operator.outputs[operator.outputs.index(tensor)] = unused


def _needed(body: Subgraph) -> list[Operator]:
    """The operators that the outputs depend on, in this call or, through state, in a later one."""
    producers = body.producers()
    variables = {operator: _variables(operator, producers) for operator in body.operators}
    writers = [operator for operator in body.operators if _writes_variables(operator)]
    needed: set[Operator] = set()
    pending = [producers[tensor] for tensor in body.outputs if tensor in producers]
    while pending:
        operator = pending.pop()
        if operator in needed:
            continue
        needed.add(operator)
        pending += (producers[tensor] for tensor in operator.operands if tensor in producers)
        if operator.kind != "CALL_ONCE":
            pending += (writer for writer in writers if variables[writer] & variables[operator])
    return [operator for operator in body.operators if operator in needed]


def _with_nested(operator: Operator) -> list[Operator]:
    subgraphs = [nested for subgraph in operator.subgraphs for nested in subgraph.walk()]
    return [operator, *(inner for subgraph in subgraphs for inner in subgraph.operators)]


def _variables(operator: Operator, producers: dict[Tensor, Operator]) -> set[object]:
    handles = [producers[tensor] for tensor in operator.operands if tensor in producers]
    return {
        (handle.kind, handle.attributes.get("shared_name"), handle.attributes.get("table_id"))
        for handle in handles + _with_nested(operator)
        if handle.kind in ("VAR_HANDLE", "HASHTABLE")
    }


def _writes_variables(operator: Operator) -> bool:
    return any(op.kind in ("ASSIGN_VARIABLE", "HASHTABLE_IMPORT") for op in _with_nested(operator))
