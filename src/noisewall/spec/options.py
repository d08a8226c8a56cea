"""Public facts that come as options, without a spec."""

from collections import Counter
from collections.abc import Iterable
from itertools import islice
from numbers import Integral, Real
from typing import Any

from noisewall.errors import ArgumentError, InputError, quoted
from noisewall.spec.spelling import plain


def declared_values(values: Iterable[Any], fewest: int, most: int) -> tuple[str, ...]:
    """Return a public list of categories as text, or refuse one that is not valid."""
    is_list = isinstance(values, Iterable) and not isinstance(values, str | set | frozenset)
    texts = tuple(plain(str(value)) for value in islice(values if is_list else (), most + 1))
    if not fewest <= len(texts) <= most:
        raise InputError(f"values must be a list of {fewest} to {most:,}.\nList them in order.")
    for text, uses in Counter(texts).items():
        if uses > 1 or not text:
            raise InputError(
                f"the value {quoted(text)} is empty or listed twice.\nList each value once."
            )
    return texts


def either(*, required: bool = False, **spellings: Any) -> Any:
    """Return the value of an argument that has several names, of which the usual one is first."""
    given = [name for name, value in spellings.items() if value is not None]
    if len(given) > 1:
        raise ArgumentError(f"{' and '.join(given)} mean the same.\nGive only {given[0]}.")
    if required and not given:
        usual = next(iter(spellings))
        raise ArgumentError(
            f"{usual} is missing.\nGive it, as --{usual.replace('_', '-')} to a command."
        )
    return spellings[given[0]] if given else None


def number_within(name: str, number: Any, least: float, most: float) -> float:
    """Return an argument as a float, or refuse one that is no number in this range."""
    if isinstance(number, bool) or not isinstance(number, Real) or not least <= number <= most:  # type: ignore[operator]
        raise ArgumentError(
            f"{name} is {quoted(number)}.\nGive a number from {least:g} to {most:g}."
        )
    return float(number)


def whole_within(name: str, number: Any, least: int, most: int) -> int:
    """Return an argument as an int, or refuse one that is no whole number in this range."""
    is_whole = isinstance(number, Integral) and not isinstance(number, bool)
    if not (is_whole and least <= number <= most):
        raise ArgumentError(
            f"{name} is {quoted(number)}.\nGive a whole number from {least:,} to {most:,}."
        )
    return int(number)
