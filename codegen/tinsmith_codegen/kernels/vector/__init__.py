"""One set of C kernels for every vector unit, in a vocabulary that each one's header defines."""

from tinsmith_codegen.kernels.vector import depthwise, dot, elementwise, reduction
from tinsmith_codegen.kernels.vector.units import VECTOR

__all__ = ["VECTOR", "depthwise", "dot", "elementwise", "reduction"]
