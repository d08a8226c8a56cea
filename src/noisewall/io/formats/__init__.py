"""The formats that tables are read from. Each has a function `read(file, request)`."""

import re
from collections.abc import Iterator
from typing import IO

from noisewall.io.formats import archives, arrow, databases, delimited, excel, json_lines, labelled
from noisewall.io.formats.request import Request
from noisewall.io.table import Table

# A pattern for each format's first bytes, and its reader.
_FORMATS = [
    (rb"PAR1", arrow.read_parquet),
    (rb"ARROW1\0|FEA1\0", arrow.read_feather),
    (rb"PK\x03\x04.{26}(\[Content_Types|mimetype|_rels/|docProps/|xl/)", excel.read),
    (rb"\xd0\xcf\x11\xe0", excel.read),
    (rb"SQLite format 3\0", databases.read_sqlite),
    (rb".{8}DUCK..\0\0", databases.read_duckdb),
    (rb"\$FL[23]", labelled.reader("sav")),
    (rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01", labelled.reader("dta")),
    (rb"\0{12}\xc2\xea\x81\x60", labelled.reader("sas7bdat")),
    (rb"HEADER RECORD\*{7}LIB", labelled.reader("xport")),
    (rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"', json_lines.read),
]


def read_file(file: IO[bytes], request: Request) -> Iterator[Table]:
    """Read a file by what it holds, whatever its name. Anything unknown is taken for CSV."""
    start = file.read(64)
    file.seek(0)
    for mark, read in _FORMATS:
        if re.match(mark, start, re.DOTALL):
            return read(file, request)
    if (content := archives.unpacked(file, start, request)) is not None:
        return read_file(content, request)
    return delimited.read(file, request)
