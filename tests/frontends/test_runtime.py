"""Loaded models: threads, memory over time, the cache and wrong arguments."""

import gc
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tinsmith
from support import checks, layers, needs
from support.builder import Builder

linux = pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="needs Linux's /proc")


def wide_model(dtype="int8"):
    b = Builder()
    layers.depthwise(
        b, layers.conv(b, layers.conv(b, b.input((1, 61, 64, 16), dtype), 48), 32, stride=(2, 2))
    )
    return b.build()


def resident_bytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_results_are_the_same_for_any_number_of_threads(dtype):
    builds = [tinsmith.compile(wide_model(dtype), threads=count) for count in (1, 2, 5)]
    inputs = checks.random_inputs(builds[0])
    one, *others = (checks.load(built).run(inputs) for built in builds)
    np.testing.assert_equal(others, [one, one])


@needs.sanitizers
@needs.micro
def test_threads_under_thread_sanitizer():
    checks.assert_matches(tinsmith.compile(wide_model(), threads=3), sanitize="thread", count=1)


@linux
def test_closing_ends_the_workers():
    built = tinsmith.compile(wide_model(), threads=4)
    with built.load() as model:
        during = len(list(Path("/proc/self/task").iterdir()))
    assert len(list(Path("/proc/self/task").iterdir())) <= during - 3
    with pytest.raises(tinsmith.Error, match="closed"):
        model.run(checks.random_inputs(built))


def test_two_instances_on_two_threads_give_the_results_of_one():
    b = Builder()
    layers.lstm(b, b.input((1, 20, 16)), 32)
    built = checks.build(b, "host")
    sequence = [checks.random_inputs(built, seed) for seed in range(200)]

    def play(_):
        with built.load() as model:
            return [model.run(inputs) for inputs in sequence]

    with ThreadPoolExecutor(2) as pool:
        np.testing.assert_equal(list(pool.map(play, "ab")), [play(None)] * 2)


@linux
def test_memory_does_not_grow():
    built = checks.build(layers.small_cnn(Builder()), "host")
    inputs, model = checks.random_inputs(built), built.load()

    def work(calls, loads):
        for _ in range(calls):
            model.run(inputs)
        for _ in range(loads):
            built.load().close()
        return resident_bytes()

    settled = work(1000, 50)
    assert work(100_000, 1000) - settled < 2**20


def test_the_cache_is_shared_by_processes_and_heals(tmp_path):
    model = layers.small_cnn(Builder(), "float32").save(tmp_path / "m.tflite")
    environment = {**os.environ, "TINSMITH_CACHE": str(tmp_path / "cache")}
    script = (
        f"import numpy, tinsmith; print(tinsmith.compile({str(model)!r}, "
        f"'portable').load().run({{'image': numpy.ones((1, 12, 12, 3), 'f')}}))"
    )
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: checks.python("-c", script, env=environment), "ab")
    files = [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]
    assert files
    for path in files:
        path.write_bytes(path.read_bytes()[:500])
    assert first == second == checks.python("-c", script, env=environment)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"imgae": 0}, "'image'"),
        ({}, "missing"),
        ([0], "dict"),
        ({"image": np.zeros((1, 12, 12, 3), np.float32)}, "Quantise"),
        ({"image": np.zeros((12, 12, 3), np.int8)}, "shape"),
    ],
)
def test_wrong_inputs_are_explained(inputs, message):
    with pytest.raises(tinsmith.Error, match=message):
        checks.build(layers.small_cnn(Builder())).load().run(inputs)
