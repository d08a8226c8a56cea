"""How a generalised value is written, and which exact values it covers."""

import re

import numpy as np
import polars as pl

from noisewall.compute.arrays import Floats, Mask

ANY = "*"
OR = " | "
MISSING = "(missing)"

_NUMBER = r"\s*(-?\d+(?:\.\d+)?(?:e[+-]?\d+)?)\s*"
_BRACKETS = re.compile(rf"([\[(]){_NUMBER}[,;-]{_NUMBER}([\])])")
_DASHED = re.compile(rf"{_NUMBER}(?:-|\u2013|\.\.|to){_NUMBER}")
_ONE_SIDED = re.compile(rf"([<>]=?){_NUMBER}")
_AND_OVER = re.compile(rf"{_NUMBER}\+")
_COMPARISONS = {
    "<": np.less,
    ")": np.less,
    "<=": np.less_equal,
    "]": np.less_equal,
    ">": np.greater,
    "(": np.greater,
    ">=": np.greater_equal,
    "[": np.greater_equal,
}


def covered(label: str | None, texts: pl.Series, numbers: Floats) -> Mask:
    """Which values a label stands for. Each is given as text, and as a number or NaN."""
    if label is None or label == MISSING:
        return texts.is_null().to_numpy()
    if not label.strip(ANY):
        return np.ones(len(texts), bool)
    same = texts.eq_missing(label).to_numpy()
    if OR in label:
        return same | np.any([covered(part, texts, numbers) for part in label.split(OR)], axis=0)
    if label.endswith(ANY):
        return texts.str.starts_with(label.rstrip(ANY)).fill_null(False).to_numpy()
    if limits := _limits(label):
        return same | np.all(
            [_COMPARISONS[sign](numbers, float(at)) for sign, at in limits], axis=0
        )
    return same


def _limits(label: str) -> list[tuple[str, str]]:
    if found := _BRACKETS.fullmatch(label):
        return [(found[1], found[2]), (found[4], found[3])]
    if found := _DASHED.fullmatch(label):
        return [(">=", found[1]), ("<=", found[2])]
    if found := _ONE_SIDED.fullmatch(label):
        return [(found[1], found[2])]
    if found := _AND_OVER.fullmatch(label):
        return [(">=", found[1])]
    return [(">=", label), ("<=", label)] if re.fullmatch(_NUMBER, label) else []
