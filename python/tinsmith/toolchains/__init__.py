"""C compilers: finding one for a target, and running it."""

from tinsmith.toolchains.compilers import Toolchain, find_toolchain
from tinsmith.toolchains.host import host_target, runs_natively

__all__ = ["Toolchain", "find_toolchain", "host_target", "runs_natively"]
