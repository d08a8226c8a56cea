"""How models and estimates differ between synthetic rows and the records."""

import math
from itertools import combinations
from statistics import fmean
from typing import Any

import numpy as np
from scipy.special import expit
from scipy.stats import mannwhitneyu, rankdata

from noisewall.assessment.evaluation.logistic import fit_logistic, gram, log_odds
from noisewall.assessment.evaluation.synthetic_rows import CodedRows
from noisewall.compute.arrays import Array, Floats, Mask, add_by
from noisewall.errors import listing
from noisewall.spec.spelling import as_text
from noisewall.synthesis.columns import BinnedColumn
from noisewall.synthesis.layout import SynthesisSchema

Estimate = tuple[float, float]  # a value and its standard error
Estimates = dict[str, tuple[Estimate, Estimate]]  # real and synthetic, by name

_MAX_CLASSES = 10  # of a column, in a model
_MAX_INTERACTIONS = 250
_FOLDS = 5
_Z = 1.959964  # for 95%


def propensity(
    layout: SynthesisSchema,
    real: list[Array],
    made: list[Array],
    records: int,
    random: np.random.Generator,
) -> dict[str, Any]:
    """Return how well a logistic model tells the rows apart: the pMSE of Snoke and others (2018).

    The null is what rows drawn from the records' own distribution would score. It rises where
    `real` is only a sample of the `records`.
    """
    codes = [np.concatenate(pair) for pair in zip(real, made, strict=True)]
    is_made = np.arange(len(codes[0])) >= len(real[0])
    halves = [_binary_split(column, real[c])[codes[c]] for c, column in enumerate(layout.columns)]
    pairs = random.permutation(list(combinations(range(len(codes)), 2)))[:_MAX_INTERACTIONS]
    main = _design(_features(layout, real), codes)
    design = np.column_stack([main, *(halves[first] & halves[second] for first, second in pairs)])
    probabilities = expit(log_odds(design, fit_logistic(design, is_made)[0]))
    share = float(is_made.mean())
    parameters = int(np.linalg.matrix_rank(gram(design, np.ones(len(design))), hermitian=True))
    variance = 1 / len(made[0]) + 1 / len(real[0]) - 1 / records
    pmse = float(np.mean((probabilities - share) ** 2))
    null = (parameters - 1) * (share * (1 - share)) ** 2 * variance
    ratio = pmse / null if null else None
    return {"pmse": pmse, "null": null, "ratio": ratio, "parameters": parameters}


def prediction(
    layout: SynthesisSchema,
    real: list[Array],
    made: list[Array],
    target: str,
    random: np.random.Generator,
) -> tuple[dict[str, Any] | None, Estimates]:
    """Return the scores and coefficients of two models: one trained on each set of rows.

    Both are tested on records, and the real model only on those that it was not trained on.
    """
    place = layout.names.index(target)
    column = layout.columns[place]
    marked = _binary_split(column, real[place])
    outcome, features = marked[real[place]], _features(layout, real, without=place)
    if outcome.all() or not outcome.any():
        return None, {}
    design, folds = _design(features, real), random.permutation(len(outcome)) % _FOLDS
    on_real = fit_logistic(design, outcome)
    on_made = fit_logistic(_design(features, made), marked[made[place]])
    held_out = np.zeros(len(outcome))
    for fold in range(_FOLDS):
        coefficients, _ = fit_logistic(design[folds != fold], outcome[folds != fold])
        held_out[folds == fold] = log_odds(design[folds == fold], coefficients)
    scores = {
        "target": target,
        "outcome": _describe(column, marked),
        "guessing": float(max(outcome.mean(), 1 - outcome.mean())),
        "real": _accuracy_and_auc(held_out, outcome),
        "synthetic": _accuracy_and_auc(log_odds(design, on_made[0]), outcome),
    }
    names = [f"{layout.names[c]}: {_describe(layout.columns[c], m)}" for c, m in features]
    estimates = zip(*(zip(*fit, strict=True) for fit in (on_real, on_made)), strict=True)
    return scores, dict(zip(["intercept", *names], estimates, strict=True))


def interval_overlap(
    layout: SynthesisSchema, real: CodedRows, made: CodedRows, coefficients: Estimates
) -> dict[str, Any]:
    """Compare the 95% intervals that an analyst would get from each set of rows as a sample."""
    means, shares = {}, {}
    for place, column in enumerate(layout.columns):
        if column.ordered and not any(np.isnan(r.numbers[place]).all() for r in (real, made)):
            means[column.name] = _mean(real, real.numbers[place]), _mean(made, made.numbers[place])
        counts = add_by(real.codes[place], real.counts, len(column))
        for marked in _classes(column, counts):
            of_real, of_made = (_mean(rows, marked[rows.codes[place]]) for rows in (real, made))
            shares[f"{column.name}: {_describe(column, marked)}"] = of_real, of_made
    groups = {"means": means, "shares": shares, "coefficients": coefficients}
    return {name: _overlaps(estimates) for name, estimates in groups.items() if estimates}


def overlap(first: tuple[float, float], second: tuple[float, float]) -> float:
    """Return the mean of the shares of two intervals that they have in common, from 0 to 1."""
    common = min(first[1], second[1]) - max(first[0], second[0])
    if common < 0:
        return 0.0
    return sum(common / (high - low) if high > low else 1.0 for low, high in (first, second)) / 2


def _overlaps(estimates: Estimates) -> dict[str, Any]:
    each: dict[str, Any] = {}
    for name, pair in estimates.items():
        real, made = ((value - _Z * error, value + _Z * error) for value, error in pair)
        each[name] = {"real": real, "synthetic": made, "overlap": overlap(real, made)}
    return {"overlap": fmean(own["overlap"] for own in each.values()), "each": each}


def _mean(rows: CodedRows, values: Array) -> Estimate:
    """Return the mean of the values that are present, and its standard error."""
    present = ~np.isnan(values)
    values, counts = values[present], rows.counts[present]
    records = int(counts.sum())
    mean = float((values * counts).sum()) / records
    variance = float(((values - mean) ** 2 * counts).sum()) / records
    return mean, math.sqrt(variance / max(records - 1, 1))


def _accuracy_and_auc(odds: Floats, outcome: Mask) -> dict[str, float]:
    pairs_in_order = mannwhitneyu(odds[outcome], odds[~outcome], method="asymptotic").statistic
    auc = pairs_in_order / outcome.sum() / (~outcome).sum()
    return {"accuracy": float(np.mean((odds > 0) == outcome)), "auc": float(auc)}


def _classes(column: BinnedColumn, counts: Array) -> list[Mask]:
    """Return a few sets of cells, largest first: runs of equal size, or the commonest values."""
    if column.ordered and len(column) > _MAX_CLASSES:
        class_of = (np.cumsum(counts) - counts / 2) * _MAX_CLASSES // (counts.sum() + 1)
        if column.attribute.missing is not None:
            class_of[column.attribute.missing] = -1
    else:
        class_of = rankdata(-counts, "ordinal").clip(max=_MAX_CLASSES)
    classes = [class_of == number for number in np.unique(class_of[counts > 0])]
    return sorted(classes, key=lambda marked: -counts[marked].sum())


def _binary_split(column: BinnedColumn, codes: Array) -> Mask:
    """Return the cells of one side of a column: the higher numbers, or the commonest value."""
    counts = np.bincount(codes, minlength=len(column))
    if not column.ordered:
        return np.arange(len(column)) == counts.argmax()
    present = np.arange(len(column)) != column.attribute.missing
    below = np.cumsum(counts * present)
    return present & (np.arange(len(column)) > np.abs(below - below[-1] / 2).argmin())


def _features(
    layout: SynthesisSchema, real: list[Array], without: int | None = None
) -> list[tuple[int, Mask]]:
    """Return each column's classes, but for the largest, which is the reference."""
    return [
        (place, marked)
        for place, column in enumerate(layout.columns)
        for marked in _classes(column, np.bincount(real[place], minlength=len(column)))[1:]
        if place != without
    ]


def _design(features: list[tuple[int, Mask]], codes: list[Array]) -> Mask:
    """Return a constant column, and an indicator for each feature."""
    constant = np.ones(len(codes[0]), bool)
    return np.column_stack([constant, *(marked[codes[place]] for place, marked in features)])


def _describe(column: BinnedColumn, marked: Mask) -> str:
    """Return a short name for a set of cells."""
    values = (column.attribute.categories[cell] for cell in np.flatnonzero(marked))
    texts = ["missing" if value is None else as_text(value) for value in values]
    if not column.ordered or len(texts) == 1:
        return listing(texts, 3)
    if column.attribute.edges:  # The name runs from the first bin to the last.
        return f"{texts[0].split(', ')[0]}, {texts[-1].split(', ')[-1]}"
    return f"{texts[0]} to {texts[-1]}"
