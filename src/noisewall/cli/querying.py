"""The commands of private SQL: `query`, `serve` and `token`."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import noisewall
from noisewall.cli.common import (
    JsonForCsv,
    LedgerFile,
    Seed,
    TableOut,
    new_app,
    option,
    passed_on,
)
from noisewall.cli.releasing import Analyst, Epsilon, Rho, Spec
from noisewall.errors import counted

if TYPE_CHECKING:
    from noisewall.sql.answers import Answer

app = new_app()


@app.command()
def query(
    spec: Spec,
    sql: Annotated[str, typer.Argument(metavar="SQL", help="SELECT ... FROM data ...")],
    rho: Rho = None,
    epsilon: Epsilon = None,
    out: TableOut = None,
    as_json: JsonForCsv = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show cost and noise.")] = False,
    fresh: Annotated[bool, typer.Option("--fresh", help="Pay again for a repeat.")] = False,
    ledger: LedgerFile = None,
    analyst: Analyst = None,
    seed: Seed = None,
    max_rows: Annotated[int | None, option("N", "The rows of one person that count.")] = None,
    max_groups: Annotated[int | None, option("N", "The groups that one person counts in.")] = None,
    max_rows_per_group: Annotated[int | None, option("N", "Their rows in each group.")] = None,
) -> None:
    """Answer SQL privately, with intervals."""
    answer = noisewall.query(**passed_on(locals(), "as_json"))
    from noisewall.io.writing import as_printed, marked
    from noisewall.sql.answers import as_record

    if as_json:
        _print(json.dumps(as_record(answer), indent=2) + "\n", answer)
    elif dry_run:
        print("\n".join(_preview(answer)))
    else:
        if out is None:
            _print(as_printed(marked(answer.table, answer.privacy["private"])) + "\n", answer)
        else:
            print(f"Wrote {counted(answer.table.height, 'row')} to {out}.")
        said = answer.privacy["repeat"]  # The session has logged the last note, that it is stored.
        for note in (
            *answer.notes[: len(answer.notes) - said],
            f"The answer cost {_cost(answer.privacy)}.",
        ):
            print(f"note: {note}", file=sys.stderr)


@app.command()
def serve(
    spec: Spec,
    synthetic: Annotated[
        Path | None, option("FILE", "Published microdata, whose results analysts may verify.")
    ] = None,
    host: Annotated[str, option("ADDRESS", "Where to listen.")] = "127.0.0.1",
    port: Annotated[int, option("N", "0 takes any free port.")] = 8000,
    ledger: LedgerFile = None,
    request_log: Annotated[
        Path | None, option("FILE", "Where to log requests. Default: beside the ledger.")
    ] = None,
) -> None:
    """Answer analysts' queries on a web page and an API."""
    noisewall.serve(**locals())


@app.command()
def token(
    spec: Spec,
    analyst: Annotated[str, typer.Argument(metavar="ANALYST", help="A name for the ledger.")],
    allow: Annotated[float | None, option("AMOUNT", "What they may spend in all.")] = None,
    revoke: Annotated[bool, typer.Option("--revoke", help="Only withdraw their token.")] = False,
    ledger: LedgerFile = None,
) -> None:
    """Give an analyst a token for the server, in place of any earlier one."""
    from noisewall.sql.server.tokens import grant_token, revoke_token

    if revoke:
        revoke_token(spec, analyst, ledger)
        print(f'The token of "{analyst.strip()}" no longer works.')
    else:
        print(grant_token(spec, analyst, allow, ledger))


def _print(text: str, answer: "Answer") -> None:
    """Print an answer. If the output is a file on a full disk, say that the answer is not lost."""
    from noisewall.io.storage import writing_to
    from noisewall.sql.answers import after_storing

    try:
        print(text, end="", flush=True)
    except OSError as error:
        if isinstance(error, BrokenPipeError):  # the reader has had enough
            raise
        sys.stdout = None  # or Python would try again as it exits
        with after_storing(answer), writing_to(Path("standard output")):
            raise


def _cost(privacy: dict[str, Any]) -> str:
    """Return what an answer cost, in words."""
    if privacy["repeat"] or not privacy["private"]:
        return "nothing" + ", as it is a repeat" * privacy["repeat"]
    units = (unit for unit in ("rho", "epsilon", "delta") if privacy.get(unit))
    return " and ".join(f"{unit} = {privacy[unit]:g}" for unit in units) or "nothing"


def _preview(answer: "Answer") -> Iterator[str]:
    """Yield the lines that a dry run prints."""
    privacy = answer.privacy
    yield f"Dry run: nothing was read or spent. The answer would cost {_cost(privacy)}."
    groups = "" if privacy["groups"] is None else f" in {counted(privacy['groups'], 'group')}"
    yield f"The budget is shared evenly among these measurements{groups}:"
    for entry in privacy["measurements"]:
        line = f"  {entry['of']}: {entry['noise']}"
        if entry["margin"] is not None:
            line += f" noise, within {entry['margin']:,.6g} nine times in ten"
        if entry["bounds"] is not None:
            line += ", for values from {:,.6g} to {:,.6g}".format(*entry["bounds"])
        yield line
    yield from answer.notes
