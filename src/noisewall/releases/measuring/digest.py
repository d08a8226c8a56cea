"""The public facts in a run's digest. Their order is a stored format."""

import json
from collections.abc import Iterator
from functools import partial

from noisewall.compute.pieces import StoredCounts
from noisewall.releases.measurements.store import Measurements
from noisewall.spec.facts import Facts
from noisewall.spec.geography import Geography
from noisewall.spec.questions import DigestPart


def digest_parts(
    measurements: Measurements, today: Facts, earlier: StoredCounts | None
) -> tuple[list[DigestPart], list[DigestPart]]:
    """Return what the digest has before the people's records, and what it has after them.

    It has the stored plan and facts, and also the facts as the spec and its files give them today.
    """
    stored, both = measurements.as_json(), (measurements.facts, today)
    plan = [
        (level["parts"], [(query["attributes"], query["share"]) for query in level["queries"]])
        for level in stored["levels"]
    ]
    areas = [(area["name"], area["share"]) for area in stored["areas"]]
    head = json.dumps([stored["format"], stored["budget"], plan, areas])
    before: list[DigestPart] = [head.encode()]
    for facts in both:
        before += json.dumps(facts.spec.published()).encode(), partial(_as_csv, facts.geography)
    after: list[DigestPart] = [*earlier.columns()] if earlier else []
    if stored["format"] > 1:
        names = [[query["name"] for query in level["queries"]] for level in stored["levels"]]
        kept = [facts.earlier and facts.earlier.attributes for facts in both]
        after.append(json.dumps([names, measurements.sparse_edges, kept]).encode())
    if "others" in stored:
        after.append(json.dumps(stored["others"]).encode())
    after += (json.dumps(stored[key]).encode() for key in ("prior", "amounts") if key in stored)
    return before, after


def _as_csv(geography: Geography) -> Iterator[bytes]:
    for run in geography.runs_of_leaves():
        yield geography.stored_leaves(run).write_csv(include_header=run.start == 0).encode()
