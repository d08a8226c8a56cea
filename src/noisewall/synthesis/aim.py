"""AIM (McKenna, Mullins, Sheldon and Miklau, arXiv 2201.12677).

Each round chooses a marginal that the model has badly wrong, measures it and fits again. When a
round changes little, the later ones spend more. Exact dependencies are looked for first.
"""

from collections.abc import Iterator
from fractions import Fraction
from functools import partial
from itertools import chain, combinations

import numpy as np

from noisewall.compute.arrays import Array
from noisewall.synthesis.adaptive import AdaptiveModel, Guess, expected_error
from noisewall.synthesis.dependencies import Dependency, visible_distance
from noisewall.synthesis.fitting import Fit
from noisewall.synthesis.layout import SynthesisSchema
from noisewall.synthesis.marginals import Clique, cells_of, tally
from noisewall.synthesis.meter import Meter
from noisewall.synthesis.rounding import round_to_rows
from noisewall.synthesis.variables import Variables

_ONE_WAY_SHARE = Fraction(1, 8)
_MEASURING = Fraction(9, 10)  # of a round, whose rest pays for the choice
_FIRST_ROUNDS = 4  # for each column: so many would use up the budget
_WAYS = 3
_HEAVIEST = 60
_MAX_CANDIDATES = 1500  # in one round
_MAX_CELLS_OF_A_MARGINAL = 50_000
_MAX_TRIAL_ROWS = 100_000
_PRICE_OF_ROOM = 1.0  # the error for each record that a clique must have to take all of the room
_AGAIN = 2  # rounds, which go to a table that is measured again at once
_STRONG = 0.5  # the error for each record from which a pair of ranges is measured again
_MISPLACED = 0.005  # of the records, from which a dependency is measured again
_NEARLY = 0.7  # of a dependency's distance from independence
_LEAST_DISTANCE = 0.2  # for each record. Below it, the usual rounds find a dependency.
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


def aim(
    meter: Meter, layout: SynthesisSchema, max_cells: int, tables: dict[Clique, float] | None
) -> AdaptiveModel:
    """Spend the whole budget on the weighted `tables`, or else on all, round by round."""
    share = Fraction(1, _FIRST_ROUNDS * len(layout.columns))
    # The levels suit half the noise of the first rounds.
    model = AdaptiveModel(
        meter, layout, _ONE_WAY_SHARE, share * (2 if meter.pure else 4), max_cells
    )
    fit, random, variables = model.fit, np.random.default_rng(0), model.variables
    weights = {
        clique: weight * (1 if variables.loose_differences(clique) else 2)
        for clique, weight in candidates_for(
            len(fit.sizes), _with_variables(tables, variables)
        ).items()
        if variables.is_useful(clique)
    }
    for copy, original in _find_dependencies(model, [*weights], share, max_cells):
        weights = {
            tuple(sorted({original if place == copy else place for place in clique})): weight
            for clique, weight in sorted(weights.items(), key=lambda own: own[1])
        }
    cells = {clique: cells_of(clique, fit.sizes) for clique in weights}
    fitted = fit.solve(_STEPS, _TOLERANCE)
    while meter.left:
        if meter.left < 2 * share:
            share = meter.left
        deviation = meter.deviation(share * _MEASURING)
        room = max_cells * float(1 - meter.left + share)
        rows = int(np.clip(fit.total, 1000, _MAX_TRIAL_ROWS))
        trial = round_to_rows(fitted, rows, random)
        predict = partial(_predict, fit, trial, fit.total / rows, deviation)
        price = _PRICE_OF_ROOM * fit.total / max_cells
        growths = _shortlist(cells, fit, deviation, room, random)
        guesses = (predict(c, price * growth, weights[c]) for c, growth in growths.items())
        chosen = model.select(guesses, share * (1 - _MEASURING))
        before = predict(chosen, 0, 1).counts
        model.measure(chosen, share * _MEASURING)
        # Noise in the empty corners of a strong relation makes outliers, which ruin a correlation.
        are_ranges = len(chosen) == 2 and all(variables.each[place].shape for place in chosen)
        if are_ranges and model.surprise(chosen, before) > _STRONG * fit.total:
            _measure_again(model, chosen, share)
        fitted = fit.solve(_STEPS, _TOLERANCE)
        if np.abs(before - fit.fitted[chosen]).sum() <= expected_error(before, deviation):
            share *= 2
    return model


def _find_dependencies(
    model: AdaptiveModel, cliques: list[Clique], share: Fraction, max_cells: int
) -> list[tuple[int, int]]:
    """Measure pairs in which one variable nearly determines the other, for as long as any is found.

    They come first since they are sparse: noise drowns other tables of their size, and later the
    model may have no room. Return each variable that is another under other names, with that one.
    """
    meter, fit, deviation = model.meter, model.fit, model.meter.deviation(share * _MEASURING)
    singles = [model.if_independent((place,)) for place in range(len(fit.sizes))]
    distances: dict[Clique, float] = {
        pair: visible_distance(singles[pair[0]], singles[pair[1]], deviation)
        for pair in cliques
        if len(pair) == 2
    }
    pairs = [pair for pair in distances if distances[pair] > _LEAST_DISTANCE * fit.total]
    copies, kept_back = [], meter.left * 2 / 3
    while meter.left - share > kept_back:
        graph = fit.graph()
        if not (pairs := [pair for pair in pairs if graph.admits(pair, max_cells / 2)]):
            break
        guesses = (Guess(p, model.if_independent(p), _NEARLY * distances[p]) for p in pairs)
        pairs.remove(pair := model.select(guesses, share * (1 - _MEASURING)))
        found = model.measure(pair, share * _MEASURING)
        if found and found.misplaced > _MISPLACED * fit.total:
            found = _measure_again(model, pair, share)
        if found and found.is_one_to_one:
            copies.append((pair[1], pair[0]))
            pairs = [other for other in pairs if pair[1] not in other]
        if (
            not found
            and model.surprise(pair, model.if_independent(pair)) < _NEARLY * distances[pair]
        ):
            break
    return copies


def _measure_again(model: AdaptiveModel, clique: Clique, share: Fraction) -> Dependency | None:
    more = min(_AGAIN * share, model.meter.left)
    return model.measure(clique, more) if more else None


def _with_variables(
    tables: dict[Clique, float] | None, variables: Variables
) -> dict[Clique, float] | None:
    """Return each table with the variables that are worked out from its columns."""
    places = range(len(variables.each))
    return tables and {
        tuple(place for place in places if variables.sources(place) <= {*table}): weight
        for table, weight in tables.items()
    }


def _shortlist(
    cells: dict[Clique, int], fit: Fit, deviation: float, room: float, random: np.random.Generator
) -> dict[Clique, float]:
    """Return the cliques that noise would not drown and that fit the room, with the cells they add.

    If they are too many, those that add the fewest links come first, and ties are broken at random.
    """
    graph, most = fit.graph(), min(fit.total / max(deviation, 1e-9), _MAX_CELLS_OF_A_MARGINAL)
    cliques = [clique for clique, size in cells.items() if size <= most or len(clique) == 1]
    if len(cliques) > _MAX_CANDIDATES:
        drawn = random.permutation(len(cliques))[: 20 * _MAX_CANDIDATES]
        cliques = [clique for clique in cliques if len(clique) == 1] + sorted(
            (cliques[place] for place in drawn if len(cliques[place]) > 1),
            key=lambda clique: max(graph.new_links(clique), 2),
        )
    growths = {clique: max(graph.growth(clique), 0) for clique in cliques[:_MAX_CANDIDATES]}
    return {c: growth for c, growth in growths.items() if growth <= max(room - graph.cells, 0)}


def _predict(
    fit: Fit,
    rows: list[Array],
    scale: float,
    noise: float,
    clique: Clique,
    price: float,
    weight: int,
) -> Guess:
    """Return a marginal of the model, from trial rows that each stand for `scale` records.

    Any marginal is quick to count in rows, but they add about half the variance of a sample to
    that of the coming measurement, whose standard deviation is `noise`. The `price` of the room
    that it would take adds to its allowance.
    """
    if clique in fit.fitted:
        return Guess(clique, fit.fitted[clique], expected_error(fit.fitted[clique], noise), weight)
    counts = scale * tally(rows, clique, fit.sizes).astype(float)
    allowance = expected_error(counts, np.sqrt(noise**2 + scale * counts / 2))
    return Guess(clique, counts, allowance + price, weight)
