"""A value for each published record, so that cells have the estimated distributions and sums."""

import numpy as np

from noisewall.compute.arrays import Array, Floats, Histogram, Ints, add_by, running_starts
from noisewall.compute.compiled import inner_kernel, kernel
from noisewall.releases.estimation.amounts import between, tuning
from noisewall.releases.estimation.amounts.model import AmountModel, Key
from noisewall.releases.strategy.lattice import TOTAL

_FITTING_ROUNDS, _MOST_ROUNDS = 3, 40
_GOLDEN = (5**0.5 - 1) / 2
_FLOOR = 1e-4  # of a knot's share of all records, which keeps tables that disagree from a zero


def record_values(model: AmountModel, people: Histogram, weights: Floats, seed: int) -> Floats:
    """Return whole steps in the order of `people`, with NaN for a missing value.

    `weights` are the records' weights over the cap, or else empty.
    """
    atoms, keys = model.atoms, _finest(model)
    starts = running_starts(atoms.records.astype(np.int64))
    order = _shuffled(atoms.of_entry, people.count, starts, seed | 1)
    factors, rows = _factors(model, keys)
    # Atoms of one kind take turns at the high end of their strata.
    turn = np.argsort(np.argsort(atoms.kind, kind="stable"))
    offsets = (turn * _GOLDEN + seed % 997 / 997) % 0.998 + 0.001
    values = between.deal(
        model.drawn_shape, factors, rows, atoms.kind, starts, order, weights, offsets
    )
    ends = running_starts(people.count)
    goals = _goals(model, _moments(values, weights, ends, atoms.of_entry, len(atoms.size)))
    amount, groups = model.amount, [model.levels[key].of_atom[atoms.of_entry] for key in keys]
    origin = float(np.clip(0, amount.low, amount.high))
    bounds = float(amount.low), origin, float(model.high)
    for attempt in range(_MOST_ROUNDS):
        moved = [
            _calibrate(values, weights, ends, own, goals[key], bounds, attempt > 3)
            for key, own in zip(keys, groups, strict=True)
        ]
        if not any(moved):
            break
    _round(values, weights, ends, groups[0], len(goals[keys[0]]))
    return values


def _finest(model: AmountModel) -> list[Key]:
    """Return the tables and levels of which all others are sums, the one with most cells first."""
    keys = [(depth, node) for node, depth in model.evidence.deepest.items()]
    keys = [own for own in keys if not any(own[0] <= d and own[1] < node for d, node in keys)]
    return sorted(keys, key=lambda key: -len(model.levels[key].keys))


def _factors(model: AmountModel, keys: list[Key]) -> tuple[Array, Ints]:
    """Return factors whose products fit the shapes of all tables, and each atom's rows of them."""
    tables = [model.levels[key] for key in keys]
    if len(tables) == 1:
        return tables[0].shapes, tables[0].of_atom[:, None].copy()
    floor, starts = (
        _FLOOR * model.levels[0, TOTAL].shapes,
        running_starts(np.array([len(t.keys) for t in tables])),
    )
    rows = np.column_stack([own.of_atom for own in tables]) + starts[:-1]
    factors = np.ones((starts[-1], floor.size), np.float32)
    factors[: starts[1]] = tables[0].shapes + floor
    for place in [*range(len(tables))][::-1] * _FITTING_ROUNDS:
        own = tables[place]
        now = between.fitted(factors, rows, model.atoms.size, own.of_atom, len(own.keys))
        ratios = (own.shapes + floor + 1e-20) / (now / own.size[:, None] + floor + 1e-20)
        own_rows = factors[starts[place] : starts[place + 1]]
        own_rows *= ratios.clip(1e-6, 1e6)
        own_rows[:] = np.maximum(own_rows / own_rows.max(axis=1, keepdims=True), 1e-20)
    return factors, rows


def _goals(model: AmountModel, by_atom: Floats) -> dict[Key, Floats]:
    """Return the sum that each cell is to have.

    Were every small cell given its estimated sum, records of which little is known would all look
    average. So such a cell keeps its drawn sum, as far as the estimate is no better than a draw.
    """
    goals: dict[Key, Floats] = {}
    full = max(tuning.FULL_CELL, 2 / (1 - model.ranks.max(initial=0.5)))
    root, knots = model.levels[0, TOTAL].shapes[0, :-1], model.shape.knots
    spread = np.average((knots - np.average(knots, weights=root)) ** 2, weights=root) + 1
    for key, own in model.levels.items():
        known, drawn = (add_by(own.of_atom, column) for column in by_atom.T)
        wanted, records = own.total, add_by(own.of_atom, model.atoms.records)
        if model.keeps_means:
            wanted = wanted * known / (own.known + 1e-12)
        unknown = model.variance_of_total(own) / (spread * own.size**2 / records)
        kept = (1 - records / full).clip(0) * np.minimum(4 * unknown, 1)
        # Records that all drew zero stay so, where the estimate allows it.
        is_zero = (drawn == 0) & (wanted**2 < 2 * model.variance_of_total(own))
        wanted = np.where(is_zero, 0, wanted + kept * (drawn - wanted))
        goals[key] = model.reconciled(key, wanted, known, goals, is_zero)
    return goals


@kernel
def _shuffled(atom_of_entry: Ints, counts: Ints, starts: Ints, seed: int) -> Ints:
    """Return the records by atom, and within each in an order that looks random."""
    order, filled, record, state = np.empty(starts[-1], np.int32), starts.copy(), 0, np.uint64(seed)
    for entry, atom in enumerate(atom_of_entry):
        for _ in range(counts[entry]):
            state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
            choices = np.uint64(filled[atom] - starts[atom] + 1)
            other = starts[atom] + np.int64((state >> np.uint64(32)) * choices >> np.uint64(32))
            order[filled[atom]] = order[other]
            order[other] = record
            filled[atom], record = filled[atom] + 1, record + 1
    return order


@kernel
def _moments(values: Floats, weights: Floats, ends: Ints, groups: Ints, count: int) -> Floats:
    """Return each group's mass of records with a value, and their sum."""
    sums = np.zeros((count, 2))
    for entry, group in enumerate(groups):
        known = total = 0.0
        for record in range(ends[entry], ends[entry + 1]):
            if values[record] == values[record]:
                weight = weights[record] if len(weights) else 1.0
                known, total = known + weight, total + weight * values[record]
        sums[group, 0] += known
        sums[group, 1] += total
    return sums


@inner_kernel
def _room(value: float, bounds: tuple[float, float, float], is_up: bool) -> float:
    """Return how readily a value moves. The largest move most, and zeros not at all."""
    size = abs(value - bounds[1])
    return min(size, bounds[2] - value if is_up else value - bounds[0]) * np.sqrt(size)


@kernel
def _calibrate(
    values: Floats,
    weights: Floats,
    ends: Ints,
    groups: Ints,
    goals: Floats,
    bounds: tuple[float, float, float],
    is_late: bool,
) -> bool:
    """Move values within their bounds towards each group's goal, and return whether any was off.

    `bounds` has the origin in the middle. Values that have no room, such as zeros, move only if it
    `is_late` and the others cannot reach the goal.
    """
    sums = np.zeros((len(goals), 4))
    for entry, group in enumerate(groups):
        total = upwards = downwards = known = 0.0
        for record in range(ends[entry], ends[entry + 1]):
            value, weight = values[record], weights[record] if len(weights) else 1.0
            if value == value:
                total, known = total + weight * value, known + weight
                upwards += weight * _room(value, bounds, True)
                downwards += weight * _room(value, bounds, False)
        for column, own in enumerate((total, upwards, downwards, known)):
            sums[group, column] += own
    gaps, is_off = goals - sums[:, 0], False
    for entry, group in enumerate(groups):
        gap, room = gaps[group], sums[group, 1 if gaps[group] > 0 else 2]
        if abs(gap) < 1e-3 * (0.01 if len(weights) else 1) + 1e-13 * abs(goals[group]):
            continue
        is_off, evenly = True, is_late and room < abs(gap)
        for record in range(ends[entry], ends[entry + 1]):
            value = values[record]
            if value == value:
                most = abs(value - bounds[1])
                change = gap * _room(value, bounds, gap > 0) / (room + 1e-300)
                change = gap / sums[group, 3] if evenly else max(-0.7 * most, min(change, 3 * most))
                values[record] = min(max(value + change, bounds[0]), bounds[2])
    return is_off


@kernel
def _round(values: Floats, weights: Floats, ends: Ints, groups: Ints, count: int) -> None:
    """Round each value down or up, so that the errors of a group cancel."""
    carried = np.zeros(count)
    for entry, group in enumerate(groups):
        for record in range(ends[entry], ends[entry + 1]):
            value, weight = values[record], weights[record] if len(weights) else 1.0
            if value == value:
                below = np.floor(value)
                owed = carried[group] + weight * (value - below)
                is_up = value > below and 2 * owed > weight
                values[record], carried[group] = below + is_up, owed - weight * is_up
