"""The public facts in a run's digest. Their order is a stored format."""

import json
from collections.abc import Iterator
from functools import partial

from noisewall.compute.pieces import StoredCounts
from noisewall.releases.measurements.store import Measurements
from noisewall.spec.facts import Facts
from noisewall.spec.geography import Geography
from noisewall.spec.questions import DigestPart


def before_the_records(measurements: Measurements, today: Facts) -> Iterator[DigestPart]:
    """Yield the stored plan and facts, and the facts as the spec and its files are today."""
    stored = measurements.as_json()
    plan = [
        (level["parts"], [(query["attributes"], query["share"]) for query in level["queries"]])
        for level in stored["levels"]
    ]
    areas = [(area["name"], area["share"]) for area in stored["areas"]]
    yield json.dumps([stored["format"], stored["budget"], plan, areas]).encode()
    for facts in (measurements.facts, today):
        yield json.dumps(facts.spec.published()).encode()
        yield partial(_as_csv, facts.geography)


def after_the_records(
    measurements: Measurements, today: Facts, earlier: StoredCounts | None
) -> Iterator[DigestPart]:
    stored = measurements.as_json()
    yield from earlier.columns() if earlier else ()
    if stored["format"] > 1:
        names = [[query["name"] for query in level["queries"]] for level in stored["levels"]]
        kept = [facts.earlier and facts.earlier.attributes for facts in (measurements.facts, today)]
        yield json.dumps([names, measurements.sparse_edges, kept]).encode()
    if "others" in stored:
        yield json.dumps(stored["others"]).encode()


def _as_csv(geography: Geography) -> Iterator[bytes]:
    for run in geography.runs_of_leaves():
        yield geography.stored_leaves(run).write_csv(include_header=run.start == 0).encode()
