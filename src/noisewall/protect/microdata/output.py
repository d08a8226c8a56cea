"""Protected records, the note that goes with them, and their files."""

import json
import logging
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import polars as pl

from noisewall.errors import InputError
from noisewall.io.storage import whole_file, write_text
from noisewall.protect.microdata.records import Microdata
from noisewall.protect.notes import (
    FORMAT_VERSION,
    METADATA_KEY,
    NOTICE,
    check_destination,
    note_beside,
)
from noisewall.releases.publishing.tables import without_formulas

_log = logging.getLogger("noisewall")

_SEEDED = " NOT PRIVATE: a seed was used, so anyone can repeat the random choices and undo them."
_NUMBER = re.compile(r"-?[\d.,]+")


@dataclass(frozen=True)
class Protected:
    """What a method made of the records.

    `note` names the methods and their settings, and may be published with `records`. `summary`
    says what the last method did, and is confidential.
    """

    records: pl.DataFrame = field(repr=False)
    note: dict[str, Any]
    summary: dict[str, Any]


@dataclass(frozen=True)
class Protection:
    """The records to protect, the steps that they have been through, and where they go."""

    records: Microdata
    earlier: list[dict[str, Any]]
    out: Path | None

    @classmethod
    def start(cls, data: Any, out: str | Path | None) -> "Protection":
        if out is not None:
            check_destination(out := Path(out))
        if isinstance(data, Protected):
            return cls(Microdata.read(data.records), _steps(data.note), out)
        records = Microdata.read(data)
        if records.table.row_word == "line" and all(map(_NUMBER.fullmatch, records.frame.columns)):
            _log.warning("The header of %s is numbers. If it is a record, add names.", records.name)
        return cls(records, _steps_of(Path(data)) if isinstance(data, str | Path) else [], out)

    def finish(
        self,
        frame: pl.DataFrame,
        method: str,
        settings: dict[str, Any],
        summary: dict[str, Any],
        seed: int | None = None,
    ) -> Protected:
        """`settings` are published, so they hold nothing that protects or that is protected."""
        step: dict[str, Any] = {"method": method, "settings": settings}
        if seed is not None:
            settings["seeded"] = True
        is_seeded = any("seeded" in each["settings"] for each in (*self.earlier, step))
        note = {"format": FORMAT_VERSION, "notice": NOTICE + _SEEDED * is_seeded}
        note |= step | {"earlier": self.earlier}
        text = json.dumps(note, indent=2, default=lambda number: number.item()) + "\n"
        if self.out is not None:
            with whole_file(self.out) as file:
                if self.out.suffix.lower() == ".parquet":
                    frame.write_parquet(file, metadata={METADATA_KEY: text})
                else:
                    _write_csv(frame, file, self._separator(frame))
                    write_text(note_beside(self.out), text)
        return Protected(frame, json.loads(text), {"records": frame.height} | summary)

    def _separator(self, frame: pl.DataFrame) -> str:
        # Between commas, the decimal comma of 1,500 would later be read as a thousands separator.
        has_decimal_commas = self.records.table.decimal is None and any(
            column.str.contains(r"^[+-]?[\d.]+,\d+$").any()
            for column in frame
            if column.dtype == pl.String
        )
        return ";" if has_decimal_commas else ","


def _steps(note: dict[str, Any]) -> list[dict[str, Any]]:
    steps = [*note.get("earlier", []), note]
    return [{"method": step["method"], "settings": dict(step["settings"])} for step in steps]


def _steps_of(path: Path) -> list[dict[str, Any]]:
    """What the note of a file says, if it has one."""
    text: str | bytes | None
    try:
        if path.suffix.lower() == ".parquet":
            text = pl.read_parquet_metadata(path).get(METADATA_KEY)
        else:
            text = note_beside(path).read_bytes()
        note = json.loads(text or "")
        if "notice" not in note:  # some other program's file
            return []
        if note["format"] == FORMAT_VERSION:
            return _steps(note)
    except (OSError, ValueError, LookupError, TypeError, pl.exceptions.PolarsError):
        return []
    raise InputError(f"{path} was protected by a later version of noisewall.\nUpgrade noisewall.")


def _write_csv(frame: pl.DataFrame, file: BinaryIO, separator: str) -> None:
    """No text may run as a spreadsheet formula."""
    plain = frame.cast({pl.Categorical: pl.String, pl.Enum: pl.String})
    if not (frame := without_formulas(plain)).equals(plain):
        _log.warning(
            "An apostrophe was put before text that a spreadsheet would run as a formula. "
            "Parquet keeps such text as it is."
        )
    # Alone on its line, an empty value would be a blank line, which readers skip.
    frame.write_csv(file, separator=separator, null_value='""' if frame.width == 1 else "")
