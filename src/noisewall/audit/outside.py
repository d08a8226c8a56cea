"""The people of an outside file, each beside their own record."""

from typing import Any

import numpy as np
import polars as pl

from noisewall.audit.inference import KnownPeople
from noisewall.audit.reading import read_any
from noisewall.audit.reconstruction import Truth
from noisewall.compute.arrays import Ints
from noisewall.errors import InputError, quoted
from noisewall.io.categories import find_categories
from noisewall.io.leaves import find_leaves
from noisewall.io.names import as_text
from noisewall.io.table import ROW, Table, joined
from noisewall.privacy.records.histograms import find_sections
from noisewall.spec.geography import Geography


def read_outside(
    truth: Truth, outside: Any, data: Any, known: list[str], secret: list[str]
) -> tuple[KnownPeople, KnownPeople, int]:
    """People as the file has them and as the records do, and how many rows were of no use.

    Both have the true secret, or -1 for someone who is not in the records.
    """
    facts, key = truth.facts, truth.facts.spec.data.id
    if key is None:
        raise InputError(
            "matches with an outside file are confirmed by a person's key, and the spec has none.\n"
            'Set id = "..." under [data], and give the outside file that column.'
        )
    columns = [column.name for column in truth.place.columns]
    units = Geography.of(pl.DataFrame(truth.place.columns), columns)
    table = read_any(outside, [*dict.fromkeys([*columns, *known, key])])
    sections = find_sections(facts, truth.folder, data)
    records = joined(batch for section in sections for batch in section.batches())

    def described(rows: Table, names: list[str], by_source: bool) -> Ints:
        """Each row's place in the table of these attributes, or -1."""
        schema, marginal = facts.schema, facts.schema.marginal(names)
        keys, wanted = np.zeros(len(marginal), np.int64), np.zeros(rows.frame.height, np.int64)
        for name, index in zip(names, marginal.attributes, strict=True):
            read = schema.dimensions[schema.index(schema.source_of(name)) if by_source else index]
            codes = find_categories(rows, read)
            groups = schema.group_of_category(name)[codes] if by_source else codes
            size = len(schema.dimensions[index])
            keys = keys * size + schema.codes(index, marginal.first_cell)
            wanted = np.where((codes < 0) | (wanted < 0), -1, wanted * size + groups)
        places = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
        return np.where(keys[places] == wanted, places, -1)

    claimed = np.array([find_leaves(table, units), described(table, known, by_source=False)])
    true = np.array(
        [find_leaves(records, units), *(described(records, n, True) for n in (known, secret))]
    )
    true[:, (true < 0).any(axis=0) | (described(records, facts.schema.names, True) < 0)] = -1
    own = np.pad(true, ((0, 0), (0, 1)), constant_values=-1)[:, _rows_of(table, records, key)]
    usable = (claimed >= 0).all(axis=0)
    if not (own[2][usable] >= 0).any():
        raise InputError(
            f"{table.name}: no row has both a unit and values that the spec declares, and a key in "
            f'"{key}" that the records have.\nCheck their spelling.'
        )
    rows, count = np.unique(np.vstack([claimed, own])[:, usable], axis=1, return_counts=True)
    asked, themselves = (
        KnownPeople(rows[0], rows[1], rows[4], count),
        KnownPeople(rows[2], rows[3], rows[4], count),
    )
    return asked, themselves, int((~usable).sum())


def _rows_of(table: Table, records: Table, key: str) -> Ints:
    """For each row, the record that has its key, or -1."""
    columns = [rows.frame[key] for rows in (table, records)]
    wanted, keys = map(as_text, columns)
    if any(column.dtype.is_numeric() for column in columns):  # which lost their leading zeros
        wanted, keys = (text.str.replace(r"^0+(\d)", "$1") for text in (wanted, keys))
    if (repeated := ~wanted.is_first_distinct() & wanted.is_not_null()).any():
        first = table.first(repeated)
        raise InputError(
            f'{table.name}, column "{key}": {quoted(first[key])} comes again on '
            f"{table.place(first[ROW])}.\nGive each person one row."
        )
    numbered = keys.to_frame("key").with_row_index("record").unique("key", keep="first")
    found = wanted.to_frame("key").join(numbered, "key", "left", maintain_order="left")
    return found["record"].cast(pl.Int64).fill_null(-1).to_numpy()
