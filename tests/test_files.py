"""Files as people really save them."""

import pickle
import re
from unittest import mock

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import noisewall
from noisewall.io.leaves import LeafFinder
from noisewall.io.table import ROW, Table
from noisewall.io.values import read_numbers
from noisewall.spec.geography import Geography
from noisewall.spec.spelling import value_key
from support import LEVELS


def header_changed(change):
    return lambda text: change(text[: text.index("\n")]) + text[text.index("\n") :]


SAVED_AS = {
    "Windows line ends": lambda text: text.replace("\n", "\r\n"),
    "old Mac line ends": lambda text: text.replace("\n", "\r"),
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "spaces": lambda text: text.replace(",", " , "),
    "quotes": lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text),
    "a title": lambda text: "Census of 2030, final\n\nExported,today\n" + text,
    "a separator line": lambda text: "sep=;\n" + text.replace(",", ";"),
    "empty rows": lambda text: text.replace("\nSouth", "\n\n  \n,,,,,\nSouth") + "\n\n",
    "an empty last column": lambda text: text.replace("\n", ",\n"),
    "a capital header": header_changed(str.upper),
    "whole numbers with a point": lambda text: re.sub(r",([1-9]\d*|0)\b", r",\1.0", text),
    "a byte-order mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
}


def exact_release(study):
    release = study.release(rho=1e6, seed=0, method="topdown", intervals=False)
    return release.microdata().rows(), release.table("ward", "age").rows()


@pytest.mark.parametrize("form", SAVED_AS)
def test_both_files_read_the_same_however_they_are_saved(study, form):
    expected = exact_release(study)
    study.records = study.blocks = None
    for path in (study.folder / "records.csv", study.folder / "blocks.csv"):
        saved = SAVED_AS[form](path.read_text())
        path.write_bytes(saved if isinstance(saved, bytes) else saved.encode())
    assert exact_release(study) == expected


def test_records_with_lost_zeros_and_other_letter_case_take_the_public_spelling(study):
    expected = exact_release(study)
    study.records = study.records.cast({"town": int, "block": float}).with_columns(
        pl.col("region", "home").str.to_uppercase(), pl.col("adult").cast(bool)
    )
    assert exact_release(study) == expected
    study.records.write_parquet(study.folder / "records.PARQUET")
    study.spec["data"]["path"] = "records.PARQUET"
    assert exact_release(study) == expected


def test_lost_zeros_that_could_mean_two_units_are_refused(study):
    for name in ("records", "blocks"):
        setattr(study, name, getattr(study, name).with_columns(pl.col("town").replace("02", "1")))
    assert {row[1] for row in exact_release(study)[0]} == {"01", "1", "03"}
    study.records = study.records.cast({"town": int})
    assert "could be several units" in study.refusal()


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
def test_accents_survive_an_encoding_and_a_unicode_form(study, encoding):
    study.write()
    study.records = study.blocks = None
    for name, spelling in (("records.csv", "Nin\u0303a Región"), ("blocks.csv", "Niña Región")):
        text = (study.folder / name).read_text().replace("North", spelling)
        (study.folder / name).write_text(text, encoding if name == "blocks.csv" else "utf-8")
    assert {row[0] for row in exact_release(study)[0]} == {"Niña Región", "South"}


def test_counts_and_many_files_equal_single_rows(study, monkeypatch):
    expected = exact_release(study)
    monkeypatch.setattr("noisewall.io.table.ROWS_IN_A_BATCH", 7)
    counted = study.records.group_by(pl.all()).len("people")
    (study.folder / "parts").mkdir()
    counted[:50].write_parquet(study.folder / "parts" / "a.parquet")
    counted[50:].write_csv(study.folder / "parts" / "b.csv")
    counted[:0].write_parquet(study.folder / "parts" / "c.parquet")
    study.spec["data"] = {"path": "parts/*", "count": "people"}
    assert exact_release(study) == expected


def test_bins_are_half_open_and_missing_values_have_their_place(tmp_path):
    spec = {
        "name": "bins",
        "attributes": {
            "age": {"bins": [0, 17.5, 65, float("inf")], "missing": "unknown"},
            "job": {"values": [1, 2], "missing": True},
        },
        "tables": {"both": ["age", "job"]},
        "privacy": {"rho": 1e6},
        "impossible": [{"age": 0, "job": 2}],
    }
    data = pl.DataFrame(
        {"age": [0.0, 17.5, 65, 1e9, None, float("nan")], "job": [None, 1, 2, 2, 1, 1]}
    )
    noisewall.measure(spec, tmp_path / "out", data=data)
    table = noisewall.estimate(tmp_path / "out").table("all", "both").filter(pl.col("count") > 0)
    assert table.select("age", "job", "count").rows() == [
        ("[0, 17.5)", None, 1),
        ("[17.5, 65)", 1, 1),
        ("[65, inf)", 2, 2),
        ("unknown", 1, 2),
    ]


def numbers(texts, decimal):
    frame = pl.DataFrame({"x": texts}).with_row_index(ROW, 2)
    return read_numbers(Table("file", frame, "line", decimal), "x").to_list()


@given(st.integers(-(10**12), 10**12), st.sampled_from([",.", ".,", " ,", "'.", "\u00a0,"]))
def test_numbers_are_read_in_any_country_s_style(cents, marks):
    text = f"{cents / 100:,.2f}".translate(str.maketrans(",.", marks))
    assert numbers([text], marks[1]) == numbers([text], None) == [cents / 100]


def test_one_value_never_decides_how_another_is_read():
    with pytest.raises(noisewall.InputError, match=r'"1.234" on line 3.*\n.*decimal = ","'):
        numbers(["1,5", "1.234"], None)
    assert numbers(["1,5", "1.234"], ",") == [1.5, 1234]


@pytest.mark.parametrize("form", ["1,$1", "1.${1}E+03"])
def test_a_spreadsheet_s_number_formats_leave_unit_names(study, form):
    numbered = pl.col("block").cast(int) + 1000
    study.records, study.blocks = (t.with_columns(numbered) for t in (study.records, study.blocks))
    expected = exact_release(study)
    study.blocks = study.blocks.with_columns(pl.col("block").cast(str).str.replace("1(.*)", form))
    assert exact_release(study) == expected
    assert expected[0][0][len(LEVELS) - 1] == "1001"


@pytest.mark.parametrize("shared_names", [2, 1000])
def test_a_geography_reads_the_same_in_small_batches(study, monkeypatch, shared_names):
    last = pl.int_range(pl.len()) == pl.len() - 1
    study.blocks = study.blocks.with_columns(pl.col("homes") + last * 70_000)
    expected = exact_release(study)
    monkeypatch.setattr("noisewall.io.table.ROWS_IN_A_BATCH", 3)
    monkeypatch.setattr("noisewall.io.names._MAX_SHARED_NAMES", shared_names)
    study.blocks = study.blocks.reverse()
    assert exact_release(study) == expected
    study.blocks = pl.concat([study.blocks, study.blocks[:1]])
    assert f"is listed again on line {study.blocks.height + 1}" in study.refusal()


def joined_leaves(paths, leaves, were_numbers):
    """What `LeafFinder` should find, or None for a refusal."""

    def key(path):
        return [name and value_key(name) for name in path]

    exact = [leaves.index(path) if path in leaves else -1 for path in paths]
    loose = [[i for i, leaf in enumerate(leaves) if key(leaf) == key(path)] for path in paths]
    if not were_numbers and not any(e < 0 and fits for e, fits in zip(exact, loose, strict=True)):
        return exact
    return None if any(len(fits) > 1 for fits in loose) else [(fits or [-1])[0] for fits in loose]


def paths_of(names):
    return st.tuples(*[st.sampled_from(names)] * 3)


@settings(deadline=None)
@given(
    leaves=st.sets(paths_of(["1", "01", "2", "a", "A"]), min_size=1, max_size=40),
    strays=st.lists(paths_of(["1", "001", "2", "3", "a", None]), max_size=4),
    kind=st.sampled_from([pl.String, pl.Categorical, pl.Int64, pl.Float64, "enum"]),
    large_from=st.sampled_from([0, 1000]),
)
def test_leaves_are_found_as_by_a_join(leaves, strays, kind, large_from):
    levels, leaves = dict.fromkeys("xyz", pl.String), sorted(leaves)
    geography = Geography.of(pl.DataFrame(leaves, levels, orient="row"), list(levels))
    frame = pl.DataFrame(leaves[::-3] + strays, levels, orient="row")
    were_numbers = kind in (pl.Int64, pl.Float64)
    if were_numbers:
        frame = frame.cast(pl.Int64, strict=False)
    expected = joined_leaves(frame.cast(pl.String).rows(), leaves, were_numbers)
    if kind == "enum":
        kind = pl.Enum(["unused", "a", "A", "3", "2", "1", "01", "001"])
    table = Table("file", frame.cast(kind).with_row_index(ROW))
    finder = pickle.loads(pickle.dumps(LeafFinder(geography)))
    with mock.patch("noisewall.io.leaves._LEAVES_WORTH_A_KERNEL", large_from):
        if expected is None:
            with pytest.raises(noisewall.InputError, match="could be several units"):
                finder.find(table)
        else:
            assert finder.find(table).tolist() == expected
        assert finder.find(Table("file", table.frame.clear())).tolist() == []


@settings(deadline=None)
@given(st.lists(st.text("01.,+-e _", max_size=5)), st.sampled_from(".,"))
def test_plain_numbers_read_as_they_do_with_padding(texts, decimal):
    assert numbers(["1", *texts], decimal) == numbers([f"\xa0{t}" for t in ["1", *texts]], decimal)
