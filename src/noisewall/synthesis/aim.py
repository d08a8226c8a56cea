"""AIM (McKenna, Mullins, Sheldon and Miklau, arXiv 2201.12677).

Each round chooses a marginal that the model has badly wrong, measures it and fits again. When a
round changes little, the later ones spend more.
"""

from collections.abc import Iterator
from fractions import Fraction
from functools import partial
from itertools import chain, combinations

import numpy as np

from noisewall.compute.arrays import Array
from noisewall.synthesis.adaptive import AdaptiveModel, Prediction, expected_error
from noisewall.synthesis.fitting import Fit
from noisewall.synthesis.marginals import Clique, cells_of, tally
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
    """Return the weighted `tables` and their parts, or else all tables of up to three columns.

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


def aim(model: AdaptiveModel, max_cells: int, candidates: dict[Clique, int]) -> None:
    """Spend the model's whole budget on the weighted candidates, round by round."""
    share = Fraction(1, _FIRST_ROUNDS * len(model.layout.columns))
    model.start(_ONE_WAY_SHARE, share * (2 if model.pure else 4))  # as if with half the noise
    fit, random = model.fit, np.random.default_rng(0)
    fitted, cells = fit.solve(_STEPS, _TOLERANCE), {c: cells_of(c, fit.sizes) for c in candidates}
    while model.left:
        if model.left < 2 * share:
            share = model.left
        deviation = model.deviation(share * _MEASURING)
        room = max_cells * float(1 - model.left + share)
        rows = int(np.clip(fit.total, 1000, _MAX_TRIAL_ROWS))
        trial = round_to_rows(fitted, rows, random)
        predict = partial(_predict, fit, trial, fit.total / rows, deviation)
        weights = {c: candidates[c] for c in _shortlist(cells, fit, deviation, room, random)}
        chosen = model.select(weights, predict, share * (1 - _MEASURING))
        before = predict(chosen)[0]
        model.measure(chosen, share * _MEASURING)
        fitted = fit.solve(_STEPS, _TOLERANCE)
        if np.abs(before - fit.fitted[chosen]).sum() <= expected_error(before, deviation):
            share *= 2


def _shortlist(
    cells: dict[Clique, int], fit: Fit, deviation: float, room: float, random: np.random.Generator
) -> list[Clique]:
    """Return the cliques that noise would not drown, and that leave the model within its room.

    If they are too many, those that add the fewest links come first, and ties are broken at random.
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


def _predict(fit: Fit, rows: list[Array], scale: float, noise: float, clique: Clique) -> Prediction:
    """Return a marginal of the model, from trial rows that each stand for `scale` records.

    Any marginal is quick to count in rows, but they add about half the variance of a sample to
    that of the coming measurement, whose standard deviation is `noise`.
    """
    if clique in fit.fitted:
        return fit.fitted[clique], noise
    counts = scale * tally(rows, clique, fit.sizes).astype(float)
    return counts, np.sqrt(noise**2 + scale * counts / 2)
