"""AArch64 instructions in QEMU beside LiteRT's, and the dot loops' cycles by llvm-mca."""

import re
import shutil
import subprocess

from common import baselines, means, path_of, table

import tinsmith
from tinsmith.measurement import measure

MCA = shutil.which("llvm-mca") or shutil.which("llvm-mca-19")
MACS = {"sdot": 16, "fmla": 4, "smull": 8, "smull2": 8, "smlal": 8, "smlal2": 8}


def instructions(name, target):
    ours = measure(tinsmith.compile(path_of(name), target), by_step=False).totals["instructions"]
    theirs = baselines(target)[name]["instructions"]
    return name, ours, theirs, theirs / ours


def hot_loop(name, target):
    """The longest innermost loop of the model's assembly."""
    text = "\n".join(tinsmith.compile(path_of(name), target).files.values())
    lines = "\n".join(re.findall(r'^\s*"(.*)\\n"$', text, re.MULTILINE))
    loop = max(re.findall(r"^1:\n(.*?)b\.ne 1b", lines, re.MULTILINE | re.DOTALL), key=len)
    sums = sorted(set(re.findall(r"%\[\w+\]", loop)))
    loop = re.sub(r"%\[\w+\]", lambda match: f"v{31 - sums.index(match[0])}", loop)
    printed = subprocess.run(
        [MCA, "-mtriple=aarch64", f"-mcpu={target}", "-iterations=100"],
        input=loop,
        capture_output=True,
        text=True,
        check=True,
    ).stdout
    cycles = int(re.search(r"Total Cycles:\s+(\d+)", printed)[1]) / 100
    macs = sum(MACS.get(line.split()[0], 0) for line in loop.splitlines())
    return f"{target}, {name}", macs / len(loop.splitlines()), macs / cycles


def main():
    for target in ("cortex-a72", "cortex-a76"):
        rows = (instructions(name, target) for name in baselines(target))
        means(
            table(
                f"{target}, instructions",
                ("Model", "Tinsmith", "LiteRT with XNNPACK", "Gain"),
                rows,
            ),
            3,
        )
    if MCA is None:
        print("\nInstall llvm-mca to see the cycles of the hot loops.")
        return
    rows = (
        hot_loop(name, f"cortex-{core}")
        for core in ("a53", "a72", "a76")
        for name in ("mlperf_resnet_int8", "mlperf_vww_f32")
    )
    table(
        "The longest dot loop, by llvm-mca",
        ("Core and model", "MACs an instruction", "MACs a cycle"),
        rows,
    )


if __name__ == "__main__":
    main()
