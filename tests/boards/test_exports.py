"""Exports, built as their users' tools would."""

import re

import numpy as np
import pytest

import tinsmith
from support import checks, needs
from tinsmith.reference import Reference

MAIN = r"""
#include <stdio.h>
#include <string.h>
#include "first.h"
#include "second.h"
static uint8_t arena[FIRST_ARENA_BYTES + SECOND_ARENA_BYTES] __attribute__((aligned(64)));
#define SHOW(name) { \
    name##_model model; \
    if (name##_init(&model, arena, sizeof arena)) return 1; \
    memset(name##_input(&model, 0), 40, name##_input_bytes(&model, 0)); \
    if (name##_invoke(&model)) return 1; \
    for (int i = 0; i < 5; i++) printf("%d ", ((const int8_t *)name##_output(&model, 0))[i]); }
int main(void) { SHOW(first) SHOW(second) return 0; }
"""
ARDUINO_H = """
#include <stdint.h>
struct Port {
    void begin(long), print(const char *), println(const char *), println(unsigned long);
};
extern Port Serial;
unsigned long micros();
void delay(unsigned long);
"""


@needs.micro
@needs.program("cmake", "cc")
def test_cmake_builds_two_models_into_an_outside_project(cnn, tmp_path):
    tinsmith.compile(cnn, name="first").save(tmp_path / "first", "cmake")
    tinsmith.compile(cnn, "portable", name="second", threads=2).save(tmp_path / "second", "cmake")
    (tmp_path / "main.c").write_text(MAIN)
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.13)\nproject(app "
        "C)\nadd_subdirectory(first)\nadd_subdirectory(second)\n"
        "add_executable(app main.c)\ntarget_link_libraries(app PRIVATE tinsmith::first "
        "tinsmith::second)\n"
    )
    checks.run("cmake", "-S", tmp_path, "-B", tmp_path / "out")
    checks.run("cmake", "--build", tmp_path / "out")
    expected = Reference(cnn.read_bytes()).run({"image": np.full((1, 12, 12, 3), 40, np.int8)})[
        "scores"
    ]
    assert [*map(int, checks.run(tmp_path / "out/app").split())] == expected.ravel().tolist() * 2


@needs.program("arm-none-eabi-g++")
@pytest.mark.parametrize(("core", "is_tuned"), [("cortex-m4", True), ("cortex-m0plus", False)])
def test_arduino_builds_all_under_src_and_picks_code_by_core(cnn, tmp_path, core, is_tuned):
    tinsmith.compile(cnn, "cortex-m4").save(library := tmp_path / "net", "arduino")
    properties = dict(
        line.split("=", 1) for line in (library / "library.properties").read_text().splitlines()
    )
    assert properties.keys() >= {
        "name",
        "version",
        "author",
        "maintainer",
        "sentence",
        "paragraph",
        "category",
        "url",
        "architectures",
    }
    (tmp_path / "Arduino.h").write_text(ARDUINO_H)
    flags = (
        f"-mcpu={core}",
        "-mthumb",
        "-Os",
        "-Wall",
        "-Wextra",
        "-Werror",
        "-I",
        library / "src",
    )
    sources = [path for path in (library / "src").rglob("*") if path.suffix in (".c", ".cpp", ".S")]
    sketch = library / "examples/net_example/net_example.ino"
    checks.run(
        "arm-none-eabi-g++",
        *flags,
        "-include",
        "Arduino.h",
        "-c",
        "-x",
        "c++",
        sketch,
        "-o",
        "sketch.o",
        cwd=tmp_path,
    )
    checks.run(
        "arm-none-eabi-gcc",
        *flags,
        "-r",
        "-nostdlib",
        "sketch.o",
        *sources,
        "-o",
        "all.o",
        cwd=tmp_path,
    )
    assert "net_" not in checks.run("arm-none-eabi-nm", "--undefined-only", tmp_path / "all.o")
    assert ("smlad" in checks.run("arm-none-eabi-objdump", "-d", tmp_path / "all.o")) == is_tuned


def test_the_zephyr_module_has_its_layout(cnn, tmp_path):
    written = tinsmith.compile(cnn, "cortex-m33").save(tmp_path, "zephyr")
    module = (tmp_path / "zephyr/module.yml").read_text()
    cmake, kconfig = (
        tmp_path / re.search(f"{key}: (.*)", module)[1] for key in ("cmake", "kconfig")
    )
    script = (cmake / "CMakeLists.txt").read_text()
    assert f"CONFIG_{re.search(r'config (.*)', kconfig.read_text())[1]}" in script
    assert set(re.findall(r"\.\./([\w.]+)", script)) == {
        path.name for path in written if path.suffix in (".c", ".S")
    }
