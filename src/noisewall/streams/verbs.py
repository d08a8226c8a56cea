"""Starting a stream, adding to it, and showing it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import polars as pl

from noisewall.errors import InputError, quoted
from noisewall.io.storage import check_writable, refuse_to_overwrite
from noisewall.io.writing import write_table
from noisewall.privacy.budget import Budget, Unit, exact
from noisewall.privacy.ledger import Ledger
from noisewall.privacy.mechanisms import streams
from noisewall.spec.base import Source
from noisewall.spec.options import declared_values, number_within, whole_within
from noisewall.spec.streams import Periods, StreamSettings, moment
from noisewall.streams.published import table_of
from noisewall.streams.tracking import Tracker
from noisewall.streams.tree import AggregationTree

_MAX_VALUES = 10_000
_MAX_PERIODS = 1_000_000
_MAX_COUNTS = 10_000_000  # of all periods and values, which are held in memory
_USUAL_PERIODS = 10_000


def start(
    name: str,
    *,
    epsilon: float | None = None,
    rho: float | None = None,
    values: Sequence[Any] | None = None,
    first: Any = 1,
    periods: int | None = None,
    window: int | None = None,
    account: str | None = None,
    ledger: str | Path | None = None,
    seed: int | None = None,
) -> str:
    """Charge the ledger once for a whole stream of counts, and fix its public settings.

    By default the stream publishes running totals, which protect one event. With a `window`, it
    publishes each period's own counts, and they protect a person's events in any so many periods
    in a row, if there is one at most in each.

    Args:
        name: The stream's name in the ledger.
        epsilon: A pure differential privacy budget. Give this or `rho`.
        rho: A zCDP budget.
        values: The public categories that are counted apart. Without them a period has one count.
        first: The first period: a whole number, or a month, day or hour such as "2025-01".
        periods: The most periods that the stream can have. Running totals have room for up to
            10,000 by default, and are more accurate with fewer.
        window: The number of periods in a row that the budget covers.
        account: The account to charge, which by default has the stream's name.
        ledger: The ledger's file, if it is not the default one. It also stores the stream.
        seed: Makes the stream repeatable and free, and therefore NOT PRIVATE.

    Returns:
        The guarantee in words.

    Raises:
        InputError: If an argument is wrong, or another stream has that name.
        BudgetError: If the ledger refuses the charge.

    Example:
        >>> from noisewall import streams
        >>> streams.start("visits", epsilon=1, periods=365, ledger="ledger.sqlite")
        'epsilon = 1 protects one event, however long the stream runs.'
    """
    if (epsilon is None) == (rho is None):
        raise InputError("a stream needs one budget.\nGive epsilon or rho, not both.")
    if not name.strip() or moment(first) is None:
        raise InputError(
            f"the stream {quoted(name)} would start at {quoted(first)}.\nGive it a name, and a "
            "first period such as 1, 2025-01 (months), 2025-01-31 (days) or 2025-01-31T00 (hours)."
        )
    unit: Unit = "rho" if epsilon is None else "epsilon"
    amount = number_within(unit, rho if epsilon is None else epsilon, 1e-6, 1e6)
    listed = [] if values is None else list(declared_values(values, 1, _MAX_VALUES))
    most = min(_MAX_PERIODS, _MAX_COUNTS // max(len(listed), 1))
    if periods is None:
        periods = min(most, _USUAL_PERIODS) if window is None else most
    periods = whole_within("periods", periods, 1, most)
    if window is not None:
        window = whole_within("window", window, 1, periods)
    budget = Budget(unit, exact(amount), "add-remove")
    branches = 0 if window else AggregationTree.best(periods, budget).branches
    begins = str(moment(first))
    account = (account or "").strip() or name
    terms = StreamSettings(account, unit, amount, listed, begins, periods, window, branches, seed)
    streams.start(Ledger.at(ledger), name, terms)
    return terms.guarantee


def add(
    name: str,
    data: Any,
    out: str | Path | None = None,
    *,
    through: Any,
    decimal: Literal[".", ","] | None = None,
    ledger: str | Path | None = None,
) -> pl.DataFrame:
    """Close every period up to and including `through`, and return all that is published so far.

    It makes no charge. The caller names the last period, because which periods have rows is
    itself confidential.

    Args:
        name: The stream's name in the ledger.
        data: A file or a data frame with `period`, `count` and, if the stream has values, `value`.
        out: A new file for the table: Parquet, JSON or else CSV, by its extension.
        through: The last period to close. A closed period never changes.
        decimal: The decimal mark of a text file, if it cannot be told from the file.
        ledger: The ledger's file, if it is not the default one.

    Returns:
        The table that `show` returns.

    Raises:
        InputError: If there is no such stream, `data` or `through` is wrong, or `out` exists.
        StorageError: If `out` or the ledger cannot be written.

    Example:
        >>> import polars as pl
        >>> from noisewall import streams
        >>> _ = streams.start("sales", epsilon=1, ledger="ledger.sqlite")
        >>> counts = pl.DataFrame({"period": [1, 2], "count": [410, 395]})
        >>> streams.add("sales", counts, through=3, ledger="ledger.sqlite")["period"].to_list()
        [1, 2, 3]
    """
    if out is not None:
        refuse_to_overwrite(Path(out))
        check_writable(Path(out))
    streams.add(Ledger.at(ledger), name, Periods(data, Source(decimal=decimal), through), _schedule)
    return show(name, out, ledger=ledger)


def show(
    name: str, out: str | Path | None = None, *, ledger: str | Path | None = None
) -> pl.DataFrame:
    """Return all that a stream has published so far. It makes no charge.

    Args:
        name: The stream's name in the ledger.
        out: A new file for the table: Parquet, JSON or else CSV, by its extension.
        ledger: The ledger's file, if it is not the default one.

    Returns:
        A row for each closed `period` and any `value`, with the running `total` and a 90% interval
        from `low` to `high`. Under a window it has the period's `count` in place of the total, and
        `measured`, which is false where the count is carried over from earlier periods.

    Raises:
        InputError: If there is no such stream, or `out` exists.

    Example:
        >>> from noisewall import streams
        >>> _ = streams.start("calls", rho=0.5, ledger="ledger.sqlite")
        >>> streams.show("calls", ledger="ledger.sqlite").columns
        ['period', 'total', 'low', 'high']
    """
    refuse_to_overwrite(out)
    terms, periods = streams.published(Ledger.at(ledger), name)
    table = table_of(terms, periods)
    if out is not None:
        write_table(Path(out), table, terms.seed is None)
    return table


def _schedule(terms: StreamSettings) -> streams.Schedule:
    return Tracker(terms.window or 1, terms.budget, terms.width).schedule
