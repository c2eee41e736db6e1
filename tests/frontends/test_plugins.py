"""Custom operators."""

import os

import numpy as np
import pytest

import tinsmith
from support import checks, needs
from support.builder import Builder

EXAMPLES = needs.ROOT / "examples/plugins"
HEAD = "import numpy as np\nimport tinsmith\nclass Twice(tinsmith.Declaration, kind='Twice'):\n"
SHAPES = "    def shapes(self, op, scope): return [op.input(0).shape]\n"
REFERENCE = "    def evaluate(self, op, x): return [2 * x]\n"


def kernel(factor=2, **more):
    return (
        "    def lower(self, op): yield tinsmith.c_kernel(op, 'for (int i = 0; i < 6; "
        f"i++) output0[i] = {factor} * input0[i];', **{more})\n"
    )


@pytest.fixture
def model(tmp_path):
    b = Builder()
    b.operator(
        "Twice",
        [b.input((2, 3), name="x")],
        [y := b.tensor((2, 3), "float32", name="y")],
        gain=1.5,
        mode="both",
    )
    b.graph.tensors[y.index].shapeSignature = None
    return b.save(tmp_path / "m.tflite")


def plugin(model, *parts):
    (path := model.with_name("twice.py")).write_text(HEAD + "".join(parts))
    return path


def test_the_error_for_an_unknown_operator_leads_to_a_starter_plugin(model, tmp_path):
    message = checks.cli("compile", model, status=2).stderr
    assert all(
        part in message
        for part in ("float32 2x3", "gain=1.5", "tinsmith plugin MODEL --operator Twice")
    )
    checks.cli("plugin", model, "--operator", "Twice", "-o", tmp_path / "p.py")
    assert checks.cli_json("inspect", model, "--plugin", tmp_path / "p.py")["supported"]
    assert (
        "exists already"
        in checks.cli(
            "plugin", model, "--operator", "Twice", "-o", tmp_path / "p.py", status=2
        ).stderr
    )


def test_verify_compares_a_kernel_with_its_numpy_reference(model):
    checks.cli("verify", model, "--plugin", plugin(model, SHAPES, REFERENCE, kernel()))
    verdict = checks.cli_json(
        "verify", model, "--plugin", plugin(model, SHAPES, REFERENCE, kernel(3)), status=1
    )
    assert verdict["differences"][0]["layer"] == "y"


def test_a_version_for_a_feature_and_scratch(model):
    tuned = (
        "float *s = scratch; for (int i = 0; i < 6; i++) { s[i] = input0[i]; "
        "output0[i] = s[i] + s[i]; }"
    )
    built = tinsmith.compile(
        model,
        "cortex-m4",
        plugins=[
            plugin(model, SHAPES, REFERENCE, kernel(versions={"dsp": tuned}, scratch_bytes=24))
        ],
    )
    assert built.report.steps[0].kernel.endswith("dsp")
    checks.assert_matches(built)


def test_a_plugin_may_lower_to_existing_operators(model):
    expand = (
        "    def expand(self, op, scope): return [scope.apply('ADD', op.input(0), op.input(0))]\n"
    )
    checks.assert_matches(tinsmith.compile(model, plugins=[plugin(model, REFERENCE, expand)]))


@pytest.mark.parametrize(
    "rule",
    [
        "",
        "    def shapes(self, op, scope): return [(5,)]\n",
        "    def shapes(self, op, scope): return 1 / 0\n",
    ],
)
def test_a_missing_or_wrong_shape_rule_is_reported_as_that(model, rule):
    with pytest.raises(tinsmith.Error, match="shape rule"):
        tinsmith.compile(model, plugins=[plugin(model, rule, kernel())])


def test_a_plugin_that_fails_names_its_line(model):
    with pytest.raises(tinsmith.Error, match="line 4"):
        tinsmith.load(model, plugins=[plugin(model, "    x = missing\n")])


def test_an_entry_point_loads_a_plugin(model, tmp_path):
    plugin(model, SHAPES, REFERENCE, kernel())
    (info := tmp_path / "twice-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: twice\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[tinsmith.plugins]\ntwice = twice\n")
    assert "PASS" in checks.python(
        "-m", "tinsmith", "verify", model, env={**os.environ, "PYTHONPATH": str(tmp_path)}
    )


def test_a_plugin_replaces_a_builtin():
    b = Builder()
    updates = b.input((3,), name="u")
    b.op(
        "SCATTER_ND",
        [b.input((3, 1), "int32", name="i"), updates, b.constant([4])],
        updates,
        shape=(4,),
        name="y",
    )
    built = checks.build(b, plugins=[EXAMPLES / "scatter_nd.py"])
    checks.assert_matches(built)
    assert built.load().run({"i": np.int32([[2], [9], [2]]), "u": [1.0, 5.0, 2.0]})[
        "y"
    ].tolist() == [0, 0, 3, 0]


@pytest.mark.parametrize("name", ["cumprod.py", "scaled_clip.py", "scatter_nd.py"])
def test_the_examples_are_short(name):
    assert len((EXAMPLES / name).read_text().splitlines()) < 60
