"""The commands that measure what a publication leaks."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from noisewall import audit
from noisewall.cli.common import AsJson, names, new_app

app = new_app("Measure what a publication leaks. The results are CONFIDENTIAL.")

RecordsSpec = Annotated[Path, typer.Argument(metavar="SPEC", help="The spec of the records.")]
Out = Annotated[
    Path | None, typer.Option("--out", metavar="DIR", help="Write the JSON and a page here.")
]
Known = Annotated[
    str | None,
    typer.Option(metavar="A,B", help="What the attacker knows. Default: all but the secret."),
]
Secret = Annotated[
    str | None,
    typer.Option(metavar="A,B", help="What is guessed. Default: the rest, or the last attribute."),
]
_Level = Annotated[str | None, typer.Option(metavar="NAME", help="Default: the lowest.")]
_Hidden = Annotated[int, typer.Option(metavar="N", help="What a suppressed count is known to be.")]


def names_if_given(listed: str | None) -> list[str] | None:
    return None if listed is None else names(listed)


def show(findings: dict[str, Any], out: Path | None, as_json: bool) -> None:
    """Print an audit's findings as JSON, or their summary."""
    if as_json:
        print(json.dumps(findings, indent=2))
        return
    print(findings["warning"], *findings["summary"], sep="\n")
    if out is not None:
        print(f"The details are in {out / findings['audit']}.html.")


@app.command()
def reconstruct(
    spec: RecordsSpec,
    tables: Annotated[
        Path | None,
        typer.Argument(metavar="[DIR]", help="Published tables. Default: the spec's, exactly."),
    ] = None,
    level: _Level = None,
    hidden_at_least: _Hidden = 0,
    most: Annotated[int, typer.Option(metavar="N", help="Solutions to count in a unit.")] = 20,
    out: Out = None,
    as_json: AsJson = False,
) -> None:
    """Rebuild the records from tables, unit by unit."""
    findings = audit.reconstruct(
        spec, tables, out, level=level, hidden_at_least=hidden_at_least, most=most, progress=True
    )
    show(findings, out, as_json)


@app.command()
def link(
    spec: RecordsSpec,
    release: Annotated[
        Path | None,
        typer.Argument(metavar="[RELEASE]", help="Tables or microdata. Default: exact tables."),
    ] = None,
    outside: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The attacker's list of people. Default: everyone."),
    ] = None,
    known: Known = None,
    secret: Secret = None,
    level: _Level = None,
    hidden_at_least: _Hidden = 0,
    out: Out = None,
    as_json: AsJson = False,
) -> None:
    """Find people in a release, and guess their secrets."""
    findings = audit.link(
        spec,
        release,
        out,
        outside=outside,
        known=names_if_given(known),
        secret=names_if_given(secret),
        level=level,
        hidden_at_least=hidden_at_least,
        progress=True,
    )
    show(findings, out, as_json)


@app.command()
def statements(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The statements, in TOML.")],
    most: Annotated[int, typer.Option(metavar="N", help="Solutions to count.")] = 100_000,
    out: Out = None,
    as_json: AsJson = False,
) -> None:
    """Rebuild a small group from its counts, means and medians."""
    show(audit.solve_statements(file, out, most=most), out, as_json)


@app.command()
def sums(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="Columns: answer, and 0 or 1 for each person.")
    ],
    out: Out = None,
    as_json: AsJson = False,
) -> None:
    """Rebuild a yes-or-no secret from noisy sums."""
    show(audit.solve_sums(file, out), out, as_json)


@app.command()
def uniques(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The records.")],
    quasi: Annotated[str, typer.Option(metavar="A,B", help="What an attacker could know.")],
    population: Annotated[
        int | None, typer.Option(metavar="N", help="The size of the sample's population.")
    ] = None,
    out: Out = None,
    as_json: AsJson = False,
) -> None:
    """Count unique records, and estimate those of the population."""
    show(audit.count_uniques(file, names(quasi), out, population=population), out, as_json)


@app.command()
def hashes(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The records.")],
    column: Annotated[str, typer.Option(metavar="NAME", help="The hashed identifiers.")],
    pattern: Annotated[str, typer.Option(metavar="FORM", help="Such as '[A-Z]{2}-[0-9]{4}'.")],
    most: Annotated[int, typer.Option(metavar="N", help="Identifiers to try.")] = 10_000_000,
    out: Out = None,
    as_json: AsJson = False,
) -> None:
    """Count the hashed identifiers that can be recovered."""
    show(audit.reverse_hashes(file, column, pattern, out, most=most), out, as_json)


@app.command()
def epsilon(
    spec: RecordsSpec,
    runs: Annotated[int, typer.Option(metavar="N", help="On each neighbour.")] = 200_000,
    out: Out = None,
    as_json: AsJson = False,
) -> None:
    """Attack a spec's mechanism, to test its epsilon. It costs no budget."""
    show(audit.check_epsilon(spec, out, runs=runs), out, as_json)
