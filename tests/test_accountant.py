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
from noisewall.accounting.accountant import smallest_passing, tightest_epsilon
from noisewall.accounting.attacker import log_odds_shift, simple_epsilon, true_positive_rates
from noisewall.privacy.budget import Budget, exact
from support import SHARED, needs_shared

needs_dp_accounting = pytest.mark.skipif(
    not find_spec("dp_accounting"), reason="needs dp-accounting"
)


@needs_dp_accounting
@needs_shared
def test_the_reference_values():
    checked = set()
    for case in json.loads((SHARED / "reference" / "accounting.json").read_text()):
        name, inputs = case["name"], case["inputs"]
        if name == "zcdp_to_epsilon":
            ours = noisewall.explain(**inputs)["epsilon"]
            tolerance = 2e-3 if "default orders" in case["method"] else 1e-10
        elif name == "zcdp_to_epsilon_simple":
            ours, tolerance = simple_epsilon(**inputs), 1e-12
        elif name == "discrete_laplace_composition_epsilon":
            tables = [Budget("epsilon", exact(inputs["epsilon_each"]), "add-remove")] * inputs["k"]
            ours, tolerance = tightest_epsilon(tables, exact(inputs["delta"])), 1e-3
        else:  # noise that we do not draw
            continue
        assert ours == pytest.approx(case["value"], rel=tolerance), case
        checked.add(name)
    assert len(checked) == 3


def true_delta(pairs, epsilon):
    """Return the delta of mechanisms in sequence, given their distributions on two neighbours."""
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


@needs_dp_accounting
@settings(max_examples=8)
@given(st.sampled_from(["rho", "epsilon"]), st.integers(8, 30), st.integers(3, 8))
def test_the_loss_of_our_noise_is_tight_and_never_understated(unit, tenths, digits):
    amount, delta = Fraction(tenths, 10 if unit == "epsilon" else 100), Fraction(1, 10**digits)
    budgets = Budget(unit, amount * 2, "replace"), Budget(unit, amount, "add-remove")
    epsilon, pairs = tightest_epsilon(budgets, delta), [shifted(budgets[0])] * 3
    assert true_delta(pairs, epsilon) <= delta < true_delta(pairs, 0.99 * epsilon)


def test_a_delta_too_small_for_distributions_still_gets_a_sound_bound():
    tables, delta, each = 400, Fraction(1, 10**13), 0.05
    epsilon = tightest_epsilon([Budget("epsilon", exact(each), "add-remove")] * tables, delta)
    truthful = np.arange(tables + 1)  # of as many randomised responses
    masses = stats.binom.pmf(truthful, tables, 1 / (1 + math.exp(-each)))
    losses = each * (2 * truthful - tables)
    assert masses @ np.maximum(-np.expm1(epsilon - losses), 0) <= delta
    assert epsilon < tables * each / 2


@pytest.mark.parametrize(("least", "found"), [(-1, 1), (2.5, 3), (3, 3), (7.5, 8), (99, 8)])
def test_a_search_ends_on_the_safe_side(least, found):
    assert smallest_passing(lambda value: value >= least, 8.0, 3) == found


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


@pytest.mark.parametrize("tightest", [False, pytest.param(True, marks=needs_dp_accounting)])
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
