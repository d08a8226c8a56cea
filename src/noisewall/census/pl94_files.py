"""The Census Bureau's P.L. 94-171 redistricting files: their layouts, and reading them."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from noisewall.compute.arrays import Ints
from noisewall.errors import InputError

LEVELS = ["state", "county", "tract", "block_group", "block"]
AREAS = ["town", "place", "senate_district", "house_district"]

SUMMARY_LEVELS = dict(zip(LEVELS, ["040", "050", "140", "150", "750"], strict=True))
# Each column's field in 2020, from 0, and its first and last character in 2010, from 1.
_GEOGRAPHY = {
    "summary_level": (2, 9, 11),
    "record": (7, 19, 25),
    "state": (12, 28, 29),
    "county": (14, 30, 32),
    "tract": (32, 55, 60),
    "block_group": (33, 61, 61),
    "block": (34, 62, 65),
    "town": (17, 37, 41),
    "place": (29, 46, 50),
    "senate_district": (67, 156, 158),
    "house_district": (72, 159, 161),
    "lat": (92, 337, 347),
    "lon": (93, 348, 359),
}
FIELDS = {name: field for name, (field, _, _) in _GEOGRAPHY.items()}
WIDTHS = {name: last - first + 1 for name, (_, first, last) in _GEOGRAPHY.items()}
IN_NO_AREA = {"town": "", "place": "99999", "senate_district": "ZZZ", "house_district": "ZZZ"}

# In P1 and P3: everyone, one race, two or more races, and then exactly two to exactly six.
RACE_SUBTOTALS = [0, 1, 8, 9, 25, 46, 62, 69]
RACE_FIELDS = np.setdiff1d(np.arange(71), RACE_SUBTOTALS)

_LEADING_FIELDS = 5  # of a segment; the last of them is the record number
_NOT_HISPANIC = 71 + 2 + RACE_FIELDS
_HOUSING_UNITS, _OCCUPIED = 144, 145
_GROUP_QUARTERS = [2, 3, 4, 5, 7, 8, 9]
_AGAIN = "Download the state's P.L. 94-171 file again, and import it unchanged."

_Member = Path | zipfile.Path


@dataclass(frozen=True)
class BlockTables:
    """The published counts of a state's blocks."""

    year: int
    blocks: pl.DataFrame
    people: Ints  # [block, voting age, Hispanic, race]
    group_quarters: Ints | None  # [block, type]; the 2010 files have none


def read_pl94(archive: Path) -> BlockTables:
    """Return the block tables of a state's zip file or unpacked folder, in either layout."""
    with _members(archive) as members:
        lines = _lines(_find(archive, members, "geo"))
        year = 2020 if "|" in lines[0] else 2010
        blocks = _blocks(lines, year)
        if blocks.is_empty():
            raise InputError(f"{archive} lists no blocks.\nUse a state's P.L. 94-171 download.")

        def segment(number: int, fields: int) -> Ints:
            member = _find(archive, members, f"0000{number}")
            return _segment(member, "|" if year == 2020 else ",", fields, blocks["record"])

        everyone, adults = segment(1, 144), segment(2, 147)
        group_quarters = segment(3, 10)[:, _GROUP_QUARTERS] if year == 2020 else None

    by_age = np.stack((everyone - adults[:, :144], adults[:, :144]), axis=1)
    not_hispanic = by_age[:, :, _NOT_HISPANIC]
    people = np.stack((not_hispanic, by_age[:, :, RACE_FIELDS] - not_hispanic), axis=2)
    totals = people.sum(axis=(1, 2, 3))
    wrong = (people < 0).any(axis=(1, 2, 3)) | (totals != everyone[:, 0])
    if group_quarters is not None:
        wrong |= group_quarters.sum(axis=1) > totals
    if wrong.any():
        record = blocks["record"][int(wrong.argmax())]
        raise InputError(f"{archive}: the tables of record {record} do not add up.\n{_AGAIN}")
    homes = {"housing_units": adults[:, _HOUSING_UNITS], "occupied_units": adults[:, _OCCUPIED]}
    return BlockTables(year, blocks.drop("record").with_columns(**homes), people, group_quarters)


@contextmanager
def _members(archive: Path) -> Iterator[list[_Member]]:
    try:
        if archive.is_dir():
            yield [*archive.iterdir()]
        else:
            with zipfile.ZipFile(archive) as opened:
                yield [zipfile.Path(opened, name) for name in opened.namelist()]
    except (OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(
            f"cannot read {archive}: {reason}.\nName a state's zip file, or its unpacked folder."
        ) from None


def _find(archive: Path, members: list[_Member], kind: str) -> _Member:
    pattern = re.compile(rf"[a-z]{{2}}{kind}\d{{4}}.*\.(pl|txt)", re.IGNORECASE)
    found = [member for member in members if pattern.fullmatch(member.name)]
    if len(found) != 1:
        raise InputError(
            f"{archive} has {len(found)} files named like xx{kind}2020.pl, and needs one.\n{_AGAIN}"
        )
    return found[0]


def _lines(member: _Member) -> pl.Series:
    lines = re.split("\r\n|\r|\n", member.read_bytes().decode("latin-1"))
    if not any(lines):
        raise InputError(f"{member} is empty.\n{_AGAIN}")
    return pl.Series("line", [line for line in lines if line.strip()])


def _blocks(lines: pl.Series, year: int) -> pl.DataFrame:
    if year == 2020:
        fields = lines.str.split("|")
        columns = {name: fields.list.get(field, null_on_oob=True) for name, field in FIELDS.items()}
    else:
        columns = {
            name: lines.str.slice(first - 1, WIDTHS[name])
            for name, (_, first, _) in _GEOGRAPHY.items()
        }
    return (
        pl.DataFrame(columns)
        .select(pl.all().str.strip_chars())
        .filter(pl.col("summary_level") == SUMMARY_LEVELS["block"])
        .drop("summary_level")
        .with_columns(
            pl.col(AREAS).replace(list(set(IN_NO_AREA.values())), None),
            pl.col("record").cast(pl.Int64, strict=False),
            pl.col("lat", "lon").cast(pl.Float64, strict=False),
        )
        .sort(LEVELS)
    )


def _segment(member: _Member, separator: str, fields: int, records: pl.Series) -> Ints:
    """Return a segment's counts, by [block, field], for the given record numbers."""
    names = [str(field) for field in range(_LEADING_FIELDS + fields)]
    schema = {name: pl.String if int(name) < _LEADING_FIELDS - 1 else pl.Int32 for name in names}
    try:
        table = pl.read_csv(
            member.read_bytes(), has_header=False, separator=separator, schema=schema
        )
    except pl.exceptions.PolarsError as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"{member} is not in the expected layout: {reason}.\n{_AGAIN}") from None
    key = names[_LEADING_FIELDS - 1]
    wanted = records.cast(pl.Int32).to_frame(key)
    rows = wanted.join(table.unique(key), key, "left", maintain_order="left")
    counts = rows[names[_LEADING_FIELDS:]]
    if (absent := counts.select(pl.any_horizontal(pl.all().is_null())).to_series()).any():
        record = records.filter(absent)[0]
        raise InputError(f"{member}: record {record} is missing or cut short.\n{_AGAIN}")
    return counts.to_numpy()
