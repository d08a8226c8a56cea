"""Private SQL from Python."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from noisewall.accounting.totals import standing
from noisewall.accounting.words import balance_text, budget_text
from noisewall.errors import NoisewallError, before_the_charge, log
from noisewall.io.display import Displayed, Summary, View
from noisewall.io.specs import SpecSource, load_spec, spec_and_data
from noisewall.io.storage import check_writable, refuse_to_overwrite
from noisewall.privacy.ledger import Ledger
from noisewall.spec.keywords import Declared
from noisewall.sql.answers import Answer, after_storing, write_answer
from noisewall.sql.runner import QueryRunner


class Session(Displayed):
    """Private SQL queries on one data set, whose records are read once.

    Args:
        spec: The path of a TOML spec, or a mapping of the same shape. It declares the columns that
            SQL may name, the unit of privacy and the budget. Or else the records themselves, as a
            pandas, Polars or Arrow table, with `account`, `columns` and a budget.
        data: A pandas, Polars or Arrow table, or a path, to use in place of the spec's records.
        tables: The same, by name, for tables under `[query.private]` and `[query.public]`.
        rho: What a query spends in zCDP, unless it says otherwise. The default is the spec's.
        epsilon: The same as an epsilon. Give at most one of the two.
        ledger: The ledger's file, in place of the default one.
        account: With a data frame, the name of the data set's account in the ledger.
        columns: With a data frame, the public domain of each column that SQL may name: a list of
            values, a pair `(low, high)`, a `range`, a type such as "text", or a spec's keys.
        id: With a data frame, the column that names a person. Without it, each row is one.
        max_rows: With a data frame, how many rows of one person count.
        delta: With a data frame and `epsilon`, the delta of the budget and of `limit`.
        limit: With a data frame, the most that the account may ever spend, in the budget's unit.
        delta_limit: With a data frame, the delta that selecting groups may spend in all.

    Raises:
        InputError: The spec, a keyword or a public table is wrong.

    Example:
        >>> import polars as pl
        >>> pets = pl.DataFrame({"pet": ["cat", "dog", "dog"] * 100})
        >>> session = Session(pets, account="pets", columns={"pet": ["cat", "dog"]}, rho=1)
        >>> answer = session.query("SELECT pet, COUNT(*) AS n FROM data GROUP BY pet", rho=0.25)
        >>> answer.table.columns
        ['pet', 'n', 'n_low', 'n_high']
        >>> answer.privacy["rho"]
        0.25
    """

    def __init__(
        self,
        spec: SpecSource | Any,
        *,
        data: Any = None,
        tables: Mapping[str, Any] | None = None,
        rho: float | None = None,
        epsilon: float | None = None,
        ledger: str | Path | None = None,
        account: str | None = None,
        columns: Mapping[str, Any] | None = None,
        id: str | None = None,
        max_rows: int | None = None,
        delta: float | None = None,
        limit: float | None = None,
        delta_limit: float | None = None,
    ) -> None:
        declared = Declared(account, columns, id, max_rows, delta, limit, delta_limit)
        with before_the_charge():
            spec, data = spec_and_data("Session", spec, data, declared, rho, epsilon)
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

    def remaining(self, analyst: str | None = None) -> Summary:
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
        return Summary(found, f"The account {found['name']}")

    def _view(self) -> View:
        """Show public facts and the balance. It reads no record."""
        spec, catalog = self._runner.loaded.spec, self._runner.catalog
        try:
            balance = balance_text(self.remaining())
        except NoisewallError as error:
            balance = str(error)
        facts = {
            "account": balance,
            "a query spends": budget_text(spec.privacy.model_dump(exclude_none=True)),
            "protects": f"all rows of one {spec.data.id}" if spec.data.id else "one row",
        }
        for table in catalog.relations:
            facts[f"table {table.name}"] = ", ".join(column.name for column in table.columns)
        return View(f"Private SQL on {spec.name}", facts=facts)


def query(
    spec: SpecSource | Any,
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
    account: str | None = None,
    columns: Mapping[str, Any] | None = None,
    id: str | None = None,
    delta: float | None = None,
    limit: float | None = None,
    delta_limit: float | None = None,
) -> Answer:
    """Answer one SELECT with differential privacy. For several, a `Session` reads the data once.

    Args:
        spec: The path of a TOML spec, or a mapping of the same shape. Or else the records
            themselves, as a pandas, Polars or Arrow table, with `account`, `columns` and a budget.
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
        account, columns, id, delta, limit, delta_limit: With a data frame, as for a `Session`.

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
    declared = Declared(account, columns, id, None, delta, limit, delta_limit)
    with before_the_charge():
        spec, data = spec_and_data("query", spec, data, declared, rho, epsilon)
        if out is not None:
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
