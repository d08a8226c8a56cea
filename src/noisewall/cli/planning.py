"""The commands `plan` and `explain`."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

import noisewall
from noisewall.cli.common import AsJson, LedgerFile, names, new_app, numbers
from noisewall.cli.releasing import Epsilon, Method, Rho, Spec
from noisewall.io.storage import refuse_to_overwrite, write_text

app = new_app()


@app.command()
def plan(
    spec: Spec,
    stand_in: Annotated[
        str | None, typer.Option(metavar="FILE", help="Records that are not confidential.")
    ] = None,
    rho: Rho = None,
    epsilon: Epsilon = None,
    method: Method = None,
    frontier: Annotated[
        str, typer.Option(metavar="A,B", help="Budgets to try, in the spec's unit.")
    ] = "",
    compare: Annotated[str, typer.Option(metavar="A,B", help="methods, invariants, or both.")] = "",
    first_tables: Annotated[
        str, typer.Option(metavar="A,B", help="Share the budget between these and the rest.")
    ] = "",
    willingness: Annotated[
        float | None, typer.Option(metavar="W", help="The accuracy that one unit of loss is worth.")
    ] = None,
    html: Annotated[
        bool, typer.Option("--html", help="Write a page: plan.html, or --out.")
    ] = False,
    as_json: AsJson = False,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write JSON, or the page.")
    ] = None,
) -> None:
    """Predict errors and choose a budget, without the records and for free."""
    from noisewall.assessment.planning.words import plan_text

    page = (out or Path("plan.html")) if html else None
    if out is not None:
        refuse_to_overwrite(out)
    found = noisewall.plan(
        spec,
        stand_in,
        rho=rho,
        epsilon=epsilon,
        method=method,
        frontier=numbers("--frontier", frontier),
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
    delta: Annotated[float | None, typer.Option(metavar="D", help="Default: 1e-10.")] = None,
    group: Annotated[
        list[int] | None, typer.Option(metavar="K", help="Records together. Default: 2 and 4.")
    ] = None,
    tightest: Annotated[
        bool, typer.Option("--tightest", help="Also price the very noise of the spec.")
    ] = False,
    account: Annotated[
        str | None, typer.Option(metavar="NAME", help="Explain all that this account has spent.")
    ] = None,
    ledger: LedgerFile = None,
    as_json: AsJson = False,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write JSON.")] = None,
) -> None:
    """Say in plain words what a budget promises."""
    from noisewall.assessment.planning.words import explanation_text

    if out is not None:
        refuse_to_overwrite(out)
    found = noisewall.explain(
        source,
        rho=rho,
        epsilon=epsilon,
        delta=delta,
        groups=group or (2, 4),
        tightest=tightest,
        account=account,
        ledger=ledger,
    )
    _show(found, explanation_text, as_json, out)


def _show(
    found: dict[str, Any], words: Callable[[Any], str], as_json: bool, out: Path | None
) -> None:
    """Print a result as JSON or in words, and write its JSON to `out`."""
    text = json.dumps(found, indent=2)
    if out is not None:
        write_text(out, text + "\n")
    print(text if as_json else words(found))
