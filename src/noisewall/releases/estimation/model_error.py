"""What the model of counts does not know, which its draws must allow for.

With many counts the parameters are known so well that all draws would share the model's own
mistakes. So each draw comes from a slightly different model. The differences come in opposite
pairs, so that they widen an interval and leave its centre alone. They matter only as far as a
statistic rests on the prior, and vanish as the measurements become exact.
"""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from noisewall.compute.arrays import Floats
from noisewall.compute.compiled import kernel
from noisewall.releases.estimation import tuning
from noisewall.releases.estimation.cell_model import Table
from noisewall.spec.schema import Schema

_GOLDEN = (5**0.5 - 1) / 2


def dispersion_error(number: int) -> float:
    """Return the logarithm of a factor on a draw's dispersions.

    Those of the first draws spread evenly over a normal distribution.
    """
    share = (number // 2 + 0.5) * _GOLDEN % 1
    return (-1) ** number * NormalDist(0, tuning.MODEL_ERROR).inv_cdf(0.5 + share / 2)


class Dependence(NamedTuple):
    """A relation between attributes within units, such as more children where one race is common.

    Each cell has two random scores, which are sums over its categories. Where a unit's records
    have a high first score, its cells with a high second one are expected to be larger. So they are
    on one side of each family, since neighbours share the prior's mistakes too.
    """

    scores: Floats
    strength: float

    @classmethod
    def of(cls, schema: Schema, seed: int, number: int) -> "Dependence":
        random, scores = np.random.default_rng([seed, number // 2, 1]), np.zeros((2, len(schema)))
        for index, attribute in enumerate(schema.attributes):
            scores += random.normal(size=(2, len(attribute))).take(schema.codes(index), axis=1)
        return cls(scores, (-1) ** number * tuning.MODEL_ERROR * 3 / 4)

    def added_to(self, table: Table, side: Floats) -> Table:
        """Return it with other means. `side` is each unit's position along some direction."""
        values, precision, _ = table.noisy
        sums, scores = (table.mean.sum(1), table.mean.sum(0)), self.scores.take(table.cells, 1)
        known = values, precision, side
        found = _tilted(table.mean, *sums, *known, scores, self.strength, tuning.CLEAR)
        return table._replace(mean=found)


@kernel
def _tilted(
    mean: Floats,
    totals: Floats,
    mix: Floats,
    values: Floats,
    precision: Floats,
    side: Floats,
    scores: Floats,
    strength: float,
    most: float,
) -> Floats:
    """All scores are standardised within the family. Each row keeps its total."""
    rows, columns = mean.shape
    first, second = _standard(scores[0], mix, most), _standard(scores[1], mix, most)
    of_units, found = np.zeros(rows), np.zeros((rows, columns))
    for row in range(rows):
        for at in range(columns):
            gain = 1 - 1 / (1 + mean[row, at] * precision[row, at])
            of_units[row] += first[at] * gain * (values[row, at] - mean[row, at])
        of_units[row] /= totals[row] + 1e-300
    of_units, side = _standard(of_units, totals, most), _standard(side, totals, most)
    for row in range(rows):
        own, total = of_units[row] + side[row] * 2 / 3, 1e-300
        for at in range(columns):
            half = strength * own * second[at] / 2  # This is nearly exp, and takes less time.
            found[row, at] = mean[row, at] * (half + np.sqrt(1 + half * half)) ** 2
            total += found[row, at]
        for at in range(columns):
            found[row, at] *= totals[row] / total
    return found


@kernel
def _standard(values: Floats, weights: Floats, most: float) -> Floats:
    whole, centre, square = 1e-300, 0.0, 0.0
    for at, weight in enumerate(weights):
        whole, centre = whole + weight, centre + weight * values[at]
    centre /= whole
    for at, weight in enumerate(weights):
        square += weight * (values[at] - centre) ** 2
    deviation, found = np.sqrt(max(square / whole, 1e-16)), np.zeros(len(values))
    for at, value in enumerate(values):
        found[at] = min(max((value - centre) / deviation, -most), most)
    return found
