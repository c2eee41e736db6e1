"""A model as the C array that `xxd -i` makes."""

from __future__ import annotations

import re

from tinsmith_codegen.errors import Error

_COMMENT = re.compile(r"/\*.*?\*/|//[^\n]*", re.DOTALL)
_ARRAY = re.compile(r"(?:^|\{)([\s,]*[0-9][0-9a-fA-FxXuU\s,]*)(\}|$)")


def model_in(data: bytes) -> bytes | None:
    is_wide = data.startswith((b"\xff\xfe", b"\xfe\xff"))
    text = data.decode("utf-16" if is_wide else "utf-8-sig", "replace")
    if "\0" in text[:4096]:
        return None
    text = _COMMENT.sub("", text + "*/" * ("/*" in text)).removesuffix("*/")
    for match in _ARRAY.finditer(text):
        try:
            model = bytes(
                int(number.rstrip("uU"), 0) for number in match[1].replace(",", " ").split()
            )
        except ValueError:
            continue
        if model[4:8] == b"TFL3":
            if match[0].startswith("{") and not match[2]:
                raise Error("the C array of the model is cut short. Copy the whole file.")
            return model
    return None
