"""python random_programs.py FOLDER FIRST LAST: random loops, branches and lists in TensorFlow.

Each seed gives a .tflite file, and TensorFlow's own results beside it.
"""

import random
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

WIDTH = 3


def block(rng, depth):
    """A function from (a, b, n) to (a, b): two vectors, and a count that comes from the data."""
    kinds = [arithmetic, swap] + [loop, choice, collect, walk] * 2 * (depth > 0)
    parts = [rng.choice(kinds)(rng, depth - 1) for _ in range(rng.randint(1, 2))]

    def run(a, b, n):
        for part in parts:
            a, b = part(a, b, n)
        return a, b

    return run


def arithmetic(rng, depth):
    matrix = np.float32([[rng.uniform(-0.6, 0.6) for _ in range(WIDTH)] for _ in range(WIDTH)])
    return rng.choice(
        [
            lambda a, b, n: (tf.tanh(tf.linalg.matvec(matrix, a) + b), b),
            lambda a, b, n: (a, 0.5 * b - matrix[0] * a),
            lambda a, b, n: (tf.reverse(b, [0]), tf.maximum(a, b)),
        ]
    )


def swap(rng, depth):
    return lambda a, b, n: (b, a)


def loop(rng, depth):
    body, turns = block(rng, depth), rng.choice([None, None, 0, 2, 3])

    def run(a, b, n):
        limit = n if turns is None else turns
        _, c, d = tf.while_loop(
            lambda i, *_: i < limit, lambda i, c, d: (i + 1, *body(c, d, n)), (0, a, b)
        )
        return c, d + 0.25 * a

    return run


def choice(rng, depth):
    then, otherwise, bar = block(rng, depth), block(rng, depth), rng.uniform(-1, 1)
    return lambda a, b, n: tf.cond(
        tf.reduce_sum(a) > bar, lambda: then(a, b, n), lambda: otherwise(a, b, n)
    )


def collect(rng, depth):
    body, grows, reading = block(rng, depth), rng.random() < 0.5, rng.randrange(3)

    def run(a, b, n):
        def turn(i, rows, c, d):
            c, d = body(c, d, n)
            return i + 1, rows.write(rows.size() if grows and reading else i, c), c, d

        rows = tf.TensorArray(
            tf.float32, 0 if grows else n + 1, dynamic_size=grows, element_shape=[WIDTH]
        )
        _, rows, _, d = tf.while_loop(lambda i, *_: i <= n, turn, (0, rows, a, b))
        if reading == 0:
            return tf.reduce_mean(rows.stack(), 0), d
        return (rows.read(n // 2) if reading == 1 else tf.reduce_max(rows.gather([n, 0]), 0)), d

    return run


def walk(rng, depth):
    body = block(rng, depth)

    def run(a, b, n):
        rows = tf.TensorArray(tf.float32, 4, element_shape=[WIDTH]).unstack(
            tf.stack([a, b, a - b, -a])
        )
        return tf.while_loop(
            lambda i, *_: i < n, lambda i, c, d: (i + 1, *body(rows.read(i) + c, d, n)), (0, a, b)
        )[1:]

    return run


def write(folder, seed):
    program = block(random.Random(seed), 3)
    specs = [
        tf.TensorSpec([WIDTH], name="a"),
        tf.TensorSpec([WIDTH], name="b"),
        tf.TensorSpec([], tf.int32, name="n"),
    ]
    module = tf.Module()
    module.run = tf.function(
        lambda a, b, n: {"y": tf.stack(program(a, b, n))}, specs, autograph=False
    )
    converter = tf.lite.TFLiteConverter.from_concrete_functions(
        [module.run.get_concrete_function()], module
    )
    converter.target_spec.supported_ops = [
        tf.lite.OpsSet.TFLITE_BUILTINS,
        tf.lite.OpsSet.SELECT_TF_OPS,
    ]
    converter._experimental_lower_tensor_list_ops = False
    (folder / f"{seed}.tflite").write_bytes(converter.convert())
    arrays, rng = {}, np.random.default_rng(seed)
    for n in range(4):
        inputs = {
            "a": rng.standard_normal(WIDTH, np.float32),
            "b": rng.standard_normal(WIDTH, np.float32),
            "n": np.int32(n),
        }
        arrays |= {f"case{n}/in/{name}": value for name, value in inputs.items()}
        arrays[f"case{n}/out/y"] = module.run(**inputs)["y"].numpy()
    np.savez(folder / f"{seed}.npz", **arrays)


if __name__ == "__main__":
    for number in range(int(sys.argv[2]), int(sys.argv[3])):
        write(Path(sys.argv[1]), number)
