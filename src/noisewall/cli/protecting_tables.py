"""The classical protections of tables.

Each command has the parameters of its Python function, and passes them on by name.
"""

import math
from pathlib import Path
from typing import Annotated, Any

import typer

import noisewall
from noisewall.cli.auditing import RecordsSpec, show
from noisewall.cli.common import AsJson, OutFolder, names, new_app, option, passed_on
from noisewall.cli.protecting import Out, Records, Rules, listed
from noisewall.cli.releasing import Site
from noisewall.errors import InputError, counted, quoted

app = new_app()

_TABLE = "Dimensions, as in region/town,sector. Repeat it for linked tables."

Tables = Annotated[list[str], option("A/B,C", _TABLE, "--table")]
Value = Annotated[str | None, option("COLUMN", "The amounts to sum. Default: count records.")]
Weight = Annotated[str | None, option("COLUMN", "Survey weights.")]
Count = Annotated[str | None, option("COLUMN", "How many records a row stands for.")]
Hierarchies = Annotated[
    Rules, option("FILE", "A table of groups, or COLUMN=FILE.hrc.", "--hierarchy")
]
Frequency = Annotated[str | None, option("COLUMN", "A finished table's number of contributors.")]
Encoding = Annotated[str | None, option("NAME", "The encoding of a text file, if it is unclear.")]
Decimal = Annotated[str | None, option("MARK", "The decimal mark, if it is unclear.")]


@app.command()
def release(
    spec: RecordsSpec,
    by: Annotated[
        str, option("METHOD", "coarsening, suppression, rounding or cell-key.", "--method", "--by")
    ],
    out: OutFolder,
    threshold: Annotated[int, option("N", "Protect the counts from 1 to under N.")] = 3,
    base: Annotated[int | None, option("B", "Round to multiples of B. For rounding: N.")] = None,
    key_file: Annotated[
        Path | None, option("FILE", "The cell keys' secret. Default: in your data directory.")
    ] = None,
    max_noise: Annotated[int | None, option("D", "A cell key's largest change.")] = None,
    variance: Annotated[float | None, option("V", "The variance of that change.")] = None,
    swap_rate: Annotated[float, option("SHARE", "Swap these records before the cell keys.")] = 0,
    match: Annotated[str, listed("The attributes on which swap partners agree.")] = "",
    audit: Annotated[
        Path | None, option("DIR", "Write the CONFIDENTIAL audit here.", "--report", "--audit")
    ] = None,
    site: Site = None,
    as_json: AsJson = False,
) -> None:
    """Protect all of a spec's tables, levels and areas together, and audit the result."""
    findings = noisewall.protect.release(**passed_on(locals(), "as_json"), progress=True)
    if not as_json:
        print(f"Protected by {by}, with no formal guarantee. Start with {out / 'report.html'}.\n")
    show(findings, audit, as_json)


@app.command()
def suppress_table(
    data: Records,
    tables: Tables,
    out: Out,
    report: Annotated[Path | None, option("FILE", "All values and ranges: CONFIDENTIAL.")] = None,
    threshold: Annotated[int | None, option("N", "A safe cell has N contributors or more.")] = None,
    dominance: Annotated[Rules, option("N,K", "N contributors may hold K% at most.")] = None,
    p_percent: Annotated[float | None, option("P", "Protect contributions to within P%.")] = None,
    hide_zeros: Annotated[bool, option("", "Zeros are sensitive too.", "--hide-zeros")] = False,
    range_percent: Annotated[float, option("R", "Protection range for --threshold, in %.")] = 10,
    cost: Annotated[str, option("value|cells", "Hide least value, or fewest cells.")] = "value",
    ranges: Annotated[bool, typer.Option(help="Compute every hidden cell's range.")] = True,
    value: Value = None,
    weight: Weight = None,
    count: Count = None,
    contributor: Annotated[
        str | None, option("COLUMN", "The id of the firm or person.", "--id", "--contributor")
    ] = None,
    hierarchies: Hierarchies = None,
    shadow: Annotated[str | None, option("COLUMN", "Apply the rules to this amount.")] = None,
    frequency: Frequency = None,
    largest: Annotated[str, option("A,B", "Its columns of the largest contributions.")] = "",
    marks: Annotated[
        str | None, option("FILE", "Cells that are published, or always hidden.")
    ] = None,
    jj: Annotated[Path | None, option("FILE", "Also write a JJ file: CONFIDENTIAL.")] = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
) -> None:
    """Tabulate, and hide the sensitive cells and enough others."""
    options: Any = locals() | {"dominance": list(map(_dominance_rule, dominance or []))}
    result = noisewall.protect.suppress_table(**options | {"largest": names(largest)})
    status = result.report.to_series(result.table.width - 1).to_list()  # It may have been renamed.
    _say_hidden(status)
    if report:
        print(f"CONFIDENTIAL: the true values and their ranges are in {report}.")
    if jj:
        print(f"CONFIDENTIAL: {jj} has the true values.")
    _announce(result.table, out)


@app.command()
def suppress_jj(
    problem: Annotated[Path, typer.Argument(metavar="FILE", help="A JJ file, as from tau-Argus.")],
    out: Annotated[Path, option("FILE", "The JJ file to write, with the secondary cells.")],
) -> None:
    """Choose the secondary cells of a suppression problem in a JJ file."""
    _say_hidden(noisewall.protect.suppress_jj(problem, out)["status"].to_list())
    print(f"CONFIDENTIAL: {out} has the true values.\n{noisewall.protect.notes.NOTICE}")


@app.command()
def audit_table(
    data: Annotated[str, typer.Argument(metavar="FILE", help="A table, one cell in each row.")],
    tables: Tables,
    value: Annotated[str, option("COLUMN", "The cells' values.")] = "count",
    out: Annotated[Path | None, option("FILE", "All the ranges: CONFIDENTIAL.")] = None,
    total: Annotated[str, option("NAME", "What margins are called.")] = "Total",
    at_least: Annotated[str, option("N|COLUMN", "A known lower bound on hidden cells.")] = "0",
    at_most: Annotated[str | None, option("N|COLUMN", "A known upper bound.")] = None,
    within: Annotated[float, option("X", "The rounding error of published values.")] = 0,
    hierarchies: Hierarchies = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
) -> None:
    """Find the range that a published table leaves for each hidden cell."""
    options: Any = locals() | {"at_least": _bound(at_least), "at_most": _bound(at_most)}
    from noisewall.io.names import describe_path

    found = noisewall.protect.audit_table(**options)
    *labels, low, high, exact = found.columns
    hidden = counted(found.height, "hidden cell")
    print(f"Of {hidden}, {found[exact].sum():,} can be worked out exactly.")
    for row in found.sort(found[high] - found[low], maintain_order=True).head(10).to_dicts():
        print(f"  {describe_path(row, labels)}: [{row[low]:.13g}, {row[high]:.13g}]")
    print(f"CONFIDENTIAL: these are the narrowest ranges.{f' All are in {out}.' if out else ''}")
    print(noisewall.protect.notes.NOTICE)


@app.command()
def round_table(
    data: Records,
    tables: Tables,
    base: Annotated[int, option("B", "Round to multiples of B.")],
    out: Out,
    steps: Annotated[int, option("N", "Let a cell move N multiples further.")] = 0,
    seconds: Annotated[float, option("S", "The time limit of the search.")] = 60,
    value: Value = None,
    weight: Weight = None,
    count: Count = None,
    frequency: Frequency = None,
    hierarchies: Hierarchies = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
) -> None:
    """Tabulate, and round every cell so that the tables still add up."""
    _announce(noisewall.protect.round_table(**locals()), out)


@app.command()
def perturb_table(
    data: Records,
    tables: Tables,
    id: Annotated[str, option("COLUMN", "Each record's lasting identifier.")],
    key_file: Annotated[Path, option("FILE", "The secret key. It is created on first use.")],
    out: Out,
    max_noise: Annotated[int, option("D", "The largest change.")] = 5,
    variance: Annotated[float, option("V", "The variance of the noise.")] = 2,
    threshold: Annotated[int, option("N", "Publish no count between 0 and N.")] = 1,
    value: Value = None,
    percent: Annotated[float, option("P", "Move an amount by P% of its largest part.")] = 10,
    weight: Weight = None,
    count: Count = None,
    hierarchies: Hierarchies = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
) -> None:
    """Tabulate with cell-key noise, which is the same for the same cell every time."""
    _announce(noisewall.protect.perturb_table(**locals()), out)


def _say_hidden(status: list[str]) -> None:
    primary, secondary = status.count("primary"), status.count("secondary")
    print(f"Hid {counted(primary, 'sensitive cell')}, and {secondary:,} more to protect them.")


def _announce(table: Any, out: Path) -> None:
    print(f"Wrote {counted(table.height, 'cell')} to {out}.\n{noisewall.protect.notes.NOTICE}")


def _dominance_rule(text: str) -> tuple[int, float]:
    try:
        n, k = text.split(",")
        return int(n), float(k)
    except ValueError:
        raise InputError(f"--dominance is {quoted(text)}.\nGive two numbers, as in 2,80.") from None


def _bound(text: str | None) -> float | str:
    """Return a number, or else the text as the name of a column."""
    try:
        return math.inf if text is None else float(text)
    except ValueError:
        return str(text)
