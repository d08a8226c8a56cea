"""Made-up countries have the promised size and shape, and obey their own specs."""

import shutil
import tomllib
from types import SimpleNamespace

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal

import noisewall
from noisewall.census.pl94_files import AREAS, LEVELS
from noisewall.starters.country import writing
from noisewall.starters.country.atlas import Atlas
from noisewall.starters.country.plan import make_plan

ATTRIBUTES = ["hhgq", "voting_age", "hispanic", "race"]
PEOPLE = 400_000


def read(spec):
    as_text = dict.fromkeys(LEVELS + AREAS, pl.String)
    return SimpleNamespace(
        spec=tomllib.loads(spec.read_text()),
        records=pl.read_parquet(spec.parent / "persons" / "*.parquet"),
        blocks=pl.read_csv(spec.parent / "blocks.csv", schema_overrides=as_text),
    )


@pytest.fixture(scope="module")
def country(tmp_path_factory):
    return read(noisewall.generate(PEOPLE, tmp_path_factory.mktemp("country")))


def assert_bounds_hold(country):
    by_hhgq = [(pl.col("hhgq") == hhgq).sum().alias(str(hhgq)) for hhgq in range(8)]
    counts = country.records.group_by(LEVELS).agg(by_hhgq)
    blocks = country.blocks.join(counts, LEVELS, "left", validate="1:1").fill_null(0)
    assert blocks.select(map(str, range(8))).to_numpy().sum() == len(country.records)
    assert (blocks["occupied_units"] <= blocks["housing_units"]).all()
    assert len(country.spec["bounds"]) == 8
    for bound in country.spec["bounds"]:
        people = blocks[str(bound["where"]["hhgq"])]
        assert people.filter(blocks[bound["zero_unless"]] == 0).sum() == 0
        assert (people >= blocks[bound.get("at_least", "occupied_units")]).all()


def test_the_plan_for_the_united_states_has_its_units_and_their_skew():
    plan = make_plan(331_000_000, seed=1)
    levels = plan.states, plan.counties, plan.tracts, plan.block_groups
    assert [len(level) for level in levels] == [51, 3_143, 85_000, 240_000]
    assert plan.first_block[-1] == 8_000_000
    assert {level.people.sum() for level in levels} == {331_000_000}
    assert plan.states.people.max() / plan.people == pytest.approx(0.12, abs=0.01)
    assert plan.counties.people.max() / plan.people == pytest.approx(0.03, abs=0.005)
    assert (plan.counties.people < 5_000).sum() > 200


def test_only_state_codes_grow_in_the_largest_country():
    plan = make_plan(2_000_000_000, seed=0)
    assert plan.counties.rank.max() < 999 and plan.block_groups.rank.max() < 9
    assert np.diff(plan.first_block).max() <= 1000
    atlas, count = Atlas(plan), len(plan.block_groups)
    blocks = pl.concat(atlas.blocks(slice(first, first + 5)) for first in (0, count - 5))
    assert [set(blocks[level].str.len_chars()) for level in LEVELS] == [{3}, {3}, {6}, {1}, {4}]
    assert blocks["lat"].abs().max() < 90 and blocks["lon"].abs().max() < 180


@pytest.mark.parametrize("people", [1, 2, 41, 150, 1000, 10_000, 10_001])
def test_awkward_sizes_are_exact(tmp_path, people):
    country = read(noisewall.generate(people, tmp_path, seed=people))
    assert len(country.records) == people
    assert len(country.blocks) == pytest.approx(people / 41, rel=0.02, abs=1)
    assert people < 10_000 or set(country.records["hhgq"]) == set(range(8))
    assert_bounds_hold(country)


def test_the_people_look_like_a_census(country):
    assert_bounds_hold(country)
    records, blocks = country.records, country.blocks
    assert (blocks["block"].str.head(1) == blocks["block_group"]).all()
    sizes = records.group_by(LEVELS).len()["len"]
    assert 0.7 < len(sizes) / len(blocks) < 0.78
    assert sizes.quantile(0.99) > 8 * sizes.median()
    assert 5 < records.n_unique() / len(sizes) < 8
    assert records["race"].n_unique() > 40

    in_facilities = records.filter(pl.col("hhgq") > 0)
    assert 0.015 < len(in_facilities) / PEOPLE < 0.035
    assert 0.012 < in_facilities.n_unique(LEVELS) / len(blocks) < 0.018
    adults = dict(records.group_by("hhgq").agg(pl.col("voting_age").mean()).rows())
    assert 0.74 < adults.pop(0) < 0.82 and adults.pop(2) < 0.3 and set(adults.values()) == {1}
    assert records.filter(hhgq=0).group_by(LEVELS).max()["voting_age"].min() == 1


def test_minorities_cluster(country):
    records = country.records
    assert records.filter(race=6)["hispanic"].mean() > 4 * records.filter(race=1)["hispanic"].mean()
    shares = records.group_by(LEVELS[:3]).agg((pl.col("race") == 2).mean())["race"]
    assert shares.quantile(0.9) > 5 * shares.quantile(0.1)


def test_areas_are_contiguous_and_cut_across_block_groups(country):
    blocks = country.blocks
    x, y = (np.rint(blocks[axis].to_numpy() / 0.002).astype(int) for axis in ("lon", "lat"))
    cells = pl.Series((x - x.min()) * 1000 + y - y.min())
    assert cells.is_unique().all()
    for area in AREAS:
        areas = blocks.with_columns(cell=cells).drop_nulls(area).group_by(area).agg("cell")
        for members in map(set, areas["cell"].to_list()):
            edge = {members.pop()}
            while edge:
                edge = members & {cell + step for cell in edge for step in (1, -1, 1000, -1000)}
                members -= edge
            assert not members
        assert blocks.n_unique([*LEVELS[:4], area]) > blocks.n_unique(LEVELS[:4]) + 3 * len(areas)
    assert 0.2 < blocks["place"].is_null().mean() < 0.8


def test_no_area_is_in_two_states():
    plan = make_plan(13_000_000, seed=0)
    blocks = Atlas(plan).blocks(slice(0, len(plan.block_groups)))
    assert blocks["state"].n_unique() == 2
    for area, in_the_us in zip(AREAS, (35_000, 30_000, 2_000, 4_800), strict=True):
        pairs = blocks.select("state", area).drop_nulls().unique()
        assert pairs[area].is_unique().all()
        assert len(pairs) == pytest.approx(in_the_us * 13 / 331, rel=0.05)


def with_groupings(country):
    records = country.records
    for name, grouping in country.spec["groupings"].items():
        pairs = [
            (value, int(group))
            for group, held in grouping["groups"].items()
            for value in (held if isinstance(held, list) else range(held["from"], held["to"] + 1))
        ]
        last = country.spec["attributes"][grouping["of"]]["to"]
        assert [value for value, _ in pairs] == list(range(last + 1))
        groups = pl.col(grouping["of"]).replace_strict(dict(pairs), return_dtype=pl.Int8)
        records = records.with_columns(groups.alias(name))
    return records


def test_every_schema_describes_the_same_people(country, tmp_path):
    wide = {}
    for schema in ("age-sex", "detailed"):
        other = read(noisewall.generate(PEOPLE, tmp_path / schema, schema=schema))
        assert other.spec["name"] == country.spec["name"]
        assert other.records.columns == LEVELS + list(other.spec["attributes"])
        assert_frame_equal(other.blocks, country.blocks)
        wide[schema] = with_groupings(other)
        assert_frame_equal(wide[schema][LEVELS + ATTRIBUTES], country.records)
    detailed = wide["detailed"]
    assert_frame_equal(detailed[wide["age-sex"].columns], wide["age-sex"])
    assert set(detailed["age_group"]) == set(range(23))
    assert detailed.filter(pl.col("relationship") <= 5)["age"].min() == 18
    assert detailed.filter(hhgq=3)["age"].median() > 70 > 25 > detailed.filter(hhgq=5)["age"].mean()


def test_a_seed_fixes_every_byte_of_every_part(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "_BATCH_PEOPLE", 5_000)

    def files(name, seed):
        folder = noisewall.generate(60_000, tmp_path / name, seed=seed).parent
        return [path.read_bytes() for path in sorted(folder.rglob("*.*"))]

    assert files("first", 1) == files("again", 1) != files("other", 2)
    assert len(read(tmp_path / "first" / "spec.toml").records) == 60_000
    schema = pq.read_schema(tmp_path / "first" / "persons" / "part-00001.parquet")
    assert schema.types == [pa.string()] * 5 + [pa.int8()] * 4


def test_a_generated_country_releases(tmp_path, command):
    assert command("generate", "--people", 10_000, "--out", tmp_path / "in")[0] == 0
    release = noisewall.release(tmp_path / "in" / "spec.toml", tmp_path / "out", seed=1)
    assert len(release.microdata()) == 10_000


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        (["--people", 0], "from 1 to 2,000,000,000"),
        (["--people", 2_000_000_001], "from 1 to 2,000,000,000"),
        (["--people", 5, "--seed", -1], "Set --seed"),
        (["--people", 5, "--schema", "agesex"], 'Did you mean "age-sex"?'),
        (["--people", 1_000_000], "lower --people"),
    ],
)
def test_a_refusal_names_the_fix(tmp_path, monkeypatch, command, options, advice):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1_000_000))
    code, _, message = command("generate", "--out", tmp_path / "new", *options)
    assert code == 2 and advice in message
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("name", ["persons", "blocks.csv", "spec.toml"])
def test_nothing_is_overwritten(tmp_path, command, name):
    (tmp_path / name).write_text("mine")
    code, _, message = command("generate", "--people", 5, "--out", tmp_path)
    assert code == 2 and "Move it away" in message
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
