"""How a generalised value is written, and which exact values it covers."""

import re

import numpy as np
import polars as pl

from noisewall.compute.arrays import Floats, Mask

ANY = "*"
OR = " | "
MISSING = "(missing)"

_DATE = r"\d{4}-\d\d-\d\d(?: [\d:.]+)?"
_NUMBER = rf"\s*({_DATE}|-?\d+(?:\.\d+)?(?:e[+-]?\d+)?)\s*"
_BRACKETS = re.compile(rf"([\[(]){_NUMBER}[,;-]{_NUMBER}([\])])")
_DASHED = re.compile(rf"{_NUMBER}(?:-|\u2013|\.\.|to){_NUMBER}")
_ONE_SIDED = re.compile(rf"([<>]=?){_NUMBER}")
_AND_OVER = re.compile(rf"{_NUMBER}\+")
_COMPARISONS = {"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal}
_SIGNS = {"(": ">", "[": ">=", ")": "<", "]": "<="}


def covered(label: str | None, texts: pl.Series, numbers: Floats) -> Mask:
    """Return which values a label stands for. Each comes as text, and as a number or NaN."""
    if label is None or label == MISSING:
        return texts.is_null().to_numpy()
    if not label.strip(ANY):
        return np.ones(len(texts), bool)
    same = texts.eq_missing(label).to_numpy()
    if OR in label:
        return same | np.any([covered(part, texts, numbers) for part in label.split(OR)], axis=0)
    if label.endswith(ANY):
        return texts.str.starts_with(label.rstrip(ANY)).fill_null(False).to_numpy()
    inside = [_COMPARISONS[sign](numbers, _position(at)) for sign, at in _limits(label)]
    return same | np.all(inside, axis=0) if inside else same


def _position(limit: str) -> float:
    """Return a number, or a date in microseconds. Digits that only look like a date give NaN."""
    try:
        return float(np.datetime64(limit, "us").astype(float) if re.match(_DATE, limit) else limit)
    except ValueError:
        return np.nan


def _limits(label: str) -> list[tuple[str, str]]:
    """Return the comparisons that a range of numbers or dates asks for, if the label is one."""
    if found := _BRACKETS.fullmatch(label):
        return [(_SIGNS[found[1]], found[2]), (_SIGNS[found[4]], found[3])]
    if found := _DASHED.fullmatch(label):
        return [(">=", found[1]), ("<=", found[2])]
    if found := _ONE_SIDED.fullmatch(label):
        return [(found[1], found[2])]
    if found := _AND_OVER.fullmatch(label):
        return [(">=", found[1])]
    return [(">=", label), ("<=", label)] if re.fullmatch(_NUMBER, label) else []
