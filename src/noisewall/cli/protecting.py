"""The classical protections of microdata.

Each command has the parameters of its Python function, and passes them on by name.
"""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

import noisewall
from noisewall.cli.common import AsJson, names, new_app, option
from noisewall.errors import InputError, quoted, without_passwords

app = new_app("Classical protections of records and tables, with no formal guarantee.")


def listed(text: str) -> Any:
    """Return an option that lists names with commas. The command gets them as a list."""
    return option("A,B", text, callback=lambda given: None if given is None else names(given))


# A table is named by text, since a Path would spoil a URL.
Records = Annotated[str, typer.Argument(metavar="FILE", help="The records, in any format.")]
Out = Annotated[Path, option("FILE", "The .csv, .parquet, .json or .jsonl file to write.")]
Quasi = Annotated[str, listed("The columns that an outsider could know.")]
Sensitive = Annotated[str, listed("The columns that an outsider must not learn.")]
Missing = Annotated[str, option("MEANING", "A missing value is a category or a wildcard.")]
Hierarchies = Annotated[Path | None, option("DIR", "A folder of hierarchies, as COLUMN.csv.")]
K = Annotated[int, option("K", "The fewest records that may look alike.", "--k")]
Seed = Annotated[int | None, option("N", "Make the run repeatable. The result is NOT PRIVATE.")]
Rules = list[str] | None


@app.command()
def recode(
    data: Records,
    out: Out,
    maps: Annotated[Rules, option("COLUMN=FILE", "A table of old and new values.", "--map")] = None,
    bins: Annotated[Rules, option("COLUMN=0,18,65", "The edges of bands.")] = None,
    top: Annotated[Rules, option("COLUMN=LIMIT", "An upper limit, such as 90 or 99%.")] = None,
    bottom: Annotated[Rules, option("COLUMN=LIMIT", "A lower limit, such as 18 or 1%.")] = None,
    drop: Annotated[str, listed("Columns to remove.")] = "",
    as_json: AsJson = False,
) -> None:
    """Merge categories, band numbers, cap extremes and remove columns."""
    edges = {name: names(text) for name, text in _by_column("--bins", bins).items()}
    rules = {"maps": _by_column("--map", maps), "bins": edges, "drop": drop}
    limits = {"top": _by_column("--top", top), "bottom": _by_column("--bottom", bottom)}
    _apply("recode", as_json, data=data, out=out, **rules, **limits)


@app.command()
def generalise(
    data: Records,
    out: Out,
    quasi: Quasi,
    k: K,
    method: Annotated[str, option("NAME", "Either optimal or mondrian.")] = "optimal",
    hierarchies: Hierarchies = None,
    suppress: Annotated[float, option("SHARE", "Leave out at most this share of records.")] = 0,
    sensitive: Sensitive = "",
    l: Annotated[float | None, option("L", "The fewest secret values in a class.", "--l")] = None,  # noqa: E741
    entropy: Annotated[bool, typer.Option("--entropy", help="Measure --l by entropy.")] = False,
    c: Annotated[float | None, option("C", "Ask for recursive (c, l)-diversity.", "--c")] = None,
    t: Annotated[
        float | None, option("T", "How far a class's distribution may be from the file's.", "--t")
    ] = None,
    distance: Annotated[str | None, option("NAME", "For --t: equal, or ordered.")] = None,
    as_json: AsJson = False,
) -> None:
    """Reach k-anonymity, l-diversity or t-closeness by making values less exact."""
    _apply("generalise", **locals())


@app.command()
def blank(
    data: Records,
    out: Out,
    quasi: Quasi,
    k: K,
    missing: Missing = "category",
    spare: Annotated[str, listed("Columns to empty only as a last resort.")] = "",
    as_json: AsJson = False,
) -> None:
    """Reach k-anonymity by emptying single values (local suppression)."""
    _apply("blank", **locals())


@app.command()
def microaggregate(
    data: Records,
    out: Out,
    k: K,
    columns: Annotated[str, listed("Columns to average. Default: all that hold numbers.")] = "",
    by: Annotated[str, listed("Columns on which a group's members must agree.")] = "",
    method: Annotated[str, option("NAME", "Either anneal, or the faster mdav.")] = "anneal",
    as_json: AsJson = False,
) -> None:
    """Replace numbers by their means in groups of k or more similar records."""
    _apply("microaggregate", **locals())


@app.command()
def rank_swap(
    data: Records,
    out: Out,
    columns: Annotated[str, listed("Columns of numbers or dates.")],
    window: Annotated[float, option("SHARE", "How far apart two ranks may be, such as 0.05.")],
    seed: Seed = None,
    as_json: AsJson = False,
) -> None:
    """Exchange each number or date with one of nearly the same rank."""
    _apply("rank_swap", **locals())


@app.command()
def swap(
    data: Records,
    out: Out,
    places: Annotated[str, listed("Every column that says where a household lives.")],
    rate: Annotated[
        float | None,
        option("SHARE", "The share of households to move. Required.", "--swap-rate", "--rate"),
    ] = None,
    household: Annotated[str | None, option("COLUMN", "Its id. Default: each record.")] = None,
    match: Annotated[str, listed("Columns on which partners must agree.")] = "",
    risk: Annotated[str, listed("Columns that define rarity. Default: all categories.")] = "",
    seed: Seed = None,
    as_json: AsJson = False,
) -> None:
    """Exchange the places of similar households."""
    _apply("swap", **locals())


@app.command()
def pram(
    data: Records,
    out: Out,
    columns: Annotated[str, listed("Columns of categories.")] = "",
    keep: Annotated[float | None, option("SHARE", "The probability of keeping a value.")] = None,
    by: Annotated[str, listed("Draw among the records that agree on these.")] = "",
    matrices: Annotated[Rules, option("COLUMN=FILE", "Your own probabilities.", "--matrix")] = None,
    seed: Seed = None,
    as_json: AsJson = False,
) -> None:
    """Change categories at random, with known probabilities."""
    options: Any = locals() | {"matrices": _by_column("--matrix", matrices)}
    _apply("pram", **options)


@app.command()
def pseudonymise(
    data: Records,
    out: Out,
    columns: Annotated[str, listed("Columns of identifiers.")],
    key: Annotated[
        Path | None,
        option("FILE", "The secret key, created on first use. Required.", "--key-file", "--key"),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Replace identifiers by pseudonyms that only the key's holder can work out."""
    _apply("pseudonymise", **locals())


@app.command()
def shuffle(data: Records, out: Out, seed: Seed = None, as_json: AsJson = False) -> None:
    """Put the records in random order."""
    _apply("shuffle", **locals())


def _apply(function: str, as_json: bool, **options: Any) -> None:
    """Call a function of `noisewall.protect`, and print its summary."""
    result = getattr(noisewall.protect, function)(**options)
    if as_json:
        print(json.dumps({"notice": result.note["notice"]} | result.summary, indent=2))
        return
    for name, value in result.summary.items():
        print(f"{name.replace('_', ' ')}: {_shown(value)}")
    print(f"Wrote {options['out']}. {result.note['notice']}")


def _by_column(flag: str, rules: Rules) -> dict[str, str]:
    found: dict[str, str] = {}
    for rule in rules or []:
        column, _, value = map(str.strip, rule.partition("="))
        if not (column and value) or column in found:
            given = f"{flag} {quoted(without_passwords(rule))}"
            raise InputError(f"{given} is unclear.\nWrite {flag} COLUMN=..., once for each column.")
        found[column] = value
    return found


def _shown(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {_shown(part)}" for name, part in value.items())
    if isinstance(value, list):
        return ", ".join(value)
    return f"{value:,}" if isinstance(value, int) else f"{value:.4g}"
