"""Flashing by copying a file to the drive that a boot loader or a debug probe shows."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import shutil
import string
from collections.abc import Callable
from pathlib import Path

from tinsmith.boards.board import Board
from tinsmith_codegen.errors import Error

_INFORMATION = ("INFO_UF2.TXT", "DETAILS.TXT", "MBED.HTM")
_MOUNTS = (
    ("/media", "*/*"),
    ("/media", "*"),
    ("/run/media", "*/*"),
    ("/Volumes", "*"),
    ("/mnt", "*"),
)
_CHUNK = 16384


def is_drive_of(board: Board, drive: Path) -> bool:
    with contextlib.suppress(OSError):
        texts = [
            p.read_text(errors="replace") for p in drive.iterdir() if p.name.upper() in _INFORMATION
        ]
        return (
            bool(texts) and re.search(board.drive_id, "\n".join([drive.name, *texts])) is not None
        )
    return False


def find_drives(board: Board) -> list[Path]:
    places = [Path(f"{letter}:\\") for letter in string.ascii_uppercase] if os.name == "nt" else []
    for root, pattern in _MOUNTS:
        with contextlib.suppress(OSError):
            places += sorted(Path(root).glob(pattern))
    return [place for place in places if is_drive_of(board, place)]


def copy_to(drive: Path, name: str, data: bytes, progress: Callable[[float], None]) -> None:
    path, written = drive / name, 0
    try:
        if shutil.disk_usage(drive).free < len(data):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        with path.open("wb") as file:
            for start in range(0, len(data), _CHUNK):
                written += file.write(data[start : start + _CHUNK])
                file.flush()
                progress(written / len(data))
            os.fsync(file.fileno())
    except OSError as error:
        # A board that has taken the last block restarts at once, and its drive goes.
        if written == len(data) and not drive.exists():
            return
        with contextlib.suppress(OSError):
            if written:
                path.unlink()
        raise Error(
            f"cannot write to {drive}: {error.strerror}. Plug the board in again, and retry."
        ) from error
    with contextlib.suppress(OSError):
        raise Error(
            "the board refused the firmware: "
            f"{(drive / 'FAIL.TXT').read_text(errors='replace').strip()[:200]}"
        )
