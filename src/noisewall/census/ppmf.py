"""The person file of the Bureau's Privacy-Protected Microdata File."""

from contextlib import closing
from pathlib import Path

import numpy as np
import polars as pl

from noisewall.census.attributes import SHAPE
from noisewall.census.output import MARK, new_files, write_rows
from noisewall.census.pl94_files import LEVELS
from noisewall.census.source import CensusRelease
from noisewall.io.storage import whole_file

_HEADER = (
    b"TABBLKST,TABBLKCOU,TABTRACTCE,TABBLKGRPCE,TABBLK,RTYPE,GQTYPE_PL,VOTING_AGE,CENHISP,CENRACE\n"
)
_HOUSEHOLD, _GROUP_QUARTERS = 3, 5


def export_ppmf(release: str | Path, out: str | Path, *, progress: bool = False) -> Path:
    """Write a finished release's people to the CSV file `out`, and return its path.

    The release needs the five levels and four attributes that `import_pl94` sets up.
    """
    source, out = CensusRelease.open(Path(release)), Path(out)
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
        for people in batches:
            leaves, block_of_run = np.unique(people.leaf, return_inverse=True)
            path = [source.units.code(level, leaves) for level in LEVELS]
            blocks = pl.select(pl.concat_str(path, separator=",")).to_series()
            rows = {
                "block": blocks.gather(np.repeat(block_of_run, people.count)),
                "cell": cells.gather(np.repeat(people.cell, people.count)),
            }
            write_rows(file, pl.DataFrame(rows), ",")
    return out
