"""MST: a spanning tree of the pairs of columns that depend most on each other."""

from fractions import Fraction
from itertools import combinations

import numpy as np

from noisewall.synthesis.adaptive import AdaptiveModel, Guess, expected_error
from noisewall.synthesis.layout import SynthesisSchema
from noisewall.synthesis.marginals import Clique
from noisewall.synthesis.meter import Meter

_THIRD = Fraction(1, 3)


def mst(meter: Meter, layout: SynthesisSchema, max_cells: int) -> AdaptiveModel:
    """Spend a third on the single columns, and the rest on choosing pairs and measuring them."""
    model = AdaptiveModel(
        meter, layout, _THIRD, _THIRD / max(len(layout.columns) - 1, 1), max_cells
    )
    columns = range(len(model.levels))
    share = meter.left / 2 / max(len(columns) - 1, 1)
    if not share:
        return model
    deviation = meter.deviation(share)

    def guess(pair: Clique) -> Guess:
        counts = model.if_independent(pair)
        return Guess(pair, counts, expected_error(counts, deviation))

    chosen: list[Clique] = []
    component = np.array(columns)
    for _ in columns[1:]:
        graph = model.fit.graph(chosen)
        apart = ((a, b) for a, b in combinations(columns, 2) if component[a] != component[b])
        apart = (pair for pair in apart if model.variables.is_useful(pair))
        if not (pairs := [pair for pair in apart if graph.admits(pair, max_cells)]):
            break
        pair = model.select(map(guess, pairs), share)
        chosen.append(pair)
        component[component == component[pair[1]]] = component[pair[0]]
    left, cliques = meter.left, chosen or [(column,) for column in columns]
    for clique in cliques:
        model.measure(clique, left / len(cliques))
    return model
