"""The sparse vector's exact loss, and the reusable holdout."""

import copy
import functools
import itertools
import pickle
from bisect import bisect_left
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np
import pytest
from noisewall.models.gate import Gate
from scipy import stats

import noisewall
from noisewall.models import ReusableHoldout, SparseVector
from noisewall.privacy.budget import Budget
from noisewall.privacy.ledger import Ledger
from replay import record_and_replay

SHIFTS, SURE = np.arange(-18, 19), 10**6


class Script:
    """In place of the noise: given draws, and a note of the scale that each was asked at."""

    def __init__(self, draws):
        self.draws, self.scales = iter(draws), []

    def noisy_values(self, values, sensitivity, budget, label):
        self.scales.append(float(budget.noise_for(sensitivity).scale))
        return values + next(self.draws)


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

    cutoff = make(Script([])).left
    start = stats.dlaplace.pmf(SHIFTS, 1 / least_yes(0, 0, 0)[1][0])

    def chances(values, passed=0, mass=start):
        if passed == cutoff or not values:
            return [mass.sum()]
        chance, rest = yes(passed, values[0]), values[1:]
        return chances(rest, passed, mass * (1 - chance)) + chances(rest, passed + 1, mass * chance)

    lists = list(itertools.product((0, 1), repeat=questions))
    return np.ptp(np.log([chances(values) for values in lists]), axis=0).max()


def correct(source, cutoff=2):
    return Gate(source, Budget("epsilon", Fraction(4), "replace"), 1, cutoff)


def cutoff_unpaid(source):
    gate = correct(source, cutoff=1)
    gate.left = gate._per_round = 2
    return gate


def shift_unpaid(source):
    gate = correct(source)
    gate._value_budget = gate._value_budget.share(Fraction(2))
    return gate


def exact_threshold(source):
    gate = correct(source)
    gate._threshold_budget = gate._threshold_budget.share(Fraction(50))
    return gate


def test_the_exact_loss_is_within_epsilon_and_that_of_broken_variants_is_not():
    assert 3 < worst_loss(correct, 7) <= 4
    for broken in (cutoff_unpaid, shift_unpaid, exact_threshold):
        assert worst_loss(broken, 7) > 4.1, broken.__name__


@pytest.mark.parametrize("unit", ["epsilon", "rho"])
def test_the_scales_add_up_to_the_budget(unit):
    script = Script(itertools.repeat(0))
    gate = Gate(script, Budget(unit, Fraction(2), "replace"), 5, cutoff=3)
    assert [gate.reaches(value) for value in (-1, 0, 9, 9)] == [False, True, True, True]
    paid = 5 / np.array(script.scales)
    if unit == "epsilon":
        assert paid[0] + 2 * paid[2:].sum() == pytest.approx(2)
    else:  # each round has a threshold of its own
        assert ((paid[[0, 3, 5]] + 2 * paid[[2, 4, 6]]) ** 2 / 2).sum() == pytest.approx(2)


@pytest.mark.parametrize("unit", ["epsilon", "rho"])
@pytest.mark.parametrize("neighbors", ["replace", "add-remove"])
def test_record_and_replay(unit, neighbors):
    spec = {"name": "visits", "attributes": {"adult": [0, 1]}, "data": {"id": "who", "max_rows": 2}}
    spec["privacy"] = {unit: 5, "neighbors": neighbors}
    statistics = (lambda x: x, lambda x: -x, lambda x: np.where(x > 1, np.nan, x), np.isfinite)

    def run(extra):
        rows = np.r_[np.linspace(0, 1, 200), extra]
        terms = {"spec": spec, "seed": 0, "cutoff": 9, "ids": np.minimum(range(len(rows)), 200)}
        if holds_out:
            holdout = ReusableHoldout(rows, tolerance=0.2, **terms)
            return [holdout.mean(f, guess) for f in statistics for guess in (0, 1)]
        vector = SparseVector(rows, **terms)
        return [vector.above(f, threshold) for f in statistics for threshold in (50, 150)]

    for holds_out in (False, True):  # noqa: B007
        assert record_and_replay(run, [np.inf] * 50, [-5.0] if neighbors == "replace" else [])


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
    assert [account.spent for account in Ledger.at(None).accounts()] == [5]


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
    assert not Ledger.at(None).accounts()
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
