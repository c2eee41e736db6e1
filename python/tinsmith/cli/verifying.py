"""`tinsmith verify`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tinsmith import verification
from tinsmith.boards import on_device
from tinsmith.boards.connect import Connection
from tinsmith.build import Build
from tinsmith.cli import arguments, terminal
from tinsmith.cli.options import BuildOptions, DeviceOptions, InputOptions, ModelOptions
from tinsmith.verification import Case, Verdict
from tinsmith_codegen.errors import CheckFailed, Error


@dataclass(frozen=True)
class Plan:
    inputs: Sequence[str] = ()
    expect: Path | None = None
    reference: str | None = None
    count: int = 4
    seed: int = 0
    reset: bool = False


def _cases(build: Build, plan: Plan, reading: InputOptions, is_quiet: bool) -> list[Case]:
    given = (
        [Case(s.name, s.arrays) for s in arguments.samples(build, plan.inputs, reading, is_quiet)]
        if plan.inputs
        else []
    )
    if plan.expect is None:
        return given or list(verification.generated_cases(build.interface, plan.count, plan.seed))
    expected = verification.read_expected(plan.expect, build.interface)
    if not given:
        return expected
    if len(given) != len(expected):
        raise Error(
            f"there are {len(given)} inputs, but {plan.expect} holds {len(expected)} cases. "
            "Give as many of each."
        )
    return [
        Case(a.name, a.inputs, b.signature, b.expected)
        for a, b in zip(given, expected, strict=True)
    ]


def check(
    build: Build, cases: Sequence[Case], connection: Connection, toolchain: str | None, plan: Plan
) -> Verdict:
    with terminal.working("Building") as progress:
        if connection:
            return on_device.verify(
                build,
                connection,
                cases,
                toolchain,
                reference=plan.reference,
                reset_between=plan.reset,
                progress=progress,
            )
        return verification.verify(
            build,
            cases,
            reference=plan.reference,
            load=lambda build: build.load(toolchain, guarded=True),
            reset_between=plan.reset,
            progress=progress,
        )


def show(verdict: Verdict) -> None:
    used = (
        f"{name} ({count} layers)" if count else name for name, count in verdict.references.items()
    )
    terminal.say(f"Reference: {', '.join(used) or 'the inputs themselves'}")
    terminal.say(f"Ran on:    {verdict.ran_on}")
    for note in verdict.notes:
        terminal.say(f"Note:      {note}")
    if verdict.passed:
        how = (
            "equal the reference bit for bit"
            if verdict.is_exact
            else "are within tolerance of the reference"
        )
        terminal.say(f"PASS: {verdict.tensors} tensors {how} on {verdict.cases} inputs.", "green")
    else:
        terminal.say(
            f"FAIL: {len(verdict.differences)} of {verdict.tensors} tensors differ.", "red"
        )
        terminal.say(f"First, {verdict.differences[0]}")


def verify(
    source: ModelOptions,
    options: BuildOptions,
    device: DeviceOptions,
    reading: InputOptions,
    plan: Plan,
    as_json: bool,
) -> None:
    build = arguments.build(source, options, reading)
    cases = _cases(build, plan, reading, as_json)
    verdict = check(build, cases, arguments.connection(device), options.toolchain, plan)
    if as_json:
        terminal.print_json({"target": build.report.target, **verdict.to_json()})
    else:
        show(verdict)
    if not verdict.passed:
        raise SystemExit(CheckFailed.exit_status)
