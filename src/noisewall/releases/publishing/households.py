"""Writing what a release with households has besides the tables of people."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from noisewall.compute.arrays import Ints
from noisewall.compute.job import Job
from noisewall.io.locations import Location
from noisewall.io.storage import write_text
from noisewall.releases.estimation.households.estimate import HouseholdEstimate
from noisewall.releases.measurements.marking import write_row_groups
from noisewall.releases.publishing.household_intervals import Intervals
from noisewall.releases.publishing.household_tables import AVERAGE, household_tables
from noisewall.releases.publishing.report import Margin
from noisewall.releases.publishing.tables import ROWS_AT_ONCE, as_csv, places_of
from noisewall.spec.facts import Facts
from noisewall.spec.household_rules import KEY, SIZE


@dataclass(frozen=True)
class HouseholdFiles:
    estimate: HouseholdEstimate
    release: Location
    private: bool

    @property
    def outcome(self) -> dict[str, Any]:
        """For the privacy statement."""
        estimate = self.estimate
        return {"people_changed": estimate.people_changed, "rules_broken": estimate.rules_broken}

    def write_microdata(self) -> None:
        """The households, and the people too if they are linked."""
        households, population = self.estimate.households, self.estimate.population
        homes, people = population.homes, population.people
        keys = pl.Series(KEY, np.arange(len(homes.leaf)) + 1)
        frame = pl.DataFrame([keys, *_labelled(households.own, homes.leaf, homes.cell)])
        if not households.linked:
            self._write("households.parquet", frame)
            return
        self._write("households.parquet", frame.with_columns(pl.Series(SIZE, homes.size)))
        frame = _labelled(households.people, people.leaf, people.cell)
        frame = frame.with_columns(pl.Series(KEY, people.home + 1).replace(0, None))
        self._write("microdata.parquet", frame.sort(frame.columns))

    def write_tables(self, job: Job, intervals: bool, csv: bool) -> dict[tuple[str, str], Margin]:
        estimate, margins = self.estimate, {}
        places = places_of(estimate.households.people)
        for part, model in estimate.models.items():
            tables = [t for t in household_tables(estimate.households) if t.part == part]
            known = tables and intervals and Intervals.of(estimate, model, tables, job.within(part))
            for table in tables:
                by_place = table.tally(estimate.households, estimate.population, places)
                for place, tallied in zip(places, by_place, strict=True):
                    frame = table.frame(place, tallied)
                    if isinstance(known, Intervals):
                        frame = frame.with_columns(**known.ends(table, place, tallied))
                    if known and frame.height:
                        figures = frame[AVERAGE if table.counts == AVERAGE else "count"].sum()
                        widths = (frame["high"] - frame["low"]).sum()
                        margins[place.name, table.name] = Margin.of(
                            frame.height, float(figures), float(widths)
                        )
                    name = f"{table.folder}/{place.name}/{table.name}"
                    self._write(f"{name}.parquet", frame)
                    if csv:
                        write_text(self.release / f"{name}.csv", as_csv(frame, self.private))
        return margins

    def _write(self, name: str, frame: pl.DataFrame) -> None:
        groups = frame.iter_slices(ROWS_AT_ONCE) if frame.height else [frame]
        write_row_groups(self.release / name, groups, self.private)


def _labelled(facts: Facts, leaves: Ints, cells: Ints) -> pl.DataFrame:
    labels = facts.schema.labels(facts.schema.marginal(facts.schema.names))
    paths = facts.geography.coded_paths(facts.geography.lowest)
    return pl.DataFrame([*(p.gather(leaves) for p in paths), *(a.gather(cells) for a in labels)])
