"""The noisy counts of a release. The price is the sum of what the noise of each query costs."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from noisewall.compute.arrays import Histogram, Ints
from noisewall.compute.job import Job
from noisewall.compute.pieces import StoredCounts
from noisewall.compute.storage import ArrayStore
from noisewall.compute.sums import sum_upwards
from noisewall.compute.tiles import Tile
from noisewall.errors import KernelError
from noisewall.io.locations import Location
from noisewall.privacy.accounts import Request
from noisewall.privacy.amount_sums import sensitivities
from noisewall.privacy.guarantee import Guarantee
from noisewall.privacy.ledger import Ledger
from noisewall.privacy.measurer import LentSecret, Measurer
from noisewall.privacy.records import households
from noisewall.privacy.records.amounts import AmountTotals, each_batch
from noisewall.privacy.records.histograms import (
    count_records,
    find_sections,
    refuse_as_prior,
    store_counts,
)
from noisewall.privacy.records.spill import spill_store
from noisewall.privacy.session import MeteredMechanism, MeteredSession
from noisewall.privacy.vault import Vault
from noisewall.spec import questions
from noisewall.spec.amounts import amounts_of
from noisewall.spec.facts import Facts
from noisewall.spec.households import Households, invariants_of, parts_of
from noisewall.spec.questions import PEOPLE, SIZES, DigestPart, ReleaseQuestions


class PrivateCounts(MeteredMechanism):
    """Making one checks the limit. Then `read`, `charge`, measure and `finish`, within `with`."""

    _settles = False  # a resumed run may have nothing left to draw

    def __init__(self, facts: Facts, request: Request, asked: ReleaseQuestions) -> None:
        unit, self._changes = facts.spec.privacy_unit, households.sensitivities(facts.spec)
        self._cost = Guarantee.nothing(unit, request.budget.neighbors)
        for part, own in asked.parts.items():
            for noise in chain(*own.dense, own.sparse.values(), own.areas.values()):
                self._cost += Guarantee.of_noise(unit, noise, self._changes[part])
        for _, noise in asked.sizes.values():
            self._cost += Guarantee.of_noise(unit, noise, self._changes[SIZES])
        amounts, rows = amounts_of(facts.spec), facts.spec.data.max_rows or 1
        for query in asked.amounts:
            change = sensitivities(amounts[query.amount], not query.knots, query.divisor, rows)
            self._cost += Guarantee.of_noise(unit, query.noise, change)
        if not self._cost.loss <= Guarantee.of(unit, request.budget).loss:
            raise KernelError("the noise is too narrow for the budget")
        if not all(1 <= asked.cumulative <= width for width, _ in asked.sizes.values()):
            raise KernelError("a person would be in several counts of sizes")
        if not asked.run and request.seed is None:
            raise KernelError("without a run, a release would draw afresh under its old charge")
        limits = invariants_of(facts), facts.spec.period, facts.spec.splits
        self._price = Guarantee(unit, self._cost.losses, *limits)
        self._session = MeteredSession(request, self._price, None, asked.run or "")
        if self._session.resumes_old_format:  # in which letter case told keys apart
            rules = facts.spec.data.model_copy(update={"keys": "exact"})
            facts = replace(facts, spec=facts.spec.model_copy(update={"data": rules}))
        self._facts, self._asked, self._cleanup = parts_of(facts), asked, ExitStack()

    def read(self, where: questions.Reading) -> None:
        """Count and check the records."""
        people = self._facts[PEOPLE]
        amounts = (own.column for own in amounts_of(people.spec).values())
        found = find_sections(people, where.folder, where.data, *amounts)
        workers = where.prepare(2 ** sum(section.rows for section in found).bit_length())
        spill = where.spill or Vault(Ledger.at(self._session.request.ledger)).folder
        array_store = self._cleanup.enter_context(spill_store(spill, where.release, workers))
        self._job, self._homes = Job(workers, array_store), list[Histogram]()
        self._sums: list[Ints] = []
        if known := Households.of(people):
            population = households.read_population(known, where.folder, where.data)
            leaves, self._homes = households.counted_parts(known, population, self._job)
        elif self._asked.amounts:
            totals = AmountTotals(people, self._asked.amounts)
            counts = Histogram.merge(each_batch(people, found, totals.add, workers.resources.cores))
            leaves = {PEOPLE: store_counts(people, counts, self._job.within(PEOPLE))}
            self._sums = totals.exact()
        else:
            leaves = {PEOPLE: count_records(people, found, self._job.within(PEOPLE))}
        self._records = {}
        for part, own in leaves.items():
            job, cells = self._job.within(part), self._facts[part].schema.combinations
            self._records[part] = sum_upwards(job, people.geography, cells, own)
        if where.prior:
            refuse_as_prior(where.prior, people.schema, self._records[PEOPLE][where.prior.depth])

    def count_earlier(self, coarse: Facts, release: Location) -> list[StoredCounts]:
        """Return the published microdata of a finished release, counted at each depth."""
        if not (release / "privacy.json").exists():
            raise KernelError("only a finished release is public")
        folder = self._job.array_store.folder
        job = Job(self._job.workers, ArrayStore(folder and folder / "earlier", durable=False))
        found = find_sections(coarse, Path(), release / "microdata.parquet")
        leaves = count_records(coarse, found, job)
        return sum_upwards(job, coarse.geography, len(coarse.schema), leaves)

    def has_invariant(self, index: int, counts: Callable[[range], Histogram]) -> bool:
        """Return whether an invariant has the `counts` that are given for each run of units."""
        invariant = self._facts[PEOPLE].invariants[index]
        own, rows = self._records[PEOPLE][invariant.depth], invariant.marginal.row_of_cell
        pairs = ((counts(run), own.read(run).regroup(new_cell=rows)) for run in own.runs)
        return all(all(map(np.array_equal, *pair)) for pair in pairs)

    def charge(self, purpose: str, *public: Iterable[DigestPart]) -> None:
        """The digest has the people after the first `public` facts, and at last the unit."""
        parts = [*public[0], *self._records[PEOPLE][-1].columns(), *chain(*public[1:])]
        parts += (np.array([*homes], "<i8").tobytes() for homes in self._homes)
        for part in (part for part in self._records if part != PEOPLE):
            parts += self._records[part][-1].columns()
        if not self._session.resumes_old_format:
            parts.append(repr((self._price.unit, self._price.invariants, self._changes)).encode())
        if self._price.period or self._sums:
            parts += (repr(self._price).encode(), *(own.tobytes() for own in self._sums))
        self._session.charge(purpose, parts)

    def measure_dense(self, stores: Mapping[str, questions.MeasurementStore]) -> None:
        """The people come last, so that a run with all their parts has everything."""
        asked, geography = self._asked, self._facts[PEOPLE].geography
        source = self._session.lend(fingerprint(asked, self._facts), self._cost)
        for depth, (width, noise) in asked.sizes.items():
            exact = households.size_counts(
                geography, depth, self._homes[0], asked.cumulative, width
            )
            stores[PEOPLE].write_sizes(depth, source.noisy(exact, noise, f"sizes-{depth}"))
        for index, (query, exact) in enumerate(zip(asked.amounts, self._sums, strict=True)):
            stores[PEOPLE].write_amounts(index, source.noisy(exact, query.noise, f"amount-{index}"))
        self._sums = []
        secret = LentSecret.of(source, self._job.array_store)
        for part in sorted(asked.parts, key=PEOPLE.__eq__):
            own = self._facts[part], self._records[part], asked.parts[part]
            self._measurer = Measurer(*own, secret, "" if part == PEOPLE else f"{part}-")
            self._measurer.measure_dense(stores[part], self._job.workers)

    def measure_cells(self, title: str, parts: Sequence[Tile], level: questions.Sparse) -> None:
        self._measurer.measure_cells(self._job.workers, title, parts, level)

    @staticmethod
    def forget(ledger: Ledger, run: str) -> None:
        """Remove what a run left beside the ledger before its charge."""
        if ledger.find_charge(run) is None:
            Vault(ledger).erase(run)

    def __exit__(self, *_: object) -> None:
        with self._cleanup:
            self._session.close()


def fingerprint(asked: ReleaseQuestions, facts: Mapping[str, Facts]) -> bytes:
    """Of all that decides which exact count each draw of noise is added to."""
    digest = hashlib.sha256(repr((asked.sizes, asked.cumulative)).encode())
    digest.update(b"".join(repr(query).encode() for query in asked.amounts))
    for part, own in asked.parts.items():
        digest.update(repr((part, own.dense, own.edges, own.sparse, own.areas)).encode())
        schema, geography = facts[part].schema, facts[part].geography
        rows = (schema.marginal(by).definition for at in own.layouts for by in at.attributes)
        arrays = (rows, *((at.starts, at.place, at.width, at.pattern) for at in own.layouts))
        areas = (geography.area(name)[1] for name in own.areas)
        for array in chain(*arrays, geography.first_leaves, areas):
            digest.update(repr((array.shape, array.dtype)).encode())
            digest.update(np.ascontiguousarray(array).ravel().view(np.uint8).data)
    return digest.digest()
