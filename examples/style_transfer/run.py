"""Builds the network, compiles it for Java, runs Stylize.java and compares it with TensorFlow.

It needs TensorFlow and a JDK, on Linux or macOS. The weights are seeded, not trained.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

HERE = Path(__file__).parent
MEGABYTE = 2**20 if sys.platform == "darwin" else 2**10


def measured(*command):
    """What it printed, and its peak memory in megabytes."""
    with subprocess.Popen([*map(str, command)], stdout=subprocess.PIPE, text=True) as process:
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command[0]} failed")
    return printed.strip(), usage.ru_maxrss // MEGABYTE


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", default="679x1024", help="height x width")
    parser.add_argument("--picture", help="by default, a fractal")
    parser.add_argument("--folder", type=Path, default=Path("build/style"))
    options = parser.parse_args()
    folder, (height, width) = options.folder, map(int, options.size.split("x"))
    folder.mkdir(parents=True, exist_ok=True)
    fractal = Image.effect_mandelbrot((width, height), (-2, -1, 1, 1), 60)
    picture = Image.open(options.picture) if options.picture else fractal
    picture.convert("RGB").resize((width, height)).save(folder / "input.png")

    network = (sys.executable, HERE / "network.py", folder, height, width)
    measured(*network)
    ends = ("--feed", "img_placeholder", "--fetch", "preds")
    output = ("--name", "style", "--format", "java", "-o", folder / "java")
    print(
        measured(
            sys.executable, "-m", "tinsmith", "compile", folder / "style.ckpt", *ends, *output
        )[0]
    )
    files = (folder / name for name in ("input.png", "output.png", "output.f32"))
    ours = measured("java", "-cp", folder / "java/style.jar", HERE / "Stylize.java", *files)
    theirs = measured(*network, "float32")
    # TensorFlow's own float32 means drift over a large picture, so both are held against float64.
    measured(*network, "float64")

    exact = np.load(folder / "float64.npy").ravel()
    our_error = np.abs(np.fromfile(folder / "output.f32", np.float32) - exact).max()
    their_error = np.abs(np.load(folder / "float32.npy").ravel() - exact).max()
    for name, (seconds, megabytes), error in (
        ("Tinsmith from Java", ours, our_error),
        ("TensorFlow", theirs, their_error),
    ):
        print(
            f"{name}: {seconds} s a call on one thread, {megabytes:,} MB at the peak, "
            f"at most {error:.2g} of 255 from TensorFlow in float64"
        )
    print(f"Wrote {folder / 'output.png'}.")
    sys.exit(int(not our_error <= max(1e-4 * np.abs(exact).max() + 1e-6, their_error)))


if __name__ == "__main__":
    main()
