"""A guarantee as the keys that every statement, explanation and report shows."""

import math
from collections.abc import Iterable
from fractions import Fraction
from functools import partial
from typing import Any, Literal

from noisewall.accounting.sizes import loss_by_size
from noisewall.privacy.accounts import QUOTED_DELTA
from noisewall.privacy.budget import exact
from noisewall.privacy.conversion import epsilon_for, rho_for
from noisewall.privacy.guarantee import Guarantee, Invariant, Loss, Period


def stated(guarantee: Guarantee, delta: float | None) -> dict[str, Any]:
    """Return the loss, the neighbours and the unit of privacy, as a statement shows them."""
    unit = {"neighbors": guarantee.neighbors, "protected_unit": guarantee.unit.kind}
    by_size = loss_by_size([guarantee], guarantee.neighbors, partial(stated_loss, delta=delta))
    return stated_loss(guarantee.loss, delta) | unit | by_size


def stated_loss(loss: Loss, delta: float | None) -> dict[str, Any]:
    """Return a loss as `epsilon`, or as `rho` with the epsilon and delta that it implies.

    `delta` is the one that the steward gave with an epsilon, if they did.
    """
    if loss.epsilon is not None:
        return {"epsilon": above(loss.epsilon)}
    quoted = QUOTED_DELTA if delta is None else exact(delta)
    pair = {"epsilon": above(epsilon_at(loss.rho, quoted)), "delta": float(quoted)}
    return {"rho": above(loss.rho)} | ({"implies": pair} if delta is None else pair)


def own_unit(loss: Loss) -> tuple[Literal["rho", "epsilon"], Fraction]:
    """Return a loss as a pure epsilon if it is one, and otherwise as a rho."""
    return ("rho", loss.rho) if loss.epsilon is None else ("epsilon", loss.epsilon)


def listed(invariants: Iterable[Invariant]) -> list[dict[str, Any]]:
    """Return invariants as a statement shows them."""
    return [
        {"table": list(table), "level": level} | ({} if of == "records" else {"of": of})
        for table, level, of in invariants
    ]


def dated(period: Period | None) -> dict[str, Any]:
    """Return the key `period` of a statement, or nothing."""
    return (
        {"period": {"column": period.column, "from": period.first, "to": period.last}}
        if period
        else {}
    )


def epsilon_at(rho: Fraction, delta: Fraction) -> Fraction:
    """Return an epsilon that this rho gives: the very one that it came from, if it did."""
    epsilon = epsilon_for(rho, delta)
    rounder = Fraction(f"{float(epsilon):.9g}")
    return rounder if rounder and rho_for(rounder, delta) == rho else epsilon


def above(amount: Fraction) -> float:
    """Return the least float that is not below the amount, or the float that prints as it."""
    nearest = float(amount)
    is_enough = nearest >= amount or Fraction(str(nearest)) == amount
    return nearest if is_enough else math.nextafter(nearest, math.inf)
