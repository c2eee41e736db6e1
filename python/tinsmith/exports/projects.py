"""Exports for other people's build systems."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from tinsmith.toolchains.flags import FLAGS
from tinsmith_codegen import compiler
from tinsmith_codegen.errors import Error
from tinsmith_codegen.rendering import render
from tinsmith_codegen.targets import TARGETS

if TYPE_CHECKING:
    from tinsmith.build import Build

_MACROS = {
    "thumb": "defined(__thumb__)",
    "thumb2": "defined(__thumb2__)",
    "dsp": "defined(__ARM_FEATURE_SIMD32)",
    "helium": "defined(__ARM_FEATURE_MVE)",
}


def cmake_values(build: Build) -> dict[str, object]:
    """On a microcontroller, the project's own toolchain file says what the core is."""
    target = build.options.target
    return {
        "name": build.interface.name,
        "target": target.name,
        "sources": sorted(name for name in build.files if name.endswith((".c", ".S"))),
        "flags": [] if target.is_microcontroller else FLAGS[target.name].gcc.split(),
        "threads": build.interface.threads > 1,
    }


def cmake(build: Build) -> Mapping[str, str]:
    return {
        **build.files,
        "CMakeLists.txt": render("exports/CMakeLists.txt.j2", **cmake_values(build)),
    }


def zephyr(build: Build) -> Mapping[str, str]:
    parts = {
        "zephyr/module.yml": "module.yml",
        "zephyr/Kconfig": "Kconfig",
        "zephyr/CMakeLists.txt": "zephyr.cmake",
    }
    values = cmake_values(build)
    return {
        **build.files,
        **{path: render(f"exports/{name}.j2", **values) for path, name in parts.items()},
    }


def arduino(build: Build) -> Mapping[str, str]:
    """Arduino builds every source under `src`, so each variant is included by a small one."""
    options, name = build.options, build.interface.name
    if options.threads > 1 or options.external_io:
        raise Error(
            "an Arduino library has no threads, and keeps its inputs in the arena. "
            "Leave out those options."
        )
    tuned = options.target if options.target.is_microcontroller else TARGETS["cortex-m4"]
    variants = {
        variant: compiler.generate(build.graph, replace(options, target=target)).files
        for variant, target in (("tuned", tuned), ("portable", TARGETS["portable"]))
    }
    found = {
        f"src/{variant}/{file}{'' if file.endswith('.h') else '.inc'}": text
        for variant, files in variants.items()
        for file, text in files.items()
    }
    condition = " && ".join(test for feature, test in _MACROS.items() if tuned.has(feature))
    for file in variants["tuned"]:
        if file == f"{name}.h" or not file.endswith(".h"):
            included = file if file.endswith(".h") else f"{file}.inc"
            values = {
                "condition": condition,
                "file": included,
                "is_portable": file in variants["portable"],
            }
            found[f"src/{file}"] = render("exports/arduino_variant.j2", **values)
    found["library.properties"] = render(
        "exports/library.properties.j2", name=name, target=tuned.name
    )
    found[f"examples/{name}_example/{name}_example.ino"] = render(
        "exports/sketch.ino.j2", name=name
    )
    return found
