"""The guarantee of the models: sensitivities, the ledger, people, and the price of DP-SGD."""

import itertools
import math
import pickle
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import logsumexp

import neighbours
import noisewall
from neighbours import FEATURES, TARGETS
from neighbours import MODELS as OPTIONS
from noisewall import models
from noisewall.models.pricing import Schedule
from noisewall.privacy.accounts import Amount
from noisewall.privacy.budget import Budget, exact
from noisewall.privacy.ledger import Ledger
from noisewall.privacy.noise import NoiseSource
from noisewall.privacy.records.arrays import owners_of
from noisewall.privacy.sampling import SampledStep
from noisewall.privacy.vector_sums import LONGEST_ROW, VectorSums
from noisewall.spec.model import DataSection
from support import accounts, charges

pytest.importorskip("sklearn")

from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

SPEC = {"name": "survey", "attributes": {"adult": [0, 1]}}
every_model = pytest.mark.parametrize("name", OPTIONS)


def make(name, **terms):
    return getattr(models, name.split()[0])(**{"bounds": (-1, 1), **OPTIONS[name], **terms})


def with_person(row, target, copies=1):
    features = np.vstack((FEATURES, np.tile(row, (copies, 1))))
    return features, np.r_[TARGETS, [target] * copies], np.r_[np.arange(60), [60] * copies]


@every_model
@pytest.mark.parametrize("unit", ["epsilon", "rho"])
def test_a_person_at_the_bounds_loses_most_of_what_is_charged(name, unit):
    used = neighbours.model(name, {unit: 0.7, "neighbors": "add-remove"}, max_rows=2)
    assert used["add-remove"] > 0.6


ROWS = st.lists(
    st.lists(st.integers(-(2**23), 2**23), min_size=3, max_size=3), min_size=2, max_size=2
)


@settings(max_examples=30)
@given(ROWS, ROWS, st.sampled_from(["rho", "epsilon"]), st.sampled_from(["replace", "add-remove"]))
def test_no_row_moves_a_sum_beyond_its_sensitivity(rows, weights, unit, neighbors):
    sums, found = VectorSums(2 if unit == "rho" else 1, 1), []
    for row, weight in zip(rows, weights, strict=True):
        grid = sums.rounded(np.array([row], float), LONGEST_ROW)
        for values, change, *_ in (
            sums.products(grid),
            sums.weighted(grid, np.array([weight], float), 2**30),
        ):
            found.append((values.astype(object), change[neighbors]))
    for (one, sensitivity), (other, _) in zip(found[:2], found[2:], strict=True):
        moved = np.abs(one - other * (neighbors == "replace"))
        assert (moved**2).sum() <= sensitivity.l2_squared
        assert moved.sum() <= sensitivity.l1 or unit == "rho"


def test_sums_at_the_bounds_are_exact_beyond_the_reach_of_floats():
    sums, rows = VectorSums(1, 1), 2**21 + 1001
    found, *_ = sums.products(sums.rounded(np.full((rows, 1), LONGEST_ROW - 1.0)))
    total = rows * (LONGEST_ROW - 1) ** 2
    assert int(found[0]) == total != int(float(total))


@every_model
def test_odd_rows_get_a_finite_model_of_the_declared_shape(name):
    odd = np.array([[np.nan, np.inf], [-np.inf, 1e308], [5e-324, np.nan]])
    for rows, budget in itertools.product((0, 3), ({"epsilon": 0.001}, {"rho": 1e4})):
        model = make(name, seed=rows, **budget).fit(odd[:rows], [np.nan, 2, 2][:rows])
        answer = model.transform(odd) if name == "PCA" else model.predict(odd)
        assert np.isfinite(answer).all() and len(answer) == 3
        assert list(getattr(model, "classes_", [])) == OPTIONS[name].get("classes", [])
        assert np.isfinite(getattr(model, "coef_", 0)).all()
        assert not model.privacy_["private"] and "NOT PRIVATE" in model.privacy_["warning"]
    assert not charges()


def test_large_whole_numbers_do_not_wrap():
    model = models.PCA(bounds=(0, 2**31), epsilon=1e4, seed=0).fit(np.full((3, 1), 2**30, np.int32))
    assert model.mean_[0] == pytest.approx(2**30, rel=0.01)


def test_ten_tenths_spend_the_limit_and_the_next_fit_reads_nothing():
    spec = SPEC | {"privacy": {"epsilon": 0.1, "limit": 1}}
    fits = [make("PCA", spec=spec).fit(FEATURES) for _ in range(10)]
    assert len({fit.explained_variance_.tobytes() for fit in fits}) == 10
    statement = {"private": True, "account": "survey", "epsilon": 0.1, "neighbors": "replace"}
    assert fits[0].privacy_ == statement | {"protects": "row"}
    for terms in ({"spec": spec}, {"account": "survey", "epsilon": 0.1}):
        with pytest.raises(noisewall.BudgetError, match="No budget was spent"):
            make("PCA", **terms).fit("not even rows")
    assert sum(charge.cost for charge in charges()) == 1


def test_the_charge_comes_before_the_noise_and_no_secret_is_kept(monkeypatch):
    def fresh():
        assert [charge.purpose for charge in charges()] == ["model LinearRegression"]
        return NoiseSource(b"a secret that is easy to find")

    monkeypatch.setattr(NoiseSource, "fresh", fresh)
    features, targets, _ = with_person([0.123456789, 0], 1.23456789)
    model = make("LinearRegression", account="survey", rho=1).fit(features, targets)
    saved = pickle.dumps(model)
    for secret in (b"easy to find", features[-1, 0].tobytes(), targets[-1].tobytes()):
        assert secret not in saved
    assert (pickle.loads(saved).predict(FEATURES) == model.predict(FEATURES)).all()


def test_every_step_and_fit_of_a_search_pays_from_the_allowance():
    make("PCA", account="survey", rho=1).fit(FEATURES)
    Ledger.at(None).allow("survey", "ada", Amount("rho", Fraction(1)), "")
    terms = {"account": "survey", "analyst": "ada", "rho": 0.1}
    steps = make_pipeline(make("PCA", **terms), make("LogisticRegression", **terms))
    search = GridSearchCV(steps, {"pca__n_components": np.arange(1, 3)}, cv=2)
    search.fit(FEATURES, TARGETS)
    assert [charge.analyst for charge in charges()] == [None] + ["ada"] * 10
    with pytest.raises(noisewall.BudgetError, match="ada"):
        clone(steps).fit(FEATURES, TARGETS)


PEOPLE = SPEC | {"data": {"id": "who"}, "privacy": {"neighbors": "add-remove"}}


@pytest.mark.parametrize(
    ("name", "terms", "change", "words"),
    [
        ("PCA", {"bounds": None}, {}, "bounds is missing"),
        ("PCA", {"bounds": ([0, 0, 0], 1)}, {}, "bounds is missing"),
        ("PCA", {"bounds": (0, np.inf)}, {}, "infinite"),
        ("PCA", {"bounds": (1, 1)}, {}, "empty"),
        ("PCA", {"bounds": {"a": (0, 1)}}, {}, "data frame"),
        ("PCA", {"n_components": 3}, {}, "n_components"),
        ("PCA", {"epsilon": np.nan}, {}, "epsilon is"),
        ("PCA", {"epsilon": 1e-9}, {}, "nothing but noise"),
        ("PCA", {"epsilon": None}, {}, "given as nothing"),
        ("PCA", {"rho": 1}, {}, "given as rho and epsilon"),
        ("PCA", {"account": None}, {}, "no account"),
        ("PCA", {"account": " "}, {}, "account is"),
        ("PCA", {"seed": 0.5}, {}, "seed is"),
        ("PCA", {"neighbors": "swap"}, {}, "neighbors is"),
        ("PCA", {"spec": PEOPLE}, {}, "either a spec or an account"),
        ("PCA", {"spec": PEOPLE, "account": None, "neighbors": "replace"}, {}, "protects"),
        ("PCA", {"spec": PEOPLE, "account": None}, {}, "Pass that column as ids"),
        ("PCA", {"spec": PEOPLE, "account": None}, {"ids": ["07", *range(1, 60)]}, "repeats 1 key"),
        (
            "PCA",
            {"spec": PEOPLE | {"data": {"max_rows": 2}}, "account": None},
            {},
            "Name their key as id",
        ),
        ("PCA", {}, {"ids": [np.nan, *range(59)]}, "missing value"),
        ("PCA", {}, {"ids": ["NA", *range(59)]}, "missing value"),
        ("PCA", {}, {"ids": [1, 2]}, "one key for each row"),
        ("PCA", {}, {"X": [["one", 2]]}, "cannot use X"),
        ("PCA", {}, {"X": [[10**400, 2]]}, "cannot use X"),
        ("PCA", {}, {"X": np.zeros((1, 1001))}, "1,000 columns"),
        ("LinearRegression", {"target_bounds": None}, {}, "target_bounds is missing"),
        ("LinearRegression", {}, {"y": TARGETS[1:]}, "differ in length"),
        ("LogisticRegression", {"classes": None}, {}, "classes is missing"),
        ("LogisticRegression", {"classes": [0, "2"]}, {}, "of one kind"),
        ("LogisticRegression", {"classes": [0, 1]}, {}, 'the label "2.0"'),
        ("LogisticRegression", {"classes": range(700)}, {}, "2,048 coefficients"),
        ("SGDRegressor", {"sampling_rate": 0}, {}, "sampling_rate"),
        ("SGDRegressor", {"steps": 1.5}, {}, "steps"),
        ("SGDRegressor", {"clip": -1}, {}, "clip"),
    ],
)
def test_bad_input_is_refused_for_free(name, terms, change, words):
    model = make(name, **{"account": "survey", "epsilon": 1} | terms)
    with pytest.raises(noisewall.InputError, match=words) as refused:
        model.fit(**{"X": FEATURES, "y": TARGETS} | change)
    assert "No budget was spent" in str(refused.value) and not charges()


def test_people_keep_a_fair_sample_of_their_rows_and_a_spec_may_drop_labels():
    keys = ["b", 7, " b", "07", 7.0, "b", "B"]
    for rule, kept in (("loose", [0, 0, 1, 1]), ("exact", [0, 0, 1, 1, 6])):
        owners = owners_of(7, keys, DataSection(id="who", max_rows=2, keys=rule))
        assert sorted(owners[owners >= 0]) == kept
    owners = owners_of(4000, np.arange(4000) // 4, DataSection(id="who", max_rows=1))
    assert (owners.reshape(-1, 4) >= 0).sum(axis=0) == pytest.approx([250] * 4, abs=55)
    with pytest.raises(noisewall.InputError, match="Take a sample"):
        owners_of(2**27 + 1, None, DataSection())
    model = make("LogisticRegression", spec=SPEC | {"data": {"unknown": "drop"}}, rho=9, seed=0)
    expected = model.fit(FEATURES, TARGETS).coef_
    assert (model.fit(*with_person([1, 1], 77)).coef_ == expected).all()


def test_people_are_sampled_independently_at_the_priced_rate(monkeypatch):
    sizes, real = [], VectorSums.weighted

    def weighted(sums, rows, *rest):
        sizes.append(len(rows.values))
        return real(sums, rows, *rest)

    monkeypatch.setattr(VectorSums, "weighted", weighted)
    spec = SPEC | {"data": {"id": "who", "max_rows": 2}}
    model = make("SGDRegressor", spec=spec, rho=1, steps=300, sampling_rate=0.3, seed=0)
    model.fit(FEATURES[:10, :1], TARGETS[:10], ids=np.arange(10) // 2)
    assert not np.any(np.array(sizes) % 2) and model.privacy_["sampling_rate"] == 0.3

    def fit(sizes, rate):
        expected = np.diff(np.r_[0, stats.binom.cdf(range(3), 5, rate), 1]) * 300
        return stats.chisquare(np.bincount(np.minimum(sizes, 3), minlength=4), expected).pvalue

    people = np.array(sizes) // 2
    assert fit(people, 0.3) > 0.01 > max(fit(people, 0.25), fit([1, 2] * 150, 0.3))


def sampled_noise(shift, rho, rate):
    """Log chances of a two-dimensional sum, to which a record may add `shift`, of length √5."""
    points = np.stack(np.meshgrid(*[np.arange(-45, 46)] * 2), -1).reshape(-1, 2)
    absent, present = (-((points - at) ** 2).sum(axis=1) * rho / 5 for at in (0, np.array(shift)))
    mixed = np.logaddexp(absent + math.log1p(-rate), present + math.log(rate))
    return mixed - logsumexp(absent)


@pytest.mark.parametrize(("rho", "rate"), [(0.25, 0.1), (1, 0.01), (8, 0.001), (0.5, 0.9)])
def test_the_sampled_integer_gaussian_against_enumeration(rho, rate):
    orders = np.array([1.1, 1.5, 2, 2.5, 3, 4, 5.25, 7, 9.9, 12])
    absent, added, *others = (sampled_noise(s, rho, rate) for s in (0, (2, 1), (-2, -1), (-1, 2)))

    def divergence(p, q):
        return np.array([logsumexp(a * p + (1 - a) * q) / (a - 1) for a in orders])

    def charged(replaces):
        step = SampledStep(exact(rate), exact(rho), replaces)
        return np.array([float(step.rho_at(order)) * order for order in orders])

    bound, truth = charged(False), divergence(added, absent)
    assert (np.maximum(truth, divergence(absent, added)) <= bound).all()
    whole = orders % 1 == 0
    assert bound[whole] == pytest.approx(truth[whole], rel=1e-6)
    replaced = np.max([divergence(added, other) for other in others], axis=0)
    assert (replaced <= charged(True)).all() and (replaced > bound).any()
    # No smaller rho would bound the highest orders, so sampling earns nothing in rho.
    assert SampledStep(exact(rate), exact(rho), False).rho_at(2048) > 0.98 * rho


def test_descent_earns_credit_for_sampling_only_on_an_account_in_epsilon_and_delta():
    terms = {"epsilon": 0.01, "delta": 1e-5, "steps": 20, "sampling_rate": 0.02}
    model = make("SGDRegressor", account="pair", **terms).fit(FEATURES, TARGETS)
    reported, total = model.privacy_["accountant"], accounts()["pair"]
    assert 0.0099 < reported["epsilon"] <= 0.01 and reported["delta"] == 1e-5
    assert 0.0099 < total["epsilon"] <= 0.01 and model.privacy_["sampling_rate"] == 0.02
    assert noisewall.explain(rho=total["rho"], delta=1e-5)["epsilon"] > 0.05

    make("PCA", account="rho", rho=1).fit(FEATURES)
    model = make("SGDRegressor", account="rho", **terms).fit(FEATURES, TARGETS)
    assert model.privacy_["sampling_rate"] == 1 and not charges()[-1].guarantee.loss.sampled
    stated = noisewall.explain(rho=float(charges()[-1].cost), delta=1e-5)
    assert stated["epsilon"] == pytest.approx(0.01)


def test_a_sampled_pure_step_loses_no_more_than_its_share():
    step = Schedule(Fraction(1, 10), 5).step_within(Budget("epsilon", Fraction(1), "add-remove"))
    absent, present = (
        stats.dlaplace.pmf(np.arange(-9, 9), float(step.amount), at) for at in (0, 1)
    )
    loss = np.abs(np.log((0.9 * absent + 0.1 * present) / absent)).max()
    assert 0.999 < 5 * loss <= 1
