"""The error of running totals over 10,000 periods, and of counts under a sliding window.

python -m benchmarks.streams
"""

import math
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from noisewall import streams
from noisewall.privacy.budget import Budget, exact
from noisewall.privacy.ledger import Ledger
from noisewall.privacy.mechanisms.streams import start
from noisewall.spec.streams import StreamSettings
from noisewall.streams.tree import AggregationTree

BUDGET = Budget("epsilon", exact(1), "add-remove")
WINDOW = 30


def published(counts, window=None, branches=None, seed=0):
    """Each column of the table, by period and value, at epsilon = 1."""
    periods, width = counts.shape
    branches = branches or AggregationTree.best(periods, BUDGET).branches
    terms = StreamSettings(
        "", "epsilon", 1, [*map(str, range(width))], "1", periods, window, branches, seed
    )
    period, value = np.indices(counts.shape).reshape(2, -1)
    rows = pl.DataFrame({"period": period + 1, "value": value, "count": counts.ravel()})
    with tempfile.TemporaryDirectory() as folder:
        ledger = Path(folder, "ledger")
        start(Ledger.at(ledger), "counts", terms)  # the public verb chooses the branches itself
        table = streams.add("counts", rows, through=periods, ledger=ledger)
    return {c.name: c.to_numpy().reshape(counts.shape) for c in table[:, 2:]}


def scores(table, column, truth):
    """The root mean square error, and how often intervals hold the truth."""
    is_covered = (table["low"] <= truth) & (truth <= table["high"])
    return math.sqrt(np.mean((table[column] - truth) ** 2.0)), is_covered.mean()


def total_scores(periods, width, branches=None):
    counts = np.random.default_rng(0).poisson(1000, (periods, width))
    return scores(published(counts, branches=branches), "total", counts.cumsum(axis=0))


def series(periods, seed):
    random, time = np.random.default_rng(seed), np.arange(periods)
    return {
        "calm": random.poisson(20, periods),
        "slow wave": random.poisson(200 + 150 * np.sin(time / 60)),
        "fast wave": random.poisson(3000 + 2000 * np.sin(time / 5)),
        "random walk": 5000 + random.integers(-8, 9, periods).cumsum(),
        "rare jumps": random.poisson(np.repeat(random.integers(50, 500, periods), 197)[:periods]),
    }


def fixed_schedule(counts, interval):
    """The error of measuring at fixed intervals, and repeating the last noisy count."""
    noise = BUDGET.share(exact(interval) / WINDOW).noise.variance
    stale = counts - np.repeat(counts[::interval], interval)[: len(counts)]
    return math.sqrt(noise + np.mean(stale**2))


def main():
    print("| periods | error | / log^1.5 | coverage | binary tree | noise on each period |")
    for periods in (10, 100, 1000, 10_000):
        (error, coverage), (binary, _) = (total_scores(periods, 300, b) for b in (None, 2))
        naive = math.sqrt(BUDGET.noise.variance * (periods + 1) / 2)
        figures = f"{error:.1f} | {error / math.log(periods) ** 1.5:.2f} | {coverage:.3f}"
        print(f"| {periods:,} | {figures} | {binary:.1f} | {naive:.1f} |")
    print("\n| counts | error | coverage | measured | every period | once a window |")
    for name in series(1, 0):
        runs = []
        for seed in range(5):
            counts = series(1500, seed)[name]
            table = published(counts[:, None], WINDOW, seed=seed)
            fixed = (fixed_schedule(counts, interval) for interval in (1, WINDOW))
            runs.append(
                [*scores(table, "count", counts[:, None]), table["measured"].mean(), *fixed]
            )
        figures = "{:.1f} | {:.2f} | {:.0%} | {:.1f} | {:.1f}".format(*np.mean(runs, axis=0))
        print(f"| {name} | {figures} |")


if __name__ == "__main__":
    main()
