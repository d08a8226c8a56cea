"""MST: a spanning tree of the pairs of columns that depend most on each other."""

from fractions import Fraction
from itertools import combinations

import numpy as np

from noisewall.synthesis.adaptive import AdaptiveModel, Prediction
from noisewall.synthesis.marginals import Clique
from noisewall.synthesis.tree import Graph

_THIRD = Fraction(1, 3)


def mst(model: AdaptiveModel, max_cells: int) -> None:
    """Spend a third each on the single columns, on choosing the pairs and on measuring them."""
    columns = range(len(model.layout.columns))
    share = _THIRD / max(len(columns) - 1, 1)
    model.start(_THIRD, share)
    total, deviation = model.fit.total, model.deviation(share)
    singles = [own.sums(own.counts) / own.counts.sum() for own in model.levels]

    def if_independent(pair: Clique) -> Prediction:
        return total * np.outer(singles[pair[0]], singles[pair[1]]).ravel(), deviation

    chosen: list[Clique] = []
    component = np.array(columns)
    for _ in columns[1:]:
        graph = Graph(model.fit.sizes, [*chosen, *map(tuple, model.layout.rules)])
        apart = ((a, b) for a, b in combinations(columns, 2) if component[a] != component[b])
        if not (pairs := [pair for pair in apart if graph.admits(pair, max_cells)]):
            break
        chosen.append(pair := model.select(dict.fromkeys(pairs, 1), if_independent, share))
        component[component == component[pair[1]]] = component[pair[0]]
    if left := model.left:
        cliques = chosen or [(column,) for column in columns]
        for clique in cliques:
            model.measure(clique, left / len(cliques))
