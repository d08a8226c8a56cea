"""Who pays for a model, how much, and whom it protects."""

from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Any, get_args

from noisewall.accounting.statement import above, own_unit
from noisewall.errors import ArgumentError, log, quoted
from noisewall.io.specs import SpecSource, load_spec
from noisewall.privacy import accounts
from noisewall.privacy.accounts import Request
from noisewall.privacy.budget import Budget, Neighbors
from noisewall.privacy.guarantee import NOT_PRIVATE, Guarantee, PrivacyUnit
from noisewall.spec.model import PrivacySection, Spec
from noisewall.spec.options import number_within, whole_within

_MIN_EPSILON = Fraction(1, 10**6)  # of one draw, whose noise then fits 64 bits


@dataclass(frozen=True)
class Access:
    """The caller's terms, once they are checked and joined with those of the spec."""

    request: Request
    spec: Spec

    @property
    def budget(self) -> Budget:
        return self.request.budget

    @property
    def max_rows(self) -> int:
        """Return the contribution bound, which scales every sensitivity."""
        return self.spec.data.max_rows or 1

    def check_size(self, budget: Budget, parts: int) -> None:
        """Refuse a budget too small to cut into so many parts."""
        minimum = (_MIN_EPSILON * self.max_rows) ** (2 if budget.unit == "rho" else 1) * parts
        if budget.amount < minimum:
            raise ArgumentError(
                f"with {budget}, nothing but noise would be left.\n"
                f"Give at least {float(minimum):g}."
            )

    def statement(self, guarantee: Guarantee) -> dict[str, Any]:
        """Return the guarantee as the attribute `privacy_` shows it."""
        private, loss = self.request.seed is None, guarantee.loss
        if not private:
            log.warning(NOT_PRIVATE)
        unit, amount = own_unit(loss)
        return {
            "private": private,
            **({"account": self.request.account} if private else {"warning": NOT_PRIVATE}),
            unit: above(amount),
            "neighbors": guarantee.neighbors,
            "protects": "row" if guarantee.unit.key is None else guarantee.unit.kind,
        }


@dataclass(kw_only=True, eq=False, repr=False)
class TrainingTerms:
    """The arguments that say who pays and how much, as the caller gave them."""

    epsilon: float | None = None
    delta: float | None = None
    rho: float | None = None
    neighbors: Neighbors | None = None
    account: str | None = None
    spec: SpecSource | None = None
    ledger: str | Path | None = None
    analyst: str | None = None
    seed: int | None = None


def access_under(terms: TrainingTerms) -> Access:
    """Check the terms, and return the request that they make of the ledger."""
    given = _amounts(terms)
    for name, kinds in (("account", str), ("analyst", str), ("ledger", str | Path)):
        value = getattr(terms, name)
        if value is not None and not (isinstance(value, kinds) and str(value).strip()):
            raise ArgumentError(f"{name} is {quoted(value)}.\nGive its name as text.")
    if terms.neighbors not in (None, *get_args(Neighbors)):
        raise ArgumentError(
            f'neighbors is {quoted(terms.neighbors)}.\nGive "replace" or "add-remove".'
        )
    request, spec = _by_name(terms, given) if terms.spec is None else _by_spec(terms, given)
    seed = None if terms.seed is None else whole_within("seed", terms.seed, 0, 2**63)
    return Access(replace(request, ledger=terms.ledger, analyst=terms.analyst, seed=seed), spec)


def _amounts(terms: TrainingTerms) -> dict[str, float]:
    """Return those of rho, epsilon and delta that are given, if they make a budget."""
    given = {
        name: number_within(name, value, 1e-15, 0.5 if name == "delta" else 1e15)
        for name in ("rho", "epsilon", "delta")
        if (value := getattr(terms, name)) is not None
    }
    is_a_budget = list(given) in (["rho"], ["epsilon"], ["epsilon", "delta"])
    if not is_a_budget and (given or terms.spec is None):
        raise ArgumentError(
            f"the budget is given as {' and '.join(given) or 'nothing'}.\n"
            "Give rho, or epsilon, or epsilon and delta."
        )
    return given


def _section(given: dict[str, float], neighbors: Neighbors) -> PrivacySection:
    return PrivacySection.model_validate({**given, "neighbors": neighbors})


def _by_name(terms: TrainingTerms, given: dict[str, float]) -> tuple[Request, Spec]:
    """Return the request to a named account, and an empty spec that protects one row."""
    if terms.account is None and terms.seed is None:
        raise ArgumentError(
            "there is no account to charge.\nGive the data set's name as account, or its spec."
        )
    section = _section(given, terms.neighbors or "replace")
    form = accounts.Terms(section.amount(0), section.neighbors, PrivacyUnit())
    return Request((terms.account or "").strip(), section.budget, form), Spec(name="model")


def _by_spec(terms: TrainingTerms, given: dict[str, float]) -> tuple[Request, Spec]:
    """Return the request to a spec's account, and that spec."""
    if terms.account is not None or not isinstance(terms.spec, str | Path | dict):
        raise ArgumentError(
            "spec must be a path or a dict, and names the account itself.\n"
            "Give either a spec or an account."
        )
    loaded = load_spec(terms.spec, given.get("rho"), given.get("epsilon"), needs_tables=False)
    request, neighbors = loaded.request, loaded.spec.privacy.neighbors
    if terms.neighbors not in (None, neighbors):
        raise ArgumentError(
            f'{loaded.name} protects "{neighbors}" neighbours.\nLeave neighbors out.'
        )
    if "delta" in given:
        request = replace(request, budget=_section(given, neighbors).budget)
    return request, loaded.spec
