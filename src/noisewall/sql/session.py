"""Private SQL from Python."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from noisewall.accounting.totals import standing
from noisewall.errors import StorageError, before_the_charge
from noisewall.io.specs import SpecSource, load_spec
from noisewall.io.storage import check_writable, refuse_to_overwrite
from noisewall.privacy.ledger import Ledger
from noisewall.sql.answers import Answer, write_answer
from noisewall.sql.runner import QueryRunner

__all__ = ["Session", "query"]


class Session:
    """Queries on one data set, whose records are read once.

    `spec` is a TOML file, or a mapping of the same shape. `data` is a pandas, Polars or Arrow
    table, or a path, to use in place of the spec's; `tables` holds the same for other tables that
    the spec declares. `rho` or `epsilon` is what a query spends unless it says otherwise.
    """

    def __init__(
        self,
        spec: SpecSource,
        *,
        data: Any = None,
        tables: Mapping[str, Any] | None = None,
        rho: float | None = None,
        epsilon: float | None = None,
        ledger: str | Path | None = None,
    ) -> None:
        with before_the_charge():
            loaded = load_spec(spec, rho, epsilon, needs_tables=False)
            self._runner = QueryRunner(loaded, Ledger.at(ledger), data, tables or {})

    def query(
        self,
        sql: str,
        *,
        rho: float | None = None,
        epsilon: float | None = None,
        analyst: str | None = None,
        seed: int | None = None,
        dry_run: bool = False,
        fresh: bool = False,
    ) -> Answer:
        """Charge the ledger, and answer one SELECT. The budget is for the whole query.

        A query that was answered before gets the same answer for free, even if the records have
        changed; `fresh` pays for a new one. A `dry_run` reads no record, and gives the cost and the
        noise with an empty table. With `analyst`, the charge also comes out of that allowance.
        A `seed` makes the answer repeatable and free, and therefore NOT PRIVATE.
        """
        plan, analyst = self._runner.plan(sql, rho, epsilon), analyst and analyst.strip()
        if dry_run:
            return self._runner.preview(plan, analyst, seed, fresh)
        answer = self._runner.answer(plan, analyst, seed, fresh)
        if answer.privacy["repeat"]:
            logging.getLogger("noisewall").warning(
                "This answer was stored at %s. If the records have changed, ask for a fresh one.",
                answer.privacy["answered"],
            )
        return answer

    def remaining(self, analyst: str | None = None) -> dict[str, Any]:
        """Return what the data set has spent and has left, as `noisewall.ledger()` gives it.

        `left` is the largest budget that the limit still allows, in `unit`, or None without a
        limit. With `analyst`, it is also no more than their allowance leaves. It costs nothing.
        """
        found = standing(self._runner.loaded.request)
        if analyst is not None:
            own = found["analysts"].get(analyst.strip(), {"left": 0.0})["left"]
            found["left"] = own if found["left"] is None else min(own, found["left"])
        return found


def query(
    spec: SpecSource,
    sql: str,
    *,
    out: str | Path | None = None,
    data: Any = None,
    tables: Mapping[str, Any] | None = None,
    rho: float | None = None,
    epsilon: float | None = None,
    ledger: str | Path | None = None,
    analyst: str | None = None,
    seed: int | None = None,
    dry_run: bool = False,
    fresh: bool = False,
) -> Answer:
    """Answer one SELECT, as a `Session` does. `out` is CSV, Parquet or JSON, by its extension.

    A dry run writes nothing.
    """
    with before_the_charge():
        if out is not None:
            refuse_to_overwrite(Path(out))
        if out is not None and not dry_run:
            check_writable(Path(out))
    session = Session(spec, data=data, tables=tables, rho=rho, epsilon=epsilon, ledger=ledger)
    answer = session.query(sql, analyst=analyst, seed=seed, dry_run=dry_run, fresh=fresh)
    if out is not None and not dry_run:
        try:
            write_answer(answer, Path(out))
        except StorageError as error:
            paid = " The answer is stored: ask without --fresh, and it costs nothing more."
            raise StorageError(f"{error}{paid * (seed is None)}") from error.__cause__
    return answer
