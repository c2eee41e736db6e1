"""`tinsmith.compile`: checks what the user asked for and hands it to the compiler."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from tinsmith.build import Build
from tinsmith.sources import load
from tinsmith.toolchains import host_target
from tinsmith_codegen import compiler
from tinsmith_codegen.emit.names import default_name
from tinsmith_codegen.errors import Error
from tinsmith_codegen.ir import Graph
from tinsmith_codegen.options import BuildOptions, Goal
from tinsmith_codegen.targets import target_named

Shapes = Mapping[str, Sequence[int]]
_UNITS = {"": 1, "K": 1024, "M": 1024**2, "G": 1024**3}


def compile(
    model: Graph | str | os.PathLike[str] | bytes,
    target: str | None = None,
    *,
    name: str | None = None,
    optimize: str | None = None,
    ram: int | str | None = None,
    flash: int | str | None = None,
    threads: int = 1,
    shapes: Shapes | None = None,
    max_shapes: Shapes | None = None,
    max_items: int | None = None,
    max_iterations: int | None = None,
    feed: Sequence[str] = (),
    fetch: Sequence[str] = (),
    plugins: Sequence[str | os.PathLike[str]] = (),
    **load_options: Any,
) -> Build:
    """Compile a graph, or anything that `load` takes, for `target` (by default the host)."""
    graph = load(model, feed=feed, fetch=fetch, plugins=plugins, **load_options)
    is_host = target in (None, "host")
    options = BuildOptions(
        target=host_target() if is_host else target_named(str(target)),
        name=default_name(graph.name) if name is None else name,
        goal=_goal(optimize),
        ram=_size("ram", ram),
        flash=_size("flash", flash),
        threads=_count("threads", threads, 1) or 1,
        shapes=_shapes("shapes", shapes),
        max_shapes=_shapes("max_shapes", max_shapes),
        max_items=_count("max_items", max_items, 0),
        max_iterations=_count("max_iterations", max_iterations, 0),
    )
    return Build(graph, options, compiler.generate(graph, options))


def _goal(optimize: str | None) -> Goal:
    if optimize is not None and optimize not in list(Goal):
        raise Error(f"cannot optimize for {optimize!r}. Choose speed, ram or flash.")
    return Goal(optimize or Goal.BALANCED)


def _size(option: str, size: int | str | None) -> int | None:
    if size is None:
        return None
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([KMG]?)(?:I?B)?", str(size).strip().upper())
    if match is None:
        raise Error(f"{option} is {size!r}. Give a size in bytes, or one such as 32K or 1.5M.")
    return int(float(match[1]) * _UNITS[match[2]])


def _count(option: str, count: int | None, least: int) -> int | None:
    if count is not None and not (isinstance(count, int) and least <= count < 2**31):
        raise Error(f"{option} is {count!r}. Give a whole number, {least} or more.")
    return count


def _shapes(option: str, shapes: Shapes | None) -> dict[str, tuple[int, ...]]:
    try:
        checked = {
            name: tuple(n.__index__() for n in sizes) for name, sizes in (shapes or {}).items()
        }
    except (AttributeError, TypeError):
        raise Error(
            f"{option} must map input names to shapes, as {{'x': (1, 96, 96, 3)}}"
        ) from None
    for name, shape in checked.items():
        if any(size < 1 for size in shape):
            raise Error(f"{option} gives {name!r} the shape {shape}. Each size must be 1 or more.")
    return checked
