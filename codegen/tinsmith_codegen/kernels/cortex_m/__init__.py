"""Generated assembly for Cortex-M cores, and for the ARM1176 with its DSP instructions."""

from tinsmith_codegen.kernels.cortex_m import depthwise, dot, elementwise, helium, pooling, thumb1
from tinsmith_codegen.kernels.cortex_m.sets import DSP, HELIUM, THUMB1

__all__ = [
    "DSP",
    "HELIUM",
    "THUMB1",
    "depthwise",
    "dot",
    "elementwise",
    "helium",
    "pooling",
    "thumb1",
]
