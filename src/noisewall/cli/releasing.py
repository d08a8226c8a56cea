"""The commands release, measure, estimate and tabulate.

The first three have the parameters of the Python functions, and pass them on by name.
"""

from pathlib import Path
from typing import Annotated

import typer

import noisewall
from noisewall.cli.common import LedgerFile, Seed, announce, new_app

app = new_app()

Spec = Annotated[Path, typer.Argument(metavar="SPEC", help="The release's TOML file.")]
Rho = Annotated[float | None, typer.Option(metavar="R", help="Override the spec's budget.")]
Epsilon = Annotated[float | None, typer.Option(metavar="E", help="Override the spec's budget.")]
Method = Annotated[
    str | None, typer.Option(metavar="NAME", help="shrinkage (default), topdown or bottomup.")
]
Intervals = Annotated[bool, typer.Option(help="Publish a 90% interval with each count.")]
Csv = Annotated[bool, typer.Option("--csv", help="Also write each table as CSV.")]
Out = Annotated[str, typer.Option("--out", metavar="DIR", help="The folder or URI to write.")]
Analyst = Annotated[str | None, typer.Option(metavar="NAME", help="Whose allowance to charge.")]
Engine = Annotated[str, typer.Option(metavar="NAME", help="local or spark.")]
Master = Annotated[str | None, typer.Option(metavar="URL", help="The Spark master.")]
Cores = Annotated[
    int | None, typer.Option("--workers", metavar="N", help="Default: one for each core.")
]
Memory = Annotated[float | None, typer.Option(metavar="GB", help="Default: 80% of the machine's.")]
Spill = Annotated[
    str | None, typer.Option(metavar="DIR", help="For exact counts. Default: beside the ledger.")
]


@app.command()
def release(
    spec: Spec,
    out: Out,
    method: Method = None,
    rho: Rho = None,
    epsilon: Epsilon = None,
    intervals: Intervals = True,
    csv: Csv = False,
    ledger: LedgerFile = None,
    analyst: Analyst = None,
    seed: Seed = None,
    engine: Engine = "local",
    master: Master = None,
    workers: Cores = None,
    memory: Memory = None,
    spill: Spill = None,
) -> None:
    """Turn records into private tables and microdata."""
    announce(noisewall.release(**locals(), progress=True))


@app.command()
def measure(
    spec: Spec,
    out: Out,
    rho: Rho = None,
    epsilon: Epsilon = None,
    ledger: LedgerFile = None,
    analyst: Analyst = None,
    seed: Seed = None,
    engine: Engine = "local",
    master: Master = None,
    workers: Cores = None,
    memory: Memory = None,
    spill: Spill = None,
) -> None:
    """Charge the ledger and store noisy measurements."""
    folder = noisewall.measure(**locals(), progress=True)
    warning = "" if seed is None else " They are NOT PRIVATE."
    print(f"The measurements are in {folder}.{warning} Next: noisewall estimate {folder}")


@app.command()
def estimate(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="What `measure` wrote.")],
    out: Annotated[str | None, typer.Option(metavar="DIR", help="Default: the same.")] = None,
    method: Method = None,
    intervals: Intervals = True,
    csv: Csv = False,
    engine: Engine = "local",
    master: Master = None,
    workers: Cores = None,
    memory: Memory = None,
) -> None:
    """Make a release from measurements, without the records."""
    announce(noisewall.estimate(**locals(), progress=True))


@app.command()
def tabulate(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A finished release.")],
    areas: Annotated[
        Path, typer.Option(metavar="FILE", help="The level columns, and a column of your areas.")
    ],
    table: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Default: every table.")
    ] = None,
    column: Annotated[
        str | None, typer.Option(metavar="NAME", help="The file's column of areas.")
    ] = None,
    unbiased: Annotated[
        bool, typer.Option("--unbiased", help="Estimates that may be negative or fractional.")
    ] = False,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="CSV, Parquet or JSON.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON in place of CSV.")] = False,
) -> None:
    """Counts and intervals for districts of your own, from public output alone."""
    from noisewall.io.writing import as_printed

    frame = noisewall.tabulate(
        folder, areas, out, tables=table or (), column=column, unbiased=unbiased, progress=True
    )
    print(f"Wrote {frame.height:,} counts to {out}." if out else as_printed(frame, as_json))
