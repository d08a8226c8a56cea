"""Files that no section of a spec describes."""

from collections.abc import Sequence
from typing import Any

from noisewall.errors import InputError
from noisewall.io.table import Table, read_given
from noisewall.spec.base import Source


def read_any(source: Any, columns: Sequence[str] | None) -> Table:
    """Read a file or a data frame, which must have rows."""
    table = read_given(source, columns, Source())
    if table.frame.is_empty():
        raise InputError(f"{table.name} has no rows.\nExport it again, or correct its path.")
    return table
