"""Finds a C compiler for a target: the user's own if there is one, else ziglang's clang."""

from __future__ import annotations

import functools
import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tinsmith.toolchains import cache
from tinsmith.toolchains.flags import FLAGS
from tinsmith.toolchains.host import runs_natively
from tinsmith_codegen.errors import Error
from tinsmith_codegen.targets import Architecture, Target

WARNINGS = ("-std=c99", "-Wall", "-Wextra")
_CROSS_GCC = {
    Architecture.THUMB: "arm-none-eabi-gcc",
    Architecture.AARCH64: "aarch64-linux-gnu-gcc",
    Architecture.ARM: "arm-linux-gnueabihf-gcc",
}
_ZIG = (sys.executable, "-m", "ziglang", "cc")


@dataclass(frozen=True)
class Toolchain:
    command: tuple[str, ...]
    target_flags: tuple[str, ...]
    is_zig: bool = False

    @property
    def title(self) -> str:
        return _version(self.command)

    def build(self, files: Mapping[str, str | bytes], flags: Sequence[str], output: str) -> Path:
        """Compile and link every `.c` and `.S` among the files. The result is cached by content."""
        sources = sorted(name for name in files if name.endswith((".c", ".S")))
        strict = ["-Werror"] * bool(os.environ.get("TINSMITH_STRICT"))
        arguments = [*self.target_flags, *WARNINGS, *strict, "-I.", *sources, *flags, "-o", output]

        def run(folder: Path) -> None:
            done = subprocess.run([*self.command, *arguments], cwd=folder, capture_output=True)
            if done.returncode:
                lines = done.stderr.decode(errors="replace").splitlines()
                shown = [line for line in lines if "error" in line or "overflow" in line] or lines
                raise BuildFailed(
                    f"{self.title} failed:\n  " + "\n  ".join(n[:300] for n in shown[:12])
                )

        return cache.cached([self.title, *arguments], files, output, run)


class BuildFailed(Error):
    pass


@functools.cache
def _version(command: tuple[str, ...]) -> str:
    try:
        done = subprocess.run([*command, "--version"], capture_output=True, text=True)
    except OSError as error:
        raise Error(f"cannot run {command[0]}: {error.strerror}. Mend CC or PATH.") from error
    first = (done.stdout.splitlines() or [command[0]])[0]
    return f"ziglang {first.partition(' (')[0]}" if command == _ZIG else first


def _own(target: Target, is_native: bool) -> tuple[str, ...] | None:
    if is_native:
        names = [os.environ["CC"]] if os.environ.get("CC") else ["cc", "gcc", "clang"]
    else:
        # Debian's armhf libraries need ARMv7, so they do not run on an ARM1176.
        names = [] if target.name == "arm1176" else [_CROSS_GCC.get(target.architecture, "")]
    commands = (tuple(shlex.split(name, posix=os.name != "nt")) for name in names if name)
    return next((command for command in commands if shutil.which(command[0])), None)


def find_toolchain(
    target: Target, choice: str | None = None, native: bool | None = None
) -> Toolchain:
    """`choice` is `gcc` for the user's own compiler or `clang` for ziglang's."""
    if choice not in (None, "gcc", "clang"):
        raise Error(f"there is no toolchain {choice!r}. Choose gcc or clang.")
    is_native = runs_natively(target) if native is None else native
    flags, own = FLAGS[target.name], _own(target, is_native)
    if own and choice != "clang":
        return Toolchain(own, tuple(flags.gcc.split()))
    if choice != "gcc" and importlib.util.find_spec("ziglang"):
        triple = () if is_native else ("-target", flags.zig_target)
        plain = ("-fno-sanitize=undefined", "-fomit-frame-pointer", "-g0")
        return Toolchain(_ZIG, (*triple, f"-mcpu={flags.zig_cpu}", *plain), is_zig=True)
    wanted = (
        "gcc or clang" if is_native else _CROSS_GCC.get(target.architecture, "a cross-compiler")
    )
    remedy = {"gcc": f"Install {wanted}.", "clang": "Run: pip install 'tinsmith[arm]'"}
    either = f"Install {wanted}, or run: pip install 'tinsmith[arm]'"
    raise Error(f"no C compiler for {target.name} was found. {remedy.get(choice or '', either)}")
