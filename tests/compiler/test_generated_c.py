"""The C interface, used from C and C++ as a firmware author would."""

import os

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile

from support import checks, layers, needs
from support.builder import Builder

pytestmark = needs.program("cc", "c++")
STRICT = ("-Wall", "-Wextra", "-Werror")


def program(folder, source, *flags, compiler="cc"):
    main = folder.parent / ("main.c" if compiler == "cc" else "main.cpp")
    main.write_text(source)
    checks.run(
        "cc", "-std=c99", "-O1", *STRICT, *flags, "-c", *sorted(folder.glob("*.c")), cwd=folder
    )
    checks.run(
        compiler, *STRICT, *flags, "-I", folder, main, *folder.glob("*.o"), "-o", folder / "program"
    )
    return checks.run(folder / "program")


def accumulator():
    b = Builder()
    handle = b.op("VAR_HANDLE", [], b.constant(0), shape=(), dtype="resource", shared_name="total")
    start = b.subgraph()
    start.operator(
        "ASSIGN_VARIABLE",
        [
            start.op("VAR_HANDLE", [], handle, shared_name="total"),
            start.constant([10, 20], "float32"),
        ],
        [],
    )
    b.operator("CALL_ONCE", [], [], init_subgraph_index=start.index)
    x = b.input((2,), name="x")
    total = b.op("ADD", [b.op("READ_VARIABLE", [handle], x), x], name="total")
    b.operator("ASSIGN_VARIABLE", [handle, total], [])
    b.outputs(total)
    return b


def doubler():
    b = Builder()
    b.op("MUL", [b.input((64,), name="x"), b.constant([2], "float32")], name="y")
    return b


TWO_MODELS = r"""
#include <stdio.h>
#include "sum.h"
#include "twice.h"

#define LARGER (SUM_ARENA_BYTES > TWICE_ARENA_BYTES ? SUM_ARENA_BYTES : TWICE_ARENA_BYTES)
static uint8_t arena[LARGER] __attribute__((aligned(SUM_ARENA_ALIGN)));
static sum_model sum;
static twice_model twice;

static void add_one(void) {
    sum_input_x(&sum)[0] = sum_input_x(&sum)[1] = 1;
    if (sum_invoke(&sum) == TIN_OK) printf("%g ", sum_output_total(&sum)[1]);
}

static int cancel(void *calls, int step) { return ++*(int *)calls + step; }

int main(void) {
    int calls = 0;
    if (twice_init(&twice, arena, TWICE_ARENA_BYTES - 1) != TIN_BAD_ARENA) return 1;
    if (twice_init(&twice, arena + 1, sizeof arena) != TIN_BAD_ARENA) return 1;
    if (sum_init(&sum, arena, sizeof arena) || twice_init(&twice, arena, sizeof arena)) return 2;
    if (twice_input(&twice, 1) || twice_input_bytes(&twice, 0) != 256) return 3;
    if (twice_output_index("y") || twice_output_index("z") != -1) return 3;
    add_one();
    for (int i = 0; i < 64; i++) ((float *)twice_input(&twice, 0))[i] = 7;
    if (twice_invoke(&twice) == TIN_OK) printf("%g ", ((const float *)twice_output(&twice, 0))[63]);
    add_one();
    sum_reset(&sum);
    add_one();
    twice_set_hook(&twice, cancel, &calls);
    return twice_invoke(&twice) != TIN_CANCELLED || calls != 1;
}
"""


@pytest.mark.parametrize("compiler", ["cc", "c++"])
def test_two_models_share_an_arena_and_keep_their_state_apart(tmp_path, compiler):
    checks.build(accumulator(), name="sum").save(tmp_path / "models")
    checks.build(doubler(), name="twice").save(tmp_path / "models")
    printed = program(
        tmp_path / "models", TWO_MODELS, f"-fsanitize={checks.SANITIZERS}", compiler=compiler
    )
    assert printed.split() == ["21", "14", "22", "21"]


def test_external_inputs_are_left_unchanged(tmp_path):
    checks.build(doubler(), name="m", external_io=True).save(tmp_path / "m")
    source = r"""
    #include <stdio.h>
    #include "m.h"
    static uint8_t arena[M_ARENA_BYTES + 1] __attribute__((aligned(M_ARENA_ALIGN)));
    static const float x[64] __attribute__((aligned(M_ARENA_ALIGN))) = {4};
    static float y[64] __attribute__((aligned(M_ARENA_ALIGN)));
    int main(void) {
        m_model model;
        if (m_init(&model, arena, sizeof arena) || m_invoke(&model) != TIN_BAD_ARGUMENT) return 1;
        if (m_bind_input(&model, 0, x) || m_bind_output(&model, 0, y) || m_invoke(&model)) return 2;
        printf("%g %g", x[0], y[0]);
    }
    """
    assert program(tmp_path / "m", source) == "4 8"


def test_the_same_input_gives_the_same_files(tmp_path):
    model, found = layers.small_cnn(Builder(), size=32).save(tmp_path / "m.tflite"), []
    for seed in "12":
        checks.python(
            "-m",
            "tinsmith",
            "compile",
            model,
            "--target",
            "cortex-m4",
            "-o",
            tmp_path / seed,
            env={**os.environ, "PYTHONHASHSEED": seed},
        )
        found.append({path.name: path.read_bytes() for path in (tmp_path / seed).iterdir()})
    assert found[0] == found[1]


def arm_objects(built, folder, *flags):
    built.save(folder)
    sources = [*folder.glob("*.c"), *folder.glob("*.S")]
    checks.run(
        "arm-none-eabi-gcc",
        "-O2",
        "-mthumb",
        "-ffreestanding",
        *STRICT,
        *flags,
        "-nostdlib",
        "-r",
        *sources,
        "-o",
        folder / "all.o",
    )
    return folder / "all.o"


@needs.program("arm-none-eabi-gcc")
@pytest.mark.parametrize("floats", ["-mfloat-abi=soft", "-mfloat-abi=hard"])
@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_firmware_code_has_no_library_calls_or_mutable_globals(tmp_path, floats, dtype):
    path = arm_objects(
        checks.build(layers.small_cnn(Builder(), dtype), "cortex-m4"),
        tmp_path,
        "-mcpu=cortex-m4",
        floats,
    )
    symbols = [line.split()[-2:] for line in checks.run("arm-none-eabi-nm", path).splitlines()]
    assert [
        name for kind, name in symbols if kind in "UbBdD" and not name.startswith("__aeabi_")
    ] == []


@needs.program("arm-none-eabi-gcc")
def test_a_missing_core_feature_is_a_compile_error(tmp_path):
    with pytest.raises(AssertionError, match="#error"):
        arm_objects(
            checks.build(layers.small_cnn(Builder()), "cortex-m4"), tmp_path, "-mcpu=cortex-m3"
        )


@needs.program("arm-none-eabi-gcc")
def test_weights_and_hot_code_go_to_named_sections(tmp_path):
    built = checks.build(
        layers.small_cnn(Builder()),
        "cortex-m4",
        weights_section=".qspi",
        code_section=".itcm",
        arena_section=".dtcm",
        name="m",
    )
    with arm_objects(built, tmp_path, "-mcpu=cortex-m4").open("rb") as file:
        sizes = {section.name: section.data_size for section in ELFFile(file).iter_sections()}
    assert sizes[".qspi"] >= built.report.constant_bytes
    assert sizes[".dtcm"] == built.report.arena_bytes
    assert sizes[".itcm"] > 500


@pytest.mark.parametrize("function", ["EXP", "LOG", "TANH", "LOGISTIC", "SIN", "COS", "SQRT"])
@needs.targets("portable", "host")
def test_own_maths_is_accurate_over_the_whole_range(function, target):
    b = Builder()
    b.op(function, [b.input((4000,), name="x")], name="y")
    reach = {"LOG": 1e38, "SQRT": 1e38, "SIN": 1e4, "COS": 1e4}.get(function, 85)
    x = np.float32(
        np.geomspace(1e-30 if reach > 1e9 else 1e-4, reach, 4000)
        * (1 if reach > 1e9 else np.resize([1, -1], 4000))
    )
    exact = (
        1 / (1 + np.exp(-x.astype(float)))
        if function == "LOGISTIC"
        else getattr(np, function.lower())(x.astype(float))
    )
    np.testing.assert_allclose(
        checks.build(b, target).load().run({"x": x})["y"], exact, rtol=2e-6, atol=3e-7
    )
