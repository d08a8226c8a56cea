"""The graphical model that agrees best with noisy marginals.

This is the estimator of McKenna, Sheldon and Miklau (arXiv 1901.09136): least squares over all
distributions by mirror descent, whose steps move only the factors of what was measured. Momentum
speeds it up.
"""

from collections.abc import Container, Sequence

import numpy as np

from noisewall.compute.arrays import Floats, add_by
from noisewall.synthesis.inference import GraphicalModel, JunctionTree
from noisewall.synthesis.marginals import Clique, Rule
from noisewall.synthesis.tree import Graph

_LEAST_VARIANCE = 0.1  # rows are whole, so a closer fit would be rounded away
_STEPS_BETWEEN_CHECKS = 20
# A held level with this share of the records keeps its weight. Smaller ones gain, up to a limit.
_FIRM, _FIRMEST = 0.5, 50
_NEXT_TO_NOTHING = 1e-100


class Fit:
    """Takes measurements one by one, and starts each fit from the last.

    `fitted` has the counts of every measured clique in the last fit. Since no count is negative,
    noise in tables adds to small levels. The `held` columns resist that, to keep their tails.
    """

    def __init__(
        self, sizes: Sequence[int], rules: Sequence[Rule], held: Container[int] = ()
    ) -> None:
        self.sizes, self._rules, self._held = tuple(sizes), rules, held
        # Three rows for a clique: its measurements' weighted mean, its precision, its potentials.
        self._factors: dict[Clique, Floats] = {}
        self._fixed: dict[Clique, Floats] = {}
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

    def fix(self, clique: Clique, factor: Floats | None) -> None:
        """Give every model this flat factor, or none, in place of any earlier one of the clique.

        Its zeros give way only where they and the rules would leave no row.
        """
        self._fixed.pop(clique, None)
        if factor is not None:
            self._fixed[clique] = factor

    def measured(self, clique: Clique) -> tuple[Floats, float]:
        """Return the weighted mean of a clique's measurements, and its greatest variance."""
        mean, precision, _ = self._factors[clique]
        return mean.reshape([self.sizes[column] for column in clique]), float(1 / precision.min())

    @property
    def total(self) -> float:
        """Return the minimum-variance estimate of the number of records, and at least one."""
        totals = [mean.sum() for mean, _, _ in self._factors.values()]
        weights = [1 / (1 / precision).sum() for _, precision, _ in self._factors.values()]
        return max(float(np.average(totals, weights=weights)), 1.0)

    def graph(self, planned: Sequence[Clique] = ()) -> Graph:
        """Return the links that the measurements and the rules make between columns."""
        return Graph(self.sizes, [*self._factors, *map(tuple, self._rules), *self._fixed, *planned])

    def solve(self, max_steps: int, tolerance: float) -> GraphicalModel:
        """Fit the model, until some steps lower the loss by less than `tolerance` for each cell."""
        fixed = [(c, np.log(np.maximum(own, _NEXT_TO_NOTHING))) for c, own in self._fixed.items()]
        tree, total = JunctionTree(self.sizes, [*self._factors], self._rules, fixed), self.total
        counts, precision = np.hstack([self._aim(clique, total) for clique in self._factors])
        potentials = np.concatenate([own[2] for own in self._factors.values()])
        potentials, shares = _descend(
            tree, potentials, counts / total, precision * total**2, max_steps, tolerance
        )
        stop = 0
        for clique, (_, _, own) in self._factors.items():
            start, stop = stop, stop + len(own)
            own[:], self.fitted[clique] = potentials[start:stop], total * shares[start:stop]
        return tree.model(potentials)

    def _aim(self, clique: Clique, total: float) -> Floats:
        """Return two rows: the counts that a clique is fitted to, and their weights."""
        mean, precision, _ = self._factors[clique]
        if clique[0] not in self._held or len(clique) > 1:
            # Noise in a cell that must be empty would push on its potential for ever.
            return np.array([mean * (self._fixed.get(clique, 1) > 0), precision])
        # The sums of all noisy tables have no such bias.
        weighted, weights = np.zeros((2, len(mean)))
        for other, (counts, precisions, _) in self._factors.items():
            if clique[0] in other:
                levels = np.unravel_index(np.arange(len(counts)), [self.sizes[c] for c in other])
                own = levels[other.index(clique[0])]
                weights += (weight := 1 / add_by(own, 1 / precisions))
                weighted += weight * add_by(own, counts)
        pooled = weighted / weights
        return np.array([pooled, weights * (_FIRM * total / pooled.clip(1)).clip(1, _FIRMEST)])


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
