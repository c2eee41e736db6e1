"""ScaledClip: clip(gain * x, -limit, limit)."""

import numpy as np

import tinsmith

CODE = """
for (int i = 0; i < {{ count }}; i++) {
    const float y = input0[i] * {{ gain | c }}, limit = {{ limit | c }};
    output0[i] = y < -limit ? -limit : y > limit ? limit : y;
}
"""


class ScaledClip(tinsmith.Declaration, kind="ScaledClip"):
    types = ("float32",)

    gain: float
    limit: int
    mode: str = "both"

    @tinsmith.constraint
    def clips_both_ends(self, op):
        """Its mode must be "both"."""
        return self.mode == "both"

    def shapes(self, op, scope):
        return [op.input(0).shape]

    def evaluate(self, op, x):
        return [np.clip(np.float32(self.gain) * x, -self.limit, self.limit)]

    def lower(self, op):
        values = {"gain": float(self.gain), "limit": float(self.limit)}
        yield tinsmith.c_kernel(op, CODE, stack_bytes=64, count=op.output.elements, **values)
