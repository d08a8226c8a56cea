"""Writing the lines of a draft."""

import os
import re
import textwrap
from pathlib import Path
from typing import Any

import tomlkit

from noisewall.errors import without_passwords
from noisewall.io.formats.databases import POSTGRESQL
from noisewall.io.reading import split_keys

_WIDTH = 100


def line(key: str, value: Any) -> str:
    """Return a key with its value. One that is too long runs over several lines."""
    if len(text := _line(key, value)) <= _WIDTH:
        return text
    if isinstance(value, dict) and not any(isinstance(own, list) for own in value.values()):
        return "\n".join(f"{tomlkit.key(key).as_string()}.{_line(*own)}" for own in value.items())
    return _line(key, value, wrap=True)


def comment(text: str) -> str:
    """Return text as comment lines. It may quote the records, which can hold any character."""
    printable = "".join(letter if letter.isprintable() else " " for letter in text)
    lines = textwrap.wrap(printable, _WIDTH - 2, break_long_words=False, break_on_hyphens=False)
    return commented("\n".join(lines))


def commented(lines: str) -> str:
    return "\n".join(f"# {own}" for own in lines.split("\n"))


def name_of(data: str | Path) -> str:
    path, source = split_keys(data)
    return source.table or Path(re.sub(r"\?\w+=.*", "", without_passwords(str(path)))).stem


def source_keys(data: str | Path, folder: Path) -> dict[str, Any]:
    """Return the keys by which a spec in `folder` finds a table.

    A database's password is left out, since the variable PGPASSWORD can give it.
    """
    path, source = split_keys(data)
    if not re.match(r"\w[\w+]+:/", path := str(path)):
        path = Path(os.path.relpath(Path(path).expanduser().resolve(), folder.resolve())).as_posix()
    path = POSTGRESQL.sub("postgresql://", without_passwords(path)).rstrip("?&")
    return {"path": path} | source.model_dump(exclude_defaults=True)


def _line(key: str, value: Any, wrap: bool = False) -> str:
    return f"{tomlkit.key(key).as_string()} = {_value(value, wrap)}"


def _value(value: Any, wrap: bool) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(_line(key, own, wrap) for key, own in value.items()) + "}"
    if not isinstance(value, list):
        return tomlkit.item(value).as_string()
    items = [_value(own, wrap=False) for own in value]
    if not wrap or len(", ".join(items)) < _WIDTH / 2:
        return f"[{', '.join(items)}]"
    rows: list[str] = []
    for item in items:
        if not rows or len(rows[-1]) + len(item) + 2 > _WIDTH:
            rows.append("   ")
        rows[-1] += f" {item},"
    return "\n".join(["[", *rows, "]"])
