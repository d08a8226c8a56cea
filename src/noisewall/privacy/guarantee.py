"""What a mechanism promises: how much is lost, by whom, and what is published exactly."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any, Literal, NamedTuple

from noisewall.errors import KernelError
from noisewall.privacy.budget import Budget, Neighbors, Sensitivities, Sensitivity
from noisewall.privacy.distributions import DiscreteGaussian, Distribution
from noisewall.privacy.sampling import SampledStep

NOT_PRIVATE = "NOT PRIVATE: made with a seed, so anyone can remove the noise. Do not publish."


@dataclass(frozen=True)
class Loss:
    """Except with probability `delta`, both `epsilon`-DP and `rho`-zCDP hold. All three add up."""

    epsilon: Fraction | None = Fraction(0)  # None for Gaussian noise, which has none
    unsampled_rho: Fraction = Fraction(0)
    delta: Fraction = Fraction(0)
    sampled: Counter[SampledStep] = field(default_factory=Counter)  # how many of each

    def __post_init__(self) -> None:
        of_steps = [part for step, n in self.sampled.items() for part in (step.rate, step.rho, n)]
        if any(part < 0 for part in (self.epsilon or 0, self.unsampled_rho, self.delta, *of_steps)):
            raise KernelError("a loss below zero would pay for other draws")

    @property
    def rho(self) -> Fraction:
        return self.unsampled_rho + sum(n * step.unsampled_rho for step, n in self.sampled.items())

    def rho_at(self, order: float) -> Fraction:
        """Return the Rényi loss of one order, divided by that order."""
        return self.unsampled_rho + sum(n * step.rho_at(order) for step, n in self.sampled.items())

    def __add__(self, other: "Loss") -> "Loss":
        pure = None if None in (self.epsilon, other.epsilon) else self.epsilon + other.epsilon  # type: ignore[operator]
        rho, delta = self.unsampled_rho + other.unsampled_rho, self.delta + other.delta
        return Loss(pure, rho, delta, self.sampled + other.sampled)

    def __mul__(self, times: int) -> "Loss":
        sampled = Counter({step: n * times for step, n in self.sampled.items()})
        pure = self.epsilon and self.epsilon * times
        return Loss(pure, self.unsampled_rho * times, self.delta * times, sampled)

    def __le__(self, other: "Loss") -> bool:
        pure = other.epsilon is None or (self.epsilon is not None and self.epsilon <= other.epsilon)
        within = self.unsampled_rho <= other.unsampled_rho and self.delta <= other.delta
        return pure and within and self.sampled <= other.sampled


class PrivacyUnit(NamedTuple):
    """What neighbouring data sets differ in. Ledgers before format 4 left it "unrecorded"."""

    kind: Literal["record", "person", "household", "window", "unrecorded"] = "record"
    key: str | None = None  # the column that ties its records together
    windows: int = 1  # in the life of a stream, which protects the events of one

    @property
    def is_recorded(self) -> bool:
        return self.kind != "unrecorded" and (self.kind, self.key) != ("household", None)

    def covers(self, other: "PrivacyUnit") -> bool:
        """Return whether a loss for this unit holds, as it is, for the other."""
        if "household" in (self.kind, other.kind):
            return self.kind == other.kind and (
                self.key == other.key or None in (self.key, other.key)
            )
        if self.kind == "unrecorded" or other.kind == "window":
            return self.key is None
        return self.kind != "window" and (self.key == other.key or other.kind == "unrecorded")

    def meet(self, other: "PrivacyUnit") -> "PrivacyUnit":
        """Return a unit for which the losses of both can be added."""
        if "window" in (self.kind, other.kind):
            return PrivacyUnit("window")
        if self.covers(other) and other.kind != "unrecorded":
            return other
        return self if other.covers(self) else PrivacyUnit()


class Invariant(NamedTuple):
    table: tuple[str, ...]
    level: str
    of: str = "records"


class Period(NamedTuple):
    """The records whose date lies from the first day to the last, both in ISO form."""

    column: str
    format: str | None
    first: str
    last: str


Splits = tuple[tuple[str, float], ...]  # columns, each with the size of its pieces


def smallest(splits: Iterable[Iterable[Any]]) -> Splits:
    """Return each column once, with its least size."""
    return tuple(sorted(dict(sorted(map(tuple, splits), reverse=True)).items()))


@dataclass(frozen=True)
class Guarantee:
    """It holds among the data sets that have the same invariants, for a unit whose amounts fit in
    one piece of each of the `splits`. Records outside the `period` were not used."""

    unit: PrivacyUnit
    losses: Mapping[Neighbors, Loss]  # always has "replace"
    invariants: tuple[Invariant, ...] = ()
    period: Period | None = None
    splits: Splits = ()

    @classmethod
    def of(cls, unit: PrivacyUnit, budget: Budget) -> "Guarantee":
        """Of any draws within a budget. To replace is to remove and then to add."""

        def loss(steps: int) -> Loss:
            if budget.unit == "rho":
                return Loss(None, budget.amount * steps**2)
            return Loss(budget.amount * steps, (budget.amount * steps) ** 2 / 2)

        if budget.neighbors == "replace":
            return cls(unit, {"replace": loss(1)})
        return cls(unit, {"add-remove": loss(1), "replace": loss(2)})

    @classmethod
    def of_noise(
        cls,
        unit: PrivacyUnit,
        noise: Distribution,
        change: Sensitivities,
        delta: Fraction = Fraction(0),
    ) -> "Guarantee":
        """Gaussian noise gives Δ₂² / (2 σ²) in zCDP (Canonne, Kamath and Steinke 2020).
        Under geometric noise, a value that moves by d loses epsilon = d / scale, and each epsilon
        costs half its square in rho (Bun and Steinke 2016)."""

        def loss(own: Sensitivity) -> Loss:
            if isinstance(noise, DiscreteGaussian):
                return Loss(None, own.l2_squared / (2 * noise.sigma_squared), delta)
            return Loss(own.l1 / noise.scale, own.l2_squared / (2 * noise.scale**2), delta)

        return cls(unit, {name: loss(own) for name, own in change.items()})

    @classmethod
    def of_choice(cls, unit: PrivacyUnit, budget: Budget, change: Sensitivities) -> "Guarantee":
        """Of exponential mechanisms at the budget's rate. One whose scores move by d loses within a
        range of epsilon = 2 d rate, which costs epsilon² / 8 in rho (Cesar and Rogers 2021)."""
        rate = budget.rate_for(paid := change[budget.neighbors])

        def loss(own: Sensitivity) -> Loss:
            if budget.unit == "rho":
                return Loss(None, budget.amount * own.l2_squared / paid.l2_squared)
            return Loss(2 * rate * own.l1, rate**2 * own.l2_squared / 2)

        return cls(unit, {name: loss(own) for name, own in change.items()})

    @classmethod
    def nothing(cls, unit: PrivacyUnit, neighbors: Neighbors) -> "Guarantee":
        return cls(unit, {neighbors: Loss(), "replace": Loss()})

    @property
    def neighbors(self) -> Neighbors:
        return "add-remove" if "add-remove" in self.losses else "replace"

    @property
    def loss(self) -> Loss:
        return self.losses[self.neighbors]

    @property
    def scope(self) -> Period | None:
        """Return the period outside which a unit loses nothing. A person can be in several."""
        return self.period if self.unit.kind == "record" else None

    def for_unit(self, unit: PrivacyUnit) -> "Guarantee | None":
        """Return what follows for another unit, or None if nothing does."""
        if self.unit.covers(unit):
            losses = self.losses
        elif self.unit.kind == "window" and unit.kind != "household":
            losses = {name: loss * self.unit.windows for name, loss in self.losses.items()}
        elif unit.key is None and unit.kind != "household":
            # A record that comes, goes or changes, and keeps its key, replaces its owner's rows.
            losses = dict.fromkeys(self.losses, self.losses["replace"])
        else:
            return None
        return replace(self, unit=unit, losses=losses)

    def __add__(self, other: "Guarantee") -> "Guarantee":
        unit = self.unit.meet(other.unit)
        ours, theirs = (found.losses for side in (self, other) if (found := side.for_unit(unit)))
        losses = {name: loss + theirs[name] for name, loss in ours.items() if name in theirs}
        invariants = tuple(dict.fromkeys(self.invariants + other.invariants))
        return Guarantee(unit, losses, invariants, None, smallest(self.splits + other.splits))

    def __le__(self, other: "Guarantee") -> bool:
        within = (n in self.losses and self.losses[n] <= own for n, own in other.losses.items())
        return self.unit == other.unit and all(within)

    def dumps(self) -> str:
        losses = {
            name: [loss.epsilon, loss.unsampled_rho, loss.delta, [*loss.sampled.items()]]
            for name, loss in self.losses.items()
        }
        # Unfinished fits are known again by this text, so it grows only where it must.
        scope = [self.period, self.splits] if self.period or self.splits else []
        return json.dumps([self.unit, losses, self.invariants, *scope], default=str)

    @classmethod
    def loads(cls, text: str) -> "Guarantee":
        unit, stored, invariants, period, splits = (json.loads(text) + [None, ()])[:5]  # noqa: RUF005
        losses = {}
        for name, (epsilon, rho, delta, steps) in stored.items():
            sampled = {SampledStep(Fraction(q), Fraction(r), way): n for (q, r, way), n in steps}
            pure = epsilon and Fraction(epsilon)
            losses[name] = Loss(pure, Fraction(rho), Fraction(delta), Counter(sampled))
        listed = (Invariant(tuple(table), *rest) for table, *rest in invariants)
        return cls(
            PrivacyUnit(*unit),
            losses,
            tuple(listed),
            period and Period(*period),
            smallest(splits),
        )
