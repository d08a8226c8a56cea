"""The parts of the estimator of amounts, each beside a slow and obvious twin."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from noisewall.releases.estimation.amounts import between, cells
from noisewall.releases.estimation.amounts.shape import shape_of
from noisewall.releases.estimation.amounts.support import first_guess
from noisewall.releases.strategy.knots import LADDERS, knots_of
from noisewall.spec.amounts import AmountColumn
from noisewall.spec.column import Column


def binned(values, knots):
    return np.array([np.interp(values, knots, row).sum() for row in np.eye(len(knots))])


@given(st.integers(-(10**14), 10**14), st.integers(1, 10**14), st.integers(0, len(LADDERS) - 2))
def test_knots_rise_from_bound_to_bound_and_are_few(low, width, ladder):
    knots = knots_of(AmountColumn(Column("x"), low, low + width, Fraction(1)), ladder)
    assert (knots[0], knots[-1]) == (low, low + width)
    assert (np.diff(knots) > 0).all()
    assert len(knots) <= 36 * len(LADDERS[ladder])


@pytest.mark.parametrize("mass", [0.02, 0.5, 3, 40])
@pytest.mark.parametrize("noise", [0.01, 1, 9, 400])
def test_the_posterior_of_a_knot_is_that_of_quadrature(mass, noise):
    variance, deviation = 2 * mass + 0.01 * mass**2, noise**0.5
    shape, grid = mass**2 / variance, (np.arange(200_000) + 0.5) / 1000
    filled = min(2 * shape / (1 + shape), 1)
    prior = (
        stats.expon(scale=mass / filled) if shape < 1 else stats.gamma(shape, scale=variance / mass)
    )
    for seen in mass + np.array([-0.5, 0, 1, 2.5]) * (deviation + variance**0.5 * (mass > 10)):
        weights = filled * prior.pdf(grid) / 1000 * stats.norm.pdf(seen, grid, deviation)
        whole = weights.sum() + (1 - filled) * stats.norm.pdf(seen, 0, deviation)
        mean = weights @ grid / whole
        spread = weights @ grid**2 / whole - mean**2
        found = cells.knot_posterior(mass, variance, seen, noise)
        assert found[0] == pytest.approx(mean, abs=0.2 * spread**0.5)
        assert found[1] == pytest.approx(spread, rel=0.45)


def test_a_large_cell_has_the_posterior_of_a_dense_gaussian():
    random, knots = np.random.default_rng(0), np.array([0.0, 10, 20, 50, 100, 0])
    shares, size, noise = np.array([0.2, 0.3, 0.25, 0.1, 0.05, 0.1]), 20_000.0, 900.0
    prior, factors = np.array([1.5, 0.01, 0.03, 0.03, 0.03, 0.03]), random.normal(size=(6, 5))
    seen, total, total_noise, size_noise = (
        size * shares + random.normal(0, 80, 6),
        -600_000.0,
        4e6,
        100.0,
    )
    shapes, summary, ones = (
        np.empty((1, 6), np.float32),
        np.empty((1, 4)),
        np.ones((1, 6), np.float32),
    )
    expected = cells.Expected(
        shares[None].astype(np.float32), ones, ones, np.zeros((1, 3), int), np.zeros(6)
    )
    observed = cells.Observed(
        seen[None],
        *np.array([[noise], [total := total + 50_000], [total_noise], [size], [size_noise]]),
    )
    cells.posterior(
        expected,
        observed,
        cells.Terms(knots, factors, np.array([0.0, 50, 100]), False, False, np.zeros(0)),
        prior,
        0,
        shapes,
        summary,
    )

    masses = size * shares
    slopes = masses[:, None] * (factors - shares @ factors) * 0.03
    covariance = np.diag(masses * (1.5 + 1e-4 * masses)) + slopes @ slopes.T
    design = np.vstack([np.eye(6), np.ones(6), (knots - 50) * (np.arange(6) < 5)])
    noises = np.diag([noise] * 6 + [size_noise, total_noise])
    gain = covariance @ design.T @ np.linalg.inv(design @ covariance @ design.T + noises)
    mean = masses + gain @ (np.append(seen, [size, total]) - design @ masses)
    variance = knots @ (covariance - gain @ design @ covariance) @ knots
    assert summary[0, cells.SUM] == pytest.approx(knots @ mean, abs=0.1 * variance**0.5)
    assert summary[0, cells.SUM_VARIANCE] == pytest.approx(variance, rel=0.05)
    assert shapes[0] == pytest.approx(mean / mean.sum(), abs=3e-4)


def quantiles_of(shape, values, ranks):
    gaps = between.fit_gaps(shape, binned(values, shape.knots)[None], np.array([1.0 * len(values)]))
    return between.quantiles(shape, gaps, ranks)[0, 0]


def test_quantiles_follow_a_shift_that_is_far_smaller_than_a_gap():
    random, amount = np.random.default_rng(0), AmountColumn(Column("x"), 0, 2000, Fraction(1))
    knots, fine = (np.array(knots_of(amount, ladder), float) for ladder in (1, 3))
    shape = shape_of(knots, fine, binned(random.normal(505, 50, 200_000), fine))
    ranks = np.array([[0.1, 0.5, 0.9]])
    found = quantiles_of(shape, random.normal(470, 50, 200_000), ranks)
    assert found == pytest.approx(stats.norm.ppf(ranks[0], 470, 50), abs=1.5)


def test_quantiles_follow_a_cell_that_differs_from_all_records_and_find_its_heaps():
    random, amount = np.random.default_rng(0), AmountColumn(Column("x"), 0, 500_000, Fraction(1))
    knots, fine = (np.array(knots_of(amount, ladder), float) for ladder in (1, 3))

    def incomes(middle):
        values = np.exp(random.normal(middle, 0.7, 50_000))
        return np.where(random.random(50_000) < 0.15, 24_000, values)

    shape, own = shape_of(knots, fine, binned(incomes(10), fine)), incomes(10.3)
    ranks = np.array([[0.05, 0.25, 0.45, 0.75, 0.95]])
    found = quantiles_of(shape, own, ranks)
    assert found == pytest.approx(np.quantile(own, ranks[0]), rel=0.02)
    assert found[2] == 24_000


@pytest.mark.parametrize("is_heavy", [False, True])
def test_noise_far_beyond_the_records_is_not_taken_for_records(is_heavy):
    random = np.random.default_rng(0)
    knots = np.array(knots_of(AmountColumn(Column("x"), 0, 10**14, Fraction(1)), 1), float)
    true = np.append(binned(np.exp(random.normal(5, 1, 5000)), knots), 0)
    for _ in range(300):
        noise = (
            random.laplace(0, 3 / 2**0.5, len(true)) if is_heavy else random.normal(0, 3, len(true))
        )
        columns, masses = first_guess(knots, true + noise, 9.0, 5000, is_heavy)
        assert true[columns].sum() > 4980
        assert masses[:-1] @ knots[columns[:-1]] < 2 * true[:-1] @ knots
