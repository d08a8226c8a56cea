"""SPSS, Stata and SAS files, with their value labels and missing codes."""

import io
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import IO, Any

from noisewall.errors import from_extra
from noisewall.io.formats.request import Request
from noisewall.io.table import Table

_NUMBER = re.compile(r"[-+]?[\d.,]+")
_KINDS = {"sav": "SPSS", "dta": "Stata", "sas7bdat": "SAS", "xport": "SAS transport"}


def reader(kind: str) -> Callable[[IO[bytes], Request], Iterator[Table]]:
    """Return the reader for one of pyreadstat's formats."""
    return partial(_read, kind=kind)


def _read(file: IO[bytes], request: Request, kind: str) -> Iterator[Table]:
    """A labelled value comes as its label, and one that the file declares missing as null."""
    source, what = request.source, f"a {_KINDS[kind]} file"
    library = from_extra("pyreadstat", "stats", f"{request.name}, {what},")
    read = partial(getattr(library, f"read_{kind}"), output_format="dict")
    if source.encoding not in (None, "unicode"):
        read = partial(read, encoding=source.encoding)
    with request.parsing(what):
        if kind == "xport" and file.seek(0, io.SEEK_END) % 80:  # It states no number of rows.
            raise ValueError("it is cut short")
        file.seek(0)
        content = request.path or io.BytesIO(file.read())
        names = request.match(read(content, metadataonly=True)[1].column_names)
        content = request.path or io.BytesIO(content.getvalue())  # type: ignore[union-attr]
        values, meta = read(content, usecols=[*{*names.values()}] or None)
        label_sets = dict(meta.value_labels)
        if source.catalog:
            catalog = request.path.parent / source.catalog if request.path else source.catalog
            label_sets |= library.read_sas7bcat(catalog, output_format="dict")[1].value_labels
    columns, codes = {}, {}
    for column, name in names.items():
        columns[column] = request.texts(values[name])
        if source.value_labels and (own := label_sets.get(meta.variable_to_label.get(name))):
            labels = _as_text(own, request)
            columns[column] = columns[column].replace(labels)
            uses = Counter(labels.values())
            # A label that is shared, or is a number itself, does not lead back to its code.
            words = {label for label in uses if uses[label] == 1 and not _NUMBER.fullmatch(label)}
            codes[column] = {label: code for code, label in labels.items() if label in words}
    rows = range(1, len(next(iter(values.values()))) + 1)
    yield from replace(request.table(columns, rows, is_text=True), label_codes=codes).slices()


def _as_text(labels: Mapping[Any, str], request: Request) -> dict[str, str]:
    pairs = zip(request.texts(labels), request.texts(labels.values()), strict=True)
    return {code: label for code, label in pairs if code and label}
