"""The commands of the local model."""

import csv
import json
import math
from pathlib import Path
from typing import Annotated, Literal

import typer

import noisewall
from noisewall.cli.common import AsJson, TableOut, Unbiased, new_app, option
from noisewall.errors import InputError, counted, quoted

app = new_app("Collect answers without a trusted curator.")

Epsilon = Annotated[float, option("E", "The privacy loss of each report.")]
Values = Annotated[str | None, option("A,B", "The public list of values.")]
Decimal = Annotated[Literal[".", ","] | None, option("MARK", "The file's decimal mark.")]


@app.command()
def randomize(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A table of true answers.")],
    column: Annotated[str, option("C", "The answers, or LAT,LON for places.")],
    epsilon: Epsilon,
    out: Annotated[Path, option("REPORTS", "The file to write.")],
    values: Values = None,
    bounds: Annotated[str | None, option("LOW,HIGH", "For a mean.")] = None,
    radius: Annotated[
        float | None, option("METRES", "For places: the distance that epsilon hides.")
    ] = None,
    protocol: Annotated[
        str, option("NAME", "response, unary, hashing, sketch or rappor.")
    ] = "auto",
    name: Annotated[str, option("TEXT", "Tells surveys apart.")] = "",
    id: Annotated[str | None, option("C", "For RAPPOR: who answers.")] = None,
    memory: Annotated[Path | None, option("FILE", "For RAPPOR: its lasting secret.")] = None,
    decimal: Decimal = None,
    encoding: Annotated[str | None, option("NAME", "Such as cp1252.")] = None,
    seed: Annotated[int | None, option("N", "Repeatable, NOT PRIVATE.")] = None,
) -> None:
    """Turn each answer into a report that protects it by itself."""
    survey = noisewall.local.Survey(
        epsilon=epsilon,
        values=listed(values),
        bounds=None if bounds is None else _pair(bounds),
        radius=radius,
        protocol=protocol,
        name=name,
    )
    columns = column if radius is None else listed(column) or ()
    used = noisewall.local.randomize(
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
    out: TableOut = None,
    values: Annotated[str | None, option("A,B", "For sketch and rappor: what to count.")] = None,
    unbiased: Unbiased = False,
    as_json: AsJson = False,
) -> None:
    """Estimate counts, a mean or places from reports."""
    from noisewall.io.writing import as_printed

    found = noisewall.local.aggregate(reports, out, values=listed(values), unbiased=unbiased)
    if as_json or out is None:
        print(as_printed(found.table, as_json))
    else:
        print(f"Wrote {out} from {counted(found.reports, 'report')}. {found.survey.guarantee}")


@app.command()
def shuffled(
    epsilon: Epsilon,
    reports: Annotated[int, option("N", "How many honest people report.")],
    delta: Annotated[float, option("D", "Of the central guarantee.")] = 1e-10,
    as_json: AsJson = False,
) -> None:
    """Compute the central epsilon that reports have once they are shuffled."""
    central = noisewall.local.shuffled_epsilon(epsilon, reports, delta)
    found = {"epsilon": central, "delta": delta, "local_epsilon": epsilon, "reports": reports}
    words = (
        f"Shuffled, they have epsilon = {math.ceil(central * 1e4) / 1e4:g} at delta = {delta:g}."
    )
    print(json.dumps(found, indent=2) if as_json else words)


def listed(text: str | None) -> list[str] | None:
    """Return the items between commas. One that holds a comma goes in double quotes."""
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
