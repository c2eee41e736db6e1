"""Scales that are simple fractions, so that many results lie a hair from a tie.

Which way those round shows whether a multiplier was derived in the reference's own precision.
Random scales show that in about one value of a million.
"""

import numpy as np
import pytest

from support import checks, needs
from support.builder import QUANTIZED, Builder
from support.operator_cases import CASES, types_of
from tinsmith.verification.cases import Case

pytestmark = needs.micro
FRACTIONS = (1 / 3, 1 / 5, 1 / 7, 1 / 9, 1 / 15, 1 / 21, 1 / 25, 3 / 5, 3 / 7, 5 / 3)
KINDS = """
    ABS ADD ADD_N BATCH_MATMUL CONCATENATION CONV_2D CUMSUM DEPTHWISE_CONV_2D DIV ELU EQUAL EXP
    FULLY_CONNECTED HARD_SWISH LEAKY_RELU LESS LOG LOGISTIC MEAN MUL PRELU QUANTIZE RELU RELU6
    RELU_0_TO_1 RELU_N1_TO_1 RSQRT SOFTMAX SQRT SQUARED_DIFFERENCE SUB SUM SVDF TANH TRANSPOSE_CONV
    UNIDIRECTIONAL_SEQUENCE_LSTM
"""


class NearTies(Builder):
    def scales(self, about, count=None):
        fractions = self.random.choice(FRACTIONS, count)
        return np.float32(fractions * 2 ** np.round(np.log2(about / fractions)))


@pytest.mark.parametrize("kind", KINDS.split())
def test_results_near_a_tie(kind):
    b, repeats = NearTies(), 100 if kind == "BATCH_MATMUL" else 24
    for dtype in [name for name in types_of(kind) if name in QUANTIZED] * repeats:
        CASES[kind](b, kind, dtype)
    checks.assert_matches(checks.build(b), count=8, flags=["-O0"])


@pytest.mark.parametrize(
    ("kind", "options"),
    [("GELU", {"approximate": True}), ("GELU", {"approximate": False}), ("EXP", {}), ("LOG", {})],
)
def test_each_entry_of_an_int16_table(kind, options):
    """An entry rounds a float to 16 bits, so it is often near a tie whatever the scales."""
    b, points = Builder(1), np.arange(-(2**15), 2**15, 64, np.int16)
    for n in range(40):
        x = b.input(
            points.shape, "int16", **b.quantization("int16", b.pick(1, 4, 10)), name=f"x{n}"
        )
        b.op(kind, [x], **b.quantization("int16", b.pick(1, 4, 10)), **options)
    case = Case("points", {f"x{n}": points for n in range(40)})
    checks.assert_matches(checks.build(b), [case], flags=["-O0"])


@pytest.mark.parametrize(("dtype", "zero"), [("int8", 0), ("uint8", 128)])
def test_hard_swish_whose_16_bit_multiplier_is_near_a_tie(dtype, zero):
    b, values = Builder(), np.arange(256).astype(dtype)
    sources, outputs = np.float32(b.random.uniform(0.01, 0.1, (2, 40_000)))
    multipliers = np.frexp(np.float64(sources) / outputs)[0] * 2**15
    nearest = np.argsort(np.abs(multipliers % 1 - 0.5))[:100]
    for n in nearest:
        x = b.input(values.shape, dtype, scale=float(sources[n]), zero=zero, name=f"x{n}")
        b.op("HARD_SWISH", [x], scale=float(outputs[n]), zero=zero - 100)
    case = Case("all", {f"x{n}": values for n in nearest})
    checks.assert_matches(checks.build(b), [case], flags=["-O0"])
