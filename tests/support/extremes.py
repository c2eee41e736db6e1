"""python -m support.extremes [KIND...]: sets each integer that steers an operator to extremes.

Each model must end in a build or a tinsmith.Error, within the limits. It prints those that do not.
"""

import sys

import numpy as np
from ai_edge_litert import schema_py_generated as fb

from support import mutation
from support.builder import Builder
from support.operator_cases import CASES
from tinsmith_codegen.ops.declaration import ANY, builtin_declarations

EXTREMES = (2**16, 2**31 - 1, -(2**31))
TARGETS = ("host", "cortex-m4")


def original(kind):
    types = builtin_declarations()[kind].types
    names = ["int8"] if types is ANY else [*map(str, types)]
    CASES[kind](b := Builder(), kind, "int8" if "int8" in names else names[0])
    return fb.ModelT.InitFromPackedBuf(b.build(), 0)


def variants(model):
    """Changes the model in place, and yields what it changed."""
    graph = model.subgraphs[0]
    for options in filter(None, (op.builtinOptions for op in graph.operators)):
        for name, usual in vars(options).copy().items():
            for value in EXTREMES * (type(usual) is int):
                setattr(options, name, value)
                yield f"{name} = {value}"
            setattr(options, name, usual)
    for tensor in graph.tensors:
        buffer = model.buffers[tensor.buffer]
        if tensor.type == fb.TensorType.INT32 and (usual := buffer.data) is not None:
            for place in range(min(len(usual) // 4, 4)):
                for value in EXTREMES:
                    buffer.data = usual.copy()
                    buffer.data.view(np.int32)[place] = value
                    yield f"{tensor.name}[{place}] = {value}"
            buffer.data = usual


def models(kinds):
    for kind in kinds:
        model = original(kind)
        for change in variants(model):
            if data := mutation.packed(model):
                yield from ((f"{kind} {change} on {target}", data, target) for target in TARGETS)


if __name__ == "__main__":
    mutation.try_each(models(sys.argv[1:] or sorted(CASES)))
