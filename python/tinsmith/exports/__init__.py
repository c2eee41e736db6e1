"""The formats in which a build is saved."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from tinsmith import files
from tinsmith.boards import firmware
from tinsmith.exports import java, projects
from tinsmith_codegen.errors import Error

if TYPE_CHECKING:
    from tinsmith.build import Build

FORMATS = ("c", "firmware", "cmake", "arduino", "zephyr", "java")


def save(
    build: Build, folder: Path, format: str, main: Path | None, toolchain: str | None
) -> list[Path]:
    if format not in FORMATS:
        raise Error(f"there is no format {format!r}. Choose from: {', '.join(FORMATS)}")
    if main is not None and format != "firmware":
        raise Error("--main goes into firmware. Add --format firmware.")
    makers: dict[str, Callable[[], Mapping[str, str | bytes]]] = {
        "c": lambda: build.files,
        "firmware": lambda: firmware.link(build, main, toolchain).files,
        "cmake": lambda: projects.cmake(build),
        "arduino": lambda: projects.arduino(build),
        "zephyr": lambda: projects.zephyr(build),
        "java": lambda: java.package(build, toolchain),
    }
    return files.write_folder(folder, makers[format](), build.interface.name, format)
