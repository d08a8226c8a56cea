"""Sums of vectors of whole numbers, with each row's part bounded exactly.

The norm of a row is L1 under pure epsilon and L2 under rho. A row's part of a sum depends on that
row and on public values alone, never on the order or the number of the others.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from noisewall.compute.arrays import Floats, Ints
from noisewall.errors import KernelError
from noisewall.privacy.budget import Sensitivities, Sensitivity

LONGEST_ROW = 2**16  # in a sum of squares and products

_BLOCK = 2**20  # rows whose products, of up to 2^33 each, add up exactly in floating point


class Rows(NamedTuple):
    values: Floats  # whole numbers, held as floats to be multiplied quickly
    norms: Ints


@dataclass(frozen=True)
class VectorSums:
    power: int  # of the norm
    max_rows: int  # of one unit

    def norms(self, rows: Ints) -> Ints:
        """Return them rounded up. With entries up to 2^25, and 2^12 of them, nothing overflows."""
        if self.power == 1:
            return np.abs(rows).sum(axis=1)
        roots = np.sqrt(squares := np.einsum("ij,ij->i", rows, rows)).astype(np.int64)
        return roots + (roots * roots < squares)

    def rounded(self, values: Floats, longest: int | None = None) -> Rows:
        """Round the values, and scale down each row that is longer than `longest`."""
        norms = self.norms(rows := _whole(values))
        if longest is not None:
            over, room = norms > longest, longest - rows.shape[1]  # rounding adds under 1 to each
            rows[over] = (2 * rows[over] * room // norms[over, None] + 1) // 2
            norms[over] = self.norms(rows[over])
        return Rows(rows.astype(float), norms)

    def weighted(self, rows: Rows, weights: Floats, longest: int) -> tuple[Ints, Sensitivities]:
        """Sum each row times its weights, which shrink until that fits `longest`. The norm of such
        an outer product is the product of the two norms."""
        if not 0 < longest <= 2**33:
            raise KernelError("sums of such rows would not be exact")
        whole, room = _whole(weights), (longest // np.maximum(rows.norms, 1))[:, None]
        sizes = np.maximum(self.norms(whole), 1)[:, None]
        whole = np.sign(whole) * (np.abs(whole) * np.minimum(room, sizes) // sizes)
        return _exact_product(rows.values, whole.astype(float)), self.sensitivities(longest)

    def products(self, rows: Rows) -> tuple[Ints, Sensitivities, Ints]:
        """Return the upper sums of squares and products, their sensitivity, and their weights.

        A row adds a matrix whose norm is the square of its own. Entries above the diagonal stand
        for those below it too, so they weigh 2 in L1, and 7/5, just under √2, in L2. There, two
        such matrices are never at an obtuse angle, which halves their squared distance.
        """
        (on, off), size = (1, 2) if self.power == 1 else (5, 7), rows.values.shape[1]
        values = rows.values * (rows.norms <= LONGEST_ROW)[:, None]
        weights = np.where(np.eye(size), on, off)
        sums = (_exact_product(values, values) * weights)[np.triu_indices(size)]
        return sums, self.sensitivities(on * LONGEST_ROW**2, 4 // self.power), weights

    def sensitivities(self, norm: int, squared_distance: int = 4) -> Sensitivities:
        added = Sensitivity.of_one(norm * self.max_rows)
        return {
            "add-remove": added,
            "replace": Sensitivity(2 * added.l1, squared_distance * added.l2_squared),
        }


def _whole(values: Floats) -> Ints:
    return np.rint(np.nan_to_num(values.clip(-(2**25), 2**25), copy=False)).astype(np.int64)


def _exact_product(left: Floats, right: Floats) -> Ints:
    total = np.zeros((left.shape[1], right.shape[1]), np.int64)
    for start in range(0, len(left), _BLOCK):
        total += (left[start : start + _BLOCK].T @ right[start : start + _BLOCK]).astype(np.int64)
    return total
