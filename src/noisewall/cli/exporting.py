"""export ppmf and export pl94."""

from pathlib import Path
from typing import Annotated

import noisewall
from noisewall.cli.common import Finished, OutFolder, new_app, option

app = new_app("Write a release in one of the Census Bureau's layouts.")


@app.command()
def ppmf(
    release: Finished,
    out: Annotated[Path, option("FILE", "The CSV file to write.")],
) -> None:
    """Write the person file of the Privacy-Protected Microdata File."""
    print(f"Wrote {noisewall.export_ppmf(release, out, progress=True)}.")


@app.command()
def pl94(release: Finished, out: OutFolder) -> None:
    """Write each state's P.L. 94-171 files, in the 2020 layout."""
    print(f"Wrote {len(noisewall.export_pl94(release, out, progress=True))} files to {out}.")
