"""One run of measuring: check the limit, validate, charge, draw.

What reaches the disk, in order, so that a kill at any point is safe:

1. the run's secret, beside the ledger;
2. the public facts and the plan, as a pending manifest that names the run;
3. the charge, with a digest of the records, the facts and the plan;
4. the noisy values, part by part, and at a sparse level each part's cells before its values;
5. the secret's erasure;
6. the manifest's final name.

Before step 3 nothing is spent and nothing is drawn. After it, a rerun finds the charge by the
manifest, and goes on only if the digest is the same.
"""

import logging
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

from noisewall.errors import InputError, NoisewallError
from noisewall.estimation.methods import estimate_levels, method_for
from noisewall.files.places import read_facts
from noisewall.files.sources import find_sections
from noisewall.locations import Location
from noisewall.measurements.folder import check_empty, check_ledger_outside
from noisewall.measurements.needs import prepare_workers
from noisewall.measurements.progress import forget_progress, resumable_job
from noisewall.measurements.store import Measurements
from noisewall.measuring.capacity import check_disk, check_size
from noisewall.measuring.earlier import EarlierRelease
from noisewall.measuring.households import read_population
from noisewall.measuring.inputs import Inputs
from noisewall.measuring.mechanism import LentSecret, Mechanism, measure_sizes
from noisewall.measuring.records import count_records
from noisewall.privacy.accounts import Charge
from noisewall.privacy.ledger import Ledger
from noisewall.privacy.noise import NoiseSource
from noisewall.privacy.records.spill import spill_shelf
from noisewall.privacy.spending import before_the_charge
from noisewall.privacy.vault import Vault, new_run_id
from noisewall.spec.facts import Facts
from noisewall.spec.households import Households
from noisewall.spec.loading import LoadedSpec, blaming
from noisewall.spec.rules import check_confirmed
from noisewall.work.job import Job
from noisewall.work.sums import sum_upwards
from noisewall.work.workers import Workers

_MOST_ROWS_OF_A_SMALL_JOB = 10_000_000

_log = logging.getLogger("noisewall")


@dataclass(frozen=True)
class Run:
    loaded: LoadedSpec
    release: Location
    data: Any
    ledger: Ledger
    workers: Workers
    method: str | None = None  # that chooses the cells of sparse levels
    spill: Location | None = None  # by default beside the ledger

    def measure(self, seed: int | None = None) -> Measurements:
        """Start a run, or go on with the one that the folder holds."""
        with ExitStack() as cleanup:
            return self._privately(cleanup) if seed is None else self._with_seed(seed, cleanup)

    def _privately(self, cleanup: ExitStack) -> Measurements:
        with before_the_charge():
            begun = Measurements.find(self.release)
            charge = self._charge_of(begun)
        if begun and charge:
            return self._resume(begun, charge, cleanup)
        with before_the_charge():
            check_ledger_outside(self.ledger.path, self.release, "release")
            self.ledger.check(self.loaded.request)
            if begun and begun.run:  # killed before its charge
                self._abandon(begun, begun.run)
            check_empty(self.release)
            run = new_run_id()
            measurements, inputs = self._prepare(run, cleanup)
            digest = self._keys.digest(inputs.digested(measurements))
            try:
                source = NoiseSource(self._keys.create_secret(run))
                measurements.begin()
                self.ledger.charge(self.loaded.request, run, digest, str(self.release.resolve()))
            except NoisewallError:
                with suppress(NoisewallError):
                    if self.ledger.find_charge(run) is None:
                        self._abandon(measurements, run)
                raise
        self._draw(measurements, inputs, source)
        return self._finish(measurements, run)

    def _with_seed(self, seed: int, cleanup: ExitStack) -> Measurements:
        """Measure without privacy and without the ledger. A rerun starts afresh."""
        with before_the_charge():
            begun = Measurements.find(self.release)
            if begun and begun.private:
                raise InputError(
                    f"{self.release} holds private measurements.\nUse another folder with --seed."
                )
            if begun is None:
                check_empty(self.release)
            measurements, inputs = self._prepare(None, cleanup)
        if begun:
            forget_progress(self.release)
            begun.remove()
        measurements.begin()
        self._draw(measurements, inputs, NoiseSource.from_seed(seed))
        measurements.finish()
        return measurements

    @property
    def _keys(self) -> Vault:
        return Vault.beside(self.ledger.path)

    def _charge_of(self, begun: Measurements | None) -> Charge | None:
        if begun is None:
            return None
        if begun.run is None:
            raise InputError(f"{self.release} holds a run with a seed.\nChoose a new folder.")
        charge = self.ledger.find_charge(begun.run)
        if charge is None and begun.has_values:
            raise InputError(
                f"{self.release} was measured under another ledger than {self.ledger.path}.\n"
                "Name that one with --ledger, or choose a new folder."
            )
        return charge

    def _public_facts(self, private: bool) -> tuple[Facts, EarlierRelease | None]:
        with blaming(self.loaded.name):
            check_confirmed(self.loaded.spec)
        facts = read_facts(self.loaded)
        earlier = EarlierRelease.named_in(self.loaded, facts, private)
        return earlier.facts if earlier else facts, earlier

    def _prepare(self, run: str | None, cleanup: ExitStack) -> tuple[Measurements, Inputs]:
        facts, earlier = self._public_facts(private=run is not None)
        with blaming(self.loaded.name):
            budget = self.loaded.request.budget
            measurements = Measurements.within_budget(self.release, facts, budget, run)
            check_size(measurements)
        inputs = self._count(measurements, facts, earlier, cleanup)
        check_disk(measurements, inputs.records[-1], self.workers)
        return measurements, inputs

    def _count(
        self,
        measurements: Measurements,
        facts: Facts,
        earlier: EarlierRelease | None,
        cleanup: ExitStack,
    ) -> Inputs:
        sections = find_sections(facts, self.loaded.folder, self.data)
        rows = sum(section.rows for section in sections)
        prepare_workers(self.workers, measurements, large=rows > _MOST_ROWS_OF_A_SMALL_JOB)
        spill = spill_shelf(self.spill or self._keys.folder, self.release, self.workers)
        job = Job(self.workers, cleanup.enter_context(spill))
        if households := Households.of(facts):
            population = read_population(households, self.loaded.folder, self.data)
            return Inputs.with_households(households, population, job)
        leaves = count_records(facts, sections, job)
        records = sum_upwards(job, facts.geography, len(facts.schema), leaves)
        kept = earlier.count(job.within("earlier"), records) if earlier else None
        return Inputs(facts, records, kept, job)

    def _resume(self, begun: Measurements, charge: Charge, cleanup: ExitStack) -> Measurements:
        with before_the_charge():
            facts, earlier = self._public_facts(private=True)
            if facts.geography.equals(begun.facts.geography):
                facts = facts.on(begun.facts.geography)  # one copy of a nation is enough
            inputs = self._count(begun, facts, earlier, cleanup)
            if self._keys.digest(inputs.digested(begun)) != charge.digest:
                raise InputError(
                    f"the records, the geography or the spec have changed since {self.release} "
                    "was begun, and the same noise on other records would reveal the change.\n"
                    "Undo the change, or choose a new folder, which makes a new charge."
                )
        _log.info("Resuming %s under its earlier charge.", self.release)
        if begun.complete:
            return begun
        if begun.lacks_values():
            if (secret := self._keys.secret(charge.run)) is None:
                raise InputError(
                    f"the secret of {self.release} is gone from {self._keys.folder}, so its noise "
                    "cannot be drawn again.\nChoose a new folder, which makes a new charge."
                )
            self._draw(begun, inputs, NoiseSource(secret))
        return self._finish(begun, charge.run)

    def _draw(self, measurements: Measurements, inputs: Inputs, source: NoiseSource) -> None:
        if inputs.earlier:
            for part in measurements.earlier_parts(inputs.earlier.pieces.all_units):
                measurements.write_earlier(part, inputs.earlier.read(part))
        secret = LentSecret.of(source, inputs.job.shelf)
        # The people come last, so that a run with all their parts has everything.
        for name, companion in measurements.companions.items():
            Mechanism(inputs.companions[name], companion, secret).measure_dense(self.workers)
        if measurements.sizes and inputs.sizes:
            measure_sizes(measurements.sizes, inputs.sizes, source)
        mechanism = Mechanism(inputs.records, measurements, secret)
        mechanism.measure_dense(self.workers)
        if measurements.sparse_edges:
            job = resumable_job(self.release, self.workers)
            levels = estimate_levels(measurements, method_for(measurements, self.method), job)
            list(
                islice(
                    mechanism.between_levels(levels, self.workers), max(measurements.sparse_edges)
                )
            )

    def _finish(self, measurements: Measurements, run: str) -> Measurements:
        self._keys.erase_secret(run)
        self.ledger.mark_measured(run)
        measurements.finish()
        return measurements

    def _abandon(self, uncharged: Measurements, run: str) -> None:
        self._keys.erase_secret(run)
        uncharged.remove()
