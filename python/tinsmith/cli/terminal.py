"""Printing for people and for scripts. Text from a model is never markup or a control code."""

from __future__ import annotations

import contextlib
import json
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rich.console import Console

_UNBOUNDED_WIDTH = 4000


def printable(text: object) -> str:
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))


def _console(stderr: bool = False) -> Console:
    from rich.console import Console

    stream = sys.stderr if stderr else sys.stdout
    with contextlib.suppress(AttributeError):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    width = None if stream.isatty() else _UNBOUNDED_WIDTH
    return Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def say(text: str = "", style: str | None = None) -> None:
    _console().print(printable(text), style=style, soft_wrap=True)


def warn(warnings: Iterable[str]) -> None:
    for text in warnings:
        _console(stderr=True).print(f"warning: {printable(text)}", style="yellow", soft_wrap=True)


def error(message: str) -> None:
    # Messages indent their later lines, so any other line break came with a name.
    lines = "\n  ".join(map(printable, message.split("\n  ")))
    _console(stderr=True).print(f"error: {lines}", style="red", soft_wrap=True)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A heading that starts with `>` is of a column of figures."""
    from rich.table import Table

    grid = Table(box=None, header_style="bold", pad_edge=False)
    for heading in headings:
        is_figure = heading.startswith(">")
        grid.add_column(
            heading.lstrip(">"),
            justify="right" if is_figure else "left",
            no_wrap=is_figure,
            overflow="fold",
        )
    for row in rows:
        grid.add_row(
            *(f"{c:,}" if type(c) is int else printable("" if c is None else c) for c in row)
        )
    _console().print(grid)


def _strict(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become text."""
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def print_json(value: Any) -> None:
    print(json.dumps(_strict(value), default=str))


@contextlib.contextmanager
def working(text: str) -> Iterator[Callable[[str], None]]:
    """A spinner on a terminal, with a function that changes its text."""
    from rich.text import Text

    if not sys.stderr.isatty():
        yield lambda text: None
        return
    with _console(stderr=True).status(Text(printable(text))) as status:
        yield lambda text: status.update(Text(printable(text)))


def choose(names: Sequence[str]) -> int | None:
    """None where there is nobody to ask."""
    from rich.prompt import IntPrompt

    if not sys.stdin.isatty():
        return None
    console, numbers = _console(stderr=True), [str(n + 1) for n in range(len(names))]
    for number, name in zip(numbers, names, strict=True):
        console.print(f"{number}. {printable(name)}")
    return IntPrompt.ask("Which board?", choices=numbers, console=console) - 1
