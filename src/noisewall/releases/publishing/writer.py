"""Writing a release. The statement comes last, so a release that has one is whole."""

import json
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import polars as pl

from noisewall.compute.job import Job
from noisewall.compute.pieces import keep_counts
from noisewall.compute.storage import Bundle
from noisewall.errors import counted
from noisewall.io.locations import Location, remove_folder
from noisewall.io.storage import whole_file, write_text, writing_to
from noisewall.privacy.guarantee import NOT_PRIVATE
from noisewall.releases.estimation.result import Estimate
from noisewall.releases.measurements.folder import STATEMENT
from noisewall.releases.measurements.marking import write_row_groups
from noisewall.releases.measurements.progress import forget_progress
from noisewall.releases.measurements.store import Measurements
from noisewall.releases.publishing.microdata import microdata_frames
from noisewall.releases.publishing.report import Margin, render_report
from noisewall.releases.publishing.statement import privacy_statement
from noisewall.releases.publishing.sums import Sums, published_areas
from noisewall.releases.publishing.tables import as_csv, coded, in_row_groups, table_frame

if TYPE_CHECKING:  # it loads SciPy, which other releases do without
    from noisewall.releases.publishing.households import HouseholdFiles

_log = logging.getLogger("noisewall")


class _TableFile(NamedTuple):
    place: str
    table: str


@dataclass(frozen=True)
class Publication:
    measurements: Measurements
    release: Location
    method: str
    estimate: Estimate
    error_model: Estimate | None  # None for a release without intervals
    csv: bool

    def write(self, job: Job, households: "HouseholdFiles | None" = None) -> None:
        facts, levels = self.measurements.facts, self.measurements.facts.geography.levels
        job, areas = self._begin(job.within("publishing")), published_areas(self.measurements)
        tables = [*map(facts.schema.marginal, facts.spec.tables.values())]
        leaves = self.estimate[-1].counts
        if households:
            people = households.estimate.population.people.histogram()
            leaves = keep_counts(
                job.array_store, f"{job.group}/people", leaves.pieces.tiles, people
            )
        sums = Sums.of(job, facts, tables, areas, leaves, self.error_model)
        # The largest files come first, so that the workers finish together.
        places = [*levels[::-1], *facts.spec.areas]
        files = [_TableFile(place, table) for place in places for table in facts.spec.tables]
        is_linked = bool(households and households.estimate.households.linked)
        tasks = [*files] if is_linked else [None, *files]
        written = job.each("files", "Writing", partial(self._write_file, sums), tasks)
        margins = {
            (file.place, file.table): Margin.of(*bundle["sums"])
            for file, bundle in zip(tasks, written, strict=True)
            if file and self.error_model is not None and bundle["sums"][0]
        }
        fallbacks = {
            name: level.fallbacks for name, level in zip(levels, self.estimate, strict=True)
        }
        broken = sums.units_outside_bounds
        outcome: dict[str, Any] = {
            "method": self.method,
            "fallback_families": fallbacks,
            "units_outside_bounds": broken,
            "intervals": self.error_model is not None,
        }
        if households:
            households.write_microdata()
            margins |= households.write_tables(job, self.error_model is not None, self.csv)
            outcome |= households.outcome
        statement = privacy_statement(self.measurements) | {"estimate": outcome}
        units = {level: facts.geography.size(depth) for depth, level in enumerate(levels)}
        units |= {area.name: area.count for area in areas}
        report = render_report(facts, statement, units, margins, sums.records)
        write_text(self.release / "report.html", report)
        forget_progress(self.release)
        write_text(self.release / STATEMENT, json.dumps(statement, indent=2) + "\n")
        if any(outcome.get("rules_broken", ())):
            _log.warning("The invariants leave no way to keep every rule: see privacy.json.")
        if any(fallbacks.values()):
            _log.warning(
                "%s could not be divided within the limits, and took the nearest solution. "
                "Invariants and sums hold; bounds are broken in %s.",
                counted(sum(fallbacks.values()), "unit"),
                counted(sum(broken), "unit"),
            )

    def _begin(self, job: Job) -> Job:
        """Keep the files of a run that was killed only if it had the same options."""
        options = f"{job.group}/{self.method}-{self.error_model is not None}-{self.csv}"
        if not job.array_store.has(options):
            job.array_store.clear(job.group)
            with writing_to(self.release):
                for folder in ("tables", "averages"):
                    remove_folder(self.release / folder)
            job.array_store.put(options, {"begun": np.ones(1)})
        if not self.measurements.private:
            write_text(self.release / "NOT-PRIVATE.txt", NOT_PRIVATE + "\n")
        return job

    def _write_file(self, sums: Sums, file: _TableFile | None) -> Bundle:
        """A table, or else the microdata. Returns its number of rows, and the sums of its counts
        and of the widths of its intervals."""
        private, totals = self.measurements.private, np.zeros(3)
        if file is None:
            frames = microdata_frames(sums.facts, sums.published)
            write_row_groups(self.release / "microdata.parquet", in_row_groups(frames), private)
            return {"sums": totals}

        def tallied(frame: pl.DataFrame) -> pl.DataFrame:
            if self.error_model is not None:
                widths = frame["high"] - frame["low"]
                totals[:] += np.array([frame.height, frame["count"].sum(), widths.sum()])
            return frame

        folder = self.release / "tables" / file.place
        groups = map(tallied, in_row_groups(_frames(sums, file)))
        write_row_groups(folder / f"{file.table}.parquet", groups, private)
        if self.csv:
            with whole_file(folder / f"{file.table}.csv") as text:
                for index, frame in enumerate(in_row_groups(_frames(sums, file))):
                    text.write(as_csv(frame, private, header=index == 0).encode())
        return {"sums": totals}


def _frames(sums: Sums, file: _TableFile) -> Iterator[pl.DataFrame]:
    spec, geography = sums.facts.spec, sums.facts.geography
    table = [*spec.tables].index(file.table)
    labels = [*map(coded, sums.facts.schema.labels(sums.tables[table]))]
    if file.place in spec.areas:
        names = geography.area_names(file.place)
        yield table_frame([names], labels, *sums.area_rows(table, spec.areas.index(file.place)))
        return
    depth = geography.levels.index(file.place)
    for units, rows in sums.level_rows(table, depth):
        yield table_frame(geography.coded_paths(depth, units), labels, *rows)
