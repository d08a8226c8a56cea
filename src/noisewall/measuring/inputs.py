"""All that a run's noise is drawn for, counted and checked before the charge."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from noisewall.measurements.store import Measurements
from noisewall.spec.facts import Facts
from noisewall.spec.geography import Geography
from noisewall.work.job import Job
from noisewall.work.pieces import StoredCounts


@dataclass(frozen=True)
class Inputs:
    facts: Facts  # as the spec and its files are today
    records: list[StoredCounts]  # by depth
    earlier: StoredCounts | None
    job: Job  # whose shelf holds them, and is confidential

    def digested(
        self, measurements: Measurements
    ) -> Iterator[bytes | Callable[[], Iterator[bytes]]]:
        """The parts of the run's digest: the stored facts and plan, and today's inputs."""
        stored = measurements.as_json()
        plan = [
            (level["parts"], [(query["attributes"], query["share"]) for query in level["queries"]])
            for level in stored["levels"]
        ]
        areas = [(area["name"], area["share"]) for area in stored["areas"]]
        yield json.dumps([stored["format"], stored["budget"], plan, areas]).encode()
        for facts in (both := (measurements.facts, self.facts)):
            yield json.dumps(facts.spec.published()).encode()
            yield partial(_as_csv, facts.geography)
        for counts in filter(None, (self.records[-1], self.earlier)):
            yield from (partial(_column, counts, column) for column in range(3))
        if stored["format"] > 1:
            names = [[query["name"] for query in level["queries"]] for level in stored["levels"]]
            earlier = [facts.earlier and facts.earlier.attributes for facts in both]
            yield json.dumps([names, measurements.sparse_edges, earlier]).encode()


def _as_csv(geography: Geography) -> Iterator[bytes]:
    for run in geography.runs_of_leaves():
        yield geography.stored_leaves(run).write_csv(include_header=run.start == 0).encode()


def _column(counts: StoredCounts, column: int) -> Iterator[bytes]:
    for run in counts.runs:
        yield [*counts.read(run).shifted(run.start)][column].astype("<i8", copy=False).tobytes()
