"""Real or synthetic rows, and the distance between their marginals."""

from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from noisewall.compute.arrays import Array, Floats, Ints, add_by, rank
from noisewall.errors import InputError
from noisewall.io.records import RECORDS, counted_batches, sections_at
from noisewall.io.values import read_numbers
from noisewall.privacy.records.coding import Coder
from noisewall.spec.model import DataSection
from noisewall.synthesis.layout import SynthesisSchema
from noisewall.synthesis.marginals import positions

_MAX_TABLES = 1500  # of one size; beyond that a random choice of them is scored
_WORST_SHOWN = 10


@dataclass(frozen=True)
class CodedRows:
    codes: list[Array]  # by column
    numbers: dict[int, Floats]  # of the columns that have some; NaN where there is none
    counts: Ints

    @classmethod
    def read(
        cls, layout: SynthesisSchema, rules: DataSection, folder: Path, data: Any
    ) -> "CodedRows":
        """Read the rows that lie in the domain, as synthesis codes them, but all of a person's."""
        found = sections_at(
            folder, rules, [*layout.names, rules.count], data, rules.unknown == "drop"
        )
        tables, batches = [], []
        for table in counted_batches(found, rules.count):
            coder = Coder(table, rules)
            cells = [coder.categories(column.attribute, column.wide) for column in layout.columns]
            coder.forbid(layout.rules, cells, layout.names)
            tables.append(replace(table, frame=table.frame.filter(coder.fits)))
            batches.append([own[coder.fits].astype(np.int16) for own in cells])
        codes = [np.concatenate(column) for column in zip(*batches, strict=True)]
        if not len(codes[0]):
            raise InputError(
                f"{tables[0].name}: no record lies in the domain.\nCorrect [attributes]."
            )
        numbers = {}
        for place, column in enumerate(layout.columns):
            if column.ordered:
                own = np.concatenate([read_numbers(t, column.name).to_numpy() for t in tables])
                present = np.isfinite(own) & (codes[place] != column.attribute.missing)
                numbers[place] = np.where(present, own, np.nan)
        return cls(codes, numbers, np.concatenate([table.frame[RECORDS] for table in tables]))

    @property
    def total(self) -> int:
        return int(self.counts.sum())

    def sample(self, most: int, random: np.random.Generator) -> list[Array]:
        """The codes of so many of the records, or of all, with a row for each."""
        chosen = np.sort(random.choice(self.total, min(most, self.total), replace=False))
        rows = np.searchsorted(np.cumsum(self.counts), chosen, "right")
        return [column[rows] for column in self.codes]


def marginal_errors(
    layout: SynthesisSchema, real: CodedRows, made: CodedRows, random: np.random.Generator
) -> dict[str, Any]:
    """Total variation distances, beside those of the records drawn again with replacement."""
    codes = [np.concatenate(pair) for pair in zip(real.codes, made.codes, strict=True)]
    shares = real.counts / real.total
    gaps = np.concatenate([shares, -made.counts / made.total])
    chance_gaps = shares - random.multinomial(real.total, shares) / real.total
    scores = {}
    for ways in range(1, min(len(codes), 3) + 1):
        cliques = list(combinations(range(len(codes)), ways))
        cliques = [cliques[place] for place in random.permutation(len(cliques))[:_MAX_TABLES]]
        errors, by_chance = {}, []
        for clique in cliques:
            cells = positions(codes, clique, layout.sizes)
            cells = rank(cells)[0] if cells.max() > len(cells) else cells
            errors[clique] = np.abs(add_by(cells, gaps)).sum() / 2
            by_chance.append(np.abs(add_by(cells[: len(shares)], chance_gaps)).sum() / 2)
        worst = sorted(errors, key=errors.__getitem__, reverse=True)[:_WORST_SHOWN]
        scores[str(ways)] = {
            "tables": len(cliques),
            "error": float(np.mean([*errors.values()])),
            "resampled": float(np.mean(by_chance)),
            "worst": {"*".join(layout.names[c] for c in w): float(errors[w]) for w in worst},
        }
    return scores
