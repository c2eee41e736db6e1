"""The assembly for copies, whatever it costs, against the reference."""

import numpy as np
import pytest

from support import checks, needs
from support.builder import Builder
from support.operator_cases import CASES

pytestmark = needs.micro
TARGETS = needs.targets("cortex-m4", slow=("cortex-m7", "cortex-m33", "cortex-m55"))


@TARGETS
@pytest.mark.parametrize("dtype", ["int8", "int16", "float32", "int64"])
def test_operators_that_move_data(dtype, target):
    b = Builder(2)
    kinds = "TRANSPOSE REVERSE_V2 TILE SLICE STRIDED_SLICE SPLIT_V PAD CONCATENATION PACK"
    for kind in 3 * kinds.split():
        CASES[kind](b, kind, dtype)
    assert {"dsp_copy", "dsp_join"} <= checks.kernels_that_match(b, target)


@TARGETS
def test_runs_of_each_length_at_odd_addresses(target):
    b = Builder()
    x = b.input((11, 203), "int8", scale=1.0)
    for length in (*range(1, 10), 31, 63, 64, 65, 71, 128, 200):
        for rows in (1, 10):
            begin, size = b.constant([1, length % 4]), b.constant([rows, length])
            b.op("SLICE", [x, begin, size], scale=1.0)
    assert {"dsp_copy", "dsp_move"} <= checks.kernels_that_match(b, target)


@TARGETS
@pytest.mark.parametrize("shape", [(9, 13), (9, 1023), (9, 1500), (1023, 9), (3, 5000)])
def test_strides_up_to_and_past_the_reach_of_an_instruction(shape, target):
    b = Builder()
    b.op("TRANSPOSE", [b.input(shape, "int8", scale=1.0), b.constant(np.int32([1, 0]))], scale=1.0)
    assert "dsp_copy" in checks.kernels_that_match(b, target)
