"""Files that no section of a spec describes."""

from collections.abc import Sequence
from typing import Any

from noisewall.io.reading import PLAIN, read_rows
from noisewall.io.table import Table


def read_any(source: Any, columns: Sequence[str] | None) -> Table:
    """Read a file or a data frame, which must have rows."""
    return read_rows(source, columns, PLAIN)
