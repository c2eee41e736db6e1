"""The graph as text, for reading and for diffing."""

from __future__ import annotations

from collections.abc import Iterator

from tinsmith_codegen.ir.graph import Graph, Subgraph, Tensor

_LONGEST_SHOWN_CONSTANT = 8


def to_text(graph: Graph) -> str:
    numbers = {tensor: index for index, tensor in enumerate(graph.tensors())}
    lines: list[str] = []
    for signature in graph.signatures:
        lines.append(f"signature {signature.name!r}:")
        lines += (f"  {line}" for line in _subgraph_lines(signature.body, numbers))
    return "\n".join(lines) + "\n"


def _type(tensor: Tensor) -> str:
    quantization = f" ({tensor.quantization})" if tensor.quantization else ""
    return f"{tensor.dtype}[{', '.join(map(str, tensor.shape))}]{quantization}"


def _subgraph_lines(subgraph: Subgraph, numbers: dict[Tensor, int]) -> Iterator[str]:
    def use(tensor: Tensor | None) -> str:
        if tensor is None:
            return "none"
        if tensor.data is not None:
            short = tensor.data.size <= _LONGEST_SHOWN_CONSTANT
            return str(tensor.data.tolist()) if short else f"const {_type(tensor)}"
        return f"{'state ' if tensor.is_state else ''}%{numbers[tensor]}"

    for tensor in subgraph.inputs:
        yield f"input %{numbers[tensor]}: {_type(tensor)}  # {tensor.name!r}"
    for operator in subgraph.operators:
        results = ", ".join(f"%{numbers[t]}: {_type(t)}" for t in operator.outputs)
        options = vars(operator.options) if operator.options else operator.attributes
        arguments = [*map(use, operator.inputs), *(f"{k}={v!r}" for k, v in options.items())]
        call = f"{operator.kind}({', '.join(arguments)})  # {operator.layer!r}"
        yield f"{results} = {call}" if results else call
        for nested in operator.subgraphs:
            yield f"  subgraph {nested.name!r}:"
            yield from (f"    {line}" for line in _subgraph_lines(nested, numbers))
    yield f"return {', '.join(map(use, subgraph.outputs))}"
