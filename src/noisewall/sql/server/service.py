"""What the server does for an analyst, apart from HTTP."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import ROUND_FLOOR, Context
from fractions import Fraction

from noisewall.accounting.totals import allowance
from noisewall.errors import BudgetError, quoted
from noisewall.privacy.accounts import Account
from noisewall.sql.answers import Answer
from noisewall.sql.catalog import DATA
from noisewall.sql.plan import QueryPlan
from noisewall.sql.relations import Relation
from noisewall.sql.runner import QueryRunner
from noisewall.sql.server.answering import Analyst, as_reply
from noisewall.sql.server.listing import entries, share
from noisewall.sql.server.schemas import CheckRequest, QueryRequest, Record
from noisewall.sql.server.verification import SyntheticData, verdicts
from noisewall.sql.terms import TIMES, QueryError, SqlColumn

_MAX_LISTED = 100


class NoSuchAnswerError(QueryError):
    """The analyst's history has no answer of that number."""


@dataclass(frozen=True)
class AnalystService:
    """The server's API. Each method takes the name of the analyst who asks.

    Only a `QueryError` or a `BudgetError` from here may be shown to the analyst.
    """

    runner: QueryRunner
    synthetic: SyntheticData | None

    def account(self, analyst: str) -> Record:
        """Return the analyst's allowance, and the tables and columns that SQL may name."""
        request = self.runner.loaded.request
        account = self.runner.ledger.standing(request)
        own = dict.fromkeys(("allowance", "spent", "left", "delta_spent", "delta_left"), 0.0)
        names = {DATA: self.runner.loaded.spec.query.table}
        return {
            "name": request.account,
            "analyst": analyst,
            "unit": account.terms.limit.unit,
            "unit_delta": float(account.terms.limit.delta),
            **(allowance(account, analyst) if analyst in account.analysts else own),
            "additive": _additive(account, analyst),
            "synthetic": self.synthetic is not None,
            "tables": [
                {
                    "name": names.get(r.name, r.name),
                    "key": r.key,
                    "columns": list(map(_described, _columns(r))),
                }
                for r in self.runner.catalog.relations
            ],
        }

    def query(self, analyst: str, asked: QueryRequest) -> Record:
        """Answer a query from the analyst's allowance."""
        asker = Analyst(analyst, self.runner)
        return self._ask(asker, asker.plan(asked), asked)[1]

    def check(self, analyst: str, asked: CheckRequest) -> Record:
        """Answer a query, with a verdict on each result from the synthetic data."""
        if self.synthetic is None:
            raise QueryError("this server has no synthetic data.\nAsk the steward to name a file.")
        asker = Analyst(analyst, self.runner)
        plan = asker.plan(asked)
        synthetic = self.synthetic.result(plan)  # before the charge, since it can fail
        real, reply = self._ask(asker, plan, asked)
        checks = verdicts(plan.query, real.table, synthetic, asked.relative, asked.absolute)
        return reply | {"checks": list(checks)}

    def history(self, analyst: str) -> Record:
        """Return the queries that the analyst has paid for."""
        return {"entries": entries(Analyst(analyst, self.runner))}

    def kept(self, analyst: str, number: str) -> tuple[Answer, int]:
        """Return an answer from the analyst's history as a repeat, with its number."""
        history = Analyst(analyst, self.runner).history
        with suppress(ValueError):
            if (answer := history.answer(int(number))) is not None:
                return replace(answer, privacy=answer.privacy | {"repeat": True}), int(number)
        raise NoSuchAnswerError(
            f"your history has no answer {quoted(number)}.\nTake an id from /api/history."
        )

    def _ask(self, analyst: Analyst, plan: QueryPlan, asked: QueryRequest) -> tuple[Answer, Record]:
        answer, number = analyst.ask(plan, asked)
        reply = as_reply(answer, number)
        if asked.dry_run:
            account = self.runner.ledger.standing(self.runner.loaded.request)
            reply["share"] = 0.0 if answer.privacy["repeat"] else None
            with suppress(BudgetError):  # A note says why the account cannot take this price.
                if not answer.privacy["repeat"]:
                    reply["share"] = share(account, analyst.name, plan.price)
        return answer, reply


def _additive(account: Account, analyst: str) -> Record:
    """Return an allowance in the unit that adds up, which an epsilon with a delta does not."""
    terms, whole, left = account.terms, Fraction(0), Fraction(0)
    if analyst in account.analysts:
        whole = terms.capacity(account.analysts[analyst])
        left = max(account.left(analyst).amount, left)
    divide = Context(9, ROUND_FLOOR).divide
    return {
        "unit": "epsilon" if terms.limit.is_pure else "rho",
        "allowance": float(divide(*whole.as_integer_ratio())),
        "left": float(divide(*left.as_integer_ratio())),
    }


def _columns(relation: Relation) -> list[SqlColumn]:
    return [own for own in relation.named.values() if own is not relation.person]


def _described(column: SqlColumn) -> Record:
    record: Record = {"name": column.name, "type": "key" if column.is_opaque else column.kind}
    if column.is_opaque or column.kind in TIMES:
        return record
    if column.kind == "number":
        ends = zip(("low", "high"), column.range, strict=True)
        return record | {side: end for side, end in ends if math.isfinite(end)}
    if column.domain is not None:
        values = column.domain[column.stored].unique(maintain_order=True)
        if len(values) <= _MAX_LISTED:
            record["values"] = values.to_list()
    return record
