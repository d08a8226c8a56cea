"""What neighbouring categories and distances say of a count, beyond its margins and its parent."""

from dataclasses import dataclass

import numpy as np

from noisewall.compute.arrays import Floats, Ints
from noisewall.releases.estimation.marginals import tuning
from noisewall.releases.strategy.lattice import Lattice, Node

_ROUNDS = 6
_LARGEST_EFFECT = 12.0  # on the logarithm of an expected count


def adjacent_rows(lattice: Lattice, node: Node) -> list[Ints]:
    """Return, for each ordered axis, each row's nearest rows along it, by step and row.

    The steps are 1, -1, 2, -2 and so on. The number of rows stands for none.
    """
    schema, table, found = lattice.schema, lattice.tables[node], []
    codes = [schema.codes(axis, table.first_cell) for axis in table.attributes]
    for place, axis in enumerate(table.attributes):
        if (count := _ordered(lattice, axis)) < tuning.FEWEST_ORDERED:
            continue
        others = [own for index, own in enumerate(codes) if index != place]
        order = np.lexsort((codes[place], *others))
        rows = np.full((2 * tuning.FARTHEST_NEIGHBOUR, len(table)), len(table))
        for step in range(1, tuning.FARTHEST_NEIGHBOUR + 1):
            low, high = order[:-step], order[step:]
            is_pair = np.all(
                [codes[place][high] < count, *(o[low] == o[high] for o in others)], axis=0
            )
            rows[2 * step - 2, low[is_pair]] = high[is_pair]
            rows[2 * step - 1, high[is_pair]] = low[is_pair]
        found.append(rows)
    return found


def _ordered(lattice: Lattice, axis: int) -> int:
    """Return how many of a dimension's first categories are steps, bins or runs of them."""
    schema = lattice.schema
    groups = schema.groups(axis)[: schema.attributes[schema.source(axis)].ordered]
    return int(groups[-1]) + 1 if len(groups) and (np.diff(groups) >= 0).all() else 0


def neighbour_features(
    adjacent: list[Ints], values: Floats, noise: Floats, expected: Floats
) -> list[Floats]:
    """Return the logarithm of how far each count's near and farther neighbours exceed theirs."""
    if not adjacent:
        return []
    # Under this prior of a count's ratio to its expected value, these weigh as in a Bayes estimate.
    weight = expected / (noise + expected + tuning.NEIGHBOUR_SPREAD * expected**2)
    found, known = (np.pad(weight * own, ((0, 0), (0, 1))) for own in (values, expected))
    features = []
    for rows in adjacent:
        above, below = np.full((2, *values.shape), tuning.NEIGHBOUR_PRIOR)
        for step, own in enumerate(rows, 1):
            above += found[:, own]
            below += known[:, own]
            if step in (2, len(rows)):
                features.append(np.log(np.maximum(above, tuning.NEIGHBOUR_PRIOR / 2) / below))
    return features


@dataclass(frozen=True)
class Regression:
    """The logarithm of a count's expected value rises by these weights times its features."""

    weights: Floats

    @classmethod
    def fitted(
        cls, features: list[Floats], values: Floats, noise: Floats, expected: Floats
    ) -> "Regression":
        """Fit by quasi-likelihood. A feature that says nothing gets no weight."""
        if not features:
            return cls(np.zeros(0))
        design = np.column_stack([np.ones(len(values)), *features])
        weights, ridge = np.zeros(design.shape[1]), tuning.FEATURE_PRECISION
        for _ in range(_ROUNDS):
            mean = expected * np.exp((design @ weights).clip(-_LARGEST_EFFECT, _LARGEST_EFFECT))
            variance = noise + mean + tuning.FEATURE_SPREAD * mean**2
            variance += (values - mean) ** 2 / tuning.OUTLIER_SQUARE
            curvature = design.T @ (design * (mean**2 / variance)[:, None])
            slope = design.T @ (mean * (values - mean) / variance) - ridge * weights
            weights += np.linalg.solve(curvature + ridge * np.eye(len(weights)), slope).clip(
                -0.5, 0.5
            )
        return cls(weights[1:])

    def applied(self, features: list[Floats], expected: Floats) -> Floats:
        effect = sum(weight * own for weight, own in zip(self.weights, features, strict=True))
        return expected * np.exp(np.clip(effect, -_LARGEST_EFFECT, _LARGEST_EFFECT))
