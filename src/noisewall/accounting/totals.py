"""The one answer to what an account has spent, in the steward's own unit."""

import json
import math
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import Any

from noisewall.accounting.accountant import least_epsilon, smallest_passing
from noisewall.accounting.sizes import loss_by_size, worst_loss
from noisewall.accounting.statement import above, dated, epsilon_at, listed, own_unit
from noisewall.errors import InputError, suggestion
from noisewall.io.display import Summary
from noisewall.privacy.accounts import QUOTED_DELTA, Account, Amount, Charge, Request, Terms
from noisewall.privacy.budget import exact
from noisewall.privacy.conversion import rho_and_order, rho_for
from noisewall.privacy.guarantee import Guarantee, Invariant, Loss
from noisewall.privacy.ledger import Ledger
from noisewall.spec.facts import stated_guarantee

_OF_DELTA = " (delta)"  # After an account's name, this selects its limit on selecting groups.


def ledger(ledger: str | Path | None = None) -> Summary:
    """Return what each account of a ledger has spent. It costs no budget.

    Args:
        ledger: The ledger's file. By default it is the one in your data directory.

    Returns:
        A dict with the file's path as `ledger`, and a list of `accounts`. Each account has its
        `name`, the total `epsilon` and `delta`, the unit of privacy that they hold for as
        `protects`, the `invariants` that were published, its `charges`, and `spent`, `limit` and
        `left` in the account's own `unit`. docs/ledger.md lists the other keys.

    Raises:
        InputError: The file is no ledger, or has been lost.

    Example:
        >>> import numpy as np
        >>> import noisewall
        >>> ages = np.array([34, 71, 58])
        >>> _ = noisewall.models.SparseVector(ages, account="staff", epsilon=0.5, ledger="my.db")
        >>> [(own["name"], own["epsilon"]) for own in noisewall.ledger("my.db")["accounts"]]
        [('staff', 0.5)]
    """
    book = Ledger.at(ledger)
    accounts = [total(*found) | history(*found) for found in book.accounts()]
    return Summary({"ledger": str(book.path), "accounts": accounts}, "The ledger", "accounts")


def named_account(book: Ledger, name: str) -> tuple[Account, list[Charge]]:
    """Return an account with its charges, or refuse an unknown name."""
    if not (name and (accounts := book.accounts(name))):
        hint = suggestion(name, [account.name for account, _ in book.accounts()])
        raise InputError(f'{book.path} has no account "{name}".\n{hint}')
    return accounts[0]


def standing(request: Request) -> dict[str, Any]:
    """Return the total of a spec's account, under the limit that its next charge would meet."""
    book = Ledger.at(request.ledger)
    charges = [charge for _, own in book.accounts(request.account) for charge in own]
    return total(book.standing(request), charges)


def total(account: Account, charges: list[Charge], delta: float | None = None) -> dict[str, Any]:
    """Return an account's guarantee and balance.

    `delta` is the one at which a rho is quoted as an epsilon, in place of the account's own.
    """
    terms, limit = account.terms, account.terms.limit
    own = [
        replace(found, period=charge.guarantee.scope)
        for charge in charges
        if (found := charge.guarantee.for_unit(terms.protects))
    ]
    loss = worst_loss(own, terms.neighbors)
    invariants = dict.fromkeys(found for charge in charges for found in _invariants(charge))
    unrecorded = sum(charge.guarantee.unit.kind == "unrecorded" for charge in charges)
    epsilon, stated_delta = _epsilon_and_delta(terms, loss, exact(delta) if delta else None)
    whole = Guarantee(terms.protects, {terms.neighbors: loss})
    left, spent = account.left(), epsilon if limit.delta else terms.cost(whole).amount
    is_known = terms.protects.kind == "window" or not (
        unrecorded or terms.protects.kind == "unrecorded"
    )
    capacity = terms.capacity(terms.binding) if terms.limited and limit.value else None
    keys = {charge.guarantee.unit.key for charge in charges} - {None}

    def shown(sized: Loss) -> dict[str, Any]:
        pair = _epsilon_and_delta(terms, sized, exact(delta) if delta else None)
        rho = {} if limit.is_pure else {"rho": above(sized.rho)}
        return rho | dict(zip(("epsilon", "delta"), map(above, pair), strict=True))

    return {
        "name": account.name,
        "epsilon": above(epsilon),
        "delta": above(stated_delta),
        **({} if limit.is_pure else {"rho": above(loss.rho)}),
        **loss_by_size(own, terms.neighbors, shown),
        **(
            {"periods": len(periods)}
            if (periods := {found.scope for found in own} - {None})
            else {}
        ),
        **({"limit_up_to": dict(terms.splits)} if terms.splits and terms.limited else {}),
        "protects": terms.protects.kind if is_known else "record",
        "key": terms.protects.key if is_known else None,
        "neighbors": terms.neighbors,
        "same_owner": terms.neighbors == "replace" and bool(keys - {terms.protects.key}),
        "for_households": terms.protects.kind == "household",
        "invariants": listed(invariants),
        "unrecorded_charges": unrecorded,
        "sampled": bool(loss.sampled),
        "unit": limit.unit,
        "unit_delta": float(limit.delta),
        "spent": float(spent),
        "spent_exactly": str(spent),
        "limit": float(limit.value) if terms.limited else None,
        "left": float(spendable(terms, left.amount)) if terms.limited else None,
        "used": float(1 - left.amount / capacity) if capacity else None,
        "selection": {"spent": float(loss.delta), "limit": float(terms.selection_delta)},
        "analysts": {name: allowance(account, name) for name in account.analysts},
    }


def allowance(account: Account, analyst: str) -> dict[str, Any]:
    """Return what an analyst was given, has spent and has left."""
    terms, given, left = account.terms, account.analysts[analyst], account.left(analyst)
    used, delta = account.used(analyst)
    is_in_own_unit = (given.unit, given.delta) == (terms.limit.unit, terms.limit.delta)
    return {
        "allowance": float(given.value if is_in_own_unit else terms.stated(terms.capacity(given))),
        "spent": float(terms.stated(used)),
        "left": float(spendable(terms, left.amount)),
        "delta_spent": float(delta),
        "delta_left": float(max(left.delta, Fraction(0))),
    }


def spendable(terms: Terms, cost: Fraction) -> Fraction:
    """Return the largest budget, in the steward's unit, that costs no more."""
    budget = terms.stated(cost)
    if terms.limit.delta and budget and rho_for(budget, terms.limit.delta) > cost:
        return Fraction(f"{float(budget) * (1 - 1e-7):.9g}")
    if exact(float(budget)) > budget:  # It must still fit as it is shown.
        return exact(math.nextafter(float(budget), 0))
    return budget


def history(account: Account, charges: list[Charge]) -> dict[str, Any]:
    """Return an account's charges and the changes of its limit."""

    def charged(charge: Charge) -> dict[str, Any]:
        loss = charge.guarantee.loss
        unit, amount = own_unit(loss)
        return {
            "time": charge.time,
            unit: float(amount),
            "delta": float(loss.delta),
            "neighbors": charge.guarantee.neighbors,
            "protects": charge.guarantee.unit.kind,
            "invariants": listed(_invariants(charge)),
            **dated(charge.guarantee.period),
            **({"holds_up_to": dict(charge.guarantee.splits)} if charge.guarantee.splits else {}),
            "cost": float(stated_cost(account.terms, charge)),
            "purpose": charge.purpose,
            "finished": charge.measured,
            "analyst": charge.analyst,
        }

    limits = [change for change in account.changes if change.analyst is None]
    return {
        "charges": list(map(charged, charges)),
        "limit_changes": [
            {"time": c.time, "limit": float(c.amount.value), "unit": c.amount.unit}
            | {"unit_delta": float(c.amount.delta), "source": c.source, "reason": c.reason}
            for c in limits
        ],
    }


def stated_cost(terms: Terms, charge: Charge) -> Fraction:
    """Return what one charge would spend of an empty account, in the steward's unit."""
    if terms.limit.delta and charge.guarantee.loss.sampled and not terms.limited:
        own = charge.guarantee.for_unit(terms.protects) or charge.guarantee
        return _epsilon_and_delta(terms, own.losses[terms.neighbors], None)[0]
    return terms.stated(terms.cost(charge.guarantee).amount)


def given_amount(terms: Terms, value: float, unit: str | None, delta: float | None) -> Amount:
    """Return a limit or an allowance from a command, by default in the account's own unit."""
    if unit not in (None, "rho", "epsilon", "delta"):
        raise InputError(f'--unit is "{unit}".\nGive rho, epsilon or delta.')
    if delta is not None and (unit not in (None, "epsilon") or not 0 < delta < 1):
        raise InputError("--delta goes with an epsilon.\nGive a number between 0 and 1.")
    if unit == "delta" and value >= 1:
        raise InputError(f"a delta of {value:g} promises nothing.\nGive a number such as 1e-6.")
    if delta is not None:
        return Amount("epsilon", exact(value), exact(delta))
    if unit in (None, terms.limit.unit):
        return terms.limit._replace(value=exact(value))
    return Amount(str(unit), exact(value))


def account_and_unit(book: Ledger, name: str, unit: str | None) -> tuple[Account, str | None]:
    """Return the account that a command names, and the unit of the amount that it gives."""
    if name.endswith(_OF_DELTA) and book.find_account(name) is None:
        name, unit = name.removesuffix(_OF_DELTA), "delta"
    return named_account(book, name)[0], unit


def _epsilon_and_delta(
    terms: Terms, loss: Loss, asked: Fraction | None
) -> tuple[Fraction, Fraction]:
    """Return the least epsilon that is known, and its delta with that of selecting groups."""
    if loss.epsilon is not None and (terms.limit.is_pure or not loss.epsilon):
        return loss.epsilon, loss.delta
    whole = asked or terms.limit.delta or QUOTED_DELTA + loss.delta
    whole += loss.delta if whole <= loss.delta else 0
    delta = whole - loss.delta
    bounds = [epsilon_at(loss.rho, delta), *filter(None, [loss.epsilon])]
    if loss.sampled and terms.limited and terms.limit.delta and terms.limit.value:
        bounds.append(_least_limit(loss, min(delta, terms.binding.delta), terms.limit.value))
    elif loss.sampled:  # This holds for budgets that were fixed in advance.
        bounds.append(least_epsilon(loss, delta))
    return min(bounds), whole


def _least_limit(loss: Loss, delta: Fraction, limit: Fraction) -> Fraction:
    """Return the least limit that would have admitted the loss.

    Each epsilon fixes its own Rényi order, so the bound holds for adaptively chosen budgets.
    """

    def takes(epsilon: Fraction) -> bool:
        rho, order = rho_and_order(epsilon, delta)
        return loss.rho_at(order) <= rho

    return smallest_passing(takes, limit if takes(limit) else epsilon_at(loss.rho, delta), 30)


def _invariants(charge: Charge) -> tuple[Invariant, ...]:
    """Return the invariants that a charge published.

    A ledger before format 4 did not record them, but the release's folder may still have them.
    """
    if not charge.guarantee.unit.is_recorded and charge.digest:
        with suppress(OSError, ValueError, KeyError, TypeError):
            statement = json.loads(Path(charge.purpose, "privacy.json").read_bytes())
            return stated_guarantee(statement).invariants
    return charge.guarantee.invariants
