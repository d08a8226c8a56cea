"""The command that measures anonymity."""

import json
from pathlib import Path
from typing import Annotated

import typer

from noisewall.cli.common import AsJson, names, new_app
from noisewall.errors import counted

app = new_app()

RecordsFile = Annotated[Path, typer.Argument(metavar="FILE", help="Records, as CSV or Parquet.")]
Quasi = Annotated[str, typer.Option(metavar="A,B", help="The columns that an outsider could know.")]
SensitiveColumns = Annotated[
    str, typer.Option(metavar="A,B", help="The columns that an outsider must not learn.")
]
Missing = Annotated[
    str,
    typer.Option(metavar="MEANING", help="A missing value is a category, or a wildcard."),
]
HierarchyFolder = Annotated[
    Path | None, typer.Option(metavar="DIR", help="A folder with a COLUMN.csv for each hierarchy.")
]


@app.command()
def anonymity(
    file: RecordsFile,
    quasi: Quasi,
    sensitive: SensitiveColumns = "",
    missing: Missing = "category",
    second: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Another release of the same people.")
    ] = None,
    people: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="With --second: the people's exact quasi-identifiers."),
    ] = None,
    hierarchies: HierarchyFolder = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="A .json file, an .html file, or a folder for both."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Measure k-anonymity, l-diversity and t-closeness. The result is CONFIDENTIAL."""
    from noisewall.protect.microdata.anonymity import anonymity as measure

    report = measure(
        file,
        out,
        quasi=names(quasi),
        sensitive=names(sensitive),
        missing=missing,
        second=second,
        people=people,
        hierarchies=hierarchies,
    )
    if as_json:
        print(json.dumps(report, indent=2))
        return
    print(
        f"k = {report['k']:,}, with a missing value as a {missing}. "
        f"Unique: {report['uniques']:,} of {counted(report['records'], 'record')}."
    )
    for column, found in report["sensitive"].items():
        ordered = "" if found["t_ordered"] is None else f" ({found['t_ordered']:.3g} ordered)"
        print(
            f"{column}: l = {found['distinct_l']:,} ({found['entropy_l']:.3g} by entropy), "
            f"t = {found['t_equal']:.3g}{ordered}. Its class gives it away for "
            f"{counted(found['homogeneous_records'], 'record')}."
        )
    for found in report["together"] or []:
        first, other = (alone["disclosed"] for alone in found["alone"])
        both = (found["one_to_one"] or found["intersection"])["disclosed"]
        print(
            f"{found['sensitive']}: of {found['people']:,} people, the first release gives away "
            f"{first:,}, the second {other:,}, and both together {both:,}."
        )
    print("CONFIDENTIAL" + (f": the details are in {out}." if out else ". --out writes details."))
