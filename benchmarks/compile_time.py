"""How the compiler's time and memory grow. Each figure is from a new process."""

import subprocess
import sys
import tempfile
from pathlib import Path

from common import ROOT, baselines, path_of, table

sys.path.append(str(ROOT / "tests"))
from support import layers
from support.builder import RELU, Builder

SCRIPT = """
import sys, time, tinsmith, tinsmith.api
start = time.perf_counter()
tinsmith.compile(sys.argv[1], sys.argv[2])
print(time.perf_counter() - start, open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def deep(count):
    b = Builder()
    x = b.input((1, 16, 16, 8), "int8")
    for _ in range(count // 4):
        wide = layers.depthwise(b, layers.conv(b, x, 16, (1, 1), activation=RELU))
        x = layers.add(b, x, layers.conv(b, wide, 8, (1, 1)))
    return b


def heavy(megabytes):
    b = Builder()
    x = b.input((1, 1000), "int8")
    for _ in range(2):
        x = layers.dense(b, layers.dense(b, x, 250 * megabytes), 1000)
    return b


def row(title, path):
    printed = (
        subprocess.check_output([sys.executable, "-c", SCRIPT, path, target]).split()
        for target in ("cortex-m4", "host")
    )
    return title, *(
        figure
        for seconds, kilobytes in printed
        for figure in (float(seconds), int(kilobytes) // 1024)
    )


def rows(folder):
    yield from (
        row(name, path_of(name))
        for name in (*baselines("cortex-m4"), "coral_mobilenet_v2_224_int8")
    )
    yield from (
        row(f"{count:,} layers", deep(count).save(folder / "m.tflite")) for count in (200, 2000)
    )
    yield from (
        row(f"{size} MB of weights", heavy(size).save(folder / "m.tflite")) for size in (4, 40)
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        table("Generating C", ("Model", "Cortex-M4, s", "MB", "Host, s", "MB"), rows(Path(name)))
