"""A steward's table of counts by period. The errors and notes are for the steward alone."""

import numpy as np
import polars as pl

from noisewall.compute.arrays import Ints
from noisewall.errors import counted, listing, log
from noisewall.io.categories import find_categories
from noisewall.io.names import distinct_names
from noisewall.io.reading import read_table
from noisewall.io.table import Table
from noisewall.io.values import read_counts
from noisewall.spec.column import Column
from noisewall.spec.streams import Periods, StreamSettings


def read_periods(given: Periods, terms: StreamSettings, closed: Ints) -> Ints:
    """Return the counts of the periods to be closed, and of any later ones that are `closed`."""
    stop, columns = (
        terms.closed_by(given.through),
        ["period", "count"] + ["value"] * bool(terms.values),
    )
    table = read_table(given.data, columns, given.source)
    periods, values = _periods(table, terms), _values(table, terms)
    is_first = pl.Series(periods * terms.width + values).is_first_distinct().to_numpy()
    table.require("period", is_first, "has a second count.\nGive each count once.")

    counts = np.zeros((max(stop, len(closed)), terms.width), np.int64)
    is_due = periods < len(counts)
    counts[periods[is_due], values[is_due]] = read_counts(table, "count", True).to_numpy()[is_due]
    changed = np.flatnonzero((counts[: len(closed)] != closed).any(axis=1))
    problem = "was published with other counts, and cannot be noised again.\nLeave its rows out."
    table.require("period", ~np.isin(periods, changed), problem)
    counts[: len(closed)] = closed

    if empty := len(np.setdiff1d(np.arange(len(closed), stop), periods)):
        log.warning("%s without rows will count as 0.", counted(empty, "period"))
    if later := int((~is_due).sum()):
        log.warning("%s of later periods will be left out.", counted(later, "row"))
    return counts


def _periods(table: Table, terms: StreamSettings) -> Ints:
    labels, codes = distinct_names(table, "period")
    indices = [-1 if (index := terms.index(label)) is None else index for label in labels]
    periods = np.array(indices, np.int64)[codes]
    problem = f"is no period of this stream.\nWrite periods like its first, {terms.first}."
    table.require("period", periods >= 0, problem)
    return periods


def _values(table: Table, terms: StreamSettings) -> Ints:
    if not terms.values:
        return np.zeros(table.frame.height, np.int64)
    codes = find_categories(table, Column("value", tuple(terms.values)))
    problem = f"is no value of this stream.\nThey are: {listing(terms.values)}."
    table.require("value", codes >= 0, problem)
    return codes
