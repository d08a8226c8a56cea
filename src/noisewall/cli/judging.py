"""The command `evaluate`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

import noisewall
from noisewall.cli.common import OutFolder, new_app

app = new_app()


@app.command()
def evaluate(
    spec: Annotated[Path, typer.Argument(metavar="SPEC", help="The spec of the records.")],
    release: Annotated[
        Path, typer.Argument(metavar="DIR", help="A release, synthetic data, or a microdata file.")
    ],
    out: OutFolder,
    method: Annotated[
        str | None, typer.Option(metavar="NAME", help="Also score a baseline, such as bottomup.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the JSON too.")] = False,
) -> None:
    """Compare a release or synthetic data with the records. The result is CONFIDENTIAL."""
    scores = noisewall.evaluate(spec, release, out, method=method, progress=True)
    if as_json:
        print(json.dumps(scores, indent=2))
        return
    if scores.get("kind") == "synthetic":
        _summarise_synthetic(scores)
    for place, found in scores.get("levels", {}).items():
        print(f"{place}: accuracy {found['accuracy']:.4f}")
    print(f"CONFIDENTIAL: the details are in {out / 'evaluation.html'}.")


def _summarise_synthetic(scores: dict[str, Any]) -> None:
    for ways, found in scores["marginals"].items():
        print(f"{ways}-way marginal error: {found['error']:.4f}")
    pmse, ratio = scores["propensity"]["pmse"], scores["propensity"]["ratio"]
    print(f"pMSE: {pmse:.3g}" + ("" if ratio is None else f", {ratio:.3g} times the null"))
    for group, found in scores["intervals"].items():
        print(f"interval overlap of {group}: {found['overlap']:.2f}")
    if found := scores["prediction"]:
        print(
            f"accuracy in predicting {found['target']}: {found['synthetic']['accuracy']:.3f} when "
            f"trained on synthetic rows, {found['real']['accuracy']:.3f} on records"
        )
