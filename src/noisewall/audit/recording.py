"""What the real mechanism asks of the noise source, where two neighbours differ."""

import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from noisewall.audit.neighbours import NeighbourChange
from noisewall.compute.arrays import Histogram, Ints
from noisewall.compute.job import Job
from noisewall.compute.pieces import keep_counts
from noisewall.compute.storage import ArrayStore
from noisewall.compute.sums import sum_upwards, tiles_for_sums
from noisewall.compute.workers import Resources, Workers
from noisewall.privacy.distributions import Distribution
from noisewall.privacy.measurer import LentSecret, Measurer
from noisewall.privacy.noise import NoiseSource
from noisewall.releases.measurements.store import Measurements, Part
from noisewall.releases.measuring.capacity import check_size
from noisewall.releases.strategy.plan import Plan, Query
from noisewall.spec.facts import Facts


@dataclass(frozen=True)
class Difference:
    """The counts of one call for noise that differ between the neighbours."""

    place: str
    query: Query
    label: str
    noise: Distribution
    counts: Ints  # [neighbour, count]
    is_sparse: bool = False


@dataclass(frozen=True)
class _Recorder(NoiseSource):
    """It answers zeros, so whatever the mechanism stores must be the same for both neighbours."""

    calls: list[tuple[str, Distribution, Ints]] = field(default_factory=list)

    def noisy(self, exact: Ints, noise: Distribution, label: str) -> Ints:
        self.calls.append((label, noise, exact.copy()))
        return np.zeros_like(exact)


@dataclass(frozen=True)
class _LentRecorder(LentSecret):
    recorder: _Recorder

    def source(self) -> NoiseSource:
        return self.recorder


@dataclass(frozen=True, kw_only=True)
class _AroundChange(Measurements):
    """Only the parts that hold a changed record."""

    change: NeighbourChange

    def missing_parts(self) -> list[Part]:
        geography = self.facts.geography
        units = [_ancestors(self.facts, depth, self.change) for depth in geography.depths]
        return [
            part
            for part in self.parts
            if any(unit in part.units for unit in units[part.depth].tolist())
        ]


def differences(
    facts: Facts, plan: Plan, records: Histogram, change: NeighbourChange
) -> tuple[list[Difference], bool]:
    """Those of every call, and whether the neighbours also differ in what gets no noise."""
    neighbours = (records, change.applied_to(records))
    (calls, stored), (other_calls, other_stored) = (
        _measure(facts, plan, neighbour, change) for neighbour in neighbours
    )
    shapes = [[(*call[:2], len(call[2])) for call in run] for run in (calls, other_calls)]
    if stored != other_stored or shapes[0] != shapes[1]:
        return [], True
    found = [
        Difference(*_query_of(facts, plan, label), label, noise, np.array([counts, other]))
        for (label, noise, counts), (_, _, other) in zip(calls, other_calls, strict=True)
    ]
    for depth, level in enumerate(facts.geography.levels):
        if query := plan.sparse_query(depth):  # at worst, the cells of the change are chosen
            unit_of_leaf = facts.geography.ancestors(depth, facts.geography.lowest)
            places = unit_of_leaf[change.leaves], change.cells
            counts = np.array([each.regroup(unit_of_leaf).at(*places) for each in neighbours])
            found.append(
                Difference(
                    level, query, f"{depth}/cells", plan.budget_of(query).noise, counts, True
                )
            )
    return [
        replace(each, counts=each.counts[:, differs])
        for each in found
        if (differs := each.counts[0] != each.counts[1]).any()
    ], False


def _measure(
    facts: Facts, plan: Plan, records: Histogram, change: NeighbourChange
) -> tuple[list[tuple[str, Distribution, Ints]], dict[str, bytes]]:
    """The calls for noise in the order of their labels, and the files that were stored."""
    geography, cells = facts.geography, len(facts.schema)
    job, recorder = Job(Workers(Resources()), ArrayStore()), _Recorder(b"")
    tiles = tiles_for_sums(geography, geography.lowest, cells)
    sums = sum_upwards(
        job, geography, cells, keep_counts(job.array_store, "records", tiles, records)
    )
    with tempfile.TemporaryDirectory() as scratch:
        whole = Measurements.planned(Path(scratch), facts, plan, None)
        measurements = _AroundChange(**vars(whole), change=change)
        check_size(whole)
        lent = _LentRecorder(0, job.array_store, recorder)
        Measurer(facts, sums, whole.questions, lent).measure_dense(measurements, job.workers)
        stored = {path.name: path.read_bytes() for path in Path(scratch).rglob("*.npy")}
    return sorted(recorder.calls, key=lambda call: call[0]), stored


def _ancestors(facts: Facts, depth: int, change: NeighbourChange) -> Ints:
    return facts.geography.ancestors(depth, facts.geography.lowest)[change.leaves]


def _query_of(facts: Facts, plan: Plan, label: str) -> tuple[str, Query]:
    """A label is "area/name", or "depth/first unit/query"."""
    start, rest = label.split("/", 1)
    if start == "area":
        return rest, plan.areas[rest]
    index = int(rest.split("/")[1])
    return facts.geography.levels[int(start)], plan.dense_queries(int(start))[index]
