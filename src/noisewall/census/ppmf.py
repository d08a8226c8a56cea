"""The person file of the Bureau's Privacy-Protected Microdata File."""

from contextlib import closing
from pathlib import Path

import numpy as np
import polars as pl

from noisewall.census.attributes import SHAPE
from noisewall.census.output import MARK, new_files, write_rows
from noisewall.census.pl94_files import LEVELS
from noisewall.census.source import CensusRelease
from noisewall.compute.arrays import rank
from noisewall.io.storage import whole_file

_HEADER = (
    b"TABBLKST,TABBLKCOU,TABTRACTCE,TABBLKGRPCE,TABBLK,RTYPE,GQTYPE_PL,VOTING_AGE,CENHISP,CENRACE\n"
)
_HOUSEHOLD, _GROUP_QUARTERS = 3, 5


def export_ppmf(release: str | Path, out: str | Path, *, progress: bool = False) -> Path:
    """Write a release's people as the Census Bureau's Privacy-Protected Microdata File.

    It reads only the release, so it makes no charge.

    Args:
        release: The folder of a finished release, with the five levels and four attributes that
            `import_pl94` and `generate` set up.
        out: A new CSV file, which gets one row for each person.
        progress: Whether to show a progress bar.

    Returns:
        The path of the file.

    Raises:
        InputError: If the release is unfinished, damaged or of another layout, or `out` exists.
        StorageError: If `out` cannot be written. No file is left behind.

    Example:
        >>> import noisewall
        >>> spec = noisewall.generate(500, "people")
        >>> _ = noisewall.release(spec, "released", ledger="ppmf.sqlite")
        >>> len(noisewall.export_ppmf("released", "ppmf.csv").read_text().splitlines())
        501
    """
    source, out = CensusRelease(Path(release)), Path(out)
    cells = pl.Series(
        f"{_GROUP_QUARTERS if hhgq else _HOUSEHOLD},{hhgq},{adult + 1},{hispanic + 1},{race + 1:02}"
        for hhgq, adult, hispanic, race in np.ndindex(SHAPE)
    )
    with (
        new_files([out], Path(f"{out}.{MARK}"), source.private),
        whole_file(out) as file,
        closing(source.people(progress)) as batches,
    ):
        file.write(_HEADER)
        for leaves, own_cells in batches:
            places, occupied = rank(leaves - leaves[0])
            path = [source.units.code(level, occupied + leaves[0]) for level in LEVELS]
            blocks = pl.select(pl.concat_str(path, separator=",")).to_series()
            rows = pl.DataFrame({"block": blocks.gather(places), "cell": cells.gather(own_cells)})
            write_rows(file, rows, ",")
    return out
