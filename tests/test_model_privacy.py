"""The guarantee of the models: sensitivities, the ledger, people, and the price of DP-SGD."""

import itertools
import math
import pickle
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from noisewall.models.people import people_of
from scipy import stats
from scipy.special import logsumexp

import noisewall
from noisewall import models
from noisewall.accounting.accountant import ORDERS, IntegerGaussian, Replacing, Sampled
from noisewall.models.meter import LONGEST_ROW, Meter
from noisewall.models.pricing import Schedule
from noisewall.privacy.budget import Budget, exact
from noisewall.privacy.ledger import Ledger
from noisewall.privacy.noise import NoiseSource
from noisewall.spec.model import DataSection
from replay import record_and_replay

pytest.importorskip("sklearn")

from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

OPTIONS = {
    "LinearRegression": {"target_bounds": (0, 2)},
    "LogisticRegression": {"classes": [0, 2]},
    "LogisticRegression of three": {"classes": [0, 1, 2]},
    "PCA": {},
    "SGDClassifier": {"classes": [0, 1, 2], "steps": 3, "sampling_rate": 1, "clip": 0.5},
    "SGDRegressor": {"target_bounds": (0, 2), "steps": 3, "sampling_rate": 0.9, "clip": 0.5},
}
RANDOM = np.random.default_rng(0)
FEATURES, TARGETS = RANDOM.uniform(-0.3, 0.3, (60, 2)), RANDOM.choice([0.0, 2.0], 60)
SPEC = {"name": "survey", "attributes": {"adult": [0, 1]}}
every_model = pytest.mark.parametrize("name", OPTIONS)


def make(name, **terms):
    return getattr(models, name.split()[0])(**{"bounds": (-1, 1), **OPTIONS[name], **terms})


def charges():
    return [charge for account in Ledger.at(None).accounts() for charge in account.charges]


def with_person(row, target, copies=1):
    features = np.vstack((FEATURES, np.tile(row, (copies, 1))))
    return features, np.r_[TARGETS, [target] * copies], np.r_[np.arange(60), [60] * copies]


def replayed(model, data, neighbour):
    """All that a fitted model holds must be the same, since all of it may be published."""
    return record_and_replay(lambda rows: pickle.dumps(clone(model).fit(*rows)), data, neighbour)


@every_model
@pytest.mark.parametrize("unit", ["epsilon", "rho"])
@pytest.mark.parametrize("neighbors", ["replace", "add-remove"])
def test_record_and_replay(name, unit, neighbors):
    model = make(name, **{unit: 200}, neighbors=neighbors, seed=1)
    pairs = [(with_person([np.inf, -1e308], 2), with_person([-1, 1], 0))]
    pairs.append((with_person([np.nan, 1], 0), with_person([1, 1], np.nan)))
    for data, other in pairs:
        spent = replayed(
            model, data, other if neighbors == "replace" else with_person([0, 0], 0, 0)
        )
        if name == "SGDRegressor" and unit == "epsilon":  # sampling pays for the rest
            changes = 2 if neighbors == "replace" else 1
            spent = 3 * changes * math.log1p(0.9 * math.expm1(spent / 3 / changes))
            assert 199.9 < spent <= 200
        else:
            assert spent == 200


@pytest.mark.parametrize("name", ["LinearRegression", "PCA", "SGDClassifier"])
def test_replay_catches_a_sensitivity_that_ignores_a_persons_other_rows(name, monkeypatch):
    spec = SPEC | {"data": {"id": "who", "max_rows": 3}}
    model = make(name, spec=spec | {"privacy": {"rho": 200, "neighbors": "add-remove"}}, seed=1)
    busy, absent = with_person([1, -1], 2, copies=10_000), with_person([0, 0], 0, 0)
    assert replayed(model, absent, busy) == 200
    monkeypatch.setattr("noisewall.models.terms.Access.most_rows", 1)
    with pytest.raises(AssertionError, match="exceeds its sensitivity"):
        replayed(model, absent, busy)


class Recorder:
    def noisy_values(self, values, sensitivity, budget, label):
        self.values, self.sensitivity = values.astype(object), sensitivity
        return values


ROWS = st.lists(
    st.lists(st.integers(-(2**23), 2**23), min_size=3, max_size=3), min_size=2, max_size=2
)


@settings(max_examples=30)
@given(ROWS, ROWS, st.sampled_from(["rho", "epsilon"]), st.sampled_from(["replace", "add-remove"]))
def test_no_row_moves_a_sum_beyond_its_sensitivity(rows, weights, unit, neighbors):
    recorder = Recorder()
    meter, found = Meter(recorder, Budget(unit, Fraction(1), neighbors), 1), []
    for row, weight in zip(rows, weights, strict=True):
        grid = meter.grid(np.array([row], float), LONGEST_ROW)
        meter.products(grid, Fraction(1), "")
        found.append((recorder.values, recorder.sensitivity))
        meter.weighted_sum(grid, np.array([weight], float), 2**30, Fraction(1), "")
        found.append((recorder.values, recorder.sensitivity))
    for (one, sensitivity), (other, _) in zip(found[:2], found[2:], strict=True):
        moved = np.abs(one - other * (neighbors == "replace"))
        assert (moved**2).sum() <= sensitivity.l2_squared or unit == "epsilon"
        assert moved.sum() <= sensitivity.l1 or unit == "rho"


def test_sums_at_the_bounds_are_exact_beyond_the_reach_of_floats():
    recorder, rows = Recorder(), 2**21 + 1001
    meter = Meter(recorder, Budget("epsilon", Fraction(1), "replace"), 1)
    meter.products(meter.grid(np.full((rows, 1), LONGEST_ROW - 1.0)), Fraction(1), "")
    total = rows * (LONGEST_ROW - 1) ** 2
    assert recorder.values[0] == total != int(float(total))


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
    Ledger.at(None).allow("survey", "ada", Fraction(1), "")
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
        ("PCA", {"bounds": (0, np.inf)}, {}, "endless"),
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


def test_people_keep_their_first_rows_and_a_spec_may_drop_labels():
    keys = ["b", 7, " b", "07", 7.0, "b", "B"]
    assert people_of(7, keys, DataSection(id="who", max_rows=2)).tolist() == [0, 1, 0, 1, -1, -1, 6]
    with pytest.raises(noisewall.InputError, match="Take a sample"):
        people_of(2**27 + 1, None, DataSection())
    model = make("LogisticRegression", spec=SPEC | {"data": {"unknown": "drop"}}, rho=9, seed=0)
    expected = model.fit(FEATURES, TARGETS).coef_
    assert (model.fit(*with_person([1, 1], 77)).coef_ == expected).all()


def test_people_are_sampled_independently_at_the_priced_rate(monkeypatch):
    sizes, real = [], Meter.weighted_sum
    monkeypatch.setattr(
        Meter,
        "weighted_sum",
        lambda m, grid, *rest: sizes.append(len(grid.rows)) or real(m, grid, *rest),
    )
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
    orders = ORDERS <= 12
    places = np.flatnonzero(orders)[np.r_[4:100:5, 99, 100]]
    absent, added, *others = (sampled_noise(s, rho, rate) for s in (0, (2, 1), (-2, -1), (-1, 2)))

    def divergence(p, q):
        return np.array([logsumexp(a * p + (1 - a) * q) / (a - 1) for a in ORDERS[places]])

    loss = Sampled(IntegerGaussian(exact(rho)), exact(rate))
    bound, truth = loss.renyi()[places], divergence(added, absent)
    assert (np.maximum(truth, divergence(absent, added)) <= bound).all()
    whole = ORDERS[places] % 1 == 0
    assert bound[whole] == pytest.approx(truth[whole], rel=1e-6)
    replaced = np.max([divergence(added, other) for other in others], axis=0)
    assert (replaced <= Replacing(loss).renyi()[places]).all() and (replaced > bound).any()
    # No smaller rho would bound the highest orders, so sampling earns nothing in the ledger.
    assert loss.renyi()[-1] / ORDERS[-1] > 0.98 * rho == 0.98 * loss.rho()


def test_descent_is_charged_its_full_rho_and_reports_less():
    terms = {"account": "survey", "steps": 20, "sampling_rate": 0.02}
    model = make("SGDRegressor", epsilon=0.01, delta=1e-5, **terms).fit(FEATURES, TARGETS)
    reported, (charge,) = model.privacy_["accountant"], charges()
    assert 0.0099 < reported["epsilon"] <= 0.01 and reported["delta"] == 1e-5
    assert noisewall.explain(rho=float(charge.cost), delta=1e-5)["epsilon"] > 0.05
    quiet = clone(model).set_params(seed=0)
    assert replayed(quiet, (FEATURES, TARGETS), (FEATURES, TARGETS)) == charge.cost


def test_a_sampled_pure_step_loses_no_more_than_its_share():
    step = Schedule(Fraction(1, 10), 5).step_within(Budget("epsilon", Fraction(1), "add-remove"))
    absent, present = (
        stats.dlaplace.pmf(np.arange(-9, 9), float(step.amount), at) for at in (0, 1)
    )
    loss = np.abs(np.log((0.9 * absent + 0.1 * present) / absent)).max()
    assert 0.999 < 5 * loss <= 1
