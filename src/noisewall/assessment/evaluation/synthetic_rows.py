"""Real or synthetic rows, and the distance between their marginals."""

from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from noisewall.compute.arrays import Array, Ints, add_by, rank
from noisewall.errors import InputError
from noisewall.io.categories import numbers_of
from noisewall.io.records import RECORDS, counted_batches, sections_at
from noisewall.privacy.records.coding import Coder
from noisewall.spec.model import DataSection
from noisewall.synthesis.columns import steps_of
from noisewall.synthesis.layout import SynthesisSchema
from noisewall.synthesis.marginals import positions

_MAX_TABLES = 1500  # of one size; beyond that a random choice of them is scored
_FULLEST = 0.5  # of the records in one cell of a range
_QUANTILES = 20
_WORST_SHOWN = 10


class CodedRows:
    """Rows as the codes of their columns, each with the number of records that it stands for."""

    def __init__(
        self, layout: SynthesisSchema, rules: DataSection, folder: Path, data: Any
    ) -> None:
        """Read the rows that lie in the domain, as synthesis codes them, but all of a person's."""
        columns = [*(column.attribute for column in layout.columns), rules.count]
        found = sections_at(folder, rules, columns, data, rules.unknown == "drop")
        tables, batches = [], []
        for table in counted_batches(found, rules.count):
            coder = Coder(table, rules)
            cells = [coder.categories(column.attribute) for column in layout.columns]
            coder.forbid(layout.rules, cells, layout.names)
            tables.append(replace(table, frame=table.frame.filter(coder.fits)))
            batches.append([own[coder.fits].astype(np.int16) for own in cells])
        self.codes = [np.concatenate(column) for column in zip(*batches, strict=True)]
        self.counts = np.concatenate([table.frame[RECORDS] for table in tables])
        self.total = int(self.counts.sum())
        if not len(self.counts):
            raise InputError(
                f"{tables[0].name}: no record lies in the domain.\nCorrect [attributes]."
            )
        self.numbers = {}  # of the ordered columns, with NaN where there is none
        for place, column in enumerate(layout.columns):
            if column.ordered:
                own = np.concatenate([numbers_of(t, column.attribute) for t in tables])
                present = np.isfinite(own) & (self.codes[place] != column.attribute.missing)
                self.numbers[place] = np.where(present, own, np.nan)

    def pick(self, most: int, random: np.random.Generator) -> Ints:
        """Return the row of each record in a sample of up to `most`."""
        chosen = np.sort(random.choice(self.total, min(most, self.total), replace=False))
        return np.searchsorted(np.cumsum(self.counts), chosen, "right")

    def sample(self, most: int, random: np.random.Generator) -> list[Array]:
        """Return the codes of a sample of up to `most` records, with a row for each."""
        rows = self.pick(most, random)
        return [column[rows] for column in self.codes]


def with_finer_cells(
    layout: SynthesisSchema, real: CodedRows, *others: CodedRows
) -> SynthesisSchema:
    """Cut a loose range at the records' quantiles too, and code all rows again.

    Otherwise most records could share one cell, and any synthetic numbers would score well.
    """
    columns = [*layout.columns]
    for place, column in enumerate(columns):
        if not column.is_wide or not (present := ~np.isnan(real.numbers[place])).any():
            continue
        steps, counts = steps_of(column.whole), real.counts[present]
        if add_by(real.codes[place][present], counts).max() <= _FULLEST * counts.sum():
            continue
        ticks = steps.places(real.numbers[place][present]) + steps.ticks.start
        order, shares = np.argsort(ticks), np.arange(1, _QUANTILES) / _QUANTILES
        cuts = ticks[order][np.searchsorted(np.cumsum(counts[order]), shares * counts.sum())]
        finer = column.whole.in_runs(sorted({*map(int, column.attribute.edges), *cuts.tolist()}))
        columns[place] = replace(column, attribute=finer)
        for rows in (real, *others):
            codes = finer.codes_of_numbers(rows.numbers[place])
            rows.codes[place] = np.where(codes < 0, finer.missing or 0, codes).astype(np.int16)
    return replace(layout, columns=tuple(columns), rules=(), groupings=())


def marginal_errors(
    layout: SynthesisSchema, real: CodedRows, made: CodedRows, random: np.random.Generator
) -> dict[str, Any]:
    """Return total variation distances, beside those of a bootstrap sample of the records."""
    codes = [np.concatenate(pair) for pair in zip(real.codes, made.codes, strict=True)]
    shares = real.counts / real.total
    gaps = np.concatenate([shares, -made.counts / made.total])
    resampled_gaps = shares - random.multinomial(real.total, shares) / real.total
    scores = {}
    for ways in range(1, min(len(codes), 3) + 1):
        cliques = list(combinations(range(len(codes)), ways))
        cliques = [cliques[place] for place in random.permutation(len(cliques))[:_MAX_TABLES]]
        errors, resampled = {}, []
        for clique in cliques:
            cells = positions(codes, clique, layout.sizes)
            cells = rank(cells)[0] if cells.max() > len(cells) else cells
            errors[clique] = np.abs(add_by(cells, gaps)).sum() / 2
            resampled.append(np.abs(add_by(cells[: len(shares)], resampled_gaps)).sum() / 2)
        worst = sorted(errors, key=errors.__getitem__, reverse=True)[:_WORST_SHOWN]
        scores[str(ways)] = {
            "tables": len(cliques),
            "error": float(np.mean([*errors.values()])),
            "resampled": float(np.mean(resampled)),
            "worst": {"*".join(layout.names[c] for c in w): float(errors[w]) for w in worst},
        }
    return scores
