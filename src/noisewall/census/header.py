"""The records of the P.L. 94-171 geography header."""

import polars as pl

from noisewall.census.pl94_files import AREAS, FIELDS, IN_NO_AREA, LEVELS, SUMMARY_LEVELS, WIDTHS
from noisewall.census.segments import HOUSING_UNITS, POPULATION
from noisewall.census.units import Units, geocode_parts, pad
from noisewall.compute.arrays import Ints
from noisewall.errors import log

FILE_ID, ALL_PEOPLE = "PLST", "000"  # FILEID and CHARITER, which the segments repeat

_FIELD_COUNT = 97
_FIELDS = FIELDS | {
    "FILEID": 0,
    "STUSAB": 1,
    "GEOVAR": 3,
    "GEOCOMP": 4,
    "CHARITER": 5,
    "CIFSN": 6,
    "GEOID": 8,
    "GEOCODE": 9,
    "BASENAME": 86,
    "NAME": 87,
    "FUNCSTAT": 88,
    "POP100": 90,
    "HU100": 91,
    "LSADC": 94,
}
# The levels whose names follow from their codes: each one's title and LSADC.
_NUMBERED = {
    "tract": ("Census Tract ", "CT"),
    "block_group": ("Block Group ", "BG"),
    "block": ("Block ", "BK"),
}
_STATISTICAL = "S"


_Values = dict[str, pl.Expr | pl.Series | str]


class GeographyHeader:
    """Makes the header's records. HU100 is filled in only if the geography `has_homes`."""

    def __init__(self, units: Units, has_homes: bool) -> None:
        self.units, self.has_homes, geography = units, has_homes, units.geography
        self.areas: dict[str, pl.Series] = {}  # the code for each of an area column's names
        for area in AREAS:
            if area not in geography.leaves.columns or area in geography.columns:
                continue
            padded = pad(geography.area_names(area), width := WIDTHS[area])
            symbol = "[0-9A-Z]" if area.endswith("district") else "[0-9]"
            if padded.str.contains(f"^{symbol}{{{width}}}$").all() and padded.is_unique().all():
                self.areas[area] = padded
            else:
                log.info(
                    'The area "%s" is left blank: its names are not %d-place codes.', area, width
                )

    def records(
        self, state: str, level: str, units: range, numbers: Ints, fields: Ints
    ) -> pl.DataFrame:
        """Return the records of some units, given their numbers and their segments' fields."""
        leaves = self.units.first_leaves(level, units)[:-1]
        path = {part: self.units.code(part, leaves) for part in LEVELS[: LEVELS.index(level) + 1]}
        geocode = pl.concat_str([path[part] for part in geocode_parts(level)])
        values: _Values = {
            "FILEID": FILE_ID,
            "STUSAB": state,
            "summary_level": SUMMARY_LEVELS[level],
            "GEOVAR": "00",
            "GEOCOMP": "00",
            "CHARITER": ALL_PEOPLE,
            "CIFSN": "00",
            "record": pl.Series(numbers),
            "GEOID": f"{SUMMARY_LEVELS[level]}0000US" + geocode,
            "GEOCODE": geocode,
            "POP100": pl.Series(fields[POPULATION]),
            **path,
            **_naming(level, path[level]),
        }
        if self.has_homes:
            values["HU100"] = pl.Series(fields[HOUSING_UNITS])
        if level == "block":  # larger units can straddle areas
            for area, padded in self.areas.items():
                names = self.units.geography.column(area, units).to_physical()
                values[area] = padded.gather(names).fill_null(IN_NO_AREA[area])
        by_field = {_FIELDS[name]: value for name, value in values.items()}
        columns = (by_field.get(field, "") for field in range(_FIELD_COUNT))
        return pl.select(
            (pl.lit(column) if isinstance(column, str) else column).alias(str(field))
            for field, column in enumerate(columns)
        )


def _naming(level: str, code: pl.Series) -> _Values:
    if level not in _NUMBERED:
        return {}
    if level == "tract":  # 000101 is tract 1.01, and 000200 is tract 2
        code = code.str.replace(r"^0{0,3}(\d+)(\d\d)$", "${1}.${2}").str.strip_suffix(".00")
    title, kind = _NUMBERED[level]
    return {"BASENAME": code, "NAME": title + code, "FUNCSTAT": _STATISTICAL, "LSADC": kind}
