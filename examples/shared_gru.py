"""One GRU over a table of ten inputs, with its code and weights once. It needs TensorFlow."""

import tempfile

import keras
import numpy as np

import tinsmith


def main():
    keras.utils.set_random_seed(0)
    x = keras.Input((5, 4), batch_size=1, name="x")
    gru = keras.Model(x, keras.layers.GRU(3, name="gru")(x))
    with tempfile.TemporaryDirectory() as folder:
        gru.save(f"{folder}/gru.keras")
        single = tinsmith.load(f"{folder}/gru.keras")
    table = tinsmith.map_table(single, 10)

    sequences = np.random.default_rng(0).standard_normal((10, 1, 5, 4), np.float32)
    with tinsmith.compile(table).load() as model:
        result = model.run({f"x{n}": sequence for n, sequence in enumerate(sequences)})["gru"]
    np.testing.assert_allclose(result, np.concatenate([gru(s) for s in sequences]), atol=1e-5)
    print(f"The result is {result.shape}, and equals TensorFlow's.")
    one, ten = (tinsmith.compile(g, "cortex-m4").report.flash_bytes for g in (single, table))
    print(f"Estimated flash on a Cortex-M4: {one:,} bytes for one call, {ten:,} for ten.")


if __name__ == "__main__":
    main()
