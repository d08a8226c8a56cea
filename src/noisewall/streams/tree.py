"""Running totals from noisy sums over 1, b, b², ... periods. Nothing here sees an exact count."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from noisewall.compute.arrays import Floats, Ints
from noisewall.privacy.budget import Budget, Sensitivity
from noisewall.spec.streams import tree_spans


@dataclass(frozen=True)
class AggregationTree:
    """The tree mechanism for continual counting, with so many branches at each node."""

    periods: int
    branches: int

    @classmethod
    def best(cls, periods: int, budget: Budget) -> "AggregationTree":
        """Return the tree with the least mean variance. The binary one is among those tried."""

        def cost(tree: "AggregationTree") -> float:
            nodes = np.minimum(periods // np.array(tree.spans), tree.branches - 1)
            return float(nodes @ tree.variances_of(budget))

        heights = range(1, periods.bit_length() + 1)
        shapes = {int(periods ** (1 / height)) + 1 for height in heights} | {2}
        return min((cls(periods, branches) for branches in sorted(shapes)), key=cost)

    @cached_property
    def spans(self) -> list[int]:
        """Return the number of periods in a node of each level."""
        return tree_spans(self.periods, self.branches)

    @property
    def sensitivity(self) -> Sensitivity:
        """Return the sensitivity of all nodes together: an event lies in one of each level."""
        return Sensitivity(len(self.spans), len(self.spans))

    def totals(self, nodes: Sequence[Ints], budget: Budget) -> tuple[Floats, Floats]:
        """Return unbiased running totals and their variances, given the nodes each period ended.

        A node is first pooled with the sum of its children, which end no later than it does.
        """
        periods, variances = np.arange(1, len(nodes) + 1), self.variances_of(budget)
        totals, variance = np.zeros((len(nodes), nodes[0].shape[1])), np.zeros(len(nodes))
        pooled = np.zeros(0)
        for level, span in enumerate(span for span in self.spans if span <= len(nodes)):
            own = np.array([ended[level] for ended in nodes[span - 1 :: span]], np.float64)
            if level:
                children = pooled[: len(own) * self.branches].reshape(len(own), self.branches, -1)
                own += (1 - variances[level] / variances[0]) * (children.sum(axis=1) - own)
            pooled, stop = own, periods // span
            running = np.vstack([0 * own[:1], own.cumsum(axis=0)])
            totals += running[stop] - running[stop - stop % self.branches]
            variance += stop % self.branches * variances[level]
        return totals, variance[:, None]

    def variances_of(self, budget: Budget) -> Floats:
        """Return the variance of a pooled node of each level."""
        noise = max(budget.noise_for(self.sensitivity).variance, 1e-300)
        return noise / np.cumsum(float(self.branches) ** -np.arange(len(self.spans)))
