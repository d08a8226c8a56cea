"""Starting a stream, adding to it, and showing it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import polars as pl

from noisewall.errors import InputError, quoted
from noisewall.io.storage import check_writable, refuse_to_overwrite
from noisewall.privacy.budget import Budget, Unit, exact
from noisewall.privacy.ledger import Ledger
from noisewall.privacy.mechanisms import streams
from noisewall.releases.publishing.lone_table import write_table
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
    """Charge the ledger once for a whole stream, and return its guarantee in words.

    Running totals protect one event. With a `window`, each period's own counts are published, and
    they protect a person's events in any so many periods in a row, if there is one at most in each.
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
    branches = (
        0
        if window
        else AggregationTree.best(periods, Budget(unit, exact(amount), "add-remove")).branches
    )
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
    """Close every period up to and with `through`, and return all that is published so far.

    `data` is a file or a data frame with `period`, `count` and, if the stream has values, `value`.
    The caller names the last period, because which periods have rows is itself confidential.
    """
    if out is not None:
        refuse_to_overwrite(Path(out))
        check_writable(Path(out))
    streams.add(Ledger.at(ledger), name, Periods(data, Source(decimal=decimal), through), _schedule)
    return show(name, out, ledger=ledger)


def show(
    name: str, out: str | Path | None = None, *, ledger: str | Path | None = None
) -> pl.DataFrame:
    """All that is published so far, with 90% intervals. It costs nothing."""
    if out is not None:
        refuse_to_overwrite(Path(out))
    terms, periods = streams.published(Ledger.at(ledger), name)
    table = table_of(terms, periods)
    if out is not None:
        write_table(Path(out), table, terms.seed is None)
    return table


def _schedule(terms: StreamSettings) -> streams.Schedule:
    return Tracker(terms.window or 1, terms.budget, terms.width).schedule
