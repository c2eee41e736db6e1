"""What the converter's tensor names say about the TensorFlow nodes behind them.

A tensor that stands for several fused nodes is called `scope/Relu;scope/BiasAdd;scope/Conv2D`.
"""

from __future__ import annotations

import re

from tinsmith_codegen.ir.graph import Operator

_MAIN_NODES = {
    "CONV_2D": "conv",
    "CONV_3D": "conv",
    "DEPTHWISE_CONV_2D": "depthwise",
    "FULLY_CONNECTED": "matmul",
    "TRANSPOSE_CONV": "conv",
}


def split_index(name: str) -> tuple[str, int]:
    """`name:index` as its two parts. A bare name means index 0."""
    match = re.fullmatch(r"(.*):([0-9]{1,9})", name, re.DOTALL)
    return (match[1], int(match[2])) if match else (name, 0)


def fused_nodes(tensor_name: str) -> list[str]:
    return [node for node in tensor_name.split(";") if node and not node.isdigit()] or [tensor_name]


def _leaf(node: str) -> str:
    return node.rpartition("/")[2].lower()


def result_node(tensor_name: str) -> str:
    """The node whose value the tensor holds. It is listed first, except after a MatMul."""
    nodes = fused_nodes(tensor_name)
    later = [n for n in nodes[1:] if _leaf(n).startswith(("relu", "tanh", "biasadd", "add"))]
    return later[0] if later and _leaf(nodes[0]).startswith("matmul") else nodes[0]


def main_node(operator: Operator) -> str:
    """The node that does the operator's work: the convolution, not the activation fused to it."""
    hint = _MAIN_NODES.get(operator.kind)
    # Nodes that only lent a shared constant come before the operator's own.
    nodes = [node for node in fused_nodes(operator.name) if hint and hint in _leaf(node)]
    return nodes[-1] if nodes else result_node(operator.name)
