"""The commands for counts over time."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from noisewall.cli.common import AsJson, LedgerFile, Seed, new_app
from noisewall.cli.local import Decimal, Out, Values, listed

if TYPE_CHECKING:
    import polars as pl

app = new_app("Publish counts period after period.")

Name = Annotated[str, typer.Argument(metavar="NAME", help="The stream's name.")]


@app.command()
def start(
    name: Name,
    epsilon: Annotated[
        float | None, typer.Option(metavar="E", help="The budget, as epsilon.")
    ] = None,
    rho: Annotated[float | None, typer.Option(metavar="R", help="The budget, as rho.")] = None,
    values: Values = None,
    first: Annotated[
        str, typer.Option(metavar="PERIOD", help="A number, or an ISO month, day or hour.")
    ] = "1",
    periods: Annotated[
        int | None, typer.Option(metavar="N", help="The most periods. Default for totals: 10,000.")
    ] = None,
    window: Annotated[
        int | None, typer.Option(metavar="W", help="Publish counts, and protect W periods.")
    ] = None,
    account: Annotated[
        str | None, typer.Option(metavar="NAME", help="Default: the stream's name.")
    ] = None,
    ledger: LedgerFile = None,
    seed: Seed = None,
) -> None:
    """Charge the ledger once for running totals, or for counts under a sliding window."""
    from noisewall import streams

    guarantee = streams.start(
        name,
        epsilon=epsilon,
        rho=rho,
        values=listed(values),
        first=first,
        periods=periods,
        window=window,
        account=account,
        ledger=ledger,
        seed=seed,
    )
    print(f"Started {name}. {guarantee}")


@app.command()
def add(
    name: Name,
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="A table with period, count and value.")
    ],
    through: Annotated[str, typer.Option(metavar="PERIOD", help="The last period to close.")],
    out: Out = None,
    as_json: AsJson = False,
    decimal: Decimal = None,
    ledger: LedgerFile = None,
) -> None:
    """Add noise to the new periods, which is final, and show the whole table."""
    from noisewall import streams

    _print(
        streams.add(name, file, out, through=through, decimal=decimal, ledger=ledger), out, as_json
    )


@app.command()
def show(name: Name, out: Out = None, as_json: AsJson = False, ledger: LedgerFile = None) -> None:
    """Show the table again, at no cost."""
    from noisewall import streams

    _print(streams.show(name, out, ledger=ledger), out, as_json)


def _print(table: "pl.DataFrame", out: Path | None, as_json: bool) -> None:
    from noisewall.io.writing import as_printed

    print(as_printed(table, as_json) if as_json or out is None else f"Wrote {out}.")
