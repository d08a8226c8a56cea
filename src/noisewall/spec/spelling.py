"""When two spellings mean the same name or value."""

import re
import unicodedata
from datetime import datetime
from decimal import Decimal
from functools import lru_cache

_WHOLE = re.compile(r"\+?([0-9]+)(?:[.,]0{1,2})?")
EXPONENT = r"[1-9](?:\.[0-9]+)?[eE]\+[0-9]{1,2}"
_GROUPED = re.compile(r"([1-9][0-9]{0,2}(?:[.,' ][0-9]{3})+)")


def as_text(value: object) -> str:
    """Return the one spelling of a value. A moment at midnight is spelt as its date."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, datetime):
        return str(value).removesuffix(" 00:00:00")
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def plain(text: str) -> str:
    """Return text without differences that a reader cannot see, or that only a keyboard made."""
    return " ".join(unicodedata.normalize("NFKC", text).replace("\0", "").split())


@lru_cache(maxsize=4096)  # Every batch of a file matches its columns again.
def column_key(name: str) -> str:
    """Return a key that is equal for "block_group", "Block Group" and "block-group"."""
    return re.sub(r"[ _\-.\ufeff]", "", plain(name).casefold())


def words(name: str) -> set[str]:
    """Return the words of a column's name, such as "patient" and "id" of "PatientID"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", plain(name))
    return set(re.findall(r"[^\W\d_]+", spaced.casefold()))


def value_key(value: str) -> str:
    """Return a key that ignores letter case and the spelling of a whole number.

    It is equal for "1000", "01000", "1000.0", "1E+03" and "1,000".
    """
    text = plain(value).casefold()
    if re.fullmatch(EXPONENT, text):
        text = re.sub(r"\.0*$", "", f"{Decimal(text):f}")
    if number := _WHOLE.fullmatch(text) or _GROUPED.fullmatch(text):
        return re.sub(r"\D", "", number[1]).lstrip("0") or "0"
    return text
