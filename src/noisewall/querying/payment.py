"""Charging a query: its budget, and the delta of selecting its groups.

Delta is added up in an account of its own in the same ledger. So it has the ledger's rules: the
spec can set or lower its limit, and only a logged command can raise it.
"""

from dataclasses import dataclass, replace
from fractions import Fraction
from typing import cast

from noisewall.privacy.accounts import Request
from noisewall.privacy.budget import Budget, Unit, exact
from noisewall.privacy.ledger import Ledger
from noisewall.privacy.noise import NoiseSource
from noisewall.privacy.spending import Spending
from noisewall.privacy.vault import new_run_id
from noisewall.querying.answers import Store
from noisewall.querying.plan import Plan
from noisewall.spec.loading import LoadedSpec

_LONGEST_PURPOSE = 500


@dataclass(frozen=True)
class Payment:
    spending: Spending
    delta: Request | None

    @classmethod
    def of(
        cls, plan: Plan, loaded: LoadedSpec, ledger: Ledger, analyst: str | None, seed: int | None
    ) -> "Payment":
        request, limit = loaded.request, loaded.spec.query.delta_limit
        spending = Spending(ledger, replace(request, budget=plan.budget, analyst=analyst), seed)
        if not plan.delta or limit is None or seed is not None:
            return cls(spending, None)
        account = f"{request.account} (delta)"
        return cls(spending, Request(account, _delta(plan.delta), _delta(exact(limit))))

    def check(self) -> None:
        self.spending.check()
        if self.delta is not None:
            self.spending.ledger.check(self.delta)

    def noise(self, query: str) -> NoiseSource:
        """Delta goes first. If the rest is then refused, it is lost, and nothing is revealed."""
        text = "".join(letter if letter.isprintable() else " " for letter in query)
        purpose, ledger = f"query {text[:_LONGEST_PURPOSE]}", self.spending.ledger
        if self.delta is None:
            return self.spending.noise(purpose)
        with Store.beside(ledger.path).locked("delta"):
            self.check()
            ledger.charge(self.delta, new_run_id(), "", purpose, measured=True)
            return self.spending.noise(purpose)


def _delta(amount: Fraction) -> Budget:
    """A threshold's delta is the same for both kinds of neighbour, so none is ever converted."""
    return Budget(cast(Unit, "delta"), amount, "replace")
