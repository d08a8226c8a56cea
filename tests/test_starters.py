import tomllib
import zipfile

import numpy as np
import polars as pl
import pytest

import noisewall
from support import LEVELS, SHARED, check_release, needs_shared, tally


def inputs(spec_path):
    spec, folder = tomllib.loads(spec_path.read_text()), spec_path.parent
    names = spec["geography"]["levels"] + spec["geography"]["areas"]
    blocks = pl.read_csv(folder / "blocks.csv", schema_overrides=dict.fromkeys(names, pl.String))
    return spec, pl.read_parquet(folder / "persons.parquet"), blocks


def test_the_demo_is_a_private_release_of_its_inputs(tmp_path):
    release = noisewall.demo(tmp_path / "out", inputs=tmp_path / "inputs")
    check_release(release, *inputs(tmp_path / "inputs" / "spec.toml"))
    assert release.privacy["private"]
    assert not (tmp_path / "user-data").exists()


def test_the_demo_of_deaths_has_no_households(tmp_path):
    with pytest.raises(noisewall.InputError, match="--households or --deaths"):
        noisewall.demo(tmp_path / "out", deaths=True, households=True)


def test_an_interrupted_demo_can_be_run_again(tmp_path, monkeypatch):
    monkeypatch.setattr("noisewall.starters.demo._SIDE", 9)
    statement = noisewall.demo(tmp_path / "out").path / "privacy.json"
    statement.unlink()
    assert noisewall.demo(tmp_path / "out").privacy["private"]
    with pytest.raises(noisewall.InputError, match="never overwritten"):
        noisewall.demo(tmp_path / "out")


def test_a_draft_is_refused_until_it_is_confirmed(study, command):
    study.records.with_row_index("person").with_columns(
        income=pl.col("person") ** 2 * 1.5, job=pl.when(pl.col("adult") == 1).then(pl.lit('a "b"'))
    ).write_csv(study.folder / "mine.csv", separator=";")
    spec = study.folder / "drafts" / "mine.toml"
    draft = ("init", study.folder / "mine.csv", "--levels", ",".join(LEVELS), "--out", spec)
    assert command(*draft)[0] == 0
    assert command(*draft)[0] == 2
    assert list(tomllib.loads(spec.read_text())["attributes"]) == [
        "home",
        "adult",
        "group",
        "income",
        "job",
    ]
    while "confirmed = false" in spec.read_text():
        with pytest.raises(noisewall.InputError, match="unconfirmed"):
            noisewall.release(spec, study.new_out())
        spec.write_text(spec.read_text().replace("confirmed = false", "confirmed = true", 1))
    release = noisewall.release(spec, study.new_out(), rho=1e6)
    for columns in (LEVELS, ["home", "adult"], ["home", "group"], ["adult", "group"]):
        assert tally(release.microdata(), columns) == tally(study.records, columns)


def write_pl94(path, year, people, group_quarters):
    """Three blocks, laid out from the Bureau's description and not from the reader's tables."""

    def race_table(counts):
        fields, start = [counts.sum()], 0
        for races, size in enumerate([6, 15, 20, 15, 6, 1], 1):
            fields += [counts[6:].sum()] * (races == 2)
            fields += [counts[start : start + size].sum(), *counts[start : start + size]]
            start += size
        return fields

    def two_tables(counts):
        return [
            *race_table(counts.sum(axis=0)),
            counts.sum(),
            counts[1].sum(),
            *race_table(counts[0]),
        ]

    files = {"geo": [], "00001": [], "00002": [], "00003": []}
    for index, block in enumerate(people):
        record, homes = f"{index + 1:07}", [4 * index, 3 * index, index]
        if year == 2020:
            fields = {
                2: "750",
                7: record,
                12: "44",
                14: "001",
                32: "000100",
                33: "1",
                34: f"100{index}",
            }
            files["geo"].append("|".join(fields.get(field, "") for field in range(97)))
        else:
            line = f"{'750':>11}{record:>14}{'44001':>7}{'99999':>18}{f'0001001100{index}':>15}"
            files["geo"].append(line.ljust(500))
        types = group_quarters[index]
        p5 = [sum(types), sum(types[:4]), *types[:4], sum(types[4:]), *types[4:]]
        tables = {
            "00001": two_tables(block.sum(axis=0)),
            "00002": two_tables(block[1]) + homes,
            "00003": p5,
        }
        for name, counts in tables.items():
            row = ["PLST", "RI", "000", name[-2:], record, *map(str, counts)]
            files[name].append(("|" if year == 2020 else ",").join(row))
    with zipfile.ZipFile(path, "w") as archive:
        for name, lines in list(files.items())[: 4 if year == 2020 else 3]:
            archive.writestr(f"ri{name}{year}.pl", "\r\n".join(lines) + "\r\n")


@pytest.mark.parametrize("year", [2010, 2020])
def test_an_import_reproduces_the_tables_and_can_be_released(tmp_path, year):
    people = np.random.default_rng(0).poisson(0.3, (3, 2, 2, 63))
    group_quarters = [[0, 0, 0, 0, people[0].sum(), 0, 0], [5, 3, 0, 0, 0, 0, 1], [0] * 7]
    write_pl94(tmp_path / "ri.zip", year, people, group_quarters)
    path = noisewall.import_pl94(tmp_path / "ri.zip", tmp_path / "ri")
    spec, records, blocks = inputs(path)
    assert tally(records, ["block", "voting_age", "hispanic", "race"]) == {
        (f"100{b}", a, h, r + 1): people[b, a, h, r] for b, a, h, r in np.argwhere(people)
    }
    expected = {("1000", 7): people[0].sum()}
    if year == 2020:
        expected = {("1000", 5): people[0].sum(), ("1001", 1): 5, ("1001", 2): 3, ("1001", 7): 1}
        assert tally(records.filter(hhgq=2), ["voting_age"]) == {(0,): 3}
    assert tally(records.filter(pl.col("hhgq") > 0), ["block", "hhgq"]) == expected
    check_release(noisewall.release(path, tmp_path / "out"), spec, records, blocks)


@pytest.mark.parametrize("damage", ["cut", "no segment", "no record", "text"])
def test_a_damaged_download_is_named(tmp_path, damage):
    write_pl94(tmp_path / "ri.zip", 2020, np.ones((3, 2, 2, 63), int), [[0] * 7] * 3)
    archive = tmp_path / "unpacked"
    zipfile.ZipFile(tmp_path / "ri.zip").extractall(archive)
    segment = archive / "ri000022020.pl"
    if damage == "cut":
        archive = tmp_path / "ri.zip"
        archive.write_bytes(archive.read_bytes()[:300])
    elif damage == "no segment":
        segment.unlink()
    else:
        text = segment.read_text()
        segment.write_text(text[:500] if damage == "no record" else text.replace("|1|", "|one|"))
    with pytest.raises(noisewall.InputError, match=archive.name):
        noisewall.import_pl94(archive, tmp_path / "ri")
    assert not (tmp_path / "ri").exists()


@needs_shared
def test_the_real_2010_download_gives_the_known_records(tmp_path):
    folder = SHARED / "data" / "rhode-island-2010"
    _, records, _ = inputs(noisewall.import_pl94(folder / "ri2010.pl.zip", tmp_path))
    known = pl.read_parquet(folder / "persons.parquet")
    assert records.sort(records.columns).equals(known.sort(known.columns))


@needs_shared
def test_the_real_2020_layout_can_be_released(tmp_path):
    path = noisewall.import_pl94(SHARED / "data" / "providence-2018", tmp_path / "in")
    check_release(noisewall.release(path, tmp_path / "out"), *inputs(path))
