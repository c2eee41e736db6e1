"""Generated assembly for Cortex-M cores, and for the ARM1176 with its DSP instructions."""

from tinsmith_codegen.kernels.cortex_m import (
    curves,
    depthwise,
    dot,
    elementwise,
    fft,
    helium,
    maps,
    matmul,
    movement,
    pooling,
    signal,
    softmax,
    thumb1,
)
from tinsmith_codegen.kernels.cortex_m.sets import DSP, HELIUM, THUMB1, THUMB2_DSP

__all__ = [
    "DSP",
    "HELIUM",
    "THUMB1",
    "THUMB2_DSP",
    "curves",
    "depthwise",
    "dot",
    "elementwise",
    "fft",
    "helium",
    "maps",
    "matmul",
    "movement",
    "pooling",
    "signal",
    "softmax",
    "thumb1",
]
