"""An analyst's history, checked against their charges in the ledger.

A charge may have no answer in the history: it was made by `noisewall query --analyst` or by a
version without histories, or the server was killed. Its answer may still be in the store of
repeats, whose files do not say whom they belong to.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from pydantic import ValidationError

from noisewall.accounting.statement import above, own_unit
from noisewall.errors import InputError
from noisewall.privacy.accounts import Account, Charge
from noisewall.privacy.guarantee import Guarantee
from noisewall.sql.answers import AnswerStore
from noisewall.sql.server.answering import Analyst
from noisewall.sql.server.history import Index
from noisewall.sql.server.schemas import Question, Record

_PURPOSE, _LONGEST_PURPOSE = "query ", 500
_BOUNDS = ("max_rows", "max_groups", "max_rows_per_group")


def entries(analyst: Analyst) -> list[Record]:
    """Return all the queries that an analyst has paid for, the newest first."""
    request, ledger = analyst.runner.loaded.request, analyst.runner.ledger
    index = analyst.history.index()  # first, so that each of its answers has a charge
    account = ledger.standing(request)
    charges = [
        charge
        for _, own in ledger.accounts(request.account)
        for charge in own
        if charge.analyst == analyst.name and charge.purpose.startswith(_PURPOSE)
    ]
    paid, unanswered = _matched(index, charges)
    if unanswered:
        _recover(analyst, {charge.purpose for charge in unanswered})
        paid, unanswered = _matched(index := analyst.history.index(), charges)
    found: list[Record] = [
        {"id": kept.id, "status": "answered", "time": kept.time, "query": kept.query}
        | kept.cost
        | {"share": share(account, analyst.name, paid.get(kept.id)), "request": kept.request}
        for kept in index.answers
    ]
    found += [_unanswered(charge, index, account, analyst.name) for charge in unanswered]
    return sorted(found, key=lambda entry: entry["time"])[::-1]


def share(account: Account, analyst: str, price: Guarantee | None) -> float | None:
    """Return the share of an analyst's whole allowance that a price takes."""
    given = account.analysts.get(analyst)
    if price is None or given is None or not (whole := account.terms.capacity(given)):
        return None
    return float(account.terms.cost(price, analyst).amount / whole)


def _unanswered(charge: Charge, index: Index, account: Account, analyst: str) -> Record:
    loss = charge.guarantee.loss
    unit, amount = own_unit(loss)
    requests = [begun.request for begun in index.begun if _purpose(begun.query) == charge.purpose]
    requests.sort(key=lambda request: abs(request.get(unit, 0) - amount))
    return {
        "id": None,
        "status": "missing" if charge.measured else "unfinished",
        "time": charge.time,
        "query": charge.purpose.removeprefix(_PURPOSE),
        unit: above(amount),
        "delta": above(loss.delta),
        "share": share(account, analyst, charge.guarantee),
        "request": requests[0] if requests and not charge.measured else None,
    }


def _matched(index: Index, charges: list[Charge]) -> tuple[dict[int, Guarantee], list[Charge]]:
    """Return the price of each answer by its number, and the charges that have no answer."""
    unmatched, paid = defaultdict[str, list[Charge]](list), {}
    for charge in charges:
        unmatched[charge.purpose].append(charge)
    for kept in sorted(index.answers, key=lambda kept: kept.time):
        if own := unmatched[_purpose(kept.query)]:
            own.remove(charge := max(own, key=lambda one: _fit(one, kept.time, kept.cost)))
            paid[kept.id] = charge.guarantee
    return paid, [charge for own in unmatched.values() for charge in own]


def _fit(charge: Charge, time: str, cost: Record) -> tuple[bool, bool, bool, str]:
    """Rank the charges for one text by how likely it is that they paid for an answer."""
    unit, amount = own_unit(charge.guarantee.loss)
    return charge.time <= time, above(amount) == cost.get(unit), charge.measured, charge.time


def _recover(analyst: Analyst, purposes: set[str]) -> None:
    """Add to the history the stored answers for these purposes that are surely the analyst's."""
    ledger, history = analyst.runner.ledger, analyst.history
    store = AnswerStore(Path(f"{ledger.path}.answers"))
    files = []
    for path in store.folder.glob("*.json"):
        with suppress(OSError, InputError):  # A damaged file may be anyone's.
            privacy = _privacy(store, path.stem, path.stat().st_mtime_ns)
            if privacy and (purpose := _purpose(privacy["query"])) in purposes:
                files.append((privacy["answered"], path.stem, purpose, privacy))
    # The charges are read after the files, so that each file's own charge is among them.
    payers, counts = defaultdict(list), Counter(purpose for _, _, purpose, _ in files)
    for account, charges in ledger.accounts():
        for charge in charges:
            payers[charge.purpose].append((account.name, charge.analyst))
    own = ledger.standing(analyst.runner.loaded.request).name, analyst.name
    for _, digest, purpose, privacy in sorted(files):
        _recover_by_asking(analyst, privacy)
        # This needs no plan, so it also finds an answer that was made under another spec.
        is_only_payer = {*payers[purpose]} == {own} and counts[purpose] <= len(payers[purpose])
        if is_only_payer and (answer := store.get(digest)) is not None:
            history.keep(answer, None)


def _recover_by_asking(analyst: Analyst, privacy: Record) -> None:
    """Keep the analyst's own answer, if any, to the question of anyone's stored answer."""
    for request in _likely_requests(privacy):
        with suppress(InputError, ValidationError):  # The spec may have changed since.
            if (answer := analyst.stored(analyst.plan(Question(**request)))) is not None:
                analyst.history.keep(answer, request)


def _likely_requests(privacy: Record) -> Iterator[Record]:
    """The budget is the sum of its shares. One that came from an epsilon has twelve digits too."""
    shares = privacy["measurements"]
    unit = "rho" if "rho" in shares[0] else "epsilon"
    request = {"sql": privacy["query"], unit: float(f"{sum(own[unit] for own in shares):.12g}")}
    yield request
    yield request | {bound: privacy[bound] for bound in _BOUNDS}


@lru_cache(maxsize=20_000)
def _privacy(store: AnswerStore, digest: str, _modified: int) -> Record | None:
    answer = store.get(digest)
    return None if answer is None else answer.privacy


def _purpose(query: str) -> str:
    """Return what the ledger says of a query's charge."""
    return _PURPOSE + "".join(c if c.isprintable() else " " for c in query[:_LONGEST_PURPOSE])
