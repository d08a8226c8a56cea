"""Writing a release. The statement comes last, so a release that has one is whole."""

import json
import logging
import shutil
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from noisewall.errors import counted
from noisewall.estimation.result import Estimate
from noisewall.measurements.folder import STATEMENT
from noisewall.measurements.marking import NOT_PRIVATE, write_parquet
from noisewall.measurements.store import Measurements
from noisewall.progress import Workers
from noisewall.publishing.microdata import write_microdata
from noisewall.publishing.report import Margin, render_report
from noisewall.publishing.statement import privacy_statement
from noisewall.publishing.tables import Place, Tabulator, as_csv, places_of
from noisewall.storage import write_text, writing_to

_log = logging.getLogger("noisewall")


@dataclass(frozen=True)
class Publication:
    measurements: Measurements
    method: str
    estimate: Estimate
    error_model: Estimate | None  # None for a release without intervals
    csv: bool

    def write(self, release: Path, workers: Workers) -> None:
        facts, private = self.measurements.facts, self.measurements.private
        leaves, tables = self.estimate.leaves, release / "tables"
        if tables.exists():  # from a run that was killed, perhaps with other options
            with writing_to(tables):
                shutil.rmtree(tables)
        if not private:
            write_text(release / "NOT-PRIVATE.txt", NOT_PRIVATE + "\n")
        places = places_of(facts, self.measurements.plan)
        write_microdata(release / "microdata.parquet", facts, leaves, private)
        write_table = partial(self._write_table, tables, places=places)
        margins = workers.map("Writing tables", write_table, list(facts.spec.tables))

        statement = privacy_statement(self.measurements, self.estimate, self.method)
        statement["estimate"]["intervals"] = self.error_model is not None
        by_table = dict(zip(facts.spec.tables, margins, strict=True))
        report = render_report(facts, statement, places, by_table, int(leaves.count.sum()))
        write_text(release / "report.html", report)
        write_text(release / STATEMENT, json.dumps(statement, indent=2) + "\n")
        if fallbacks := sum(self.estimate.fallbacks.values()):
            _log.warning(
                "%s could not be divided within the limits, and took the nearest solution. "
                "Invariants and sums hold; bounds are broken in %s.",
                counted(fallbacks, "unit"),
                counted(sum(statement["estimate"]["units_outside_bounds"]), "unit"),
            )

    def _write_table(self, folder: Path, name: str, places: list[Place]) -> dict[str, Margin]:
        facts, private = self.measurements.facts, self.measurements.private
        table = facts.schema.marginal(facts.spec.tables[name])
        tabulator, margins = Tabulator(facts, table, self.estimate.leaves, self.error_model), {}
        for place in places:
            frame = tabulator.frame(place, *tabulator.rows(place))
            write_parquet(folder / place.name / f"{name}.parquet", frame, private)
            if self.csv:
                write_text(folder / place.name / f"{name}.csv", as_csv(frame, private))
            if self.error_model is not None and frame.height:
                margins[place.name] = Margin.of(frame)
        return margins
