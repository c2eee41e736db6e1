"""Who writes and reads each tensor of a subgraph, for rewrites that follow edges."""

from __future__ import annotations

from tinsmith_codegen.ir import Operator, Subgraph, Tensor
from tinsmith_codegen.ops.shapes import Reinterpret


class Uses:
    def __init__(self, subgraph: Subgraph) -> None:
        self.producers, self.consumers = subgraph.producers(), subgraph.consumers()
        self.outputs = set(subgraph.outputs)

    def producer(self, tensor: Tensor, *kinds: type) -> Operator | None:
        """The writer, if its declaration is one of `kinds`. A plugin's never is."""
        op = self.producers.get(tensor)
        return op if op is not None and isinstance(op.options, kinds) else None

    def is_private(self, tensor: Tensor) -> bool:
        """Whether one operator alone reads it."""
        return len(self.consumers.get(tensor, ())) == 1 and tensor not in self.outputs

    def before_reshapes(self, tensor: Tensor) -> Tensor:
        """The earliest tensor with the same values that differs only in axes of size 1."""
        while op := self.producer(tensor, Reinterpret):
            source = op.input(0)
            if squeezed(source) != squeezed(tensor) or source.quantization != tensor.quantization:
                break
            tensor = source
        return tensor


def squeezed(tensor: Tensor) -> list[object]:
    return [size for size in tensor.shape if size != 1]
