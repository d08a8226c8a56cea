"""Amounts and survey weights in a release, and in all that reads one."""

import json
import logging
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal, assert_series_equal

import noisewall
from amount_world import SHOW, beside, covered, weighted, with_incomes
from support import KINDS, LEVELS, SHARED, Study, files, needs_shared

TABLES = ("pay", "pay_by_group")


@pytest.fixture
def study(study):
    return with_incomes(study)


def same(both, *figures, **tolerance):
    for figure in figures:
        options = {"check_names": False, "check_dtypes": False} | (
            tolerance or {"check_exact": True}
        )
        assert_series_equal(
            both[figure].cast(float), both[f"{figure}_right"].cast(float), **options
        )


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("has_weights", [False, True])
def test_every_sum_is_that_of_the_microdata(study, kind, has_weights):
    study.of_kind(kind).spec["tables"]["by_home"] = {"by": ["home"], "of": "income"}
    release = (weighted(study) if has_weights else study).release(seed=1)
    microdata, options = release.microdata(), {"weight": "weight"} if has_weights else {}
    assert microdata["income"].drop_nulls().is_between(0, 10**6).all()
    assert not has_weights or microdata["weight"].is_between(0, 400).all()
    for name in (*TABLES, "by_home"):
        both = beside(release, study, microdata, name, **options).filter(pl.col("count_right") > 0)
        same(both, "count", "with_value", "sum")
        same(both, "mean", rel_tol=1e-12)
        for figure in study.spec["tables"][name].get("show", SHOW[:2]):
            assert (both[f"{figure}_low"] >= 0).all()
            assert both[figure].is_between(both[f"{figure}_low"], both[f"{figure}_high"]).all()
    assert sum(level["share"] for level in release.privacy["levels"].values()) == pytest.approx(1)
    assert [charge.cost for charge in study.charges()] == []


AMOUNTS = {
    "skewed": ({"low": 0, "high": 10**6}, pl.col("income")),
    "negative": ({"low": -(10**6), "high": 10**6}, pl.col("income") - 20_000),
    "all negative": ({"low": -(10**6), "high": 0}, -pl.col("income")),
    "cents": ({"low": 0, "high": 10**4, "step": 0.01}, pl.col("income") / 100),
    "thousands": ({"low": 0, "high": 10**6, "step": 1000}, pl.col("income") // 1000 * 1000),
    "loose": ({"low": 0, "high": 10**12}, pl.col("income")),
    "far from zero": ({"low": 5000, "high": 5100}, 5000 + pl.col("income") % 101),
    "split": ({"low": 0, "high": 10**6, "split": 20_000}, pl.col("income")),
}


@pytest.mark.parametrize("form", AMOUNTS)
def test_at_a_huge_budget_the_figures_are_the_true_ones(study, form):
    study.spec["amounts"]["income"], values = AMOUNTS[form]
    study.records = study.records.with_columns(income=values)
    release = study.release(rho=1e15, seed=1)
    stated = release.privacy["amounts"]["income"]
    assert stated["resolution"] <= 0.01
    for name in TABLES:
        both = beside(release, study, study.records, name)
        same(both, "count", "with_value")
        same(both, "sum", "mean", abs_tol=stated["step"], rel_tol=1e-9)
        # Between two records on either side of zero, the error is that of the records.
        slack = stated["step"] + 200 * (form == "negative")
        same(both, "median", "p90", abs_tol=slack, rel_tol=stated["resolution"])


def test_at_a_huge_budget_tables_that_cross_are_all_true(study):
    study.spec["tables"] = {by: {"by": [by], "of": "income"} for by in ("home", "adult", "group")}
    study.records = study.records.with_columns(pl.when(pl.col("factor") > 60).then("income"))
    release = study.release(rho=1e15, seed=1)
    for name in study.spec["tables"]:
        same(beside(release, study, study.records, name), "with_value", "sum")


def test_at_a_huge_budget_weighted_figures_are_true_but_for_the_cap(study):
    study.records = study.records.with_columns(pl.col("income").fill_null(0))
    release = weighted(study, cap=150).release(rho=1e15, seed=1)
    capped = study.records.with_columns(pl.col("factor").clip(0, 150))
    both = beside(release, study, capped, "pay_by_group", weight="factor")
    same(both, "count")
    same(both, "sum", abs_tol=150 * 24, rel_tol=1e-9)
    assert ((both["median"] / both["median_right"] - 1).abs().fill_nan(0) < 0.01).mean() > 0.97
    assert release.table("all", "total")["records"].item() == len(capped)
    assert set(both["intervals_omit"]) == {
        "clamping to 0..1000000; capping weights at 150; sampling error"
    }
    assert "takes the survey weights as fixed" in (release.path / "report.html").read_text()
    assert "as fixed" in noisewall.explain(study.write())["weights"]["note"]


@pytest.mark.parametrize("has_weights", [False, True])
def test_intervals_cover_and_are_not_idle(tmp_path, has_weights):
    study = with_incomes(Study(tmp_path), copies=20)
    options = {"weight": "factor"} if has_weights and weighted(study) else {}
    releases = [study.release(seed=seed) for seed in range(4)]
    both = pl.concat(
        beside(own, study, study.records, "pay_by_group", **options) for own in releases
    )
    for figure in SHOW + ["count"] * has_weights:
        own = both.filter(pl.col("with_value_right") > 0)
        assert covered(own, figure) >= 0.87, figure
        assert covered(own, figure, scale=0.4) < 0.87, figure


def test_loose_bounds_cost_little_and_plain_sums_are_beaten(tmp_path):
    study, errors = with_incomes(Study(tmp_path), copies=20), {}
    for high in (10**6, 10**12):
        study.spec["amounts"]["income"]["high"] = high
        scores = [
            noisewall.evaluate(study.write(), study.release(seed=n))["figures"] for n in (0, 1)
        ]
        rows = pl.DataFrame([row for own in scores for row in own])
        errors[high] = (
            rows.filter(figure="mean", level="block")["error", "plain_error"].mean().row(0)
        )
    assert errors[10**12][0] < 1.4 * errors[10**6][0]
    assert errors[10**6][0] < 0.5 * errors[10**6][1]


def test_small_cells_leave_the_microdata_its_distribution(tmp_path):
    """Were each record given its cell's estimated mean, the median would be the mean."""
    random = np.random.default_rng(0)
    places = pl.DataFrame({"place": np.arange(3000)})
    places.write_csv(tmp_path / "places.csv")
    records = pl.concat([places] * 2).with_columns(x=np.exp(random.normal(9, 1.2, 6000)).round())
    spec = {
        "name": "small",
        "geography": {"path": str(tmp_path / "places.csv"), "levels": ["place"]},
        "amounts": {"x": {"low": 0, "high": 10**7}},
        "tables": {"x": {"of": "x"}},
        "privacy": {"rho": 0.2},
    }
    made = noisewall.release(spec, tmp_path / "out", data=records, seed=1).microdata()["x"]
    for share in (0.1, 0.5, 0.9):
        assert made.quantile(share) == pytest.approx(records["x"].quantile(share), rel=0.2)


@settings(max_examples=12)
@given(
    st.sampled_from([1e-6, 1e-3, 1.0, 1e4]),
    st.sampled_from(["rho", "epsilon"]),
    st.sampled_from([0, 1, 10**6, None]),
    st.integers(1, 40),
    st.booleans(),
)
def test_few_and_extreme_records_give_figures_within_the_bounds(
    tmp_path_factory, budget, unit, value, size, has_weights
):
    study = with_incomes(Study(tmp_path_factory.mktemp("few")))
    study.records = study.records.head(size).with_columns(income=pl.lit(value, pl.Int64))
    study.spec |= {"privacy": {unit: max(budget, 1e-2 * (unit == "epsilon"))}, "bounds": []}
    release = (weighted(study) if has_weights else study).release(seed=size)
    rows = release.table("block", "pay_by_group")
    assert rows["sum"].sum() == release.table("all", "pay")["sum"].sum()
    assert (rows["sum_low"] >= 0).all()
    for figure in SHOW[1:]:
        assert rows[figure].is_between(0, 10**6).all()
        assert rows[figure].is_null().equals(rows["with_value"] == 0)


def test_records_that_all_have_zero_mostly_keep_it(tmp_path):
    study = with_incomes(Study(tmp_path), copies=10)
    study.records = study.records.with_columns(pl.col("income").fill_null(0))
    assert (study.release(seed=1).microdata().filter(adult=0)["income"] == 0).mean() > 0.9


def test_the_verdict_fails_intervals_that_miss(study):
    study.records = study.records.rename({"group": "^group$"})
    study.spec["attributes"]["^group$"] = study.spec["attributes"].pop("group")
    study.spec["tables"] = {"pay": {"by": ["^group$"], "of": "income"}}
    release = study.release(seed=1, rho=100)
    assert noisewall.evaluate(study.write(), release)["verdict"]["figures_too_few"] == []
    study.records = study.records.with_columns(pl.col("income") * 2)
    verdict = noisewall.evaluate(study.write(), release)["verdict"]
    assert (verdict["passed"], "mean of pay at block" in verdict["figures_too_few"]) == (
        False,
        True,
    )


def test_two_amounts_are_independent_in_the_microdata(tmp_path):
    study = with_incomes(Study(tmp_path), copies=10)
    study.spec["amounts"]["again"] = {"column": "income", "low": 0, "high": 10**6}
    study.spec["tables"] = {name: {"of": name, "down_to": "region"} for name in ("income", "again")}
    release = study.release(seed=1, workers=2)
    rows = release.microdata().drop_nulls()
    assert abs(rows.select(pl.corr("income", "again", method="spearman")).item()) < 0.06
    assert not (release.path / "tables" / "town").exists()
    assert files(release.path) == files(study.release(seed=1, workers=1).path)


def test_a_person_has_at_most_their_rows_summed(study):
    study.records = study.records.with_columns(key=pl.int_range(pl.len()) % 100, income=1000)
    study.spec["data"] |= {"id": "key", "max_rows": 2}  # The bounds then move some counts.
    assert study.release(rho=1e15, seed=1).table("all", "pay")["sum"].item() == 200 * 1000


def test_measurements_alone_give_the_same_release(study):
    release = weighted(study).release(csv=True)
    again = noisewall.estimate(release.path, study.new_out(), csv=True)
    assert files(again.path) == files(release.path)
    bare = noisewall.estimate(release.path, study.new_out(), intervals=False).table("town", "pay")
    assert bare.columns == [*LEVELS[:2], "count", "records", "with_value", *SHOW]
    assert_frame_equal(bare, release.table("town", "pay")[bare.columns])


def test_a_run_resumes_only_with_the_same_values(study, monkeypatch):
    out, records = study.new_out(), study.records
    with monkeypatch.context() as patch:
        patch.setattr("noisewall.privacy.measurer.Measurer.measure_dense", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            study.release(out)
    drawn = files(out)["measurements/amount-0.npy"]
    study.records = records.with_columns(pl.col("income") + 9000 * (pl.int_range(pl.len()) == 605))
    with pytest.raises(noisewall.InputError, match="have changed"):
        study.release(out)
    study.records = records.reverse()
    assert files(study.release(out).path)["measurements/amount-0.npy"] == drawn
    assert len(study.charges()) == 1


def test_processes_give_the_same_release(study, monkeypatch):
    first = files(study.release(seed=1).path)
    monkeypatch.setattr("noisewall.releases.strategy.needs._MAX_LEAVES_OF_A_SMALL_JOB", 1)
    assert files(study.release(seed=1, workers=2).path) == first


@pytest.mark.parametrize("has_weights", [False, True])
def test_tabulate_gives_the_published_figures_of_areas(study, has_weights):
    release = (weighted(study) if has_weights else study).release(seed=1)
    own = noisewall.tabulate(release, study.blocks, column="ward", tables=["total", "pay_by_group"])
    published = release.table("ward", "pay_by_group")
    rows = own.filter(table="pay_by_group")
    assert_frame_equal(rows.filter(pl.col("count") > 0)[published.columns], published)
    assert len(rows) == 3 * 8
    assert own.filter(table="total")["sum"].null_count() == 3
    with pytest.raises(noisewall.InputError, match="--unbiased is for counts"):
        noisewall.tabulate(release, study.blocks, column="ward", unbiased=True)


def test_ratios_in_areas_are_weighted(study):
    release = weighted(study).release(rho=1e15, seed=1)
    own = noisewall.tabulate(
        release, study.blocks["region", "town", "block", "ward"], ratio=("adult = 1", "true")
    )
    rows = study.records.join(study.blocks, LEVELS).drop_nulls("ward").group_by("ward")
    true = rows.agg((pl.col("factor") * pl.col("adult")).sum() / pl.sum("factor")).sort("ward")
    for column in ("ratio", "low", "high"):
        assert own[column].to_list() == pytest.approx(true["factor"].to_list(), abs=1e-3)


def test_draws_vary_as_the_intervals_say(tmp_path):
    study = with_incomes(Study(tmp_path), copies=5)
    release = study.release(seed=1)
    noisewall.draw(release, tmp_path / "draws", n=40)
    assert pl.read_parquet(tmp_path / "draws/draw-0.parquet").schema == release.microdata().schema
    # The incomes are heaped, so the median of a draw jumps between heaps.
    for figure, widest in (("mean", 1.5), ("median", 2.5)):
        rows, widths = release.table("town", "pay").iter_rows(named=True), []
        for row in rows:

            def statistic(people, row=row, figure=figure):
                own = people.filter(region=row["region"], town=row["town"])["income"]
                return getattr(own, figure)()

            found = noisewall.infer(tmp_path / "draws", statistic)
            assert found.low <= row[figure] <= found.high
            widths.append((found.high - found.low) / (row[f"{figure}_high"] - row[f"{figure}_low"]))
        assert 0.55 < np.mean(widths) < widest


def test_evaluate_scores_figures_as_polars_does(study, command):
    study.spec["amounts"]["income"]["high"] = 50_000
    release = study.release(seed=1)
    scores = noisewall.evaluate(study.write(), release)["figures"]
    whole = beside(release, study, study.records, "pay").filter(place="town")
    clamped = study.records.with_columns(pl.col("income").clip(0, 50_000))
    cut = beside(release, study, clamped, "pay").filter(place="town")
    for row in (row for row in scores if (row["level"], row["table"]) == ("town", "pay")):
        errors = (whole[row["figure"]] / whole[f"{row['figure']}_right"] - 1).abs()
        assert row["error"] == pytest.approx(errors.median())
        assert row["covered"] == pytest.approx(covered(cut, row["figure"]))
    code, text, _ = command(
        "evaluate", study.write(), release.path, "--out", out := study.new_out()
    )
    assert (code, "pay_by_group" in text) == (0, True)
    assert 'id="figures"' in (out / "evaluation.html").read_text()


@pytest.mark.parametrize("has_weights", [False, True])
def test_a_plan_foretells_the_errors(tmp_path, has_weights, command):
    study, other = (with_incomes(Study(tmp_path / f"{n}"), copies=10, seed=n) for n in (0, 1))
    spec = (weighted(study) if has_weights else study).write()
    planned = noisewall.plan(spec, other.records)["figures"]
    real = noisewall.evaluate(spec, study.release(seed=5))["figures"]
    errors = [pl.DataFrame(rows).filter(level="block")["error"].mean() for rows in (planned, real)]
    assert errors[0] == pytest.approx(errors[1], rel=0.35)
    assert (
        "median"
        in command(
            "plan", spec, "--frontier", "1,2", "--html", "--out", page := tmp_path / "plan.html"
        )[1]
    )
    assert 'id="figures"' in page.read_text()


def test_init_drafts_amounts_weights_a_period_and_rates(study, command):
    study.write()
    study.blocks.select(*LEVELS, population=50).write_csv(study.folder / "people.csv")
    options = ["--levels", ",".join(LEVELS), "--geography", study.folder / "blocks.csv"]
    assert "--amount" in command("init", study.folder / "records.csv", *options)[1]
    options += ["--amount", "income", "--weight", "factor", "--period", "day"]
    options += ["--per", study.folder / "people.csv", "--out", draft := study.folder / "draft.toml"]
    assert command("init", study.folder / "records.csv", *options)[0] == 0
    with pytest.raises(noisewall.InputError, match="unconfirmed"):
        noisewall.release(draft, study.new_out(), seed=1)
    draft.write_text(draft.read_text().replace("confirmed = false", "confirmed = true"))
    release = noisewall.release(draft, study.new_out(), seed=1, rho=1e15)
    true = (study.records["income"] * study.records["factor"]).sum()
    assert release.table("all", "income")["sum"].item() == pytest.approx(true, rel=0.01)
    rate = study.records["factor"].sum() / (24 * 50) * 100_000
    assert release.table("all", "rate")["rate"].item() == pytest.approx(rate)
    assert release.privacy["period"]["to"] == "2019-12-31"


def test_a_weight_that_is_given_as_the_count_gets_a_warning(study, caplog):
    study.records = study.records.rename({"factor": "PWGTP"}).head(20)
    study.spec |= {"data": {"path": "records.csv", "count": "PWGTP"}, "bounds": []}
    with caplog.at_level(logging.WARNING, "noisewall"):
        study.release(seed=1)
    assert "looks like a survey weight" in caplog.text
    assert "[weights]" in caplog.text


def test_numbers_as_people_save_them_give_the_same_measurements(study):
    clean = files(study.measure(seed=1))["measurements/amount-0.npy"]
    spelt = pl.col("income").map_elements(
        lambda n: f"{n:,}.0".translate({44: 46, 46: 44}), pl.String
    )
    study.records.with_columns(spelt.fill_null("N")).write_csv(
        study.folder / "own.csv", separator=";"
    )
    study.spec["data"] = {"path": "own.csv", "decimal": ","}
    assert 'declare a mark of a missing value, as in missing = "N"' in study.refusal()
    study.spec["amounts"]["income"]["missing"] = "N"
    assert files(study.measure(seed=1))["measurements/amount-0.npy"] == clean


def _amount(**keys):
    return {"amounts": {"income": {"low": 0, "high": 10**6} | keys}}


MISTAKES = [
    (_amount(low=10**6), "low must lie below high"),
    (_amount(step=7), "multiples of step"),
    (_amount(step=1e-12), "more than 15 digits"),
    (_amount(low=500, split=100), "the bounds must include 0"),
    ({"budget": {"amounts": 1e-30}}, "its noise would drown any records"),
    (_amount(split=2e6), "less than the largest value"),
    (_amount(high=10**12, split=5), "over a million pieces"),
    (_amount(column="wage"), 'has no column "wage"'),
    (_amount(column="home"), "records have a value that is no number"),
    (_amount(confirmed=False), "[amounts] income: read from the records"),
    (_amount(cap=3), 'there is no key "cap"'),
    ({"amounts": {"^x$": {"low": 0, "high": 9}}}, "cannot name an amount"),
    ({"amounts": {}}, '"income" is not in [amounts]'),
    ({"tables": {"total": []}}, "no table is of it"),
    ({"tables": {"t": {"of": "income", "show": ["mode"]}}}, '"mode" is none of sum, mean'),
    ({"tables": {"t": {"of": "income", "show": ["p100"]}}}, '"p100" is none of'),
    ({"tables": {"t": {"show": ["sum"]}}}, 'add of = "..."'),
    ({"groupings": {"mean": {"of": "group", "width": 2}}}, 'a column "mean" of its own'),
    ({"groupings": {"income": {"of": "group", "width": 2}}}, "one role"),
    ({"weights": {"column": "income", "cap": 9}}, "no weight from 0 up"),
    ({"weights": {"column": "factor"}}, '"cap" is missing'),
    (
        {"weights": {"column": "factor", "cap": 9}, "invariants": [{"table": [], "level": "all"}]},
        "cannot be kept exact",
    ),
    (
        {
            "weights": {"column": "factor", "cap": 9},
            "data": {"path": "records.csv", "count": "factor"},
        },
        "is the survey weight",
    ),
]


@pytest.mark.parametrize(("change", "message"), MISTAKES)
def test_a_mistake_is_named_and_costs_nothing(study, change, message):
    study.spec |= change
    assert message in study.refusal()


@pytest.mark.parametrize(
    ("limit", "message"),
    [
        ("releases.strategy.amounts.MAX_VALUES", "down_to a higher level"),
        ("privacy.records.amounts.MAX_RECORDS", "at most 100 records"),
    ],
)
def test_input_past_a_limit_is_refused(study, monkeypatch, limit, message):
    monkeypatch.setattr(f"noisewall.{limit}", 100)
    assert message in study.refusal()


def test_attacks_refuse_what_they_would_judge_only_in_part(study):
    with pytest.raises(noisewall.InputError, match="only counts of records"):
        noisewall.compare(study.write())


def test_stored_measurements_of_amounts_open(tmp_path):
    """They have a weight, a split amount, a period and rates, and next to no noise."""
    sample = shutil.copytree(
        Path(__file__).parent / "stored" / "format-4-amounts", tmp_path / "own"
    )
    release = noisewall.estimate(sample / "measured", tmp_path / "again")
    true = json.loads((sample / "true.json").read_text())
    assert release.table("all", "pay")[[*true]].row(0, named=True) == pytest.approx(true, rel=5e-3)
    (account,) = noisewall.ledger(sample / "ledger.sqlite")["accounts"]
    assert (account["spent"], account["periods"]) == (1e12, 2)
    assert account["holds_up_to"] == {"income": 50}


@needs_shared
def test_the_incomes_of_chile(tmp_path):
    spec = SHARED / "specs" / "chile-incomes.toml"
    rows = pl.DataFrame(
        noisewall.evaluate(spec, noisewall.release(spec, tmp_path / "out", seed=1))["figures"]
    )
    rows = rows.filter(table="income_by_activity", level="commune")
    errors = dict(rows["figure", "error"].rows())
    assert (errors["mean"] < 0.1, errors["median"] < 0.045) == (True, True)
    assert rows["covered"].min() > 0.87
