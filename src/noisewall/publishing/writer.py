"""Writing a release. The statement comes last, so a release that has one is whole."""

import json
import logging
import shutil
from pathlib import Path

from noisewall.errors import counted
from noisewall.estimation.result import Estimate
from noisewall.measurements.folder import STATEMENT
from noisewall.measurements.marking import NOT_PRIVATE
from noisewall.measurements.store import Measurements
from noisewall.progress import Workers
from noisewall.publishing.microdata import write_microdata
from noisewall.publishing.report import render_report
from noisewall.publishing.statement import privacy_statement
from noisewall.publishing.tables import write_tables
from noisewall.storage import write_text, writing_to

_log = logging.getLogger("noisewall")


def publish(
    release: Path,
    measurements: Measurements,
    estimate: Estimate,
    method: str,
    csv: bool,
    workers: Workers,
) -> None:
    facts, private, leaves = measurements.facts, measurements.private, estimate.leaves
    tables = release / "tables"
    if tables.exists():  # from a run that was killed, perhaps with other options
        with writing_to(tables):
            shutil.rmtree(tables)
    if not private:
        write_text(release / "NOT-PRIVATE.txt", NOT_PRIVATE + "\n")
    jobs = [
        lambda: write_tables(tables, facts, leaves, private, csv),
        lambda: write_microdata(release / "microdata.parquet", facts, leaves, private),
    ]
    workers.map("Writing", lambda job: job(), jobs)

    statement = privacy_statement(measurements, estimate, method)
    write_text(release / "report.html", render_report(facts, statement, int(leaves.count.sum())))
    write_text(release / STATEMENT, json.dumps(statement, indent=2) + "\n")
    if fallbacks := sum(estimate.fallbacks.values()):
        _log.warning(
            "%s could not be divided within the limits, and took the nearest solution. "
            "Invariants and sums hold; bounds are broken in %s.",
            counted(fallbacks, "unit"),
            counted(sum(statement["estimate"]["units_outside_bounds"]), "unit"),
        )
