"""A record is read, coded and kept in the same way whatever other records there are."""

import json
from collections import defaultdict

import numpy as np
import polars as pl
import pytest

from noisewall.io.categories import find_categories
from noisewall.io.formats import delimited
from noisewall.io.reading import read_table
from noisewall.io.table import ROW
from noisewall.privacy.records import bounding
from noisewall.privacy.records.keys import unit_keys
from noisewall.spec.base import Source
from noisewall.spec.column import Column
from noisewall.spec.domains import ColumnSection
from noisewall.spec.fields import ContributionBounds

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
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", block)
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
