"""Checks of what the caller passes."""

from numbers import Integral, Real
from typing import Any

from noisewall.errors import ArgumentError, quoted


def number(name: str, value: Any, least: float, most: float) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not _within(value, least, most):
        raise ArgumentError(f"{name} is {quoted(value)}.\nGive a number from {least} to {most}.")
    return float(value)


def whole(name: str, value: Any, least: int, most: int) -> int:
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not _within(value, least, most)
    ):
        raise ArgumentError(
            f"{name} is {quoted(value)}.\nGive a whole number from {least:,} to {most:,}."
        )
    return int(value)


def _within(value: Any, least: float, most: float) -> bool:
    return bool(least <= value <= most)
