"""Boards: their descriptions, firmware for them, flashing it, and talking to it."""

from tinsmith.boards.board import Board, builtin_boards, find

__all__ = ["Board", "builtin_boards", "find"]
