"""Recognising survey weights, which must not be taken for counts of records."""

import math
import re

from noisewall.io.table import Table
from noisewall.io.values import read_numbers
from noisewall.starters.draft.attribute import words

_WEIGHT = re.compile(r".*(weights?|wgt|wght).*|.{0,5}wt|wt.*|peso|poids|gewicht|fexp|pond(era.*)?")
_OF_A_BODY = re.compile(r"(birth|body|net|gross|kg|g|grams?|lbs?|pounds|oz|over|under)(weight|wt)?")
_FEWEST_ROWS = 100  # to judge by
_RARELY = 0.02
_SPARSE = 1000  # combinations of values for each row


def is_named_as_weight(column: str) -> bool:
    own = words(column)
    return any(map(_WEIGHT.fullmatch, own)) and not any(map(_OF_A_BODY.fullmatch, own))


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
    return (
        f'"{count}" looks like a survey weight, {sign}. As a count, it makes a respondent of '
        "weight 100 into 100 records, and the guarantee protects only one of those. The respondent "
        "is NOT protected, because the noise is not scaled to their weight. The intervals also "
        "leave out the sampling error. Remove the count, and release counts of respondents."
    )


def _has_single_records(table: Table, levels: list[str], others: list[str]) -> bool:
    """Return whether the rows repeat, or are so detailed that true counts would often be 1."""
    rows = table.frame.height
    if rows < _FEWEST_ROWS or not (levels or others):
        return False

    def distinct(columns: list[str]) -> int:
        return table.frame[columns].n_unique() if columns else 1

    combinations = distinct(levels) * math.prod(table[column].n_unique() for column in others)
    return distinct(levels + others) < rows / 2 or combinations > _SPARSE * rows
