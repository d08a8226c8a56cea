"""Lower bounds on epsilon hold for our mechanisms, and catch broken ones."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from scipy.stats import binomtest

from benchmarks.audit_epsilon import halved_noise, noise_bound, selection_bound
from noisewall import InputError, audit
from noisewall.audit.epsilon import binomial_limits
from noisewall.privacy.budget import Budget
from noisewall.privacy.distributions import DiscreteGaussian
from noisewall.privacy.measurer import Measurer


def test_the_limits_are_clopper_and_pearsons():
    for hits in (0, 1, 17, 40):
        assert binomial_limits(np.array(hits), 40, 0.1) == pytest.approx(
            tuple(binomtest(hits, 40).proportion_ci(0.9))
        )


def test_the_bound_is_too_high_no_more_often_than_it_says(monkeypatch):
    def false_alarms():
        trials = np.sort(np.random.default_rng(0).normal(size=(60, 2, 400)))
        return np.mean([audit.epsilon_lower_bound(*t, confidence=0.6).epsilon > 0 for t in trials])

    assert 0 < false_alarms() <= 0.4

    def no_margin(hits, runs, risk):
        return 2 * [(hits + 0.5) / runs]

    monkeypatch.setattr("noisewall.audit.epsilon._split", lambda scores, _: (scores, scores))
    monkeypatch.setattr("noisewall.audit.epsilon.binomial_limits", no_margin)
    assert false_alarms() > 0.4  # a naive bound: bare rates, at a threshold from the same runs


def test_the_bound_is_tight_in_either_order_and_allows_for_delta():
    random = np.random.default_rng(1)
    first, second = random.laplace(size=20_000), random.laplace(1, size=20_000)
    assert 0.9 < audit.epsilon_lower_bound(first, second).epsilon <= 1
    assert 0.9 < audit.epsilon_lower_bound(-second, -first).epsilon <= 1
    telling = np.where(random.random(20_000) < 0.01, np.inf, second)
    assert audit.epsilon_lower_bound(first, telling).epsilon > 2
    assert audit.epsilon_lower_bound(first, telling, delta=0.01).epsilon <= 1


@pytest.mark.parametrize(
    ("first", "options"),
    [([1] * 5, {}), ([np.nan] * 30, {}), ([1] * 30, {"delta": 1}), ([1] * 30, {"confidence": 1})],
)
def test_bad_scores_and_options(first, options):
    with pytest.raises(InputError):
        audit.epsilon_lower_bound(first, [0] * 30, **options)


@pytest.mark.parametrize(
    ("bound", "unit", "amount", "runs"),
    [
        (noise_bound, "epsilon", 1, 20_000),
        (noise_bound, "rho", 1, 20_000),
        (selection_bound, "epsilon", 2, 400),
    ],
)
def test_each_mechanism_keeps_its_claim_and_is_caught_with_half_the_noise(
    bound, unit, amount, runs
):
    budget = Budget(unit, Fraction(amount), "add-remove")
    found, claimed = bound(budget, runs)
    assert 0 < found <= claimed
    with halved_noise():
        assert bound(budget, runs)[0] > claimed


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"privacy": {"epsilon": 2.0, "neighbors": "add-remove"}, "invariants": []},
        {"budget": {"sparse_from": "block"}, "invariants": [{"table": ["adult"], "level": "town"}]},
    ],
)
def test_a_release_keeps_its_claim_and_is_caught_with_half_the_noise(study, changes):
    study.spec |= changes
    found = audit.check_epsilon(study.write(), runs=10_000)
    assert found["within_claim"]
    assert found["claimed"] / 4 < found["lower_bound"] < found["claimed"]
    assert ("block", "detailed") in [(query["place"], query["query"]) for query in found["queries"]]
    with halved_noise():
        broken = audit.check_epsilon(study.write(), runs=10_000)
    assert broken["lower_bound"] > broken["claimed"]
    assert "REFUTED" in broken["summary"][1]
    assert not study.ledger.exists()


@pytest.mark.parametrize("kind", ["tables", "wide"])
def test_a_plan_of_tables_keeps_its_claim_and_is_caught_with_half_the_noise(study, kind):
    spec = study.of_kind(kind).write()
    found = audit.check_epsilon(spec, runs=5000)
    assert found["within_claim"] and found["lower_bound"] > found["claimed"] / 4
    with halved_noise():
        assert not audit.check_epsilon(spec, runs=5000)["within_claim"]


def test_one_query_with_half_the_noise_is_named(study, monkeypatch):
    honest = Measurer._measure_areas

    def measure(self, store):
        areas = {"ward": DiscreteGaussian(self.questions.areas["ward"].sigma_squared / 4)}
        honest(replace(self, questions=self.questions._replace(areas=areas)), store)

    monkeypatch.setattr(Measurer, "_measure_areas", measure)
    study.spec["budget"] = {"levels": {"block": 9, "ward": 1}}
    found = audit.check_epsilon(study.write(), runs=10_000)
    assert [query["place"] for query in found["queries"] if not query["within_claim"]] == ["ward"]
    assert found["lower_bound"] < found["claimed"]
    assert not found["within_claim"]


def test_a_count_that_is_stored_without_noise_is_caught(study, monkeypatch):
    def measure(self, store):
        store.write_area("ward", self.records[-1].read().count)

    monkeypatch.setattr(Measurer, "_measure_areas", measure)
    found = audit.check_epsilon(study.write(), runs=1000)
    assert found["lower_bound"] == found["reach"]
    assert not found["within_claim"]


def test_too_few_runs_for_a_large_budget_are_admitted(study):
    study.spec["privacy"]["rho"] = 50.0
    assert "too little to test" in audit.check_epsilon(study.write(), runs=1000)["summary"][-1]
