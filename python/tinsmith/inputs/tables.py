"""Reads the numbers out of a CSV file or another text table."""

from __future__ import annotations

import re
from collections import Counter

import numpy as np

from tinsmith.inputs.dialect import Row, split_table
from tinsmith.inputs.preprocessing import Notes, Preprocessing
from tinsmith.inputs.spec import InputSpec
from tinsmith.inputs.text import decode, parse_number
from tinsmith_codegen.errors import Error
from tinsmith_codegen.ir.types import Array

_SUMMARY = re.compile(r"(grand |sub)?(totals?|sum|mean|average):?", re.IGNORECASE)


def read_table(data: bytes, spec: InputSpec, options: Preprocessing, notes: Notes) -> Array:
    rows, point = split_table(decode(data), spec, options.decimal)
    rows = [row for row in rows if not all(re.fullmatch(r"[-=_:+]*", cell) for cell in row.cells)]
    if point == ",":
        notes.step("decimal commas")
    numbers = [[parse_number(cell, point) for cell in row.cells] for row in rows]
    filled = [tuple(i for i, n in enumerate(row) if n is not None) for row in numbers]
    if not any(filled):
        raise Error("it holds no numbers. Put one in each cell, without units.")

    usual = Counter(found for found in filled if found)
    columns = max(usual, key=lambda found: (usual[found] * len(found), len(found)))
    start = next(i for i, row in enumerate(rows) if _is_data(row, filled[i], columns))
    start += _is_numbered_header(rows[start:], point)
    heading, rows, numbers = rows[:start], rows[start:], numbers[start:]
    if heading:
        notes.step(f"numbers start on line {rows[0].line}")
    if len(rows) > 1 and _SUMMARY.fullmatch(rows[-1].cells[0]):
        notes.step(f"the summary on line {rows.pop().line} left out")
        numbers.pop()

    if options.columns:
        columns = tuple(_column_named(name, heading) for name in options.columns)
    elif _is_wrapped_list(numbers, spec):
        return np.array([number for row in numbers for number in row])
    else:
        columns = _data_columns(columns, heading, rows, numbers, notes)
    for row, found in zip(rows, numbers, strict=True):
        for column in columns:
            if column >= len(found) or found[column] is None:
                cell = row.cells[column][:40] if column < len(found) else ""
                problem = f"has {cell!r}, which is not a number" if cell else "is empty"
                raise Error(f"line {row.line}, column {column + 1} {problem}. Mend or remove it.")
    return np.array([[row[column] for column in columns] for row in numbers])


def _is_data(row: Row, filled: tuple[int, ...], columns: tuple[int, ...]) -> bool:
    """A first row with a few bad cells is data, so that they are reported and not skipped."""
    shared = len(set(filled) & set(columns))
    return 2 * shared > len(columns) or (
        shared > 0 and filled[0] == columns[0] and len(row.cells) > 1
    )


def _is_numbered_header(rows: list[Row], point: str) -> bool:
    """pandas names the columns 0, 1, 2 and so on."""
    first = rows[0].cells
    names = first[1:] if first[0] == "" else first
    if len(rows) < 2 or names != [str(index) for index in range(len(names))]:
        return False
    return first[0] == "" or (len(names) > 2 and all(point in cell for cell in rows[1].cells))


def _is_wrapped_list(numbers: list[list[int | float | None]], spec: InputSpec) -> bool:
    """One sample written so many values to a line, as dumps are."""
    widths = [len(row) for row in numbers]
    return (
        sum(widths) == spec.elements
        and all(None not in row for row in numbers)
        and len(set(widths[:-1])) == 1
        and (widths[-1] < widths[0] or not {widths[0], len(widths)} & set(spec.shape))
    )


def _data_columns(
    columns: tuple[int, ...],
    heading: list[Row],
    rows: list[Row],
    numbers: list[list[int | float | None]],
    notes: Notes,
) -> tuple[int, ...]:
    """Every column with a number in it, but for an unnamed one that counts the rows."""
    used = sorted({i for row in numbers for i, n in enumerate(row) if n is not None} | {*columns})
    if heading and heading[-1].cells[0] == "" and len(used) > 1:
        first = [row[0] for row in numbers]
        if first in (list(range(len(rows))), list(range(1, len(rows) + 1))):
            used.remove(0)
    others = sorted({i for row in rows for i, cell in enumerate(row.cells) if cell} - {*used})
    if others:
        listed = ", ".join(str(index + 1) for index in others[:8])
        notes.warn(f"column {listed} left out, as it holds text or row numbers")
    return tuple(used)


def _column_named(name: str, heading: list[Row]) -> int:
    for row in reversed(heading):
        names = [cell.casefold() for cell in row.cells]
        if not name.isdecimal() and name.casefold() in names:
            return names.index(name.casefold())
    if re.fullmatch(r"[1-9]\d{0,8}", name):
        return int(name) - 1
    known = f"Its columns are: {', '.join(heading[-1].cells)}" if heading else "It has no header"
    raise Error(f"it has no column {name!r}. {known}. A position, counted from 1, works too.")
