"""Shares and ratios in a data user's areas. Their intervals come from draws, which know how the
errors of a numerator and its denominator go together."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from noisewall.compute.arrays import Floats, Ints, Mask, add_by
from noisewall.compute.pieces import StoredCounts
from noisewall.errors import InputError, check_among, quoted
from noisewall.releases.drawing import interval
from noisewall.spec.schema import Marginal, Schema


@dataclass(frozen=True)
class Shares:
    """Each count of some tables over its area's total, by table, area and row."""

    tables: Sequence[Marginal]
    area_of_leaf: Ints
    areas: int

    def of(self, people: StoredCounts) -> Floats:
        counts = [np.zeros((self.areas, len(table))) for table in self.tables]
        for run in people.runs:
            own, areas = people.read(run), self.area_of_leaf[run.start : run.stop]
            for found, table in zip(counts, self.tables, strict=True):
                area, row, count = own.regroup(areas, table.row_of_cell)
                found[area, row] += count
        shares = (_divided(own, own.sum(axis=1, keepdims=True)) for own in counts)
        return np.concatenate([own.ravel() for own in shares])


@dataclass(frozen=True)
class Ratio:
    """The records that meet one SQL condition over those that meet another, by area."""

    conditions: tuple[str, str]
    schema: Schema
    area_of_leaf: Ints
    areas: int

    def __post_init__(self) -> None:
        is_pair = isinstance(self.conditions, tuple | list) and len(self.conditions) == 2
        if not is_pair or not all(isinstance(own, str) for own in self.conditions):
            raise InputError(
                f"the ratio is {quoted(self.conditions)}.\n"
                'Give two conditions, such as ("age < 18", "true").'
            )

    def of(self, people: StoredCounts) -> Floats:
        sums = np.zeros((2, self.areas))
        for run in people.runs:
            area, cell, count = people.read(run).regroup(self.area_of_leaf[run.start : run.stop])
            for own, condition in zip(sums, self.conditions, strict=True):
                own += add_by(area, count * self._meets(condition, cell), self.areas)
        return _divided(*sums)

    def _meets(self, condition: str, cells: Ints) -> Mask:
        known = {own.name: index for index, own in enumerate(self.schema.dimensions)}
        try:
            expression = pl.sql_expr(condition)
            for name in (names := dict.fromkeys(expression.meta.root_names())):
                check_among(name, known, f'the ratio names "{name}", which is no attribute')
            frame = pl.DataFrame(
                self.schema.dimensions[known[name]].column()[self.schema.codes(known[name], cells)]
                for name in names
            )
            found = frame.select(expression).to_series()
        except pl.exceptions.PolarsError as error:
            problem = str(error).splitlines()[0]
        else:
            if found.dtype == pl.Boolean:
                return found.fill_null(False).to_numpy()
            problem = "it is not true or false"
        raise InputError(
            f"cannot use the ratio's condition {quoted(condition)}: {problem}.\n"
            "Write it as after WHERE in SQL, with text in single quotes: job = 'farm' AND age < 18."
        )


def with_interval(published: Floats, drawn: Sequence[Floats]) -> list[pl.Series]:
    """Return the figures, and ends that hold them. Each is null where it is not defined."""
    low, high = interval(np.array(drawn))
    ends = np.minimum(low, published), np.maximum(high, published)
    return [pl.Series(own, nan_to_null=True) for own in (published, *ends)]


def _divided(top: Floats, bottom: Floats) -> Floats:
    return top / np.where(bottom > 0, bottom, np.nan)
