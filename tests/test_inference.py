"""`draw`, `infer`, and the shares and ratios of `tabulate`."""

import json

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

import noisewall
from benchmarks.datasets import rural
from benchmarks.inference import segregation
from households import link
from noisewall import InputError, cli
from noisewall.releases import drawing
from support import KINDS, LEVELS, broken_bounds, files, matching, tally


def adults(people):
    return people["adult"].sum()


@pytest.mark.parametrize("kind", KINDS)
def test_draws_keep_invariants_bounds_and_columns_and_differ(study, kind):
    study.of_kind(kind).spec["invariants"] = [{"table": ["adult"], "level": "region"}]
    done = study.release(rho=0.2, seed=0)
    before, keys = files(done.path), ["region", "adult"]
    (study.folder / "records.csv").unlink()
    drawn = [*map(pl.read_parquet, noisewall.draw(done, study.folder / "draws", n=3))]
    for people in drawn:
        assert people.schema == done.microdata().schema
        assert tally(people, keys) == tally(study.records, keys)
        assert broken_bounds(study.spec, people, study.blocks) == 0
        assert all(matching(people, where).is_empty() for where in study.spec["impossible"])
    assert not drawn[0].equals(drawn[1])
    assert files(done.path) == before
    (again,) = noisewall.draw(done, study.folder / "again", n=1)
    assert pl.read_parquet(again).equals(drawn[0])
    assert "NOT PRIVATE" in pl.read_parquet_metadata(again)["noisewall"]


@pytest.mark.parametrize("kind", KINDS[:2])
def test_at_a_huge_budget_every_draw_is_the_truth(study, kind):
    done, columns = study.of_kind(kind).release(rho=1e6), study.records.columns
    for path in noisewall.draw(done, study.folder / "draws", n=2):
        assert tally(pl.read_parquet(path), columns) == tally(study.records, columns)
    assert len(study.charges()) == 1


def test_infer_gives_the_same_from_a_release_and_from_its_draws(study):
    done, schemas = study.release(rho=0.1, seed=0), []
    found = noisewall.infer(done.path, lambda own: schemas.append(own.schema) or adults(own))
    assert schemas == [done.microdata().schema] * 20
    assert min(found.values) <= found.low < found.estimate < found.high <= max(found.values)
    noisewall.draw(done, folder := study.folder / "draws", n=21)
    assert noisewall.infer(folder, adults, n=20) == found
    assert (
        noisewall.infer(folder, lambda own: own.select(pl.sum("adult"))).values[:20] == found.values
    )
    with pytest.raises(InputError, match="only 21 draws"):
        noisewall.infer(folder, adults, n=22)


@pytest.mark.parametrize(
    "limit", ["drawing._WORTH_PROCESSES", "strategy.needs._MAX_LEAVES_OF_A_SMALL_JOB"]
)
def test_processes_make_the_same_draws(study, monkeypatch, limit):
    done = study.release(seed=0)
    noisewall.draw(done, study.folder / "threads", n=3)
    monkeypatch.setattr(f"noisewall.releases.{limit}", 0)
    noisewall.draw(done, study.folder / "processes", n=3)
    assert files(study.folder / "threads") == files(study.folder / "processes")


@pytest.mark.parametrize("n", [19, 20, 100])
def test_the_interval_holds_one_more_draw_nine_times_in_ten(n):
    *drawn, truth = np.random.default_rng(0).lognormal(size=(n + 1, 20_000))

    def coverage(low, high):
        return ((low <= truth) & (truth <= high)).mean()

    assert coverage(*drawing.interval(np.array(drawn))) == pytest.approx(0.9, abs=0.008)
    assert coverage(*np.quantile(drawn, [0.05, 0.95], axis=0)) < 0.892


def test_draws_have_the_spread_that_the_best_guess_flattens(tmp_path):
    spec = rural(tmp_path, hinted=True, blocks=1500)
    truth = segregation(pl.read_parquet(spec["data"]["path"]), spec)
    gaps = []
    for seed in range(3):
        done = noisewall.release(spec, tmp_path / str(seed), seed=seed, intervals=False)
        drawn = noisewall.draw(done, tmp_path / f"draws-{seed}", n=4)
        found = [segregation(pl.read_parquet(path), spec) for path in drawn]
        gaps.append([np.mean(found) - truth, segregation(done.microdata(), spec) - truth])
    of_draws, of_guess = np.abs(np.mean(gaps, axis=0))
    assert of_draws < 0.04 < 0.08 < of_guess


@pytest.mark.parametrize("kind", KINDS[:2])
def test_intervals_of_shares_cover_the_truth(study, kind):
    study.of_kind(kind)
    blocks = study.blocks.filter(pl.col("homes") > 0).select(*LEVELS, own=pl.concat_str(LEVELS))
    true = study.records.join(blocks, LEVELS).group_by("own").agg(true=pl.mean("adult"))
    found = []
    for seed in range(4):
        done = study.release(rho=0.5, seed=seed)
        found.append(
            noisewall.tabulate(done.path, blocks, ratio=("adult = 1", "true")).join(true, "own")
        )
    own = pl.concat(found).drop_nulls()
    assert len(own) > 70
    assert own["true"].is_between(own["low"], own["high"]).mean() > 0.82
    narrow = ((own["ratio"] + own[end]) / 2 for end in ("low", "high"))
    assert own["true"].is_between(*narrow).mean() < 0.82


def test_shares_and_ratios_agree_with_the_counts_and_with_infer(study):
    study.spec["groupings"] = {"size": {"of": "group", "groups": {"big": [1], "small": [2, 3, 4]}}}
    done = study.release(rho=0.3, seed=0)
    areas = study.blocks.select(
        *LEVELS,
        side=pl.when(pl.col("homes") + pl.col("hostels") > 0)
        .then("region")
        .otherwise(pl.lit("empty")),
    )
    table = noisewall.tabulate(done.path, areas, shares=True)
    assert table.drop("^share.*$").equals(noisewall.tabulate(done.path, areas))
    assert table.filter(side="empty").select("^share.*$").drop_nulls().is_empty()
    table = table.filter(pl.col("side") != "empty")
    expected = table.select(pl.col("count") / pl.sum("count").over("table", "side")).to_series()
    assert table["share"].to_list() == pytest.approx(expected.to_list())
    assert table["share"].is_between(table["share_low"], table["share_high"]).all()

    north = table.filter(table="age", side="North", adult=1).select("^share.*$").row(0)
    ratio = noisewall.tabulate(done.path, areas, ratio=("adult = 1", "true"))
    assert ratio.filter(side="North").select("ratio", "low", "high").row(0) == pytest.approx(north)

    def odds(people):
        own = people.filter(region="North")
        return len(own.filter(pl.col("group") > 1, home="house")) / len(own.filter(group=1))

    conditions = "size = 'small' AND home = 'house'", '"group" IN (1)'
    own = noisewall.tabulate(done.path, areas, ratio=conditions).filter(side="North")
    found = noisewall.infer(done, odds)
    expected = odds(done.microdata()), found.low, found.high
    assert own.select("ratio", "low", "high").row(0) == pytest.approx(expected)


def test_the_commands(study):
    done, run = study.release(), CliRunner().invoke
    assert "Wrote 2 draws" in run(cli.app, f"draw {done.path} --n 2 --out {study.folder}/d").stdout
    assert sorted(files(study.folder / "d")) == ["draw-0.parquet", "draw-1.parquet"]
    words = f"tabulate {done.path} --areas {study.folder}/blocks.csv --column ward --json"
    rows = json.loads(run(cli.app, f"{words} --ratio adult=0 adult=1").stdout)
    assert [[*row] for row in rows] == [["ward", "ratio", "low", "high"]] * 3
    assert "share_low" in json.loads(run(cli.app, f"{words} --shares --table age").stdout)[0]


def test_bad_input_is_refused_with_its_cause(study):
    done, out, wards = (
        study.release(seed=0),
        study.folder / "draws",
        study.blocks[[*LEVELS, "ward"]],
    )
    noisewall.draw(done, out, n=2)
    refused = {
        "needs from 19": lambda: noisewall.infer(out, adults),
        "is 2.5": lambda: noisewall.draw(done, out, n=2.5),
        "holds draws": lambda: noisewall.draw(done, out),
        "or a release": lambda: noisewall.draw(done, done.path),
        "not a finished release": lambda: noisewall.infer(study.measure(seed=0), adults),
        "no function": lambda: noisewall.infer(done, "adult"),
        "one finite number": lambda: noisewall.infer(done, lambda people: people["adult"]),
        'gave "None"': lambda: noisewall.infer(done, lambda people: None),
        "only one of": lambda: noisewall.tabulate(done.path, wards, shares=True, unbiased=True),
    }
    for message, call in refused.items():
        with pytest.raises(InputError, match=message):
            call()
    for message, ratio in {
        "two conditions": "adult = 1",
        'mean "adult"': ("adlt = 1", "true"),
        "not true or false": ("adult + 1", "true"),
        "cannot use": ("true", "adult = = 1"),
        "single quotes": ("home > 1", "true"),
    }.items():
        with pytest.raises(InputError, match=message):
            noisewall.tabulate(done.path, wards, ratio=ratio)


def test_a_relation_that_was_not_measured_gets_a_warning(study, caplog):
    noisewall.draw(study.of_kind("tables").release(seed=0), study.folder / "all", n=1)
    assert "did not measure" not in caplog.text
    noisewall.draw(study.of_kind("wide").release(seed=0), study.folder / "some", n=1)
    assert "did not measure" in caplog.text


def test_a_condition_that_nobody_meets_gets_a_warning(study, caplog):
    done, wards = study.release(seed=0), study.blocks[[*LEVELS, "ward"]]
    for home, warns in (("house", False), ("hose", True)):
        noisewall.tabulate(done.path, wards, ratio=(f"home = '{home}'", "true"))
        assert ("Check its categories" in caplog.text) == warns


def test_a_release_with_households_gives_draws_of_its_people(study):
    link(study)
    done = study.release(seed=0)
    (path,) = noisewall.draw(done, study.folder / "draws", n=1)
    assert pl.read_parquet(path).columns == done.microdata().drop("household").columns
