"""Tables whose columns have types: Parquet, Feather and data frames."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import IO, Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from noisewall.errors import InputError
from noisewall.io.formats.request import Request
from noisewall.io.table import ROWS_IN_A_BATCH, Table

_BUFFER_BYTES = 1 << 22
_IN_A_DAY = {"day": 1, "ms": 86_400 * 10**3, "us": 86_400 * 10**6, "ns": 86_400 * 10**9}
_DAYS = (-719_162, 2_932_896)  # the years 1 to 9999
_OPAQUE = (pl.Binary, pl.Object, pl.Duration)


def read_parquet(file: IO[bytes], request: Request) -> Iterator[Table]:
    with request.parsing("Parquet", "It is damaged: copy or export it again."):
        whole = pq.ParquetFile(file)
        schema, sizes = whole.schema_arrow, group_sizes(whole.metadata)
        names = [*dict.fromkeys(request.match(schema.names).values())]
        groups = range(len(sizes)) if request.row_groups is None else request.row_groups
        parquet = pq.ParquetFile(
            file,
            metadata=whole.metadata,
            # Codes take a fraction of the time and memory of text.
            read_dictionary=[name for name in names if not schema.field(name).type.num_fields],
            pre_buffer=False,  # or all the row groups would be held at once
            buffer_size=_BUFFER_BYTES,
        )
        if any(sizes[group] for group in groups):
            batches = parquet.iter_batches(ROWS_IN_A_BATCH, groups, names, use_threads=False)
        else:
            batches = [schema.empty_table()]  # This loads pandas, so it is not made in advance.
        yield from typed_tables(batches, request, sum(sizes[: groups.start]) + 1)


def group_sizes(metadata: Any) -> list[int]:
    """Return the number of rows in each row group of a Parquet file."""
    return [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]


def read_feather(file: IO[bytes], request: Request) -> Iterator[Table]:
    import pyarrow.feather

    with request.parsing("Feather"):
        yield from next(typed_tables([pyarrow.feather.read_table(file)], request)).slices()


def read_frame(data: Any, request: Request) -> Table:
    """Read a Polars, pandas or Arrow table."""
    data = data.collect() if isinstance(data, pl.LazyFrame) else data
    is_pandas = type(data).__module__.startswith("pandas") and data.ndim == 2
    if not (is_pandas or hasattr(data, "__arrow_c_stream__")):
        raise InputError(
            f"data is a {type(data).__name__}.\nPass a pandas, Polars or Arrow table, or a path."
        )
    with request.parsing("a table", "Give each column one type."):
        if is_pandas:
            data = data.rename(columns=str)
            names = request.match(list(data.columns))
            columns = {column: _from_pandas(data[name], request) for column, name in names.items()}
        elif isinstance(data, pl.DataFrame):
            names = request.match(data.columns)
            columns = {column: _scalars(data[name], request) for column, name in names.items()}
        else:
            return next(typed_tables([pa.table(data)], request))
    return request.table(columns, pl.arange(1, len(data) + 1, eager=True))


def typed_tables(batches: Iterable[Any], request: Request, start: int = 1) -> Iterator[Table]:
    """Yield a Table for each Arrow table or batch."""
    for batch in batches:
        columns = {}
        for column, name in request.match(batch.schema.names).items():
            if "pandas." in f"{(field := batch.schema.field(name)).type}{field.metadata}":
                raise InputError(
                    f'{request.name}, column "{name}": only pandas knows the type of its values.\n'
                    "Store them as text, with .astype(str)."
                )
            columns[column] = _from_arrow(batch.column(name), request)
        yield request.table(columns, pl.arange(start, start := start + len(batch), eager=True))


def _from_arrow(values: Any, request: Request) -> pl.Series:
    """Polars lacks some of Arrow's types. Their values come as text."""
    kind = values.type
    has_offset = pa.types.is_timestamp(kind) and (kind.tz or "").startswith(("+", "-"))
    if has_offset or pa.types.is_decimal256(kind) or kind.num_fields or "extension" in str(kind):
        return request.texts(values.to_pylist())
    return _scalars(pl.Series(values), request)


def _from_pandas(values: Any, request: Request) -> pl.Series:
    """Python objects are read one by one, since Arrow would infer their type from all of them."""
    if values.dtype == "category":
        names = _from_pandas(values.cat.categories.to_series(), request)
        return names.extend_constant(None, 1).gather(values.cat.codes.to_numpy())
    with suppress(pa.ArrowException, UnicodeError):
        array = pa.array(values, pa.large_string() if values.dtype == object else None)
        if "pandas." not in str(array.type):
            return _from_arrow(array, request)
    return request.texts(values.astype(object).where(values.notna(), None))


def _scalars(values: pl.Series, request: Request) -> pl.Series:
    if values.dtype.is_nested() or values.dtype in _OPAQUE:
        return request.texts(values.to_list())
    if values.dtype in (pl.Date, pl.Datetime):  # Databases have dates such as "infinity".
        unit = _IN_A_DAY[getattr(values.dtype, "time_unit", "day")]
        days = (values := values.alias("")).to_physical() // unit
        return values.clone().scatter((~days.is_between(*_DAYS)).arg_true(), None)
    return values
