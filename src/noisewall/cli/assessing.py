"""The commands `plan`, `explain`, `evaluate` and `compare`."""

import json
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

import noisewall
from noisewall.cli.auditing import Known, Out, RecordsSpec, Secret, names_if_given, show
from noisewall.cli.common import (
    AsJson,
    JsonOut,
    LedgerFile,
    OutFolder,
    names,
    new_app,
    numbers,
    option,
    passed_on,
)
from noisewall.cli.releasing import Epsilon, Method, Rho, Spec
from noisewall.io.storage import refuse_to_overwrite, write_json

app = new_app()


@app.command()
def plan(
    spec: Spec,
    stand_in: Annotated[
        str | None, option("FILE", "A table of records that are not confidential.")
    ] = None,
    rho: Rho = None,
    epsilon: Epsilon = None,
    method: Method = None,
    frontier: Annotated[
        str, option("A,B", "Budgets to try, in the spec's unit.", "--budgets", "--frontier")
    ] = "",
    compare: Annotated[str, option("A,B", "methods, invariants, or both.")] = "",
    first_tables: Annotated[
        str, option("A,B", "Share the budget between these and the rest.")
    ] = "",
    willingness: Annotated[
        float | None, option("W", "The accuracy that one unit of loss is worth.")
    ] = None,
    html: Annotated[
        bool, typer.Option("--html", help="Write a page: plan.html, or --out.")
    ] = False,
    as_json: AsJson = False,
    out: Annotated[Path | None, option("FILE", "Write JSON, or the page.")] = None,
) -> None:
    """Predict errors and choose a budget, without the records and for free."""
    from noisewall.assessment.planning.words import plan_text

    page = (out or Path("plan.html")) if html else None
    refuse_to_overwrite(out)
    found = noisewall.plan(
        spec,
        stand_in,
        rho=rho,
        epsilon=epsilon,
        method=method,
        frontier=numbers("--budgets", frontier),
        compare=names(compare),
        first_tables=names(first_tables),
        willingness=willingness,
        html=page,
        progress=True,
    )
    _show(found, plan_text, as_json, None if html else out)
    if page and not as_json:
        print(f"\nWrote {page}.")


@app.command()
def explain(
    source: Annotated[
        Path | None, typer.Argument(metavar="[SPEC]", help="A spec, or a release folder.")
    ] = None,
    rho: Rho = None,
    epsilon: Epsilon = None,
    delta: Annotated[float | None, option("D", "The delta of any epsilon. Default: 1e-10.")] = None,
    group: Annotated[
        list[int] | None, option("K", "Explain groups of K records. Default: 2 and 4.")
    ] = None,
    tightest: Annotated[
        bool, typer.Option("--tightest", help="Also give the tightest bound for the spec's noise.")
    ] = False,
    account: Annotated[
        str | None, option("NAME", "Explain all that this account has spent.")
    ] = None,
    ledger: LedgerFile = None,
    as_json: AsJson = False,
    out: JsonOut = None,
) -> None:
    """Say in plain words what a budget promises."""
    options = passed_on(locals(), "group", "as_json", "out")
    from noisewall.assessment.planning.words import explanation_text

    refuse_to_overwrite(out)
    found = noisewall.explain(**options, groups=group or (2, 4))
    _show(found, explanation_text, as_json, out)


@app.command()
def evaluate(
    spec: RecordsSpec,
    release: Annotated[
        Path,
        typer.Argument(metavar="DIR", help="A release, synthetic data, or a table of microdata."),
    ],
    out: OutFolder,
    method: Annotated[
        str | None, option("NAME", "Also score a baseline, such as bottomup.")
    ] = None,
    holdout: Annotated[
        str | None, option("FILE", "Records that synthesis did not use, to check for copies.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the JSON too.")] = False,
) -> None:
    """Compare a release or synthetic data with the records. The result is CONFIDENTIAL."""
    scores = noisewall.evaluate(spec, release, out, method=method, progress=True, holdout=holdout)
    if as_json:
        print(json.dumps(scores, indent=2))
        return
    if scores.get("kind") == "synthetic":
        _summarise_synthetic(scores)
    else:
        _summarise_verdict(scores["verdict"])
    for place, found in scores.get("levels", {}).items():
        print(f"{place}: accuracy {found['accuracy']:.4f}")
    if "figures" in scores:
        from noisewall.assessment.planning.words import figures_table

        print(f"Median relative errors of the other figures:\n{figures_table(scores['figures'])}")
    print(f"CONFIDENTIAL: the details are in {out / 'evaluation.html'}.")


@app.command()
def compare(
    spec: RecordsSpec,
    budgets: Annotated[
        str | None, option("A,B", "Budgets. Default: 0.1, 1 and 10 times the spec's.")
    ] = None,
    swap_rates: Annotated[str, option("A,B", "Shares of the records to move.")] = "0.01,0.05",
    threshold: Annotated[int, option("N", "Protect the counts from 1 to under N.")] = 3,
    known: Known = None,
    secret: Secret = None,
    out: Out = None,
    as_json: AsJson = False,
) -> None:
    """Chart risk against accuracy for several protections. The result is CONFIDENTIAL."""
    findings = noisewall.compare(
        spec,
        out,
        budgets=None if budgets is None else numbers("--budgets", budgets),
        swap_rates=numbers("--swap-rates", swap_rates),
        threshold=threshold,
        known=names_if_given(known),
        secret=names_if_given(secret),
        progress=True,
    )
    show(findings, out, as_json)


def _show(
    found: dict[str, Any], words: Callable[[Any], str], as_json: bool, out: Path | None
) -> None:
    """Print a result as JSON or in words, and write its JSON to `out`."""
    if out is not None:
        write_json(out, found)
    print(json.dumps(found, indent=2) if as_json else words(found))


def _summarise_verdict(verdict: dict[str, Any]) -> None:
    from noisewall.assessment.evaluation.verdict import count_name, verdict_sentences

    for sentence in verdict_sentences(verdict):
        print(textwrap.fill(sentence, 88, subsequent_indent="  "))
    if worst := verdict["worst_counts"][:5]:
        print("The worst counts are:")
    for row in worst:
        counts = f"{row['published']:,} for {row['true']:,}"
        print(f"  {row['table']} at {row['level']}, {count_name(row)}: published {counts}")
    print()


def _summarise_synthetic(scores: dict[str, Any]) -> None:
    for ways, found in scores["marginals"].items():
        print(f"{ways}-way marginal error: {found['error']:.4f}")
    pmse, ratio = scores["propensity"]["pmse"], scores["propensity"]["ratio"]
    print(f"pMSE: {pmse:.3g}" + ("" if ratio is None else f", {ratio:.3g} times the null"))
    for group, found in scores["intervals"].items():
        print(f"interval overlap of {group}: {found['overlap']:.2f}")
    if check := scores["disclosure"]:
        nearest, copies = check["nearest"], check["copies"]
        print(
            f"rows nearest to a used record: {nearest['share']:.1%}, by chance "
            f"{nearest['expected']:.1%}; equal to one: {copies['share']:.1%}, by chance "
            f"{copies['expected']:.1%}"
        )
        print(f"disclosure: {'MORE' if check['leaks'] else 'no more'} than chance explains")
    if found := scores["prediction"]:
        print(
            f"accuracy in predicting {found['target']}: {found['synthetic']['accuracy']:.3f} when "
            f"trained on synthetic rows, {found['real']['accuracy']:.3f} on records"
        )
