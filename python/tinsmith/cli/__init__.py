"""The `tinsmith` command. Each verb's work is imported when it runs, so that `--help` is quick."""

from tinsmith.cli.app import main

__all__ = ["main"]
