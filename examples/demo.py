"""What `make demo` runs: compile a model, run it, verify it and measure it."""

import argparse
import os
import shlex
import subprocess
import sys
from pathlib import Path

DIGITS = Path(os.path.relpath(Path(__file__).parent / "digits"))


def tinsmith(*arguments):
    print(f"\n$ {shlex.join(['tinsmith', *map(str, arguments)])}", flush=True)
    if status := subprocess.run([sys.executable, "-m", "tinsmith", *arguments]).returncode:
        sys.exit(status)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?")
    parser.add_argument("--input")
    options = parser.parse_args()
    model = options.model or DIGITS / "digits.tflite"
    tinsmith("compile", model, "--target", "cortex-m4")
    if options.model is None:
        tinsmith(
            "run", model, options.input or DIGITS / "seven.png", "--labels", DIGITS / "labels.txt"
        )
    elif options.input:
        tinsmith("run", model, options.input)
    else:
        tinsmith("verify", model)
    tinsmith("verify", model, "--target", "cortex-m4", "--count", "1")
    tinsmith("bench", model, "--target", "cortex-m4")


if __name__ == "__main__":
    main()
