"""A user's table, from a Parquet file, a text file or a data frame."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from noisewall.errors import InputError, suggestion
from noisewall.files.delimited import read_delimited
from noisewall.spec.model import Source
from noisewall.spec.spelling import column_key

ROW = "\0row"  # the column of line or row numbers; no user's column has this name

_ROWS_IN_A_BATCH = 1 << 17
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

    def slices(self) -> Iterator["Table"]:
        for start in range(0, max(self.frame.height, 1), _ROWS_IN_A_BATCH):
            yield replace(self, frame=self.frame.slice(start, _ROWS_IN_A_BATCH))

    def first(self, rows: pl.Series) -> dict[str, Any]:
        """The first of the rows that a mask selects."""
        return self.frame.filter(rows).sort(ROW).row(0, named=True)


def read_table(path: Path, columns: Sequence[str] | None, source: Source) -> Table:
    """Read the named columns, or all. In a text file every value is text, and empty is null."""
    return joined(read_batches(path, columns, source))


def read_batches(path: Path, columns: Sequence[str] | None, source: Source) -> Iterator[Table]:
    """The same in slices, of which there is at least one."""
    try:
        with path.open("rb") as file:
            magic = file.read(4)
        for start, kind in _OTHER_FORMATS.items():
            if magic.startswith(start):
                raise InputError(f"{path} is {kind}.\nSave its table as CSV or Parquet.")
        if magic != b"PAR1":
            frame, separator = read_delimited(path, columns or (), source.encoding, ROW)
    except OSError as error:
        reason = error.strerror or error
        raise InputError(f"cannot read {path}: {reason}.\nCheck its path.") from None
    if magic == b"PAR1":
        return _read_parquet(path, columns, source)
    decimal = source.decimal or ("." if separator == "," else None)
    names = _match(str(path), [name for name in frame.columns if name != ROW], columns)
    return Table(str(path), _renamed(frame, names | {ROW: ROW}), "line", decimal).slices()


def joined(batches: Iterable[Table]) -> Table:
    tables = list(batches)
    frame = pl.concat(table.frame for table in tables)
    return replace(tables[0], frame=frame.cast({pl.Categorical: pl.String}).rechunk())


def frame_table(data: Any, columns: Sequence[str] | None, source: Source) -> Table:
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


def _read_parquet(path: Path, columns: Sequence[str] | None, source: Source) -> Iterator[Table]:
    try:
        schema = pq.read_schema(path)
        names = _match(str(path), schema.names, columns)
        # Repeated text is read as codes, which takes a fraction of the time and memory.
        with pq.ParquetFile(path, read_dictionary=list(names)) as file:
            batches = file.iter_batches(_ROWS_IN_A_BATCH, columns=list(names), use_threads=False)
            if file.metadata.num_rows == 0:
                batches = [file.read(list(names))]
            rows = 0
            for batch in batches:
                yield _typed_table(str(path), _renamed(pl.DataFrame(batch), names), source, rows)
                rows += len(batch)
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{path} is damaged: {error}.\nCopy or export it again.") from None


def _typed_table(name: str, frame: pl.DataFrame, source: Source, skipped: int = 0) -> Table:
    for column, kind in frame.schema.items():
        if kind.is_nested() or kind in (pl.Binary, pl.Object, pl.Duration):
            raise InputError(
                f'{name}, column "{column}": its values are of type {kind}.\n'
                "Store them as numbers or text."
            )
    return Table(name, frame.with_row_index(ROW, skipped + 1), decimal=source.decimal or ".")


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
