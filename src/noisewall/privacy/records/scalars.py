"""The check of a scalar expression. It may hold only the words below, so it depends on one row,
and TRY makes its errors NULL."""

import re
from collections.abc import Mapping

import numpy as np
import polars as pl

from noisewall.errors import KernelError

Types = Mapping[str, str]  # of the columns in sight

# Each depends on its arguments alone. The compiler keeps texts from growing long.
_WORDS = re.compile(
    "AND|AS|BIGINT|BOOLEAN|CASE|CAST|DOUBLE|ELSE|END|FALSE|ILIKE|IN|IS|LIKE|NOT|NULL|OR|THEN|"
    "TIMESTAMP|TRUE|TRY_CAST|VARCHAR|WHEN|a?(cos|sin|tan)h?|atan2|abs|cbrt|ceil|coalesce|concat|"
    "date_(diff|part|trunc)|epoch|exp|floor|greatest|isfinite|isnan|last_day|least|left|length|ln|"
    "log10|log2|lower|[lr]pad|[lr]?trim|make_(date|timestamp)|nullif|pow|regexp_(extract|matches)|"
    "replace|right|round|sign|split_part|sqrt|strftime|strpos|substring|(ends|starts)_with|"
    "to_months|trunc|upper|[0-9]+"
)
_HAS_MATCH = r"(?:^|(?<=\()|(?<=AND ))t\d+_person IS NOT NULL\b"  # and no sum with that number
_HARMLESS = re.compile(rf"'(?:[^']|'')*'|\bIS (NOT )?DISTINCT FROM\b|{_HAS_MATCH}")
_LEAF = re.compile(
    r"CAST\('-?[0-9]+\.[0-9]+' AS DOUBLE\)|'(?:[^']|'')*'|CAST\((\w+) AS (\w+)\)|TRUE"
)
_MARKS = {"DOUBLE": "#", "VARCHAR": "$", "BOOLEAN": "?"}
_ARITHMETIC = re.compile(r"\(# [-+*] #\)")  # A double overflows to infinity.
_TEST = re.compile(
    r"([#$]) (?:[<>]=?|=|<>) \1|([#$]) IN \(\2(?:, \2)*\)|\$ (?:NOT )?LIKE \$|"
    r"\? (?:AND|OR) \?|NOT \?|\(\?\)"
)


def types_of(frame: pl.DataFrame) -> dict[str, str]:
    kinds = {pl.Float64: "DOUBLE", pl.Boolean: "BOOLEAN"}
    return {name: kinds.get(dtype.base_type(), "VARCHAR") for name, dtype in frame.schema.items()}


def checked(sql: str, kind: str, columns: Types) -> str:
    bare = _HARMLESS.sub(" ", sql)
    depths = np.cumsum([0, *(1 if mark == "(" else -1 for mark in re.findall("[()]", bare))])
    is_known = all(_WORDS.fullmatch(word) or word in columns for word in re.findall(r"\w+", bare))
    is_plain = not re.search(r"[^\w ()<>=,+*/%-]|--|/\*", bare) and depths.min() == depths[-1] == 0
    if not (is_known and is_plain and kind in _MARKS):
        raise KernelError(f"this is no expression on one row: {sql}")
    return f"({sql})" if _cannot_fail(sql, kind, columns) else f"TRY(CAST({sql} AS {kind}))"


def _cannot_fail(sql: str, kind: str, columns: Types) -> bool:
    """Return whether it only compares columns and constants of one type. DuckDB can then filter
    and join far faster than through TRY. Each part is replaced by a mark of its type."""

    def mark(leaf: re.Match[str]) -> str:
        if leaf[1] is None:
            return {"C": "#", "'": "$", "T": "?"}[leaf[0][0]]
        return _MARKS[leaf[2]] if columns.get(leaf[1]) == leaf[2] else "!"

    marks, before = _LEAF.sub(mark, sql), ""
    while marks != before:
        marks, before = _TEST.sub("?", _ARITHMETIC.sub("#", marks)), marks
    return marks == _MARKS[kind]
