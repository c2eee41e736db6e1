"""Plain C for every primitive, so that each operator works on each target."""

from tinsmith_codegen.kernels.portable import contraction, elementwise, movement, reduction, signal
from tinsmith_codegen.kernels.portable.sets import COMPACT, PORTABLE

__all__ = ["COMPACT", "PORTABLE", "contraction", "elementwise", "movement", "reduction", "signal"]
