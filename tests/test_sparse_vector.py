"""The sparse vector's exact loss, and the reusable holdout."""

import copy
import functools
import itertools
import pickle
from bisect import bisect_left
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

import neighbours
import noisewall
from noisewall.models import ReusableHoldout, SparseVector
from noisewall.models.terms import TrainingTerms, access_under
from noisewall.privacy.distributions import TwoSidedGeometric
from noisewall.privacy.mechanisms.sparse_vector import ONE, AboveThreshold
from support import accounts

SHIFTS, SURE = np.arange(-18, 19), 10**6


class Script:
    """In place of the noise: given draws, and a note of the scale that each was asked at."""

    def __init__(self, draws):
        self.draws, self.scales = iter(draws), []

    def noisy(self, values, noise, label):
        self.scales.append(float(noise.scale / ONE))
        return values + next(self.draws) * ONE


def scripted(script, cutoff, **budget):
    """Return a way to ask whether a value reaches zero. One row can move it by one."""
    access = access_under(TrainingTerms(seed=0, **budget))
    gate = AboveThreshold(access.spec, access.request, cutoff, Fraction(1))
    gate.charge(np.zeros(1), None, "")
    gate._session._source = script
    return SimpleNamespace(gate=gate, reaches=lambda value: gate.exceeds(np.abs, -value * ONE))


def worst_loss(make, questions):
    """Of every answer to every pair of value lists that differ by at most one in each place.

    The chances come from running the gate itself, to find the least draw that gives a yes.
    """

    @functools.cache
    def least_yes(passed, value, shift):
        def answer(draw):
            gate = make(script := Script([shift, *[SURE] * passed, draw]))
            return [gate.reaches(v) for v in [0] * passed + [value]][-1], script

        draws = range(-32, 32)
        least = draws[bisect_left(draws, True, key=lambda draw: answer(draw)[0])]
        return least, answer(0)[1].scales

    @functools.cache
    def yes(passed, value):
        found = [least_yes(passed, value, shift) for shift in SHIFTS]
        return stats.dlaplace.sf([least - 1 for least, _ in found], 1 / found[0][1][-1])

    cutoff = make(Script([])).gate.left
    start = stats.dlaplace.pmf(SHIFTS, 1 / least_yes(0, 0, 0)[1][0])

    def probabilities(values, passed=0, mass=start):
        if passed == cutoff or not values:
            return [mass.sum()]
        probability, rest = yes(passed, values[0]), values[1:]
        return probabilities(rest, passed, mass * (1 - probability)) + probabilities(
            rest, passed + 1, mass * probability
        )

    lists = list(itertools.product((0, 1), repeat=questions))
    return np.ptp(np.log([probabilities(values) for values in lists]), axis=0).max()


def correct(script):
    return scripted(script, 2, epsilon=4)


def narrowed(name, factor):
    def make(script):
        made = correct(script)
        setattr(made.gate, name, TwoSidedGeometric(getattr(made.gate, name).scale / factor))
        return made

    return make


def test_the_exact_loss_is_within_epsilon_and_that_of_broken_variants_is_not():
    assert 3 < worst_loss(correct, 7) <= 4
    assert worst_loss(narrowed("_of_value", 2), 7) > 4.1
    assert worst_loss(narrowed("_of_threshold", 50), 7) > 4.1


@pytest.mark.parametrize("unit", ["epsilon", "rho"])
def test_the_worst_questions_lose_all_that_is_charged(unit):
    """A replacement raises each sum that is a no, and lowers each that is a yes."""
    privacy, asked = {unit: 5.0, "neighbors": "replace"}, [(1, False), (0, True)] * 3
    assert neighbours.questions(False, privacy, asked, 3, max_rows=2)["replace"] > 0.999999


def test_one_charge_buys_answers_until_the_cutoff_even_on_threads():
    rows = np.arange(1000)
    vector = SparseVector(rows, cutoff=3, epsilon=5, account="survey")
    assert not any(vector.above(lambda x: x < 100, 300) for _ in range(20))

    def ask(_):
        try:
            return vector.above(lambda x: x < 500, 300)
        except noisewall.BudgetError:
            return None

    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(ask, range(12)))
    assert (answers.count(True), answers.count(None), vector.left) == (3, 9, 0)
    assert accounts()["survey"]["spent"] == 5


def test_it_has_no_second_life(monkeypatch):
    holdout = ReusableHoldout(np.ones(500), tolerance=0.1, cutoff=1, epsilon=5, seed=0)
    for duplicate in (copy.copy, copy.deepcopy, pickle.dumps):
        with pytest.raises(noisewall.InputError, match="cannot be copied"):
            duplicate(holdout)
    with monkeypatch.context() as patch:
        patch.setattr("os.getpid", lambda: 0)
        with pytest.raises(noisewall.InputError, match="another process"):
            holdout.mean(np.abs, 1)
    assert holdout.mean(np.abs, 0.99) == 0.99
    assert holdout.mean(lambda x: x / 2, 0) == pytest.approx(0.5, abs=0.03)
    with pytest.raises(noisewall.BudgetError, match="spent"):
        holdout.mean(np.abs, 1)


def test_bad_questions_cost_nothing():
    rows, terms = np.ones(5), {"epsilon": 1, "account": "survey"}
    for data, options in (((rows, rows), {}), (rows, {"cutoff": 0}), (rows, {"ids": [1] * 5})):
        with pytest.raises(noisewall.InputError, match="No budget was spent"):
            SparseVector(data, **terms, **options)
    with pytest.raises(noisewall.InputError, match="tolerance"):
        ReusableHoldout(rows, tolerance=5, **terms)
    assert not accounts()
    vector = SparseVector(rows, **terms)
    for statistic, threshold in ((np.sum, 0), (lambda _: ["yes"] * 5, 0), (np.abs, np.nan)):
        with pytest.raises(noisewall.InputError):
            vector.above(statistic, threshold)
    assert vector.left == 1


def test_the_holdout_is_not_overfitted_where_exact_answers_would_be():
    """Labels are coin flips. Features that seem to predict them on both sets are put to a vote."""
    train, held = np.random.default_rng(0).choice([-1, 1], (2, 1000, 300))  # feature times label

    def claimed(mean):
        own = (train > 0).mean(axis=0)
        checked = np.array([mean(lambda x, j=j: x[:, j] > 0, own[j]) for j in range(len(own))])
        votes = np.sign(own - 0.5) * ((own - 0.5) * (checked - 0.5) > 0)
        return mean(lambda x: x @ votes > 0, (train @ votes > 0).mean())

    assert claimed(lambda statistic, _: statistic(held).mean()) > 0.59
    holdout = ReusableHoldout(held, tolerance=0.06, cutoff=20, rho=5, seed=0)
    assert claimed(holdout.mean) < 0.55
