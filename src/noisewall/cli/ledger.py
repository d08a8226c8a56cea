"""Showing the ledger, exporting its history, and changing a limit or an allowance."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import noisewall
from noisewall.cli.common import (
    AsJson,
    JsonForCsv,
    JsonOut,
    LedgerFile,
    new_app,
    option,
)
from noisewall.errors import BudgetError, InputError
from noisewall.io.storage import refuse_to_overwrite, write_json, write_text

if TYPE_CHECKING:
    from noisewall.privacy.accounts import Account, Amount, Charge

_HISTORY = ("time", "account", "event", "analyst", "unit", "amount", "exactly", "note", "delta")

app = new_app("Show what each account has spent.", no_args_is_help=False)

Name = Annotated[str, typer.Argument(metavar="ACCOUNT", help="The name in its specs.")]
Reason = Annotated[str, option("TEXT", "Kept in the ledger.")]
Unit = Annotated[str | None, option("NAME", "rho, epsilon, or delta for selecting groups.")]


@app.callback(invoke_without_command=True)
def accounts(
    context: typer.Context,
    ledger: LedgerFile = None,
    as_json: AsJson = False,
    out: JsonOut = None,
) -> None:
    context.obj = ledger
    if context.invoked_subcommand:
        return
    found = noisewall.ledger(ledger)
    if out is not None:
        refuse_to_overwrite(out)
        write_json(out, found)
    elif as_json:
        print(json.dumps(found, indent=2))
    else:
        print(f"Ledger: {found['ledger']}")
        print("\n".join(map(_summary, found["accounts"])) or "No charges yet.")


@app.command()
def set_limit(
    context: typer.Context,
    account: Name,
    limit: Annotated[float, typer.Argument(metavar="LIMIT", help="In the account's unit.")],
    reason: Reason = "",
    ledger: LedgerFile = None,
    unit: Unit = None,
    delta: Annotated[
        float | None, option("D", "Keep the account in epsilon at this delta.")
    ] = None,
) -> None:
    """Raise or lower an account's lifetime limit. The change is logged."""
    from noisewall.accounting.totals import account_and_unit, given_amount
    from noisewall.accounting.words import amount_text
    from noisewall.privacy.ledger import Ledger

    if not 0 <= limit <= 1e15:
        raise InputError(f"the limit is {limit}.\nGive a number from 0 to 1e15.")
    found, unit = account_and_unit(book := Ledger.at(ledger or context.obj), account, unit)
    amount = given_amount(found.terms, limit, unit, delta)
    try:
        book.set_limit(found.name, amount, reason)
    except BudgetError:
        if not amount.is_pure:
            raise
        raise InputError(
            f'"{found.name}" has paid for Gaussian noise, which has no pure epsilon.\nAdd --delta.'
        ) from None
    print(f'The limit of "{found.name}" is now {amount_text(amount)}.')
    in_force = account_and_unit(book, found.name, None)[0].terms.selection_delta
    if amount.unit == "delta" and in_force != amount.value:
        print(
            f"In force is {float(in_force):g}: no less than is spent, and at most half of the "
            "account's delta, which --delta sets."
        )


@app.command()
def allow(
    context: typer.Context,
    account: Name,
    analyst: Annotated[str, typer.Argument(metavar="ANALYST", help="The name for --analyst.")],
    amount: Annotated[float, typer.Argument(metavar="AMOUNT", help="In the account's unit.")],
    reason: Reason = "",
    ledger: LedgerFile = None,
    unit: Unit = None,
) -> None:
    """Set what an analyst may spend from an account, in all. The change is logged."""
    from noisewall.accounting.totals import account_and_unit, given_amount
    from noisewall.accounting.words import amount_text
    from noisewall.privacy.ledger import Ledger

    if not 0 <= amount < math.inf or not analyst.strip():
        raise InputError("the allowance is not valid.\nGive a name, and a number from 0 up.")
    found, unit = account_and_unit(book := Ledger.at(ledger or context.obj), account, unit)
    given = given_amount(found.terms, min(amount, 1e15), unit, None)
    book.allow(found.name, analyst.strip(), given, reason)
    print(f'The allowance of "{analyst.strip()}" in "{found.name}" is now {amount_text(given)}.')


@app.command()
def history(
    context: typer.Context,
    ledger: LedgerFile = None,
    as_json: JsonForCsv = False,
    out: Annotated[Path | None, option("FILE", "CSV or JSON.")] = None,
) -> None:
    """List every charge, limit and allowance, one to a row."""
    import polars as pl

    from noisewall.io.writing import as_printed, write_table
    from noisewall.privacy.ledger import Ledger

    accounts = Ledger.at(ledger or context.obj).accounts()
    events = sorted((row for found in accounts for row in _events(*found)), key=lambda row: row[0])
    numbers = dict.fromkeys(("amount", "delta"), pl.Float64)
    frame = pl.DataFrame(events, dict.fromkeys(_HISTORY, pl.String) | numbers, orient="row")
    if out is None:
        print(as_printed(frame, as_json))
    else:
        refuse_to_overwrite(out)
        if as_json:
            write_text(out, as_printed(frame, as_json) + "\n")
        else:
            write_table(out, frame)


def _events(account: "Account", charges: list["Charge"]) -> Iterator[tuple[Any, ...]]:
    """Yield the rows of an account's history."""
    from noisewall.accounting.statement import dated
    from noisewall.accounting.totals import stated_cost

    def event(time: str, kind: str, analyst: str | None, own: "Amount", note: str) -> Any:
        amount = own.unit, float(own.value), str(own.value)
        return time, account.name, kind, analyst, *amount, note, float(own.delta)

    for change in account.changes:
        kind = "allowance" if change.analyst else f"limit by {change.source}"
        yield event(change.time, kind, change.analyst, change.amount, change.reason)
    for charge in charges:
        kind, limit = "charge" if charge.measured else "unfinished charge", account.terms.limit
        cost = stated_cost(account.terms, charge)
        own = limit._replace(value=cost, delta=limit.delta + charge.guarantee.loss.delta)
        limits = _confined(
            dated(charge.guarantee.period) | {"holds_up_to": dict(charge.guarantee.splits)}
        )
        yield event(charge.time, kind, charge.analyst, own, "; ".join([charge.purpose, *limits]))


def _confined(charge: dict[str, Any]) -> list[str]:
    """Return the period and the sizes that a charge is for."""
    period = (
        ["{column} from {from} to {to}".format_map(charge["period"])] if "period" in charge else []
    )
    return period + [
        f"{name} up to {size:.15g}" for name, size in charge.get("holds_up_to", {}).items()
    ]


def _summary(account: dict[str, Any]) -> str:
    """Return an account's balance, guarantee, events and analysts as text."""
    from noisewall.accounting.words import balance_text, total_sentences

    unit, events, analysts = account["unit"], [], []
    for charge in account["charges"]:
        loss = [f"{k} = {charge[k]:.6g}" for k in ("rho", "epsilon", "delta") if charge.get(k)]
        terms = ", ".join([*loss, charge["neighbors"], charge["protects"], *_confined(charge)])
        note = charge["purpose"] if charge["finished"] else f"{charge['purpose']}  [unfinished]"
        events.append(f"{charge['time']}  charge {unit} = {charge['cost']:.6g} ({terms})  {note}")
    events += [
        f"{c['time']}  limit {c['unit']} = {c['limit']:.12g}, set by {c['source']}  {c['reason']}"
        for c in account["limit_changes"]
    ]
    for name, own in account["analysts"].items():
        line = f"analyst {name}: spent {own['spent']:.6g} of {own['allowance']:.6g} in {unit}"
        if account["selection"]["limit"]:
            line += f", and delta = {own['delta_spent']:g} with {own['delta_left']:g} left"
        analysts.append(line)
    terms = account["neighbors"] + (", households" if account["for_households"] else "")
    title = f"{account['name']} ({terms}): {balance_text(account)}"
    lines = [f"\n{title}", *total_sentences(account), *map(str.rstrip, sorted(events)), *analysts]
    return "\n  ".join(lines)
