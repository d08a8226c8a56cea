"""The scores of synthetic data, against closed forms and other libraries."""

import itertools
import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import noisewall
from browser import CHROMIUM, in_browser
from noisewall import audit
from noisewall.assessment.evaluation.disclosure import _credits, _tested
from noisewall.assessment.evaluation.logistic import fit_logistic
from noisewall.assessment.evaluation.synthetic import is_synthetic
from noisewall.assessment.evaluation.synthetic_models import overlap, propensity
from noisewall.spec.loading import parse_spec
from noisewall.synthesis.layout import SynthesisSchema
from support import tally
from synth_support import Survey, survey_records

STORED = Path(__file__).parent / "stored" / "synthetic-1"


@pytest.fixture
def survey(tmp_path):
    return Survey(tmp_path)


def scored(survey, rows, out=None):
    """The scores of a folder that holds these rows."""
    folder = shutil.copytree(STORED / "out", survey.new_out())
    rows.write_parquet(folder / "microdata.parquet")
    return noisewall.evaluate(survey.write(), folder, out)


def test_a_copy_scores_perfectly_and_shuffled_columns_do_not(survey):
    copy = scored(survey, survey.records)
    assert [found["error"] for found in copy["marginals"].values()] == pytest.approx([0] * 3)
    assert copy["propensity"]["pmse"] == pytest.approx(0)
    assert [found["overlap"] for found in copy["intervals"].values()] == pytest.approx([1] * 3)
    assert copy["prediction"]["real"]["auc"] > 0.95

    shuffled = pl.DataFrame([column.shuffle(seed) for seed, column in enumerate(survey.records)])
    apart = scored(survey, shuffled)
    assert apart["marginals"]["1"]["error"] == pytest.approx(0)
    assert apart["marginals"]["2"]["error"] > apart["marginals"]["2"]["resampled"]
    assert apart["propensity"]["ratio"] > 5
    assert apart["prediction"]["synthetic"]["auc"] < 0.8
    assert apart["intervals"]["coefficients"]["overlap"] < 0.8


def test_marginal_errors_and_means_by_hand(survey):
    survey.keep("age", "job", "pension")
    real, made = survey.records, survey_records(400, seed=1).select(survey.records.columns)
    survey.records = real.group_by(real.columns).len("n")
    survey.spec["data"]["count"] = "n"
    scores = scored(survey, made)
    for ways in (1, 2, 3):
        errors = []
        for names in itertools.combinations(real.columns, ways):
            true, own = tally(real, names), tally(made, names)
            errors.append(sum(abs(true[key] / 600 - own[key] / 400) for key in true | own) / 2)
        assert scores["marginals"][str(ways)]["error"] == pytest.approx(np.mean(errors))
    mean, margin = real["age"].mean(), 1.96 * real["age"].std() / 600**0.5
    found = scores["intervals"]["means"]["each"]["age"]["real"]
    assert found == pytest.approx([mean - margin, mean + margin], abs=1e-3)
    assert [overlap((0, 4), other) for other in [(3, 5), (5, 6), (1, 1)]] == [0.375, 0, 0.5]


@pytest.mark.parametrize("records", [1000, 4000])
def test_the_null_is_the_mean_score_of_a_perfect_synthesiser(records):
    spec = parse_spec({"name": "x", "attributes": {name: [0, 1, 2] for name in "abc"}})
    layout, random = SynthesisSchema.declared(spec), np.random.default_rng(0)
    ratios = []
    for _ in range(40):
        everyone = random.integers(3, size=(3, records))
        made = everyone[:, random.integers(records, size=1500)]
        ratios.append(propensity(layout, [*everyone[:, :1000]], [*made], records, random)["ratio"])
    assert np.mean(ratios) == pytest.approx(1, abs=0.2)  # ignoring the sampling would give 2.1


def test_logistic_regression_on_a_two_by_two_table():
    counts = np.array([30, 10, 20, 45])
    exposed, ill = np.repeat([0, 0, 1, 1], counts) > 0, np.repeat([0, 1, 0, 1], counts) > 0
    coefficients, errors = fit_logistic(np.column_stack([np.ones(105, bool), exposed]), ill)
    assert coefficients == pytest.approx(np.log([10 / 30, 45 * 30 / 200]), abs=0.01)
    assert errors[1] == pytest.approx(np.sqrt((1 / counts).sum()), abs=0.01)


def test_a_single_constant_column_can_be_scored(survey, tmp_path):
    survey.keep("job")
    survey.records = survey.records.filter(job="farm").head(1)
    scores = scored(survey, survey.records, tmp_path / "scores")
    assert scores["prediction"] is None and scores["propensity"]["ratio"] is None
    assert "all alike" in (tmp_path / "scores" / "evaluation.html").read_text()


def test_the_stored_format_opens(tmp_path):
    scores = noisewall.evaluate(STORED / "spec.toml", STORED / "out", tmp_path / "scores")
    assert json.loads((tmp_path / "scores" / "evaluation.json").read_text()) == scores
    assert (
        scores["confidential"]
        and scores["rows"] == noisewall.Release(STORED / "out").privacy["rows"]
    )
    assert scores["marginals"]["1"]["error"] < 0.25
    assert is_synthetic(STORED / "out")
    assert not is_synthetic(STORED.parent / "format-2" / "finished")


def test_refusals(tmp_path, command):
    copy = shutil.copytree(STORED, tmp_path / "copy")
    spec, out = copy / "spec.toml", copy / "out"

    def refusal(*options):
        code, _, error = command("evaluate", spec, out, "--out", tmp_path / "scores", *options)
        assert code == 2 and not (tmp_path / "scores").exists()
        return error

    assert "which is published" in refusal("--out", out / "scores")
    assert "no baseline" in refusal("--method", "topdown")
    spec.write_text(spec.read_text() + '[synth]\npredict = "jbo"\n')
    assert 'Did you mean "job"?' in refusal()
    (out / "privacy.json").write_text('{"format": 2}')
    assert "later noisewall" in refusal()
    (out / "privacy.json").unlink()
    assert "unfinished" in refusal()


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
def test_the_page_in_a_browser(survey, tmp_path):
    hostile = "<script>alert(1)</script>"
    survey.keep("age", "job", "pension")
    survey.records = survey.records.with_columns(pl.col("job").replace("farm", hostile))
    survey.spec["attributes"]["job"] = ["none", hostile, "shop"]
    scored(survey, survey.records.head(300), tmp_path / "scores")
    page = in_browser(tmp_path / "scores" / "evaluation.html", tmp_path)
    assert (page["scripts"], page["loaded"]) == (1, 0) and page["overflow"] <= 0  # one is the probe
    assert {"Marginal error", "Confidence intervals", "Prediction"} < set(page["headings"])


def checked(survey, rows, held_out, out=None):
    rows.write_parquet(path := survey.folder / "rows.parquet")
    return noisewall.evaluate(survey.write(), path, out, holdout=held_out)["disclosure"]


def test_held_out_records_catch_a_synthesiser_that_copies(survey, tmp_path, command):
    used, held_out, fresh = survey.records, survey_records(300, 1), survey_records(600, 2)
    assert not checked(survey, fresh, held_out)["leaks"]
    assert not checked(survey, survey.synth(method="mst", seed=0).microdata(), held_out)["leaks"]
    blurred = checked(survey, used.with_columns(pl.col("height") + 1e-4), held_out)
    assert blurred["leaks"] and blurred["copies"]["share"] == 0
    assert blurred["nearest"]["low"] < 1 < blurred["nearest"]["high"]
    some = checked(survey, pl.concat([used[:60], fresh[60:]]), held_out, tmp_path / "scores")
    assert some["leaks"] and some["copies"]["excess"] == pytest.approx(0.1)
    assert "than chance explains.</strong>" in (tmp_path / "scores" / "evaluation.html").read_text()
    held_out.write_csv(path := tmp_path / "held-out.csv")
    options = "--holdout", path, "--out", tmp_path / "again"
    assert (
        "MORE than" in command("evaluate", survey.write(), tmp_path / "rows.parquet", *options)[1]
    )
    assert "holds no synthetic data" in command("evaluate", survey.write(), tmp_path, *options)[2]


def test_the_check_for_disclosure_has_the_mean_and_variance_of_all_splits():
    random = np.random.default_rng(0)
    records, rows = (
        -(2**20) * random.integers(3, size=(9, 2)),
        -(2**20) * random.integers(4, size=(30, 2)),
    )
    distances = (rows[:, None] != records).sum(axis=2)
    ties = distances == distances.min(axis=1, keepdims=True)
    nearest, copies = _credits(rows, records)
    assert nearest == pytest.approx((ties / ties.sum(axis=1, keepdims=True)).sum(axis=0))
    assert copies.sum() == pytest.approx((distances.min(axis=1) == 0).sum())
    splits = (np.isin(range(9), own) for own in itertools.combinations(range(9), 6))
    deviations = [_tested(nearest, is_used, 30)["deviations"] for is_used in splits]
    assert (np.mean(deviations), np.var(deviations)) == pytest.approx((0, 1), abs=1e-6)


def test_linkage_takes_a_spec_for_synthesis_of_any_size(tmp_path):
    random = np.random.default_rng(0)
    ends = {"a": 999, "b": 999, "c": 999, "pay": 2_000_000, "stamp": 10**12}
    attributes = {name: {"from": 0, "to": end} for name, end in ends.items()}
    records = pl.DataFrame({name: random.integers(end, size=300) for name, end in ends.items()})
    # Half the rows are copies, and the others match nobody.
    rows = records.with_columns(a=pl.when(pl.int_range(300) < 150).then("a").otherwise(999))
    rows.reverse().write_parquet(path := tmp_path / "rows.parquet")
    spec = {"name": "x", "attributes": attributes}
    found = audit.link(spec, path, data=records, quasi=["a", "b", "c"], sensitive=["pay"])
    assert (found["putative"], found["confirmed"], found["risk"]) == (150, 150, 0.5)


@pytest.mark.parametrize("version", [1, 2])
def test_stored_marginals_have_a_count_for_each_cell_or_level(version):
    folder = STORED.with_name(f"synthetic-{version}")
    stored = json.loads((folder / "out" / "marginals.json").read_text())
    assert stored["format"] == version
    for own in stored["marginals"]:
        columns = [stored["columns"].get(name, own) for name in own["columns"]]
        if own["by"] == "levels":
            assert np.shape(own["counts"]) == tuple(max(c["levels"]) + 1 for c in columns)
        else:
            assert len(own["counts"]) == len(own.get("cells") or columns[0]["cells"])
    assert (
        noisewall.evaluate(folder / "spec.toml", folder / "out")["marginals"]["1"]["error"] < 0.25
    )


def test_a_loose_range_hides_no_error(survey):
    survey.keep("height", "job")
    survey.spec["attributes"]["height"] = {"from": 0, "to": 10**6, "step": 0.001, "missing": True}
    survey.records = survey.records.with_columns(survey.records["height"].scatter(0, None))
    assert scored(survey, survey.records)["marginals"]["1"]["error"] == pytest.approx(0)
    taller = survey.records.with_columns(pl.col("height") + 0.5)
    assert scored(survey, taller)["marginals"]["1"]["worst"]["height"] > 0.5
