"""AIM (McKenna, Mullins, Sheldon and Miklau, arXiv 2201.12677).

Each round chooses a marginal that the model has badly wrong, measures it and fits again. When a
round changes little, the later ones spend more.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain, combinations

import numpy as np

from noisewall.compute.arrays import Array, Floats
from noisewall.synthesis.adaptive import AdaptiveModel, expected_error
from noisewall.synthesis.fitting import Fit
from noisewall.synthesis.layout import SynthesisSchema
from noisewall.synthesis.marginals import Clique, Guess, MarginalOracle, cells_of, tally
from noisewall.synthesis.rounding import round_to_rows

_ONE_WAY_SHARE = Fraction(1, 8)
_MEASURING = Fraction(9, 10)  # of a round, whose rest pays for the choice
_FIRST_ROUNDS = 4  # for each column: so many would use up the budget
_WAYS = 3
_HEAVIEST = 60
_MAX_CANDIDATES = 1500  # in one round
_MAX_CELLS_OF_A_MARGINAL = 50_000
_MAX_TRIAL_ROWS = 100_000
_STEPS, _TOLERANCE = 200, 0.003


def candidates_for(columns: int, tables: dict[Clique, float] | None) -> dict[Clique, int]:
    """The weighted `tables` and their parts, or else all tables of up to three columns.

    A part weighs as much as its table. The paper's weights grow with the number of columns, and
    so favour a pair with an idle third column over the pair alone.
    """
    if tables is None:
        return dict.fromkeys(_parts(tuple(range(columns))), 1)
    scale = _HEAVIEST / max(tables.values())
    return {
        clique: max(round(tables[table] * scale), 1)
        for table in sorted(tables, key=tables.__getitem__)
        for clique in (*_parts(table), table)
    }


def _parts(clique: Clique) -> Iterator[Clique]:
    return chain.from_iterable(combinations(clique, ways) for ways in range(1, _WAYS + 1))


def aim(
    questions: MarginalOracle,
    layout: SynthesisSchema,
    max_cells: int,
    candidates: dict[Clique, int],
) -> AdaptiveModel:
    share = Fraction(1, _FIRST_ROUNDS * len(layout.columns))
    with_half_the_noise = share * (2 if questions.pure else 4)
    inquiry = AdaptiveModel.begun(questions, layout, _ONE_WAY_SHARE, with_half_the_noise)
    fit, random = inquiry.fit, np.random.default_rng(0)
    model, cells = fit.solve(_STEPS, _TOLERANCE), {c: cells_of(c, fit.sizes) for c in candidates}
    while questions.left:
        if questions.left < 2 * share:
            share = questions.left
        deviation = questions.deviation(share * _MEASURING)
        room = max_cells * float(1 - questions.left + share)
        rows = int(np.clip(fit.total, 1000, _MAX_TRIAL_ROWS))
        trial = _Trial(fit, fit.total, round_to_rows(model, rows, random), deviation)
        shortlist = _shortlist(cells, fit, deviation, room, random)
        guesses = (trial.guess(clique, candidates[clique]) for clique in shortlist)
        chosen = questions.select(guesses, share * (1 - _MEASURING))
        before = trial.counts(chosen)[0]
        inquiry.measure(chosen, share * _MEASURING)
        model = fit.solve(_STEPS, _TOLERANCE)
        if np.abs(before - fit.fitted(chosen)).sum() <= expected_error(before, deviation):
            share *= 2
    return inquiry


def _shortlist(
    cells: dict[Clique, int], fit: Fit, deviation: float, room: float, random: np.random.Generator
) -> list[Clique]:
    """The cliques that noise would not drown, and that leave the model within its room.

    If they are too many, those that add the fewest links come first, and chance does the rest.
    """
    graph, most = fit.graph(), min(fit.total / max(deviation, 1e-9), _MAX_CELLS_OF_A_MARGINAL)
    cliques = [clique for clique, size in cells.items() if size <= most or len(clique) == 1]
    if len(cliques) > _MAX_CANDIDATES:
        drawn = random.permutation(len(cliques))[: 20 * _MAX_CANDIDATES]
        cliques = [clique for clique in cliques if len(clique) == 1] + sorted(
            (cliques[place] for place in drawn if len(cliques[place]) > 1),
            key=lambda clique: max(len(clique) - graph.links_within(clique), 2),
        )
    return [clique for clique in cliques[:_MAX_CANDIDATES] if graph.admits(clique, room)]


@dataclass(frozen=True)
class _Trial:
    """Rows made from the model, in which any marginal is quick to count."""

    fit: Fit
    total: float
    codes: list[Array]
    deviation: float  # of the coming measurement

    def counts(self, clique: Clique) -> tuple[Floats, Floats | float]:
        """A marginal of the model, and the variance that the rows have added to it."""
        if clique in self.fit:
            return self.fit.fitted(clique), 0.0
        scale = self.total / len(self.codes[0])
        counts = scale * tally(self.codes, clique, self.fit.sizes).astype(float)
        return counts, scale * counts / 2  # rounding has about half the variance of drawing

    def guess(self, clique: Clique, weight: int) -> Guess:
        counts, variance = self.counts(clique)
        allowance = expected_error(counts, np.sqrt(self.deviation**2 + variance))
        return Guess(clique, np.rint(counts).astype(np.int64), allowance, weight)
