"""Runs a build and its reference side by side."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tinsmith.build import Build
from tinsmith.reference import ModelFile, NoReference, Reference
from tinsmith.reference.plugins import numpy_references
from tinsmith.runners import Model
from tinsmith.verification.cases import Case, generated_cases
from tinsmith.verification.comparison import Tally, Verdict
from tinsmith_codegen.errors import CheckFailed, Error
from tinsmith_codegen.interface import EntryPoint, Port
from tinsmith_codegen.ir import Array, DType

Load = Callable[[Build], Model]


@dataclass(frozen=True)
class _Call:
    case: Case
    entry: EntryPoint
    shipped: Mapping[str, Array]
    exposed: Mapping[str, Array]


def verify(
    build: Build,
    cases: Iterable[Case] | None = None,
    *,
    reference: str | None = None,
    inner: bool = True,
    load: Load = lambda build: build.load(guarded=True),
    load_inner: Load | None = None,
    reset_between: bool = False,
    progress: Callable[[str], None] = lambda text: None,
) -> Verdict:
    """The cases are consecutive calls. By default they are random and extreme inputs."""
    if not any(entry.outputs for entry in build.interface.entry_points):
        raise Error("the model has no outputs, so nothing can be compared. Export it with some.")
    cases = list(generated_cases(build.interface, 4) if cases is None else cases)
    is_given = all(case.expected is not None for case in cases)
    with contextlib.ExitStack() as stack:
        progress("Building")
        shipped = exposed = stack.enter_context(load(build))
        if inner and not is_given:
            exposed = stack.enter_context((load_inner or load)(build.with_inner_tensors()))
        calls, notes = _run_all(cases, shipped, exposed, reset_between, progress)
    references: Mapping[str, int]
    if is_given:
        references, tallies = {"the expected outputs": 0}, _against_expected(calls)
    else:
        progress("Running the reference")
        references, tallies = _against_reference(build, calls, reference, reset_between, notes)
    differences = [found for tally in tallies if (found := tally.difference())]
    is_exact = not any(tally.is_float or tally.steps for tally in tallies)
    return Verdict(
        references, shipped.description, len(calls), len(tallies), is_exact, differences, notes
    )


def _run_all(
    cases: Sequence[Case],
    shipped: Model,
    exposed: Model,
    reset_between: bool,
    progress: Callable[[str], None],
) -> tuple[list[_Call], list[str]]:
    calls: list[_Call] = []
    refused: list[Error] = []
    models = list(dict.fromkeys([shipped, exposed]))
    for number, case in enumerate(cases):
        progress(f"Running case {number + 1} of {len(cases)} on {shipped.description}")
        for model in models if reset_between else ():
            model.reset()
        try:
            results = [model.run(case.inputs, case.signature) for model in models]
        except Error as error:
            if not case.is_generated or isinstance(error, CheckFailed):
                raise
            refused.append(error)
            # A call that fails may leave the state half advanced.
            for model in models:
                model.reset()
                for call in calls if not reset_between else ():
                    model.run(call.case.inputs, call.case.signature)
            continue
        calls.append(_Call(case, exposed.entry_point(case.signature)[1], results[0], results[-1]))
    if not calls:
        raise Error(
            f"the model refuses every generated input ({refused[0] if refused else 'none'}) Give "
            "inputs of your own."
        )
    return calls, [
        f"{len(refused)} generated inputs were left out, as {error}" for error in refused[:1]
    ]


def _against_expected(calls: Sequence[_Call]) -> list[Tally]:
    tallies: dict[tuple[str, str], Tally] = {}
    for call in calls:
        expected, ports = dict(call.case.expected or {}), {p.name: p for p in call.entry.outputs}
        if len(expected) == len(ports) == 1:
            expected = dict(zip(ports, expected.values(), strict=True))
        for name, value in expected.items():
            if name not in ports:
                raise Error(f"the model has no output {name!r}. Its outputs are {list(ports)}.")
            tally = tallies.setdefault((call.entry.name, name), Tally(ports[name].layer, name))
            tally.add(call.case.name, call.shipped[name], np.asarray(value))
    return list(tallies.values())


def _rounded_tensors(file: ModelFile) -> tuple[set[tuple[int, int]], bool]:
    """The integer tensors that are rounded from floats, and whether the model mixes the two."""
    rounded, is_mixed = set(), False
    for number, subgraph in enumerate(file.subgraphs):
        for layer in subgraph.layers:
            from_float = any(t.dtype is DType.FLOAT32 and not t.is_constant for t in layer.operands)
            to_integer = [t for t in layer.outputs if t.dtype.is_integer and layer.kind != "SHAPE"]
            is_mixed |= layer.is_dynamic_range or (from_float and bool(to_integer))
            rounded |= {
                (number, t.index) for t in to_integer if from_float and layer.kind == "QUANTIZE"
            }
    return rounded, is_mixed


def _against_reference(
    build: Build, calls: Sequence[_Call], runtime: str | None, reset_between: bool, notes: list[str]
) -> tuple[Mapping[str, int], list[Tally]]:
    file, plugins = ModelFile(build.graph.file), numpy_references(build.graph, build.options)
    rounded, is_mixed = _rounded_tensors(file)
    # Integers magnify a float's last bit, so there each layer starts from the build's own values.
    is_layerwise = is_mixed and any(port.inner for call in calls for port in call.entry.outputs)
    if is_layerwise:
        notes.append("floats become integers inside this model, so each layer was checked alone")

    def compare(second_opinion: bool) -> tuple[Mapping[str, int], list[Tally]]:
        plain = Reference(file, runtime, plugins)
        precise = Reference(file, runtime, plugins, in_float64=True) if second_opinion else None
        tallies: dict[Any, Tally] = {}
        for call in calls:
            for reference in filter(None, (plain, precise)) if reset_between else ():
                reference.reset()
            expected = _trace(plain, call, is_layerwise)
            exact = _trace(precise, call, is_layerwise) if precise else None
            for port in sorted(call.entry.outputs, key=lambda port: not port.inner):
                if port.source is None or port.source.index not in expected:
                    continue
                steps = int((port.source.subgraph, port.source.index) in rounded)
                tally = tallies.setdefault(
                    (call.entry.name, port.name), Tally(port.layer, port.name, steps)
                )
                right = port.source.convert(expected[port.source.index])
                finer = port.source.convert(exact[port.source.index]) if exact else None
                for outputs in (call.exposed, call.shipped):
                    if port.name in outputs:
                        tally.add(call.case.name, outputs[port.name], right, finer)
        return plain.layers_by_source, list(tallies.values())

    try:
        references, tallies = compare(second_opinion=False)
    except NoReference:
        if build.graph.source_model is None:
            raise
        outputs = build.graph.source_model.run([(c.case.signature, c.case.inputs) for c in calls])
        expected = [
            Case(c.case.name, c.case.inputs, c.case.signature, o)
            for c, o in zip(calls, outputs, strict=True)
        ]
        with_answers = [
            _Call(e, c.entry, c.shipped, c.exposed) for e, c in zip(expected, calls, strict=True)
        ]
        return {"TensorFlow": 0}, _against_expected(with_answers)
    if any(tally.is_float and tally.difference() for tally in tallies):
        references, tallies = compare(second_opinion=True)
    return references, tallies


def _trace(reference: Reference, call: _Call, is_layerwise: bool) -> dict[int, Array]:
    def stored(ports: Iterable[Port], values: Mapping[str, Array]) -> dict[int, Array]:
        return {
            port.source.index: np.asarray(values[port.name], port.dtype.numpy)
            for port in ports
            if port.source and not port.source.changes
        }

    sources = [port.source for port in call.entry.outputs if port.source and not port.inner]
    ours = stored(call.entry.outputs, call.exposed) if is_layerwise else {}
    computed: dict[int, Array] = {}

    def observe(index: int, value: Array) -> Array:
        computed[index] = value
        return ours[index] if index in ours and ours[index].shape == value.shape else value

    known = [port.source for port in call.entry.inputs if port.source] + sources
    if not known:
        return {}
    given = stored(call.entry.inputs, call.case.inputs)
    return reference.trace(known[0].subgraph, given, [s.index for s in sources], observe) | computed
