"""Plausible true data sets from a release folder alone, and intervals for any statistic of them."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from noisewall.compute.pieces import StoredCounts
from noisewall.errors import InputError, log, quoted
from noisewall.io.display import Displayed, View, as_pandas, privacy_warnings
from noisewall.io.storage import check_writable
from noisewall.io.writing import write_table
from noisewall.privacy.guarantee import NOT_PRIVATE
from noisewall.releases.drawing import (
    DRAWS,
    FEWEST,
    drawn_values,
    each_draw,
    interval,
    opened,
    warn_of_gaps,
)
from noisewall.releases.measurements.store import Measurements
from noisewall.releases.publishing.microdata import microdata_frames
from noisewall.releases.publishing.tables import in_row_groups

_MOST = 10_000
_FILE = re.compile(r"draw-(\d+)\.parquet")


@dataclass(frozen=True, repr=False)
class Inference(Displayed):
    """What a release says of a statistic of the confidential records.

    Attributes:
        estimate: The mean of `values`.
        low: The lower end of a 90% interval. It allows for the noise, and not for sampling error.
        high: The upper end.
        values: The statistic in each draw.
        private: False if the release was made with a seed.
    """

    estimate: float
    low: float
    high: float
    values: tuple[float, ...]
    private: bool = field(default=True, compare=False)

    def to_pandas(self) -> Any:
        """Return `estimate`, `low` and `high` as a pandas frame of one row."""
        return as_pandas(self._row())

    def _row(self) -> pl.DataFrame:
        return pl.DataFrame({"estimate": self.estimate, "low": self.low, "high": self.high})

    def _view(self) -> View:
        title = f"Estimate from {len(self.values)} draws, with a 90% interval"
        note = "The interval allows for the noise, and not for sampling error."
        return View(title, privacy_warnings({"private": self.private}), self._row(), notes=[note])


def infer(
    release: str | PathLike[str],
    statistic: Callable[[pl.DataFrame], Any],
    *,
    n: int | None = None,
    progress: bool = False,
) -> Inference:
    """Estimate any statistic of the confidential records, with a 90% interval.

    It needs only the published folder, and costs no budget.

    Args:
        release: A finished release, or a folder that `draw` wrote. With the latter, many statistics
            share the time that drawing takes.
        statistic: A function from a Polars frame, with the columns of the microdata, to a number.
        n: How many draws to use, at least 19. The default is 20, or all that `draw` wrote. With
            more, the ends of the interval depend less on chance.
        progress: Whether to show progress bars.

    Returns:
        The estimate and its interval, which are the same every time.

    Raises:
        InputError: The release is unfinished or damaged, there are too few draws, or the statistic
            gives no finite number.

    Example:
        >>> import noisewall, polars as pl
        >>> spec = {
        ...     "name": "staff",
        ...     "attributes": {"job": ["farm", "shop"]},
        ...     "tables": {"jobs": ["job"]},
        ...     "privacy": {"rho": 0.5},
        ... }
        >>> records = pl.DataFrame({"job": ["farm"] * 300 + ["shop"] * 200})
        >>> done = noisewall.release(spec, "staff", data=records, ledger="ledger.sqlite")
        >>> share = noisewall.infer(done, lambda people: (people["job"] == "farm").mean())
        >>> round(share.estimate, 1), share.low < share.high
        (0.6, True)
    """
    if not callable(statistic):
        raise InputError("the statistic is no function.\nGive one from a frame to a number.")
    folder = Path(release)
    if files := _drawn_files(folder):
        _check_number(len(files) if n is None else n, FEWEST)
        if n is not None and n > len(files):
            raise InputError(f"{folder} has only {len(files)} draws.\nDraw more, or leave out n.")
        values = [_value(statistic, _read(path)) for path in files[:n]]
        private = pl.read_parquet_metadata(files[0]).get("noisewall") != NOT_PRIVATE
    else:
        _check_number(n := DRAWS if n is None else n, FEWEST)
        with opened(folder, progress) as (measurements, job):
            _note_limits(measurements)
            drawn = each_draw(measurements, job, n, _people)
            values = [_value(statistic, _frame(measurements, *own)) for own in enumerate(drawn)]
            private = measurements.private
    low, high = interval(np.array(values)).tolist()
    return Inference(float(np.mean(values)), low, high, tuple(values), private)


def draw(
    release: str | PathLike[str], out: str | Path, *, n: int = DRAWS, progress: bool = False
) -> list[Path]:
    """Write data sets that the confidential records may plausibly be.

    Each keeps the invariants and the bounds. They differ as much as the noise leaves open, and are
    made from the published folder alone, so they may be published too.

    Args:
        release: A finished release.
        out: A new folder for `draw-0.parquet` and so on, which have the columns of the microdata.
        n: How many to write. A draw of a given number is the same every time.
        progress: Whether to show progress bars.

    Returns:
        The files.

    Raises:
        InputError: The release is unfinished or damaged, or `out` holds draws already.
        StorageError: A file cannot be written.

    Example:
        >>> import noisewall, polars as pl
        >>> spec = {
        ...     "name": "staff",
        ...     "attributes": {"job": ["farm", "shop"]},
        ...     "tables": {"jobs": ["job"]},
        ...     "privacy": {"rho": 0.5},
        ... }
        >>> records = pl.DataFrame({"job": ["farm"] * 300 + ["shop"] * 200})
        >>> done = noisewall.release(spec, "staff", data=records, ledger="ledger.sqlite")
        >>> [path.name for path in noisewall.draw(done, "draws", n=2)]
        ['draw-0.parquet', 'draw-1.parquet']
    """
    _check_number(n, 1)
    paths = [Path(out, f"draw-{number}.parquet") for number in range(n)]
    if Path(out).is_file() or _drawn_files(Path(out)) or Measurements.lies_in(Path(out)):
        raise InputError(f"{out} is a file, or holds draws or a release.\nChoose a new folder.")
    check_writable(paths[0])
    with opened(Path(release), progress) as (measurements, job):
        _note_limits(measurements)
        return [*each_draw(measurements, job, n, partial(_write, measurements, paths))]


def _write(
    measurements: Measurements, paths: list[Path], number: int, people: StoredCounts
) -> Path:
    frames = in_row_groups(_frames(measurements, number, people))
    write_table(paths[number], frames, measurements.private)
    return paths[number]


def _people(_: int, people: StoredCounts) -> StoredCounts:
    return people


def _note_limits(measurements: Measurements) -> None:
    warn_of_gaps(measurements)
    if measurements.facts.spec.households:
        log.info("The draws have the people, and do not place them in households.")


def _drawn_files(folder: Path) -> list[Path]:
    found = filter(None, (_FILE.fullmatch(path.name) for path in folder.glob("draw-*")))
    return [folder / own[0] for own in sorted(found, key=lambda own: int(own[1]))]


def _check_number(n: int, fewest: int) -> None:
    if not isinstance(n, int | np.integer) or not fewest <= n <= _MOST:
        reason = "A 90% interval needs" if fewest > 1 else "Give"
        raise InputError(f"the number of draws is {n!r}.\n{reason} from {fewest} to {_MOST:,}.")


def _frames(
    measurements: Measurements, number: int, people: StoredCounts
) -> Iterator[pl.DataFrame]:
    return microdata_frames(measurements.facts, people, drawn_values(measurements, number, people))


def _frame(measurements: Measurements, number: int, people: StoredCounts) -> pl.DataFrame:
    frame = pl.concat(_frames(measurements, number, people))
    return frame.cast({pl.Categorical: pl.String, pl.Enum: pl.String})


def _read(path: Path) -> pl.DataFrame:
    try:
        return pl.read_parquet(path, glob=False)
    except (OSError, pl.exceptions.PolarsError) as error:
        raise InputError(f"cannot read {path}: {error}.\nDraw again into a new folder.") from None


def _value(statistic: Callable[[pl.DataFrame], Any], people: pl.DataFrame) -> float:
    found = statistic(people)
    try:
        value = float(np.asarray(found, float).item())
    except (TypeError, ValueError):
        value = math.nan
    if not math.isfinite(value):
        raise InputError(
            f"the statistic gave {quoted(found)} for a draw.\nMake it return one finite number, "
            "also where a small group turns out to be empty."
        )
    return value
