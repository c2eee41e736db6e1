"""A style-transfer network with seeded weights, as a TF1 checkpoint.

python network.py FOLDER HEIGHT WIDTH            writes FOLDER/style.ckpt
python network.py FOLDER HEIGHT WIDTH float32    runs it on FOLDER/input.png, into float32.npy
python network.py FOLDER HEIGHT WIDTH float64    the same in double precision, into float64.npy
"""

import sys
import time
from pathlib import Path

import numpy as np
import tensorflow.compat.v1 as tf
from PIL import Image

RANDOM = np.random.default_rng(0)


def variable(shape, mean, spread, dtype):
    return tf.cast(tf.Variable(RANDOM.normal(mean, spread, shape).astype(np.float32)), dtype)


def instance_norm(x):
    mean, variance = tf.nn.moments(x, [1, 2], keep_dims=True)
    channels = [x.shape[3]]
    normal = (x - mean) / (variance + 1e-3) ** 0.5
    return variable(channels, 1, 0.1, x.dtype) * normal + variable(channels, 0, 0.1, x.dtype)


def convolution(x, channels, size, stride):
    weights = variable([size, size, x.shape[3], channels], 0, 0.1, x.dtype)
    return instance_norm(tf.nn.conv2d(x, weights, stride, "SAME"))


def upsampling(x, channels):
    shape = [1, 2 * x.shape[1], 2 * x.shape[2], channels]
    weights = variable([3, 3, channels, x.shape[3]], 0, 0.1, x.dtype)
    return instance_norm(tf.nn.conv2d_transpose(x, weights, shape, [1, 2, 2, 1]))


def network(height, width, dtype):
    x = tf.placeholder(dtype, [1, height, width, 3], name="img_placeholder") / 255
    for channels, size, stride in ((32, 9, 1), (64, 3, 2), (128, 3, 2)):
        x = tf.nn.relu(convolution(x, channels, size, stride))
    for _ in range(5):
        x = x + convolution(tf.nn.relu(convolution(x, 128, 3, 1)), 128, 3, 1)
    for channels in (64, 32):
        x = tf.nn.relu(upsampling(x, channels))
    tf.add(tf.tanh(convolution(x, 3, 9, 1)) * 150, 127.5, name="preds")


def main(folder, height, width, task="save"):
    tf.disable_eager_execution()
    network(int(height), int(width), "float32" if task == "save" else task)
    one_thread = tf.ConfigProto(intra_op_parallelism_threads=1, inter_op_parallelism_threads=1)
    with tf.Session(config=one_thread) as session:
        if task == "save":
            session.run(tf.global_variables_initializer())
            tf.train.Saver().save(session, f"{folder}/style.ckpt")
            return
        tf.train.Saver().restore(session, f"{folder}/style.ckpt")
        image = np.float32(Image.open(Path(folder, "input.png")))[None]
        for _ in range(2):
            start = time.perf_counter()
            result = session.run("preds:0", {"img_placeholder:0": image})
        print(f"{time.perf_counter() - start:.2f}")
        np.save(Path(folder, f"{task}.npy"), result)


if __name__ == "__main__":
    main(*sys.argv[1:])
