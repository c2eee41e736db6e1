"""The assembly that is written for integer formulas, whatever it costs, against the reference."""

import numpy as np
import pytest

from support import checks, layers, needs
from support.builder import NONE, RELU, RELU6, Builder
from support.operator_cases import CASES
from tinsmith.verification.cases import Case

pytestmark = needs.micro
TARGETS = needs.targets("cortex-m4", slow=("cortex-m33", "cortex-m55"))
EVERY_INT16 = np.arange(-(2**15), 2**15, dtype=np.int16)


@TARGETS
@pytest.mark.parametrize("kind", ["LOGISTIC", "TANH"])
def test_sigmoids_on_every_int16(kind, target):
    """The scales end inside the table, at its edge, and far past it."""
    b, scales = Builder(), (2**-12, 2**-11, 3.1e-5, 3.24e-4, 1.7e-3, 0.2)
    for n, scale in enumerate(scales):
        b.op(kind, [b.input((2**16,), "int16", scale=scale, name=f"x{n}")], scale=2**-15)
    case = Case("all", {f"x{n}": EVERY_INT16 for n in range(len(scales))})
    assert all("dsp_map" in step for step in checks.kernels_by_step(b, target, [case]))


@TARGETS
def test_rescaling_every_int16_until_32_bits_are_too_few(target):
    b = Builder()
    ratios = (2**-24, 3e-4, 2**-8, 0.3, 0.5, 0.77, 1.5, 2.0, 700.0, 30_000.0, 70_000.0)
    x = b.input((2**16,), "int16", scale=1.0, name="x")
    for ratio in ratios:
        dtype, zero = ("int8", -7) if ratio < 0.01 else ("int16", 0)
        b.op("QUANTIZE", [x], dtype=dtype, scale=1 / ratio, zero=zero)
    steps = checks.kernels_by_step(b, target, [Case("all", {"x": EVERY_INT16})])
    assert ["dsp_map" in step for step in steps] == [ratio < 2**15 for ratio in ratios]


@TARGETS
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int32"])
def test_arithmetic_with_each_kind_of_broadcast(dtype, target):
    b = Builder()
    for kind in ("ADD", "SUB", "MUL"):
        for first, second in (((3, 19), (3, 19)), ((3, 16), (3, 1)), ((1,), (21,)), ((2, 9), (9,))):
            options = {"pot_scale_int16": False} if kind != "MUL" else {}
            options["fused_activation_function"] = b.pick(NONE, RELU, RELU6)
            layers.add(b, b.input(first, dtype), b.input(second, dtype), kind, **options)
    steps = checks.kernels_by_step(b, target)
    assert target == "cortex-m55" or [step for step in steps if step == {"portable_map"}] == []


@TARGETS
@pytest.mark.parametrize(
    ("kind", "dtypes"),
    [
        ("CAST", "int8 uint8 int16 int32 int64"),
        ("QUANTIZE", "int8 uint8 int16 int32"),
        ("MAXIMUM", "int8 uint8 int16 int32"),
        ("MINIMUM", "int8 uint8 int16 int32"),
        ("PRELU", "int8 uint8 int16"),
        ("RELU", "int16"),
        ("RELU6", "int16"),
        ("SQUARED_DIFFERENCE", "int8 int16 int32"),
        ("EXP", "int8 int16"),
        ("GELU", "int16"),
        ("HARD_SWISH", "int8 uint8"),
        ("UNIDIRECTIONAL_SEQUENCE_LSTM", "int8 int16"),
    ],
)
def test_other_operators(kind, dtypes, target):
    b = Builder(3)
    for dtype in dtypes.split() * 3:
        CASES[kind](b, kind, dtype)
    steps = checks.kernels_by_step(b, target)
    assert target == "cortex-m55" or any("dsp_map" in step for step in steps)
