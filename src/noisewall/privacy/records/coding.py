"""The one way in which a record's values become codes, and in which a misfit is refused or dropped.

Each value is read on its own, so no record affects another. Messages are for the steward alone.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl

from noisewall.compute.arrays import Floats, Ints, Mask
from noisewall.errors import InputError, log
from noisewall.io.categories import find_categories, numbers_or_missing
from noisewall.io.dates import read_dates
from noisewall.io.leaves import LeafFinder
from noisewall.io.records import cited, period_column
from noisewall.io.table import Table
from noisewall.io.values import is_missing, read_numbers
from noisewall.privacy.records.keys import unit_keys
from noisewall.spec.amounts import AmountColumn
from noisewall.spec.column import Column
from noisewall.spec.model import DataSection
from noisewall.spec.schema import Schema


class Coder:
    """Codes the columns of one table. The codes of a row that no longer `fits` mean nothing."""

    def __init__(self, table: Table, rules: DataSection, quiet: bool = False) -> None:
        self.table, self._rules, self._quiet = table, rules, quiet
        self.fits: Mask = np.ones(table.frame.height, bool)
        if period := rules.period:
            days = read_dates(table, name := period_column(period).name, period.format).dt.date()
            fix = "Correct the record, or say with format how the period's dates are spelt"
            self._reject(days.is_null().to_numpy(), [name], "no date", fix)
            self.fits = days.is_between(period.first, period.last).fill_null(False).to_numpy()

    def keys(self, column: str) -> pl.Series:
        keys = unit_keys(self.table[column], self._rules.keys == "exact")
        fix = 'Give the record its key. A mark such as NA is a key only under keys = "exact"'
        self._reject(keys.is_null().to_numpy(), [column], "no key", fix)
        return keys

    def leaves(self, finder: LeafFinder) -> Ints:
        leaves, problem = finder.find(self.table), "a unit that is missing from the geography"
        fix = "Add the unit to the geography file, correct the record, or remove a row of totals"
        self._reject(leaves < 0, finder.geography.columns, problem, fix)
        return leaves

    def categories(self, attribute: Column) -> Ints:
        codes = find_categories(self.table, attribute)
        self._outside(codes < 0, attribute, attribute.describe())
        return codes

    def values(self, attribute: Column, whole: bool = False) -> pl.Series:
        """Return a step's value or a bin's own number, and null for any other category."""
        codes = self.categories(attribute)
        others = np.flatnonzero((codes < 0) | (codes >= attribute.ordered))
        if attribute.steps:
            return attribute.steps.series(codes + attribute.steps.ticks.start).scatter(others, None)
        # A bin's label, as in published microdata, stands for its lower edge.
        own = read_numbers(self.table, attribute.name).to_numpy()
        own = np.where(attribute.codes_of_numbers(own) == codes, own, attribute.numbers[codes])
        numbers = pl.Series(own).scatter(others, None)
        if whole:
            is_fraction = (numbers != numbers.floor()).fill_null(False).to_numpy()
            self._outside(is_fraction, attribute, "the whole numbers")
            if not self._quiet and (numbers.abs() >= 2**53).any():
                log.warning(
                    '"%s" has numbers too large to be exact. Declare it text.', attribute.name
                )
        return numbers

    def times(self, column: Column) -> pl.Series:
        """Return date-times, and null for a missing one."""
        moments = read_dates(self.table, column.name, column.format)
        is_odd = (moments.dt.year() < 100).fill_null(True).to_numpy(writable=True)  # as in 3/4/19
        if column.missing is not None:
            is_odd[is_odd] = ~is_missing(self.table[column.name].filter(is_odd))
        fix = "Correct the record, or say with format how the column's dates are spelt"
        self._reject(is_odd, [column.name], "a value that is no date", fix)
        return moments

    def amounts(self, amount: AmountColumn) -> Floats:
        """Return steps, or NaN for a missing value. A weight must be there, and not below zero."""
        numbers, is_odd = numbers_or_missing(self.table, amount.column)
        fix = 'Correct the record, or declare a mark of a missing value, as in missing = "N"'
        if amount.is_weight:
            self._reject(
                ~(numbers >= 0),
                [amount.name],
                "no weight from 0 up",
                f'Correct "{amount.column.stored_as}"',
            )
        self._reject(is_odd, [amount.name], "a value that is no number", fix)
        return numbers if amount.step == 1 else numbers.clip(-1e200, 1e200) * float(1 / amount.step)

    def cells(self, schema: Schema) -> Ints:
        codes = [*map(self.categories, schema.attributes)]
        cells, possible = schema.cells_of(codes, len(self.fits))
        self._forbid(~possible, schema.names)
        return cells

    def forbid(self, rules: Iterable[dict[int, Mask]], codes: list[Ints], names: list[str]) -> None:
        for rule in rules:
            matches = np.all([marked[codes[column]] for column, marked in rule.items()], axis=0)
            self._forbid(matches, [names[column] for column in rule])

    def _forbid(self, impossible: Mask, columns: Sequence[str]) -> None:
        if (rows := impossible & self.fits).any():
            found = cited(self.table, rows, columns, "a combination that [[impossible]] rules out")
            raise InputError(f"{found}.\nCorrect the records, or the rule.")

    def _outside(self, rows: Mask, column: Column, domain: str) -> None:
        fix = "Add the value to the spec"
        if rows.any() and is_missing(self.table[column.name].filter(rows)).any():
            fix = "Declare missing = true"
        elif column.is_time:
            fix = "Widen from and to, or say with format how its dates are spelt"
        elif column.steps and column.steps.kind == "decimal" and not column.steps.rounds_down:
            fix = "Widen from and to, or give a step such as 0.01"
        self._reject(
            rows, [column.name], f"a value outside {domain}", f"{fix}, or correct the record"
        )

    def _reject(self, rows: Mask, columns: Sequence[str], problem: str, fix: str) -> None:
        if rows.any() and (rows := rows & self.fits).any():
            found, self.fits = cited(self.table, rows, columns, problem), self.fits & ~rows
            if self._rules.unknown != "drop":
                other = 'Without [households], unknown = "drop" under [data] drops such records'
                raise InputError(f"{found}.\n{fix}. {other}.")
            if not self._quiet:
                log.warning("%s, and will be dropped.", found)
