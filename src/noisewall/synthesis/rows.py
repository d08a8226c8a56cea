"""From the fitted model to the published rows: levels, then cells, then values."""

import numpy as np
import polars as pl
from scipy.stats import rankdata

from noisewall.compute.arrays import Array, Ints, Mask
from noisewall.spec.synthesis import MAX_ROWS, SynthSection
from noisewall.synthesis.adaptive import AdaptiveModel
from noisewall.synthesis.columns import edges_of, steps_of, values_of
from noisewall.synthesis.dependencies import order_of_steps
from noisewall.synthesis.differences import Difference
from noisewall.synthesis.rounding import refine, round_to_rows
from noisewall.synthesis.roundness import Roundness
from noisewall.synthesis.swapping import fit_differences
from noisewall.synthesis.times import ticks_in_cycles

_STEPS, _TOLERANCE = 3000, 0.0005


def microdata(model: AdaptiveModel, section: SynthSection) -> pl.DataFrame:
    """Return sorted rows that follow the model, fitted once more and closely."""
    random = np.random.default_rng(0)  # it only spreads the rows, and protects nothing
    variables, fitted = model.variables, model.fit.solve(_STEPS, _TOLERANCE)
    codes = round_to_rows(fitted, section.rows or min(round(model.fit.total), MAX_ROWS), random)
    cells = _cells(model, codes, random)
    ticks = _ticks(model, cells, random)
    _join(model, codes, cells, ticks, random)
    _follow_steps(model, cells, ticks)
    layout, labels = variables.layout, section.bins == "labels"
    values = [
        values_of(own.cells, cells[place], ticks.get(place), labels, random)
        for place, own in enumerate(variables.each[: len(layout.columns)])
    ]
    groups = []
    for own in layout.published_groupings:
        place = own.grouping.source
        groups.append(
            own.values(values[place], layout.cells_at(place, ticks.get(place, cells[place])))
        )
    rows = pl.DataFrame([*values, *groups]).with_columns(layout.sums)
    return rows.sort(pl.nth(range(len(values))))


def _cells(model: AdaptiveModel, codes: list[Array], random: np.random.Generator) -> list[Array]:
    """Return each row's cells. That of a time suits the row's weekday, or else its hour."""
    cells, cycles = list(codes), model.variables.cycles
    for place in reversed(range(len(codes))):  # A cycle comes after its time.
        given = None
        if own := [(n, cycle) for n, (time, cycle) in cycles.items() if time == place]:
            given = cells[own[0][0]], own[0][1].shares(model.variables.each[place].cells)
        cells[place] = refine(codes, model.levels, place, random, given)
    return cells


def _ticks(
    model: AdaptiveModel, cells: list[Array], random: np.random.Generator
) -> dict[int, Ints]:
    """Return the rows' ticks, for each variable that is a range."""
    ticks, cycles = {}, model.variables.cycles
    for place, own in enumerate(model.variables.each):
        if parts := [(cycle, cells[n]) for n, (time, cycle) in cycles.items() if time == place]:
            ticks[place] = ticks_in_cycles(edges_of(own.cells), cells[place], parts, random)
        elif own.cells.steps:
            roundness = own.shape.roundness if own.shape else Roundness.even()
            ticks[place] = roundness.ticks(edges_of(own.cells), cells[place], random)
    return ticks


def _join(
    model: AdaptiveModel,
    codes: list[Array],
    cells: list[Array],
    ticks: dict[int, Ints],
    random: np.random.Generator,
) -> None:
    """Change the `ticks` of columns so that their differences are as the model has them."""
    each, loose = model.variables.each, []

    def present(*places: int) -> Mask:
        return np.all([cells[place] != each[place].cells.missing for place in places], axis=0)

    def add(own: Difference) -> None:
        rows, known = present(own.first, own.second), present(own.own)
        gaps, steps = ticks[own.own], steps_of(each[own.second].cells)
        if known.any():
            gaps = np.where(known, gaps, random.choice(gaps[known], len(gaps)))
            sums = (ticks[own.first] + gaps).clip(steps.ticks[0], steps.ticks[-1])
            ticks[own.second][rows] = sums[rows]

    for own in model.variables.differences:
        if own.is_tight:
            add(own)
        else:
            edges, levels = edges_of(each[own.own].cells), model.levels[own.own].of_cell
            loose.append((own, edges, levels, present(own.first, own.second)))
    if loose:
        shares = {clique: own / model.fit.total for clique, own in model.fit.fitted.items()}
        fit_differences(loose, codes, ticks, shares, model.fit.sizes, random)


def _follow_steps(model: AdaptiveModel, cells: list[Array], ticks: dict[int, Ints]) -> None:
    """Make a column that is a bracket of a range follow it exactly, also within a level."""
    each, layout, fit = model.variables.each, model.variables.layout, model.fit
    done: set[int] = set()
    for pair in (own for own in fit.fitted if len(own) == 2 and own[1] < len(layout.columns)):
        fine, coarse = sorted(pair, key=lambda place: -len(each[place].cells))
        if fine not in ticks or each[coarse].shape or layout.is_ruled(coarse) or coarse in done:
            continue
        table, variance = fit.fitted[pair].reshape(fit.sizes[pair[0]], -1), fit.measured(pair)[1]
        table = table if fine == pair[0] else table.T
        has_values = model.levels[fine].sums(each[fine].is_missing * 1) == 0
        if (order := order_of_steps(table[has_values], variance**0.5)) is None:
            continue
        done |= {fine, coarse}
        rows = np.flatnonzero(~each[fine].is_missing[cells[fine]])
        own = cells[coarse][rows]
        own = own[np.lexsort((own, np.argsort(order)[model.levels[coarse].of_cell[own]]))]
        cells[coarse][rows] = own[rankdata(ticks[fine][rows]).astype(np.int64) - 1]
        if coarse in ticks:
            ticks[coarse] = edges_of(each[coarse].cells)[cells[coarse]]
