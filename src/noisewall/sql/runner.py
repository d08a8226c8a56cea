"""The order of answering: plan, look for a stored answer, and only then ask the kernel."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import duckdb

from noisewall.compute.database import database_of
from noisewall.errors import BudgetError, InputError, before_the_charge
from noisewall.privacy.accounts import Request
from noisewall.privacy.guarantee import NOT_PRIVATE
from noisewall.privacy.ledger import Ledger
from noisewall.privacy.mechanisms.aggregates import PrivateAggregates, PrivateTables
from noisewall.spec.fields import Relations
from noisewall.spec.loading import LoadedSpec, overridden
from noisewall.sql.answers import Answer, AnswerStore
from noisewall.sql.catalog import DATA, Catalog
from noisewall.sql.fields import check_paths, private_relation
from noisewall.sql.measurements import NoisyResult
from noisewall.sql.measuring import measure
from noisewall.sql.people import person_key
from noisewall.sql.plan import QueryPlan, declared_delta
from noisewall.sql.postprocessing import empty_table, finish
from noisewall.sql.query import Query
from noisewall.sql.statement import notes, statement

_LONGEST_PURPOSE = 500


class QueryRunner:
    """Answers queries on one data set. Threads may share it."""

    def __init__(
        self, loaded: LoadedSpec, ledger: Ledger, data: Any, tables: Mapping[str, Any]
    ) -> None:
        self.loaded, self.ledger = loaded.paid_by(ledger.path), ledger
        self.database = database_of(__name__)
        self.catalog = catalog = Catalog.declared(loaded, tables)
        self._given, self._store = {**tables, DATA: data}, AnswerStore.beside(ledger.path)
        private = [own for own in catalog.relations if own.public is None]
        relations = [private_relation(catalog, own, self._given.get(own.name)) for own in private]
        self.tables = PrivateTables(
            Relations(loaded.spec, loaded.folder, catalog.geography, relations)
        )

    def plan(self, sql: str, rho: float | None, epsilon: float | None) -> QueryPlan:
        with before_the_charge():
            budget = overridden(self.loaded.spec.privacy, rho, epsilon).budget
            return QueryPlan.of(Query.read(sql, self.catalog), budget, self.database)

    def preview(
        self, plan: QueryPlan, analyst: str | None, seed: int | None, fresh: bool
    ) -> Answer:
        """A dry run, which reads no record and writes nothing."""
        remarks = list(notes(plan, NoisyResult()))
        stored = self._store.get(digest := self._digest(plan, analyst)) if seed is None else None
        is_repeat = stored is not None and not fresh
        try:
            if seed is None and not is_repeat:
                request = self._request(plan, analyst, None)
                PrivateAggregates.check(request, plan.price, _run_name(digest, plan, stored))
        except BudgetError as error:
            remarks.append(f"The ledger would refuse it: {' '.join(str(error).splitlines())}")
        privacy = statement(plan, NoisyResult(), plan.price, seed is None)
        privacy |= {"repeat": is_repeat, "answered": None}
        return Answer(empty_table(plan.query, self.database), privacy, tuple(remarks))

    def answer(self, plan: QueryPlan, analyst: str | None, seed: int | None, fresh: bool) -> Answer:
        digest, stored = self._digest(plan, analyst) if seed is None else "", None
        with ExitStack() as held:
            with before_the_charge():
                if seed is None:
                    # Whoever asks the same at the same time waits, and then pays nothing.
                    held.enter_context(self._store.locked(digest[:2]))
                    if (stored := self._store.get(digest)) is not None and not fresh:
                        return replace(stored, privacy=stored.privacy | {"repeat": True})
                name = _run_name(digest, plan, stored)
                kernel = held.enter_context(self._prepared(plan, analyst, seed, name))
                text = "".join(c if c.isprintable() else " " for c in plan.query.text)
                kernel.charge(f"query {text[:_LONGEST_PURPOSE]}")
            try:
                noisy = measure(plan, kernel)
            except (duckdb.OutOfMemoryException, MemoryError):
                raise InputError(
                    "the query ran out of memory.\nAsk the same again with more: it is paid for."
                ) from None
            now = datetime.now(UTC).isoformat(timespec="seconds") if seed is None else None
            privacy = statement(plan, noisy, kernel.guarantee(), seed is None)
            privacy |= {"repeat": False, "answered": now}
            remarks = [NOT_PRIVATE] * (seed is not None) + [*notes(plan, noisy)]
            answer = Answer(finish(plan, noisy, self.database), privacy, tuple(remarks))
            if seed is None:
                self._store.put(digest, answer)
            kernel.finish()
            return answer

    def _request(self, plan: QueryPlan, analyst: str | None, seed: int | None) -> Request:
        return replace(self.loaded.request, budget=plan.budget, analyst=analyst, seed=seed)

    def _prepared(
        self, plan: QueryPlan, analyst: str | None, seed: int | None, name: str
    ) -> PrivateAggregates:
        check_paths(self.catalog, self._given)
        request = self._request(plan, analyst, seed)
        return PrivateAggregates(self.tables, request, plan.price, name, plan.rows)

    def _digest(self, plan: QueryPlan, analyst: str | None) -> str:
        """Of all that makes two queries the same. No record has a part in it."""
        query, spec = plan.query, self.loaded.spec
        described = spec.model_dump(
            mode="json",
            include={"data", "geography", "attributes", "groupings", "query"},
            exclude={"query": {"delta_limit"}},
            exclude_defaults=True,
        )
        paths = {n: str(given) for n, given in self._given.items() if isinstance(given, str | Path)}
        aggregates = [
            (a.function, a.argument and a.argument.sql, a.rank, a.of_sample)
            for a in query.aggregates
        ]
        parts = [
            (self.loaded.request.account.casefold(), analyst, plan.budget.neighbors),
            (plan.budget.unit, plan.budget.amount, plan.delta and declared_delta(query)),
            (described, person_key(spec)),
            (self.loaded.folder.resolve(), sorted(paths.items()), self.catalog.digest),
            (query.rows_sql, query.key_sql),
            (aggregates, [(n, term.sql) for n, term in query.outputs.items()], query.ending),
        ]
        return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()


def _run_name(digest: str, plan: QueryPlan, stored: Answer | None) -> str:
    """A fresh answer must not resume the run that made the `stored` one."""
    return f"{digest} {plan.delta} {stored and stored.privacy['answered']}"
