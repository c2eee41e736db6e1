"""C names for a model, its signatures and its ports."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from tinsmith_codegen.errors import Error
from tinsmith_codegen.rendering import c_identifier

_LONGEST = 48
# Names of headers that the generated code or a C library includes, which NAME.h would hide.
_TAKEN = re.compile(
    r"tin|tin_.*|std(int|def|io|lib|arg|bool|atomic)|string|math|float|limits|time|sched|pthread|"
    r"errno|assert|features|endian|malloc|alloca|strings|signal|unistd|[a-z0-9]*intrin|arm_\w+|jni",
    re.IGNORECASE,
)


def default_name(text: str) -> str:
    name = c_identifier(text).lower()[:_LONGEST].rstrip("_") or "model"
    return f"model_{name}" if name[0].isdigit() or _TAKEN.fullmatch(name) else name


def check_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", name) or _TAKEN.fullmatch(name):
        raise Error(
            f"{name!r} cannot name a model in C. Use letters, digits and underscores, and no name "
            f"of a C header: {default_name(name)!r}, for example."
        )


def distinct(texts: Sequence[str], fallback: str, taken: Iterable[str] = ()) -> list[str]:
    """Lower-case identifiers that differ from each other, to follow a prefix."""
    used, names = set(taken), []
    for index, text in enumerate(texts):
        name = c_identifier(text).lower()[-_LONGEST:].strip("_") or f"{fallback}{index}"
        while name in used:
            name = f"{name}_{index}"
        used.add(name)
        names.append(name)
    return names
