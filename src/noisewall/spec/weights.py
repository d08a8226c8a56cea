"""Telling by its name that a column holds survey weights, and what it costs to count by them."""

import re

from noisewall.spec.spelling import words

_WEIGHT = re.compile(r".*(weights?|wgt|wght).*|.{0,5}wt|wt.*|peso|poids|gewicht|fexp|pond(era.*)?")
_OF_A_BODY = re.compile(r"(birth|body|net|gross|kg|g|grams?|lbs?|pounds|oz|over|under)(weight|wt)?")


def is_named_as_weight(column: str) -> bool:
    own = words(column)
    return any(map(_WEIGHT.fullmatch, own)) and not any(map(_OF_A_BODY.fullmatch, own))


def counting_warning(count: str, sign: str = "by its name") -> str:
    """Return what a steward must know of a count column that seems to be a weight."""
    return (
        f'"{count}" looks like a survey weight, {sign}. As a count, it makes a respondent of '
        "weight 100 into 100 records, and the guarantee protects only one of those. The respondent "
        "is NOT protected, because the noise is not scaled to their weight. The intervals also "
        "leave out the sampling error. Remove the count, and declare the column under "
        "[weights]."
    )
