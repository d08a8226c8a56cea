"""How many of the records can be rebuilt from a publication's tables."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from noisewall.assessment.evaluation.scores import size_label
from noisewall.assessment.truth import count_in_memory
from noisewall.audit.published import PublishedLevel, level_named, read_publication
from noisewall.audit.rebuilding import SOLUTIONS_LISTED, Rebuilt, rebuild
from noisewall.audit.report import Findings, Listing, Report, percent, share
from noisewall.compute.arrays import Floats, Histogram, Ints, Mask, sum_by
from noisewall.compute.workers import Resources, Workers
from noisewall.errors import InputError, counted
from noisewall.io.places import read_facts
from noisewall.io.specs import SpecSource, load_spec
from noisewall.io.storage import whole_file
from noisewall.releases.publishing.tables import Place
from noisewall.spec.facts import Facts

_RECORDS_FILE = "reconstructed.parquet"
_MAX_SOLUTIONS = 100_000
_SIZES = (1, 10, 50, 250, 1000, np.inf)
_BANDS = {"proved": 1, "90% or more": 0.9, "70% to 90%": 0.7, "50% to 70%": 0.5, "under 50%": 0}


def reconstruct(
    spec: SpecSource,
    tables: str | Path | None = None,
    out: str | Path | None = None,
    *,
    data: Any = None,
    level: str | None = None,
    hidden_at_least: int = 0,
    most: int = SOLUTIONS_LISTED,
    progress: bool = False,
) -> Findings:
    """Rebuild records from a folder of tables, and compare them with the spec's records.

    Without a folder, the spec's tables are taken to be published exactly. For each unit, up to
    `most` solutions are counted. The folder `out` also gets the records, ranked by confidence.
    """
    if not 1 <= most <= _MAX_SOLUTIONS:
        raise InputError(f"--most must lie from 1 to {_MAX_SOLUTIONS:,}, not {most:,}.")
    report = Report.planned("reconstruction", out, _RECORDS_FILE)
    truth = Truth.read(spec, data, level)
    publication = truth.publication(tables, hidden_at_least)
    rebuilt = rebuild(publication, truth.facts.schema, most, progress)
    findings = {"level": truth.place.name, "tables": [*publication.tables]} | truth.score(rebuilt)
    if report.folder is not None:
        with whole_file(report.folder / _RECORDS_FILE) as file:
            _ranked(truth, rebuilt).write_parquet(file, metadata={"confidential": "true"})
    title = f"Reconstruction of {truth.facts.spec.name}"
    return report.deliver(title, _summary(findings), findings, _listings(findings))


@dataclass(frozen=True)
class Truth:
    """The records, seen at one level."""

    facts: Facts
    folder: Path  # of the spec
    by_leaf: Histogram
    place: Place

    @classmethod
    def read(cls, spec: SpecSource, data: Any, level: str | None) -> "Truth":
        facts = read_facts(loaded := load_spec(spec))
        place = level_named(facts, level)
        records = count_in_memory(facts, loaded.folder, data, Workers(Resources()))
        return cls(facts, loaded.folder, records, place)

    @cached_property
    def by_unit(self) -> Histogram:
        return self.by_leaf.regroup(self.place.unit_of_leaf)

    @cached_property
    def sizes(self) -> Ints:
        units = self.place.unit_of_leaf[self.by_leaf.unit]
        return sum_by(units, self.by_leaf.count, self.place.units)

    @cached_property
    def ancestors(self) -> list[Ints]:
        """Each unit's, from the root down to its parent."""
        depth = self.place.depth or 0
        return [self.facts.geography.ancestors(above, depth) for above in range(depth)]

    def publication(self, folder: str | Path | None, hidden_at_least: int = 0) -> PublishedLevel:
        if folder is None:
            return PublishedLevel.exact(self.facts, self.place, self.by_leaf)
        return read_publication(self.facts, self.place, Path(folder), hidden_at_least)

    def size_classes(self, units: Ints) -> Iterator[tuple[str, Mask]]:
        """Each class that occurs, and which of the units are in it."""
        sizes = self.sizes[units]
        for low, high in pairwise((0, *_SIZES)):
            if (chosen := (sizes >= low) & (sizes < high)).any():
                yield size_label(low, high), chosen

    def score(self, rebuilt: Rebuilt) -> Findings:
        true = self.by_leaf.regroup(self.place.unit_of_leaf, rebuilt.shown.row_of_cell)
        claims = rebuilt.claims
        guessed = Histogram.tally(claims.unit, claims.kind, claims.count)
        matched = np.minimum(true.count, guessed.at(true.unit, true.cell))
        baseline = np.minimum(true.count, self._usual_counts(true))

        def rates(chosen: Mask) -> Findings:
            records = int(true.count[chosen].sum())
            found = {"matched": matched[chosen].sum(), "baseline": baseline[chosen].sum()}
            return {"records": records} | {key: share(n, records) for key, n in found.items()}

        beyond = (claims.reached - true.at(claims.unit, claims.kind)).clip(0, claims.count)
        band = sum(claims.confidence < lowest for lowest in _BANDS.values())
        claimed, wrong = (sum_by(np.asarray(band), n, len(_BANDS)) for n in (claims.count, beyond))
        solutions, complete = (v[self.sizes > 0] for v in (rebuilt.solutions, rebuilt.complete))
        return rates(true.count > 0) | {
            "proved": int(claimed[0]),
            "unique": rates(true.count == 1),
            "units": {
                "inhabited": len(solutions),
                "one_solution": int((complete & (solutions == 1)).sum()),
                "several_solutions": int((complete & (solutions > 1)).sum()),
                "more_than_were_counted": int((~complete & (solutions > 0)).sum()),
                "no_solution": int((complete & (solutions == 0)).sum()),
                "given_up": int((~complete & (solutions == 0)).sum()),
            },
            "by_size": [{"size": s} | rates(own) for s, own in self.size_classes(true.unit)],
            "by_confidence": [
                {"confidence": name, "records": int(number), "right": share(number - bad, number)}
                for name, number, bad in zip(_BANDS, claimed, wrong, strict=True)
                if number
            ],
        }

    def _usual_counts(self, true: Histogram) -> Floats:
        """What each unit would hold if it had the mix of the other units of its parent.

        Rounded at random, these would match on average just as the fractions do.
        """
        size, mix = self.sizes[true.unit], np.zeros(len(true.unit))
        for above in self.ancestors:  # an only child takes the mix from further up
            others = sum_by(above, self.sizes, len(above))[above[true.unit]] - size
            alike = true.regroup(above).at(above[true.unit], true.cell) - true.count
            np.divide(alike, others, out=mix, where=others > 0)
        return size * mix


def _ranked(truth: Truth, rebuilt: Rebuilt) -> pl.DataFrame:
    claims = rebuilt.claims
    order = np.lexsort((claims.kind, claims.unit, -claims.confidence))
    unit = claims.unit[order]
    columns = [column.gather(unit) for column in truth.place.columns]
    columns += [c.gather(claims.kind[order]) for c in truth.facts.schema.labels(rebuilt.shown)]
    own = {
        "count": claims.count[order],
        "confidence": claims.confidence[order],
        "solutions": rebuilt.solutions[unit],
        "complete": rebuilt.complete[unit],
    }
    taken = {column.name for column in columns}
    columns += [pl.Series("audit_" * (name in taken) + name, v) for name, v in own.items()]
    return pl.DataFrame(columns)


def _summary(found: Findings) -> list[str]:
    units, unique = found["units"], found["unique"]
    summary = [
        f"The tables give back {found['matched']:.1%} of the {counted(found['records'], 'record')}"
        f", each in its unit. A guess from the neighbouring units gets {found['baseline']:.1%}.",
        f"The tables have a single solution in {percent(units['one_solution'], units['inhabited'])}"
        f" of the {counted(units['inhabited'], 'inhabited unit')}.",
    ]
    if unique["records"]:
        summary.append(
            f"Of the {counted(unique['records'], 'record')} with no equal in their unit, "
            f"{unique['matched']:.1%} are given back, and {unique['baseline']:.1%} are guessed."
        )
    return summary


def _listings(found: Findings) -> list[Listing]:
    units = [{"units": key.replace("_", " "), "number": n} for key, n in found["units"].items()]
    return [
        Listing(
            "By unit size",
            "The baseline gives each unit its true size, and the mix of its parent's other units.",
            found["by_size"],
            ["matched", "baseline"],
        ),
        Listing(
            "By confidence",
            "How sure the attacker is, and how often right. A proof takes the tables to be true.",
            found["by_confidence"],
            ["right"],
        ),
        Listing("Solutions", "Tables with no solution get the nearest fit.", units),
    ]
