"""The steward's comparison of a release, or of any microdata, with the records."""

import json
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from noisewall.assessment.evaluation.charts import error_against_size, error_map
from noisewall.assessment.evaluation.coverage import coverage
from noisewall.assessment.evaluation.households import household_scores
from noisewall.assessment.evaluation.scores import Comparison
from noisewall.assessment.evaluation.synthetic import is_synthetic, synthetic_scores
from noisewall.assessment.evaluation.verdict import count_name, verdict, verdict_sentences
from noisewall.assessment.figure_scores import figure_scores, score_cells
from noisewall.assessment.plain_noise import PlainNoise
from noisewall.assessment.tabulated import Tabulated, places_with_tables, published_at
from noisewall.assessment.truth import count_in_memory, count_kept, count_microdata, true_values
from noisewall.compute.arrays import Histogram
from noisewall.compute.workers import Workers, workers
from noisewall.errors import InputError
from noisewall.io.display import Summary
from noisewall.io.pages import render
from noisewall.io.places import read_coordinates, read_facts
from noisewall.io.specs import SpecSource, load_spec
from noisewall.io.storage import refuse_to_overwrite, write_json, write_text
from noisewall.privacy.budget import Budget
from noisewall.privacy.records.households import read_population
from noisewall.releases.estimation.methods import check_method, estimate_levels
from noisewall.releases.measurements.folder import check_finished, check_unpublished
from noisewall.releases.measurements.progress import resumable_job
from noisewall.releases.measurements.store import Measurements
from noisewall.releases.measuring.run import Run
from noisewall.releases.publishing import figures
from noisewall.releases.publishing.microdata import read_microdata
from noisewall.releases.publishing.tables import Place, places_of
from noisewall.releases.strategy.choice import BLOCK_BY_BLOCK, ON_CELLS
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
    holdout: Any = None,
) -> Summary:
    """Score a release, synthetic data or any microdata against the records.

    It costs no budget, so the scores are CONFIDENTIAL.

    Args:
        spec: The path of the records' spec, or a dict with the same content.
        release: The folder of a release or of synthetic data, or a file of microdata.
        out: A folder for `evaluation.json` and `evaluation.html`, outside any release.
        data: The records, as a table or a path, in place of the spec's.
        method: An estimator whose simulated release at the same budget is scored as a baseline.
            Synthetic data has none.
        progress: Whether to show progress bars.
        holdout: For synthetic data, records that were set aside at random and not used to make it,
            as a table or a path. With these, a file of microdata is scored as synthetic data.

    Returns:
        A dict. Its `verdict` judges the release by the spec's targets, plain noise and the coverage
        of its intervals, and names the worst counts. Its `levels` has each level's and area's
        `accuracy`, errors by table, bias and interval `coverage`. These are of the counts of
        records, and `figures` scores any amounts, weighted counts, rates and shares. `baseline` and
        `households` follow where they apply. For synthetic data it has `marginals`, `propensity`,
        `intervals`, `prediction` and `disclosure` instead.

    Raises:
        InputError: The spec, the records or the release is wrong or unfinished, or `out` already
            has an evaluation or lies inside a release.
        StorageError: `out` cannot be written.

    Example:
        >>> import noisewall
        >>> import polars as pl
        >>> spec = {
        ...     "name": "staff",
        ...     "attributes": {"job": ["farm", "shop"], "age": ["young", "old"]},
        ...     "tables": {"jobs": ["job"]},
        ...     "privacy": {"rho": 0.5},
        ... }
        >>> people = pl.DataFrame({"job": ["farm", "shop"] * 50, "age": ["young"] * 100})
        >>> people.with_columns(job=pl.lit("farm")).write_csv("farmers.csv")
        >>> noisewall.evaluate(spec, "farmers.csv", data=people)["levels"]["all"]["accuracy"]
        0.5
    """
    release = Path(release)
    synthetic = is_synthetic(release) or holdout is not None
    if synthetic and release.is_dir() and not is_synthetic(release):
        raise InputError(
            f"--holdout: {release} holds no synthetic data.\nName a folder that `noisewall synth` "
            "wrote or a file of microdata, or leave the option out."
        )
    if synthetic and method is not None:
        raise InputError("--method: synthetic data has no baseline.\nLeave the option out.")
    check_method(method, "--method")
    if out is not None:
        check_unpublished(Path(out))
        refuse_to_overwrite(Path(out, "evaluation.json"))
    scores = {"format": FORMAT_VERSION, "confidential": True, "warning": _WARNING}
    if synthetic:
        scores |= synthetic_scores(spec, release, data, holdout)
        page = partial(render, "noisewall.assessment.evaluation", "synthetic.html")
    else:
        found, page = _release_scores(load_spec(spec), release, data, method, progress)
        scores |= found
    if out is not None:
        write_text(Path(out, "evaluation.html"), page(scores=scores))
        write_json(Path(out, "evaluation.json"), scores)
    table = "marginals" if synthetic else "levels"
    return Summary(json.loads(json.dumps(scores)), "Evaluation", table)


def _release_scores(
    loaded: LoadedSpec, release: Path, data: Any, method: str | None, progress: bool
) -> tuple[dict[str, Any], partial[str]]:
    """Return the scores of a release or a microdata file, and the function that makes its page."""
    facts, measurements = read_facts(loaded), None
    if method in ON_CELLS and facts.schema.is_wide:
        raise InputError(
            f'--method: "{method}" needs the histogram of all attributes, which has '
            f"{facts.schema.combinations:,} cells.\nLeave the option out: plain noise is always "
            "scored."
        )
    if release.is_dir():
        measurements = Measurements.completed(release)
        check_finished(release)
    own_tables = measurements is not None and measurements.facts.has_shape_of(facts)
    has_figures = own_tables and any(
        figures.has_figures(facts.spec, name) for name in facts.spec.tables
    )
    if (
        has_figures
        and measurements
        and measurements.facts.spec.table_sections.keys() != facts.spec.tables.keys()
    ):
        raise InputError(f"{release} has other tables than the spec.\nUse the release's spec.")
    valued = true_values(facts, loaded.folder, data) if has_figures else None
    if households := own_tables and Households.of(facts):
        population = read_population(households, loaded.folder, data)
        truth = population.people.histogram()
    else:
        truth = valued.people if valued else count_in_memory(facts, loaded.folder, data)
    path = release / "microdata.parquet" if measurements else release
    released = read_microdata(path, facts) if own_tables else count_microdata(facts, path)
    comparison = Comparison(facts, Tabulated(truth), Tabulated(released))
    places = places_with_tables(facts)
    plain = PlainNoise(facts, measurements.plan.budget if measurements else _budget(loaded))
    is_cut = facts.spec.data.max_rows and not households
    kept = Tabulated(count_kept(facts, loaded.folder, data)) if is_cut else None

    def score(place: Place) -> dict[str, Any]:
        found = comparison.errors(place)
        for name, table in published_at(facts, place).items():
            true, counts = comparison.truth.table(place, table), place.units * len(table)
            own = kept.table(place, table) if kept else None
            found["tables"][name]["plain_mae"] = plain.mae(true, counts, own)
        return found | {
            "bias_by_size": comparison.by_size(place),
            "bias_by_share": comparison.by_share(place),
            "coverage": coverage(release, facts, comparison.truth, place)
            if own_tables and not facts.spec.weights
            else None,
        }

    others = figure_scores(release, measurements, valued) if valued and measurements else []
    with workers(progress) as pool:
        by_place = zip(places, pool.map("Scoring", score, places), strict=True)
        levels = {place.name: found for place, found in by_place}
        scores: dict[str, Any] = {
            "verdict": verdict(comparison, levels, others),
            "name": facts.spec.name,
        }
        scores |= {"records": int(truth.count.sum()), "baseline": None, "levels": levels}
        if method is not None:
            simulated = Tabulated(_simulate(loaded, measurements, data, method, pool))
            rival = replace(comparison, released=simulated)
            levels = {place.name: rival.errors(place) for place in places}
            scores["baseline"] = {"method": method, "levels": levels}
    if valued:
        scores["figures"] = others
    if households:
        scores["households"] = household_scores(households, population, release, places_of(facts))
    return scores, partial(_page, comparison, places, loaded)


def _budget(loaded: LoadedSpec) -> Budget:
    """Return the spec's budget, with the most records that its unit of privacy has."""
    spec = loaded.spec
    members = spec.households.max_size if spec.households else None
    records = members if spec.protected_unit == "household" else spec.data.max_rows
    return replace(loaded.request.budget, records=records or 1)


def _simulate(
    loaded: LoadedSpec, like: Measurements | None, data: Any, method: str, pool: Workers
) -> Histogram:
    """Return the counts of a seeded release at the budget of `like`, which is then thrown away."""
    loaded = loaded.with_method(method)
    if method == BLOCK_BY_BLOCK:  # It spends the whole budget on the lowest level.
        loaded = replace(loaded, spec=loaded.spec.model_copy(update={"budget": BudgetSection()}))
    if like is not None:
        loaded = replace(loaded, request=replace(loaded.request, budget=like.budget))
    with tempfile.TemporaryDirectory() as scratch:
        (out := Path(scratch, "out")).mkdir()
        seeded = loaded.paid_by(Path(scratch, "unused"), seed=0)
        run = Run(seeded, out, data, pool, method, warns=False)
        *_, leaves = estimate_levels(run.measure(), method, resumable_job(run.release, pool))
        return leaves.counts.read()


def _page(
    comparison: Comparison, places: list[Place], loaded: LoadedSpec, scores: dict[str, Any]
) -> str:
    geography = comparison.facts.geography
    levels = {p.name: comparison.totals(p) for p in reversed(places) if p.depth is not None}
    areas = {p.name: comparison.totals(p) for p in places if p.depth is None}
    groups = {"The totals of units": levels, "The totals of districts and other areas": areas}
    lowest = next(iter(levels))
    coordinates = read_coordinates(loaded, geography) if lowest == geography.levels[-1] else None
    return render(
        "noisewall.assessment.evaluation",
        "evaluation.html",
        scores=scores,
        sentences=verdict_sentences(scores["verdict"]),
        count_name=count_name,
        score_cells=score_cells,
        lowest=lowest,
        scatter_plots={name: error_against_size(name, own) for name, own in groups.items() if own},
        map=coordinates and error_map(*coordinates, *levels[lowest]),
    )
