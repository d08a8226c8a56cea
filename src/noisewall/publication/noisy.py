"""A differentially private release, opened for reading."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from noisewall.accounting.words import budget_text, size_sentences, trust_sentences
from noisewall.compute.arrays import Floats
from noisewall.errors import InputError
from noisewall.io.locations import Location
from noisewall.io.storage import stored_json
from noisewall.publication.folder import Publication
from noisewall.publication.layout import PublishedTable
from noisewall.releases.measurements.catalogue import load_catalogue
from noisewall.releases.measurements.folder import STATEMENT, STATEMENT_VERSION, check_finished
from noisewall.releases.measurements.store import Measurements
from noisewall.spec.publication import PublicationSection
from noisewall.spec.questions import PEOPLE

LAYOUT = 2  # From this one on, a folder has checksums and `zeros/`.


@dataclass(frozen=True)
class NoisyPublication(Publication):
    measurements: Measurements
    statement: dict[str, Any]
    interval_name = "90% interval"

    @classmethod
    def open(cls, folder: Location) -> "NoisyPublication":
        """Open a release of any version."""
        measurements = Measurements.completed(folder)
        statement, catalogue = read_statement(folder), load_catalogue(measurements.folder)
        return cls(folder, measurements.facts, catalogue, measurements, statement)

    def __post_init__(self) -> None:
        check_withholding(self.catalogue.section, self.statement["estimate"]["intervals"])

    @property
    def private(self) -> bool:
        return self.measurements.private

    @property
    def has_coordinates(self) -> bool:
        return self.measurements.has_coordinates

    def coordinates(self) -> Floats | None:
        return self.measurements.read_coordinates()

    def privacy_notes(self) -> Iterator[str]:
        unit, budget = self.statement.get("protected_unit", "record"), budget_text(self.statement)
        yield "Random noise was added to protect the records, so the figures are estimates."
        yield f"The guarantee is differential privacy for one {unit}, at {budget}."
        yield from size_sentences(self.statement)
        yield from trust_sentences(self.statement)
        yield "The release's report.html says what that covers and what it leaves out."

    @property
    def margin_note(self) -> str:
        return (
            "The interval from low to high holds the true figure about nine times in ten. The "
            "margin is the distance to its farther end. Both allow for the noise alone. Margins do "
            "not add up, so take a total from its own table."
        )

    def _interval_of_zero(self, table: PublishedTable, place: str) -> dict[str, float]:
        weights = self.facts.spec.weights
        is_listed = self.statement.get("layout", 1) >= LAYOUT and table.table.part == PEOPLE
        if is_listed and self.statement["estimate"]["intervals"]:
            return {"low": 0, "high": weights.cap if weights else 1}
        return {}


def read_statement(folder: Location) -> dict[str, Any]:
    check_finished(folder)
    with stored_json(folder / STATEMENT, STATEMENT_VERSION, "Restore it from a copy.") as statement:
        if statement.get("layout", 1) > LAYOUT:
            raise InputError(
                f"{folder} was made by a later noisewall.\nUpgrade noisewall to read it."
            )
        if not {"method", "intervals"} <= {*statement["estimate"]}:
            raise LookupError
        return dict(statement)


def check_withholding(section: PublicationSection, intervals: bool) -> None:
    if section.withholds and not intervals:
        raise InputError(
            "[publication] reliability: withhold needs intervals, to tell what is unreliable.\n"
            "Remove it, or estimate with intervals."
        )
