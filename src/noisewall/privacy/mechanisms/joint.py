"""One holder's part of a sum: its exact values and its share of the noise, under its masks.

Each is charged what a curator's noise would cost, and `shares` says why the sum costs no more.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, NoReturn

import numpy as np

from noisewall.compute.arrays import Floats, Ints
from noisewall.compute.workers import Resources, Workers
from noisewall.errors import KernelError
from noisewall.privacy.accounts import Request
from noisewall.privacy.budget import Budget, Sensitivities, count_sensitivities
from noisewall.privacy.distributions import Distribution
from noisewall.privacy.guarantee import Guarantee
from noisewall.privacy.masks import Holder, Masks
from noisewall.privacy.measurer import Measurer
from noisewall.privacy.mechanisms.counts import PrivateCounts, fingerprint
from noisewall.privacy.mechanisms.vectors import Noisy, PrivateVectors
from noisewall.privacy.noise import NoiseSource
from noisewall.privacy.shares import MAX_SCALE, Sharing
from noisewall.spec.facts import Facts
from noisewall.spec.model import Spec
from noisewall.spec.questions import PEOPLE, DigestPart, MeasurementStore, ReleaseQuestions

# Takes a label, the terms of a sum and this holder's part, and returns the sum of all parts.
Exchange = Callable[[str, str, Ints], Ints]


@dataclass(frozen=True, repr=False)
class _Share:
    """Stands in for a source of noise, and for the secret that a measurer makes one from."""

    whole: NoiseSource
    sharing: Sharing
    scale: int

    def source(self) -> "_Share":
        return self

    def noisy(self, exact: Ints, noise: Distribution, label: str) -> Ints:
        scaled = exact.astype(np.int64, casting="safe") * self.scale
        return self.whole.noisy(scaled, self.sharing.share(noise, self.scale), label)


@dataclass(frozen=True, repr=False)
class _MaskingStore:
    store: MeasurementStore
    masks: Masks
    scale: int

    def missing_parts(self) -> list[Any]:
        return self.store.missing_parts()

    def write_part(self, part: Any, values: Ints) -> None:
        self.store.write_part(part, self.masks.masked(values, f"{part.depth}/{part.units.start}"))

    def write_area(self, area: str, totals: Ints) -> None:
        self.store.write_area(area, self.masks.masked(totals, f"area/{area}"))

    def write_invariant(self, index: int, counts: Ints) -> None:
        scaled = counts.astype(np.int64) * self.scale
        self.store.write_invariant(index, self.masks.masked(scaled, f"invariant/{index}"))


def scale_of(asked: ReleaseQuestions, sharing: Sharing) -> int:
    own = asked.parts[PEOPLE]
    return sharing.scale(chain(*own.dense, own.areas.values()))


class JointCounts(PrivateCounts):
    """The minimums of [[bounds]] are for all holders together, so they are not checked."""

    def __init__(
        self,
        facts: Facts,
        request: Request,
        asked: ReleaseQuestions,
        holder: Holder,
        keys: list[bytes],
        colluders: int,
    ) -> None:
        self._masks = Masks(holder, keys, colluders)
        sharing, self._scale = self._masks.sharing, scale_of(asked, self._masks.sharing)
        has_more = asked.parts.keys() - {PEOPLE} or asked.sizes or asked.amounts
        if has_more or asked.parts[PEOPLE].sparse or request.seed is not None:
            raise KernelError("holders share only dense counts of one histogram, without a seed")
        if self._scale > MAX_SCALE or (facts.invariants and sharing.honest < 2):
            raise KernelError("a sum could overflow, or show one holder's exact counts")
        facts = replace(facts, bounds=tuple(own.without_minimum() for own in facts.bounds))
        super().__init__(facts, request, asked._replace(run=holder.run))

    def charge(self, purpose: str, *public: Iterable[DigestPart]) -> None:
        super().charge(purpose, *public, [self._masks.terms])

    def check_word(self) -> Ints:
        """Return a masked zero. If those of all holders add up to zero, their masks cancel."""
        return self._masks.masked(np.zeros(1, np.int64), "check")

    def measure_dense(self, stores: Mapping[str, MeasurementStore]) -> None:
        """The invariants come first, then the areas, and then the parts in their order."""
        whole = self._session.lend(fingerprint(self._asked, self._facts), self._cost)
        share: Any = _Share(whole, self._masks.sharing, self._scale)
        store: Any = _MaskingStore(stores[PEOPLE], self._masks, self._scale)
        own = self._facts[PEOPLE], self._records[PEOPLE], self._asked.parts[PEOPLE]
        Measurer(*own, share).measure_dense(store, Workers(Resources(workers=1)))


class JointVectors(PrivateVectors):
    """Every holder fits the same model in step with the others, and sees each noisy sum."""

    def __init__(
        self,
        spec: Spec,
        request: Request,
        price: Guarantee,
        name: object,
        holder: Holder,
        keys: list[bytes],
        colluders: int,
        exchange: Exchange,
    ) -> None:
        self._masks, self._exchange, self._holder = Masks(holder, keys, colluders), exchange, holder
        if request.seed is not None:
            raise KernelError("a holder's noise has no seed")
        super().__init__(spec, request, price, name, holder.run)
        self._terms = self._masks.terms + repr(name).encode()

    def charge(self, purpose: str) -> None:
        """Nobody pays until all are ready, and their masks are seen to cancel."""
        self._exchange("ready", "", self._masks.masked(np.zeros(1, np.int64), "check"))
        self._session.charge(purpose, [self._terms, *self._record_bytes()])

    def finish(self) -> None:
        super().finish()
        self._holder.conclude()

    def choose_norm(
        self, centre: Floats, spread: Floats, candidates: Ints, above: int, budget: Budget
    ) -> int:
        """Scores of the exponential mechanism do not add up, so this takes a noisy histogram."""
        places = np.searchsorted(np.sort(candidates), self._norms(centre, spread))
        counts = np.bincount(places, minlength=len(candidates) + 1)
        change = count_sensitivities(self._sums.max_rows)
        longer = np.cumsum(self._noisy("norm", counts, change, budget, 1).values[::-1])[::-1][1:]
        too_short = np.flatnonzero(longer > above)
        return int(candidates[min(too_short.max(initial=-1) + 1, len(candidates) - 1)])

    def sampled_gradient(self, *_: Any) -> NoReturn:
        raise KernelError("sampled steps are not priced for noise in shares")

    def _noisy(
        self, label: str, sums: Ints, change: Sensitivities, budget: Budget, unit: int
    ) -> Noisy:
        noise, sharing = self._noise(change, budget), self._masks.sharing
        scale, cost = sharing.scale([noise]), Guarantee.of_noise(self._session.unit, noise, change)

        def draw(source: NoiseSource) -> Ints:
            noisy = _Share(source, sharing, scale).noisy(sums, noise, label)
            return self._masks.masked(noisy, f"sum/{label}")

        own = self._session.answer(label, cost, draw)
        self._session.sync()
        total = self._exchange(label, repr(noise), own).reshape(sums.shape)
        deviation = np.full(sums.shape, sharing.total(noise).nominal_variance ** 0.5)
        return Noisy(total / scale / unit, deviation / unit)
