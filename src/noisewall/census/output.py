"""What both exports do with their files."""

import io
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import polars as pl

from noisewall.errors import log
from noisewall.io.storage import refuse_to_overwrite, write_text
from noisewall.privacy.guarantee import NOT_PRIVATE

MARK = "NOT-PRIVATE.txt"


@contextmanager
def new_files(paths: Sequence[Path], mark: Path, private: bool) -> Iterator[None]:
    """Guard the writing of `paths`. If it fails none are left, so it can be run again.

    The layouts have no room for a warning, so a seeded release's goes into `mark`, and first.
    """
    refuse_to_overwrite(*paths)
    own = list(paths)
    try:
        if not private:
            log.warning(NOT_PRIVATE)
            if not os.path.lexists(mark):
                own.append(mark)
                write_text(mark, NOT_PRIVATE + "\n")
        yield
    except BaseException:
        for path in own:
            with suppress(OSError):
                path.unlink()
        raise


def write_rows(file: IO[bytes], rows: pl.DataFrame, separator: str) -> None:
    """Append rows to a file, without a header or quotes."""
    buffer = io.BytesIO()  # Polars' own writing hides why a write failed
    rows.write_csv(buffer, include_header=False, separator=separator, quote_style="never")
    file.write(buffer.getbuffer())
