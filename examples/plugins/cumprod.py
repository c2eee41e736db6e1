"""TensorFlow's Cumprod: the running product along an axis."""

import math

import numpy as np

import tinsmith

CODE = """
for (int line = 0; line < {{ outer * inner }}; line++) {
    const int before = line / {{ inner }}, after = line % {{ inner }};
    float product = 1.0f;
    for (int step = 0; step < {{ count }}; step++) {
        const int place = {{ "%s - step" % (count - 1) if reverse else "step" }};
        const int at = (before * {{ count }} + place) * {{ inner }} + after;
        output0[at] = {{ "product" if exclusive else "product * input0[at]" }};
        product *= input0[at];
    }
}
"""


class Cumprod(tinsmith.Declaration, kind="Cumprod"):
    types = ("float32",)

    exclusive: bool = False
    reverse: bool = False

    @tinsmith.constraint
    def has_constant_axis(self, op):
        """The axis must be constant."""
        return op.input(1).is_constant

    def shapes(self, op, scope):
        return [op.input(0).shape]

    def evaluate(self, op, x, axis):
        lines = np.moveaxis(x, int(axis), 0)[:: -1 if self.reverse else 1]
        if self.exclusive:
            lines = np.concatenate([np.ones_like(lines[:1]), lines[:-1]])
        products = np.cumprod(lines, 0)[:: -1 if self.reverse else 1]
        return [np.moveaxis(products, 0, int(axis))]

    def lower(self, op):
        shape = op.input(0).shape
        axis = int(op.input(1).value) % len(shape)
        sizes = {"outer": math.prod(shape[:axis]), "inner": math.prod(shape[axis + 1 :])}
        values = {"count": shape[axis], **sizes, **vars(self)}
        yield tinsmith.c_kernel(op, CODE, inputs=[0], stack_bytes=64, **values)
