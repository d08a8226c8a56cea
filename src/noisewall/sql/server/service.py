"""What the server does for an analyst, apart from HTTP."""

import math
from dataclasses import dataclass
from typing import Any, Self

from pydantic import BaseModel, StrictBool, ValidationError

from noisewall.accounting.totals import allowance
from noisewall.errors import quoted
from noisewall.spec.base import Amount, Share
from noisewall.sql.answers import as_record
from noisewall.sql.runner import QueryRunner
from noisewall.sql.server.verification import SyntheticData, verdicts
from noisewall.sql.terms import QueryError, SqlColumn

Record = dict[str, Any]

_MAX_LISTED = 100
_EXAMPLE = '{"sql": "SELECT COUNT(*) FROM data", "rho": 0.01}'


class QueryRequest(BaseModel, extra="forbid"):
    """The body of `POST /api/query`: the SQL, and either the rho or the epsilon to spend."""

    sql: str
    rho: Amount | None = None
    epsilon: Amount | None = None
    dry_run: StrictBool = False

    @classmethod
    def read(cls, body: bytes) -> Self:
        """Return the request in a JSON body, or raise a QueryError that says what is wrong."""
        try:
            asked = cls.model_validate_json(body)
        except ValidationError as error:
            problem = error.errors()[0]
            place = quoted(problem["loc"][0]) if problem["loc"] else "the body"
            raise QueryError(f"{place}: {problem['msg']}.\nSend JSON such as {_EXAMPLE}.") from None
        if (asked.rho is None) == (asked.epsilon is None):
            raise QueryError("the request must say what to spend.\nGive either rho or epsilon.")
        return asked


class CheckRequest(QueryRequest):
    """The body of `POST /api/check`, which adds how far a synthetic result may be off."""

    relative: Share = 0.05
    absolute: Share = 0


@dataclass(frozen=True)
class AnalystService:
    """The server's API. Each method takes the analyst's name and the body, and returns JSON.

    Only a `QueryError` or a `BudgetError` from here may be shown to the analyst.
    """

    runner: QueryRunner
    synthetic: SyntheticData | None

    def account(self, analyst: str, _: bytes) -> Record:
        """Return the analyst's allowance, and the tables and columns that SQL may name."""
        request = self.runner.loaded.request
        account = self.runner.ledger.standing(request)
        own = dict.fromkeys(("allowance", "spent", "left", "delta_spent", "delta_left"), 0.0)
        return {
            "name": request.account,
            "analyst": analyst,
            "unit": account.terms.limit.unit,
            "unit_delta": float(account.terms.limit.delta),
            **(allowance(account, analyst) if analyst in account.analysts else own),
            "synthetic": self.synthetic is not None,
            "tables": [
                {"name": r.name, "key": r.key, "columns": list(map(_described, r.columns))}
                for r in self.runner.catalog.relations
            ],
        }

    def query(self, analyst: str, body: bytes) -> Record:
        """Answer a `QueryRequest` from the analyst's allowance."""
        asked = QueryRequest.read(body)
        plan = self.runner.plan(asked.sql, asked.rho, asked.epsilon)
        return as_record(self.runner.run(plan, analyst, None, False, asked.dry_run))

    def check(self, analyst: str, body: bytes) -> Record:
        """Answer a `CheckRequest`, with a verdict on each result from the synthetic data."""
        asked = CheckRequest.read(body)
        if self.synthetic is None:
            raise QueryError("this server has no synthetic data.\nAsk the steward to name a file.")
        plan = self.runner.plan(asked.sql, asked.rho, asked.epsilon)
        synthetic = self.synthetic.result(plan)  # before the charge, since it can fail
        real = self.runner.run(plan, analyst, None, False, asked.dry_run)
        checks = verdicts(plan.query, real.table, synthetic, asked.relative, asked.absolute)
        return as_record(real) | {"checks": list(checks)}


def _described(column: SqlColumn) -> Record:
    record: Record = {"name": column.name, "type": column.kind}
    if column.kind == "number":
        ends = zip(("low", "high"), column.range, strict=True)
        return record | {side: end for side, end in ends if math.isfinite(end)}
    if column.domain is not None:
        values = column.domain[column.stored].unique(maintain_order=True)
        if len(values) <= _MAX_LISTED:
            record["values"] = values.to_list()
    return record
