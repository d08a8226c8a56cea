"""Records, a geography and a spec from a state's public redistricting file."""

from pathlib import Path

import numpy as np

from noisewall.census.pl94_files import AREAS, LEVELS, BlockTables, read_pl94
from noisewall.compute.arrays import Ints
from noisewall.starters.census_spec import census_spec
from noisewall.starters.inputs import RECORDS, check_free, write_inputs

_TYPES = 7  # of group quarters; hhgq 0 is a household
_JUVENILE, _OTHER = 2, 7

_RULES = {
    2010: """\
# The 2010 files have no group-quarters table. People in a block with no occupied home were given
# hhgq 7, and everyone else 0.""",
    2020: """\
# The file does not cross group quarters with the other tables. In each block, juvenile facilities
# were filled with children first and the other types with adults first, in proportion to the
# block's groups. Anyone left in a block with no housing unit was given hhgq 7.""",
}
_PREFACE = """\
# State {state}, expanded from the block tables of its public {year} P.L. 94-171 file
# (US Census Bureau). Age, ethnicity and race are exactly as published.
{rule}
# A gq_facilities column stands in for the public list of facilities: it is 1 where that type has
# residents.
"""


def import_pl94(archive: str | Path, out: str | Path) -> Path:
    """Expand a state's public P.L. 94-171 file into records, a geography and a spec.

    Age, ethnicity and race are exactly as published for each block. Group quarters are not crossed
    with them in the file, so they are assigned by a rule that the spec's first lines state.

    Args:
        archive: The state's zip file in the 2010 or 2020 layout, or its unpacked folder.
        out: The folder for `persons.parquet`, `blocks.csv` and `spec.toml`.

    Returns:
        The path of the spec, which is ready for `release`.

    Raises:
        InputError: If the archive is unreadable or damaged, or one of the three files exists.
        StorageError: If a file cannot be written.

    Example:
        >>> import noisewall
        >>> spec = noisewall.import_pl94("ri2020.pl.zip", "rhode-island")  # doctest: +SKIP
    """
    check_free(Path(out))
    tables = read_pl94(Path(archive))
    block, adult, hispanic, race = np.nonzero(tables.people)
    sizes = tables.people[block, adult, hispanic, race]
    block, adult, hispanic, race = (np.repeat(c, sizes) for c in (block, adult, hispanic, race))
    hhgq = _assign_group_quarters(tables, block, adult)
    records = tables.blocks[LEVELS][block].with_columns(
        hhgq=hhgq, voting_age=adult, hispanic=hispanic, race=race + 1
    )

    types = [_OTHER] if tables.group_quarters is None else range(1, _TYPES + 1)
    has_type = np.zeros((_TYPES + 1, tables.blocks.height), np.int64)
    has_type[hhgq, block] = 1
    blocks = tables.blocks.with_columns(**{f"gq_facilities_{t}": has_type[t] for t in types})
    state = blocks["state"][0]
    spec = _PREFACE.format(state=state, year=tables.year, rule=_RULES[tables.year])
    areas = [area for area in AREAS if blocks[area].count()]
    spec += census_spec(f"pl94-{state}-{tables.year}", RECORDS, areas, types)
    if tables.group_quarters is None:
        spec += "\n[[impossible]]\nhhgq = [1, 2, 3, 4, 5, 6]\n"
    return write_inputs(Path(out), records, blocks, spec)


def _assign_group_quarters(tables: BlockTables, block: Ints, adult: Ints) -> Ints:
    """Return each person's hhgq. People come sorted by block and then by group."""
    if tables.group_quarters is None:
        return _OTHER * (tables.blocks["occupied_units"].to_numpy()[block] == 0)
    hhgq = np.zeros(len(block), np.int64)
    for index, kind in zip(*np.nonzero(tables.group_quarters), strict=True):
        people = np.arange(*np.searchsorted(block, (index, index + 1)))
        wanted = tables.group_quarters[index, kind]
        for age in (0, 1) if kind + 1 == _JUVENILE else (1, 0):
            free = people[(hhgq[people] == 0) & (adult[people] == age)]
            taken = min(wanted, len(free))
            hhgq[free[(2 * np.arange(taken) + 1) * len(free) // max(2 * taken, 1)]] = kind + 1
            wanted -= taken
    hhgq[(hhgq == 0) & (tables.blocks["housing_units"].to_numpy()[block] == 0)] = _OTHER
    return hhgq
