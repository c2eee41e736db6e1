"""Loops, branches, lists and lengths that vary at run time."""

import numpy as np
import pytest

import tinsmith
from support import checks, layers, needs
from support.builder import Builder
from support.loops import counted_loop
from tinsmith.verification import Case, read_expected


def swapping_loop():
    b = Builder()
    first, second, turns = (
        b.input((4,), name="a"),
        b.input((4,), name="b"),
        b.input((), "int32", name="n"),
    )
    x, y = counted_loop(b, turns, [first, second], lambda body, x, y: (y, x))
    b.outputs(b.op("SUB", [x, first], name="moved"), b.op("NEG", [y], name="negated"))
    return b


@needs.targets("portable", "host", "cortex-m0plus", "cortex-m4")
def test_a_loop_that_swaps_tensors_keeps_the_one_that_is_read_later(target):
    first, second = np.float32([1, 2, 3, 4]), np.float32([50, 60, 70, 80])
    with checks.load(checks.build(swapping_loop(), target)) as model:
        for turns in (0, 1, 2, 3):
            outputs = model.run({"a": first, "b": second, "n": turns})
            x, y = (second, first) if turns % 2 else (first, second)
            np.testing.assert_array_equal(outputs["moved"], x - first)
            np.testing.assert_array_equal(outputs["negated"], -y)


def test_max_iterations_stops_a_loop_and_leaves_the_model_usable():
    inputs = {"a": np.ones(4, np.float32), "b": np.zeros(4, np.float32)}
    with checks.load(checks.build(swapping_loop(), max_iterations=3)) as model:
        with pytest.raises(tinsmith.Error, match="--max-iterations"):
            model.run({**inputs, "n": 4})
        assert model.run({**inputs, "n": 3})["moved"].tolist() == [-1] * 4


@needs.sanitizers
@pytest.mark.parametrize("kind", ["GATHER", "GATHER_ND", "SCATTER_ND", "EMBEDDING_LOOKUP"])
def test_an_index_out_of_range_is_a_status(kind):
    b = Builder()
    table, indices = (
        b.constant(np.arange(4), "float32"),
        b.input((4, 1) if "ND" in kind else (4,), "int32", name="i"),
    )
    inputs = {
        "SCATTER_ND": [indices, table, b.constant([4])],
        "EMBEDDING_LOOKUP": [indices, b.constant(np.arange(4)[:, None], "float32")],
    }
    b.op(kind, inputs.get(kind, [table, indices]), table, name="y")
    with checks.load(checks.build(b), sanitize=checks.SANITIZERS) as model:
        for index in (4, -5, 2**31 - 1, -(2**31)):
            with pytest.raises(tinsmith.Error, match="out of range"):
                model.run({"i": np.full(indices.shape, index, np.int32)})
        assert model.run({"i": np.int32([3, 2, 1, 0]).reshape(indices.shape)})[
            "y"
        ].ravel().tolist() == [3, 2, 1, 0]


def open_sequence(dtype):
    b = Builder()
    x = b.input((1, 1, 1, 4), dtype, name="x", signature=(-1, 1, -1, 4))
    x = layers.depthwise(b, layers.conv(b, x, 8, (1, 3)), taps=(1, 3))
    layers.softmax(b, layers.dense(b, x, 3, keep=True), name="y")
    return b


@needs.micro
@needs.targets("portable", "host", "cortex-m4")
@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_batch_and_length_vary_up_to_their_maximum(target, dtype):
    b = open_sequence(dtype)
    built = checks.build(b, target, max_shapes={"x": (3, 1, 9, 4)})
    shapes = [(3, 1, 9, 4), (1, 1, 1, 4), (2, 1, 5, 4)]
    checks.assert_matches(
        built, [Case(str(shape), {"x": b.values(shape, dtype).astype(dtype)}) for shape in shapes]
    )
    with built.load() as model, pytest.raises(tinsmith.Error, match="--max-shape"):
        model.run({"x": np.zeros((4, 1, 9, 4), dtype)})


def test_shape_fixes_open_axes():
    built = checks.build(open_sequence("float32"), shapes={"x": (2, 1, 7, 4)})
    assert built.interface.entry_points[0].outputs[0].shape == (2, 1, 7, 3)
    checks.assert_matches(built)


@needs.package("tensorflow")
@pytest.mark.parametrize(
    "seeds", [range(10), pytest.param(range(10, 80), marks=needs.sweep)], ids=str
)
def test_random_programs_equal_tensorflow(tmp_path, seeds):
    checks.python(
        "-P", needs.ROOT / "tests/support/random_programs.py", tmp_path, seeds.start, seeds.stop
    )
    for seed in seeds:
        built = tinsmith.compile(tmp_path / f"{seed}.tflite", max_items=4)
        checks.assert_matches(built, read_expected(tmp_path / f"{seed}.npz", built.interface))


def dense_model():
    b = Builder()
    layers.dense(b, b.input((1, 4), name="x"), 3, name="y", keep=True)
    return b.build()


@pytest.mark.parametrize(
    ("join", "shapes"),
    [
        ("concat", {"y": (4, 3)}),
        ("stack", {"y": (4, 1, 3)}),
        (None, {f"y{n}": (1, 3) for n in range(4)}),
    ],
)
def test_map_table_applies_one_model_to_each_input(join, shapes):
    built = tinsmith.compile(tinsmith.map_table(dense_model(), 4, join))
    inputs = checks.random_inputs(built)
    outputs, single = built.load().run(inputs), checks.build(dense_model()).load()
    assert {name: y.shape for name, y in outputs.items()} == shapes
    expected = [single.run({"x": inputs[f"x{n}"]})["y"] for n in range(4)]
    np.testing.assert_allclose(np.ravel([*outputs.values()]), np.ravel(expected), atol=1e-6)
    checks.assert_matches(built)


def test_map_table_names_the_element_that_does_not_fit():
    with pytest.raises(tinsmith.Error, match=r"element 2.*1x5"):
        tinsmith.map_table(dense_model(), 3, shapes={"x2": (1, 5)})


def appending(turns):
    """In each turn of two nested loops, one item goes after the last."""
    b = Builder()
    shape, x = b.constant([2]), b.input((2,), name="x")

    def append(body, rows, x):
        size = body.op("TensorListLength", [rows], shape=(), dtype="int32")
        return body.op("TensorListSetItem", [rows, size, x]), body.op("NEG", [x])

    rows = b.op("TensorListReserve", [shape, b.constant(0)], shape=(), dtype="variant")
    rows, _ = counted_loop(
        b,
        turns(b),
        [rows, x],
        lambda body, *given: counted_loop(body, body.constant(5), given, append),
    )
    b.outputs(b.op("TensorListStack", [rows, shape], x, shape=(1, 2), name="y"))
    return b


def test_loop_bounds_give_the_capacity_of_a_list_that_is_appended_to():
    built = checks.build(appending(lambda b: b.constant(6)))
    assert built.interface.entry_points[0].outputs[0].shape == (30, 2)
    assert checks.load(built).run({"x": [1, 2]})["y"].tolist() == [[1, 2], [-1, -2]] * 15


def test_appending_without_a_bound_asks_for_one():
    model = appending(lambda b: b.input((), "int32", name="n"))
    with pytest.raises(tinsmith.Error, match="--max-items"):
        checks.build(model)
    with checks.load(checks.build(model, max_items=40)) as loaded:
        assert len(loaded.run({"x": [1, 2], "n": 8})["y"]) == 40
        with pytest.raises(tinsmith.Error, match="--max-items"):
            loaded.run({"x": [1, 2], "n": 9})


def test_a_list_is_split_into_items_that_differ_in_length():
    b = Builder()
    x, shape = b.input((5, 2), name="x"), b.constant([-1, 2])
    parts = b.op(
        "TensorListSplit", [x, shape, b.constant([2, 3], "int64")], shape=(), dtype="variant"
    )
    b.op("TensorListGetItem", [parts, b.input((), "int32", name="i"), shape], x, name="y")
    rows, model = np.arange(10, dtype=np.float32).reshape(5, 2), checks.load(checks.build(b))
    np.testing.assert_equal(
        [model.run({"x": rows, "i": i})["y"] for i in (0, 1)], np.split(rows, [2])
    )
