"""The commands for one release from several holders."""

from pathlib import Path
from typing import Annotated, Any

import typer

import noisewall
from noisewall.cli.common import AsJson, LedgerFile, announce, names, new_app, option, passed_on
from noisewall.cli.releasing import (
    Cores,
    Csv,
    Epsilon,
    Intervals,
    Memory,
    Method,
    Rho,
    Site,
    Spec,
)
from noisewall.errors import counted, listing

app = new_app("Make one release from several holders, who keep their records.")

Shared = Annotated[Path, typer.Argument(metavar="FOLDER", help="The folder that all can reach.")]
Holder = Annotated[str, option("NAME", "This holder.")]


@app.command()
def start(
    spec: Spec,
    holders: Annotated[str, option("A,B,C", "The holders' names.")],
    out: Annotated[Path, option("FOLDER", "The folder to share.")],
    colluders: Annotated[int, option("N", "How many holders may side with the coordinator.")] = 1,
    rho: Rho = None,
    epsilon: Epsilon = None,
) -> None:
    """Write the agreement and the plan. It reads no record."""
    options: Any = locals() | {"holders": names(holders)}
    _print(noisewall.joint.status(noisewall.joint.start(**options)))


@app.command()
def join(folder: Shared, holder: Holder, ledger: LedgerFile = None) -> None:
    """Make this holder's keys, and share the public one. It spends nothing."""
    _print(noisewall.joint.join(**locals()))


@app.command()
def status(folder: Shared, as_json: AsJson = False) -> None:
    """Show the terms, the fingerprints, and whose turn it is."""
    from noisewall.io.storage import json_text

    found = noisewall.joint.status(**passed_on(locals(), "as_json", "json_text"))
    print(json_text(found), end="") if as_json else _print(found)


@app.command()
def measure(
    folder: Shared,
    holder: Holder,
    data: Annotated[str, option("FILE", "This holder's records.")],
    expect: Annotated[str | None, option("FINGERPRINT", "Stop unless the folder has it.")] = None,
    ledger: LedgerFile = None,
    workers: Cores = None,
) -> None:
    """Charge this holder's ledger, and send its counts masked and with a share of the noise."""
    print(f"Sent {noisewall.joint.measure(**locals(), progress=True)}.")


@app.command()
def release(
    folder: Shared,
    out: Annotated[str, option("DIR", "The release folder to write.")],
    method: Method = None,
    intervals: Intervals = True,
    csv: Csv = False,
    site: Site = None,
    workers: Cores = None,
    memory: Memory = None,
) -> None:
    """Add up the messages, and make the release. It needs no secret and no ledger."""
    announce(noisewall.joint.release(**locals(), progress=True))


def _print(found: dict[str, Any]) -> None:
    from noisewall.accounting.words import budget_text, invariant_sentence

    others = counted(found["colluders"], "holder")
    print(f"Each holder pays {budget_text(found)} for {found['name']}, from its own ledger.")
    print(f"That holds against the coordinator together with up to {others}.")
    print("It protects one {protected_unit}, with {neighbors} neighbours.".format_map(found))
    if "period" in found:
        print("It uses the records from {from} to {to}.".format_map(found["period"]))
    for invariant in found["invariants"]:
        print(invariant_sentence(invariant))
    for name, own in found["holders"].items():
        print(f"  {name}: {own['fingerprint'] or 'has not joined'}{', has sent' * own['sent']}")
    if found["fingerprint"]:
        print(
            f"Compare this fingerprint with the others, by another channel: {found['fingerprint']}"
        )
    if found["has_fit"]:
        print("The holders use this folder for a model, so it serves no release.")
        return
    step = "measure" if found["fingerprint"] else "join"
    print(
        f"Waiting for `noisewall joint {step}` from: {listing(found['waiting'])}."
        if found["waiting"]
        else "All have sent. Run `noisewall joint release`."
    )
