"""Recovers the names of source layers from the tensor names of a bare `.tflite` file."""

from __future__ import annotations

import re
from dataclasses import replace

from tinsmith_codegen.ir import Graph, Operator, Origin
from tinsmith_codegen.ir.node_names import main_node, result_node, split_index

# What the converter calls a model's outputs, whichever layer they come from.
_ANONYMOUS = re.compile(r"((Stateful)?PartitionedCall|Identity)(_\d+)?(_int8)?(:\d+)?\d*")
# Scopes that TensorFlow opens inside a layer.
_INNER_SCOPE = re.compile(
    r"(while|cond|batchnorm|BatchNorm|moments|Tensordot|einsum|BiasAdd|MatMul|Conv[12]D|"
    r"convolution|FusedBatchNorm(V3)?|PartitionedCall|TensorArray\w*)(_\d+)?"
)


def is_anonymous(name: str) -> bool:
    return _ANONYMOUS.fullmatch(name) is not None


def recover(graph: Graph) -> None:
    operators = [operator for operator in graph.operators() if operator.outputs]
    nodes = [result_node(operator.name).split("/") for operator in operators]
    roots = {path[0] for path in nodes if len(path) > 2}
    root = roots.pop() if len(roots) == 1 else None

    def origin(node: str) -> Origin:
        name, index = split_index(node)
        path = name.split("/")
        if len(path) > 2 and path[0] == root:
            path = path[1:]
        inner = (n for n in range(1, len(path)) if _INNER_SCOPE.fullmatch(path[n]))
        scope = path[: next(inner, max(len(path) - 1, 1))]
        return Origin("/".join(scope) or node, output_index=index)

    public = {t: name for s in graph.signatures for name, t in s.outputs.items()}
    for operator in operators:
        if is_anonymous(operator.name):
            lender = _named_weights(operator)
            operator.origin = origin(lender or public.get(operator.output, operator.name))
            result = replace(operator.origin, output_index=0)
        else:
            operator.origin = origin(main_node(operator))
            result = origin(result_node(operator.name))
        for index, tensor in enumerate(operator.outputs):
            tensor.origin = replace(result, output_index=index) if index else result
    for signature in graph.signatures:
        for name, tensor in signature.inputs.items():
            tensor.origin = Origin(name)


def _named_weights(operator: Operator) -> str | None:
    """Weights keep their layer's name. Small constants do not count, since layers share them."""
    weights = operator.optional_input(1)
    if weights is not None and weights.is_constant and weights.rank > 1 and "/" in weights.name:
        return result_node(weights.name)
    return None
