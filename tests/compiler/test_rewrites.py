"""Each rewrite does its work, and keeps the results."""

import numpy as np
import pytest

from support import checks, layers, needs
from support.builder import RELU, VALID, Builder

pytestmark = needs.micro


def kinds(b, target="portable"):
    built = checks.build(b, target)
    checks.assert_matches(built, inner=True)
    return [step.kind for step in built.report.steps]


def test_shape_arithmetic_folds_and_reshapes_are_free():
    b = Builder()
    x = b.input((1, 4, 6), signature=(-1, 4, 6))
    batch = b.op(
        "SLICE", [b.op("SHAPE", [x], dtype="int32", out_type=2), b.constant([0]), b.constant([1])]
    )
    flat = b.op("RESHAPE", [x, b.op("CONCATENATION", [batch, b.constant([-1])])], shape=(1, 24))
    layers.dense(b, flat, 3)
    assert kinds(b) == ["FULLY_CONNECTED"]


@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_padding_joins_the_convolution(dtype):
    b = Builder()
    padded = b.op(
        "PAD", [b.input((1, 5, 5, 3), dtype), b.constant([[0, 0], [1, 2], [0, 1], [0, 0]])]
    )
    layers.conv(b, padded, 4, stride=(2, 2), padding=VALID)
    assert kinds(b) == ["CONV_2D"]


def test_leading_slices_and_joins_are_free():
    b = Builder()
    x = b.input((4, 16))
    halves = b.operator(
        "SPLIT", [b.constant(0), x], [b.tensor((2, 16), "float32") for _ in "ab"], num_splits=2
    )
    b.op("CONCATENATION", [layers.dense(b, half, 8) for half in halves], axis=0)
    assert kinds(b) == ["FULLY_CONNECTED"] * 2


def test_transposes_around_an_activation_cancel():
    b = Builder()
    x = b.op(
        "TRANSPOSE",
        [layers.conv(b, b.input((1, 4, 5, 3)), 6), b.constant([0, 3, 1, 2])],
        shape=(1, 6, 4, 5),
    )
    x = b.op("TRANSPOSE", [b.op("TANH", [x]), b.constant([0, 2, 3, 1])], shape=(1, 4, 5, 6))
    layers.conv(b, x, 2)
    assert "TRANSPOSE" not in kinds(b)


def test_space_to_batch_becomes_dilation():
    b = Builder()
    blocks = b.constant([2, 2])
    x = b.op(
        "SPACE_TO_BATCH_ND", [b.input((1, 6, 6, 3), "int8"), blocks, b.constant([[2, 2], [2, 2]])]
    )
    b.op(
        "BATCH_TO_SPACE_ND",
        [layers.conv(b, x, 4, padding=VALID), blocks, b.constant([[0, 0], [0, 0]])],
    )
    assert kinds(b) == ["CONV_2D"]


def test_constant_channels_are_removed():
    b = Builder()
    x = layers.conv(b, b.input((1, 6, 6, 8), "int8"), 32, (1, 1), activation=RELU)
    layers.conv(b, x, 8, (1, 1))
    whole = checks.build(b, "cortex-m4").report.macs
    weights = b.model.buffers[1]
    weights.data = np.where(np.arange(weights.data.size) < 16 * 8, 0, weights.data).astype(np.uint8)
    assert checks.build(b, "cortex-m4").report.macs <= whole / 2
    kinds(b, "cortex-m4")


def test_equal_constants_are_stored_once():
    b = Builder()
    values = b.values((32, 64), "float32")
    for rows in (1, 1, 1):
        b.op("FULLY_CONNECTED", [b.input((rows, 64)), b.constant(values, "float32"), None])
    assert checks.build(b, "cortex-m4").report.constant_bytes < 1.2 * 32 * 64 * 4


@pytest.mark.parametrize("target", ["portable", "host"])
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_a_gate_on_its_own_input_is_one_table(dtype, target):
    b = Builder()
    x = b.input((1, 2000), dtype, **b.quantization(dtype, 6))
    gate = b.op("LOGISTIC", [x], scale=1 / 256, zero=-128 * (dtype == "int8"))
    layers.add(b, x, gate, "MUL")
    assert kinds(b, target) == ["LOGISTIC+MUL"]
