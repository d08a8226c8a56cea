"""The errors of a release's household tables, and of its sizes by earth mover's distance."""

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from noisewall.assessment.evaluation.coverage import TRUE, beside_truth, interval_scores
from noisewall.compute.arrays import Histogram, Ints
from noisewall.errors import InputError
from noisewall.releases.publishing.households import HouseholdTables
from noisewall.releases.publishing.microdata import leaves_of
from noisewall.releases.publishing.tables import Place, tables_of
from noisewall.spec.household_rules import SIZE
from noisewall.spec.households import Households
from noisewall.spec.population import Population
from noisewall.spec.questions import PEOPLE


def household_scores(
    households: Households, truth: Population, release: Path, places: list[Place]
) -> dict[str, Any]:
    """Return the errors of the household tables and sizes, by level and area."""
    scores: dict[str, Any] = {place.name: {"tables": {}} for place in places}
    sources = {part: HouseholdTables(households, truth, part) for part in households.parts}
    for table in tables_of(households.people.spec):
        for place in places if table.part != PEOPLE else ():
            path = release / f"{table.path(place.name)}.parquet"
            true = sources[table.part].frame(table, place)
            scores[place.name]["tables"][table.name] = _errors(path, true, place)
    path = release / "households.parquet"
    try:
        homes = pl.read_parquet(path.read_bytes())
        leaves = leaves_of(homes, households.people.geography, path)
    except (OSError, pl.exceptions.PolarsError) as error:
        raise InputError(
            f"the households of {release} do not fit the spec: {error}.\nUse the release's spec."
        ) from None
    if not households.linked:
        return scores
    for place in places:
        distance = earth_movers_distance(
            (place.unit_of_leaf[truth.homes.leaf], truth.homes.size),
            (place.unit_of_leaf[leaves], homes[SIZE].to_numpy()),
        )
        scores[place.name]["size_distance"] = distance / max(place.units, 1)
    return scores


def earth_movers_distance(one: tuple[Ints, Ints], other: tuple[Ints, Ints]) -> int:
    """Return how many people must be added or removed to turn one list of sizes into the other.

    Each list has the unit and the size of every household, and the result is summed over units.
    """
    ranked = []
    for sign, (units, sizes) in ((1, one), (-1, other)):
        order = np.lexsort((-sizes, units))
        order = order[units[order] >= 0]
        places = np.arange(len(order)) - np.searchsorted(units[order], units[order])
        ranked.append((units[order], places, sign * sizes[order]))
    return int(np.abs(Histogram.merge(ranked).count).sum())


def _errors(path: Path, true: pl.DataFrame, place: Place) -> dict[str, Any]:
    """Return one table's error, and the coverage and width of its intervals if it has any."""
    both, figure = beside_truth(path, true), true.columns[-1]
    if figure == "average":  # A unit without households has no average.
        both = both.drop_nulls([figure, TRUE])
    errors = (both[figure].fill_null(0) - both[TRUE].fill_null(0)).abs()
    name, count = ("mae", len(errors)) if figure == "average" else ("l1_per_unit", place.units)
    found: dict[str, Any] = {name: float(errors.sum()) / max(count, 1)}
    if "low" in both.columns and (shown := both.drop_nulls(figure)).height:
        found |= interval_scores(shown)
    return found
