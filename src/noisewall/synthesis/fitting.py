"""The graphical model that agrees best with noisy marginals.

This is the estimator of McKenna, Sheldon and Miklau (arXiv 1901.09136): least squares over all
distributions by mirror descent, whose steps move only the factors of what was measured. Momentum
speeds it up.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from noisewall.compute.arrays import Floats, running_starts
from noisewall.synthesis.inference import GraphicalModel, JunctionTree
from noisewall.synthesis.marginals import Clique, Rule
from noisewall.synthesis.tree import Graph

_LEAST_VARIANCE = 0.1  # rows are whole, so a closer fit would be rounded away
_STEPS_BETWEEN_CHECKS = 20


@dataclass
class _Factor:
    """Each of these has an entry for every cell of one clique."""

    counts: Floats  # the weighted mean of its measurements
    precision: Floats
    potentials: Floats
    fitted: Floats


class Fit:
    """It takes measurements one by one, and each fit starts from the last."""

    def __init__(self, sizes: Sequence[int], rules: Sequence[Rule]) -> None:
        self.sizes, self._rules = tuple(sizes), rules
        self._factors: dict[Clique, _Factor] = {}

    def add(
        self, clique: Clique, counts: Floats, variance: Floats | float, start: Floats | None = None
    ) -> None:
        """A flat marginal, and perhaps the counts to start its factor from."""
        blank = _Factor(*np.zeros((4, len(counts))))
        factor = self._factors.setdefault(clique, blank)
        precision = 1 / np.maximum(variance, _LEAST_VARIANCE)
        factor.precision += precision
        factor.counts += (counts - factor.counts) * precision / factor.precision
        if start is not None:
            factor.potentials = np.log(start)

    @property
    def total(self) -> float:
        """The number of records, by the mean of least variance. It is at least one."""
        totals = [factor.counts.sum() for factor in self._factors.values()]
        weights = [1 / (1 / factor.precision).sum() for factor in self._factors.values()]
        return max(float(np.average(totals, weights=weights)), 1.0)

    def graph(self) -> Graph:
        return Graph(self.sizes, [*self._factors, *map(tuple, self._rules)])

    def __contains__(self, clique: Clique) -> bool:
        return clique in self._factors

    def fitted(self, clique: Clique) -> Floats:
        """The counts of a measured clique in the last fit."""
        return self._factors[clique].fitted

    def solve(self, max_steps: int, tolerance: float) -> GraphicalModel:
        """Stop once some steps have lowered the loss by less than the `tolerance` for each cell."""
        factors, total = self._factors.values(), self.total
        network = JunctionTree(self.sizes, [*self._factors], self._rules)
        counts, precision, potentials = (
            np.concatenate([getattr(factor, name) for factor in factors])
            for name in ("counts", "precision", "potentials")
        )
        potentials, shares = _descend(
            network, potentials, counts / total, precision * total**2, max_steps, tolerance
        )
        ends = running_starts(np.array([len(factor.counts) for factor in factors]))
        for factor, start, stop in zip(factors, ends[:-1], ends[1:], strict=True):
            factor.potentials, factor.fitted = potentials[start:stop], total * shares[start:stop]
        return network.model(potentials)


def _descend(
    network: JunctionTree,
    start: Floats,
    aim: Floats,
    weights: Floats,
    max_steps: int,
    tolerance: float,
) -> tuple[Floats, Floats]:
    """The potentials and marginals that lower the weighted squares of marginals - `aim`.

    A step that raises the loss is taken back, with the momentum, and the next is shorter.
    """
    potentials, shares = start, network.marginals(start)
    loss = checked = float(weights @ (shares - aim) ** 2)
    anchor, length, run = potentials, 1 / weights.max(), 0
    for step in range(1, max_steps + 1):
        plain = potentials - length * weights * (shares - aim)
        tried = plain + run / (run + 3) * (plain - anchor)
        tried_shares = network.marginals(tried)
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
