"""Applies `--shape` and `--max-shape` to a graph's inputs."""

from __future__ import annotations

from tinsmith_codegen.errors import Error
from tinsmith_codegen.ir import Dim, Graph, Tensor, dims
from tinsmith_codegen.ir.names import suggestion
from tinsmith_codegen.options import BuildOptions
from tinsmith_codegen.tflite import limits


def set_input_shapes(graph: Graph, options: BuildOptions) -> None:
    known = [name for signature in graph.signatures for name in signature.input_names]
    for name in (*options.shapes, *options.max_shapes):
        if name not in known:
            raise Error(f"the model has no input {name!r}. {suggestion(name, known)}")
        if name in options.shapes and name in options.max_shapes:
            raise Error(f"{name!r} has both a shape and a maximum shape. Give one of them.")
    for signature in graph.signatures:
        for name, tensor in signature.inputs.items():
            tensor.shape = _shape(graph, name, tensor, options)
            limits.TENSOR_BYTES.check(tensor.max_bytes, f"input {name!r}")
            if not tensor.dtype.size:
                raise Error(f"input {name!r} is a list or a handle. Feed a tensor in its place.")


def _shape(graph: Graph, name: str, tensor: Tensor, options: BuildOptions) -> tuple[Dim, ...]:
    stored = tensor.fixed_shape
    wanted = options.shapes.get(name, options.max_shapes.get(name))
    if wanted is None:
        if placeholders := [axis for axis in tensor.open_axes if axis and stored[axis] <= 1]:
            graph.warn(
                f"input {name!r} leaves axis {placeholders[0]} open, so it is taken as "
                f"{dims.format_shape(stored)}. Set it with --shape or --max-shape."
            )
        return tuple(1 if 0 == axis in tensor.open_axes else n for axis, n in enumerate(stored))
    if stored and len(wanted) != len(stored):
        raise Error(
            f"input {name!r} is {dims.format_shape(stored)}, so its shape needs {len(stored)} "
            f"sizes and not {len(wanted)}"
        )
    if name in options.shapes:
        return wanted
    stored = stored or (0,) * len(wanted)
    return tuple(
        graph.new_length(f"{name}[{axis}]", 0, most)
        if axis in tensor.open_axes or most != size
        else size
        for axis, (size, most) in enumerate(zip(stored, wanted, strict=True))
    )
