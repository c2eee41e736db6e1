"""Sizes as people write them."""

from __future__ import annotations

import re

from tinsmith_codegen.errors import Error

_UNITS = {"": 1, "K": 1024, "M": 1024**2, "G": 1024**3}


def size_in_bytes(option: str, size: int | str | None) -> int | None:
    if size is None:
        return None
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([KMG]?)(?:I?B)?", str(size).strip().upper())
    if match is None:
        raise Error(f"{option} is {size!r}. Give a size in bytes, or one such as 32K or 1.5M.")
    return int(float(match[1]) * _UNITS[match[2]])
