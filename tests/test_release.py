"""What every release promises, on ordinary and on awkward specs."""

import itertools
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import noisewall
from support import KINDS, LEVELS, Study, broken_bounds, check_release, files, matching, tally


def check(study, release):
    check_release(release, study.spec, study.records, study.blocks)


@pytest.mark.parametrize("budget", [{"rho": 1e-7}, {"rho": 0.01}, {"rho": 2}, {"epsilon": 0.5}])
@pytest.mark.parametrize("kind", KINDS)
def test_tables_add_up_and_keep_every_constraint(study, budget, kind):
    release = study.of_kind(kind).release(seed=0, **budget)
    check(study, release)
    assert broken_bounds(study.spec, release.microdata(), study.blocks) == 0


@pytest.mark.parametrize("budget", [{"rho": 1e6}, {"epsilon": 1e6}, {"rho": 1e15}])
@pytest.mark.parametrize("kind", KINDS[:2])
def test_a_huge_budget_returns_the_records(study, budget, kind):
    study.of_kind(kind)
    assert study.release(**budget).microdata().equals(study.records.sort(study.records.columns))


@pytest.mark.parametrize("level", ["all", *LEVELS])
@pytest.mark.parametrize("table", [[], ["adult"], ["adult", "group"]])
@pytest.mark.parametrize("kind", KINDS[:2])
def test_invariants_hold_at_any_level(study, level, table, kind):
    study.of_kind(kind).spec["invariants"] = [{"table": table, "level": level}]
    release = study.release(rho=0.02, seed=3)
    check(study, release)
    assert broken_bounds(study.spec, release.microdata(), study.blocks) == 0


def random_study(folder, seed):
    """Any depth, with crossing invariants and bounds that the records only just keep."""
    random, study = np.random.default_rng(seed), Study(folder)
    levels = LEVELS[: random.integers(1, 4)]
    paths = list(itertools.product(*("abc"[: random.integers(1, 4)] for _ in levels)))
    paths = [path for path in paths if random.random() < 0.8] or paths
    blocks = pl.DataFrame(paths, levels, orient="row")
    domains = {name: list(range(random.integers(1, 4))) for name in "xyz"}

    def some(items, least=0):
        return random.permutation(items)[: random.integers(least, 3)].tolist()

    def where():
        return {name: some(domains[name], 1) for name in some(list(domains), 1)}

    size = random.integers(1, 60)
    records = blocks[random.integers(0, len(blocks), size)].with_columns(
        **{name: random.choice(values, size) for name, values in domains.items()}
    )
    impossible = [
        rule for rule in (where() for _ in range(3)) if matching(records, rule).is_empty()
    ]
    bounds = []
    for index in range(random.integers(0, 4)):
        bound = {"where": where()}
        counts = tally(matching(records, bound["where"]), levels)
        counts = np.array([counts[path] for path in paths])
        columns = {
            "at_least": np.maximum(counts - random.integers(0, 2, len(paths)), 0),
            "at_most": counts + random.integers(0, 2, len(paths)),
            "zero_unless": counts,
        }
        for key in some(list(columns), 1):
            bound[key] = f"{key}_{index}"
            blocks = blocks.with_columns(pl.Series(bound[key], columns[key]))
        bounds.append(bound)
    queries = {name: float(random.integers(1, 50)) for name in some(["total", "x", "y*z"], 1)}
    budgets = [
        {},
        {"levels": dict.fromkeys(some(levels, 1), 1)},
        {"queries": {levels[-1]: queries}},
    ]
    study.records, study.blocks = records, blocks
    study.spec |= {
        "geography": {"path": "blocks.csv", "levels": levels},
        "attributes": domains,
        "tables": {"total": [], "full": list(domains)},
        "invariants": [
            {"table": some(list(domains)), "level": str(random.choice(["all", *levels]))}
            for _ in range(random.integers(0, 4))
        ],
        "bounds": bounds,
        "impossible": impossible,
        "budget": budgets[random.integers(3)],
    }
    return study


@settings(max_examples=80)
@given(
    st.integers(0, 10**9),
    st.sampled_from([0.001, 0.3, 30]),
    st.sampled_from([None, "topdown", "bottomup"]),
    st.sampled_from(KINDS[:2]),
)
def test_any_spec_that_the_records_satisfy_is_released(seed, rho, method, kind):
    with tempfile.TemporaryDirectory() as folder:
        study = random_study(Path(folder), seed)
        of_tables = kind == "tables" and "queries" not in study.spec["budget"]
        study.of_kind("tables" if of_tables else "histogram")
        try:
            if of_tables:
                release = noisewall.estimate(study.measure(rho=rho, seed=seed), method=method)
            else:
                release = study.release(rho=rho, seed=seed, method=method)
        except noisewall.InputError as error:
            reasons = "nothing to protect", "wholly invariant", "published and not invariant"
            assert any(reason in str(error) for reason in reasons)
        else:
            check(study, release)


def diagonal_study(study):
    """Each block holds one pair (x, x) or (x, x + 1), which its two invariants give away."""
    x = np.arange(24) % 4
    study.records = study.blocks[LEVELS].with_columns(x=x, y=(x + np.arange(24) // 12) % 4, z=x % 2)
    extra = study.records.with_columns(x=(pl.col("x") + 1) % 4, y=(pl.col("y") + 2) % 4)
    study.records = pl.concat([study.records, extra, extra])
    study.spec |= {
        "attributes": {"x": [0, 1, 2, 3], "y": [0, 1, 2, 3], "z": [0, 1]},
        "tables": {"full": ["x", "y", "z"]},
        "invariants": [{"table": [name], "level": "block"} for name in "xy"],
        "bounds": [],
        "impossible": [],
    }


@pytest.mark.parametrize("above", [[], [{"table": ["x", "y"], "level": "all"}]])
def test_an_infeasible_family_falls_back_keeps_the_invariants_and_is_reported(study, above, caplog):
    diagonal_study(study)
    study.spec["invariants"] += above
    release = study.release(rho=0.001, seed=2)
    check(study, release)
    assert sum(release.privacy["estimate"]["fallback_families"].values()) > 0
    assert "nearest solution" in caplog.text


@pytest.mark.parametrize("kind", KINDS[:2])
def test_levels_that_are_not_measured_use_those_below(study, kind):
    study.spec["invariants"] = []
    study.spec["budget"] = {"levels": {"block": 1}, "measure": kind}
    release = study.release(rho=1e6)
    assert list(release.privacy["levels"]) == ["block"]
    assert release.microdata().equals(study.records.sort(study.records.columns))


@pytest.mark.parametrize("kind", KINDS)
def test_units_that_are_not_measured_follow_the_size_hint(study, kind):
    study.spec |= {"budget": {"levels": {"town": 1}}, "estimate": {"size_hint": "homes"}}
    study.of_kind(kind)
    blocks = study.release(rho=1e6).table("block", "total").join(study.blocks, LEVELS)
    assert np.corrcoef(blocks["count"], blocks["homes"])[0, 1] > 0.9


def test_the_default_split_measures_detail_everywhere_and_no_invariant(study):
    study.spec["invariants"] = [{"table": ["adult"], "level": "region"}]
    levels = study.release().privacy["levels"]
    assert sum(level["share"] for level in levels.values()) == pytest.approx(1)
    assert all(levels[name]["queries"]["detailed"] > 0 for name in ["all", *LEVELS])
    assert ["total" in levels[name]["queries"] for name in ["all", *LEVELS]] == [0, 0, 1, 1]


def test_a_given_split_is_followed(study):
    queries = {"town": {"total": 1, "group*adult": 3}, "block": {"detailed": 2, "home": 0}}
    study.spec["budget"] = {"levels": {"town": 1, "block": 4}, "queries": queries}
    levels = study.release().privacy["levels"]
    assert {name: (level["share"], level["queries"]) for name, level in levels.items()} == {
        "town": (0.2, {"total": 0.25, "group*adult": 0.75}),
        "block": (0.8, {"detailed": 1.0}),
    }


def test_no_geography_gives_one_level(study):
    for section in ("geography", "bounds"):
        del study.spec[section]
    release = study.release(rho=1e6)
    assert release.table("all", "total")["count"].to_list() == [len(study.records)]
    assert release.microdata().columns == ["home", "adult", "group"]


def test_no_attributes_gives_totals(study):
    study.spec |= {"attributes": {}, "tables": {"total": []}, "bounds": [], "impossible": []}
    check(study, study.release())


@pytest.mark.parametrize("kind", KINDS)
def test_an_estimate_of_nobody_is_written(study, kind):
    study.records = study.of_kind(kind).records.head(1)
    study.spec |= {"invariants": [], "bounds": []}
    releases = (study.release(rho=0.01, seed=seed) for seed in range(30))
    check(study, next(release for release in releases if release.microdata().is_empty()))


@pytest.mark.parametrize("kind", KINDS)
def test_estimate_needs_only_the_measurements(study, tmp_path, kind):
    study.of_kind(kind)
    whole, measured = study.release(seed=5), study.measure(seed=5)
    moved = shutil.move(measured, tmp_path / "elsewhere")
    for name in ("records.csv", "blocks.csv", "spec.toml"):
        (tmp_path / name).unlink()
    assert files(noisewall.estimate(moved).path) == files(whole.path)
    assert files(noisewall.estimate(moved, tmp_path / "again").path) == files(whole.path)


@pytest.mark.parametrize("method", ["topdown", "bottomup"])
def test_the_plain_methods_estimate_from_measured_tables(study, caplog, method):
    study.spec["attributes"]["group"]["to"] = 20
    study.spec |= {"bounds": [], "geography": {"path": "blocks.csv", "levels": LEVELS}}
    study.spec["tables"] = {"age": ["adult"], "homes": ["home"], "groups": ["group"]}
    release = noisewall.estimate(study.of_kind("tables").measure(seed=0, rho=1e6), method=method)
    check(study, release)
    for name, by in study.spec["tables"].items():
        keys = [*LEVELS, *by]
        # A parent's guess at the cells that were not measured can bind its children.
        misplaced = tally(release.table("block", name), keys, "count") - tally(study.records, keys)
        assert misplaced.total() < 0.02 * len(study.records)
    assert caplog.text.count("only tables were measured") == 1
    del study.spec["budget"]
    assert "detailed" not in study.release(seed=0).privacy["levels"]["block"]["queries"]
    assert "detailed" in study.release(seed=0, method=method).privacy["levels"]["block"]["queries"]
    assert "needs the histogram of all attributes" in study.of_kind("wide").refusal(method=method)
    with pytest.raises(noisewall.InputError, match="needs the histogram of all attributes"):
        noisewall.estimate(study.measure(seed=0), method=method)


@pytest.mark.parametrize("kind", KINDS)
def test_the_result_does_not_depend_on_the_number_of_threads(study, monkeypatch, kind):
    study.of_kind(kind)
    releases = []
    for cores in (1, 4):
        monkeypatch.setattr("loky.cpu_count", lambda cores=cores: cores)
        releases.append(files(study.release(seed=1).path))
    assert releases[0] == releases[1]


@pytest.mark.parametrize("kind", KINDS[:2])
def test_values_stored_in_many_parts_are_read_back_in_place(study, monkeypatch, kind):
    study.of_kind(kind)
    monkeypatch.setattr("noisewall.releases.measurements.store._VALUES_IN_A_PART", 25)
    release = study.release(rho=1e6)
    assert len(list(release.path.glob("measurements/level-3-*"))) > 5
    assert release.microdata().equals(study.records.sort(study.records.columns))


@pytest.mark.parametrize(
    "convert", [lambda f: f, pl.DataFrame.lazy, pl.DataFrame.to_arrow, pl.DataFrame.to_pandas]
)
def test_data_frames_stand_in_for_the_file(study, convert):
    expected = study.release(seed=1).microdata()
    del study.spec["data"]
    assert study.release(data=convert(study.records), seed=1).microdata().equals(expected)


def test_level_columns_are_plain_text_for_every_reader(study):
    path = study.release().path / "microdata.parquet"
    assert pl.read_parquet(path)["town"].dtype == pl.String
    assert str(pq.read_schema(path).field("town").type) == "string"
    assert set(pd.read_parquet(path)["town"]) == {"01", "02", "03"}


def test_text_stays_text_in_csv_and_html(study):
    study.spec["name"] = "<script>alert(1)</script>"
    study.blocks = study.blocks.with_columns(pl.col("ward").replace("A", "=1+1"))
    release = study.release(csv=True)
    assert "<script>alert" not in (release.path / "report.html").read_text("utf-8")
    wards = pl.read_csv(release.path / "tables" / "ward" / "total.csv")
    assert wards["ward"].to_list() == ["'=1+1", "B", "C"]
    assert wards["count"].equals(release.table("ward", "total")["count"])
