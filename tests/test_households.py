"""Releases of people and households together."""

import json
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import noisewall
from households import check_households, link, protect_households, tabulations, true_files, unlink
from noisewall.releases.measurements.store import Measurements
from support import KINDS, LEVELS, Study, files, tally


@pytest.mark.parametrize("form", [lambda study: study, protect_households, unlink])
@pytest.mark.parametrize("kind", KINDS[:2])
def test_both_files_agree_with_each_other_and_with_every_table(study, form, kind):
    form(link(study)).of_kind(kind)
    release = study.release(seed=1, csv=True)
    check_households(release, study)
    assert release.privacy["estimate"]["rules_broken"] == [0, 0]
    assert sum(level["share"] for level in release.privacy["levels"].values()) == pytest.approx(1)
    assert release.privacy["rho"] == 1


@pytest.mark.parametrize("protect", ["person", "household"])
@pytest.mark.parametrize("kind", KINDS[:2])
def test_a_huge_budget_gives_the_true_tables(study, protect, kind):
    link(study).of_kind(kind).spec["households"] |= {"protect": protect, "max_size": 6}
    study.spec["invariants"] = []
    release = study.release(seed=1, rho=1e9)
    for place, name, keys, true in tabulations(study.spec, study.blocks, *true_files(study)):
        table = release.table(place, name)
        assert tally(table, keys, table.columns[len(keys)]) == true, (place, name)
    scores = noisewall.evaluate(study.write(), release.path, study.folder / "scores")["households"]
    assert (
        scores["block"]["size_distance"] == scores["ward"]["tables"]["adults"]["l1_per_unit"] == 0
    )


def test_people_with_many_cells_get_a_plan_of_tables_and_keep_every_rule(study):
    years = np.random.default_rng(0).integers(90, size=link(study).records.height)
    study.records = study.records.with_columns(age=years)
    study.spec["attributes"]["age"] = {"from": 0, "to": 89}
    study.spec["tables"]["ages"] = {"by": ["age"], "down_to": "town"}
    release = study.release(seed=1)
    check_households(release, study)
    assert release.privacy["estimate"]["rules_broken"] == [0, 0]
    plans = Measurements.find(release.path).plans
    assert [name for name, plan in plans.items() if plan.by_tables] == ["people"]


@settings(max_examples=10)
@given(
    seed=st.integers(0, 1000),
    rho=st.sampled_from([0.002, 0.3]),
    linked=st.booleans(),
    of_people=st.sampled_from([([], "all"), (["home"], "block"), (["group"], "town")]),
    of_homes=st.sampled_from([([], "block"), (["tenure"], "all"), (["tenure"], "block")]),
    kind=st.sampled_from(KINDS[:2]),
)
def test_invariants_on_both_sides_hold_under_any_noise(
    tmp_path_factory, seed, rho, linked, of_people, of_homes, kind
):
    study = link(Study(tmp_path_factory.mktemp("study")), seed, homes=40).of_kind(kind)
    study.spec["invariants"] = [{"table": of_people[0], "level": of_people[1]}]
    study.spec["households"]["invariants"] = [{"table": of_homes[0], "level": of_homes[1]}]
    release = (study if linked else unlink(study)).release(seed=seed, rho=rho, intervals=False)
    check_households(release, study)
    assert release.privacy["estimate"]["rules_broken"] == [0, 0]


def test_a_rule_that_invariants_forbid_is_broken_and_reported(study, caplog):
    link(study).spec["households"]["rules"] = [{"where": {"group": 4}, "at_least": 1}]
    study.spec["households"]["invariants"] = [{"table": ["tenure"], "level": "all"}]
    study.spec["invariants"] = [{"table": ["group"], "level": "all"}]
    release = study.release(seed=1, intervals=False)
    check_households(release, study)
    lacking = len(study.homes.filter(pl.col("tenure") != "vacant")) - len(
        study.records.filter(group=4)
    )
    assert release.privacy["estimate"]["rules_broken"][0] >= lacking > 0
    assert "no way to keep every rule" in caplog.text


def test_a_type_of_household_keeps_its_sizes(study):
    _, homes = true_files(link(study))
    alone = pl.when(size=1).then(pl.lit("alone")).otherwise("tenure")
    study.homes = homes.select(*LEVELS, key="household", tenure=alone)
    section = study.spec["households"]
    section["attributes"]["tenure"].append("alone")
    section["occupied"]["tenure"].append("alone")
    section["sizes"] = [
        {"where": {"tenure": "alone"}, "at_most": 1},
        {"where": {"tenure": ["owned", "rented"]}, "at_least": 2},
    ]
    check_households(release := study.release(seed=1, intervals=False), study)
    homes = release.households()
    assert ((homes["size"] == 1) == (homes["tenure"] == "alone")).all()
    section["sizes"][1]["at_least"] = 3
    assert "breaks [[households.sizes]] number 2" in study.refusal()


def test_households_can_come_from_the_records_alone(study):
    link(study)
    study.homes = study.homes.filter(pl.col("tenure") != "vacant")
    section = study.spec["households"]
    del section["occupied"]
    with_file = study.measure(seed=1)
    del section["path"]
    study.records = study.records.join(study.homes["key", "tenure"], "key", "left").reverse()
    assert files(study.measure(seed=1)) == files(with_file)
    study.records = study.records.with_columns(tenure=pl.col("tenure").shift(-1).fill_null("owned"))
    assert "has other attributes in" in study.refusal()


def test_a_key_may_repeat_from_place_to_place_and_lose_its_zeros(study):
    link(study).spec["households"]["joined"] = {}  # no household is cut to the cap
    before = files(study.measure(seed=1))
    numbered = study.homes.with_columns(number=pl.int_range(pl.len()).over(LEVELS))
    study.homes = numbered.with_columns(key=pl.col("number").cast(str).str.zfill(3))
    study.records = study.records.join(numbered["key", "number"], "key", "left").with_columns(
        key="number"
    )
    assert "add the level columns to key" in study.refusal()
    study.spec["households"]["key"] = [*LEVELS, "key"]
    after = files(study.measure(seed=1))
    assert {name for name in before if before[name] != after[name]} == {
        "measurements/manifest.json"
    }


def test_people_lose_little_and_intervals_cover(study):
    """The people's noise is the same in both releases."""
    link(study, homes=1500).spec["households"]["max_size"] = 6
    joint = study.release(seed=2)
    scores = noisewall.evaluate(study.write(), joint.path)
    held, held_if_narrow = {}, []
    for place, name, keys, true in tabulations(study.spec, study.blocks, *true_files(study)):
        for row in joint.table(place, name).rows():
            (figure, low, high), truth = row[len(keys) :], true.get(row[: len(keys)], 0)
            held.setdefault(name, []).append(low <= truth <= high)
            held_if_narrow.append(abs(truth - figure) <= (high - low) / 12)
    assert min(map(np.mean, held.values())) >= 0.85 > np.mean(held_if_narrow)

    del study.spec["households"]
    rho = joint.privacy["households"]["shares"]["people"]
    alone = noisewall.evaluate(study.write(), study.release(seed=2, rho=rho, intervals=False).path)
    for level, own in alone["levels"].items():
        for table, errors in own["tables"].items():
            assert scores["levels"][level]["tables"][table]["mae"] <= 1.1 * errors["mae"]


def changed(table, key, /, **values):
    is_first = (pl.col("key") == key) & pl.col("key").is_first_distinct()
    return table.with_columns(
        pl.when(is_first).then(pl.lit(value)).otherwise(name).alias(name)
        for name, value in values.items()
    )


@pytest.mark.parametrize(
    "table, change, message",
    [
        ("records", lambda t: changed(t, "h0", key="h999"), r'line 2: .*"h999" is not in .*homes'),
        ("records", lambda t: changed(t, "h0", key=None), "line 2: this person has no household"),
        (
            "records",
            lambda t: changed(t, "h0", block="004"),
            r'"h0" lies in another unit in .*homes.csv, line 2',
        ),
        ("records", lambda t: t.filter(pl.col("key").ne_missing("h0")), '"h0" has no members'),
        ("homes", lambda t: pl.concat([t, t[:1]]), r'homes.csv, line 162: .*"h0" is listed again'),
        ("homes", lambda t: changed(t, "h0", key=None), "line 2: this household has no key"),
        ("homes", lambda t: changed(t, "h0", tenure="vacant"), "has members, but is not occupied"),
        ("homes", lambda t: changed(t, "h0", tenure="boat"), r'homes.csv, column "tenure"'),
        ("homes", lambda t: t.drop("key"), 'homes.csv has no column "key"'),
        ("homes", lambda t: t[:0], "is not in"),
    ],
)
def test_files_that_disagree_are_refused_before_the_charge(study, table, change, message):
    link(study)
    setattr(study, table, change(getattr(study, table)))
    assert re.search(message, study.refusal())


def test_unlinked_files_that_disagree_are_refused(study):
    unlink(link(study))
    study.homes = study.homes.filter(pl.col("block") != "001")
    assert "0 occupied households" in study.refusal()


@pytest.mark.parametrize(
    "change, message",
    [
        ({"max_size": None}, "max_size is missing"),
        ({"protect": "household"}, "reveals the size of a household"),
        ({"key": []}, "joined needs to know who lives in which household"),
        ({"path": None}, "without a file, every household has members"),
        ({"maxsize": 3}, 'Did you mean "max_size"'),
        ({"rules": [{"where": {"adult": 1}, "atleast": 1}]}, 'Did you mean "at_least"'),
        ({"tables": {"age": []}}, '"age" cannot be the name of a file of its own'),
        ({"tables": {"t": ["adult"]}}, '"adult" is not in [attributes]'),
        ({"joined": {"t": ["adults"]}}, 'Did you mean "adult"'),
        ({"attributes": {"adult": [0, 1]}}, "an attribute of people too"),
        ({"attributes": {"Size": [0, 1]}}, 'a column "Size" of its own'),
        ({"invariants": [{"table": "sizes", "level": "all"}]}, "follows from the people"),
        ({"bounds": [{"at_most": "hostels"}]}, "[households], [[bounds]] number 1: the records"),
        ({"sizes": [{"at_least": 3, "at_most": 2}]}, "can have no size at all"),
        ({"rules": [{"where": w, "at_least": 1} for w in ({"adult": 1}, {"group": 2})]}, "overlap"),
    ],
)
def test_a_bad_section_is_refused(study, change, message):
    section = link(study).spec["households"] | change
    study.spec["households"] = {key: value for key, value in section.items() if value is not None}
    assert message in study.refusal()


def test_the_demo_and_the_example_of_the_docs(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("noisewall.starters.demo._SIDE", 9)
    page = (Path(__file__).parents[1] / "docs" / "households.md").read_text("utf-8")
    for line in re.search("```sh\n(.*?)```", page, re.DOTALL)[1].splitlines():
        assert command(*line.split()[1:])[0] == 0, line
    assert re.search("```toml\n(.*?)```", page, re.DOTALL)[1] in Path("state/spec.toml").read_text()
    release = noisewall.Release(Path("release"))
    keys = ["household", "state", "county", "tract", "block"]
    assert tally(release.microdata(), keys) == tally(release.households(), keys, "size")
    assert "the record of their household" in Path("release/report.html").read_text("utf-8")
    assert "<h2>Households</h2>" in Path("scores/evaluation.html").read_text("utf-8")
    found = json.loads(command("explain", "release", "--json")[1])
    assert (found["rho"], found["protected_unit"]) == (1, "person")
    assert command("plan", "state/spec.toml")[0] == 2


def test_stored_measurements_of_format_3_open(tmp_path, command):
    stored = Path(__file__).parent / "stored" / "format-3"
    study = link(Study(tmp_path))
    release = noisewall.estimate(stored / "households", tmp_path / "out")
    check_households(release, study)
    assert len(release.households()) == pytest.approx(len(study.homes), abs=2)
    assert release.table("all", "sizes")["count"].to_list() == pytest.approx(
        true_files(study)[1]["size"].value_counts().sort("size")["count"].to_list(), abs=3
    )
    (tmp_path / "ledger").write_bytes((stored / "ledger.sqlite").read_bytes())
    assert (
        "(replace, households): spent rho = 1"
        in command("ledger", "--ledger", tmp_path / "ledger")[1]
    )


@pytest.mark.parametrize("protect", ["person", "household"])
@pytest.mark.parametrize("intervals", [True, False])
def test_households_need_neither_a_geography_nor_attributes(tmp_path, protect, intervals):
    sizes = [1] * 30 + [3] * 20
    people = pl.DataFrame({"flat": np.repeat(np.arange(50), sizes), "pet": [0, 1] * 45})
    section = {"key": "flat", "max_size": 4, "protect": protect, "averages": {"mean": []}}
    section |= {"tables": {"all": [], "sizes": ["size"]}, "joined": {"pets": ["pet", "size"]}}
    spec = {"name": "flats", "attributes": {"pet": [0, 1]}, "tables": {"total": []}}
    spec |= {"privacy": {"rho": 1e6}, "households": section}
    release = noisewall.release(spec, tmp_path / "out", data=people, seed=1, intervals=intervals)
    assert release.table("all", "sizes")["size", "count"].rows() == [(1, 30), (3, 20)]
    assert release.table("all", "mean")["average"].to_list() == [1.8]
    assert sorted(release.households()["size"]) == sizes
    assert release.microdata()["household"].n_unique() == 50
