"""The draft that `init` returns, and how a steward confirms it without a file."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from noisewall.errors import ArgumentError, check_among, quoted
from noisewall.io.display import View
from noisewall.io.specs import load_spec
from noisewall.spec.keywords import domain_keys, is_query_column

UNNAMED = "unnamed"  # the account of a data frame's draft, until the steward names it

_WARNING = "CONFIDENTIAL: its lists, ranges and comments were read from the records."
_NEXT = (
    "Check that you could have written each list and range without the records. Then name the "
    "columns to keep, as in draft.confirm({example}), and correct any others with changes={{...}}."
)


class Draft(str):
    """The text of a drafted spec, which is CONFIDENTIAL until it has been checked."""

    _purpose: str
    _folder: Path  # that its paths start from

    @classmethod
    def of(cls, text: str, purpose: str, folder: Path) -> Self:
        draft = cls(text)
        draft._purpose, draft._folder = purpose, folder.resolve()
        return draft

    @property
    def columns(self) -> list[str]:
        """The names that `confirm` takes: the levels, the columns, and any weight."""
        spec = tomllib.loads(self)
        weight = [spec["weights"]["column"]] if "weights" in spec else []
        levels = spec.get("geography", {}).get("levels", [])
        return [*levels, *(name for section in _sections(spec) for name in section), *weight]

    def confirm(
        self,
        columns: Sequence[str] = (),
        *,
        changes: Mapping[str, Any] | None = None,
        account: str | None = None,
        id: str | None = None,
        max_rows: int | None = None,
        limit: float | None = None,
    ) -> dict[str, Any]:
        """Return a spec with the columns whose domains you declare to be public.

        Look at the draft first. A value that is listed only because someone has it would disclose
        that person. Columns that you do not name are left out, with their groupings and tables.

        Args:
            columns: Those whose drafted domains you could have written without the records.
            changes: Further columns, each with a domain of your own, as in a `Session`'s `columns`.
            account: The name of the data set's account in the ledger. A data frame needs it.
            id: The column that names a person. Without it, each row is one.
            max_rows: How many rows of one person count.
            limit: The most that the account may ever spend, as a rho.

        Returns:
            A mapping that every function takes as its spec. Give a data frame as `data`.

        Raises:
            InputError: No column or no account is named, or a column or a change is wrong.
        """
        named, changes = [columns] if isinstance(columns, str) else list(columns), changes or {}
        if not (named or changes):
            raise ArgumentError(f"no column is named.\n{self._advice()}")
        drafted = self.columns
        for name in named:
            check_among(name, drafted, f"the draft has no column {quoted(name)}")
        spec = _from_anywhere(tomllib.loads(self), self._folder)
        if account is None and spec["name"] == UNNAMED:
            raise ArgumentError(
                "a data frame has no name, so the ledger cannot tell whose budget to spend.\n"
                'Give the data set a name, as in account="staff", and use it for no other.'
            )
        spec["name"] = spec["name"] if account is None else account
        spec["data"] |= {k: v for k, v in (("id", id), ("max_rows", max_rows)) if v is not None}
        spec["privacy"] |= {} if limit is None else {"limit": limit}
        _keep(spec, named, {n: domain_keys(n, own, self._purpose) for n, own in changes.items()})
        load_spec(spec, needs_tables=False)
        return spec

    def _advice(self) -> str:
        account = ', account="my data"' * (tomllib.loads(self)["name"] == UNNAMED)
        return _NEXT.format(example=f"{self.columns[:2]}{account}")

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return View("Draft of a spec", [_WARNING], code=str(self), notes=[self._advice()]).html()

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self


def _sections(spec: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the sections that have an entry for each column."""
    of_queries = spec.setdefault("query", {}).setdefault("columns", {})
    return [spec.setdefault("attributes", {}), of_queries, spec.setdefault("amounts", {})]


def _keep(spec: dict[str, Any], named: list[str], changes: dict[str, dict[str, Any]]) -> None:
    """Confirm the `named` columns, put in the `changes`, and remove all that rests on the rest."""
    attributes, of_queries, amounts = _sections(spec)
    stored = {name: own.get("column") for name, own in attributes.items()}
    for section in (attributes, of_queries, amounts):
        for name in list(section):
            section[name].pop("confirmed", None)
            if name in changes and section is amounts:
                raise ArgumentError(f"{quoted(name)} is an amount.\nEdit it in the spec instead.")
            if name in changes and is_query_column(changes[name]) == (section is of_queries):
                continue  # It keeps its place among the columns.
            if name in changes or name not in named:
                del section[name]
    for name, keys in changes.items():
        renamed = {"column": stored[name]} if stored.get(name) else {}
        (of_queries if is_query_column(keys) else attributes)[name] = renamed | keys
    if {*spec.get("geography", {}).get("levels", [None])} <= {*named}:
        spec["geography"].pop("confirmed", None)
    if spec.get("weights", {}).get("column") in named:
        spec["weights"].pop("confirmed")

    rules = spec.get("groupings", {}).items()
    spec["groupings"] = {n: own for n, own in rules if "from" in attributes.get(own["of"], ())}
    of_lists = (name for own in attributes.values() for name in own.get("groupings", ()))
    known = {*attributes, *spec["groupings"], *of_lists, *amounts, None}
    for name, table in list(spec.get("tables", {}).items()):
        needs = table if isinstance(table, list) else [*table["by"], table.get("of")]
        if not known.issuperset(needs):
            del spec["tables"][name]


def _from_anywhere(content: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Return a spec whose files are found from any working folder."""
    for key, value in content.items():
        if isinstance(value, dict) and key != "groupings":
            _from_anywhere(value, folder)
        elif (
            key in ("path", "list") and isinstance(value, str) and not re.match(r"\w\w\S*:/", value)
        ):
            content[key] = str(folder / value)
    return content
