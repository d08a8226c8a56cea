"""How often linear regression's intervals hold the true coefficients, over fresh data and noise.

python -m benchmarks.model_intervals
"""

import argparse
import logging

import numpy as np

from noisewall.models import LinearRegression

# rows, columns, their correlation, the spread of the errors, and the budget
CASES = {
    "sampling error prevails": (2_000, 3, 0, 0.2, {"epsilon": 100}),
    "30 rows": (30, 2, 0, 0.2, {"epsilon": 10_000}),
    "both matter": (10_000, 3, 0, 0.2, {"rho": 0.1}),
    "noise prevails": (10_000, 3, 0, 0.05, {"epsilon": 1}),
    "one column": (5_000, 1, 0, 0.05, {"epsilon": 0.5, "neighbors": "add-remove"}),
    "ten columns": (10_000, 10, 0.3, 0.1, {"rho": 0.05, "neighbors": "add-remove"}),
    "nearly collinear": (10_000, 2, 0.95, 0.05, {"epsilon": 1.5}),
    "too little budget": (2_000, 3, 0, 0.1, {"epsilon": 0.5}),
    "survey weights": (10_000, 3, 0, 0.2, {"rho": 1, "max_weight": 5}),
    "weights, more noise": (10_000, 3, 0, 0.2, {"epsilon": 3, "max_weight": 5}),
}
LEVELS = (0.9, 0.99)


def trial(case, seed):
    """The fitted model, and the truth. Errors are skewed, and no value meets its bounds."""
    rows, columns, correlation, spread, budget = case
    random = np.random.default_rng(seed)
    common, own = random.uniform(-1, 1, (rows, 1)), random.uniform(-1, 1, (rows, columns))
    features = 5 + correlation**0.5 * common + (1 - correlation) ** 0.5 * own
    slopes = (-1.0) ** np.arange(columns) / (columns * (1 - correlation)) ** 0.5 / 2
    truth = np.r_[1 - 5 * slopes.sum(), slopes]
    errors = (random.beta(1, 3, rows) - 0.25) / 0.0375**0.5 * spread
    model = LinearRegression(bounds=(3, 7), target_bounds=(-1.5, 3.5), seed=seed, **budget)
    weights = random.lognormal(0, 0.7, rows) if model.max_weight else None
    return model.fit(features, truth[0] + features @ slopes + errors, sample_weight=weights), truth


def holds(ends, truth):
    return (ends[:, 0] <= truth) & (truth <= ends[:, 1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=400)
    runs = parser.parse_args().runs
    logging.getLogger("noisewall").setLevel(logging.ERROR)
    print("| case | 90% | 99% | infinite |\n|---|---|---|---|")
    for name, case in CASES.items():
        trials = [trial(case, seed) for seed in range(runs)]
        covered = [
            np.mean([holds(model.confidence_intervals(level), truth) for model, truth in trials])
            for level in LEVELS
        ]
        endless = np.mean([np.isinf(model.confidence_intervals()).any() for model, _ in trials])
        print(f"| {name} | {covered[0]:.3f} | {covered[1]:.3f} | {endless:.2f} |", flush=True)


if __name__ == "__main__":
    main()
