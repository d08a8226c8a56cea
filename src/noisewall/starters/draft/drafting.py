"""The command `init`, which puts a draft together."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from noisewall.errors import InputError, check_among, log, quoted
from noisewall.io.formats.request import find_column
from noisewall.io.reading import PLAIN, as_public, is_path, read_rows
from noisewall.io.storage import refuse_to_overwrite, write_text
from noisewall.io.table import ROW, Table
from noisewall.io.values import read_numbers
from noisewall.spec.keywords import is_query_column
from noisewall.spec.spelling import column_key
from noisewall.starters.draft import figures, sections
from noisewall.starters.draft.attribute import Attribute, LeftOut
from noisewall.starters.draft.codes import from_list
from noisewall.starters.draft.columns import drafted
from noisewall.starters.draft.draft import UNNAMED, Draft
from noisewall.starters.draft.places import Places
from noisewall.starters.draft.tables import RHO, proposed, rough_size
from noisewall.starters.draft.text import line, name_of, source_keys
from noisewall.starters.draft.weights import weight_warning

_MOST_A_ROW = 2**40  # A release refuses a larger count.

_PREFACE = """\
# A draft. Lists marked confirmed = false were read from the confidential records, so keep this
# file private until you have checked them. Make each list, range and bin one that you could have
# written without the records (add what could occur; drop what only one person explains), then set
# confirmed = true. The comments tell of the records too, so delete them before you share this file.
"""
_NO_NAME = f'name = "{UNNAMED}"  # the account in the ledger: give each data set its own'
_RHO_OF = {"release": RHO, "synth": RHO, "query": RHO / 10}  # Each query spends it.
_PRIVACY = """\
[privacy]
rho = {rho}  # smaller is more private
neighbors = "replace"
# limit = 2.0  # for all releases of this data set together
"""


def init(
    data: Any,
    out: str | Path | None = None,
    *,
    levels: Sequence[str] = (),
    geography: str | Path | None = None,
    count: str | None = None,
    lists: Mapping[str, str | Path] | None = None,
    amounts: Sequence[str] = (),
    weight: str | None = None,
    period: str | None = None,
    per: str | Path | None = None,
    purpose: str = "release",
) -> Draft:
    """Draft a spec for a table of records.

    The draft's categories come from the records, so each is marked unconfirmed. The spec is refused
    until you have checked them, and have edited its file or called its `confirm`.

    Args:
        data: A pandas, Polars or Arrow table, or the path of a table in any format.
        out: A new file for the draft.
        levels: The columns that name places, from the top down.
        geography: The public list of those places. Without it, the places in the records are
            written beside `out`, unconfirmed like the categories.
        count: The column that says how many records a row stands for. One that looks like a
            survey weight gets a warning.
        lists: For a column of codes, the path of their public list. Its labels and groups are
            found. A long list that is not given is written beside `out`, unconfirmed.
        amounts: The columns of numbers to publish sums, means and medians of.
        weight: The column of survey weights.
        period: A column of dates. The draft releases its last year.
        per: The path of a public table of denominators, for a table of rates.
        purpose: "release" drafts bins and tables. "query" (for SQL) and "synth" draft round
            ranges in place of bins, keep the time of day, and need no tables.

    Returns:
        The text of the draft. It also has `columns`, and `confirm`, which returns a usable spec.

    Raises:
        InputError: If the records cannot be read, lack a column or fit no list, or `out` exists.

    Example:
        >>> _ = Path("staff.csv").write_text("grade\\nA\\nB\\n")
        >>> 'grade = {values = ["A", "B"], confirmed = false}' in init("staff.csv")
        True
        >>> draft = init(pl.DataFrame({"grade": ["A", "B"]}), purpose="synth")
        >>> draft.confirm(["grade"], account="staff")["attributes"]
        {'grade': {'values': ['A', 'B']}}
    """
    _check_purpose(purpose, levels=levels, amounts=amounts, weight=weight, per=per)
    folder = Path(out).parent if out else Path()
    refuse_to_overwrite(out or None)
    if geography and not levels:
        raise InputError("--geography needs --levels.\nName its columns, from the top down.")
    if levels and not (geography or out):
        raise InputError(
            "--levels needs a list of places.\nAdd --geography, or --out to draft one."
        )
    table = read_rows(data, None, PLAIN, [*levels, *filter(None, [count]), *(lists or ())])
    table = replace(table, label_codes={})  # A spec reads better with labels than with codes.
    columns = [column for column in table.frame.columns if column != ROW]
    levels = [find_column(table.name, level, columns) for level in levels]
    count = count or next((column for column in columns if column_key(column) == "count"), None)
    count = count and find_column(table.name, count, columns)
    amounts = [
        find_column(table.name, own, columns)
        for own in ([amounts] if isinstance(amounts, str) else amounts)
    ]
    weight, period = (own and find_column(table.name, own, columns) for own in (weight, period))
    roles = [*levels, *amounts, *filter(None, [count, weight])]
    for column in {own for own in roles if roles.count(own) > 1} - {*levels}:
        raise InputError(f'the column "{column}" has two roles.\nGive it as one of them.')
    others = [column for column in columns if column not in roles]
    lists = {find_column(table.name, name, columns): path for name, path in (lists or {}).items()}
    for column in lists.keys() - others:
        raise InputError(
            f'--list: "{column}" is no attribute.\nGive a list of places as --geography.'
        )

    places = Places.of(table, levels, geography)
    if geography:
        lists = {own: geography for own in others if places.are_named_in(table[own])} | lists
    found = {
        column: _column(table, column, lists.get(column), folder, purpose) for column in others
    }
    left_out = {column: own for column, own in found.items() if isinstance(own, LeftOut)}
    kept = {column: own for column, own in found.items() if isinstance(own, Attribute)}
    of_queries = {column: own for column, own in kept.items() if is_query_column(own.domain)}
    kept, files = _with_list_files({n: kept[n] for n in kept if n not in of_queries}, out)
    taken = [*levels, *filter(None, [count]), *figures.columns_taken(amounts, weight, per)]
    taken += of_queries
    attributes = sections.named(kept, taken)
    groupings = [own.name for attribute in attributes.values() for own in attribute.groupings]
    names = sections.Names([*taken, *attributes, *groupings, *sections.RESERVED])
    named = {names.new(column, f"{sections.file_stem(column)}_value"): column for column in amounts}

    warning = weight_warning(table, count, levels, others) if count else None
    drops = bool(places.note) or any(own.has_strays for own in attributes.values())
    total = read_numbers(table, count).clip(0, _MOST_A_ROW).sum() if count else table.frame.height
    records = rough_size(float(total))

    name = line("name", name_of(data)) if is_path(data) else _NO_NAME
    lines = [_PREFACE, name, ""]
    lines += sections.data_lines(
        source_keys(data, folder) if is_path(data) else {},
        count,
        warning,
        drops,
        figures.period_lines(table, period, (kept | of_queries).get(period or "")),
    )
    if levels:
        path = geography or _beside(out, "geography")
        files |= {} if geography else {Path(path): places.leaves}
        lines += sections.geography_lines(source_keys(path, folder), places)
    lines += sections.attribute_lines(attributes, left_out) + sections.grouping_lines(attributes)
    lines += sections.query_lines(of_queries)
    privacy = _PRIVACY.format(rho=_RHO_OF[purpose])
    if purpose == "release":
        lines += figures.amount_lines(table, named, attributes) + figures.weight_lines(
            table, weight
        )
        tables, rates = proposed(attributes, places.units, records), None
        if per:
            public = read_rows(per, None, as_public())
            rates = figures.rate_entry(public, source_keys(per, folder), columns)
        lines += sections.table_lines(tables, records, figures.figure_tables(tables, named, rates))
        lines += [privacy, *sections.estimate_lines(places.size_hint, records)]
    else:
        lines.append(privacy)
    if warning:
        log.warning("%s", warning)
    if not (attributes or levels or of_queries):
        log.warning("No column of %s can be an attribute. The draft says why.", table.name)

    text = "\n".join(lines)
    refuse_to_overwrite(*files)
    for file, frame in files.items():
        write_text(file, frame.write_csv())
    if out:
        write_text(Path(out), text)
    return Draft.of(text, purpose, folder)


def _check_purpose(purpose: str, **options: Any) -> None:
    """Refuse the options that only a release has a use for."""
    check_among(purpose, _RHO_OF, f"--purpose: there is no purpose {quoted(purpose)}")
    unused = {"release": (), "query": options.keys() - {"levels"}, "synth": options}[purpose]
    for name in sorted(own for own in unused if options[own]):
        raise InputError(
            f"a draft for {purpose} has no {name}.\nLeave that option out: each column is drafted "
            "like any other."
        )


def _column(
    table: Table, column: str, codes: str | Path | None, folder: Path, purpose: str
) -> Attribute | LeftOut:
    if codes is None:
        return drafted(table, column, purpose)
    keys = source_keys(codes, folder)
    source = keys if len(keys) > 1 else keys["path"]
    return from_list(table, column, read_rows(codes, None, as_public()), source)


def _with_list_files(
    attributes: dict[str, Attribute], out: str | Path | None
) -> tuple[dict[str, Attribute], dict[Path, pl.DataFrame]]:
    """Move the long lists to files beside the draft, and return what to write to each.

    A printed draft keeps its lists, and does without the groupings that only a file can hold.
    """
    attributes, files, names = dict(attributes), {}, sections.Names(["geography"])
    for column, attribute in attributes.items():
        if attribute.codes is not None and out:
            path = _beside(out, names.new(sections.file_stem(column)))
            files[path] = attribute.codes
            rest: dict[str, Any] = {k: v for k, v in attribute.domain.items() if k != "values"}
            attributes[column] = replace(
                attribute, domain={"list": path.name, "code": "code"} | rest
            )
        elif attribute.codes is not None:
            attributes[column] = replace(attribute, groupings=())
    return attributes, files


def _beside(out: str | Path | None, name: str) -> Path:
    draft = Path(out or "")
    return draft.parent / f"{draft.stem}-{name}.csv"
