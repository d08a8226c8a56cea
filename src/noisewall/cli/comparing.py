"""The command that compares protections."""

from typing import Annotated

import typer

import noisewall
from noisewall.cli.auditing import Known, Out, Secret, Spec, names_if_given, show
from noisewall.cli.common import AsJson, new_app, numbers

app = new_app()


@app.command()
def compare(
    spec: Spec,
    budgets: Annotated[
        str | None,
        typer.Option(metavar="A,B", help="Default: the spec's, a tenth of it, and ten times it."),
    ] = None,
    swap_rates: Annotated[
        str, typer.Option(metavar="A,B", help="Shares of the records to move.")
    ] = "0.01,0.05",
    threshold: Annotated[
        int, typer.Option(metavar="N", help="The least count that is not suppressed.")
    ] = 3,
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
