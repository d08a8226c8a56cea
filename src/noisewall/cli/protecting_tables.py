"""The classical protections of tables."""

import math
from pathlib import Path
from typing import Annotated

import typer

from noisewall.cli.common import new_app
from noisewall.errors import InputError, counted, quoted

app = new_app()

Records = Annotated[Path, typer.Argument(metavar="FILE", help="The records, as CSV or Parquet.")]
Tables = Annotated[
    list[str],
    typer.Option(
        "--table",
        metavar="A/B,C",
        help="Dimensions, with a slash between levels. Repeat it for linked tables.",
    ),
]
Out = Annotated[Path, typer.Option("--out", metavar="FILE", help="The table: .csv or .parquet.")]
Value = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="The amounts to sum. Default: count records.")
]
Weight = Annotated[str | None, typer.Option(metavar="COLUMN", help="Survey weights.")]
Count = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="How many records a row stands for.")
]
Hierarchies = Annotated[
    list[Path] | None,
    typer.Option("--hierarchy", metavar="FILE", help="A column's categories, and their groups."),
]
Encoding = Annotated[
    str | None, typer.Option(metavar="NAME", help="Of a text file, if it cannot be told.")
]
Decimal = Annotated[
    str | None, typer.Option(metavar="MARK", help="A point or a comma, if it cannot be told.")
]


@app.command("suppress-table")
def suppress(
    file: Records,
    tables: Tables,
    out: Out,
    report: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Every cell's value and range: CONFIDENTIAL."),
    ] = None,
    threshold: Annotated[
        int | None, typer.Option(metavar="N", help="A safe cell has at least N contributors.")
    ] = None,
    dominance: Annotated[
        list[str] | None, typer.Option(metavar="N,K", help="Its N largest make at most K%.")
    ] = None,
    p_percent: Annotated[
        float | None, typer.Option(metavar="P", help="Its largest cannot be told within P%.")
    ] = None,
    hide_zeros: Annotated[
        bool, typer.Option("--hide-zeros", help="Zero and empty cells are sensitive too.")
    ] = False,
    range_percent: Annotated[
        float, typer.Option(metavar="R", help="Of an amount that is under the threshold.")
    ] = 10,
    cost: Annotated[
        str, typer.Option(metavar="value|cells", help="What to hide least of.")
    ] = "value",
    ranges: Annotated[bool, typer.Option(help="Compute every hidden cell's range.")] = True,
    value: Value = None,
    weight: Weight = None,
    count: Count = None,
    contributor: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Whose record it is, such as a firm's.")
    ] = None,
    hierarchies: Hierarchies = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
) -> None:
    """Tabulate, and hide the sensitive cells and enough others."""
    from noisewall.protect.tables import suppress_table

    result = suppress_table(
        file,
        tables,
        out=out,
        report=report,
        threshold=threshold,
        dominance=[_dominance_rule(text) for text in dominance or []],
        p_percent=p_percent,
        hide_zeros=hide_zeros,
        range_percent=range_percent,
        cost=cost,
        ranges=ranges,
        value=value,
        weight=weight,
        count=count,
        contributor=contributor,
        hierarchies=hierarchies or [],
        encoding=encoding,
        decimal=decimal,
    )
    primary, secondary = (
        int((result.report["status"] == s).sum()) for s in ("primary", "secondary")
    )
    print(f"Hid {counted(primary, 'sensitive cell')}, and {secondary:,} more to protect them.")
    if report:
        print(f"CONFIDENTIAL: the true values and their ranges are in {report}.")
    _announce(result.table.height, out)


@app.command("audit-table")
def audit(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A table, one cell in each row.")],
    tables: Tables,
    value: Annotated[str, typer.Option(metavar="COLUMN", help="The cells' values.")] = "count",
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="All the ranges: CONFIDENTIAL.")
    ] = None,
    total: Annotated[str, typer.Option(metavar="NAME", help="What margins are called.")] = "Total",
    at_least: Annotated[
        str, typer.Option(metavar="N|COLUMN", help="A known lower bound on hidden cells.")
    ] = "0",
    at_most: Annotated[
        str | None, typer.Option(metavar="N|COLUMN", help="A known upper bound.")
    ] = None,
    within: Annotated[
        float, typer.Option(metavar="X", help="The rounding error of published values.")
    ] = 0,
    encoding: Encoding = None,
    decimal: Decimal = None,
) -> None:
    """Find the range that a published table leaves for each hidden cell."""
    from noisewall.io.names import describe_path
    from noisewall.protect.notes import NOTICE
    from noisewall.protect.tables import audit_table

    found = audit_table(
        file,
        tables,
        value=value,
        out=out,
        total=total,
        at_least=_number_or_name(at_least),
        at_most=math.inf if at_most is None else _number_or_name(at_most),
        within=within,
        encoding=encoding,
        decimal=decimal,
    )
    exact = int(found["exact"].sum())
    print(f"Of {counted(found.height, 'hidden cell')}, {exact:,} can be worked out exactly.")
    narrowest = found.sort(found["high"] - found["low"], maintain_order=True).head(10)
    for row in narrowest.iter_rows(named=True):
        print(
            f"  {describe_path(row, found.columns[:-3])}: [{row['low']:.13g}, {row['high']:.13g}]"
        )
    print(f"CONFIDENTIAL: these are the narrowest ranges.{f' All are in {out}.' if out else ''}")
    print(NOTICE)


@app.command("round-table")
def round_(
    file: Records,
    tables: Tables,
    base: Annotated[int, typer.Option(metavar="B", help="Round to multiples of B.")],
    out: Out,
    steps: Annotated[
        int, typer.Option(metavar="N", help="Multiples that a cell may go beyond the next.")
    ] = 0,
    seconds: Annotated[float, typer.Option(metavar="S", help="The longest search.")] = 60,
    value: Value = None,
    weight: Weight = None,
    count: Count = None,
    hierarchies: Hierarchies = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
) -> None:
    """Tabulate, and round every cell so that the tables still add up."""
    from noisewall.protect.tables import round_table

    table = round_table(
        file,
        tables,
        base=base,
        out=out,
        steps=steps,
        seconds=seconds,
        value=value,
        weight=weight,
        count=count,
        hierarchies=hierarchies or [],
        encoding=encoding,
        decimal=decimal,
    )
    _announce(table.height, out)


@app.command("perturb-table")
def perturb(
    file: Records,
    tables: Tables,
    id: Annotated[str, typer.Option(metavar="COLUMN", help="Each record's lasting identifier.")],
    key_file: Annotated[
        Path, typer.Option(metavar="FILE", help="The secret key. It is created on first use.")
    ],
    out: Out,
    max_noise: Annotated[int, typer.Option(metavar="D", help="The largest change.")] = 5,
    variance: Annotated[float, typer.Option(metavar="V", help="Of the noise.")] = 2,
    threshold: Annotated[
        int, typer.Option(metavar="N", help="Publish no count between 0 and N.")
    ] = 1,
    weight: Weight = None,
    hierarchies: Hierarchies = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
) -> None:
    """Count records with cell-key noise, which is the same for the same cell every time."""
    from noisewall.protect.tables import perturb_table

    table = perturb_table(
        file,
        tables,
        id=id,
        key_file=key_file,
        out=out,
        max_noise=max_noise,
        variance=variance,
        threshold=threshold,
        weight=weight,
        hierarchies=hierarchies or [],
        encoding=encoding,
        decimal=decimal,
    )
    _announce(table.height, out)


def _announce(cells: int, out: Path) -> None:
    from noisewall.protect.notes import NOTICE

    print(f"Wrote {counted(cells, 'cell')} to {out}.\n{NOTICE}")


def _dominance_rule(text: str) -> tuple[int, float]:
    try:
        n, k = text.split(",")
        return int(n), float(k)
    except ValueError:
        raise InputError(
            f"the dominance rule {quoted(text)} is not two numbers.\nWrite it as in 2,80."
        ) from None


def _number_or_name(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text
