"""Where a large run keeps exact counts while it measures."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager

from noisewall.compute.storage import ArrayStore
from noisewall.compute.workers import Workers
from noisewall.errors import InputError
from noisewall.io.locations import Location, lies_within
from noisewall.io.storage import writing_to


@contextmanager
def spill_store(above: Location, release: Location, workers: Workers) -> Iterator[ArrayStore]:
    """It is named after the release, so what a killed run left goes when that is run again."""
    name = hashlib.sha256(str(release.resolve()).encode(errors="replace")).hexdigest()
    stored = ArrayStore(folder := above / f"spill-{name[:16]}", durable=False)
    stored.clear()
    if workers.shares_memory:
        yield ArrayStore()
        return
    if lies_within(above, release):
        raise InputError(
            f"{above} lies in the release folder, which is published.\n"
            "Keep exact counts elsewhere, with --spill."
        )
    try:
        with writing_to(folder):
            for own in (above, folder, release):
                own.mkdir(mode=0o777 if own is release else 0o700, parents=True, exist_ok=True)
        workers.check_reach(folder, "--spill")
        workers.check_reach(release, "--out")
        yield stored
    finally:
        stored.clear()
