"""The people of an outside file, each beside their own record."""

from typing import Any

import numpy as np
import polars as pl

from noisewall.audit.inference import KnownPeople
from noisewall.audit.published import find_rows, units_of
from noisewall.audit.reconstruction import Truth
from noisewall.compute.arrays import Ints
from noisewall.errors import InputError
from noisewall.io.categories import find_categories
from noisewall.io.leaves import find_leaves
from noisewall.io.reading import PLAIN, read_rows
from noisewall.io.table import Table, joined
from noisewall.privacy.records.histograms import find_sections
from noisewall.privacy.records.keys import unit_keys


def read_outside(
    truth: Truth, outside: Any, known: list[str], secret: list[str]
) -> tuple[KnownPeople, KnownPeople, int]:
    """Return people as the file has them and as the records do, and the number of unusable rows.

    Both have the true secret, or -1 for someone who is not in the records.
    """
    facts, key = truth.facts, truth.facts.spec.data.id
    if key is None:
        raise InputError(
            "matches with an outside file are confirmed by a person's key, and the spec has none.\n"
            'Set id = "..." under [data], and give the outside file that column.'
        )
    schema, units = facts.schema, units_of(truth.place)
    table = read_rows(outside, [*dict.fromkeys([*units.columns, *known, key])], PLAIN)
    sections = find_sections(facts, truth.folder, truth.data)
    records = joined(batch for section in sections for batch in section.batches())

    def codes(rows: Table, names: list[str]) -> list[Ints]:
        return [find_categories(rows, schema.dimensions[schema.index(name)]) for name in names]

    places = find_rows(schema, schema.marginal(known), codes(table, known), table.frame.height)
    claimed = np.array([find_leaves(table, units), places])
    unit, categories = find_leaves(records, units), codes(records, schema.names)
    cell, possible = schema.cells_of(categories, len(unit))
    true = np.array([unit, *(schema.marginal(n).row_of_cell[cell] for n in (known, secret))])
    true[:, (np.array([unit, *categories]) < 0).any(axis=0) | ~possible] = -1
    found = _rows_of(table, records, key, facts.spec.data.keys == "exact")
    own = np.pad(true, ((0, 0), (0, 1)), constant_values=-1)[:, found]
    usable = (claimed >= 0).all(axis=0)
    if not (own[2][usable] >= 0).any():
        raise InputError(
            f"{table.name}: no row has both a unit and values that the spec declares, and a key in "
            f'"{key}" that the records have.\nCheck their spelling.'
        )
    rows, count = np.unique(np.vstack([claimed, own])[:, usable], axis=1, return_counts=True)
    asked = KnownPeople(rows[0], rows[1], rows[4], count)
    return asked, KnownPeople(rows[2], rows[3], rows[4], count), int((~usable).sum())


def _rows_of(table: Table, records: Table, key: str, exact: bool) -> Ints:
    """Return, for each row, the record that has its key, or -1."""
    wanted, keys = (unit_keys(rows[key], exact).cast(pl.String) for rows in (table, records))
    if (repeated := ~wanted.is_first_distinct() & wanted.is_not_null()).any():
        raise table.fault(key, repeated, "is listed already.\nGive each person one row.")
    numbered = keys.to_frame("key").with_row_index("record").unique("key", keep="first")
    found = wanted.to_frame("key").join(numbered, "key", "left", maintain_order="left")
    return found["record"].cast(pl.Int64).fill_null(-1).to_numpy()
