"""Recognising survey weights, which must not be taken for counts of records."""

import math

from noisewall.io.table import Table
from noisewall.io.values import read_numbers
from noisewall.spec.weights import counting_warning, is_named_as_weight

_FEWEST_ROWS = 100  # to judge by
_RARELY = 0.02
_SPARSE = 1000  # combinations of values for each row


def weight_warning(table: Table, count: str, levels: list[str], others: list[str]) -> str | None:
    """Return what a steward must know if the count column looks like a survey weight."""
    numbers = read_numbers(table, count).drop_nulls()
    is_seldom_one = (numbers == 1).sum() < _RARELY * len(numbers)
    if is_named_as_weight(count):
        sign = "by its name"
    elif (numbers % 1 > 0).any():
        sign = "since it has fractions"
    elif is_seldom_one and _has_single_records(table, levels, others):
        sign = "since it is hardly ever 1"
    else:
        return None
    return counting_warning(count, sign)


def _has_single_records(table: Table, levels: list[str], others: list[str]) -> bool:
    """Return whether the rows repeat, or are so detailed that true counts would often be 1."""
    rows = table.frame.height
    if rows < _FEWEST_ROWS or not (levels or others):
        return False

    def distinct(columns: list[str]) -> int:
        return table.frame[columns].n_unique() if columns else 1

    combinations = distinct(levels) * math.prod(table[column].n_unique() for column in others)
    return distinct(levels + others) < rows / 2 or combinations > _SPARSE * rows
