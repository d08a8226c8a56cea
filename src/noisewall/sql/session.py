"""Private SQL from Python."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from noisewall.accounting.totals import standing
from noisewall.errors import ArgumentError, before_the_charge, log
from noisewall.io.specs import SpecSource, load_spec
from noisewall.io.storage import check_writable, refuse_to_overwrite
from noisewall.privacy.ledger import Ledger
from noisewall.sql.answers import Answer, after_storing, write_answer
from noisewall.sql.runner import QueryRunner


class Session:
    """Private SQL queries on one data set, whose records are read once.

    Args:
        spec: The path of a TOML spec, or a mapping of the same shape. It declares the columns that
            SQL may name, the unit of privacy and the budget.
        data: A pandas, Polars or Arrow table, or a path, to use in place of the spec's records.
        tables: The same, by name, for tables under `[query.private]` and `[query.public]`.
        rho: What a query spends in zCDP, unless it says otherwise. The default is the spec's.
        epsilon: The same as an epsilon. Give at most one of the two.
        ledger: The ledger's file, in place of the default one.

    Raises:
        InputError: The spec or a public table is wrong, or a table stands in place of the spec.

    Example:
        >>> import polars as pl
        >>> spec = {"name": "pets", "attributes": {"pet": ["cat", "dog"]}, "privacy": {"rho": 1}}
        >>> pets = pl.DataFrame({"pet": ["cat", "dog", "dog"] * 100})
        >>> session = Session(spec, data=pets, ledger="ledger.sqlite")
        >>> answer = session.query("SELECT pet, COUNT(*) AS n FROM data GROUP BY pet", rho=0.25)
        >>> answer.table.columns
        ['pet', 'n', 'n_low', 'n_high']
        >>> answer.privacy["rho"]
        0.25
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
            if not isinstance(spec, str | PathLike | Mapping):
                raise ArgumentError(
                    f"the spec is a {type(spec).__name__}, where a path or a mapping is needed.\n"
                    'Give the records as data: Session("spec.toml", data=frame), or '
                    'query("spec.toml", sql, data=frame).'
                )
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
        max_rows: int | None = None,
        max_groups: int | None = None,
        max_rows_per_group: int | None = None,
    ) -> Answer:
        """Charge the ledger, and answer one SELECT with differential privacy.

        A query that was answered before gets the same answer for free, even if the records have
        changed since.

        Args:
            sql: One SELECT of aggregates from the table `data`, in DuckDB's dialect.
            rho: What the whole query spends in zCDP, in place of the session's budget.
            epsilon: The same as an epsilon.
            analyst: The name of an analyst, from whose allowance the charge also comes.
            seed: Makes the answer repeatable and free, and therefore NOT PRIVATE.
            dry_run: Whether only to give the cost and the noise, with an empty table. It reads no
                record and spends nothing.
            fresh: Whether to pay for a new answer, even if one is stored.
            max_rows: How many rows of one person count in this query, in place of the spec's bound.
            max_groups: The same for the groups in which one person counts.
            max_rows_per_group: The same for one person's rows in each group.

        Returns:
            The table with its intervals, the privacy statement, and notes.

        Raises:
            InputError: The query is not allowed, or the records do not fit the spec.
            BudgetError: The charge would pass the account's limit or the analyst's allowance.
            StorageError: The ledger or the answer cannot be written. The same query can be asked
                again without a second charge.
        """
        plan = self._runner.plan(
            sql,
            rho,
            epsilon,
            max_rows=max_rows,
            max_groups=max_groups,
            max_rows_per_group=max_rows_per_group,
        )
        answer = self._runner.run(plan, analyst and analyst.strip(), seed, fresh, dry_run)
        if answer.privacy["repeat"] and not dry_run:
            log.warning(
                "This answer was stored at %s. If the records have changed, ask for a fresh one.",
                answer.privacy["answered"],
            )
        return answer

    def remaining(self, analyst: str | None = None) -> dict[str, Any]:
        """Return what the data set has spent and has left. Asking costs nothing.

        Args:
            analyst: The name of an analyst, whose allowance then also limits what is left.

        Returns:
            The account's total, as `noisewall.ledger()` gives it. `left` is the largest budget
            that can still be spent, in `unit`, or None if nothing limits it.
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
    max_rows: int | None = None,
    max_groups: int | None = None,
    max_rows_per_group: int | None = None,
) -> Answer:
    """Answer one SELECT with differential privacy. For several, a `Session` reads the data once.

    Args:
        spec: The path of a TOML spec, or a mapping of the same shape.
        sql: One SELECT of aggregates from the table `data`, in DuckDB's dialect.
        out: A new file for the answer: CSV, Parquet or JSON, by its extension.
        data: A pandas, Polars or Arrow table, or a path, to use in place of the spec's records.
        tables: The same, by name, for tables under `[query.private]` and `[query.public]`.
        rho: What the whole query spends in zCDP. The default is the spec's budget.
        epsilon: The same as an epsilon. Give at most one of the two.
        ledger: The ledger's file, in place of the default one.
        analyst: The name of an analyst, from whose allowance the charge also comes.
        seed: Makes the answer repeatable and free, and therefore NOT PRIVATE.
        dry_run: Whether only to give the cost and the noise. It reads no record, and writes and
            spends nothing.
        fresh: Whether to pay for a new answer. Otherwise a repeated query gets the stored one.
        max_rows: How many rows of one person count in this query, in place of the spec's bound.
        max_groups: The same for the groups in which one person counts.
        max_rows_per_group: The same for one person's rows in each group.

    Returns:
        The table with its intervals, the privacy statement, and notes.

    Raises:
        InputError: The spec, the query or the records are wrong, or `out` exists.
        BudgetError: The charge would pass the account's limit or the analyst's allowance.
        StorageError: A file cannot be written. The message says whether the answer is stored.

    Example:
        >>> import polars as pl
        >>> spec = {"name": "ages", "attributes": {"age": {"from": 0, "to": 99}}}
        >>> ages, sql = pl.DataFrame({"age": [30, 50] * 5000}), "SELECT AVG(age) AS mean FROM data"
        >>> answer = query(spec, sql, data=ages, epsilon=1, ledger="ledger.sqlite")
        >>> round(answer.table["mean"].item())
        40
    """
    if out is not None:
        with before_the_charge():
            refuse_to_overwrite(Path(out))
            if not dry_run:
                check_writable(Path(out))
    session = Session(spec, data=data, tables=tables, rho=rho, epsilon=epsilon, ledger=ledger)
    answer = session.query(
        sql,
        analyst=analyst,
        seed=seed,
        dry_run=dry_run,
        fresh=fresh,
        max_rows=max_rows,
        max_groups=max_groups,
        max_rows_per_group=max_rows_per_group,
    )
    if out is not None and not dry_run:
        with after_storing(answer):
            write_answer(answer, Path(out))
    return answer
