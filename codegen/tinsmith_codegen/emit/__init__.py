"""Prints a planned program as C."""
