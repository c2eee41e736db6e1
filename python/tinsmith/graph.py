"""`tinsmith.Graph`: a loaded model whose nodes can be reached by name."""

from __future__ import annotations

from tinsmith_codegen import ir


class Graph(ir.Graph):
    """A model as `tinsmith.load` gives it."""

    source_model = None

    @staticmethod
    def of(graph: ir.Graph) -> Graph:
        """The same nodes, with this class's methods."""
        return graph if isinstance(graph, Graph) else Graph(**vars(graph))
