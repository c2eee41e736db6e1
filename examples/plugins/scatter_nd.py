"""Replaces the built-in SCATTER_ND with one that ignores indices out of range, as GPUs do."""

import math

import numpy as np

import tinsmith

CODE = """
for (int i = 0; i < {{ size }}; i++) output0[i] = 0;
for (int update = 0; update < {{ count }}; update++, input0 += {{ sizes | length }}) {
    int place = 0, is_inside = 1;
{% for size in sizes %}
    is_inside &= input0[{{ loop.index0 }}] >= 0 && input0[{{ loop.index0 }}] < {{ size }};
    place = is_inside ? place * {{ size }} + input0[{{ loop.index0 }}] : 0;
{% endfor %}
    for (int i = 0; is_inside && i < {{ inner }}; i++) {
        output0[place * {{ inner }} + i] += input1[update * {{ inner }} + i];
    }
}
"""


class ScatterNd(tinsmith.Declaration, kind="SCATTER_ND"):
    types = ("float32",)
    main_input = 1

    def shapes(self, op, scope):
        # The output's shape is the value of input 2, which may itself depend on the data.
        shape, indices = scope.shape_in(op, 2), op.input(0).shape
        scope.same_shape(op.input(1).shape, indices[:-1] + shape[indices[-1] :])
        return [shape]

    def evaluate(self, op, indices, updates, shape):
        result = np.zeros(shape, np.float32)
        is_inside = ((indices >= 0) & (indices < shape[: indices.shape[-1]])).all(-1)
        np.add.at(result, tuple(indices[is_inside].T), updates[is_inside])
        return [result]

    def lower(self, op):
        (*places, depth), shape = op.input(0).shape, op.output.shape
        sizes = {"count": math.prod(places), "inner": math.prod(shape[depth:])}
        size = op.output.elements
        yield tinsmith.c_kernel(op, CODE, inputs=[0, 1], sizes=shape[:depth], size=size, **sizes)
