"""A spec from the keywords that go with a data frame. No value or type of a record shapes it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from datetime import date
from typing import Any, Literal

from noisewall.errors import ArgumentError, quoted

Purpose = Literal["query", "synth"]

_FORMS = (
    "Write out what you know without the records: a list of values, a pair (low, high), a range, "
    "or the keys of an attribute as a dict."
)
_OF_QUERY_COLUMNS = {"type", "low", "high", "other"}
_STEPS_OF_A_RANGE = 10**4  # at least, where decimal numbers are synthesised


@dataclass(frozen=True)
class Declared:
    """What the keywords say, in place of a spec."""

    account: str | None = None
    columns: Mapping[str, Any] | None = None
    id: str | None = None
    max_rows: int | None = None
    delta: float | None = None
    limit: float | None = None
    delta_limit: float | None = None

    @property
    def given(self) -> list[str]:
        return [own.name for own in fields(self) if getattr(self, own.name) is not None]

    def as_spec(self, purpose: Purpose, rho: float | None, epsilon: float | None) -> dict[str, Any]:
        """Return the content of the spec that says the same."""
        if not (isinstance(self.account, str) and self.account.strip()):
            raise ArgumentError(
                "a data frame has no name, so the ledger cannot tell whose budget to spend.\n"
                'Give the data set a name, as in account="staff", and use it for no other.'
            )
        if not (isinstance(self.columns, Mapping) and (self.columns or purpose == "query")):
            raise ArgumentError(
                "columns must be a dict from each column's name to its public domain.\n"
                'Give, for example, columns={"sex": ["F", "M"], "age": (0, 110)}.'
            )
        if (rho is None) == (epsilon is None):
            raise ArgumentError("the budget is missing, or is given twice.\nGive rho or epsilon.")
        attributes: dict[str, Any] = {}
        of_queries: dict[str, Any] = {}
        for name, given in self.columns.items():
            keys = domain_keys(name, given, purpose)
            (of_queries if is_query_column(keys) else attributes)[str(name)] = keys
        return {
            "name": self.account,
            "data": _without_none(id=self.id, max_rows=self.max_rows),
            "attributes": attributes,
            "privacy": _without_none(rho=rho, epsilon=epsilon, delta=self.delta, limit=self.limit),
            "query": _without_none(columns=of_queries, delta_limit=self.delta_limit),
        }


def is_query_column(keys: Mapping[str, Any]) -> bool:
    """Return whether a domain belongs under [query.columns], and is no attribute."""
    return bool(keys.keys() & _OF_QUERY_COLUMNS)


def domain_keys(name: str, given: Any, purpose: str) -> dict[str, Any]:
    """Return a domain in Python's short forms as the keys of a spec.

    An array or a series is refused, since it is most likely a column's `unique()`.
    """
    if isinstance(given, str | Mapping):
        keys = {"type": given} if isinstance(given, str) else dict(given)
        if is_query_column(keys) and purpose != "query":
            raise ArgumentError(
                f"the column {quoted(name)} has a form that only SQL takes.\n{_FORMS}"
            )
        return keys
    if isinstance(given, range) and given.step == 1 and purpose == "query":
        return {"type": "whole", "low": given.start, "high": given.stop - 1}
    if isinstance(given, range) and given:
        ends = {"from": given[0], "to": given[-1]}
        return ends if given.step == 1 else ends | {"step": given.step}
    if not isinstance(given, list | tuple):
        raise ArgumentError(
            f"the column {quoted(name)} is given as {type(given).__name__}.\n{_FORMS}"
        )
    values = [own.item() if hasattr(own, "item") else own for own in given if own is not None]
    missing = {"missing": True} if len(values) < len(given) else {}
    is_pair = isinstance(given, tuple) and len(values) == 2
    if is_pair and all(isinstance(own, date) for own in values):
        return {"from": values[0], "to": values[1]} | missing
    if not (is_pair and all(type(own) in (int, float) for own in values)):
        return {"values": values} | missing
    low, high = values
    if purpose == "query":
        return {"low": low, "high": high}
    if not (low < high and math.isfinite(high - low)):
        raise ArgumentError(
            f"the column {quoted(name)} has the bounds {given}.\nGive a finite low below a high."
        )
    digits = max(2, math.ceil(math.log10(_STEPS_OF_A_RANGE / (high - low))))
    step = 1 if isinstance(low + high, int) else float(f"1e-{digits}")
    return {"from": low, "to": high, "step": step} | missing


def _without_none(**keys: Any) -> dict[str, Any]:
    return {key: value for key, value in keys.items() if value is not None}
