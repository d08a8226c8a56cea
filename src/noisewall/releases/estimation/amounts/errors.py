"""An amount's estimates and their errors in the cells of a level, or of any areas."""

from typing import NamedTuple

import numpy as np

from noisewall.compute.arrays import Array, Floats, Ints, add_by, rank
from noisewall.releases.estimation.amounts import between, cells, tuning
from noisewall.releases.estimation.amounts.model import AmountModel
from noisewall.releases.estimation.amounts.shape import leverage
from noisewall.releases.estimation.uncertainty import NORMAL_90
from noisewall.releases.strategy.lattice import Node

_TINY = 1e-300
_LAST_RANK = 1e-6


class Moments(NamedTuple):
    """These are by cell. Masses are in records or caps, and values in steps."""

    gaps: Array  # as `between.fit_gaps` gives them, if any quantile is shown
    known: Floats
    sums: Floats
    means: Floats
    variances: Floats  # by the columns of a summary, from `SUM_VARIANCE` on
    dispersion: float


def moments(
    model: AmountModel, by: list[str], depth: int, area_of_unit: Ints | None, keys: Ints
) -> Moments:
    """Return those of a table's cells that have records, by their keys: unit times rows, plus row.

    The units are those of the level, or else areas that are made of them.
    """
    node, rows = model.lattice.node(by), len(model.lattice.tables[model.lattice.node(by)])
    own, variances = model.levels[depth, node], _variances(model, depth, node)
    sums, of_means = (own.total + own.summary[:, column] for column in (cells.SUM, cells.MEAN))
    keys = keys // rows * rows + model.lattice.rows_of(by)[keys % rows]
    if area_of_unit is None:
        at = np.searchsorted(own.keys, keys)
        shapes, known, sums, of_means, variance = (
            a[at] for a in (own.shapes, own.known, sums, of_means, variances[-1])
        )
    else:
        inside = np.flatnonzero((areas := area_of_unit[own.keys // rows]) >= 0)
        order = np.argsort(keys)
        targets = order[
            np.searchsorted(keys[order], areas[inside] * rows + own.keys[inside] % rows)
        ]
        shapes = _add_rows(targets, own.shapes[inside] * own.size[inside, None], len(keys))
        known, sums, of_means = (
            add_by(targets, a[inside], len(keys)) for a in (own.known, sums, of_means)
        )
        variance = _in_areas(model, depth, node, inside, targets, len(keys))
    means = (of_means / (known + 1e-30)).clip(model.amount.low, model.amount.high)
    # The fewer cells a prior was learned from, the less sure it is.
    widening = tuning.SHARED_ERRORS * (1 + tuning.FEW_CELLS / len(own.keys) ** 0.5)
    shapes = np.ascontiguousarray(shapes[: len(keys) * bool(len(model.ranks))], np.float32)
    gaps = between.fit_gaps(
        model.shape, shapes, known * model.atoms.records.sum() / (model.atoms.size.sum() + 1e-9)
    )
    return Moments(gaps, known, sums, means, widening * variance, own.dispersion)


def quantile(model: AmountModel, found: Moments, share: float, records: Floats | None) -> Floats:
    """Return the value below which that `share` lies, and the ends of its interval, as three rows.

    Where the number of `records` is given, it lies between two of them, as R and NumPy have it.
    """
    ranks, between_two = np.full((len(found.known), 2), share), np.zeros(len(found.known))
    if records is not None:
        lower, between_two = np.divmod((records.clip(1) - 1) * share, 1)
        ranks = ((lower[:, None] + [0.5, 1.5]) / records.clip(1)[:, None]).clip(max=1 - _LAST_RANK)

    def blended(both: Floats) -> Floats:
        return both[:, 0::2] + between_two[:, None] * (both[:, 1::2] - both[:, 0::2])

    middle, in_gap, width, slope = map(blended, between.quantiles(model.shape, found.gaps, ranks))
    known = found.known[:, None] + 1e-9
    column = cells.QUANTILES - cells.SUM_VARIANCE + model.ranks.tolist().index(share)
    of_noise = (
        tuning.SHARED_BY_RANKS
        * leverage(model.shape, share)
        * found.variances[:, column, None]
        / known**2
    )
    in_all = (
        of_noise
        + tuning.BETWEEN_KNOTS * found.dispersion * in_gap / known
        + ((tuning.MISFIT + tuning.MISFIT_BY_SLOPE * slope.clip(max=3)) * in_gap) ** 2
    )
    shifts = NORMAL_90 * np.sqrt(np.hstack([of_noise, in_all])).repeat(2, axis=1) * [-1, 1, -1, 1]
    odds = (
        np.log(ranks / (1 - ranks))[:, None] + shifts[:, :, None] / (ranks * (1 - ranks))[:, None]
    )
    shifted = 1 / (1 + np.exp(-odds.clip(-14, 14).reshape(len(ranks), 8)))
    ends = blended(between.quantiles(model.shape, found.gaps, shifted)[0])
    # What is unknown between two knots cannot move a value by more than their distance.
    low, high = (
        np.maximum(ends[:, 2:3], ends[:, 0:1] - width),
        np.minimum(ends[:, 3:], ends[:, 1:2] + width),
    )
    fine = np.array(model.evidence.plan.fine_knots, float)
    blur = tuning.BLUR * np.diff(fine)[np.searchsorted(fine[1:-1], middle, "right")]
    low, high = middle - np.hypot(middle - low, blur), middle + np.hypot(high - middle, blur)
    return np.hstack([middle, low, high]).T.clip(model.amount.low, model.amount.high)


def _variances(model: AmountModel, depth: int, node: Node) -> list[Floats]:
    """Return those of each level down to this one, once each family adds up to its parent."""
    found = [model.levels[0, node].summary[:, cells.SUM_VARIANCE :]]
    for below in range(1, depth + 1):
        own, above = model.levels[below, node], model.levels[below - 1, node]
        alone, parents = own.summary[:, cells.SUM_VARIANCE :], own.within(above)
        shares = alone / (_add_rows(parents, alone, len(above.keys))[parents] + _TINY)
        found.append(alone * (1 - shares) + shares**2 * found[-1][parents])
    return found


def _in_areas(
    model: AmountModel, depth: int, node: Node, members: Ints, areas: Ints, count: int
) -> Floats:
    """Return the variances of sums of cells.

    Siblings add up to their parent, so what an area has of their errors partly cancels, and the
    rest is its share of the parent's error.
    """
    shares, variance = np.ones((len(members), 1)), np.zeros((count, 2 + len(model.ranks)))
    for level in range(depth, -1, -1):
        own = model.levels[level, node]
        alone = own.summary[:, cells.SUM_VARIANCE :]
        variance += _add_rows(areas, alone[members] * shares**2, count)
        if level:
            parents = own.within(model.levels[level - 1, node])
            pair, pairs = rank(parents[members] * count + areas)
            inside = _add_rows(pair, alone[members] * shares, len(pairs))
            members, areas = np.divmod(pairs, count)
            shares = inside / (_add_rows(parents, alone, parents.max() + 1)[members] + _TINY)
            variance -= _add_rows(areas, inside * shares, count)
    return np.maximum(variance, 0)


def _add_rows(groups: Ints, rows: Array, count: int) -> Floats:
    return np.column_stack([add_by(groups, column, count) for column in rows.T])
