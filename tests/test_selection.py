"""The exponential mechanism, noise for a stated sensitivity, and uniform draws."""

from fractions import Fraction

import numpy as np
import pytest
from scipy import stats

from noisewall.privacy.budget import Budget, Sensitivity
from noisewall.privacy.noise import NoiseSource, selection

SOURCE = NoiseSource.from_seed(1)


def test_choices_follow_the_exponential_mechanism():
    scores, rate = (
        np.array([0, 4, 8, 8, -150]),
        Budget("epsilon", Fraction(1), "replace").rate_for(Sensitivity.of_one(2)),
    )
    chosen = [SOURCE.choose(scores, rate, f"{n}") for n in range(2500)]
    seen = np.bincount(chosen, minlength=5)

    def fit(rate):
        masses = np.exp(rate * scores[:4])
        return stats.chisquare(seen[:4], masses / masses.sum() * len(chosen)).pvalue

    assert seen[4] == 0 and fit(0.25) > 0.01 and fit(0.25 * 1.25) < 1e-4


def test_an_extreme_score_keeps_its_chance():
    class Lucky:
        """Proposes the first candidate, and then draws zeros."""

        def next_bytes(self, size):
            return bytes(size)

    assert selection.draw(np.array([-900, 0]), Fraction(1), Lucky()) == 0
    assert SOURCE.choose(np.array([-(2**61), 2**61]), Fraction(1, 2), "far") == 1


def test_a_choice_under_zcdp_costs_an_eighth_of_epsilon_squared():
    for rho in (Fraction(1, 8), Fraction(1, 3), Fraction(1, 10**12)):
        epsilon = 2 * 3 * Budget("rho", rho, "replace").rate_for(Sensitivity.of_one(3))
        assert 0.999999 * rho < epsilon**2 / 8 <= rho


@pytest.mark.parametrize("unit, variance", [("rho", 25 / 2), ("epsilon", 2 * 7**2)])
def test_noise_follows_the_sensitivity(unit, variance):
    budget = Budget(unit, Fraction(1), "replace")
    noisy = SOURCE.noisy(np.full((200, 200), 5), budget.noise_for(Sensitivity(7, 25)), "values")
    assert noisy.shape == (200, 200)
    assert noisy.mean() == pytest.approx(5, abs=0.2)
    assert noisy.var() == pytest.approx(variance, rel=0.04)


@pytest.mark.parametrize("limit", [3, 3 * 2**14, 3 * 2**30, 3 * 2**61])
def test_uniform_draws_have_no_modulo_bias(limit):
    thirds = np.bincount(SOURCE.below(limit, 9000, "uniform") // (limit // 3))
    assert len(thirds) == 3 and stats.chisquare(thirds).pvalue > 0.01
    assert stats.chisquare(thirds, [3375, 3375, 2250]).pvalue < 1e-9
