"""Writes operators.md from the declarations. Run it after changing one."""

import dataclasses
import inspect
from pathlib import Path

from tinsmith_codegen.ops.declaration import ANY, builtin_declarations

PATH = Path(__file__).with_name("operators.md")
HEAD = """# Operators

`docs/generate.py` writes this page from the declarations. The types are those of the main input;
`int8`, `uint8` and `int16` are quantised where the operator computes with them. Weights may also be
per channel, int4, float16, dynamic-range or sparse. List operators are taken with the prefix `Flex`
too. Anything else is refused by layer name, and a [plugin](custom-operators.md) can supply it.

| Operator | Types | Options | Limits |
|---|---|---|---|
"""


def row(kind, declared):
    types = (
        "any"
        if declared.types is ANY or not declared.types
        else ", ".join(map(str, declared.types))
    )
    options = ", ".join(
        field.name
        for field in dataclasses.fields(declared)
        if field.name not in ("extra_padding", "is_checked")
    )
    limits = " ".join(" ".join(inspect.getdoc(rule).split()) for rule in declared.constraints())
    return f"| `{kind}` | {types} | {options} | {limits} |\n"


def page():
    found = builtin_declarations()
    public = (
        kind
        for kind in found
        if not found[kind].is_internal and not kind.startswith(("FlexTensor", "FlexEmpty"))
    )
    return HEAD + "".join(row(kind, found[kind]) for kind in public)


if __name__ == "__main__":
    PATH.write_text(page(), "utf-8")
