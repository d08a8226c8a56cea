"""The public facts of a table to synthesise. Its histogram is never laid out."""

from dataclasses import dataclass
from itertools import count

import numpy as np
import polars as pl

from noisewall.compute.arrays import Array, Ints, Mask, classify
from noisewall.errors import InputError
from noisewall.spec.base import Where
from noisewall.spec.column import Column
from noisewall.spec.grouping import Grouping
from noisewall.spec.model import Spec
from noisewall.synthesis.columns import BinnedColumn, cutting_groupings, edges_of
from noisewall.synthesis.derived import PublishedGrouping, published_groupings, sums
from noisewall.synthesis.marginals import Clique, Rule

MAX_COLUMNS = 100


@dataclass(frozen=True)
class SynthesisSchema:
    columns: tuple[BinnedColumn, ...]
    rules: tuple[Rule, ...]  # of what is impossible
    groupings: tuple[Grouping, ...]
    tables: dict[str, Clique]
    aims_at_tables: bool
    published_groupings: tuple[PublishedGrouping, ...]
    sums: tuple[pl.Expr, ...]  # of the attributes, in their order

    @classmethod
    def declared(cls, spec: Spec) -> "SynthesisSchema":
        if not 0 < len(spec.attributes) <= MAX_COLUMNS:
            raise InputError(
                f"[attributes]: there are {len(spec.attributes)}, and synthetic data has from 1 "
                f"to {MAX_COLUMNS}.\nList the columns that analysts need."
            )
        columns = tuple(BinnedColumn.declared(name, spec) for name in spec.attributes)
        ways = {
            column.name: Grouping(column.attribute, place, np.arange(len(column)))
            for place, column in enumerate(columns)
        }
        for name, section in spec.groupings.items():
            fine = ways[section.of]
            ways[name] = Grouping.declared(name, section, fine.coarse, fine.source)
        rules = tuple(
            _rule(where, ways, f"[[impossible]] number {number}")
            for number, where in enumerate(spec.impossible, 1)
        )
        tables = {
            table: tuple(sorted({ways[name].source for name in names}))
            for table, names in spec.tables.items()
        }
        return cls(
            columns,
            rules,
            tuple(ways[name] for name in cutting_groupings(spec)),
            tables,
            spec.synth.workload == "tables",
            published_groupings(spec, ways),
            sums(spec, {column.name: column.whole for column in columns}),
        )

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(map(len, self.columns))

    @property
    def to_read(self) -> list[Column]:
        """Return the columns by their cells, and then the wide ones again by their steps."""
        wide = [column.whole for column in self.columns if column.is_wide]
        return [*(column.attribute for column in self.columns), *wide]

    @property
    def places(self) -> list[int]:
        """Return where in `to_read` each column is at its finest."""
        again = count(len(self.columns))
        return [next(again) if own.is_wide else n for n, own in enumerate(self.columns)]

    def is_ruled(self, place: int) -> bool:
        return any(place in rule for rule in self.rules)

    def wants(self, pair: Clique) -> bool:
        """Return whether the workload asks for the relation of two columns."""
        return not self.aims_at_tables or any({*pair} <= {*own} for own in self.tables.values())

    def cells_at(self, place: int, values: Array) -> Ints:
        """Return a column's cell for some of its ticks, or for codes if it has no steps."""
        return np.searchsorted(edges_of(self.columns[place].attribute), values, "right") - 1

    def kinds(self, place: int) -> Ints:
        """Equal for the cells of a column that no rule or grouping tells apart, nor emptiness."""
        column = self.columns[place]
        labellings = [
            np.arange(len(column)) == column.attribute.missing,
            *(rule[place] for rule in self.rules if place in rule),
            *(group.group_of_category for group in self.groupings if group.source == place),
        ]
        return classify(labellings, len(column))[0]


def _rule(where: Where, ways: dict[str, Grouping], place: str) -> Rule:
    masks: dict[int, Mask] = {}
    for name, values in where.items():
        way = ways[name]
        matched = way.coarse.matching(values, place)[way.group_of_category]
        masks[way.source] = matched & masks.get(way.source, True)
    return dict(sorted(masks.items()))
