"""Prints Jinja templates, and keeps names from a model as harmless text in C."""

from __future__ import annotations

import functools
import math
import re
import unicodedata
from importlib import resources
from typing import Any

import jinja2
import numpy as np

_ESCAPES = [
    chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\?' else f"\\{byte:03o}"
    for byte in range(256)
]


def c_literal(value: Any) -> str:
    """A number as a C constant. Floats are single precision and lose no bits."""
    if isinstance(value, float | np.floating):
        if math.isnan(value):
            return "(0.0f / 0.0f)"
        if math.isinf(value):
            return "(1.0f / 0.0f)" if value > 0 else "(-1.0f / 0.0f)"
        text = f"{np.float32(value)!s}"
        return f"{text}f"
    if not isinstance(value, int | np.integer | np.bool_):
        return str(value)
    number = int(value)
    if number in (-(2**31), -(2**63)):
        return f"({number + 1} - 1)"
    return f"{number}u" if number >= 2**63 else str(number)


def c_string(text: str | bytes) -> str:
    """A string literal that is free of trigraphs and of anything but printable ASCII."""
    raw = text.encode("utf-8", "backslashreplace") if isinstance(text, str) else text
    return '"' + raw.decode("latin-1").translate(_ESCAPES) + '"'


def c_comment(text: object, limit: int = 100) -> str:
    """One line of ASCII that can neither end a comment nor start another."""
    plain = re.sub(r"[^ -~]|[\\?]|(?<=/)\*|\*(?=/)|^\*|\*$", "_", str(text))
    return plain if len(plain) <= limit else "..." + plain[3 - limit :]


def c_identifier(text: str) -> str:
    """Letters, digits and single underscores, to follow a prefix. May be empty."""
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    return re.sub(r"[^A-Za-z0-9]+", "_", plain).strip("_")


@functools.cache
def environment() -> jinja2.Environment:
    folder = resources.files("tinsmith_codegen.templates")
    jinja = jinja2.Environment(
        loader=jinja2.FileSystemLoader(str(folder)),
        undefined=jinja2.StrictUndefined,
        autoescape=jinja2.select_autoescape(["html.j2"], default_for_string=False),
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )
    jinja.filters.update(c=c_literal, c_string=c_string, c_comment=c_comment)
    return jinja


def render(template: str, /, **values: Any) -> str:
    return environment().get_template(template).render(values)


@functools.cache
def runtime_file(name: str) -> str:
    return resources.files("tinsmith_codegen.runtime_c").joinpath(name).read_text("utf-8")
