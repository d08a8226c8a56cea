"""The commands that measure what a publication leaks."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from noisewall import audit
from noisewall.cli.common import AsJson, names, new_app, option
from noisewall.cli.protecting import Hierarchies, Missing, Quasi, Records, Sensitive, listed
from noisewall.errors import counted

app = new_app("Measure what a publication leaks. The results are CONFIDENTIAL.")

RecordsSpec = Annotated[Path, typer.Argument(metavar="SPEC", help="The spec of the records.")]
Out = Annotated[Path | None, option("DIR", "Write the findings here, as JSON and as a web page.")]
Known = Annotated[
    str | None, option("A,B", "Attributes known. Default: all others.", "--quasi", "--known")
]
Secret = Annotated[
    str | None,
    option("A,B", "Attributes to guess. Default: the rest, or last.", "--sensitive", "--secret"),
]
_TABLES = "A folder of published tables. Default: the spec's tables, with exact counts."
_RELEASE = "Published tables or microdata. Default: the spec's tables, with exact counts."
_Level = Annotated[str | None, option("NAME", "The level to attack. Default: the lowest.")]
_Hidden = Annotated[int, option("N", "The least that a suppressed count is known to be.")]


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
    tables: Annotated[Path | None, typer.Argument(metavar="[DIR]", help=_TABLES)] = None,
    level: _Level = None,
    hidden_at_least: _Hidden = 0,
    most: Annotated[int, option("N", "The most solutions to count in a unit.")] = 20,
    out: Out = None,
    as_json: AsJson = False,
) -> None:
    """Rebuild the records from tables, unit by unit."""
    _run("reconstruct", **locals(), progress=True)


@app.command()
def publication(
    spec: RecordsSpec,
    tables: Annotated[Path, typer.Argument(metavar="DIR", help="A folder of published tables.")],
    threshold: Annotated[
        int | None, option("N", "Counts under N are small. Default: the folder's, or 3.")
    ] = None,
    hidden_at_least: _Hidden = 0,
    out: Out = None,
    as_json: AsJson = False,
) -> None:
    """Find the small counts that all tables, levels and areas give away together."""
    _run("publication", **locals())


@app.command()
def link(
    spec: RecordsSpec,
    release: Annotated[str | None, typer.Argument(metavar="[RELEASE]", help=_RELEASE)] = None,
    outside: Annotated[str | None, option("FILE", "The attacker's people. Default: all.")] = None,
    known: Known = None,
    secret: Secret = None,
    level: _Level = None,
    hidden_at_least: _Hidden = 0,
    out: Out = None,
    as_json: AsJson = False,
) -> None:
    """Find people in a release, and guess their secrets."""
    options: Any = locals() | {"known": names_if_given(known), "secret": names_if_given(secret)}
    _run("link", **options, progress=True)


@app.command()
def statements(
    statements: Annotated[Path, typer.Argument(metavar="FILE", help="The statements, in TOML.")],
    most: Annotated[int, option("N", "The most solutions to count.")] = 100_000,
    out: Out = None,
    as_json: AsJson = False,
) -> None:
    """Rebuild a small group from its counts, means and medians."""
    _run("solve_statements", **locals())


@app.command()
def sums(
    sums: Annotated[str, typer.Argument(metavar="FILE", help="A table of noisy sums.")],
    out: Out = None,
    as_json: AsJson = False,
) -> None:
    """Rebuild a yes-or-no secret from noisy sums.

    Each row has an `answer`, and a column for each person with 1 if the sum includes them, or 0.
    """
    _run("solve_sums", **locals())


@app.command()
def uniques(
    data: Records,
    quasi: Quasi,
    population: Annotated[int | None, option("N", "The size of the sample's population.")] = None,
    out: Out = None,
    as_json: AsJson = False,
) -> None:
    """Count unique records, and estimate those of the population."""
    _run("count_uniques", **locals())


@app.command()
def hashes(
    data: Records,
    column: Annotated[str, option("NAME", "The column of hashed identifiers.")],
    pattern: Annotated[str, option("FORM", "Their form, such as '[A-Z]{2}-[0-9]{4}'.")],
    most: Annotated[int, option("N", "The most identifiers to try.")] = 10_000_000,
    out: Out = None,
    as_json: AsJson = False,
) -> None:
    """Count the hashed identifiers that can be recovered."""
    _run("reverse_hashes", **locals())


@app.command()
def epsilon(
    spec: RecordsSpec,
    runs: Annotated[int, option("N", "Runs on each of two neighbouring data sets.")] = 200_000,
    out: Out = None,
    as_json: AsJson = False,
) -> None:
    """Attack a spec's mechanism, to test its epsilon. It costs no budget."""
    _run("check_epsilon", **locals())


@app.command()
def anonymity(
    data: Records,
    quasi: Quasi,
    sensitive: Sensitive = "",
    missing: Missing = "category",
    second: Annotated[str | None, option("FILE", "Another release of the same people.")] = None,
    people: Annotated[str | None, option("FILE", "Exact values of the people in both.")] = None,
    hierarchies: Hierarchies = None,
    out: Annotated[Path | None, option("PATH", "A .json or .html file, or a folder.")] = None,
    as_json: AsJson = False,
) -> None:
    """Measure k-anonymity, l-diversity and t-closeness. The result is CONFIDENTIAL."""
    report = audit.anonymity(**{key: value for key, value in locals().items() if key != "as_json"})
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


@app.command()
def risk(
    data: Records,
    quasi: Quasi,
    weight: Annotated[str | None, option("COLUMN", "Survey weights.")] = None,
    household: Annotated[str, listed("The columns that name a household.")] = "",
    missing: Missing = "category",
    max_size: Annotated[int | None, option("N", "The most columns for SUDA, or 0.")] = None,
    out: Annotated[Path | None, option("FILE", "Write each record's risk.")] = None,
) -> None:
    """Give each record its risk from survey weights, and its SUDA score. It is CONFIDENTIAL."""
    found = audit.risk(**locals())
    for column, who in (("risk", "One by one"), ("household_risk", "Through their households")):
        if column in found.columns:
            risks = found[column].to_numpy()
            print(
                f"{who}, {risks.sum():,.1f} of {counted(len(risks), 'record')} are expected to be "
                f"identified. The highest risk is {risks.max():.1%}."
            )
    if "suda" in found.columns:
        unique = found.drop_nulls("unique_by").sort("suda", descending=True, maintain_order=True)
        print(f"SUDA finds {counted(unique.height, 'record')} unique.")
        for own in unique.head(5).iter_rows(named=True):
            print(f"  Record {own['record']:,} scores {own['suda']:,.0f}: {own['unique_by']}")
    print("CONFIDENTIAL" + (f": the details are in {out}." if out else ". --out writes details."))


def _run(function: str, as_json: bool, **options: Any) -> None:
    """Call a function of `noisewall.audit` with a command's parameters, and show its findings."""
    show(getattr(audit, function)(**options), options["out"], as_json)
