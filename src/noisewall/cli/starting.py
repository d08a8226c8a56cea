"""The commands that lead to a first spec: `demo`, `generate`, `init` and `import`."""

from pathlib import Path
from typing import Annotated

import typer

import noisewall
from noisewall.cli.common import (
    OutFolder,
    Seed,
    announce,
    names,
    new_app,
    option,
)
from noisewall.errors import InputError, quoted

app = new_app()
importers = new_app("Turn a public download into records, a geography and a spec.")
app.add_typer(importers, name="import")


@app.command()
def demo(
    out: OutFolder = Path("demo"),
    households: Annotated[
        bool, typer.Option("--households", help="Put the people in households, and release both.")
    ] = False,
    deaths: Annotated[
        bool, typer.Option("--deaths", help="Make up a health department's deaths instead.")
    ] = False,
    inputs: Annotated[
        Path | None, option("DIR", "Keep the records, geography and spec here.")
    ] = None,
    ledger: Annotated[
        Path | None, option("FILE", "A ledger to charge. Default: none is kept.")
    ] = None,
    seed: Seed = None,
) -> None:
    """Make up a small state and release it."""
    announce(noisewall.demo(**locals(), progress=True))


@app.command()
def generate(
    people: Annotated[int, option("N", "From 1 to 2000000000.")],
    out: OutFolder,
    seed: Annotated[int, option("N", "Each seed gives another country.")] = 0,
    schema: Annotated[str, option("NAME", "redistricting, age-sex or detailed.")] = "redistricting",
) -> None:
    """Make up a country of any size: records, a geography and a spec."""
    spec = noisewall.generate(people, out, seed=seed, schema=schema, progress=True)
    print(f"Generated {out}. Next: noisewall release {spec} --out DIR")


@app.command()
def init(
    data: Annotated[
        Path, typer.Argument(metavar="DATA", help="A table of records, in any format.")
    ],
    out: Annotated[Path | None, option("FILE", "Default: print the spec.")] = None,
    levels: Annotated[str, option("A,B", "The columns that name places, from the top down.")] = "",
    geography: Annotated[Path | None, option("FILE", "A public table of those places.")] = None,
    count: Annotated[
        str | None, option("COLUMN", "Says how many records a row stands for. No survey weight.")
    ] = None,
    lists: Annotated[
        list[str] | None,
        option("COLUMN=FILE", "A public list of a column's codes. May be repeated.", "--list"),
    ] = None,
    amounts: Annotated[
        list[str] | None,
        option("COLUMN", "A number to sum and average. May be repeated.", "--amount"),
    ] = None,
    weight: Annotated[str | None, option("COLUMN", "The survey weight.")] = None,
    period: Annotated[str | None, option("COLUMN", "The date by which to release periods.")] = None,
    per: Annotated[
        Path | None, option("FILE", "A public table of denominators, for rates.")
    ] = None,
    purpose: Annotated[str, option("NAME", "release, query or synth.")] = "release",
) -> None:
    """Draft a spec for your own file."""
    files = {}
    for pair in lists or ():
        column, _, file = map(str.strip, pair.partition("="))
        if not (column and file) or column in files:
            raise InputError(
                f"--list is {quoted(pair)}.\nName each column once, as in --list cause=causes.csv."
            )
        files[column] = file
    draft = noisewall.init(
        data,
        out,
        levels=names(levels),
        geography=geography,
        count=count,
        lists=files,
        amounts=amounts or (),
        weight=weight,
        period=period,
        per=per,
        purpose=purpose,
    )
    if out is None:
        print(draft, end="")
    else:
        print(f"Drafted {out}. Its domains come from the records: check and confirm each one.")


@importers.command()
def pl94(
    archive: Annotated[Path, typer.Argument(metavar="ARCHIVE", help="The zip file, or a folder.")],
    out: OutFolder,
) -> None:
    """Import a state's P.L. 94-171 file, in the 2010 or 2020 layout."""
    spec = noisewall.import_pl94(archive, out)
    print(f"Imported into {out}. Next: noisewall release {spec} --out DIR")
