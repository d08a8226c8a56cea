"""Exact counts for the steward's own evaluations and audits, which publish nothing."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from noisewall.compute.arrays import Histogram
from noisewall.compute.job import Job
from noisewall.compute.storage import ArrayStore
from noisewall.compute.workers import Resources, Workers
from noisewall.privacy.records.amounts import each_batch
from noisewall.privacy.records.histograms import count_records, find_sections
from noisewall.releases.estimation.amounts.estimate import Valued
from noisewall.spec.amounts import amounts_of
from noisewall.spec.facts import Facts
from noisewall.spec.model import DataSection

_ANY = 1e18  # in place of infinity


def count_in_memory(
    facts: Facts, folder: Path, data: Any, workers: Workers | None = None
) -> Histogram:
    """Count all records, also those that max_rows would leave out."""
    if (source := facts.spec.data).max_rows:
        source = source.model_copy(update={"id": None, "max_rows": None})
        facts = replace(facts, spec=facts.spec.model_copy(update={"data": source}))
    return count_kept(facts, folder, data, workers)


def count_kept(facts: Facts, folder: Path, data: Any, workers: Workers | None = None) -> Histogram:
    """Count the records that a release would measure."""
    job = Job(workers or Workers(Resources()), ArrayStore())
    return count_records(facts, find_sections(facts, folder, data), job).read()


def true_values(facts: Facts, folder: Path, data: Any) -> Valued:
    """Return all records with their amounts and weights, which are neither clamped nor capped."""
    spec, amounts = facts.spec, amounts_of(facts.spec)
    if not amounts:
        return Valued(count_in_memory(facts, folder, data), {}, {})
    source = spec.data.model_copy(update={"id": None, "max_rows": None})
    facts = replace(facts, spec=spec.model_copy(update={"data": source}))
    found = find_sections(facts, folder, data, *(own.column for own in amounts.values()))
    batches = each_batch(facts, found, lambda rows: [*rows.counts, *rows.values.values()])
    leaf, cell, count, *values = map(np.concatenate, zip(*batches, strict=True))
    finite = (own.clip(-_ANY, _ANY) for own in values)
    return Valued.of_rows(
        Histogram(leaf, cell, count), amounts, dict(zip(amounts, finite, strict=True))
    )


def count_microdata(facts: Facts, path: str | Path) -> Histogram:
    """Count the rows of someone's microdata, which need not keep the spec's bounds."""
    spec = facts.spec.model_copy(update={"data": DataSection()})
    return count_in_memory(replace(facts, spec=spec, bounds=()), Path(), path)
