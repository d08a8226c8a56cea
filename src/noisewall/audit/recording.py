"""What the real mechanism asks of the noise source, where two neighbours differ."""

import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from noisewall.assessment.planning.simulation import Simulator
from noisewall.audit.neighbours import most_visible_change
from noisewall.compute.arrays import Histogram, Ints
from noisewall.compute.storage import ArrayStore
from noisewall.compute.workers import Resources, Workers
from noisewall.privacy.distributions import Distribution
from noisewall.privacy.measurer import LentSecret
from noisewall.privacy.noise import NoiseSource
from noisewall.releases.measurements.store import Measurements, Part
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
    """A source that answers zeros, so that both neighbours must store the same."""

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
    """Measurements of only the parts that hold a changed record."""

    changed_units: list[list[int]]  # by depth

    def missing_parts(self) -> list[Part]:
        return [p for p in self.parts if any(u in p.units for u in self.changed_units[p.depth])]


def differences(facts: Facts, plan: Plan, records: Histogram) -> tuple[list[Difference], bool]:
    """Measure the records and a neighbour of them, and return where the calls for noise differ.

    The second result is whether the two also differ in anything that gets no noise.
    """
    geography, (leaves, cells) = facts.geography, most_visible_change(facts, plan, records)
    steps = np.array([-1, 1])[: len(leaves)]
    neighbours = records, Histogram.merge([records, (leaves, cells, steps)])
    units_of_leaves = [geography.ancestors(depth, geography.lowest) for depth in geography.depths]
    units = [unit_of_leaf[leaves].tolist() for unit_of_leaf in units_of_leaves]
    (calls, stored), (other_calls, other_stored) = (
        _measure(facts, plan, neighbour, units) for neighbour in neighbours
    )
    shapes = [[(*call[:2], len(call[2])) for call in run] for run in (calls, other_calls)]
    if stored != other_stored or shapes[0] != shapes[1]:
        return [], True
    found = [
        Difference(*_query_of(facts, plan, label), label, noise, np.array([counts, other]))
        for (label, noise, counts), (_, _, other) in zip(calls, other_calls, strict=True)
    ]
    for depth, unit_of_leaf in enumerate(units_of_leaves):
        if query := plan.sparse_query(depth):  # At worst, the cells of the change are chosen.
            places = unit_of_leaf[leaves], cells
            counts = np.array([each.regroup(unit_of_leaf).at(*places) for each in neighbours])
            level, noise = geography.levels[depth], plan.budget_of(query).noise
            found.append(Difference(level, query, f"{depth}/cells", noise, counts, is_sparse=True))
    return [
        replace(each, counts=each.counts[:, differs])
        for each in found
        if (differs := each.counts[0] != each.counts[1]).any()
    ], False


def _measure(
    facts: Facts, plan: Plan, records: Histogram, changed_units: list[list[int]]
) -> tuple[list[tuple[str, Distribution, Ints]], dict[str, bytes]]:
    """Return the calls for noise in the order of their labels, and the files that were stored."""
    simulator, recorder = Simulator(facts, records, Workers(Resources())), _Recorder(b"")
    with tempfile.TemporaryDirectory() as scratch:
        whole = Measurements.planned(Path(scratch), facts, plan, None)
        measurements = _AroundChange(**vars(whole), changed_units=changed_units)
        simulator.measure(measurements, _LentRecorder(0, ArrayStore(), recorder))
        stored = {path.name: path.read_bytes() for path in Path(scratch).rglob("*.npy")}
    return sorted(recorder.calls, key=lambda call: call[0]), stored


def _query_of(facts: Facts, plan: Plan, label: str) -> tuple[str, Query]:
    """Return the place and query of a label, "area/name" or "depth/first unit/query"."""
    start, rest = label.split("/", 1)
    if start == "area":
        return rest, plan.areas[rest]
    index = int(rest.split("/")[1])
    return facts.geography.levels[int(start)], plan.dense_queries(int(start))[index]
