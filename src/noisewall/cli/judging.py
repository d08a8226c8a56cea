"""evaluate."""

import json
from pathlib import Path
from typing import Annotated

import typer

import noisewall
from noisewall.cli.common import OutFolder, new_app

app = new_app()


@app.command()
def evaluate(
    spec: Annotated[Path, typer.Argument(metavar="SPEC", help="The spec of the records.")],
    release: Annotated[Path, typer.Argument(metavar="DIR", help="A release, or a microdata file.")],
    out: OutFolder,
    method: Annotated[
        str | None, typer.Option(metavar="NAME", help="Also score a baseline, such as bottomup.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the JSON too.")] = False,
) -> None:
    """Compare a release with the records. The result is CONFIDENTIAL."""
    scores = noisewall.evaluate(spec, release, out, method=method, progress=True)
    if as_json:
        print(json.dumps(scores, indent=2))
        return
    for place, found in scores["levels"].items():
        print(f"{place}: accuracy {found['accuracy']:.4f}")
    print(f"CONFIDENTIAL: the details are in {out / 'evaluation.html'}.")
