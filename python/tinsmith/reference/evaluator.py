"""Walks a model's layers, carrying values, state and control flow from one to the next."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tinsmith.reference import float64
from tinsmith.reference.layer_runner import LayerRunner
from tinsmith.reference.model_file import Layer, ModelFile, StoredSubgraph, StoredTensor
from tinsmith.reference.overflow import Overflow
from tinsmith.reference.repairs import MEDIAPIPE_TRANSPOSED_CONVOLUTION
from tinsmith.reference.rules import Rule
from tinsmith.reference.runtimes import Refused
from tinsmith.reference.undefined import runnable, settled
from tinsmith_codegen.errors import Error, Problem
from tinsmith_codegen.ir import Array, DType

NumpyReference = Callable[[Layer, Sequence[Array | None]], Sequence[Array]]
"""A plugin's own definition of a layer: all its inputs in, its outputs out."""
Observer = Callable[[int, Array], Array]
"""Sees each tensor of the outermost subgraph by index, and returns what later layers read."""

_CONTROL_FLOW = {"WHILE", "IF", "CALL_ONCE", "STABLEHLO_COMPOSITE"}
_VARIABLES = {"VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE"}
_RANDOM = {"RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL"}
_MOST_TURNS = 100_000


class NoReference(Error):
    def __init__(self, problems: Sequence[Problem]) -> None:
        self.problems = tuple(problems)
        lines = "".join(f"\n  {problem}" for problem in problems)
        super().__init__(
            f"no reference can check these layers:{lines}\n"
            "Verify the model's TensorFlow source, or give its outputs with --expect FILE.npz."
        )


class Reference:
    """The right answers for one `.tflite` model. State outlives a call, as in a build.

    `runtime` is `tflite-micro`, `litert` or `tflite-runtime`; by default the best installed.
    `plugins` go by operator kind, and are used for what no runtime runs.
    """

    def __init__(
        self,
        model: bytes | ModelFile,
        runtime: str | None = None,
        plugins: Mapping[str, NumpyReference] | None = None,
        *,
        in_float64: bool = False,
    ) -> None:
        self.file = model if isinstance(model, ModelFile) else ModelFile(model)
        self._rule = Rule.named(runtime)
        self._plugins = plugins or {}
        self._in_float64 = in_float64
        self._runners: dict[Layer, tuple[LayerRunner, Overflow | None]] = {}
        self._folded: dict[StoredTensor, Array] = {}
        self._used: dict[str, set[Layer]] = {}
        self._state: dict[Any, Array] = {}
        self._initialised: set[int] = set()

    @property
    def layers_by_source(self) -> dict[str, int]:
        """Who has computed how many layers so far."""
        return {source: len(layers) for source, layers in self._used.items()}

    def reset(self) -> None:
        self._state.clear()
        self._initialised.clear()
        self._runners = {key: held for key, held in self._runners.items() if not key.is_custom}

    def run(self, inputs: Mapping[str, Array], signature: str | None = None) -> dict[str, Array]:
        signatures = self.file.signatures
        default = signatures.get("serving_default") or next(iter(signatures.values()))
        entry = default if signature is None else signatures[signature]
        given = {index: np.asarray(inputs[name]) for name, index in entry.inputs.items()}
        values = self.trace(entry.subgraph, given, entry.outputs.values())
        return {name: values[index] for name, index in entry.outputs.items()}

    def trace(
        self,
        subgraph: int,
        given: Mapping[int, Array],
        wanted: Collection[int],
        observe: Observer | None = None,
    ) -> dict[int, Array]:
        """One call, from any tensors to any others. Returns all that were computed, by index."""
        body = self.file.subgraphs[subgraph]
        values = dict(given)
        for layer in _needed(body, given, wanted):
            for tensor, value in zip(layer.outputs, self._run(body, layer, values), strict=True):
                if tensor.index not in given:
                    values[tensor.index] = observe(tensor.index, value) if observe else value
        for index in wanted:
            values[index] = self._read(body.tensors[index], values)
        return values

    def _read(self, tensor: StoredTensor, values: Mapping[int, Array]) -> Array:
        value = values.get(tensor.index, self._state.get(tensor))
        return tensor.value() if value is None else value

    def _call(self, subgraph: int, arguments: Sequence[Array]) -> list[Array]:
        body = self.file.subgraphs[subgraph]
        values = self.trace(subgraph, dict(zip(body.inputs, arguments, strict=True)), body.outputs)
        return [values[index] for index in body.outputs]

    def _run(self, body: StoredSubgraph, layer: Layer, values: Mapping[int, Array]) -> list[Array]:
        if layer.kind in _CONTROL_FLOW | _VARIABLES:
            arguments = [self._read(tensor, values) for tensor in layer.operands]
            carry = self._control_flow if layer.kind in _CONTROL_FLOW else self._variable
            return carry(layer, arguments)
        if layer.outputs and layer.outputs[0] in self._folded:
            return [self._folded[tensor] for tensor in layer.outputs]
        try:
            outputs = self._compute(body, layer, values)
        except Refused as refusal:
            if layer.kind not in self._plugins:
                raise NoReference(self._unchecked(layer, str(refusal))) from None
            self._used.setdefault("plugins' NumPy references", set()).add(layer)
            inputs = [self._read(tensor, values) if tensor else None for tensor in layer.inputs]
            return [np.asarray(value) for value in self._plugins[layer.kind](layer, inputs)]
        is_pure = not layer.is_custom and layer.kind not in _RANDOM
        if is_pure and all(t.is_constant or t in self._folded for t in layer.operands):
            self._folded.update(zip(layer.outputs, outputs, strict=True))
        return outputs

    def _compute(
        self, body: StoredSubgraph, layer: Layer, values: Mapping[int, Array]
    ) -> list[Array]:
        if _needs_lists(layer):
            raise Refused("no runtime has tensor lists or tables")
        if layer not in self._runners:
            runner = LayerRunner(self._with_constants(body, layer), self._rule)
            self._runners[layer] = runner, Overflow.of(runner.layer)
        runner, overflow = self._runners[layer]
        pairs = list(zip(layer.inputs, runner.layer.inputs, strict=True))
        inputs = [
            None if t is None or not used or used.is_constant else self._read(t, values)
            for t, used in pairs
        ]
        outputs, runtime = runner.run(
            [
                value.astype(np.float32) if value is not None and _is_widened(t, value) else value
                for t, value in zip(layer.inputs, runnable(runner.layer, inputs), strict=True)
            ]
        )
        self._used.setdefault(runtime.title, set()).add(layer)
        variables = [tensor for tensor in layer.operands if tensor.is_variable]
        self._state.update(zip(variables, outputs[len(layer.outputs) :], strict=True))
        outputs = settled(runner.layer, inputs, outputs)[: len(layer.outputs)]
        if overflow and (exact := overflow.repaired(inputs, outputs[0])) is not None:
            self._used.setdefault("unbounded integers, where that overflows", set()).add(layer)
            return [exact]
        if self._in_float64 and len(outputs) == 1 and outputs[0].dtype == np.float32:
            operands = [self._read(tensor, values) if tensor else None for tensor in layer.inputs]
            precise = float64.evaluate(layer, operands, outputs[0].shape)
            return outputs if precise is None else [precise]
        return outputs

    def _with_constants(self, body: StoredSubgraph, layer: Layer) -> Layer:
        inputs = [
            tensor.holding(self._folded[tensor])
            if tensor in self._folded
            and self._folded[tensor].dtype == tensor.dtype.numpy
            and tensor.dtype is not DType.STRING
            and self._folded[tensor].size
            else tensor
            for tensor in layer.inputs
        ]
        is_outermost = any(body is self.file.subgraphs[s.subgraph] for s in self._entry_points())
        if layer.kind == "TRANSPOSE_CONV" and is_outermost and layer.input(0).index in body.inputs:
            # TFLite Micro ignores an output shape that is given at run time.
            inputs[0] = layer.input(0).holding(np.array(layer.outputs[0].shape, np.int32))
        return replace(layer, inputs=tuple(inputs))

    def _entry_points(self) -> Collection[Any]:
        return self.file.signatures.values()

    def _control_flow(self, layer: Layer, arguments: list[Array]) -> list[Array]:
        options = layer.options
        if layer.kind == "STABLEHLO_COMPOSITE":
            return self._call(options.decompositionSubgraphIndex, arguments)
        if layer.kind == "IF":
            branch = options.thenSubgraphIndex if arguments[0].all() else options.elseSubgraphIndex
            return self._call(branch, arguments[1:])
        if layer.kind == "CALL_ONCE":
            if options.initSubgraphIndex not in self._initialised:
                self._initialised.add(options.initSubgraphIndex)
                self._call(options.initSubgraphIndex, [])
            return []
        for _ in range(_MOST_TURNS):
            if not self._call(options.condSubgraphIndex, arguments)[0].all():
                return arguments
            arguments = self._call(options.bodySubgraphIndex, arguments)
        raise Error(
            f"the loop {layer.name!r} has not ended after {_MOST_TURNS} turns of the reference. "
            "Verify it on inputs of your own."
        )

    def _variable(self, layer: Layer, arguments: list[Array]) -> list[Array]:
        if layer.kind == "VAR_HANDLE":
            names = layer.options.container, layer.options.sharedName
            return [np.array(b"/".join(name or b"" for name in names), object)]
        if layer.kind == "ASSIGN_VARIABLE":
            self._state[arguments[0].item()] = arguments[1]
            return []
        value = self._state.get(arguments[0].item())
        return [layer.outputs[0].value() if value is None else value]

    def _unchecked(self, failed: Layer, reason: str) -> list[Problem]:
        """The layer that failed, with the others that are bound to."""
        problems = []
        for layer in self.file.layers():
            if layer.kind in self._plugins or layer.kind in _CONTROL_FLOW | _VARIABLES:
                continue
            if layer is failed or (layer.is_custom and layer.kind == failed.kind):
                problems.append(Problem(layer.name, layer.kind, reason))
            elif _needs_lists(layer) or _is_unknown(layer):
                problems.append(Problem(layer.name, layer.kind, "no runtime has this operator"))
            elif not self._rule.runtimes(layer):
                problems.append(Problem(layer.name, layer.kind, "it needs TFLite Micro"))
        return problems


def _is_widened(tensor: StoredTensor | None, value: Array) -> bool:
    return tensor is not None and tensor.dtype is DType.FLOAT32 and value.dtype == np.float64


def _needs_lists(layer: Layer) -> bool:
    return any(not tensor.dtype.size for tensor in (*layer.operands, *layer.outputs))


def _is_unknown(layer: Layer) -> bool:
    known = ("Signal", "TFLite_", "AudioSpectrogram", "Mfcc", "CIRCULAR_BUFFER")
    return layer.is_custom and not layer.kind.startswith((*known, MEDIAPIPE_TRANSPOSED_CONVOLUTION))


def _needed(body: StoredSubgraph, given: Collection[int], wanted: Collection[int]) -> list[Layer]:
    """The layers that can run from `given`, and that feed `wanted` or change state."""
    missing = set(body.inputs).difference(given)
    possible = []
    for layer in body.layers:
        if any(tensor.index in missing for tensor in layer.operands):
            missing.update(t.index for t in layer.outputs if t.index not in given)
        else:
            possible.append(layer)
    needed, layers = set(wanted), []
    for layer in reversed(possible):
        has_effects = (
            layer.kind in _CONTROL_FLOW
            or not layer.outputs
            or any(tensor.is_variable for tensor in layer.operands)
        )
        if has_effects or any(t.index in needed and t.index not in given for t in layer.outputs):
            needed.update(tensor.index for tensor in layer.operands)
            layers.append(layer)
    return layers[::-1]
