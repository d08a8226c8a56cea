"""`[estimate] prior`, from its file to the counts that the estimator is given."""

import json
import os
import pickle
import shutil
import sqlite3
from collections import Counter
from contextlib import closing
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import noisewall
from households import link
from noisewall.assessment.planning import simulation
from noisewall.io.copies import first_shared
from noisewall.io.specs import load_spec
from noisewall.privacy.mechanisms.counts import PrivateCounts
from noisewall.releases.measurements.manifest import with_checksum
from noisewall.releases.measurements.store import Measurements
from noisewall.spec.base import Source
from support import KINDS, LEVELS, Study, files, small_world, tally

OLD = small_world(seed=5, people=500)[0]


def give(study, table=OLD, name="old.csv", **keys):
    study.folder.mkdir(exist_ok=True)
    table.write_csv(study.folder / name)
    study.spec["estimate"] = {"prior": {"path": name, **keys} if keys else name}
    return study


def stored(study, **options):
    return Measurements.completed(study.measure(**options))


def counts(measurements, depth, names, units=None):
    """Return one of the prior's tables by the names of its units and categories."""
    schema, geography = measurements.facts.schema, measurements.facts.geography
    units, marginal = units or range(geography.size(depth)), schema.marginal(names)
    paths, labels = geography.paths(depth, units), schema.labels(marginal)
    return Counter(
        {
            (*(own[int(unit)] for own in paths), *(own[int(row)] for own in labels)): count
            for unit, row, count in zip(
                *measurements.prior.table(depth, units, marginal), strict=True
            )
        }
    )


def interrupt(study, monkeypatch):
    """Return the folder of a run that stopped after its charge."""
    with monkeypatch.context() as patch:
        patch.setattr(PrivateCounts, "measure_dense", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            study.measure(out := study.new_out())
    return out


@pytest.mark.parametrize("kind", KINDS)
def test_its_tables_are_those_of_the_file_at_every_depth(study, kind, monkeypatch):
    monkeypatch.setattr("noisewall.releases.measurements.prior._ENTRIES_IN_A_PART", 60)
    old = Study(study.folder)
    old.records = OLD
    old = old.of_kind(kind).records
    give(study.of_kind(kind), old)
    study.spec["groupings"] = {"size": {"of": "group", "groups": {"z": [1], "a": [2, 3, 4]}}}
    measurements = pickle.loads(pickle.dumps(stored(study)))
    assert len([*measurements.folder.glob("prior-from-*.npy")]) > 3
    assert measurements.prior.depth == 3
    # No table counts by the last attribute of the wide schema, so it is not published.
    assert measurements.prior.attributes == ((0, 1, 2, 3, 4) if kind == "wide" else (0, 1, 2))

    old = old.with_columns(
        size=pl.when(pl.col("group") == 1).then(pl.lit("z")).otherwise(pl.lit("a"))
    )
    schema = measurements.facts.schema
    forms = (own.marginal(["adult", "home"]) for own in (schema, schema.wide))
    np.testing.assert_array_equal(*([*measurements.prior.table(1, range(2), m)] for m in forms))
    tables = [[], ["adult", "home"], ["size", "adult"], ["size", "group", "home"]]
    for names in tables + [["trade", "job"]] * (kind == "wide"):
        for depth in range(4):
            assert counts(measurements, depth, names) == tally(old, LEVELS[:depth] + names)
        south = old.filter(pl.col("region") == "South", pl.col("town") > "01")
        assert counts(measurements, 2, names, range(4, 6)) == tally(south, LEVELS[:2] + names)
        assert counts(measurements, 3, names, range(16, 24)) == tally(south, LEVELS + names)
        assert counts(measurements, 3, names, range(1, 2)) == {}


def test_a_run_of_units_needs_only_its_own_files(study, monkeypatch):
    monkeypatch.setattr("noisewall.releases.measurements.prior._ENTRIES_IN_A_PART", 30)
    measurements = stored(give(study))
    (measurements.folder / "prior-from-0.npy").unlink()
    south = OLD.filter(region="South")
    assert counts(measurements, 1, [], range(1, 2)) == tally(south, ["region"])
    with pytest.raises(noisewall.InputError, match=r"prior-from-0\.npy is damaged"):
        counts(measurements, 0, [])


@pytest.mark.parametrize(
    ("columns", "depth", "attributes"),
    [
        (["region", "town", "group"], 2, ["group"]),
        (["adult", "group"], 0, ["adult", "group"]),
        (LEVELS, 3, []),
        (["region", "block", "home"], 1, ["home"]),
    ],
)
def test_it_may_lack_attributes_and_levels(study, columns, depth, attributes, caplog):
    measurements = stored(give(study, OLD[columns]))
    names = measurements.facts.schema.names
    assert measurements.prior.depth == depth
    assert [names[index] for index in measurements.prior.attributes] == attributes
    assert counts(measurements, depth, attributes) == tally(OLD, LEVELS[:depth] + attributes)
    assert ('does not use "block"' in caplog.text) == (depth == 1)
    with pytest.raises(ValueError, match="does not have"):
        counts(measurements, depth, names)


def test_it_need_not_name_a_single_top_unit(study):
    study.records, study.blocks = (t.filter(region="North") for t in (study.records, study.blocks))
    north = OLD.filter(region="North")
    measurements = stored(give(study, north["town", "adult"]))
    assert counts(measurements, 1, ["adult"]) == tally(north, ["region", "town", "adult"])


@pytest.mark.parametrize("column", ["People", "count", "n"])
def test_a_table_of_counts(study, column):
    study.records, study.spec["data"]["count"] = study.records.with_columns(n=1), "n"
    table = OLD.group_by("region", "adult").len(column)
    give(study, table, **{"count": "people"} if column == "People" else {})
    assert counts(stored(study), 1, ["adult"]) == tally(OLD, ["region", "adult"])


def test_an_earlier_release_and_its_tables(study):
    study.spec["attributes"]["age"] = {"bins": [0, 18, 99], "column": "years", "missing": True}
    study.spec["tables"] = {"ages": ["age", "home"]}
    study.records = study.records.with_columns(years=pl.col("group").replace(2, None) * 10)
    earlier = study.release(intervals=False, csv=True, method="bottomup")
    expected = tally(earlier.microdata(), ["region", "town", "age", "home"])
    for path in ("", "/tables/town/ages.parquet", "/tables/town/ages.csv"):
        study.spec["estimate"] = {"prior": earlier.path.name + path}
        measurements = stored(study)
        assert measurements.prior.depth == (2 if path else 3)
        assert counts(measurements, 2, ["age", "home"]) == expected


def test_seeded_or_unfinished_output_is_refused(study):
    study.spec["tables"] = {"age": ["adult"]}
    seeded = study.release(seed=1, intervals=False, csv=True, method="bottomup").path
    measured = study.measure()
    shutil.copy(seeded / "microdata.parquet", study.folder / "moved.parquet")
    for path in (seeded.name, f"{seeded.name}/tables/town/age.csv", "moved.parquet"):
        study.spec["estimate"] = {"prior": path}
        assert "made with a seed" in study.refusal()
        assert stored(study, seed=2).prior.attributes == (1,)
    study.spec["estimate"] = {"prior": measured.name}
    assert "not a finished release" in study.refusal()


def test_rows_that_no_longer_fit_are_left_out_with_one_warning(study, caplog):
    gone = [
        OLD.head(7).with_columns(town=pl.lit("99")),
        OLD.head(3).with_columns(group=pl.lit(9, pl.Int64)),
        OLD.head(2).with_columns(home=pl.lit("hostel"), adult=pl.lit(0, pl.Int64)),
    ]
    measurements = stored(give(study, pl.concat([OLD, *gone])))
    (warning,) = (own for own in caplog.messages if "old.csv" in own)
    assert f"12 of its {len(OLD) + 12} records" in warning
    assert f"line {len(OLD) + 2}" in warning
    names = ["home", "adult", "group"]
    assert counts(measurements, 3, names) == tally(OLD, LEVELS + names)


def test_dates_of_another_year_count_as_lacking(study):
    study.spec["attributes"]["day"] = {"from": date(2020, 1, 1), "to": date(2020, 1, 3)}
    study.spec["tables"] = {"days": ["day", "adult"]}
    study.records = study.records.with_columns(day=date(2020, 1, 2))
    last_year = stored(give(study, OLD.with_columns(day=date(2019, 1, 2))))
    assert last_year.prior.attributes == (1,)
    assert counts(last_year, 0, ["adult"]) == tally(OLD, ["adult"])
    this_year = stored(give(study, OLD.with_columns(day=date(2020, 1, 3))))
    assert counts(this_year, 0, ["day"]) == {(date(2020, 1, 3),): len(OLD)}
    assert 'a value that "day" lacks' in give(study, OLD.with_columns(day=pl.lit("?"))).refusal()


@pytest.mark.parametrize(
    ("table", "keys", "message"),
    [
        (pl.DataFrame({"x": ["a"], "count": [3]}), {}, "shares no column"),
        (OLD.head(0), {}, "has no records"),
        (OLD.with_columns(pl.col("group") + 4), {}, "At least half must fit"),
        (pl.DataFrame({"group": [1, 2, 9], "count": [2, 2, 5]}), {}, "5 of its 9 records"),
        (pl.DataFrame({"group": [1], "count": [-2]}), {}, "not a whole number"),
        (OLD, {"count": "people"}, 'no column "people"'),
        (OLD, {"count": "adult"}, "is a level or an attribute"),
        (OLD, {"path": "absent.csv"}, "cannot read"),
    ],
)
def test_an_unusable_prior_is_refused(study, table, keys, message):
    refusal = give(study, table, **keys).refusal()
    assert "[estimate] prior" in refusal
    assert message in refusal


@pytest.mark.parametrize(
    ("prior", "message"),
    [(3, "give a path"), ({}, "give a path"), ({"path": "a", "cuont": "n"}, 'mean "count"')],
)
def test_a_wrong_key_is_refused(study, prior, message):
    study.spec["estimate"] = {"prior": prior}
    assert message in study.refusal()


def test_the_records_are_refused_under_any_name(study):
    folder = study.write().parent
    (folder / "parts").mkdir()
    (folder / "symbolic.csv").symlink_to("records.csv")
    os.link(folder / "records.csv", folder / "hard.csv")
    shutil.copy(folder / "records.csv", folder / "parts" / "copy.csv")
    OLD.write_csv(folder / "parts" / "another.csv")
    paths = ["records.csv", "parts/../records.csv#encoding=latin-1", "symbolic.csv", "hard.csv"]
    paths += [(folder / "records.csv").as_uri(), "rec*.csv", "parts/copy.csv", "parts"]
    for path in paths:
        study.spec["estimate"] = {"prior": path}
        assert "holds the confidential records" in study.refusal(), path

    study.spec["estimate"] = {"prior": "parts/another.csv"}
    assert "confidential records" in study.refusal(data=folder / "parts" / "another.csv", seed=1)
    for path in ("parts", "parts/*.csv"):
        study.spec["data"]["path"] = path
        assert "confidential records" in study.refusal()
        assert "confidential records" in study.refusal(data=study.records)
    with pytest.raises(noisewall.InputError, match="confidential records"):
        noisewall.plan(study.write())


def test_another_file_of_the_same_size_is_accepted(study):
    other = study.records.with_columns(group=5 - pl.col("group"))
    assert counts(stored(give(study, other)), 0, ["group"]) == tally(other, ["group"])


def test_a_database_may_hold_both_in_two_tables(study):
    with closing(sqlite3.connect(study.folder / "both.db")) as database, database:
        for name, table in (("now", study.records), ("old", OLD)):
            database.execute(f"CREATE TABLE {name} (region, town, block, home, adult, 'group')")
            database.executemany(f"INSERT INTO {name} VALUES (?, ?, ?, ?, ?, ?)", table.rows())
    study.spec["data"] = {"path": "both.db", "table": "now"}
    for ending in ("table=NOW", "table=main.now", "query=SELECT * FROM now"):
        study.spec["estimate"] = {"prior": f"both.db#{ending}"}
        assert "confidential records" in study.refusal()
    study.spec["estimate"] = {"prior": {"path": "both.db", "table": "old"}}
    assert counts(stored(study), 1, []) == tally(OLD, ["region"])


@pytest.mark.parametrize(
    ("url", "keys", "is_shared"),
    [
        ("postgres://other:secret@b.invalid:5432/census", {"table": "public.people"}, True),
        ("postgresql:///?dbname=census", {"query": "SELECT 1"}, True),
        ("postgresql://a.invalid", {"table": "people"}, True),
        ("postgresql://a.invalid/census", {"table": "people_2010"}, False),
        ("postgresql://a.invalid/census2010", {"table": "people"}, False),
    ],
)
def test_the_urls_of_one_table_are_told_without_connecting(url, keys, is_shared):
    records = [("postgresql://me@a.invalid/census", Source(table="people"))]
    found = first_shared([(url, Source(**keys))], records)
    assert bool(found) == is_shared
    assert "secret" not in str(found)


def test_with_households_it_belongs_to_the_people(study):
    give(link(study), OLD[[*LEVELS, "adult"]])
    people, *others = stored(study).histograms.values()
    assert counts(people, 0, ["adult"]) == tally(OLD, ["adult"])
    assert {own.prior for own in others} == {None}
    study.spec["estimate"] = {"prior": "homes.csv"}
    assert "confidential records" in study.refusal()


def test_the_folder_alone_has_it_and_says_so_without_a_path(study, command):
    study.spec["tables"] = {"age": ["adult"]}
    measured = give(study, name="canary.csv").measure()
    assert "has a prior" in command("explain", study.write())[1]
    (study.folder / "canary.csv").unlink()
    release = noisewall.estimate(measured, study.new_out(), intervals=False)
    assert counts(Measurements.completed(release.path), 0, ["adult"]) == tally(OLD, ["adult"])
    assert release.privacy["public_prior"] == {"attributes": ["adult"], "level": "block"}
    assert "counts by adult at level block" in (release.path / "report.html").read_text("utf-8")
    assert "has a prior" in command("explain", release.path)[1]
    assert not any(b"canary" in content for content in files(release.path).values())

    content = bytearray((path := measured / "measurements" / "prior-from-0.npy").read_bytes())
    content[-10] ^= 1
    path.write_bytes(content)
    with pytest.raises(noisewall.InputError, match="checksum"):
        noisewall.estimate(measured)


def test_it_changes_neither_the_noise_nor_the_public_spec(study):
    plain, public = files(study.measure(seed=1)), load_spec(study.write()).spec.published()
    hinted = files(give(study).measure(seed=1))
    assert load_spec(study.write()).spec.published() == public
    before, after = (json.loads(own.pop("measurements/manifest.json")) for own in (plain, hinted))
    assert {key for key in after if after[key] != before.get(key)} == {"checksum", "prior"}
    assert hinted.keys() - plain.keys() == {"measurements/prior-from-0.npy"}
    assert plain.items() <= hinted.items()


def test_a_resumed_run_needs_the_same_prior(study, monkeypatch):
    out = interrupt(give(study), monkeypatch)
    (out / "measurements" / "prior-from-0.npy").unlink()
    for change in (lambda: give(study, OLD[1:]), lambda: study.spec.pop("estimate")):
        change()
        with pytest.raises(noisewall.InputError, match=r"prior.* has changed"):
            study.measure(out)
    give(study, OLD.reverse(), "moved.csv").measure(out)
    assert counts(Measurements.completed(out), 3, []) == tally(OLD, LEVELS)
    assert len(study.charges()) == 1


def test_the_charge_covers_the_prior(study, monkeypatch):
    path = interrupt(give(study), monkeypatch) / "measurements" / "pending.json"
    content = json.loads(path.read_bytes())
    del content["prior"], content["checksum"], study.spec["estimate"]
    path.write_text(with_checksum(json.dumps(content, indent=1)), newline="")
    with pytest.raises(noisewall.InputError, match="changed"):
        study.measure(path.parents[1])
    assert not any(path.parent.glob("level-*"))


def test_a_guessed_encoding_is_noted_once_for_each_file(study, caplog):
    for name, table in (("blocks", study.blocks), ("old", OLD)):
        text = table.with_columns(note=pl.lit("Größe der Gemeinde")).write_csv()
        (study.folder / f"{name}.csv").write_bytes(text.encode("cp1252"))
    study.blocks, study.spec["estimate"] = None, {"prior": "old.csv"}
    study.measure()
    assert caplog.text.count("blocks.csv was read as") == 1
    assert caplog.text.count("old.csv was read as") == 1


def test_a_plan_gives_its_simulations_the_prior(study, monkeypatch, caplog):
    seen, estimate = [], simulation.estimate_levels

    def spy(measurements, *others):
        seen.append(counts(measurements, 1, ["adult"]))
        return estimate(measurements, *others)

    monkeypatch.setattr(simulation, "estimate_levels", spy)
    monkeypatch.setattr("loky.cpu_count", lambda: 1)
    spec = give(study.of_kind("histogram")).write()
    for stand_in in (OLD[1:], OLD):
        noisewall.plan(spec, stand_in, method="bottomup")
        assert ("seems to be the prior" in caplog.text) == (stand_in is OLD)
    assert seen
    assert all(own == tally(OLD, ["region", "adult"]) for own in seen)


def test_commands_that_do_not_estimate_ignore_it(study):
    study.spec |= {"estimate": {"prior": "absent.csv"}, "invariants": [], "bounds": []}
    del study.spec["geography"]
    noisewall.synth(study.write(), out := study.new_out(), seed=1)
    assert not any(b"absent" in content for content in files(out).values())
    assert (
        len(noisewall.query(study.write(), "SELECT COUNT(*) FROM data", rho=0.1, seed=1).table) == 1
    )


def test_coordinates_are_stored_whenever_the_geography_has_them(study):
    assert stored(study).read_coordinates() is None
    degrees = np.array([np.linspace(40, 41, 24), np.linspace(-71, -72, 24)])
    degrees[:, 6] = np.nan
    study.blocks = study.blocks.with_columns(lat=degrees[0], lon=degrees[1]).reverse()
    measurements = stored(study)
    np.testing.assert_allclose(measurements.read_coordinates(), degrees, atol=2e-6)
    np.testing.assert_allclose(
        measurements.read_coordinates(range(5, 9)), degrees[:, 5:9], atol=2e-6
    )


@pytest.mark.parametrize("kind", KINDS)
def test_the_records_are_refused_however_they_are_saved(study, kind):
    records = study.of_kind(kind).records
    forms = [
        records.reverse(),
        pl.concat([records, records[:9]]),  # as if those had been cut or dropped
        records.group_by(records.columns).len("count"),
        records.group_by("region", "adult").len("count"),
        pl.concat([records, records[:1]]).group_by("region", "town", "adult").len("count"),
    ]
    for form in forms:
        assert "the counts of the confidential" in give(study, form).refusal()
    assert stored(give(study, records[1:])).prior.depth == 3


def test_counts_that_are_public_anyway_may_equal_the_records(study):
    exact = study.release(rho=1e6)
    study.spec["invariants"] = [{"table": ["adult"], "level": "town"}]
    give(study, study.records.group_by("region", "adult").len("count"))
    assert stored(study).prior.depth == 1
    study.spec["estimate"] = {"prior": str(exact.path)}
    assert stored(study).prior.depth == 3


def test_the_stored_sample_of_a_prior_opens(tmp_path):
    sample = Path(__file__).parent / "stored" / "format-4-prior"
    done = noisewall.estimate(sample / "measured", tmp_path / "out")
    expected = tally(pl.read_csv(sample / "prior.csv"), ["town", "job"], "count")
    assert counts(Measurements.completed(done.path), 1, ["job"]) == expected
