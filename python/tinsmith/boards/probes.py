"""Flashing through a debug probe, with pyOCD."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tinsmith.boards.board import Board
from tinsmith.boards.firmware import Firmware
from tinsmith.runners.driver import optional_module
from tinsmith_codegen.errors import CheckFailed, Error

_CPUID = 0xE000ED00
_PART_NUMBERS = {
    "cortex-m0plus": (0xC20, 0xC60),
    "cortex-m3": (0xC23,),
    "cortex-m4": (0xC24,),
    "cortex-m7": (0xC27,),
    "cortex-m33": (0xD21,),
    "cortex-m55": (0xD22,),
}
_NRF52_PART = 0x10000100


def _pyocd(name: str) -> Any:
    return optional_module(f"pyocd.{name}", "flash", "Flashing through a debug probe")


def find_probes(unique_id: str | None) -> list[Any]:
    return list(
        _pyocd("core.helpers").ConnectHelper.get_all_connected_probes(
            blocking=False, unique_id=unique_id
        )
    )


def _check_chip(board: Board, chip: Any) -> None:
    is_right = chip.read32(_CPUID) >> 4 & 0xFFF in _PART_NUMBERS[board.target]
    if is_right and board.chip_id is not None and board.family.id_address is not None:
        is_right = chip.read32(board.family.id_address) & 0xFFF == board.chip_id
    if is_right and board.family_name == "nrf52":
        is_right = f"{chip.read32(_NRF52_PART):x}" in board.pyocd_target
    if not is_right:
        raise Error(
            f"the attached chip is not that of {board.name}, so nothing was written. "
            "Name the board that it is."
        )


def program(linked: Firmware, probe: Any, progress: Callable[[float], None]) -> None:
    """Writes the image, reads it back, and starts it."""
    board, errors = linked.board, _pyocd("core.exceptions")
    assert board.flash is not None
    options = {"target_override": board.pyocd_target, "no_config": True, "auto_unlock": False}
    try:
        with _pyocd("core.session").Session(probe, options=options) as session:
            chip = session.target
            _check_chip(board, chip)
            chip.reset_and_halt()
            loader = _pyocd("flash.loader").FlashLoader(
                session, progress=progress, chip_erase="sector"
            )
            loader.add_data(board.flash.origin, linked.image)
            loader.commit()
            if (
                bytes(chip.read_memory_block8(board.flash.origin, len(linked.image)))
                != linked.image
            ):
                raise CheckFailed(
                    "the flash does not read back as it was written. "
                    "Check the board's power, and retry."
                )
            chip.reset()
    except errors.TargetSupportError as error:
        raise Error(
            f"pyOCD does not know this chip. Run: pyocd pack install {board.pyocd_target}"
        ) from error
    except (errors.Error, OSError, ValueError) as error:
        raise Error(
            f"pyOCD could not flash {board.name} ({error}). Check the cable, and retry."
        ) from error
