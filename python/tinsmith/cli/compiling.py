"""`tinsmith compile` and `tinsmith plugin`."""

from __future__ import annotations

import shlex
from pathlib import Path

from tinsmith import files, html_report, plugins
from tinsmith.cli import arguments, terminal
from tinsmith.cli.options import BuildOptions, InputOptions, ModelOptions
from tinsmith_codegen.errors import Error
from tinsmith_codegen.rendering import c_identifier
from tinsmith_codegen.report import Report


def show_sizes(report: Report, stack_is_measured: bool = False) -> None:
    stack = f"stack {report.stack_bytes:,} ({'measured' if stack_is_measured else 'estimated'})"
    linked = "estimated" if report.sizes_from == "estimate" else f"linked with {report.sizes_from}"
    terminal.say(
        f"RAM    {report.ram_bytes:,} bytes: arena {report.arena_bytes:,}, state "
        f"{report.state_bytes:,}, {stack}"
    )
    terminal.say(
        f"Flash  {report.flash_bytes:,} bytes: constants {report.constant_bytes:,}, code "
        f"{report.code_bytes:,} ({linked})"
    )
    if report.peak_layer:
        tensors = ", ".join(report.peak_tensors[:3])
        terminal.say(
            f"Peak   at {report.peak_layer}, with {tensors}. "
            f"The arena's lower bound is {report.arena_lower_bound:,}.",
            "dim",
        )


def compile(
    source: ModelOptions,
    options: BuildOptions,
    reading: InputOptions,
    output: Path | None,
    format: str,
    main: Path | None,
    page: Path | None,
    as_json: bool,
) -> None:
    html_report.check_path(page)
    build = arguments.build(source, options, reading)
    folder = output or Path("build", build.interface.name)
    with terminal.working(f"Writing {folder}"):
        written = build.save(folder, format, main=main, toolchain=options.toolchain)
        if page is not None:
            written.append(files.write_file(page, html_report.render_page(build)))
    if as_json:
        terminal.print_json({**build.report.to_json(), "files": written})
        return
    terminal.say(
        f"Compiled {build.interface.name} for {build.report.target} into {folder} ({len(written)} "
        "files).",
        "green",
    )
    show_sizes(build.report)


def starter_plugin(source: ModelOptions, kind: str, output: Path | None) -> None:
    text = plugins.starter(arguments.load(source), kind)
    path = output or Path(f"{c_identifier(kind).lower() or 'operator'}_plugin.py")
    if path.exists():
        raise Error(f"{path} exists already. Name another file with -o.")
    files.write_file(path, text)
    terminal.say(f"Wrote {path}. Fill it in, then run:")
    terminal.say(
        f"  {shlex.join(['tinsmith', 'verify', str(source.model), '--plugin', str(path)])}"
    )
