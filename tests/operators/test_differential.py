"""Each operator, over its types and options, against TFLite Micro and LiteRT."""

import re
import zlib

import pytest

from support import checks, needs
from support.builder import Builder
from support.operator_cases import CASES
from tinsmith_codegen.ops.declaration import ANY, builtin_declarations

pytestmark = needs.micro
COMMON_TYPES = ("float32", "int8", "uint8", "int16", "int32", "int64", "bool")
NO_RUNTIME_TAKES = {
    "ARG_MAX ARG_MIN": "int16 int64",
    "CAST": "uint64",
    "DEQUANTIZE": "int32",
    "DEPTH_TO_SPACE SPACE_TO_DEPTH": "int16 bool",
    "DIV FLOOR_DIV UNPACK": "int64",
    "GREATER GREATER_EQUAL LESS LESS_EQUAL PACK SPLIT SPLIT_V": "bool",
    "ONE_HOT RELU_0_TO_1 RELU_N1_TO_1 SCATTER_ND WHERE": "int16",
    "REVERSE_SEQUENCE": "int8 bool",
    "SELECT SELECT_V2": "string",
    "TFLite_Detection_PostProcess": "int8",
    "ZEROS_LIKE": "uint8 int16 bool",
}
"""Types that Tinsmith takes, but for which there is no reference."""
TESTED_ELSEWHERE = (
    r"(Flex)?(Empty)?Tensor(Array|List).*|Signal.*|.*VARIABLE|VAR_HANDLE|CALL_ONCE|IF|WHILE|"
    "STABLEHLO_COMPOSITE|DENSIFY|FlexIdentity|Convolution2DTransposeBias"
)
"""By the public models, the scenarios, and the tests of control flow and of signals."""


def types_of(kind):
    declared = builtin_declarations()[kind].types
    names = COMMON_TYPES if declared is ANY else map(str, declared)
    unchecked = next(
        (types for kinds, types in NO_RUNTIME_TAKES.items() if kind in kinds.split()), ""
    )
    return [name for name in names if name not in unchecked.split()]


def model_of(kind, repeats):
    builder = Builder(zlib.crc32(kind.encode()) + repeats)
    types = types_of(kind)
    for dtype in types:
        for _ in range(max(repeats, 3 * repeats // len(types))):
            CASES[kind](builder, kind, dtype)
    return builder


def test_each_operator_has_cases():
    public = [kind for kind, declared in builtin_declarations().items() if not declared.is_internal]
    assert [k for k in public if k not in CASES and not re.fullmatch(TESTED_ELSEWHERE, k)] == []


@needs.sanitizers
@pytest.mark.parametrize("kind", sorted(CASES))
def test_portable_code_under_sanitizers(kind):
    checks.assert_matches(
        checks.build(model_of(kind, 2)), sanitize=checks.SANITIZERS, flags=["-O0"]
    )


@needs.targets(
    "host",
    "cortex-m4",
    slow=("cortex-m0plus", "cortex-m55", "cortex-a72", "cortex-a7", "x86-64-v3"),
)
@pytest.mark.parametrize("kind", sorted(CASES))
def test_on_a_target(kind, target):
    checks.assert_matches(checks.build(model_of(kind, 1), target))


@needs.sweep
@needs.targets("host", "cortex-m4")
@pytest.mark.parametrize("kind", sorted(CASES))
def test_many_instances(kind, target):
    checks.assert_matches(checks.build(model_of(kind, 6), target))
