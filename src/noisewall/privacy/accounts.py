"""What an account holds, and the rules that decide whether a charge may be made.

Costs add up in pure epsilon or in rho, and beside them the deltas of selecting groups. A limit on
both sums holds even if each budget is chosen after earlier answers (Feldman and Zrnic 2021).
A limit in (epsilon, delta) needs only one Rényi order, which the limit alone fixes. So there a cost
is the loss at that order, where sampling earns credit. An allowance is kept in rho, for all orders.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from noisewall.errors import BudgetError, InputError, quoted
from noisewall.privacy.budget import Budget, Neighbors, show
from noisewall.privacy.conversion import epsilon_for, rho_and_order, rho_for
from noisewall.privacy.guarantee import Guarantee, Period, PrivacyUnit, Splits, smallest

QUOTED_DELTA = Fraction(1, 10**10)  # at which a rho is stated as an epsilon

_ZERO = Fraction(0)


class Amount(NamedTuple):
    """A limit or an allowance, as the steward gave it."""

    unit: str  # "rho", "epsilon", or "delta" for selecting groups
    value: Fraction
    delta: Fraction = _ZERO  # that goes with an epsilon

    @property
    def is_pure(self) -> bool:
        return self.unit == "epsilon" and not self.delta

    @property
    def rho(self) -> Fraction:
        if self.delta:
            return rho_for(self.value, self.delta)
        return self.value**2 / 2 if self.is_pure else self.value


class Cost(NamedTuple):
    amount: Fraction = _ZERO
    delta: Fraction = _ZERO

    def plus(self, other: "Cost", sign: int = 1) -> "Cost":
        return Cost(self.amount + sign * other.amount, self.delta + sign * other.delta)


@dataclass(frozen=True)
class Terms:
    """The form of an account. `limit` gives its unit, and binds only if `limited`."""

    limit: Amount
    neighbors: Neighbors
    protects: PrivacyUnit
    limited: bool = False
    delta_limit: Fraction = _ZERO  # for selecting groups
    declared: bool = False  # by a spec; until then the form follows the charges
    splits: Splits = ()  # the total holds for a unit that fits in one piece of each

    @property
    def limits(self) -> list[Amount]:
        deltas = [Amount("delta", self.delta_limit)] * bool(self.delta_limit)
        return [self.limit] * self.limited + deltas

    @property
    def selection_delta(self) -> Fraction:
        """It is set aside in advance: a split that followed the answers could double the delta."""
        is_shared = self.limited and self.limit.delta
        return min(self.delta_limit, self.limit.delta / 2) if is_shared else self.delta_limit

    @property
    def binding(self) -> Amount:
        """The limit, less the delta that is set aside."""
        return self.limit._replace(delta=max(self.limit.delta - self.selection_delta, _ZERO))

    @property
    def order(self) -> float:
        return rho_and_order(self.binding.value, self.binding.delta)[1]

    def capacity(self, amount: Amount) -> Fraction:
        """Return what may be spent. Outside a pure account, an epsilon goes with a delta."""
        if amount.is_pure and not self.limit.is_pure:
            return rho_for(amount.value, self.limit.delta or QUOTED_DELTA)
        return amount.value if self.limit.is_pure else amount.rho

    def stated(self, cost: Fraction) -> Fraction:
        """Return a cost in the steward's unit: the budget of one mechanism that costs as much."""
        if not self.limit.delta or cost <= 0:
            return max(cost, _ZERO)
        return Fraction(f"{float(epsilon_for(cost, self.limit.delta)):.9g}")

    def cost(self, guarantee: Guarantee, analyst: str | None = None) -> Cost:
        if (own := guarantee.for_unit(self.protects)) is None:
            raise BudgetError(
                f"it counts the loss of {_named(self.protects)}, and this protects "
                f"{_named(guarantee.unit)}.\nUse the data set's spec, or another account."
            )
        if smallest(self.splits + guarantee.splits) != self.splits:
            raise BudgetError(
                "its limit or its allowances hold for contributors whom this would split.\n"
                "Raise or remove split under [amounts], or keep another account for it."
            )
        if guarantee.splits and not guarantee.unit.covers(self.protects):
            raise BudgetError(
                "a split is for the size of a whole unit, so all charges must protect that unit.\n"
                "Give them the same [data] id, or keep another account."
            )
        if (loss := own.losses.get(self.neighbors)) is None:
            raise BudgetError(
                'it protects "add-remove" neighbours, which a "replace" release does not.\n'
                'Set neighbors = "add-remove" under [privacy].'
            )
        if not self.limit.is_pure:
            if self.limited and self.limit.delta and self.limit.value and analyst is None:
                return Cost(loss.rho_at(self.order), loss.delta)
            return Cost(loss.rho, loss.delta)
        if loss.epsilon is None:
            raise BudgetError(
                "it is kept in pure epsilon, which Gaussian noise cannot give.\n"
                "Set epsilon, without delta, or change the unit with `noisewall ledger set-limit`."
            )
        return Cost(loss.epsilon, loss.delta)


@dataclass(frozen=True)
class Request:
    """Who pays for a mechanism, and the terms that its spec or its arguments declare."""

    account: str
    budget: Budget
    terms: Terms
    ledger: str | Path | None = None  # None for the default one
    analyst: str | None = None  # whose allowance it also comes out of
    seed: int | None = None  # repeatable, uncharged and not private


class Charge(NamedTuple):
    run: str
    guarantee: Guarantee
    purpose: str
    digest: str = ""
    measured: bool = False
    time: str = ""  # the ledger adds it, and the analyst of the request
    analyst: str | None = None


class Change(NamedTuple):
    """A new limit or, with an analyst, the most that they may have spent in all."""

    time: str
    amount: Amount
    source: str  # "spec" or "command"
    reason: str
    analyst: str | None


@dataclass(frozen=True)
class Account:
    name: str
    terms: Terms
    changes: tuple[Change, ...] = ()
    # By analyst, or None for all, and by period, or None for all time.
    spent: Mapping[tuple[str | None, Period | None], Cost] = field(default_factory=dict)

    def used(self, analyst: str | None = None) -> Cost:
        own = {period: cost for (who, period), cost in self.spent.items() if who == analyst}
        amounts = [(period, cost.amount) for period, cost in own.items()]
        return Cost(worst_case(amounts, self.terms.neighbors), own.get(None, Cost()).delta)

    def spending(self, analyst: str | None, price: Guarantee, sign: int = 1) -> "Account":
        spent, period = dict(self.spent), None if price.loss.delta else price.scope
        for who in dict.fromkeys((None, analyst)):
            spent[who, period] = spent.get((who, period), Cost()).plus(
                self.terms.cost(price, who), sign
            )
        return replace(self, spent=spent)

    @property
    def analysts(self) -> dict[str, Amount]:
        changes = self.changes
        return {c.analyst: c.amount for c in changes if c.analyst and c.amount.unit != "delta"}

    def left(self, analyst: str | None = None, one_query: Fraction = _ZERO) -> Cost:
        """Return what the limit leaves, if there is one, or else the analyst's allowance. By
        default that has its share of the delta, and at least a tenth of it and `one_query`."""
        terms = self.terms
        allowed = Cost(terms.capacity(terms.binding), terms.selection_delta)
        if analyst is not None:
            amount = terms.capacity(self.analysts[analyst])
            share = amount / allowed.amount if terms.limited and allowed.amount else 0
            deltas = [c.amount for c in self.changes if c.analyst == analyst]
            given = [own.value for own in deltas if own.unit == "delta"]
            default = max(allowed.delta * max(share, Fraction(1, 10)), one_query)
            allowed = Cost(amount, given[-1] if given else default)
        return allowed.plus(self.used(analyst), -1)

    def terms_for(self, asked: Terms, price: Guarantee) -> Iterator[Terms]:
        """Yield the terms that a charge would leave the account with, the preferred ones first."""
        terms, wanted = self._limited(self._formed(asked, price), asked, price), asked.delta_limit
        had = [own.value for own in self._earlier_limits if own.unit == "delta"]
        if wanted and wanted not in had and (wanted < terms.delta_limit or not had):
            yield self.covering(replace(terms, delta_limit=wanted))
            if price.loss.delta:
                return
        yield self.covering(terms)  # A charge that needs the whole limit need not give way.

    def covering(self, terms: Terms) -> Terms:
        """Return the terms with at least the delta set aside that selecting groups has spent."""
        if not (terms.limited and terms.limit.delta):
            return terms
        if 2 * self._spent_delta > terms.limit.delta:
            raise BudgetError(
                f'account "{self.name}" has spent delta = {show(self._spent_delta)} on selecting '
                "groups, which is more than half of this limit's.\n"
                "Give a larger one, in the spec or with `noisewall ledger set-limit --delta`."
            )
        return replace(terms, delta_limit=max(terms.delta_limit, self._spent_delta))

    def admit(self, price: Guarantee, analyst: str | None) -> None:
        """Refuse a charge that the account, as it stands, cannot afford."""
        terms, name, unit = self.terms, f'account "{self.name}"', self.terms.limit.unit
        try:
            after = self.spending(analyst, price)
        except BudgetError as error:
            raise BudgetError(f"{name} refuses the charge: {error}") from None
        if analyst is not None and analyst not in self.analysts:
            raise BudgetError(
                f"{quoted(analyst)} has no allowance in {name}.\n"
                "The steward can give one with `noisewall ledger allow`."
            )
        for who in (None, analyst):
            cost = after.used(who).plus(self.used(who), -1)
            left, payer = self.left(who, cost.delta), f"{quoted(who)} has" if who else f"{name} has"
            limit = f"in {name}" if who else f"of its limit of {show(terms.limit.value)}"
            fix = "`noisewall ledger allow`" if who else "`noisewall ledger set-limit`"
            if (who or terms.limited) and cost.amount > left.amount:
                raise BudgetError(
                    f"{payer} {unit} = {show(terms.stated(left.amount))} left {limit}, and this "
                    f"costs {show(terms.stated(cost.amount))}.\nAsk for less. The steward can "
                    f"raise it with {fix}; editing the spec cannot raise it."
                    + " A period adds to every charge that it overlaps."
                    * bool(price.scope)
                )
            if cost.delta > max(left.delta, _ZERO):
                raise BudgetError(
                    f"{payer} delta = {show(max(left.delta, _ZERO))} left for selecting groups, "
                    f"and this costs {show(cost.delta)}.\nList the groups with WHERE ... IN (...), "
                    f"or have the steward lower [query] delta or use {fix} with --unit delta."
                )

    def _formed(self, asked: Terms, price: Guarantee) -> Terms:
        """The first spec decides the form, as far as the earlier charges can be stated in it."""
        own, limit, unit = self.terms, self.terms.limit, self.terms.protects
        if "household" in (unit.kind, price.unit.kind) and not unit.covers(price.unit):
            raise BudgetError(
                f'account "{self.name}" counts the loss of {_named(unit)}, and this protects '
                f"{_named(price.unit)}.\nChange [households], or keep another account for it."
            )
        if own.declared and own.limited and unit.kind == "window" and price.unit.windows > 1:
            raise BudgetError(
                f'the limit of account "{self.name}" is for all time, but an earlier stream made '
                "its total hold for one window.\nCharge this stream to another account."
            )
        if not (own.limited or self.analysts):
            declared = asked.splits if asked.limited else ()
            own = replace(own, splits=smallest(own.splits + declared + price.splits))
        if not (own.declared or own.limited):
            # A pure account may become any other, and another only what a spec says.
            if limit.is_pure or (asked.declared and not asked.limit.is_pure):
                limit = asked.limit
            neighbors = "replace" if own.neighbors == "replace" else price.neighbors
            own = replace(own, limit=limit, neighbors=neighbors, protects=unit.meet(price.unit))
            return replace(own, declared=asked.declared)
        # A ledger before format 4 has no unit of privacy, and a spec's (epsilon, delta) as a rho.
        is_same = asked.declared and not own.declared and limit == Amount("rho", asked.limit.rho)
        limit = asked.limit if is_same and 2 * self._spent_delta < asked.limit.delta else limit
        if not own.limited or (not unit.is_recorded and price.unit.kind != "window"):
            unit = unit.meet(price.unit)
        return replace(own, limit=limit, protects=unit, declared=own.declared or asked.declared)

    def _limited(self, own: Terms, asked: Terms, price: Guarantee) -> Terms:
        """A spec can set or lower the limit, but not raise it. A value that the account has had is
        not applied again, or an unchanged spec would undo the command that raised it."""
        new, old = asked.limit, own.limit
        had = [(one.rho, one.is_pure) for one in self._earlier_limits if one.unit != "delta"]
        if not asked.limited or (own.limited and (new.rho, new.is_pure) in had):
            return own
        is_implied = own.limited and new.rho >= old.rho and (old.is_pure or not new.is_pure)
        if is_implied:  # That is as a rho. At a delta, selection or sampling could still pass it.
            selects = price.loss.delta and 0 < new.delta / 2 < self._spent_delta + price.loss.delta
            is_wider = old.delta <= new.delta and old.value <= new.value
            clashes = old.delta and (selects or price.loss.sampled) and not is_wider
        else:
            frees_delta = own.limited and old.delta and not 0 < new.delta <= old.delta
            clashes = frees_delta or new.is_pure != old.is_pure
        if clashes:
            raise InputError(
                f'[privacy] limit is in another unit than account "{self.name}" is kept in.\n'
                "Remove it, and set the account's limit with `noisewall ledger set-limit`."
            )
        lower = Amount("rho", new.rho) if own.limited and old.unit == "rho" else new
        return own if is_implied else replace(own, limit=lower, limited=True)

    @property
    def _earlier_limits(self) -> list[Amount]:
        return [change.amount for change in self.changes if change.analyst is None]

    @property
    def _spent_delta(self) -> Fraction:
        return self.spent.get((None, None), Cost()).delta


def worst_case(costs: Sequence[tuple[Period | None, Fraction]], neighbors: Neighbors) -> Fraction:
    """Return the most that any record pays (parallel composition). It has one date in each column,
    and pays for the periods that hold it. One that is replaced pays for its new date too."""

    def peak(periods: list[tuple[Period, Fraction]], dates: int) -> Fraction:
        most, open_now = _ZERO, periods[:0]
        for place, (period, cost) in enumerate(periods):  # The worst date starts some period.
            open_now = [*(own for own in open_now if own[0].last >= period.first), (period, cost)]
            later = peak(periods[place + 1 :], dates - 1) if dates > 1 else _ZERO
            most = max(most, sum(own for _, own in open_now) + later)
        return most

    dated = sorted(((p._replace(format=p.format or ""), c) for p, c in costs if p is not None))
    by_column = (list(own) for _, own in groupby(dated, lambda own: own[0][:2]))
    always = sum((cost for period, cost in costs if period is None), _ZERO)
    return always + sum(peak(own, 1 + (neighbors == "replace")) for own in by_column)


def _named(unit: PrivacyUnit) -> str:
    kind = {"household": "households", "window": "a window of events"}.get(unit.kind, "people")
    return (
        f"{kind} by {quoted(unit.key)}" if unit.key else kind.replace("people", "people by record")
    )
