"""What an analyst can ask for, apart from how it travels."""

import json
import math
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from noisewall.accounting.totals import allowance
from noisewall.errors import quoted
from noisewall.spec.base import Amount, Share
from noisewall.sql.answers import as_record
from noisewall.sql.plan import QueryPlan
from noisewall.sql.runner import QueryRunner
from noisewall.sql.server.verification import SyntheticData, verdicts
from noisewall.sql.terms import QueryError, SqlColumn

Record = dict[str, Any]

_MAX_LISTED = 100


class QueryRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    sql: str
    rho: Amount | None = None
    epsilon: Amount | None = None
    dry_run: Annotated[bool, Field(strict=True)] = False


class CheckRequest(QueryRequest):
    relative: Share = 0.05
    absolute: Share = 0


_Form = TypeVar("_Form", bound=QueryRequest)


@dataclass(frozen=True)
class AnalystService:
    """Only a `QueryError` or a `BudgetError` from here may be shown to the analyst."""

    runner: QueryRunner
    synthetic: SyntheticData | None

    def account(self, analyst: str, _: bytes) -> Record:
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
        asked = _read(QueryRequest, body)
        respond = self.runner.preview if asked.dry_run else self.runner.answer
        return as_record(respond(self._plan(asked), analyst, None, False))

    def check(self, analyst: str, body: bytes) -> Record:
        asked = _read(CheckRequest, body)
        if self.synthetic is None:
            raise QueryError("this server has no synthetic data.\nAsk the steward to name a file.")
        plan = self._plan(asked)
        synthetic = self.synthetic.result(plan)
        respond = self.runner.preview if asked.dry_run else self.runner.answer
        real = respond(plan, analyst, None, False)
        checks = verdicts(plan.query, real.table, synthetic, asked.relative, asked.absolute)
        return as_record(real) | {"checks": list(checks)}

    def _plan(self, asked: QueryRequest) -> QueryPlan:
        return self.runner.plan(asked.sql, asked.rho, asked.epsilon)


def _read(form: type[_Form], body: bytes) -> _Form:
    try:
        asked = form.model_validate_json(body)
    except ValidationError as error:
        problem = error.errors()[0]
        place = quoted(problem["loc"][0]) if problem["loc"] else "the body"
        example = json.dumps({"sql": "SELECT COUNT(*) FROM data", "rho": 0.01})
        raise QueryError(f"{place}: {problem['msg']}.\nSend JSON such as {example}.") from None
    if (asked.rho is None) == (asked.epsilon is None):
        raise QueryError("the request must say what to spend.\nGive rho or epsilon, but not both.")
    return asked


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
