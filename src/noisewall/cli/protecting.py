"""The classical protections of microdata."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from noisewall.cli.anonymity import (
    HierarchyFolder,
    Missing,
    Quasi,
    RecordsFile,
    SensitiveColumns,
)
from noisewall.cli.common import AsJson, names, new_app
from noisewall.errors import InputError, quoted

if TYPE_CHECKING:
    from noisewall.protect import Protected

app = new_app("Classical protections of records and tables, with no formal guarantee.")


def _option(metavar: str, text: str, *flags: str) -> Any:
    return typer.Option(*flags, metavar=metavar, help=text)


Out = Annotated[Path, _option("FILE", "The .csv or .parquet file to write.")]
K = Annotated[int, _option("K", "The fewest records that may look alike.", "--k")]
Seed = Annotated[int | None, _option("N", "Repeatable, and NOT PRIVATE.")]


@app.command()
def recode(
    file: RecordsFile,
    out: Out,
    maps: Annotated[
        list[str] | None, _option("COLUMN=FILE", "A table of old and new values.", "--map")
    ] = None,
    bins: Annotated[list[str] | None, _option("COLUMN=0,18,65", "The edges of bands.")] = None,
    top: Annotated[list[str] | None, _option("COLUMN=LIMIT", "A number, or as in 99%.")] = None,
    bottom: Annotated[list[str] | None, _option("COLUMN=LIMIT", "A number, or as in 1%.")] = None,
    drop: Annotated[str, _option("A,B", "Columns to remove.")] = "",
    as_json: AsJson = False,
) -> None:
    """Merge categories, band numbers, cap extremes and remove columns."""
    from noisewall.protect.microdata.recoding import recode

    result = recode(
        file,
        out,
        maps=_by_column("--map", maps),
        bins={name: names(edges) for name, edges in _by_column("--bins", bins).items()},
        top=_by_column("--top", top),
        bottom=_by_column("--bottom", bottom),
        drop=names(drop),
    )
    _report(result, out, as_json)


@app.command()
def generalise(
    file: RecordsFile,
    out: Out,
    quasi: Quasi,
    k: K,
    method: Annotated[str, _option("NAME", "optimal, or mondrian.")] = "optimal",
    hierarchies: HierarchyFolder = None,
    suppress: Annotated[float, _option("SHARE", "Leave out at most this share of records.")] = 0,
    sensitive: SensitiveColumns = "",
    diversity: Annotated[
        float | None, _option("L", "The fewest sensitive values in a class.", "--l")
    ] = None,
    entropy: Annotated[bool, typer.Option("--entropy", help="Measure --l by entropy.")] = False,
    c: Annotated[float | None, _option("C", "Ask for recursive (c, l)-diversity.", "--c")] = None,
    t: Annotated[
        float | None, _option("T", "How far a class's mix may be from the file's.", "--t")
    ] = None,
    distance: Annotated[
        str | None, _option("NAME", "For --t: equal, or ordered (the default for numbers).")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Reach k-anonymity, l-diversity or t-closeness by making values less exact."""
    from noisewall.protect.microdata.generalising import generalise

    result = generalise(
        file,
        out,
        quasi=names(quasi),
        k=k,
        method=method,
        hierarchies=hierarchies,
        suppress=suppress,
        sensitive=names(sensitive),
        l=diversity,
        entropy=entropy,
        c=c,
        t=t,
        distance=distance,
    )
    _report(result, out, as_json)


@app.command()
def blank(
    file: RecordsFile,
    out: Out,
    quasi: Quasi,
    k: K,
    missing: Missing = "category",
    spare: Annotated[str, _option("A,B", "Columns to empty only as a last resort.")] = "",
    as_json: AsJson = False,
) -> None:
    """Reach k-anonymity by emptying single values (local suppression)."""
    from noisewall.protect.microdata.blanking import blank

    result = blank(file, out, quasi=names(quasi), k=k, missing=missing, spare=names(spare))
    _report(result, out, as_json)


@app.command()
def microaggregate(
    file: RecordsFile,
    out: Out,
    k: K,
    columns: Annotated[str, _option("A,B", "Default: all that hold numbers.")] = "",
    by: Annotated[str, _option("A,B", "Columns on which a group's members must agree.")] = "",
    method: Annotated[str, _option("NAME", "anneal, or mdav alone.")] = "anneal",
    as_json: AsJson = False,
) -> None:
    """Replace numbers by their means in groups of k or more like records."""
    from noisewall.protect.microdata.microaggregation import microaggregate

    result = microaggregate(file, out, k=k, columns=names(columns), by=names(by), method=method)
    _report(result, out, as_json)


@app.command()
def rank_swap(
    file: RecordsFile,
    out: Out,
    columns: Annotated[str, _option("A,B", "Columns of numbers.")],
    window: Annotated[float, _option("SHARE", "How far apart two ranks may be, such as 0.05.")],
    seed: Seed = None,
    as_json: AsJson = False,
) -> None:
    """Exchange each number with one of nearly the same rank."""
    from noisewall.protect.microdata.rank_swapping import rank_swap

    result = rank_swap(file, out, columns=names(columns), window=window, seed=seed)
    _report(result, out, as_json)


@app.command()
def swap(
    file: RecordsFile,
    out: Out,
    places: Annotated[str, _option("A,B", "Every column that says where a household lives.")],
    rate: Annotated[float, _option("SHARE", "The share of households to move, such as 0.05.")],
    household: Annotated[
        str | None, _option("COLUMN", "The households' key. Default: each record is one.")
    ] = None,
    match: Annotated[str, _option("A,B", "Columns on which partners must agree.")] = "",
    risk: Annotated[
        str, _option("A,B", "Rare households go first: by these, or by all categories.")
    ] = "",
    seed: Seed = None,
    as_json: AsJson = False,
) -> None:
    """Exchange the places of like households."""
    from noisewall.protect.microdata.swapping import swap

    result = swap(
        file,
        out,
        places=names(places),
        rate=rate,
        household=household,
        match=names(match),
        risk=names(risk),
        seed=seed,
    )
    _report(result, out, as_json)


@app.command()
def pram(
    file: RecordsFile,
    out: Out,
    columns: Annotated[str, _option("A,B", "Columns of categories.")] = "",
    keep: Annotated[
        float | None, _option("SHARE", "The chance that a value is not drawn anew.")
    ] = None,
    by: Annotated[str, _option("A,B", "Draw among the records that agree on these.")] = "",
    matrix: Annotated[
        list[str] | None, _option("COLUMN=FILE", "Your own table of chances for a column.")
    ] = None,
    seed: Seed = None,
    as_json: AsJson = False,
) -> None:
    """Change categories at random, with known chances."""
    from noisewall.protect.microdata.pram import pram

    result = pram(
        file,
        out,
        columns=names(columns),
        keep=keep,
        by=names(by),
        matrices=_by_column("--matrix", matrix),
        seed=seed,
    )
    _report(result, out, as_json)


@app.command()
def pseudonymise(
    file: RecordsFile,
    out: Out,
    columns: Annotated[str, _option("A,B", "Columns of identifiers.")],
    key: Annotated[Path, _option("FILE", "The secret key. It is created if it is missing.")],
    as_json: AsJson = False,
) -> None:
    """Replace identifiers by pseudonyms that only the key's holder can work out."""
    from noisewall.protect.microdata.pseudonyms import pseudonymise

    result = pseudonymise(file, out, columns=names(columns), key=key)
    _report(result, out, as_json)


@app.command()
def shuffle(file: RecordsFile, out: Out, seed: Seed = None, as_json: AsJson = False) -> None:
    """Put the records in random order."""
    from noisewall.protect.microdata.shuffling import shuffle

    result = shuffle(file, out, seed=seed)
    _report(result, out, as_json)


def _by_column(option: str, rules: list[str] | None) -> dict[str, str]:
    found: dict[str, str] = {}
    for rule in rules or []:
        column, _, value = map(str.strip, rule.partition("="))
        if not (column and value) or column in found:
            raise InputError(
                f"{option} {quoted(rule)} is unclear.\n"
                f"Write {option} COLUMN=..., once for each column."
            )
        found[column] = value
    return found


def _report(result: "Protected", out: Path, as_json: bool) -> None:
    if as_json:
        print(json.dumps({"notice": result.note["notice"]} | result.summary, indent=2))
        return
    for name, value in result.summary.items():
        print(f"{name.replace('_', ' ')}: {_shown(value)}")
    print(f"Wrote {out}. {result.note['notice']}")


def _shown(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {_shown(part)}" for name, part in value.items())
    if isinstance(value, list):
        return ", ".join(value)
    return f"{value:,}" if isinstance(value, int) else f"{value:.4g}"
