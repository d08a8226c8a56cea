"""MST: a spanning tree of the pairs of columns that depend most on each other."""

from collections.abc import Iterator
from fractions import Fraction
from itertools import combinations

import numpy as np

from noisewall.synthesis.adaptive import AdaptiveModel, expected_error
from noisewall.synthesis.layout import SynthesisSchema
from noisewall.synthesis.marginals import Clique, Guess, MarginalOracle
from noisewall.synthesis.tree import Graph

_THIRD = Fraction(1, 3)


def mst(questions: MarginalOracle, layout: SynthesisSchema, max_cells: int) -> AdaptiveModel:
    """A third each goes to the single columns, to choosing the pairs and to measuring them."""
    columns = range(len(layout.columns))
    share = _THIRD / max(len(columns) - 1, 1)
    inquiry = AdaptiveModel.begun(questions, layout, _THIRD, share)
    fit, deviation = inquiry.fit, questions.deviation(share)
    singles = [own.sums(own.counts) / own.counts.sum() for own in inquiry.levels]

    def if_independent(pairs: list[Clique], total: float) -> Iterator[Guess]:
        for pair in pairs:
            counts = total * np.outer(*(singles[column] for column in pair)).ravel()
            yield Guess(pair, np.rint(counts).astype(np.int64), expected_error(counts, deviation))

    chosen: list[Clique] = []
    part_of = list(columns)
    for _ in columns[1:]:
        graph = Graph(fit.sizes, [*chosen, *map(tuple, layout.rules)])
        pairs: list[Clique] = [
            (first, second)
            for first, second in combinations(columns, 2)
            if part_of[first] != part_of[second] and graph.admits((first, second), max_cells)
        ]
        if not pairs:
            break
        chosen.append(pair := questions.select(if_independent(pairs, fit.total), share))
        kept, joined = (part_of[column] for column in pair)
        part_of = [kept if part == joined else part for part in part_of]
    if questions.left:
        cliques = chosen or [(column,) for column in columns]
        share = questions.left / len(cliques)
        for clique in cliques:
            inquiry.measure(clique, share)
    return inquiry
