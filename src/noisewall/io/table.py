"""A user's table, from a Parquet file, a text file or a data frame."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any, Literal, Protocol

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from noisewall.errors import InputError, suggestion
from noisewall.io.formats.delimited import read_header, read_rows
from noisewall.io.text import read_text
from noisewall.spec.base import Source
from noisewall.spec.spelling import column_key

ROW = "\0row"  # the column of line or row numbers; no user's column has this name

_ROWS_IN_A_BATCH = 1 << 17
_PARQUET = b"PAR1"
_PARQUET_BUFFER_BYTES = 1 << 22
_OTHER_FORMATS = {
    b"PK\3\4": "a spreadsheet or a zip archive",
    b"\xd0\xcf\x11\xe0": "a spreadsheet",
    b"\x1f\x8b": "compressed",
}


class Readable(Protocol):
    """A path, or anything else whose `str` names a file that it opens for reading and seeking."""

    def open(self, mode: Literal["rb"], /) -> IO[bytes]: ...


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


def read_table(path: Readable, columns: Sequence[str] | None, source: Source) -> Table:
    """Read the named columns, or all. In a text file every value is text, and empty is null."""
    return joined(read_batches(path, columns, source))


def read_batches(
    path: Readable, columns: Sequence[str] | None, source: Source, section: range | None = None
) -> Iterator[Table]:
    """The same in slices, of which there is at least one. Errors come as the slices are taken.

    Given one of `sections_of`, only its rows, numbered as in the whole file.
    """
    try:
        with path.open("rb") as file:
            magic = file.read(4)
            for start, kind in _OTHER_FORMATS.items():
                if magic.startswith(start):
                    raise InputError(f"{path} is {kind}.\nSave its table as CSV or Parquet.")
            if magic == _PARQUET:
                yield from _read_parquet(file, str(path), columns, source, section)
            else:
                yield from _read_delimited(file, str(path), columns, source)
    except OSError as error:
        reason = error.strerror or error
        raise InputError(f"cannot read {path}: {reason}.\nCheck its path.") from None


def sections_of(path: Readable, rows: int = 4_000_000) -> list[range | None]:
    """Parts of a file that can be read apart: runs of Parquet row groups with about `rows` rows.

    Any other file is one part, None. So is one that cannot be read: its reader will say why.
    """
    try:
        with path.open("rb") as file:
            sizes = _group_sizes(pq.read_metadata(file)) if file.read(4) == _PARQUET else []
    except (OSError, pa.ArrowException):
        sizes = []
    sections: list[range | None] = []
    first = filled = 0
    for stop, size in enumerate(sizes, 1):
        filled += size
        if stop == len(sizes) or filled + sizes[stop] / 2 > rows:
            sections.append(range(first, stop))
            first, filled = stop, 0
    return sections or [None]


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


def read_given(data: Any, columns: Sequence[str] | None, source: Source) -> Table:
    """The named columns of a path or of a data frame."""
    if isinstance(data, str | Path):
        return read_table(Path(data), columns, source)
    return frame_table(data, columns, source)


def _read_delimited(
    file: IO[bytes], name: str, columns: Sequence[str] | None, source: Source
) -> Iterator[Table]:
    header, body = read_header(name, read_text(file, name, source.encoding), columns or ())
    decimal = source.decimal or ("." if header.separator == "," else None)
    names = _match(name, header.names, columns)
    for frame in read_rows(name, header, body, list(names), ROW):
        yield from Table(name, _renamed(frame, names | {ROW: ROW}), "line", decimal).slices()


def _read_parquet(
    file: IO[bytes], name: str, columns: Sequence[str] | None, source: Source, section: range | None
) -> Iterator[Table]:
    try:
        whole = pq.ParquetFile(file)
        names = _match(name, whole.schema_arrow.names, columns)
        sizes = _group_sizes(whole.metadata)
        groups = range(len(sizes)) if section is None else section
        parquet = pq.ParquetFile(
            file,
            metadata=whole.metadata,
            read_dictionary=list(names),  # codes take a fraction of the time and memory of text
            pre_buffer=False,  # or all the row groups would be held at once
            buffer_size=_PARQUET_BUFFER_BYTES,
        )
        if any(sizes[group] for group in groups):
            batches = parquet.iter_batches(_ROWS_IN_A_BATCH, groups, list(names), use_threads=False)
        else:
            batches = [parquet.schema_arrow.empty_table().select(list(names))]
        rows = sum(sizes[: groups.start])
        for batch in batches:
            yield _typed_table(name, _renamed(pl.DataFrame(batch), names), source, rows)
            rows += len(batch)
    except (OSError, pa.ArrowException) as error:
        if isinstance(error, OSError) and error.errno:  # the storage failed, not the content
            raise
        raise InputError(f"{name} is damaged: {error}.\nCopy or export it again.") from None


def _group_sizes(metadata: Any) -> list[int]:
    return [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]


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
