"""The graphical model that agrees best with noisy marginals.

This is the estimator of McKenna, Sheldon and Miklau (arXiv 1901.09136): least squares over all
distributions by mirror descent, whose steps move only the factors of what was measured. Momentum
speeds it up.
"""

from collections.abc import Sequence

import numpy as np

from noisewall.compute.arrays import Floats
from noisewall.synthesis.inference import GraphicalModel, JunctionTree
from noisewall.synthesis.marginals import Clique, Rule
from noisewall.synthesis.tree import Graph

_LEAST_VARIANCE = 0.1  # rows are whole, so a closer fit would be rounded away
_STEPS_BETWEEN_CHECKS = 20


class Fit:
    """Takes measurements one by one, and starts each fit from the last.

    `fitted` has the counts of every measured clique in the last fit.
    """

    def __init__(self, sizes: Sequence[int], rules: Sequence[Rule]) -> None:
        self.sizes, self._rules = tuple(sizes), rules
        # Three rows for a clique: its measurements' weighted mean, its precision, its potentials.
        self._factors: dict[Clique, Floats] = {}
        self.fitted: dict[Clique, Floats] = {}

    def add(
        self, clique: Clique, counts: Floats, variance: Floats | float, start: Floats | None = None
    ) -> None:
        """Add a flat noisy marginal, perhaps with the counts to start its factor from."""
        mean, precision, potentials = self._factors.setdefault(clique, np.zeros((3, len(counts))))
        precision += (weight := 1 / np.maximum(variance, _LEAST_VARIANCE))
        mean += (counts - mean) * weight / precision
        if start is not None:
            potentials[:] = np.log(start)

    @property
    def total(self) -> float:
        """Return the minimum-variance estimate of the number of records, and at least one."""
        totals = [mean.sum() for mean, _, _ in self._factors.values()]
        weights = [1 / (1 / precision).sum() for _, precision, _ in self._factors.values()]
        return max(float(np.average(totals, weights=weights)), 1.0)

    def graph(self) -> Graph:
        """Return the links that the measurements and the rules make between columns."""
        return Graph(self.sizes, [*self._factors, *map(tuple, self._rules)])

    def solve(self, max_steps: int, tolerance: float) -> GraphicalModel:
        """Fit the model, until some steps lower the loss by less than `tolerance` for each cell."""
        tree, total = JunctionTree(self.sizes, [*self._factors], self._rules), self.total
        counts, precision, potentials = np.hstack([*self._factors.values()])
        potentials, shares = _descend(
            tree, potentials, counts / total, precision * total**2, max_steps, tolerance
        )
        stop = 0
        for clique, (_, _, own) in self._factors.items():
            start, stop = stop, stop + len(own)
            own[:], self.fitted[clique] = potentials[start:stop], total * shares[start:stop]
        return tree.model(potentials)


def _descend(
    tree: JunctionTree, start: Floats, aim: Floats, weights: Floats, steps: int, tolerance: float
) -> tuple[Floats, Floats]:
    """Return potentials and marginals that lower the weighted squares of marginals - `aim`.

    A step that raises the loss is taken back, with the momentum, and the next is shorter.
    """
    potentials, shares = start, tree.marginals(start)
    loss = checked = float(weights @ (shares - aim) ** 2)
    anchor, length, run = potentials, 1 / weights.max(), 0
    for step in range(1, steps + 1):
        plain = potentials - length * weights * (shares - aim)
        tried = plain + run / (run + 3) * (plain - anchor)
        tried_shares = tree.marginals(tried)
        if (tried_loss := float(weights @ (tried_shares - aim) ** 2)) <= loss:
            anchor, potentials, shares, loss = plain, tried, tried_shares, tried_loss
            length, run = length * 1.02, run + 1
        else:
            anchor, length, run = potentials, length * (0.7 if run else 0.3), 0
        if step % _STEPS_BETWEEN_CHECKS == 0:
            if checked - loss < tolerance * len(aim):
                break
            checked = loss
    return potentials, shares
