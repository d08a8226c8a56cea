"""Checks of the arguments that several methods share."""

from collections.abc import Iterable, Sequence

from noisewall.errors import InputError, check_among, quoted
from noisewall.spec.options import whole_within

Names = str | Sequence[str]

ABOVE_ZERO = 1e-9  # the lower end of a range that leaves out zero


def check_apart(**options: Iterable[str]) -> None:
    """Refuse a column that two of the options name."""
    seen: dict[str, str] = {}
    for option, columns in options.items():
        for column in columns:
            if seen.setdefault(column, option) != option:
                raise InputError(
                    f'the column "{column}" is named by both --{seen[column]} and --{option}.\n'
                    "Leave it out of one."
                )


def check_choice(option: str, word: str, choices: Sequence[str]) -> None:
    """Refuse a word that is not among the choices."""
    check_among(word, choices, f"{option} cannot be {quoted(word)}")


def check_whole(option: str, number: float, least: int, most: int) -> None:
    """Refuse what is no whole number in this range. A float such as 3.0 counts as one."""
    is_whole_float = isinstance(number, float) and number.is_integer()
    whole_within(option, int(number) if is_whole_float else number, least, most)
