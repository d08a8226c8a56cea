"""What the measured tables of a unit say of their margins."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from noisewall.compute.arrays import Floats, Ints
from noisewall.compute.compiled import kernel
from noisewall.releases.estimation import tuning
from noisewall.releases.estimation.marginals.margins import row_sums
from noisewall.releases.estimation.posterior import ratios
from noisewall.releases.strategy.lattice import Lattice, Node

_UNMEASURED = 1e-24  # as a precision


@dataclass(frozen=True)
class Measured:
    """The noisy counts of some tables by unit and row, and their variances by unit and table."""

    lattice: Lattice
    counts: dict[Node, Floats]
    noise: Floats

    def summed(
        self, node: Node, expected: Mapping[Node, Floats] | None = None
    ) -> tuple[Floats, Floats]:
        """Return any table's counts and their variances, from all the tables that sum to it.

        They are unbiased, unless the `expected` counts of those tables are given to sharpen them.
        """
        shape = len(self.noise), len(self.lattice.tables[node])
        weighted, precision = np.zeros(shape), np.full(shape, _UNMEASURED)
        for index, (fine, counts) in enumerate(self.counts.items()):
            if not node <= fine:
                continue
            rows, noise = self.lattice.rows(fine, node), self.noise[:, index].copy()
            sums, variance = row_sums(counts, rows, shape[1]), np.outer(noise, np.bincount(rows))
            if expected and node != fine:
                mean = np.maximum(expected[fine], counts - tuning.CLEAR * np.sqrt(noise)[:, None])
                prior = mean * ratios(mean, tuning.FIRST_DISPERSION)
                _sharpen(sums, variance, counts, noise, mean, prior, rows)
            weighted += sums / variance
            precision += 1 / variance
        return weighted / precision, 1 / precision


@kernel
def _sharpen(
    sums: Floats,
    variances: Floats,
    counts: Floats,
    noise: Floats,
    expected: Floats,
    spreads: Floats,
    rows: Ints,
) -> None:
    """Replace plain sums by ratio estimates, where those have less variance.

    A count that is expected far below the noise adds only noise to a sum. So each count y, with
    prior variance s and noise v, gets the weight k = s / (s + v). The estimate is Σky / K, with K
    the mean weight of an expected record. Its variance is Σ(k²v + (k - K)²s) / K². A count that
    clearly stands out of the noise is expected to be that large, whatever was thought before.
    """
    for unit in range(len(counts)):
        own = np.zeros((6, sums.shape[1]))
        records, kept, found, squares, cross, priors = (
            own[0],
            own[1],
            own[2],
            own[3],
            own[4],
            own[5],
        )
        for row in range(len(rows)):
            mean, prior = expected[unit, row], spreads[unit, row]
            weight, at = prior / (prior + noise[unit]), np.uint64(rows[row])
            records[at] += mean
            kept[at] += weight * mean
            found[at] += weight * counts[unit, row]
            squares[at] += weight * weight * (noise[unit] + prior)
            cross[at] += weight * prior
            priors[at] += prior
        for row in range(len(records)):
            usual = kept[row] / records[row]
            variance = (squares[row] - 2 * usual * cross[row]) / usual**2 + priors[row]
            # Under next to no noise, the difference above is mere rounding error.
            if 1e-9 * priors[row] < variance < variances[unit, row]:
                sums[unit, row], variances[unit, row] = found[row] / usual, variance
