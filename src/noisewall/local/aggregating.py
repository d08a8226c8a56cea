"""The collector's side: a file of reports to a table of estimates."""

import binascii
import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import polars as pl

from noisewall.compute.arrays import Array, Histogram
from noisewall.errors import InputError, counted, log
from noisewall.io.display import Displayed, View, as_pandas
from noisewall.io.storage import refuse_to_overwrite, writing_to
from noisewall.io.writing import marked, write_table
from noisewall.local import estimators
from noisewall.local.estimators import Tally
from noisewall.privacy.budget import exact
from noisewall.privacy.local.places import Places
from noisewall.privacy.local.protocols import Mean, Reports
from noisewall.privacy.local.reports import in_order
from noisewall.privacy.local.survey import EPSILONS, SEEDED, Survey
from noisewall.releases.estimation.uncertainty import NORMAL_90
from noisewall.spec.options import number_within, whole_within

_BYTES_AT_ONCE = 1 << 21
_LONGEST_LINE = 1 << 25
_BOM = b"\xef\xbb\xbf"  # which some editors put before UTF-8


@dataclass(frozen=True, repr=False)
class Estimates(Displayed):
    """What `aggregate` learned from a file of reports.

    Attributes:
        table: For categories, `value`, `count`, `low` and `high`. For a number, `mean`, `low` and
            `high`. For places, `latitude`, `longitude` and `count`.
        survey: The survey that the file's first line describes.
        reports: How many reports were used.
        set_aside: How many reports were not used, by reason.
    """

    table: pl.DataFrame
    survey: Survey
    reports: int  # that were used
    set_aside: dict[str, int]  # by reason

    def to_pandas(self) -> Any:
        """Return `table` as a pandas frame."""
        return as_pandas(self.table)

    def _view(self) -> View:
        warnings = [SEEDED.strip()] * self.survey.name.startswith(SEEDED)
        facts = {"set aside": self.set_aside} if self.set_aside else {}
        return View(
            f"Estimates from {counted(self.reports, 'report')}", warnings, self.table, facts
        )


def aggregate(
    reports: str | Path,
    out: str | Path | None = None,
    *,
    values: Sequence[Any] | None = None,
    unbiased: bool = False,
) -> Estimates:
    """Estimate counts, a mean or places from a file of randomised reports.

    Reports that are malformed, repeated, out of range or of another survey are set aside with a
    warning. It makes no charge, since each report is private already.

    Args:
        reports: A file with the survey's header, and then one report on each line.
        out: A new file for the table: Parquet, JSON or else CSV, by its extension.
        values: Other values to count than the survey lists. Only the sketch and RAPPOR take them.
        unbiased: Whether to give the raw estimates, which may be negative or out of bounds. By
            default counts are whole numbers that add up to no more than the number of reports.

    Returns:
        The estimates with 90% intervals, and how many reports were used and set aside.

    Raises:
        InputError: If the file cannot be read or has no usable report, or `out` exists.

    Example:
        >>> from pathlib import Path
        >>> from noisewall import local
        >>> survey = local.Survey(epsilon=2, values=["tea", "coffee"])
        >>> lines = [survey.header, *(survey.report("tea") for _ in range(200))]
        >>> _ = Path("reports.txt").write_text("\\n".join(lines))
        >>> int(local.aggregate("reports.txt").table["count"].sum())
        200
    """
    refuse_to_overwrite(out)
    try:
        file = Path(reports).open("rb")  # noqa: SIM115
    except OSError as error:
        raise InputError(f"cannot read {reports}: {error.strerror}.\nCheck its path.") from None
    with file, writing_to(Path(tempfile.gettempdir())):
        try:
            survey = Survey.from_header(file.readline(_LONGEST_LINE))
        except InputError as error:
            raise InputError(f"{reports}, line 1: {error}") from None
        if values is not None and not survey._takes_any_text:
            raise InputError(f"{reports} has its own list of values.\nLeave the values out.")
        listed = tuple(survey._codes) if values is None else survey._listed(values)
        usable = _ReportFilter(survey)
        batches = usable.reports(file)
        if (first := next(batches, None)) is None:
            raise InputError(f"{reports} has no usable reports.\n{usable.summary() or 'Add some.'}")
        table = _table(survey, chain([first], batches), listed, unbiased)
    if summary := usable.summary():
        log.warning("%s: %s", reports, summary)
    private = not survey.name.startswith(SEEDED)
    table = marked(table, private)
    if out is not None:
        write_table(Path(out), table, private)
    return Estimates(table, survey, usable.used, dict(+usable.set_aside))


def shuffled_epsilon(epsilon: float, reports: int, delta: float = 1e-10) -> float:
    """Return the central epsilon that local reports have once they are shuffled.

    Args:
        epsilon: The local epsilon of each report.
        reports: The number of honest reports that are shuffled together.
        delta: The delta at which the result holds.

    Returns:
        An epsilon for the whole shuffled collection, which is at most the local one.

    Raises:
        InputError: If an argument is out of range.

    Example:
        >>> shuffled_epsilon(2, 100_000) < 0.2
        True
    """
    from noisewall.accounting.shuffling import central_epsilon

    local = exact(number_within("epsilon", epsilon, *EPSILONS))
    reports = whole_within("reports", reports, 1, 10**10)
    return central_epsilon(local, reports, exact(number_within("delta", delta, 1e-100, 0.5)))


class _ReportFilter:
    """Lets through the reports that can be used, and counts the others."""

    def __init__(self, survey: Survey) -> None:
        self._layout, self._header = survey._layout, survey.header.encode()
        self._report = re.compile(b"[0-9a-fA-F]{%d}" % (2 * self._layout.width))
        self._line, self._first_lines = 2, dict[str, int]()
        self.used, self.set_aside = 0, Counter[str]()

    def reports(self, file: BinaryIO) -> Iterator[Reports]:
        """Yield the distinct valid reports in batches."""
        for rows in in_order(map(self._valid, _chunks(file)), self._layout.width):
            self.used += len(rows)
            self.set_aside["duplicate"] -= len(rows)
            yield self._layout.unpack(rows)

    def summary(self) -> str:
        """Return a sentence on what was set aside, or nothing."""
        places = {why: f" (first on line {line:,})" for why, line in self._first_lines.items()}
        parts = [f"{n:,} {why}{places.get(why, '')}" for why, n in (+self.set_aside).items()]
        total = counted(self.set_aside.total(), "report")
        return f"Set aside {total}: {', '.join(parts)}." if parts else ""

    def _valid(self, chunk: bytes) -> Array:
        rows, lines = self._parsed(chunk)
        tests = {"of another survey": self._layout.is_tagged}
        for why, test in (tests | {"out of range": self._layout.is_in_range}).items():
            if not (good := test(rows)).all():
                self._note(why, lines[~good])
                rows, lines = rows[good], lines[good]
        self.set_aside["duplicate"] += len(rows)  # until they come out of the sort
        self._line += chunk.count(b"\n")
        return rows

    def _parsed(self, chunk: bytes) -> tuple[Array, Array]:
        """Return the reports that are well formed, and their places among the chunk's lines."""
        width = self._layout.width
        with suppress(ValueError):  # unless every line is exactly a report
            text = np.frombuffer(chunk, np.uint8).reshape(-1, 2 * width + 1)
            if (text[:, -1] == ord("\n")).all():
                return _rows(text[:, :-1].tobytes(), width), np.arange(len(text))
        lines = [line.removeprefix(_BOM).strip() for line in chunk.split(b"\n")]
        is_report = np.array([self._report.fullmatch(line) is not None for line in lines])
        others, kept = np.flatnonzero(~is_report).tolist(), np.flatnonzero(is_report)
        self._note("malformed", [n for n in others if lines[n] not in (b"", self._header)])
        return _rows(b"".join(lines[n] for n in kept), width), kept

    def _note(self, why: str, lines: Array | list[int]) -> None:
        if len(lines):
            self.set_aside[why] += len(lines)
            self._first_lines.setdefault(why, self._line + int(lines[0]))


def _chunks(file: BinaryIO) -> Iterator[bytes]:
    """Yield whole lines, but for the middle of any that is too long to hold."""
    while chunk := file.read(_BYTES_AT_ONCE):
        chunk += (end := file.readline(_LONGEST_LINE))
        while end and not end.endswith(b"\n"):
            end = file.readline(_BYTES_AT_ONCE)
        yield chunk if chunk.endswith(b"\n") else chunk + b"\n"


def _rows(digits: bytes, width: int) -> Array:
    return np.frombuffer(binascii.unhexlify(digits), np.uint8).reshape(-1, width)


def _table(
    survey: Survey, batches: Iterable[Reports], values: Sequence[str], unbiased: bool
) -> pl.DataFrame:
    protocol = survey._protocol
    if isinstance(protocol, Places):
        return _places(protocol, batches)
    tally = Tally.of(protocol, batches)
    if isinstance(protocol, Mean):
        mean, variance = estimators.mean(protocol, tally)
        limits = (-np.inf, np.inf) if unbiased else (protocol.low, protocol.high)
        mean, low, high = _interval(mean, variance, *limits)
        return pl.DataFrame({"mean": mean, "low": low, "high": high})
    estimate, variances = estimators.counts(protocol, tally, values)
    limits = (-np.inf, np.inf) if unbiased else (0, tally.size)
    count, low, high = _interval(estimate, variances, *limits)
    if not unbiased:
        count = estimators.consistent(estimate, tally.size, not survey._takes_any_text)
        low = np.minimum(np.floor(low), count).astype(np.int64)
        high = np.maximum(np.ceil(high), count).astype(np.int64)
    return pl.DataFrame({"value": values, "count": count, "low": low, "high": high})


def _interval(estimate: Any, variance: Any, least: float, most: float) -> list[Any]:
    """Return the nearest possible value and an interval around it.

    Around a wild estimate itself, the clipped interval would shrink to a point.
    """
    centre, margin = np.clip(estimate, least, most), NORMAL_90 * np.sqrt(variance)
    return [np.clip(centre + side * margin, least, most) for side in (0, -1, 1)]


def _places(protocol: Places, batches: Iterable[Reports]) -> pl.DataFrame:
    numbers = (batch.numbers for batch in batches)
    _, cells, count = Histogram.merge((0 * own, own, np.ones_like(own)) for own in numbers)
    latitude, longitude = np.round(protocol.centres(cells), 7)
    return pl.DataFrame({"latitude": latitude, "longitude": longitude, "count": count})
