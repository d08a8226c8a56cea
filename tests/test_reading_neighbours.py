"""A record is read, coded and kept in the same way whatever other records there are."""

import json
from collections import defaultdict
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

import formats
import noisewall
from noisewall.errors import without_passwords
from noisewall.io.categories import find_categories
from noisewall.io.formats import delimited
from noisewall.io.reading import read_table
from noisewall.io.table import ROW
from noisewall.io.values import as_text
from noisewall.privacy.records import bounding
from noisewall.privacy.records.keys import unit_keys
from noisewall.spec.base import Source
from noisewall.spec.column import Column
from noisewall.spec.domains import ColumnSection
from noisewall.spec.fields import ContributionBounds
from noisewall.spec.steps import Steps

ODD = [
    *("1", "01", "+1", "-0", "1.0", "1.5", "1,5", "1e1", " 2 ", "\uff12", "\u22121", "1'000"),
    *("4294967296", "9" * 30, "1e400", "inf", "-inf", "NaN", "NA", "", "true", "F", "f", "é"),
    *("Total", "value", "a,b", "a;b", 'a"b', "a\nb", "[0, 2)", "2020-01-02", "2 Jan 2020"),
    *("20200103", "2020-01-02T23:00+05:00", "13/01/2020", "2020-02-30"),
]
DOMAINS = [
    {"values": ["f", "F", "01", "1", "é", "a,b"], "missing": True},
    {"values": [0, 1, 1.5, 10]},
    {"values": [True, False]},
    {"from": -1, "to": 1000, "missing": -9},
    {"from": 0, "to": 2, "step": 0.5},
    {"bins": [-np.inf, 0, 2, np.inf], "missing": True},
    {"from": "2020-01-01", "to": "2020-01-31"},
]


def write_csv(path, values):
    pl.DataFrame({"value": values, "other": "x"}).write_csv(path)


def write_json(path, values):
    path.write_text("\n".join(json.dumps({"value": value}) for value in values))


def write_parquet(path, values):
    pl.DataFrame({"value": values}).write_parquet(path)


@pytest.mark.parametrize("write", [write_csv, write_json, write_parquet])
def test_a_value_gets_the_same_code_and_key_alone_as_among_odd_ones(tmp_path, write):
    columns = [Column.declared("value", ColumnSection.model_validate(own)) for own in DOMAINS]

    def coded(values):
        write(tmp_path / "records", values)
        table = read_table(tmp_path / "records", ["value"], Source(encoding="utf-8"))
        keys = (unit_keys(table["value"], exact).cast(pl.String) for exact in (False, True))
        return list(zip(*(find_categories(table, own) for own in columns), *keys, strict=True))

    alone = [coded([value])[0] for value in ODD]
    assert coded(ODD) == alone
    many = np.random.default_rng(0).integers(len(ODD), size=1500)  # enough to be coded by list
    assert coded([ODD[place] for place in many]) == [alone[place] for place in many]


@pytest.mark.parametrize("block", [64, 101, 1000])
def test_no_row_is_lost_or_moved_where_blocks_of_text_meet(tmp_path, monkeypatch, block):
    monkeypatch.setattr(delimited, "_CHUNK_LENGTH", block)
    kinds = [("{},a", "a"), ("{},b,,", "b"), ('{},"c\nd"', "c\nd"), ('{}, "é,f"', "é,f")]
    kinds += [("\n{},", None), (",\n  \n{},Total", "Total")]
    chosen = [kinds[place] for place in np.random.default_rng(block).integers(len(kinds), size=500)]
    lines = (line.format(number) for number, (line, _) in enumerate(chosen))
    (tmp_path / "a.csv").write_text("\n".join(["number,value", *lines]), "utf-8")
    table = read_table(tmp_path / "a.csv", ["number", "value"], Source(encoding="utf-8"))
    assert table.frame.drop(ROW).rows() == [(str(n), own) for n, (_, own) in enumerate(chosen)]


def kept_slowly(rows, bounds):
    """Return how many records of each kind are kept, taking one record at a time."""
    people, kept = defaultdict(lambda: defaultdict(list)), defaultdict(int)
    for owner, hashed, group, value, count in sorted(rows):
        people[owner][hashed, group] += [value] * count
    for owner, groups in people.items():
        left = bounds.rows
        for (hashed, group), values in list(groups.items())[: bounds.groups]:
            size, start = len(values), hashed % 2**64 % len(values)
            left -= (taken := min(size, bounds.rows_per_group, left))
            for place, value in enumerate(values):
                if (start + (place + 1) * taken) // size > (start + place * taken) // size:
                    kept[owner, group, value] += 1
    return kept


@pytest.mark.parametrize("seed", range(20))
def test_bounding_keeps_what_a_slow_twin_does_in_any_order(monkeypatch, seed):
    monkeypatch.setattr(bounding, "_ROWS_AT_ONCE", 16)
    random = np.random.default_rng(seed)
    bounds = ContributionBounds(*random.integers(1, 7, 3).tolist())
    owners, groups, values, counts = random.integers(1, [[25], [6], [5], [4]], (4, 300))
    hashes = random.integers(-(2**63), 2**63, (25, 3))[owners, groups // 2]  # Some collide.
    owners = owners * (-(2**57) if seed % 2 else 1)
    rows = np.column_stack([owners, hashes, groups, values, counts])
    for order in (np.arange(300), random.permutation(300)):
        owners, hashes, groups, values, counts = rows[order].T.copy()
        columns = [hashes, pl.Series(groups).cast(pl.String), values.astype(float)]
        found, kept = bounding.kept_counts(owners, columns, 1, counts, bounds), defaultdict(int)
        for row in np.flatnonzero(found):
            kept[owners[row], groups[row], values[row]] += found[row]
        assert kept == kept_slowly(rows.tolist(), bounds)


def values_of(data, columns, **source):
    return read_table(data, columns, Source(**source)).frame.drop(ROW).rows()


@pytest.mark.parametrize(
    ("usual", "odd"),
    [
        (datetime(2020, 1, 1, 12), date(2020, 1, 1)),
        (datetime(2020, 1, 1, 12, tzinfo=UTC), datetime.fromisoformat("2020-01-01T00+09:00")),
        (True, 2.0),
        (1, "x"),
        (Decimal("1.50"), "x"),
        (" a", 2),
    ],
)
@pytest.mark.parametrize("kind", [object, "category"])
def test_one_object_in_pandas_gives_no_type_to_the_others(usual, odd, kind):
    def texts(values):
        frame = pd.DataFrame({"x": pd.Series(values, dtype=object)})
        if kind == "category":
            names = pd.Index(list(dict.fromkeys(values)), dtype=object)
            frame["x"] = pd.Categorical.from_codes(names.get_indexer(frame["x"]), names)
        return as_text(read_table(frame)["x"]).to_list()

    assert texts([odd, usual, usual])[1:] == texts([usual] * 2)


def test_one_spelling_of_a_json_key_hides_no_other(tmp_path):
    (path := tmp_path / "a.jsonl").write_text('{"Sex": "f"}\n' * 5 + '{"sex": "m"}\n')
    with pytest.raises(noisewall.InputError, match="Spell its key in one way"):
        read_table(path, ["sex"])


@pytest.mark.parametrize(
    ("header", "usual", "odd", "columns"),
    [
        ("sex,note", "f,a", "sex,year", ["sex", "year"]),
        ("P1,note", "f,a", "P1,sex", {"sex": ["P1", "sex"]}),
        ("x", '"1,5"', "2;", ["x"]),
        ("sex,k,", 'f, "a,b"', 'f,"a,b",', ["sex", "k"]),
    ],
)
def test_no_record_chooses_the_header_or_the_dialect(tmp_path, header, usual, odd, columns):
    (path := tmp_path / "year=2020" / "a.csv").parent.mkdir()
    tables = []
    for lines in ([usual] * 9, [odd] + [usual] * 9, [usual] * 9 + [odd]):
        path.write_text("\n".join([header, *lines]))
        tables.append(read_table(tmp_path, columns))
    alone, first, last = (table.frame.drop(ROW).rows() for table in tables)
    assert len(alone) == 9 and alone == first[1:] == last[:-1]
    assert len({table.decimal for table in tables}) == 1


def test_a_skipped_total_never_counts(tmp_path):
    (path := tmp_path / "a.csv").write_text("name,n\nTotal,1\nAnn,1\nTotal,2\n")
    assert values_of(path, ["n"], total_row="skip") == [("1",), ("1",)]
    path.write_text(path.read_text() + "Bob,1\n")
    with pytest.raises(noisewall.InputError, match="no row of totals"):
        values_of(path, ["n"], total_row="skip")


def test_no_date_raises_an_error_that_cites_it():
    for values in (pl.Series(["2020-01-01 10:1\u0663"]), pl.Series([2**31 - 1]).cast(pl.Date)):
        table = read_table(values.alias("x").to_frame())
        assert find_categories(table, Column("x", steps=Steps.between(date.min, date.max))) == [-1]


def test_no_file_of_a_table_is_passed_over_or_doubled_in_silence(tmp_path):
    (folder := tmp_path / "_temporary" / "e").mkdir(parents=True)
    for name in ("a.csv", "_started_2020.csv"):
        (folder / name).write_text("x\nf\n")
    assert values_of(folder / "*.csv", ["x"]) == [("f",)] * 2
    with pytest.raises(noisewall.InputError, match="several kinds"):
        read_table(folder)


@pytest.mark.parametrize(
    "secret", ["a&x=s3cr3t", "a?x=s3cr3t", "a#x=s3cr3t", "a@b/s3cr3t", "a s3cr3t"]
)
def test_no_password_is_shown(secret):
    url = f"postgresql://ann:{secret}@host:5432/db#query=SELECT '@'"
    assert without_passwords(url) == "postgresql://ann@host:5432/db#query=SELECT '@'"
    assert "s3cr3t" not in without_passwords("postgresql://host:5432/db?password=a s3cr3t&user=a@b")


def test_sql_never_sees_a_code_for_a_labelled_bin(tmp_path):
    labels = {"age": {1: "[0, 18)", 2: "[18, 100)"}}
    frame = pl.DataFrame({"age": [1, 2, 2]})
    formats.labelled("sav", path := tmp_path / "a.sav", frame, variable_value_labels=labels)
    spec = {"name": "a", "attributes": {"age": {"bins": [0, 18, 100]}}, "privacy": {"rho": 1e9}}
    sql = "SELECT COUNT(*) FROM data WHERE age >= 18"
    assert noisewall.query(spec, sql, data=path, seed=1).table[0, 0] == 2
