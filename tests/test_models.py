"""The models as estimators: against scikit-learn, closed forms and simulated truth."""

import copy
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import noisewall
from noisewall import models
from test_docs import blocks

pytest.importorskip("sklearn")

from sklearn import decomposition, linear_model
from sklearn.utils.estimator_checks import estimator_checks_generator

from benchmarks.model_intervals import holds, trial
from noisewall.models.estimator import PrivateClassifier

EXACT = {"epsilon": 1e5, "seed": 0}
NOT_FOR_US = {
    "check_array_api_input",
    "check_estimators_empty_data_messages",  # no rows get a noisy answer too
    "check_supervised_y_no_nan",  # a row without a target is left out
    "check_classifiers_regression_target",  # classes are declared
    "check_all_zero_sample_weights_error",  # no weight gets a noisy answer too
    "check_sample_weight_equivalence_on_dense_data",  # the noise differs
}


def sample(rows=1500):
    random = np.random.default_rng(0)
    normal = random.normal(size=(rows, 3)) @ [[2, 1, 0], [0, 1, 0.5], [0, 0, 0.4]]
    features = normal + np.array([20, 0, -3])
    scores = normal @ [[0.5, 0, -0.3], [-1, 0, 0.2], [1, 0, 0]] + random.gumbel(size=(rows, 3))
    return features, normal @ [1, -2, 0.5] + 3 + random.normal(size=rows), scores.argmax(axis=1)


FEATURES, AMOUNTS, LABELS = sample()
BOUNDS = ([0, -8, -6], [40, 8, 0])


@pytest.mark.parametrize(
    "model",
    [
        models.LinearRegression(target_bounds=(-8, 8)),
        models.LogisticRegression(),
        models.PCA(),
        models.SGDClassifier(steps=1),
        models.SGDRegressor(target_bounds=(-8, 8), steps=1),
    ],
    ids=lambda model: type(model).__name__,
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_checks_of_scikit_learn(model, monkeypatch):
    """The checks make up their own labels, so those are declared on the way in."""
    real_targets = PrivateClassifier._targets

    def targets(self, y, rows):
        found = [] if y is None else np.unique(np.asarray(y))
        with monkeypatch.context() as patch:
            patch.setattr(self, "classes", found if len(found) > 1 else [0, 1, 2])
            return real_targets(self, y, rows)

    monkeypatch.setattr(PrivateClassifier, "_targets", targets)
    monkeypatch.setattr("noisewall.models.logistic._MAX_STEPS", 2)
    model.set_params(bounds=(-8, 8), max_weight=10, epsilon=1e4, seed=0)
    in_full = not hasattr(model, "steps")  # descent shares the rest with the two regressions
    checks = [
        check
        for _, check in estimator_checks_generator(model, legacy=in_full)
        if check.func.__name__ not in NOT_FOR_US and not check.keywords.get("readonly_memmap")
    ]
    assert len(checks) > (40 if in_full else 10)
    for check in checks:
        check(model)


@pytest.mark.parametrize("budget", [EXACT, {"rho": 1e7, "seed": 0, "neighbors": "add-remove"}])
def test_without_noise_they_agree_with_scikit_learn(budget):
    terms = {"bounds": BOUNDS, **budget}
    ours = models.LinearRegression(target_bounds=(-30, 30), **terms).fit(FEATURES, AMOUNTS)
    theirs = linear_model.LinearRegression().fit(FEATURES, AMOUNTS)
    assert ours.predict(FEATURES) == pytest.approx(theirs.predict(FEATURES), abs=0.005)

    for labels in (LABELS, np.where(LABELS, "yes", "no")):
        ours = models.LogisticRegression(classes=set(labels), **terms).fit(FEATURES, labels)
        theirs = linear_model.LogisticRegression(C=1e9, solver="newton-cg", tol=1e-8)
        probabilities = theirs.fit(FEATURES, labels).predict_proba(FEATURES)
        assert ours.predict_proba(FEATURES) == pytest.approx(probabilities, abs=0.005)

    ours = models.PCA(n_components=2, **terms).fit(FEATURES)
    theirs = decomposition.PCA(2).fit(FEATURES)
    for name in ("components_", "mean_", "explained_variance_", "explained_variance_ratio_"):
        assert getattr(ours, name) == pytest.approx(getattr(theirs, name), rel=0.003, abs=0.001)
    restored = (model.inverse_transform(model.transform(FEATURES)) for model in (ours, theirs))
    assert next(restored) == pytest.approx(next(restored), abs=0.01)


def test_descent_comes_near_the_best_fit():
    rows = FEATURES - [20, 0, -3]
    terms = {"bounds": (-6, 6), "rho": 1e3, "seed": 0, "steps": 80, "sampling_rate": 0.2}
    terms["learning_rate"] = 0.4
    line = models.SGDRegressor(target_bounds=(-15, 15), **terms).fit(rows, AMOUNTS)
    best = linear_model.LinearRegression().fit(rows, AMOUNTS)
    assert line.score(rows, AMOUNTS) > best.score(rows, AMOUNTS) - 0.02
    sorter = models.SGDClassifier(classes=[0, 1, 2], **terms).fit(rows, LABELS)
    best = linear_model.LogisticRegression(solver="newton-cg").fit(rows, LABELS)
    assert sorter.score(rows, LABELS) > best.score(rows, LABELS) - 0.02


def test_descent_samples_each_person_on_their_own():
    """A step that takes no one follows the noise, so one lot for all would miss the fit."""
    rows, people = FEATURES - [20, 0, -3], np.arange(len(FEATURES)) // 3
    spec = {"name": "x", "attributes": {"adult": [0, 1]}, "data": {"id": "who", "max_rows": 3}}
    terms = {"bounds": (-6, 6), "target_bounds": (-15, 15), "rho": 1e6, "steps": 25, "spec": spec}
    whole = models.SGDRegressor(sampling_rate=1, seed=0, **terms).fit(rows, AMOUNTS, ids=people)
    for seed in range(3):
        sampled = models.SGDRegressor(sampling_rate=0.2, seed=seed, **terms)
        assert sampled.fit(rows, AMOUNTS, ids=people).coef_ == pytest.approx(whole.coef_, abs=0.15)


def test_without_noise_the_intervals_are_students():
    features, amounts = FEATURES[:25, 0], AMOUNTS[:25]
    model = models.LinearRegression(bounds=(10, 30), target_bounds=(-10, 20), **EXACT)
    ends = model.fit(features[:, None], amounts).confidence_intervals(0.95)
    line = stats.linregress(features, amounts)
    reach = stats.t.ppf(0.975, 23) * np.array([[line.intercept_stderr], [line.stderr]]) * [-1, 1]
    assert ends == pytest.approx(
        np.add([[line.intercept], [line.slope]], reach), rel=0.02, abs=0.005
    )
    with pytest.raises(noisewall.InputError, match="level"):
        model.confidence_intervals(95)


def test_a_persons_repeated_rows_do_not_narrow_the_intervals():
    spec = {"name": "x", "attributes": {"adult": [0, 1]}, "data": {"id": "who", "max_rows": 3}}
    terms, thrice = {"bounds": BOUNDS, "target_bounds": (-30, 30), **EXACT}, np.arange(900) // 3
    once = models.LinearRegression(**terms).fit(FEATURES[:300], AMOUNTS[:300])
    people = models.LinearRegression(spec=spec, **terms)
    people.fit(FEATURES[thrice], AMOUNTS[thrice], ids=thrice)
    assert people.confidence_intervals() == pytest.approx(once.confidence_intervals(), rel=0.02)


def ignoring(model, kind):
    evidence, model = model._evidence, copy.copy(model)
    if kind == "noise":
        quiet = {name: getattr(evidence, name) for name in ("products", "target", "squares")}
        changes = {name: replace(x, deviation=x.deviation / 1e6) for name, x in quiet.items()}
    else:
        changes = {"squares": replace(evidence.squares, values=evidence.squares.values * 0)}
    model._evidence = replace(evidence, **changes)
    return model


@pytest.mark.parametrize(
    ("spread", "budget", "ignored"),
    [(0.02, {"epsilon": 1.5}, "noise"), (0.2, {"rho": 100}, "sampling")],
)
def test_intervals_cover_and_would_not_if_an_error_were_ignored(spread, budget, ignored):
    trials = [trial((2000, 1, 0, spread, budget), seed) for seed in range(80)]

    def coverage(change):
        return np.mean([holds(change(m).confidence_intervals(), truth) for m, truth in trials])

    assert 0.85 < coverage(lambda model: model) < 0.97
    assert coverage(lambda model: ignoring(model, ignored)) < 0.7


def test_intervals_are_endless_where_the_noise_hides_a_direction():
    twins = np.column_stack((FEATURES[:, 1], FEATURES[:, 1]))
    for seed in range(4):
        model = models.LinearRegression(bounds=(-8, 8), target_bounds=(-30, 30), rho=1, seed=seed)
        assert np.isinf(model.fit(twins, AMOUNTS).confidence_intervals(0.999)).all()
        assert model.score(twins, AMOUNTS) > 0


def test_bounds_go_by_column_name_and_confine_what_is_predicted():
    frame = pd.DataFrame(FEATURES, columns=["a", "b", "c"]).astype({"b": "Float64"})
    bounds = {"c": (-6, 0), "b": (-8, 8), "a": (0, 40), "unused": (0, 1)}
    named = models.LinearRegression(bounds=bounds, target_bounds=(-30, 30), **EXACT)
    plain = models.LinearRegression(bounds=BOUNDS, target_bounds=(-30, 30), **EXACT)
    assert (named.fit(frame, AMOUNTS).coef_ == plain.fit(FEATURES, AMOUNTS).coef_).all()
    odd = frame[:1].assign(a=np.inf, b=pd.array([None], "Float64"), c=-99)
    assert named.predict(odd) == plain.predict([[40, 0, -6]])
    with pytest.raises(noisewall.InputError, match='lacks "d"'):
        named.fit(frame.rename(columns={"c": "d"}), AMOUNTS)
    assert named.predict(odd) == plain.predict([[40, 0, -6]])  # the fit that was paid for stays


def test_the_estimators_name_their_extra(monkeypatch):
    monkeypatch.delattr(models, "PCA")
    monkeypatch.setitem(sys.modules, "sklearn", None)
    with pytest.raises(noisewall.InputError, match=r"noisewall\[models\]"):
        models.PCA  # noqa: B018


def test_the_examples_of_the_doc(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    found = {}
    exec("".join(blocks("docs/models.md", "python")).replace("20_000", "3000"), found)
    assert found["line"].coef_[0] == pytest.approx(0.3, abs=0.1)
    assert found["descent"].privacy_["accountant"]["epsilon"] == pytest.approx(1, abs=0.002)
    assert found["holdout"].left in (9, 10)
    assert "model LinearRegression" in command("ledger")[1]
