"""The commands of the local model."""

import csv
import json
import math
from pathlib import Path
from typing import Annotated, Literal

import typer

from noisewall.cli.common import AsJson, new_app
from noisewall.errors import InputError, counted, quoted

app = new_app("Collect answers without a trusted curator.")

Epsilon = Annotated[float, typer.Option(metavar="E", help="The privacy loss of each report.")]
Values = Annotated[str | None, typer.Option(metavar="A,B", help="The public list of values.")]
Decimal = Annotated[
    Literal[".", ","] | None, typer.Option(metavar="MARK", help="The file's decimal mark.")
]
Out = Annotated[Path | None, typer.Option(metavar="FILE", help="Write CSV, Parquet or JSON.")]


@app.command()
def randomize(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A table of true answers.")],
    column: Annotated[str, typer.Option(metavar="C", help="The answers, or LAT,LON for places.")],
    epsilon: Epsilon,
    out: Annotated[Path, typer.Option(metavar="REPORTS", help="The file to write.")],
    values: Values = None,
    bounds: Annotated[str | None, typer.Option(metavar="LOW,HIGH", help="For a mean.")] = None,
    radius: Annotated[
        float | None,
        typer.Option(metavar="METRES", help="For places: the distance that epsilon hides."),
    ] = None,
    protocol: Annotated[
        str, typer.Option(metavar="NAME", help="response, unary, hashing, sketch or rappor.")
    ] = "auto",
    name: Annotated[str, typer.Option(metavar="TEXT", help="Tells surveys apart.")] = "",
    id: Annotated[str | None, typer.Option(metavar="C", help="For RAPPOR: who answers.")] = None,
    memory: Annotated[
        Path | None, typer.Option(metavar="FILE", help="For RAPPOR: its lasting secret.")
    ] = None,
    decimal: Decimal = None,
    encoding: Annotated[str | None, typer.Option(metavar="NAME", help="Such as cp1252.")] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Repeatable, NOT PRIVATE.")] = None,
) -> None:
    """Turn each answer into a report that protects it by itself."""
    from noisewall import local

    survey = local.Survey(
        epsilon=epsilon,
        values=listed(values),
        bounds=None if bounds is None else _pair(bounds),
        radius=radius,
        protocol=protocol,
        name=name,
    )
    columns = column if radius is None else listed(column) or ()
    used = local.randomize(
        file,
        survey,
        columns,
        out,
        id=id,
        memory=memory,
        decimal=decimal,
        encoding=encoding,
        seed=seed,
    )
    print(f'Wrote {out} with the protocol "{used.protocol}". {used.guarantee}')


@app.command()
def aggregate(
    reports: Annotated[Path, typer.Argument(metavar="REPORTS", help="A file of reports.")],
    out: Out = None,
    values: Annotated[
        str | None, typer.Option(metavar="A,B", help="For sketch and rappor: what to count.")
    ] = None,
    unbiased: Annotated[
        bool, typer.Option("--unbiased", help="Give unbiased estimates, which may be negative.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Estimate counts, a mean or places from reports."""
    from noisewall import local
    from noisewall.io.writing import as_printed

    found = local.aggregate(reports, out, values=listed(values), unbiased=unbiased)
    if as_json or out is None:
        print(as_printed(found.table, as_json))
    else:
        print(f"Wrote {out} from {counted(found.reports, 'report')}. {found.survey.guarantee}")


@app.command()
def shuffled(
    epsilon: Epsilon,
    reports: Annotated[int, typer.Option(metavar="N", help="How many honest people report.")],
    delta: Annotated[float, typer.Option(metavar="D", help="Of the central guarantee.")] = 1e-10,
    as_json: AsJson = False,
) -> None:
    """Compute the central epsilon that reports have once they are shuffled."""
    from noisewall.local import shuffled_epsilon

    central = shuffled_epsilon(epsilon, reports, delta)
    found = {"epsilon": central, "delta": delta, "local_epsilon": epsilon, "reports": reports}
    words = (
        f"Shuffled, they have epsilon = {math.ceil(central * 1e4) / 1e4:g} at delta = {delta:g}."
    )
    print(json.dumps(found, indent=2) if as_json else words)


def listed(text: str | None) -> list[str] | None:
    """Items between commas. One that holds a comma goes in double quotes."""
    if text is None:
        return None
    return [
        item.strip() for item in next(csv.reader([" ".join(text.split())], skipinitialspace=True))
    ]


def _pair(text: str) -> tuple[float, float]:
    try:
        low, high = map(float, text.split(","))
    except ValueError:
        raise InputError(f"--bounds is {quoted(text)}.\nGive two numbers, as in 0,100.") from None
    return low, high
