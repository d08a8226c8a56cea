"""Running a query: plan it, look for a stored answer, and only then charge and measure."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from fractions import Fraction
from pathlib import Path
from typing import Any

import duckdb

from noisewall.errors import BudgetError, InputError, KernelError, before_the_charge, quoted
from noisewall.privacy.accounts import Request
from noisewall.privacy.guarantee import NOT_PRIVATE, Guarantee
from noisewall.privacy.ledger import Ledger
from noisewall.privacy.mechanisms.aggregates import PrivateAggregates, PrivateTables
from noisewall.spec.fields import Relations
from noisewall.spec.loading import LoadedSpec, overridden
from noisewall.sql.answers import Answer, AnswerStore, after_storing
from noisewall.sql.catalog import DATA, Catalog
from noisewall.sql.fields import check_paths, private_relation
from noisewall.sql.measurements import NoisyResult
from noisewall.sql.measuring import measure
from noisewall.sql.numbers import without_rounding
from noisewall.sql.plan import QueryBounds, QueryPlan
from noisewall.sql.postprocessing import answer_table, empty_table
from noisewall.sql.query import Query
from noisewall.sql.statement import notes, statement
from noisewall.sql.terms import QueryError

_LONGEST_PURPOSE = 500


class QueryRunner:
    """Answers queries on one data set. Threads may share it."""

    def __init__(
        self, loaded: LoadedSpec, ledger: Ledger, data: Any, tables: Mapping[str, Any]
    ) -> None:
        self.loaded, self.ledger = loaded.paid_by(ledger.path), ledger
        self.catalog = catalog = Catalog.declared(loaded, tables, data)
        self._given = {**tables, DATA: data}
        self._store = AnswerStore(Path(f"{ledger.path}.answers"))
        private = [own for own in catalog.relations if own.public is None]
        relations = [private_relation(catalog, own, self._given.get(own.name)) for own in private]
        declared = Relations(loaded.spec, loaded.folder, catalog.geography, relations)
        public = {own.stored: own.public for own in catalog.relations if own.public is not None}
        self.tables = PrivateTables(declared, public)

    def plan(
        self, sql: str, rho: float | None, epsilon: float | None, **bounds: int | None
    ) -> QueryPlan:
        """Check and plan a query, from public facts alone. `bounds` are those of `QueryBounds`."""
        with before_the_charge():
            budget = overridden(self.loaded.spec.privacy, rho, epsilon).budget
            asked = QueryBounds(**bounds).checked()
            with _planned():
                query = Query(sql, self.catalog, asked.max_rows)
                if len(query.steps) > 1:  # DuckDB may refuse a window, and must do so now.
                    empty_table(query)
                return QueryPlan(query, budget, asked)

    def run(
        self, plan: QueryPlan, analyst: str | None, seed: int | None, fresh: bool, dry_run: bool
    ) -> Answer:
        """Return the stored answer, or else charge the ledger, measure, and store a new one."""
        request = replace(self.loaded.request, budget=plan.budget, analyst=analyst, seed=seed)
        private = seed is None
        digest = self._digest(plan, analyst, plan.declared_delta) if private else ""
        with ExitStack() as held:
            with before_the_charge():
                if private and not dry_run:
                    # Whoever asks the same at the same time waits, and then pays nothing.
                    held.enter_context(self._store.lock(digest[:2]))
                stored = self._store.get(digest) if private else None
                if private and not stored and plan.keys is not None and plan.selection_delta:
                    # An earlier version may have had no public list for the same groups.
                    stored = self._store.get(self._digest(plan, analyst, plan.selection_delta))
                # A fresh answer must not resume the run that made the stored one.
                name = f"{digest} {plan.delta} {stored and stored.privacy['answered']}"
                is_repeat = stored is not None and not fresh
                if plan.query.context.mistakes and not is_repeat:
                    raise QueryError(plan.query.context.mistakes[0])
                if dry_run:
                    return _preview(plan, request, name, is_repeat)
                if stored is not None and not fresh:
                    return _repeated(stored)
                if plan.keys is not None and not plan.measurements:
                    return _answer(plan, NoisyResult(plan.keys, {}, {}), plan.price, private)
                check_paths(self.catalog, self._given)
                with _planned():
                    kernel = PrivateAggregates(self.tables, request, plan.price, name, plan.rows)
                text = "".join(c if c.isprintable() else " " for c in plan.query.text)
                held.enter_context(kernel).charge(f"query {text[:_LONGEST_PURPOSE]}")
            try:
                noisy = measure(plan, kernel)
            except (duckdb.OutOfMemoryException, MemoryError):
                raise InputError(
                    "the query ran out of memory.\nAsk the same again with more: it is paid for."
                ) from None
            except duckdb.Error as error:  # Its message could cite a record.
                raise KernelError(f"DuckDB failed with a {type(error).__name__}") from None
            answer = _answer(plan, noisy, kernel.guarantee(), private)
            if private:
                self._store.put(digest, answer)
            with after_storing(answer):
                kernel.finish()
            return answer

    def _digest(self, plan: QueryPlan, analyst: str | None, delta: Fraction) -> str:
        """Return the digest of all that makes two queries the same.

        No record has a part in it. Answers are stored under it, so it must never change.
        """
        query, spec, plain = plan.query, self.loaded.spec, without_rounding
        described = spec.model_dump(
            mode="json",
            include={"data", "geography", "attributes", "groupings", "query"},
            exclude={"query": {"delta_limit"}},
            exclude_defaults=True,
        )
        paths = {n: str(given) for n, given in self._given.items() if isinstance(given, str | Path)}
        aggregates = [aggregate.identity for aggregate in query.aggregates]
        parts: list[object] = [
            (self.loaded.request.account.casefold(), analyst, plan.budget.neighbors),
            (plan.budget.unit, plan.budget.amount, delta),
            (described, (spec.data.id, spec.data.max_rows or 1)),
            (self.loaded.folder.resolve(), sorted(paths.items()), self.catalog.digest),
            (plain(query.rows_sql), [*map(plain, query.groups.key_sql.values())]),
            (
                aggregates,
                [(n, plain(t.sql)) for n, t in query.outputs.items()],
                plain(query.ending),
            ),
        ]
        if any(plan.asked_bounds):
            parts.append((plan.caps, query.context.max_rows))
        if not query.is_flat:
            parts.append(query.text)
        return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()


@contextmanager
def _planned() -> Iterator[None]:
    """Refuse what DuckDB cannot plan. It has seen no record yet, so its words may be shown."""
    try:
        yield
    except RecursionError:
        raise QueryError("the query is nested too deeply.\nSimplify it.") from None
    except duckdb.Error as error:
        reason = quoted(str(error).splitlines()[0].partition(": ")[2])
        raise QueryError(f"DuckDB cannot plan the query: {reason}.\nSimplify it.") from None


def _answer(plan: QueryPlan, noisy: NoisyResult, guarantee: Guarantee, private: bool) -> Answer:
    now = datetime.now(UTC).isoformat(timespec="seconds") if private else None
    privacy = statement(plan, noisy.bounds, guarantee, private) | {"repeat": False, "answered": now}
    remarks = [NOT_PRIVATE] * (not private) + [*notes(plan, noisy.bounds)]
    return Answer(answer_table(plan.query, noisy), privacy, tuple(remarks))


def _repeated(stored: Answer) -> Answer:
    note = (
        f"This is the stored answer from {stored.privacy['answered']}, for the records as they "
        "were then. If they have changed, pay for a fresh one."
    )
    return Answer(stored.table, stored.privacy | {"repeat": True}, (*stored.notes, note))


def _preview(plan: QueryPlan, request: Request, name: str, is_repeat: bool) -> Answer:
    """Return the answer to a dry run, which reads no record and writes nothing."""
    remarks, private = list(notes(plan, {})), request.seed is None
    try:
        if private and not is_repeat and plan.measurements:
            PrivateAggregates.check(request, plan.price, name)
    except BudgetError as error:
        remarks.append(f"The ledger would refuse it: {' '.join(str(error).splitlines())}")
    privacy = statement(plan, {}, plan.price, private) | {"repeat": is_repeat, "answered": None}
    return Answer(empty_table(plan.query), privacy, tuple(remarks))
