"""The commands for counts over time."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import noisewall
from noisewall.cli.common import (
    AsJson,
    LedgerFile,
    Seed,
    TableOut,
    new_app,
    option,
)
from noisewall.cli.local import Decimal, Values, listed

if TYPE_CHECKING:
    import polars as pl

app = new_app("Publish counts period after period.")

Name = Annotated[str, typer.Argument(metavar="NAME", help="The stream's name.")]


@app.command()
def start(
    name: Name,
    epsilon: Annotated[float | None, option("E", "The budget, as epsilon.")] = None,
    rho: Annotated[float | None, option("R", "The budget, as rho.")] = None,
    values: Values = None,
    first: Annotated[str, option("PERIOD", "A number, or an ISO month, day or hour.")] = "1",
    periods: Annotated[
        int | None, option("N", "The most periods. Default for totals: 10,000.")
    ] = None,
    window: Annotated[int | None, option("W", "Publish counts, and protect W periods.")] = None,
    account: Annotated[str | None, option("NAME", "Default: the stream's name.")] = None,
    ledger: LedgerFile = None,
    seed: Seed = None,
) -> None:
    """Charge the ledger once for running totals, or for counts under a sliding window."""
    options: Any = locals() | {"values": listed(values)}
    guarantee = noisewall.streams.start(**options)
    print(f"Started {name}. {guarantee}")


@app.command()
def add(
    name: Name,
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="A table with period, count and value.")
    ],
    through: Annotated[str, option("PERIOD", "The last period to close.")],
    out: TableOut = None,
    as_json: AsJson = False,
    decimal: Decimal = None,
    ledger: LedgerFile = None,
) -> None:
    """Add noise to the new periods, which is final, and show the whole table."""
    table = noisewall.streams.add(name, file, out, through=through, decimal=decimal, ledger=ledger)
    _print(table, out, as_json)


@app.command()
def show(
    name: Name, out: TableOut = None, as_json: AsJson = False, ledger: LedgerFile = None
) -> None:
    """Show the table again, at no cost."""
    _print(noisewall.streams.show(name, out, ledger=ledger), out, as_json)


def _print(table: "pl.DataFrame", out: Path | None, as_json: bool) -> None:
    from noisewall.io.writing import as_printed

    print(as_printed(table, as_json) if as_json or out is None else f"Wrote {out}.")
