"""How often logistic regression's intervals hold the true coefficients, over fresh data and noise.

Beside them stand Wald's intervals without any noise, and the same width around the private
estimate, which ignores the noise.

python -m benchmarks.model_logistic_intervals
"""

import argparse
import logging
from dataclasses import dataclass, field

import numpy as np
from scipy.special import ndtri, softmax

from noisewall.models import LogisticRegression


@dataclass(frozen=True)
class Design:
    rows: int
    columns: str = "uniform"
    width: int = 3
    effect: float = 1.0  # the standard deviation of the log odds
    intercept: float = -0.5
    classes: int = 2
    weights: str | None = None
    budgets: tuple = field(default=({"rho": 1}, {"rho": 0.02}, {"epsilon": 1}))


DESIGNS = {
    "3 uniform columns": Design(10_000),
    "500 rows": Design(500, budgets=({"rho": 100}, {"rho": 1}, {"epsilon": 1})),
    "10 correlated columns": Design(20_000, "correlated", 10),
    "skewed columns": Design(10_000, "skewed"),
    "8 uneven categories": Design(20_000, "categories", 7),
    "strong effects": Design(10_000, effect=4),
    "rare outcome": Design(20_000, intercept=-4),
    "3 classes": Design(20_000, classes=3),
    "survey weights": Design(20_000, weights="skewed"),
    "weights by outcome": Design(20_000, intercept=-1, weights="outcome"),
}
MAX_WEIGHT = 5


def features_of(design, random):
    """Columns from -1 to 1."""
    shape = design.rows, design.width
    if design.columns == "correlated":
        return ((random.normal(size=shape) + random.normal(size=(design.rows, 1))) / 5).clip(-1, 1)
    if design.columns == "skewed":
        return np.minimum(random.lognormal(-3, 0.8, shape), 1)
    if design.columns == "categories":
        shares = 0.7 ** np.arange(design.width + 1)
        return random.multinomial(1, shares / shares.sum(), design.rows)[:, 1:].astype(float)
    return random.uniform(-1, 1, shape)


def truth_of(design):
    """A row of an intercept and slopes for each output. Those of several classes sum to zero."""
    columns = features_of(design, np.random.default_rng(0))
    slopes = np.cos(np.outer(np.arange(1, design.classes + 1), 2.0 * np.arange(design.width) + 1))
    slopes = slopes[:1] if design.classes == 2 else slopes - slopes.mean(axis=0)
    slopes *= design.effect / (columns @ slopes.T).std()
    intercepts = design.intercept * np.linspace(1, -1, len(slopes)) - slopes @ columns.mean(axis=0)
    return np.column_stack((intercepts, slopes))


def probabilities(features, coefficients):
    scores = coefficients[:, 0] + features @ coefficients[:, 1:].T
    return softmax(scores if len(coefficients) > 1 else np.c_[0 * scores, scores], axis=1)


def sample(design, truth, seed):
    """Features, labels and weights. Under "outcome", only a fifth of the cases is drawn."""
    random = np.random.default_rng(seed + 1)
    features = features_of(design, random)
    labels = random.multinomial(1, probabilities(features, truth)).argmax(axis=1)
    if design.weights == "outcome":
        drawn = random.random(design.rows) < np.where(labels, 1 / MAX_WEIGHT, 1)
        return features[drawn], labels[drawn], np.where(labels[drawn], MAX_WEIGHT, 1.0)
    weights = np.minimum(random.lognormal(0, 0.7, design.rows), MAX_WEIGHT)
    return features, labels, weights if design.weights else None


def wald(features, labels, weights, truth, level):
    """The estimate without noise and its margins, from the sandwich if there are weights."""
    rows, outputs = np.c_[np.ones(len(labels)), features], len(truth)
    each, estimate = np.ones(len(labels)) if weights is None else weights, truth.copy()
    for _ in range(5):
        shares = probabilities(features, estimate)
        errors = ((labels[:, None] == np.arange(shares.shape[1])) - shares)[:, -outputs:]
        scores = (each[:, None, None] * errors[:, :, None] * rows[:, None]).reshape(len(rows), -1)
        shares = shares[:, -outputs:]
        bends = each[:, None, None] * shares[:, :, None] * (np.eye(outputs) - shares[:, None])
        blocks = [[rows.T * own @ rows for own in row] for row in bends.transpose(1, 2, 0)]
        inverse = np.linalg.pinv(np.block(blocks), rcond=1e-10)
        estimate += (inverse @ scores.sum(axis=0)).reshape(truth.shape)
    covariance = inverse if weights is None else inverse @ scores.T @ scores @ inverse
    return estimate, ndtri((1 + level) / 2) * np.sqrt(np.diag(covariance)).reshape(truth.shape)


def fit(design, data, budget, seed, intervals=True):
    features, labels, weights = data
    terms = {"bounds": (-1 if design.columns in ("uniform", "correlated") else 0, 1), **budget}
    model = LogisticRegression(
        classes=range(design.classes),
        max_weight=MAX_WEIGHT,
        intervals=intervals,
        seed=seed,
        **terms,
    )
    return model.fit(features, labels, sample_weight=weights)


def coefficients(model):
    return np.column_stack((model.intercept_, model.coef_))


def holds(model, truth, level=0.9):
    ends = model.confidence_intervals(level).reshape(*truth.shape, 2)
    return (ends[..., 0] <= truth) & (truth <= ends[..., 1])


def row(design, budget, runs):
    truth, found = truth_of(design), []
    for seed in range(runs):
        data = sample(design, truth, seed)
        plain, margins = wald(*data, truth, 0.9)
        model, without = (fit(design, data, budget, seed, own) for own in (True, False))
        widths = np.diff(model.confidence_intervals()).reshape(truth.shape) / (2 * margins)
        errors = [coefficients(own) - truth for own in (model, without)]
        found.append(
            [holds(model, truth), holds(model, truth, 0.99), np.isinf(widths), widths]
            + [np.abs(own) <= margins for own in (plain - truth, errors[1])]
            + [(own / margins) ** 2 for own in errors]
        )
    at_90, at_99, infinite, widths, plain, ignoring, error, error_without = np.swapaxes(found, 0, 1)
    return (
        f"{at_90.mean():.3f} | {at_90.mean(axis=0).min():.2f} | {at_99.mean():.3f} "
        f"| {infinite.mean():.2f} | {plain.mean():.3f} | {ignoring.mean():.3f} "
        f"| {np.median(widths):.1f} | {(error.mean() / error_without.mean()) ** 0.5:.2f}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=300)
    runs = parser.parse_args().runs
    logging.getLogger("noisewall").setLevel(logging.ERROR)
    print(
        "| design | budget | 90% | worst | 99% | infinite | Wald | noise ignored | width | error |"
    )
    print("|---" * 10 + "|")
    for name, design in DESIGNS.items():
        for budget in design.budgets:
            ((unit, amount),) = budget.items()
            spent = f"{'ρ' if unit == 'rho' else 'ε'} = {amount}"  # noqa: RUF001
            print(f"| {name} | {spent} | {row(design, budget, runs)} |", flush=True)


if __name__ == "__main__":
    main()
