"""Prints constants. Equal ones are stored once."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass

import numpy as np

from tinsmith_codegen.ir import Array, DType
from tinsmith_codegen.rendering import c_literal, c_string

_MOST_NUMBERS = 64
"""More than this are printed as a string, which compilers read many times faster."""
_BYTES_PER_LINE = 1000
_NUMBERS_PER_LINE = 8


@dataclass(frozen=True)
class Stored:
    name: str
    comment: str
    data: Array

    @property
    def dtype(self) -> DType:
        return DType.of(self.data.dtype)

    @property
    def count(self) -> int:
        return max(self.data.size, 1)

    @property
    def size(self) -> int:
        if self.dtype is DType.STRING:
            return sum(self.dtype.size + len(text) + 1 for text in self.data.flat)
        return (self.data.nbytes + self.is_packed + 3) // 4 * 4

    @property
    def is_packed(self) -> bool:
        is_plain = self.dtype.is_integer or self.dtype in (DType.FLOAT32, DType.BOOL)
        is_short = self.data.size <= _MOST_NUMBERS and is_plain
        return not (is_short or self.dtype is DType.STRING)

    @property
    def pointer(self) -> str:
        return f"{self.name}.values" if self.is_packed else self.name

    def lines(self) -> list[str]:
        if self.dtype is DType.STRING:
            return [f"{{.data = {c_string(t)}, .length = {len(t)}}}," for t in self.data.flat] or [
                "{0}"
            ]
        if self.is_packed:
            raw = self.data.tobytes()
            return [
                c_string(raw[at : at + _BYTES_PER_LINE])
                for at in range(0, len(raw) or 1, _BYTES_PER_LINE)
            ]
        numbers = [f"{c_literal(value)}," for value in self.data.flat] or ["0"]
        starts = range(0, len(numbers), _NUMBERS_PER_LINE)
        return [" ".join(numbers[at : at + _NUMBERS_PER_LINE]) for at in starts]


class Constants:
    def __init__(self, model: str) -> None:
        self._model = model
        self._stored: dict[object, Stored] = {}

    @property
    def all(self) -> list[Stored]:
        return list(self._stored.values())

    def pointer(self, data: Array, comment: str) -> str:
        data = np.ascontiguousarray(data)
        content = tuple(data.flat) if data.dtype == object else hashlib.blake2b(data.data).digest()
        new = Stored(f"{self._model}_data{len(self._stored)}", comment, data)
        return self._stored.setdefault((data.dtype, content), new).pointer
