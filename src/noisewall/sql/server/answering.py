"""Answering one analyst, so that all that they pay for reaches their history."""

from contextlib import ExitStack, suppress
from dataclasses import dataclass

from noisewall.errors import BudgetError, NoisewallError, StorageError, log
from noisewall.sql.answers import Answer, as_record
from noisewall.sql.plan import QueryPlan
from noisewall.sql.runner import QueryRunner
from noisewall.sql.server.history import AnalystHistory
from noisewall.sql.server.schemas import QueryRequest, Question, Record
from noisewall.sql.terms import QueryError


@dataclass(frozen=True)
class Analyst:
    """An analyst of the data set that a runner answers for."""

    name: str
    runner: QueryRunner

    @property
    def history(self) -> AnalystHistory:
        runner = self.runner
        return AnalystHistory(runner.ledger.path, runner.loaded.request.account, self.name)

    def plan(self, asked: Question) -> QueryPlan:
        bounds = asked.model_dump(include={"max_rows", "max_groups", "max_rows_per_group"})
        return self.runner.plan(asked.sql, asked.rho, asked.epsilon, **bounds)

    def stored(self, plan: QueryPlan) -> Answer | None:
        """Return the answer that a repeat would get, if there is one, and never pay."""
        if not self._run(plan, dry_run=True).privacy["repeat"]:
            return None
        return self._run(plan)

    def ask(self, plan: QueryPlan, asked: QueryRequest) -> tuple[Answer, int | None]:
        """Return the answer to a request, and its number in the history if it has one."""
        request, replaced = asked.as_record(), 0
        with ExitStack() as held:
            if asked.fresh:
                held.enter_context(self.history.lock("fresh"))
                # The runner overwrites the stored answer, which may not be in the history yet.
                if (stored := self.stored(plan)) is not None:
                    number = self.history.keep(stored, request)
                    replaced = number if asked.replaces in (None, number) else 0
            if asked.dry_run:
                return self._run(plan, fresh=bool(replaced), dry_run=True), None
            request |= {"fresh": True, "replaces": replaced} if replaced else {}
            return self._answer(plan, request, replaced)

    def _answer(self, plan: QueryPlan, request: Record, replaced: int) -> tuple[Answer, int | None]:
        try:
            self.history.begin(plan.query.text, request)
        except StorageError:  # On a full disk nothing new is bought, but a repeat still works.
            if replaced or self.stored(plan) is None:
                raise
        try:
            answer = self._run(plan, fresh=bool(replaced))
        except (BudgetError, QueryError):
            with suppress(StorageError):
                self.history.end(request)
            raise
        try:
            if not plan.measurements:  # It has only public facts, and was free.
                self.history.end(request)
                return answer, None
            return answer, self.history.keep(answer, request, after=replaced)
        except NoisewallError as error:  # It is paid for, and a later listing finds it.
            log.error("An answer is not in its analyst's history yet: %s", error)
            return answer, None

    def _run(self, plan: QueryPlan, fresh: bool = False, dry_run: bool = False) -> Answer:
        return self.runner.run(plan, self.name, None, fresh, dry_run)


def as_reply(answer: Answer, number: int | None) -> Record:
    """Return an answer as the API gives it. A repeat says in words that it is one."""
    record, time = as_record(answer), answer.privacy["answered"]
    notes = record["notes"]
    if time and answer.privacy["repeat"] and not any("stored answer" in note for note in notes):
        notes.insert(0, f"This is the stored answer from {time}, so it cost nothing this time.")
    if time and number is None and answer.privacy["measurements"]:
        notes.append("The answer could not be added to your history yet. Asking again is free.")
    return {"id": number} | record
