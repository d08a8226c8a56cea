"""One run of measuring: check the limit, validate, charge, draw.

What reaches the disk, in order, so that a kill at any point is safe:

1. the run's secret, beside the ledger;
2. the public facts and the plan, as a pending manifest that names the run;
3. the charge, with a digest of the records, the facts and the plan;
4. the noisy values, part by part;
5. the secret's erasure;
6. the manifest's final name.

Before step 3 nothing is spent and nothing is drawn. After it, a rerun finds the charge by the
manifest, and goes on only if the digest is the same.
"""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from noisewall.arrays import Histogram
from noisewall.errors import InputError, NoisewallError
from noisewall.files.places import read_facts
from noisewall.measurements.folder import check_empty
from noisewall.measurements.plan import make_plan
from noisewall.measurements.store import Measurements
from noisewall.measuring.capacity import check_disk, check_size
from noisewall.measuring.mechanism import take_measurements
from noisewall.measuring.records import count_records
from noisewall.privacy.accounts import Charge
from noisewall.privacy.keys import Keys, new_run_id
from noisewall.privacy.ledger import Ledger
from noisewall.privacy.noise import NoiseSource
from noisewall.progress import Workers
from noisewall.spec.facts import Facts
from noisewall.spec.loading import LoadedSpec, blaming
from noisewall.spec.rules import check_confirmed

_log = logging.getLogger("noisewall")


@contextmanager
def before_the_charge() -> Iterator[None]:
    try:
        yield
    except NoisewallError as error:
        raise type(error)(f"{error} No budget was spent.") from error.__cause__


@dataclass(frozen=True)
class Run:
    loaded: LoadedSpec
    release: Path
    data: Any
    ledger: Ledger
    workers: Workers

    def measure(self) -> Measurements:
        """Start a private run, or go on with the one that the folder holds."""
        with before_the_charge():
            earlier = Measurements.find(self.release)
            charge = self._charge_of(earlier)
        if earlier and charge:
            return self._resume(earlier, charge)
        with before_the_charge():
            if self.ledger.path.is_relative_to(self.release.resolve()):
                raise InputError(
                    f"the ledger {self.ledger.path} lies in the release folder, which is "
                    "published.\nKeep the ledger elsewhere."
                )
            self.ledger.check(self.loaded.request)
            if earlier and earlier.run:  # killed before its charge
                self._abandon(earlier, earlier.run)
            run = new_run_id()
            measurements, records = self._prepare(run)
            digest = self._digest(measurements, measurements.facts, records)
            try:
                source = NoiseSource(self._keys.create_secret(run))
                measurements.begin()
                self.ledger.charge(self.loaded.request, run, digest, str(self.release.resolve()))
            except NoisewallError:
                with suppress(NoisewallError):
                    if self.ledger.find_charge(run) is None:
                        self._abandon(measurements, run)
                raise
        take_measurements(records, measurements, source, self.workers)
        return self._finish(measurements, run)

    def measure_with_seed(self, seed: int) -> Measurements:
        """Measure without privacy and without the ledger. A rerun starts afresh."""
        with before_the_charge():
            earlier = Measurements.find(self.release)
            if earlier and earlier.private:
                raise InputError(
                    f"{self.release} holds private measurements.\nUse another folder with --seed."
                )
            measurements, records = self._prepare(None, over=earlier)
        if earlier:
            earlier.remove()
        measurements.begin()
        take_measurements(records, measurements, NoiseSource.from_seed(seed), self.workers)
        measurements.finish()
        return measurements

    @property
    def _keys(self) -> Keys:
        return Keys.beside(self.ledger.path)

    def _charge_of(self, earlier: Measurements | None) -> Charge | None:
        if earlier is None:
            return None
        if earlier.run is None:
            raise InputError(f"{self.release} holds a run with a seed.\nChoose a new folder.")
        charge = self.ledger.find_charge(earlier.run)
        if charge is None and earlier.has_values:
            raise InputError(
                f"{self.release} was measured under another ledger than {self.ledger.path}.\n"
                "Name that one with --ledger, or choose a new folder."
            )
        return charge

    def _public_facts(self) -> Facts:
        with blaming(self.loaded.name):
            check_confirmed(self.loaded.spec)
        return read_facts(self.loaded)

    def _prepare(
        self, run: str | None, over: Measurements | None = None
    ) -> tuple[Measurements, Histogram]:
        if over is None:
            check_empty(self.release)
        facts = self._public_facts()
        with blaming(self.loaded.name):
            plan = make_plan(facts, self.loaded.request.budget)
            measurements = Measurements.planned(self.release, facts, plan, run)
            check_size(measurements)
        records = count_records(facts, self.loaded.folder, self.data)
        check_disk(measurements, len(records.count))
        return measurements, records

    def _resume(self, earlier: Measurements, charge: Charge) -> Measurements:
        with before_the_charge():
            facts = self._public_facts()
            records = count_records(facts, self.loaded.folder, self.data)
            if self._digest(earlier, facts, records) != charge.digest:
                raise InputError(
                    f"the records, the geography or the spec have changed since {self.release} "
                    "was begun, and the same noise on other records would reveal the change.\n"
                    "Undo the change, or choose a new folder, which makes a new charge."
                )
        _log.info("Resuming %s under its earlier charge.", self.release)
        if earlier.complete:
            return earlier
        if earlier.missing_parts():
            if (secret := self._keys.secret(charge.run)) is None:
                raise InputError(
                    f"the secret of {self.release} is gone from {self._keys.folder}, so its noise "
                    "cannot be drawn again.\nChoose a new folder, which makes a new charge."
                )
            take_measurements(records, earlier, NoiseSource(secret), self.workers)
        return self._finish(earlier, charge.run)

    def _finish(self, measurements: Measurements, run: str) -> Measurements:
        self._keys.erase_secret(run)
        self.ledger.mark_measured(run)
        measurements.finish()
        return measurements

    def _abandon(self, uncharged: Measurements, run: str) -> None:
        self._keys.erase_secret(run)
        uncharged.remove()

    def _digest(self, measurements: Measurements, facts: Facts, records: Histogram) -> str:
        """Covers the stored facts and plan, which the noise is drawn for, and today's inputs."""
        stored = measurements.manifest()
        plan = [
            (level["parts"], [(query["attributes"], query["share"]) for query in level["queries"]])
            for level in stored["levels"]
        ]
        areas = [(area["name"], area["share"]) for area in stored["areas"]]
        parts = [json.dumps([stored["format"], stored["budget"], plan, areas]).encode()]
        for described in (measurements.facts, facts):
            parts.append(json.dumps(described.spec.published()).encode())
            parts.append(described.geography.plain_leaves().write_csv().encode())
        parts += [
            column.astype("<i8").tobytes() for column in (records.unit, records.cell, records.count)
        ]
        return self._keys.digest(parts)
