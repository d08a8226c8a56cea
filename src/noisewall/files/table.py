"""A user's table, from a Parquet file, a text file or a data frame."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from noisewall.errors import InputError, suggestion
from noisewall.files.delimited import read_delimited
from noisewall.spec.model import Source
from noisewall.spec.spelling import column_key

ROW = "\0row"  # the column of line or row numbers; no user's column has this name

_OTHER_FORMATS = {
    b"PK\3\4": "a spreadsheet or a zip archive",
    b"\xd0\xcf\x11\xe0": "a spreadsheet",
    b"\x1f\x8b": "compressed",
}


@dataclass(frozen=True)
class Table:
    """Columns under the names that were asked for, and enough to cite a value's place."""

    name: str
    frame: pl.DataFrame
    row_word: str = "row"
    decimal: str | None = "."  # None: it could be either mark

    def place(self, row: int) -> str:
        return f"{self.row_word} {row:,}"

    def first(self, rows: pl.Series) -> dict[str, Any]:
        """The first of the rows that a mask selects."""
        return self.frame.filter(rows).sort(ROW).row(0, named=True)


def read_table(path: Path, columns: Sequence[str] | None, source: Source) -> Table:
    """Read the named columns, or all. In a text file every value is text, and empty is null."""
    try:
        with path.open("rb") as file:
            magic = file.read(4)
        if magic == b"PAR1":
            return _read_parquet(path, columns, source)
        for start, kind in _OTHER_FORMATS.items():
            if magic.startswith(start):
                raise InputError(f"{path} is {kind}.\nSave its table as CSV or Parquet.")
        frame, separator = read_delimited(path, columns or (), source.encoding, ROW)
    except OSError as error:
        reason = error.strerror or error
        raise InputError(f"cannot read {path}: {reason}.\nCheck its path in the spec.") from None
    decimal = source.decimal or ("." if separator == "," else None)
    names = _match(str(path), [name for name in frame.columns if name != ROW], columns)
    return Table(str(path), _renamed(frame, names | {ROW: ROW}), "line", decimal)


def frame_table(data: Any, columns: Sequence[str], source: Source) -> Table:
    """The named columns of a Polars, pandas or Arrow table."""
    name = "the data frame"
    if isinstance(data, pl.LazyFrame):
        data = data.collect()
    if not hasattr(data, "__arrow_c_stream__"):
        raise InputError(
            f"data is a {type(data).__name__}.\nPass a pandas, Polars or Arrow table, or a path."
        )
    try:
        if type(data).__module__.startswith("pandas"):
            names = _match(name, [str(column) for column in data.columns], columns)
            frame = pl.from_pandas(data.rename(columns=str)[list(names)])
        else:
            frame = pl.DataFrame(data)
            names = _match(name, frame.columns, columns)
    except (TypeError, ValueError, pl.exceptions.PolarsError) as error:
        raise InputError(f"cannot read {name}: {error}.\nGive each column one type.") from None
    return _typed_table(name, _renamed(frame, names), source)


def _read_parquet(path: Path, columns: Sequence[str] | None, source: Source) -> Table:
    try:
        scan = pl.scan_parquet(path, glob=False, hive_partitioning=False)
        names = _match(str(path), scan.collect_schema().names(), columns)
        frame = _renamed(scan.select(pl.selectors.by_name(names)).collect(), names)
    except pl.exceptions.PolarsError as error:
        raise InputError(f"{path} is damaged: {error}.\nCopy or export it again.") from None
    return _typed_table(str(path), frame, source)


def _typed_table(name: str, frame: pl.DataFrame, source: Source) -> Table:
    for column, kind in frame.schema.items():
        if kind.is_nested() or kind in (pl.Binary, pl.Object, pl.Duration):
            raise InputError(
                f'{name}, column "{column}": its values are of type {kind}.\n'
                "Store them as numbers or text."
            )
    return Table(name, frame.with_row_index(ROW, 1), decimal=source.decimal or ".")


def _renamed(frame: pl.DataFrame, names: dict[str, str]) -> pl.DataFrame:
    return pl.DataFrame([frame[present].alias(wanted) for present, wanted in names.items()])


def _match(name: str, present: list[str], wanted: Sequence[str] | None) -> dict[str, str]:
    """The wanted name of each column that is needed."""
    if wanted is None:
        return {column: column for column in present}
    names = {}
    for column in wanted:
        alike = [other for other in present if column_key(other) == column_key(column)]
        if column in alike:
            alike = [column]
        if not alike:
            raise InputError(f'{name} has no column "{column}".\n{suggestion(column, present)}')
        if len(alike) > 1:
            raise InputError(
                f'{name}: both "{alike[0]}" and "{alike[1]}" could be the column "{column}".\n'
                "Rename one of them."
            )
        names[alike[0]] = column
    return names
