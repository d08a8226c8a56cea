"""Models with text columns, sample weights and logistic intervals, and within searches."""

import copy
import json
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import noisewall
from neighbours import MODELS
from noisewall import BudgetError, InputError, StorageError, models
from noisewall.privacy.ledger import Ledger
from replay import ledger_in, replay
from support import charges
from test_notebook import EVIL, Page

pytest.importorskip("sklearn")

from joblib import parallel_config
from sklearn import decomposition, linear_model, model_selection
from sklearn.pipeline import make_pipeline

from benchmarks import model_intervals
from benchmarks import model_logistic_intervals as logistic
from benchmarks.model_logistic_intervals import Design

JOBS = ["farm", "shop", EVIL, None]
TERMS = {"bounds": {"age": (0, 100)}, "categories": {"job": JOBS, "grade": range(1, 4)}}
EXACT = {"rho": 1e7, "seed": 0}


def people(size=1500):
    """Weights grow with the errors, so that a fit without them is far from one with them."""
    random = np.random.default_rng(0)
    job, grade = random.integers(4, size=size), random.integers(1, 4, size)
    age, errors = random.uniform(18, 90, size), random.logistic(size=size)
    frame = pd.DataFrame({"job": np.array(JOBS)[job], "age": age, "grade": grade})
    coded = np.column_stack((job[:, None] == [1, 2, 3], age, grade[:, None] == [2, 3]))
    amounts = coded @ [1, -1, 0.5, 0.03, 0.3, -0.6] - 1.5 + errors
    return frame, coded, amounts, np.where(errors > 1, 90, random.uniform(5, 30, size))


FRAME, CODED, AMOUNTS, WEIGHTS = people()


@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize("budget", [EXACT, {"epsilon": 1e6, "seed": 0}])
def test_without_noise_categories_and_weights_agree_with_scikit_learn(weights, budget):
    terms, cut = (
        TERMS | budget | {"max_weight": 60},
        None if weights is None else weights.clip(0, 60),
    )
    ours = models.LinearRegression(target_bounds=(-15, 15), **terms)
    theirs = linear_model.LinearRegression().fit(CODED, AMOUNTS, cut)
    assert ours.fit(FRAME, AMOUNTS, sample_weight=weights).coef_ == pytest.approx(
        theirs.coef_, abs=0.005
    )
    assert ours.predict(FRAME) == pytest.approx(theirs.predict(CODED), abs=0.01)
    assert ours.privacy_.get("max_weight") == (None if weights is None else 60)
    for labels, intervals in ((AMOUNTS > 0, False), (np.digitize(AMOUNTS, [-1, 1]), True)):
        ours = models.LogisticRegression(classes=set(labels), intervals=intervals, **terms)
        theirs = linear_model.LogisticRegression(C=1e9, solver="newton-cg", tol=1e-8)
        expected = theirs.fit(CODED, labels, cut).predict_proba(CODED)
        found = ours.fit(FRAME, labels, sample_weight=weights).predict_proba(FRAME)
        assert found == pytest.approx(expected, abs=0.005)


def test_descent_and_components_follow_the_weights():
    frame, weights = FRAME[["grade"]], np.where(WEIGHTS == 90, 3, 1)
    terms = {"categories": TERMS["categories"], "max_weight": 3, **EXACT}
    line = models.SGDRegressor(target_bounds=(-15, 15), steps=150, sampling_rate=1, clip=3, **terms)
    best = linear_model.LinearRegression().fit(CODED[:, -2:], AMOUNTS, weights)
    found = line.fit(frame, AMOUNTS, sample_weight=weights).intercept_
    assert found == pytest.approx(best.intercept_, abs=0.05)
    assert abs(line.fit(frame, AMOUNTS).intercept_ - found) > 0.5

    weights = np.where(frame["grade"] == 1, 3, 1)
    ours = models.PCA(n_components=2, **terms).fit(frame, sample_weight=weights)
    theirs = decomposition.PCA(2).fit(np.repeat(frame.to_numpy() == [1, 2, 3], weights, axis=0))
    assert ours.explained_variance_ == pytest.approx(theirs.explained_variance_, rel=0.01)
    assert ours.to_pandas()["term"].tolist() == ["grade = 1", "grade = 2", "grade = 3"]


def test_terms_have_readable_names_in_any_kind_of_frame():
    model = models.LinearRegression(target_bounds=(-15, 15), **TERMS, **EXACT)
    expected = model.fit(FRAME, AMOUNTS).to_pandas(confidence=0.95)
    names = ["job = shop", f"job = {EVIL}", "job = (empty)", "age", "grade = 2", "grade = 3"]
    assert model.coef_names_ == names and expected["term"].tolist() == ["(intercept)", *names]
    assert (expected[["low", "high"]] == model.confidence_intervals(0.95)).all(axis=None)
    page = Page(pickle.loads(pickle.dumps(model)))
    assert "script" not in page.tags and EVIL in page.text and "NOT PRIVATE" in page.text
    assert "NOT PRIVATE" in model._repr_mimebundle_()["text/plain"]
    assert "LinearRegression" in models.LinearRegression()._repr_html_()
    others = (
        pl.from_pandas(FRAME),
        pl.from_pandas(FRAME).to_arrow(),
        FRAME.astype({"job": "category", "grade": float}),
        FRAME.astype({"grade": str}).replace("farm", " Farm"),
    )
    for frame in others:
        assert model.fit(frame, AMOUNTS).to_pandas(confidence=0.95).equals(expected)


def test_a_spec_may_drop_rows_outside_the_categories():
    spec = {"name": "x", "data": {"unknown": "drop"}}
    model = models.LogisticRegression(spec=spec, classes=[False, True], **TERMS, **EXACT)
    expected = model.fit(FRAME[1:], AMOUNTS[1:] > 0).coef_
    odd = FRAME.assign(job=["pilot", *FRAME["job"][1:]])
    assert (model.fit(odd, AMOUNTS > 0).coef_ == expected).all()
    for rows, words in ((odd, '"pilot"'), (CODED, "data frame"), (FRAME[["age"]], "missing")):
        with pytest.raises(InputError, match=words):
            model.predict(rows)


@pytest.mark.parametrize(
    ("terms", "change", "words"),
    [
        ({"categories": None}, {}, "categories="),
        ({"categories": {"job": JOBS[1:]}}, {}, 'value "farm"'),
        ({"categories": {"job": JOBS[:3]}}, {}, "Add None"),
        ({"categories": {"job": FRAME["job"].unique()}}, {}, "without looking"),
        ({"categories": {"job": ["farm", "Farm"]}}, {}, "different"),
        ({"categories": {"job": JOBS, "grade": range(2000)}}, {}, "1,000 columns"),
        ({"categories": {"job": JOBS, "grade": range(300)}}, {}, "256 coefficients"),
        ({"categories": JOBS}, {}, "goes by column"),
        ({}, {"X": CODED}, "goes by column"),
        ({"bounds": {"pay": (0, 1)}}, {}, 'lacks "age"'),
        ({}, {"sample_weight": WEIGHTS}, "needs max_weight"),
        ({"max_weight": 0}, {"sample_weight": WEIGHTS}, "max_weight is"),
        ({"max_weight": 9}, {"sample_weight": WEIGHTS[1:]}, "does not match"),
        ({"max_weight": 9}, {"sample_weight": -WEIGHTS}, "negative"),
        ({"max_weight": 9}, {"sample_weight": WEIGHTS * np.nan}, "missing"),
    ],
)
def test_bad_input_is_refused_for_free(terms, change, words):
    terms = {"account": "x", "rho": 1, "bounds": (0, 100), "intervals": True} | terms
    model = models.LogisticRegression(
        classes=[False, True], **{"categories": TERMS["categories"]} | terms
    )
    with pytest.raises(InputError, match=f"(?s){words}.*No budget was spent"):
        model.fit(**{"X": FRAME, "y": AMOUNTS > 0} | change)
    assert not charges()


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(("unit", "neighbors"), [("rho", "replace"), ("epsilon", "add-remove")])
def test_record_and_replay_with_categories_weights_and_intervals(name, unit, neighbors):
    """The one person has two rows at the bounds, of a rare category and of a huge weight."""
    random = np.random.default_rng(0)
    others = {"a": random.uniform(-0.3, 0.3, 60), "job": ["farm"] * 60, "id": range(60)}
    others = pd.DataFrame(others | {"y": random.choice([0.0, 2.0], 60), "w": random.random(60)})

    def with_person(**row):
        return pd.concat([others, pd.DataFrame([row | {"id": 60}] * 2)], ignore_index=True)

    spec = {"name": "x", "data": {"id": "id", "max_rows": 2}}
    spec |= {"privacy": {unit: 0.7, "neighbors": neighbors}}
    terms = MODELS[name] | {"spec": spec, "bounds": (-1, 1), "max_weight": 2}
    terms |= {"categories": {"job": JOBS}} | ({"intervals": True} if "Logistic" in name else {})

    def run(rows, folder):
        model = getattr(models, name.split()[0])(ledger=ledger_in(folder), **terms)
        model.fit(rows[["a", "job"]], rows["y"], rows["id"], sample_weight=rows["w"])
        return pickle.dumps(model), model.privacy_

    one = with_person(a=np.inf, job="shop", y=2.0, w=np.inf)
    neighbours = {"add-remove": others, "replace": with_person(a=-1, job=None, y=0.0, w=1e9)}
    assert 0.1 < replay(run, one, neighbours, "person", shared=60)[neighbors] <= 1


def test_odd_rows_get_intervals_of_the_declared_shape():
    for rows, budget in ((0, {"rho": 1e4}), (3, {"epsilon": 0.001}), (3, {"rho": 1e9})):
        terms = TERMS | budget | {"seed": rows, "max_weight": 1}
        for model, shape in (
            (models.LinearRegression(target_bounds=(0, 2), **terms), (7, 2)),
            (models.LogisticRegression(classes=[0, 2], intervals=True, **terms), (7, 2)),
            (models.LogisticRegression(classes=[0, 1, 2], intervals=True, **terms), (3, 7, 2)),
        ):
            model.fit(FRAME[:rows], [np.nan, 2, 0][:rows], sample_weight=[1, 0, 1e-300][:rows])
            assert np.isfinite(model.coef_).all()
            assert model.confidence_intervals().shape == shape
            assert np.isinf(model.confidence_intervals()).all()


@pytest.mark.parametrize("options", [{}, {"classes": 3}, {"weights": "outcome"}])
def test_without_noise_logistic_intervals_are_walds(options):
    design = Design(3000, **options)
    data = logistic.sample(design, truth := logistic.truth_of(design), 0)
    estimate, margins = logistic.wald(*data, truth, 0.95)
    model = logistic.fit(design, data, {"rho": 1e7}, 0)
    ends = model.confidence_intervals(confidence=0.95).reshape(*truth.shape, 2)
    assert ends.mean(axis=2) == pytest.approx(estimate, abs=0.005)
    assert np.diff(ends)[..., 0] / 2 == pytest.approx(margins, rel=0.06)
    with pytest.raises(InputError, match="intervals=True"):
        model.set_params(intervals=False).fit(*data[:2]).confidence_intervals()


def without_noise(model):
    evidence, model = model._evidence, copy.copy(model)
    quiet = {name: getattr(evidence, name) for name in ("gradient", "slope")}
    changes = {name: replace(own, deviation=own.deviation / 1e6) for name, own in quiet.items()}
    model._evidence = replace(evidence, **changes)
    return model


def test_logistic_intervals_cover_under_weights_by_outcome_and_would_not_without_the_noise():
    design = Design(6000, width=1, intercept=-1, weights="outcome")
    truth = logistic.truth_of(design)
    fits = [
        logistic.fit(design, logistic.sample(design, truth, n), {"rho": 0.02}, n) for n in range(70)
    ]
    covered = np.mean([logistic.holds(model, truth) for model in fits], axis=0)
    assert covered.min() > 0.82 and covered.mean() < 0.98
    assert np.mean([logistic.holds(without_noise(model), truth) for model in fits]) < 0.78


def test_weighted_linear_intervals_do_not_depend_on_a_loose_bound():
    def widths(cap):
        model, _ = model_intervals.trial((2000, 1, 0, 0.2, {"rho": 1e12, "max_weight": cap}), 0)
        return np.diff(model.confidence_intervals())

    unweighted, _ = model_intervals.trial((2000, 1, 0, 0.2, {"rho": 1e9}), 0)
    assert widths(20) == pytest.approx(widths(200), rel=0.02)
    # Kish's design effect of lognormal weights is exp(0.7²).
    expected = np.diff(unweighted.confidence_intervals()) * np.exp(0.49 / 2)
    assert widths(20) == pytest.approx(expected, rel=0.08)


def test_a_fit_without_the_later_arguments_keeps_the_name_by_which_it_resumes():
    model = models.LogisticRegression(account="x", rho=1, bounds=(0, 1), classes=[0, 1])
    assert model._settings() == (
        "{'account': 'x', 'analyst': None, 'bounds': (0, 1), 'classes': [0, 1], 'delta': None, "
        "'epsilon': None, 'neighbors': None, 'rho': 1, 'seed': None}"
    )
    names = {
        copy.copy(model).set_params(**{key: 2})._settings() for key in ("intervals", "max_weight")
    }
    assert len(names | {model._settings()}) == 3


def limited():
    spec = {"name": "x", "privacy": {"rho": 1, "limit": 2}}
    return models.LinearRegression(spec=spec, target_bounds=(-9, 9), **TERMS)


GRID = {"target_bounds": [(-9, 9), (-5, 5)]}
SEARCHES = {
    "cross_val_score": lambda *rows: model_selection.cross_val_score(limited(), *rows, cv=3),
    "a pipeline": lambda *rows: model_selection.cross_validate(
        make_pipeline(limited()), *rows, error_score=0
    ),
    "threads": lambda *rows: model_selection.cross_val_score(limited(), *rows, n_jobs=2),
    "grid": lambda *rows: model_selection.GridSearchCV(limited(), GRID, cv=2, refit=False).fit(
        *rows
    ),
    "nested": lambda *rows: model_selection.cross_val_score(
        model_selection.RandomizedSearchCV(limited(), GRID, n_iter=2), *rows
    ),
    "learning_curve": lambda *rows: model_selection.learning_curve(limited(), *rows),
}


@pytest.mark.parametrize("name", SEARCHES)
def test_a_search_past_the_limit_stops_with_the_refusal(name):
    with (
        parallel_config(backend="threading"),
        pytest.raises(BudgetError, match="stay paid") as refused,
    ):
        SEARCHES[name](FRAME[:300], AMOUNTS[:300])
    assert len(charges()) == 2
    sent = pickle.loads(pickle.dumps(refused.value))  # as from a worker process
    assert isinstance(sent, noisewall.NoisewallError) and str(sent) == str(refused.value)
    with pytest.raises(
        Exception, match="No budget was spent"
    ):  # Elsewhere it is an ordinary error.
        limited().fit(FRAME, AMOUNTS)


def test_a_ledger_that_cannot_be_written_stops_a_search(monkeypatch):
    def full(*_):
        raise StorageError("the disk is full.")

    monkeypatch.setattr(Ledger, "charge", full)
    with pytest.raises(StorageError, match="the disk is full"):
        SEARCHES["grid"](FRAME, AMOUNTS)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("name", ["LinearRegression", "LogisticRegression"])
def test_stored_models_with_categories_weights_and_intervals_load(name):
    path = Path(__file__).parent / "stored" / "pickled-models-2" / name
    model = pickle.loads(path.with_suffix(".pickle").read_bytes())
    expected = json.loads(path.with_suffix(".json").read_text())
    pd.testing.assert_frame_equal(model.to_pandas(), pd.DataFrame(expected["table"]), rtol=1e-8)
    assert model.predict(FRAME[:4]).tolist() == pytest.approx(expected["predicted"])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_models_that_were_stored_without_them_show_their_terms():
    paths = list((Path(__file__).parent / "stored" / "pickled-models-1").glob("*.pickle"))
    assert len(paths) == 5
    for model in (pickle.loads(path.read_bytes()) for path in paths):
        assert model.coef_names_[-1] in Page(model).text
