"""The steward's comparison of a release, or of any microdata, with the records."""

import json
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from noisewall.assessment.evaluation.charts import HEIGHT, WIDTH, Map, Scatter
from noisewall.assessment.evaluation.coverage import coverage
from noisewall.assessment.evaluation.households import household_scores
from noisewall.assessment.evaluation.scores import Comparison
from noisewall.assessment.evaluation.synthetic import evaluate_synthetic, is_synthetic
from noisewall.assessment.truth import count_in_memory, count_microdata
from noisewall.compute.arrays import Histogram
from noisewall.compute.workers import Resources, Workers, workers
from noisewall.errors import InputError
from noisewall.io.pages import render
from noisewall.io.places import read_coordinates, read_facts
from noisewall.io.specs import SpecSource, load_spec
from noisewall.io.storage import refuse_to_overwrite, write_text
from noisewall.privacy.records.households import read_population
from noisewall.releases.estimation.methods import check_method, estimate_levels
from noisewall.releases.measurements.folder import check_finished, check_unpublished
from noisewall.releases.measurements.progress import resumable_job
from noisewall.releases.measurements.store import Measurements
from noisewall.releases.measuring.run import Run
from noisewall.releases.publishing.microdata import read_microdata
from noisewall.releases.publishing.tables import Place, places_of
from noisewall.releases.strategy.plan import BLOCK_BY_BLOCK
from noisewall.spec.households import Households
from noisewall.spec.loading import LoadedSpec
from noisewall.spec.model import BudgetSection

FORMAT_VERSION = 1

_WARNING = "CONFIDENTIAL: computed from the records without noise. Do not publish."


def evaluate(
    spec: SpecSource,
    release: str | Path,
    out: str | Path | None = None,
    *,
    data: Any = None,
    method: str | None = None,
    progress: bool = False,
) -> dict[str, Any]:
    """Score a release, synthetic data or a microdata file against the records, at no cost.

    The scores are confidential. They are returned, and written to the folder `out` as
    `evaluation.json` and `evaluation.html`. With `method`, a simulated release by that method
    and at the same budget is scored beside it.
    """
    if is_synthetic(Path(release)):
        if method is not None:
            raise InputError("--method: synthetic data has no baseline.\nLeave the option out.")
        return evaluate_synthetic(spec, Path(release), out, data)
    check_method(method, "--method")
    loaded, release = load_spec(spec), Path(release)
    if out is not None:
        check_unpublished(Path(out))
        refuse_to_overwrite(Path(out, "evaluation.json"))
    facts = read_facts(loaded)
    threads = Workers(Resources())
    truth, measurements = count_in_memory(facts, loaded.folder, data, threads), None
    if release.is_dir():
        measurements = Measurements.completed(release)
        check_finished(release)
    own_tables = measurements is not None and measurements.facts.has_shape_of(facts)
    if own_tables:
        released = read_microdata(release / "microdata.parquet", facts)
    else:
        released = count_microdata(
            facts, release / "microdata.parquet" if measurements else release, threads
        )
    comparison, places = Comparison(facts, truth, released), places_of(facts)

    def score(place: Place) -> dict[str, Any]:
        return comparison.errors(place) | {
            "bias_by_size": comparison.by_size(place),
            "bias_by_share": comparison.by_share(place),
            "coverage": coverage(release, facts, truth, place) if own_tables else None,
        }

    scores: dict[str, Any] = {"format": FORMAT_VERSION, "confidential": True, "warning": _WARNING}
    scores |= {"name": facts.spec.name, "records": int(truth.count.sum()), "baseline": None}
    with workers(progress) as pool:
        by_place = pool.map("Scoring", score, places)
        scores["levels"] = {
            place.name: found for place, found in zip(places, by_place, strict=True)
        }
        if method is not None:
            baseline = replace(
                comparison, released=_simulate(loaded, measurements, data, method, pool)
            )
            scores["baseline"] = {
                "method": method,
                "levels": {p.name: baseline.errors(p) for p in places},
            }
    if own_tables and (households := Households.of(facts)):
        population = read_population(households, loaded.folder, data)
        scores["households"] = household_scores(households, population, release, places)
    text = json.dumps(scores, indent=2)
    if out is not None:
        write_text(Path(out, "evaluation.html"), _page(scores, comparison, places, loaded))
        write_text(Path(out, "evaluation.json"), text + "\n")
    return json.loads(text)


def _simulate(
    loaded: LoadedSpec, like: Measurements | None, data: Any, method: str, pool: Workers
) -> Histogram:
    """A seeded release at the budget of `like`, in a folder that is removed again."""
    loaded = loaded.with_method(method)
    if method == BLOCK_BY_BLOCK:  # it gets the whole budget for the lowest level
        loaded = replace(loaded, spec=loaded.spec.model_copy(update={"budget": BudgetSection()}))
    if like is not None:
        loaded = replace(loaded, request=replace(loaded.request, budget=like.budget))
    with tempfile.TemporaryDirectory() as scratch:
        (out := Path(scratch, "out")).mkdir()
        run = Run(loaded.paid_by(Path(scratch, "unused"), seed=0), out, data, pool, method)
        *_, leaves = estimate_levels(run.measure(), method, resumable_job(run.release, pool))
        return leaves.counts.read()


def _page(
    scores: dict[str, Any], comparison: Comparison, places: list[Place], loaded: LoadedSpec
) -> str:
    geography = comparison.facts.geography
    totals = {place.name: comparison.totals(place) for place in places}
    areas = {place.name: totals[place.name] for place in places if place.depth is None}
    coordinates = read_coordinates(loaded, geography)
    return render(
        "noisewall.assessment.evaluation",
        "evaluation.html",
        scores=scores,
        lowest=geography.levels[-1],
        level_chart=Scatter.of({level: totals[level] for level in reversed(geography.levels)}),
        area_chart=Scatter.of(areas) if areas else None,
        map=coordinates and Map.of(*coordinates, *totals[geography.levels[-1]]),
        width=WIDTH,
        height=HEIGHT,
    )
