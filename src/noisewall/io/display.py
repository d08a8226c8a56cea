"""How results look at a prompt and in a notebook, where users' text stays text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from noisewall.errors import ArgumentError, from_extra, listing, quoted

if TYPE_CHECKING:
    import polars as pl

_MAX_ROWS = 30  # that are shown of a table or a list
_MAX_LETTERS = 300  # that are shown of a value


@dataclass(frozen=True)
class View:
    """What is shown of a result, from the top down."""

    title: str
    warnings: Sequence[str] = ()
    table: "pl.DataFrame | None" = None
    facts: Mapping[str, Any] = field(default_factory=dict)  # as JSON could hold them
    notes: Sequence[str] = ()
    code: str = ""  # a text whose lines and spaces are kept

    def text(self) -> str:
        import polars as pl

        lines = [self.title, *self.warnings]
        if self.table is not None:
            with pl.Config(tbl_rows=_MAX_ROWS, tbl_cols=-1, tbl_hide_column_data_types=True):
                lines.append(str(self.table))
        lines += [f"{name}: {_as_text(value)}" for name, value in self.facts.items()]
        return "\n".join([*lines, *self.code.splitlines(), *self.notes])

    def html(self) -> str:
        from noisewall.io.pages import render

        rows = None if self.table is None else self.table.head(_MAX_ROWS).rows()
        helpers = {"text": _as_text, "most": _MAX_ROWS, "columns_of": _flat_columns}
        return render(__package__, "view.html", view=self, rows=rows, **helpers)


class Displayed:
    """A result that shows its `_view`. A dataclass needs `repr=False` to inherit that."""

    def _view(self) -> View:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self._view().text()

    def _repr_html_(self) -> str:
        return self._view().html()


class Summary(dict[str, Any]):
    """A result that is a dict, and that a notebook shows as tables. It is copied as a plain one."""

    def __init__(self, content: Any = (), title: str = "", table: str | None = None) -> None:
        super().__init__(content)
        self._title, self._table = title, table

    def to_pandas(self, *keys: str | int) -> Any:
        """Return a part of the result as a pandas frame.

        Args:
            *keys: The keys that lead to a list or a dict of rows. Without any, it is the result's
                main table, or else the whole result as one row.

        Returns:
            A frame with a column for each key of the rows. Nested keys are joined by dots.

        Raises:
            InputError: The result has no such key, or pandas is not installed.
        """
        part: Any = self
        for key in keys or ([self._table] if self._table in self else []):
            try:
                part = part[key]
            except (LookupError, TypeError):
                choices = listing(part if isinstance(part, dict) else ())
                raise ArgumentError(
                    f"there is no {quoted(key)}.\nThe keys are: {choices}."
                ) from None
        pandas = from_extra("pandas", "pandas", "to_pandas")
        if isinstance(part, dict) and part and all(isinstance(v, dict) for v in part.values()):
            return pandas.json_normalize([*part.values()]).set_axis([*part])
        rows = part if isinstance(part, list) else [part]
        return pandas.json_normalize([r if isinstance(r, dict) else {"value": r} for r in rows])

    def _repr_html_(self) -> str:
        facts = {key: own for key, own in self.items() if key not in ("format", "confidential")}
        warning = facts.pop("warning", None) or facts.pop("notice", None)
        if not warning and self.get("private") is False:
            (warning,) = privacy_warnings(self)
        return View(self._title, [warning] if warning else [], facts=facts).html()

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def as_pandas(table: "pl.DataFrame") -> Any:
    """Return a table as a pandas frame, or say that pandas is not installed."""
    from_extra("pandas", "pandas", "to_pandas")
    return table.to_pandas()


def privacy_warnings(privacy: Mapping[str, Any]) -> list[str]:
    """Return what must stand above a result that has this statement of its privacy."""
    from noisewall.privacy.guarantee import NOT_PRIVATE

    return [] if privacy["private"] else [privacy.get("warning", NOT_PRIVATE)]


def _as_text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.1f}" if 1e5 <= abs(value) < 1e15 else f"{value:.6g}"
    if isinstance(value, Mapping):
        value = [f"{key} = {_as_text(own)}" for key, own in value.items()]
    if isinstance(value, list | tuple):
        return listing(map(_as_text, value), _MAX_ROWS)
    text = "" if value is None else str(value)
    return text if len(text) <= _MAX_LETTERS else f"{text[:_MAX_LETTERS]}..."


def _flat_columns(rows: Sequence[Any]) -> list[str]:
    """Return the keys of rows that make a table: dicts that hold no further tables."""
    if not all(isinstance(row, Mapping) for row in rows):
        return []
    for value in (value for row in rows for value in row.values()):
        inner = value.values() if isinstance(value, Mapping) else value
        if isinstance(value, Mapping | list) and any(isinstance(own, Mapping) for own in inner):
            return []
    return list(dict.fromkeys(key for row in rows for key in row))
