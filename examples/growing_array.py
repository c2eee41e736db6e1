"""A TensorArray that grows with the data, in static memory. It needs TensorFlow."""

import tempfile

import numpy as np
import tensorflow as tf

import tinsmith


class Halving(tf.Module):
    @tf.function(input_signature=[tf.TensorSpec([2], tf.float32, name="x")])
    def __call__(self, x):
        rows = tf.TensorArray(tf.float32, size=0, dynamic_size=True, element_shape=[2])
        while tf.reduce_max(x) > 1:
            rows = rows.write(rows.size(), x)
            x = x / 2
        return {"rows": rows.stack()}


def main():
    halving = Halving()
    with tempfile.TemporaryDirectory() as folder:
        tf.saved_model.save(halving, folder)
        build = tinsmith.compile(folder, max_items=8)
    print(build)
    with build.load() as model:
        for x in np.float32([[8, 3], [0.5, 1], [100, 1]]):
            rows = model.run({"x": x})["rows"]
            np.testing.assert_array_equal(rows, halving(x)["rows"])
            print(f"{x} gives {len(rows)} rows, as in TensorFlow")
        try:
            model.run({"x": np.float32([1e6, 0])})
        except tinsmith.Error as error:
            print(f"A million would need 20 rows, so {error}")


if __name__ == "__main__":
    main()
