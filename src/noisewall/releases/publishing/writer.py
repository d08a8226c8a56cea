"""Writing a release. The statement comes last, so a release that has one is whole."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import cast

import numpy as np
import polars as pl

from noisewall.accounting.words import size_sentences
from noisewall.compute.job import Job
from noisewall.compute.storage import Bundle
from noisewall.errors import counted, log
from noisewall.io.locations import Location, remove_folder
from noisewall.io.pages import render
from noisewall.io.storage import write_json, write_text, writing_to
from noisewall.io.writing import write_table
from noisewall.privacy.guarantee import NOT_PRIVATE
from noisewall.releases.estimation.amounts.estimate import Valued, estimate_amounts
from noisewall.releases.estimation.result import PartEstimate, ReleaseEstimate
from noisewall.releases.measurements.folder import STATEMENT
from noisewall.releases.measurements.progress import forget_progress
from noisewall.releases.publishing.figures import Figures, has_figures
from noisewall.releases.publishing.households import HouseholdTables, measured_by
from noisewall.releases.publishing.marginal_sums import MarginalSums, sums_of
from noisewall.releases.publishing.microdata import housed_microdata, microdata_frames
from noisewall.releases.publishing.relations import Relations
from noisewall.releases.publishing.statement import privacy_statement
from noisewall.releases.publishing.sums import Sums
from noisewall.releases.publishing.tables import (
    Table,
    in_row_groups,
    in_slices,
    labels_of,
    places_of,
    tables_of,
)
from noisewall.releases.strategy.fitness import outcome_warning, unsure_records
from noisewall.spec.figure_rules import strata_of
from noisewall.spec.questions import PEOPLE


def publish(estimate: ReleaseEstimate, release: Location, csv: bool, job: Job) -> None:
    """Write the microdata and the tables of every part, then the report and the statement."""
    measurements, job = estimate.parts[PEOPLE].measurements, job.within("publishing")
    facts, writer = measurements.facts, _Writer(release, measurements.private, csv)
    geography, tables = facts.geography, tables_of(facts.spec)
    writer.begin(job, f"{estimate.method}-{estimate.intervals}-{csv}")
    sums, written = _write_tables(estimate, tables, writer, job)
    for name, frame in housed_microdata(*estimate.housing).items() if estimate.housing else ():
        write_table(release / f"{name}.parquet", in_slices(frame), writer.private)
    if (labels := labels_of(facts.spec)).height:
        for suffix in ["parquet"] + ["csv"] * csv:
            write_table(release / f"labels.{suffix}", labels, writer.private)

    broken = sums.units_outside_bounds
    relations = Relations.of(facts, measurements.plan, estimate.method)
    outcome = {
        "method": estimate.method,
        "fallback_families": dict(zip(geography.levels, estimate.fallbacks, strict=True)),
        "units_outside_bounds": broken,
        "intervals": estimate.intervals,
        "relations": relations.as_json(),
    }
    statement = privacy_statement(measurements) | {"estimate": outcome | estimate.changes}
    units = {level: geography.size(depth) for depth, level in enumerate(geography.levels)}
    report = render(
        "noisewall.releases.publishing",
        "report.html",
        privacy=statement,
        tables={table.name: (table.kind, table.dimensions) for table in tables},
        down_to={name: geography.levels[facts.deepest(name)] for name in facts.spec.tables},
        gaps=relations.gaps,
        sections=facts.spec.table_sections,
        size_sentences=[*size_sentences(statement)],
        units=units | {area: len(geography.area_names(area)) for area in facts.spec.areas},
        margins={key: {n: float(v) for n, v in own.items()} for key, own in written.items()},
        records=sums.records,
        lowest=geography.levels[-1],
    )
    write_text(release / "report.html", report)
    forget_progress(release)
    write_json(release / STATEMENT, statement)
    unsure = {key: float(own["unsure"]) for key, own in written.items() if "unsure" in own}
    if warning := outcome_warning(facts, measurements.plan, unsure):
        log.warning("%s", warning)
    if any(estimate.changes.get("rules_broken", ())):
        log.warning("The invariants leave no way to keep every rule: see privacy.json.")
    if any(estimate.fallbacks):
        log.warning(
            "%s could not be divided within the limits, and took the nearest solution. "
            "Invariants and sums hold; bounds are broken in %s.",
            counted(sum(estimate.fallbacks), "unit"),
            counted(sum(broken), "unit"),
        )


def _write_tables(
    estimate: ReleaseEstimate, tables: list[Table], writer: "_Writer", job: Job
) -> tuple[Sums | MarginalSums, dict[tuple[str, str], Bundle]]:
    """Return the people's sums, and the margin of each file by its place and table."""
    sums, margins = {}, dict[tuple[str, str], Bundle]()
    for name, part in estimate.parts.items():
        facts, own = part.measurements.facts, [table for table in tables if table.part == name]
        needed = dict.fromkeys(tuple(by) for t in own for by in (t.dimensions, measured_by(t)))
        needed |= dict.fromkeys(
            tuple(strata_of(t)) for t in facts.spec.table_sections.values() if t.per
        )
        part = part if estimate.intervals else replace(part, model=None)
        sums[name] = sums_of(job.within(name), part, [*map(facts.schema.marginal, needed)])
        if name == PEOPLE or estimate.housing is None:
            # The largest files come first, so that the workers finish together.
            places = [*enumerate(facts.geography.levels)][::-1] + [
                (None, a) for a in facts.spec.areas
            ]
            files = [
                (place, table)
                for (depth, place), table in product(places, own)
                if name != PEOPLE or table.name in facts.tables_at(depth)
            ]
            rich = [
                file for file in files if name == PEOPLE and has_figures(facts.spec, file[1].name)
            ]
            files = [file for file in files if file not in rich]
            margins |= _write_figures(part, sums[name], rich, writer, job) if rich else {}
            is_linked = estimate.housing and estimate.housing[0].linked
            tasks = [*files] if is_linked or part.measurements.amounts else [None, *files]
            written = job.each("files", "Writing", partial(writer.from_sums, sums[name]), tasks)
            by_file = zip(tasks, written, strict=True)
            margins |= {(file[0], file[1].name): margin for file, margin in by_file if file}
        else:  # the population is held by this process alone
            known = cast(Sums, sums[name]) if estimate.intervals else None
            source = HouseholdTables(*estimate.housing, name, known)
            for place, table in product(places_of(facts), own):
                frames = partial(in_slices, source.frame(table, place))
                margins[place.name, table.name] = writer.table(table, place.name, frames)
    return sums[PEOPLE], margins


def _write_figures(
    part: PartEstimate,
    sums: Sums | MarginalSums,
    files: list[tuple[str, Table]],
    writer: "_Writer",
    job: Job,
) -> dict[tuple[str, str], Bundle]:
    """Write the tables that have more than counts, and the microdata if it has amounts.

    The values of all records are held by this process alone.
    """
    facts, cores = part.measurements.facts, job.workers.resources.cores
    valued, models = estimate_amounts(part.measurements, part.counts.read(), cores)
    figures = Figures(part.measurements, sums, valued, models)
    places = {place.name: place for place in places_of(facts)}

    def write(file: tuple[str, Table]) -> Bundle:
        place, table = file
        counts = pl.concat(sums.frames(facts.schema.marginal(table.dimensions), place))
        whole = figures.added_to(counts, table.name, places[place])
        return writer.table(table, place, partial(in_slices, whole))

    with ThreadPoolExecutor(cores) as pool:
        microdata = pool.submit(writer.microdata, sums, valued) if valued.amounts else None
        written = [*job.workers.track("Writing", pool.map(write, files), len(files))]
        if microdata:
            microdata.result()
    return {(place, table.name): own for (place, table), own in zip(files, written, strict=True)}


@dataclass(frozen=True)
class _Writer:
    release: Location
    private: bool
    csv: bool

    def begin(self, job: Job, options: str) -> None:
        """Keep the files of a run that was killed only if it had the same options."""
        if not job.array_store.has(mark := f"{job.group}/{options}"):
            job.array_store.clear(job.group)
            with writing_to(self.release):
                for folder in ("tables", "averages"):
                    remove_folder(self.release / folder)
            job.array_store.put(mark, {"begun": np.ones(1)})
        if not self.private:
            write_text(self.release / "NOT-PRIVATE.txt", NOT_PRIVATE + "\n")

    def microdata(self, sums: Sums | MarginalSums, valued: Valued | None) -> None:
        frames = in_row_groups(microdata_frames(sums.facts, sums.published, valued))
        write_table(self.release / "microdata.parquet", frames, self.private)

    def from_sums(self, sums: Sums | MarginalSums, file: tuple[str, Table] | None) -> Bundle:
        """Write a table at a level or in a column of areas. None stands for the microdata."""
        if file is None:
            self.microdata(sums, None)
            return {}
        place, table = file
        marginal = sums.facts.schema.marginal(table.dimensions)
        return self.table(table, place, lambda: in_row_groups(sums.frames(marginal, place)))

    def table(
        self, table: Table, place: str, groups: Callable[[], Iterable[pl.DataFrame]]
    ) -> Bundle:
        """Write a table. If it has intervals, return their mean half-width and its mean figure.

        The result also has the share of its records whose counts are unsure.
        """
        path, totals = table.path(place), np.zeros(4)

        def tallied(frame: pl.DataFrame) -> pl.DataFrame:
            if "low" in frame.columns:
                widths = frame["high"] - frame["low"]
                unsure = unsure_records(frame) if table.figure == "count" else 0
                totals[:] += np.array(
                    [frame.height, frame[table.figure].sum(), widths.sum(), unsure]
                )
            return frame

        write_table(self.release / f"{path}.parquet", map(tallied, groups()), self.private)
        if self.csv:
            write_table(self.release / f"{path}.csv", groups(), self.private)
        rows, figures, widths, unsure = map(np.array, totals)
        if not rows:
            return {}
        margin = {"half_width": widths / rows / 2, "count": figures / rows}
        return margin | {"unsure": unsure / np.maximum(figures, 1)}
