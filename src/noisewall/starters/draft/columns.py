"""Telling what kind of column each one is."""

from dataclasses import replace

import polars as pl

from noisewall.io.table import Table
from noisewall.io.values import as_text, is_missing, read_numbers
from noisewall.spec.keywords import is_query_column
from noisewall.spec.spelling import column_key, plain, words
from noisewall.spec.weights import is_named_as_weight
from noisewall.starters.draft.attribute import Attribute, LeftOut, share_of_singletons
from noisewall.starters.draft.codes import SHORT_LIST, listed
from noisewall.starters.draft.dates import dated
from noisewall.starters.draft.numbers import FEW_NUMBERS, are_codes, numeric, sentinel
from noisewall.starters.draft.ranges import as_query_column, ranged, zero_is_a_mark

_KEY_WORDS = {"id", "key", "nr", "serial", "serialno", "name"}
_CODE_WORDS = {"code", "id", "fips", "zip", "zipcode", "postcode"}
_PERSONAL_WORDS = {"ssn", "uuid", "mrn", "passport", "email", "phone", "address", "surname"}
_PERSONAL_NAMES = {"name", "firstname", "lastname", "fullname", "givenname", "familyname"}
_PERSONAL_NAMES |= {"id", "personid", "patientid", "householdid"}
_NUMBERED = {"person", "patient", "household", "pernum", "sporder"}
_COUNT_NAMES = {"n", "freq", "frequency", "people", "persons", "population", "cases", "deaths"}
_ROWS_OF_A_KEY = 10  # A key has fewer rows than this on average.
_LONGEST_RUN = 1000  # of whole numbers without a gap, unless they number rows or households

_IDENTIFIER = "it looks like an identifier"


def drafted(table: Table, column: str, purpose: str) -> Attribute | LeftOut:
    """Return a column as an attribute, or the reason why it cannot be one."""
    absent = is_missing(table[column])
    if absent.all():
        return LeftOut("it is empty")
    present = replace(table, frame=table.frame.filter(~absent))
    found = _of_values(present, column, purpose)
    if isinstance(found, LeftOut):
        return found
    if absent.any() and not is_query_column(found.domain):
        found = replace(found, domain=found.domain | {"missing": found.domain.get("missing", True)})
    has_digits = as_text(present[column]).str.contains(r"^[\d.,]+$").any()
    if has_digits and is_named_as_weight(column) and purpose != "release":
        return replace(
            found, note="It looks like a survey weight. Here it is a column like any other."
        )
    if has_digits and is_named_as_weight(column):
        return LeftOut(
            "it looks like a survey weight. For weighted tables, draft again with --weight", found
        )
    if has_digits and column_key(column) in _COUNT_NAMES:
        hint = "If this says how many records a row stands for, draft again with --count."
        return replace(found, note=hint)
    return found


def _of_values(table: Table, column: str, purpose: str) -> Attribute | LeftOut:
    """Draft a column that has no missing values."""
    if table[column].dtype == pl.Boolean:
        return Attribute({"values": [False, True]}, 2)
    if found := dated(table, column, keeps_times=purpose != "release"):
        return (
            as_query_column(found) if purpose == "query" and isinstance(found, Attribute) else found
        )
    texts = as_text(table[column])
    if _is_named_as_key(column, texts):
        return _identifier(texts)
    if texts.str.contains(r"^0\d").any():  # Leading zeros make codes.
        return _of_texts(column, texts)
    numbers = read_numbers(table, column)
    marks = sorted({plain(text) for text in texts.filter(numbers.is_null()).unique()})
    numbers = numbers.drop_nulls()
    if len(marks) > 1 or numbers.is_empty() or (marks and numbers.n_unique() == 1):
        is_amount = numbers.n_unique() > max(SHORT_LIST, len(marks)) and (numbers % 1 > 0).any()
        if is_amount:
            return LeftOut("it mixes numbers with several kinds of text. Keep one mark, such as NA")
        return _of_texts(column, texts)
    if _numbers_a_key(numbers):
        return _identifier(texts)
    mark = marks[0] if marks else sentinel(numbers)
    if isinstance(mark, int):
        numbers = numbers.filter(numbers != mark)
    if numbers.n_unique() > FEW_NUMBERS and (words(column) & _CODE_WORDS or are_codes(numbers)):
        return _of_texts(column, texts)
    found = numeric(numbers)
    if purpose != "release" and "bins" in found.domain:
        if mark is None and purpose == "synth" and zero_is_a_mark(numbers):
            numbers, mark = numbers.filter(numbers != 0), 0
        found = ranged(numbers, clamps=purpose == "query" and mark is None)
    elif purpose == "synth":
        found = replace(found, groupings=())  # It finds bands of its own.
    return found if mark is None else replace(found, domain=found.domain | {"missing": mark})


def _of_texts(column: str, texts: pl.Series) -> Attribute | LeftOut:
    if texts.n_unique() > FEW_NUMBERS:
        singletons = share_of_singletons(texts)
        if singletons > 0.2 and texts.str.contains(r"\S \S").sum() > len(texts) / 2:
            return LeftOut("it looks like free text or names")
        if singletons > 0.5:
            return _identifier(texts)
    return listed(column, texts)


def _is_named_as_key(column: str, texts: pl.Series) -> bool:
    distinct, own = texts.n_unique(), words(column)
    if own & _PERSONAL_WORDS or column_key(column) in _PERSONAL_NAMES:
        return distinct > 2  # Otherwise it says whether there is one.
    if column_key(column) in _NUMBERED and texts.str.contains(r"^\d+$").all():
        return distinct > 2
    is_varied = distinct > max(FEW_NUMBERS, len(texts) / _ROWS_OF_A_KEY)
    return bool(own & _KEY_WORDS) and is_varied


def _numbers_a_key(numbers: pl.Series) -> bool:
    """Return whether whole numbers run on as serial numbers do, or are long and never repeat."""
    distinct = numbers.unique().sort()
    low, high = distinct[0], distinct[-1]
    if len(distinct) <= FEW_NUMBERS or not (distinct % 1 == 0).all():
        return False
    if len(distinct) == len(numbers):
        return bool(high - low < 2 * len(distinct) or 10**6 <= low <= high < 10 * low)
    return bool(high - low < 1.01 * len(distinct) > _LONGEST_RUN)


def _identifier(texts: pl.Series) -> LeftOut:
    if texts.n_unique() == len(texts):
        return LeftOut(_IDENTIFIER)
    return LeftOut(
        f"{_IDENTIFIER}. Rows share it, and each row is protected on its own. To protect all the "
        "rows of a person or a household together, give their key as id under [data], with max_rows"
    )
