"""The error of one table under local, shuffled, joint and central trust, at one epsilon.

python -m benchmarks.trust SHARED/data/rhode-island-2010/persons.parquet race 63

The column holds whole numbers from 1 up to the last argument.
"""

import sys
from fractions import Fraction

import numpy as np
import polars as pl

from benchmarks.local_accuracy import reports
from noisewall.local import Survey, estimators, shuffled_epsilon
from noisewall.privacy.budget import Budget
from noisewall.privacy.noise import NoiseSource
from noisewall.privacy.shares import Sharing
from noisewall.spec.model import PrivacySection

EPSILON, DELTA, TRIALS = 1, 1e-10, 20
SHARING = Sharing(holders=5, colluders=1)


def largest_local_epsilon(people):
    low, high = EPSILON * 100, 2000  # in hundredths
    while high - low > 1:
        middle = (low + high) // 2
        fits = shuffled_epsilon(middle / 100, people, DELTA) <= EPSILON
        low, high = (middle, high) if fits else (low, middle)
    return low / 100


def collected(codes, size, epsilon, seed):
    survey = Survey(epsilon=epsilon, values=range(size))
    tally = estimators.Tally.of(survey._protocol, [reports(survey, codes, seed)])
    return estimators.counts(survey._protocol, tally, survey.values)[0]


def shared(truth, noise, source):
    """Return what is left of the holders' messages once their masks have cancelled."""
    scale = SHARING.scale([noise])
    total = truth * scale
    for holder in range(SHARING.holders):
        total = source.noisy(total, SHARING.share(noise, scale), f"holder {holder}")
    return np.rint(total / scale)


def main(path, column, size):
    everyone, size = pl.read_parquet(path)[column].to_numpy().astype(np.int64) - 1, int(size)
    budget = Budget("epsilon", Fraction(EPSILON), "replace")
    gaussian = PrivacySection(epsilon=float(EPSILON), delta=DELTA).budget.noise
    print(
        "| people | local | shuffled | joint | central with δ | central | local ε when shuffled |"
    )
    for people in (1000, 30_000, len(everyone)):
        codes = np.random.default_rng(0).choice(everyone, people, replace=False)
        truth, loose, errors = np.bincount(codes, minlength=size), largest_local_epsilon(people), []
        for seed in range(TRIALS):
            found = [collected(codes, size, epsilon, seed) for epsilon in (EPSILON, loose)]
            source = NoiseSource.from_seed(seed)
            found.append(shared(truth, gaussian, source))
            found += [source.noisy(truth, own, "table") for own in (gaussian, budget.noise)]
            errors.append([estimators.consistent(1.0 * f, people, True) - truth for f in found])
        figures = " | ".join(f"{error:,.1f}" for error in np.abs(errors).mean(axis=(0, 2)))
        print(f"| {people:,} | {figures} | {loose} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
