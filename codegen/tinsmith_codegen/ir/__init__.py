"""The typed graph that every stage reads."""

from tinsmith_codegen.ir.dims import Dim, Length, Shape
from tinsmith_codegen.ir.graph import (
    Encoding,
    Graph,
    Operator,
    Options,
    Signature,
    Subgraph,
    Tensor,
)
from tinsmith_codegen.ir.provenance import FileTensor, Origin
from tinsmith_codegen.ir.types import Array, DType, Quantization

__all__ = [
    "Array", "DType", "Dim", "Encoding", "FileTensor", "Graph", "Length", "Operator", "Options",
    "Origin", "Quantization", "Shape", "Signature", "Subgraph", "Tensor",
]  # fmt: skip
