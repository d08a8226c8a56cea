"""The page `report.html`: the site's front, and the account of its privacy and accuracy."""

from typing import Any

from noisewall.accounting.words import size_sentences, trust_sentences
from noisewall.compute.workers import Workers
from noisewall.io.locations import Location, remove_folder
from noisewall.io.pages import render
from noisewall.io.storage import write_text, writing_to
from noisewall.publication.classical.folder import ClassicalPublication
from noisewall.publication.classical.protection import NOTICE
from noisewall.publication.folder import Publication
from noisewall.publication.noisy import NoisyPublication
from noisewall.publication.site.data import FOLDER, write_site
from noisewall.publication.stored import rows_in
from noisewall.releases.publishing.margins import Margins
from noisewall.releases.publishing.relations import Relations
from noisewall.releases.publishing.statement import privacy_statement

REPORT, _INDEX = "report.html", "index.html"


def write_report(
    publication: NoisyPublication, out: Location, margins: Margins, workers: Workers | None
) -> None:
    """Write a private release's page into `out`. With `workers` to make it, it has the site."""
    facts, measurements = publication.facts, publication.measurements
    outcome: dict[str, Any] = publication.statement["estimate"]
    relations = Relations.of(facts, measurements.plan, outcome["method"])
    # Older statements lack keys, so this one is made afresh from the measurements.
    statement = privacy_statement(measurements)
    statement["estimate"] = outcome | {"relations": relations.as_json()}
    _write_page(
        publication,
        out,
        workers,
        about="about.html",
        lead="Random noise was added to protect privacy, so the figures are estimates.",
        warning=statement.get("warning"),
        privacy=statement,
        gaps=relations.gaps,
        sections=facts.spec.table_sections,
        size_sentences=[*size_sentences(statement), *trust_sentences(statement)],
        units={place: facts.geography.count(place) for place in publication.places},
        margins={key: {n: float(v) for n, v in own.items()} for key, own in margins.items()},
        records=rows_in(publication.folder / "microdata.parquet"),
        levels=facts.geography.levels,
    )


def write_classical_report(
    publication: ClassicalPublication, out: Location, workers: Workers | None
) -> None:
    """Write the page of a classically protected folder, in the same way."""
    own = {"protection": publication.protection, "lead": publication.protection.lead}
    _write_page(
        publication, out, workers, about="classical.html", warning=None, notice=NOTICE, **own
    )


def _write_page(
    publication: Publication, out: Location, workers: Workers | None, **content: Any
) -> None:
    section = publication.catalogue.section
    with writing_to(out):  # A run that was killed may have had other options.
        remove_folder(out / FOLDER)
        (out / _INDEX).unlink(missing_ok=True)
    page = render(
        __package__,
        REPORT,
        title=publication.title,
        words=section,
        period=publication.facts.spec.period,
        index=write_site(publication, out, workers) if workers else None,
        tables=publication.tables,
        flags={flag.word: text for flag, text in publication.meanings(section.reliability).items()},
        margin_note=publication.margin_note,
        **content,
    )
    write_text(out / REPORT, page)
    if workers:
        write_text(out / _INDEX, render(__package__, _INDEX, title=publication.title))
