"""The accountant against published values, and against losses that are worked out exactly."""

import itertools
import json
import math
from fractions import Fraction
from importlib.util import find_spec

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, stats

import noisewall
from noisewall.accounting.accountant import (
    Concentrated,
    Gaussian,
    InParallel,
    InSequence,
    Laplace,
    NoisyCounts,
    Pure,
    Renyi,
    Sampled,
)
from noisewall.accounting.attacker import log_odds_shift, simple_epsilon, true_positive_rates
from noisewall.privacy.budget import Budget, exact
from support import SHARED, needs_shared

needs_dp_accounting = pytest.mark.skipif(
    not find_spec("dp_accounting"), reason="needs dp-accounting"
)
WITH_AND_WITHOUT_DISTRIBUTIONS = [False, pytest.param(True, marks=needs_dp_accounting)]


@needs_dp_accounting
@needs_shared
def test_the_reference_values():
    for case in json.loads((SHARED / "reference" / "accounting.json").read_text()):
        name, value, tolerance = case["name"], case["value"], 3e-4
        inputs = {key: exact(x) for key, x in case["inputs"].items() if not isinstance(x, str)}
        delta = inputs["delta"]
        if name == "zcdp_to_epsilon":
            ours = Concentrated(inputs["rho"]).epsilon(delta)
            tolerance = 2e-3 if "default orders" in case["method"] else 1e-10
        elif name == "zcdp_to_epsilon_simple":
            ours, tolerance = simple_epsilon(float(inputs["rho"]), float(delta)), 1e-12
        elif name == "continuous_gaussian_epsilon":
            ours = Gaussian(exact((2 * inputs["rho"]) ** -0.5)).epsilon(delta, distributions=True)
            assert ours >= value
        elif name == "analytic_gaussian_sigma":
            ours, value = Gaussian(exact(value)).epsilon(delta, True), float(inputs["epsilon"])
        elif name == "subsampled_gaussian_epsilon":
            steps = InSequence(
                (Sampled(Gaussian(inputs["sigma"]), inputs["q"]),), int(inputs["steps"])
            )
            ours = steps.epsilon(delta, distributions="PLD" in case["method"])
        else:
            kind = {
                "laplace_composition_epsilon": Laplace,
                "discrete_laplace_composition_epsilon": Pure,
            }
            ours = InSequence((kind[name](inputs["epsilon_each"]),), int(inputs["k"])).epsilon(
                delta, True
            )
            tolerance = 1e-3
        assert ours == pytest.approx(value, rel=tolerance), case


def true_delta(pairs, epsilon):
    """Of mechanisms in sequence, each given by its outputs' chances on two neighbours."""
    one, other = np.ones(1), np.ones(1)
    for p, q in pairs:
        one, other = np.outer(one, p).ravel(), np.outer(other, q).ravel()
    return max(
        np.maximum(a - math.exp(epsilon) * b, 0).sum() for a, b in ((one, other), (other, one))
    )


def shifted(budget):
    """One count's noisy value, with and without a record."""
    values, (a, b) = np.arange(-45, 47), map(float, budget.noise.decay)
    masses = [
        np.exp(-a * np.abs(x) - b * np.abs(x) * (np.abs(x) - 1) / 2) for x in (values, values - 1)
    ]
    return [mass / mass.sum() for mass in masses]


@pytest.mark.parametrize("distributions", WITH_AND_WITHOUT_DISTRIBUTIONS)
@settings(max_examples=8)
@given(st.sampled_from(["rho", "epsilon"]), st.integers(8, 30), st.integers(3, 8))
def test_the_loss_of_our_noise_is_never_understated(distributions, unit, tenths, digits):
    amount, delta = Fraction(tenths, 10 if unit == "epsilon" else 100), Fraction(1, 10**digits)
    budgets = (
        Budget(unit, amount * 2, "replace"),
        Budget(unit, amount, "replace").share(Fraction(1)),
    )
    loss = InSequence((NoisyCounts(budgets[0]), NoisyCounts(Budget(unit, amount, "add-remove"))))
    epsilon, pairs = loss.epsilon(delta, distributions), [shifted(budgets[0])] * 3
    assert true_delta(pairs, epsilon) <= delta
    if distributions:  # and it is tight, so the check would catch one that is too small
        assert true_delta(pairs, 0.99 * epsilon) > delta


@pytest.mark.parametrize("distributions", WITH_AND_WITHOUT_DISTRIBUTIONS)
def test_sampling_amplifies_no_more_than_it_truly_does(distributions):
    keep, rate = math.e / (1 + math.e), 0.1
    without = np.array([keep, 1 - keep])
    pairs = [(without, (1 - rate) * without + rate * without[::-1])] * 12
    sampled = Sampled(Pure(Fraction(1)), exact(rate))
    assert float(sampled.pure()) == pytest.approx(math.log(1 + rate * (math.e - 1)))
    epsilon = InSequence((sampled,), 12).epsilon(Fraction(1, 1000), distributions)
    assert true_delta(pairs, epsilon) <= 1e-3 and epsilon < 2
    with pytest.raises(noisewall.InputError, match="sampling rate"):
        Sampled(Pure(Fraction(1)), Fraction(2))


def test_compositions_add_exactly_and_disjoint_parts_cost_their_largest():
    tenth, third = Pure(Fraction(1, 10)), Concentrated(Fraction(1, 3))
    assert InSequence((tenth,), 10).pure() == 1 == InSequence((tenth,), 10).epsilon(Fraction(0))
    mixed = InSequence((tenth, third))
    assert (mixed.pure(), mixed.rho()) == (None, Fraction(1, 200) + Fraction(1, 3))
    assert mixed.epsilon(Fraction(0)) == math.inf
    assert InParallel((tenth, third), "add-remove").rho() == Fraction(1, 3)
    assert InParallel((tenth, third), "replace").rho() == Fraction(4, 3)
    assert InParallel((tenth, Pure(Fraction(1))), "replace").pure() == 2


@pytest.mark.parametrize("distributions", WITH_AND_WITHOUT_DISTRIBUTIONS)
def test_a_loss_by_orders_converts_and_composes(distributions):
    tenth, third = Pure(Fraction(1, 10)), Concentrated(Fraction(1, 3))
    delta, by_orders = Fraction(1, 10**6), Renyi({order: order / 3 for order in range(2, 30)})
    assert third.epsilon(delta) <= by_orders.epsilon(delta) < 1.01 * third.epsilon(delta)
    assert InSequence((by_orders, tenth)).epsilon(delta, distributions) > by_orders.epsilon(delta)


@pytest.mark.parametrize("rho", [0.01, 0.5, 2.56])
def test_no_gaussian_attacker_beats_the_curve_or_the_odds(rho):
    budget, rates = Budget("rho", exact(rho), "replace"), np.array([1e-4, 0.01, 0.1, 0.5])
    gaussian = stats.norm.sf(stats.norm.isf(rates) - math.sqrt(2 * rho))
    bound = true_positive_rates(budget, rates)
    assert (gaussian <= bound).all() and (bound < 1).all()
    for false, true in zip(rates, bound, strict=True):  # coins at the bound use up the budget

        def slack(log_order, coins=((true, false), (false, true))):
            order = 1 + math.exp(log_order)
            sums = (
                np.logaddexp(
                    *(
                        order * math.log(p) + (1 - order) * math.log(q)
                        for p, q in ((a, b), (1 - a, 1 - b))
                    )
                )
                for a, b in coins
            )
            return rho - max(sums) / (order - 1) / order

        least = min(
            optimize.minimize_scalar(slack, bounds=(k, k + 2)).fun for k in range(-10, 8, 2)
        )
        assert least == pytest.approx(0, abs=0.002 * rho)
    shift, loss = log_odds_shift(budget, 0.05), stats.norm(rho, math.sqrt(2 * rho))
    assert loss.sf(shift) + loss.cdf(-shift) <= 0.05


def test_the_pure_curve_is_that_of_the_best_test_on_randomised_response():
    budget, lie = Budget("epsilon", Fraction(1), "replace"), 1 / (1 + math.e)
    rates = true_positive_rates(budget, np.array([lie / 2, lie, (1 + lie) / 2]))
    assert rates == pytest.approx([(1 - lie) / 2, 1 - lie, 1 - lie / 2])


def test_explain_a_bare_budget(command, tmp_path):
    found = json.loads(
        command("explain", "--rho", 2.56, "--delta", 1e-10, "--group", 3, "--json")[1]
    )
    assert (round(found["epsilon"], 2), round(found["epsilon_simple"], 2)) == (17.16, 17.92)
    assert found["groups"][0]["rho"] == pytest.approx(9 * 2.56)
    assert found["semantic"]["log_factor"] == 2 * found["epsilon"]
    pure = noisewall.explain(epsilon=0.1)
    assert (pure["epsilon"], pure["delta"], pure["groups"][1]["epsilon"]) == (0.1, 0, 0.4)
    assert [row["factor"] for row in pure["odds"]] == [pytest.approx(math.exp(0.1))]
    assert noisewall.explain(epsilon=2, delta=1e-6)["epsilon"] == pytest.approx(2)
    for unit, amount in itertools.product(("--rho", "--epsilon"), (1e-9, 1, 1e9)):
        code, text, _ = command(
            "explain", unit, amount, "--out", out := tmp_path / f"{unit}{amount}"
        )
        assert code == 0 and "attacker" in text and "Infinity" not in out.read_text()
    for bad in (
        [],
        ["--rho", -1],
        ["--rho", 1, "--delta", 2],
        ["--rho", 1, "--group", 0],
        ["--rho", 1, "--epsilon", 1],
    ):
        assert command("explain", *bad)[0] == 2


@pytest.mark.parametrize("tightest", WITH_AND_WITHOUT_DISTRIBUTIONS)
def test_explain_a_spec_by_level_and_attribute_without_its_records(study, command, tightest):
    study.spec["invariants"] = [{"table": ["home"], "level": "region"}]
    study.spec["budget"] = {
        "levels": {"town": 1, "block": 2, "ward": 1},
        "queries": {"town": {"adult": 1}, "block": {"total": 1, "adult*group": 1}},
    }
    release = study.release()
    (study.folder / "records.csv").unlink()
    found = noisewall.explain(study.folder / "spec.toml", tightest=tightest)
    assert {k: (v["rho"], v["exposed"]) for k, v in found["by_level"].items()} == {
        "region": (1, True),
        "town": (1, False),
        "block": (0.75, False),
    }
    assert {k: (v["rho"], v["exposed"]) for k, v in found["by_attribute"].items()} == {
        "home": (0, True),
        "adult": (0.5, False),
        "group": (0.25, False),
    }
    if tightest:
        assert 0.9 * found["epsilon"] < found.pop("epsilon_tightest") < found["epsilon"]
    assert noisewall.explain(release.path) == found
    assert "exposed by an invariant" in command("explain", release.path)[1]
