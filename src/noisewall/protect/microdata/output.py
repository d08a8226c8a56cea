"""Protected records, and the steps that they have been through."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from noisewall.errors import InputError
from noisewall.io.display import Displayed, View, as_pandas
from noisewall.io.reading import is_path, split_keys
from noisewall.io.writing import NOTE_KEY, files_with_note
from noisewall.protect.microdata.records import Microdata
from noisewall.protect.notes import FORMAT_VERSION, NOTICE, Place, check_outputs, write_result

_SEEDED = " NOT PRIVATE: a seed was used, so anyone can repeat the random choices and undo them."


@dataclass(frozen=True, repr=False)
class Protected(Displayed):
    """What a method made of the records. It can be given to the next method as its `data`.

    Attributes:
        records: The protected records.
        note: The `method`, its `settings`, the `earlier` steps, and the `notice` that there is no
            formal guarantee. It may be published with the records.
        summary: The number of `records`, and what the last method did. It is CONFIDENTIAL.

    Example:
        >>> import polars as pl
        >>> from noisewall import protect
        >>> capped = protect.recode(pl.DataFrame({"age": [34, 97]}), top={"age": 90})
        >>> [step["method"] for step in protect.shuffle(capped).note["earlier"]]
        ['recode']
    """

    records: pl.DataFrame = field(repr=False)
    note: dict[str, Any]
    summary: dict[str, Any]

    def to_pandas(self) -> Any:
        """Return `records` as a pandas frame."""
        return as_pandas(self.records)

    def _view(self) -> View:
        """Show no record, since a step on the way may have left them as they were."""
        steps = ", ".join(step["method"] for step in (*self.note["earlier"], self.note))
        warnings = [self.note["notice"], "This summary is CONFIDENTIAL."]
        note = "Read the rows with records or to_pandas()."
        return View(f"Records after {steps}", warnings, facts=self.summary, notes=[note])


class Protection(Microdata):
    """The records that a method protects, with their earlier steps and their destination."""

    def __init__(self, data: Any, out: Place | None, *named: Iterable[str] | None) -> None:
        check_outputs(out)
        super().__init__(data.records if isinstance(data, Protected) else data, *named)
        self._out, self._earlier = out, _earlier_steps(data)

    def frame(self, new: Mapping[str, pl.Series]) -> pl.DataFrame:
        """Return the records, with `new` values in some of the columns."""
        return pl.DataFrame({name: new.get(name, self[name]) for name in self.header})

    def finish(
        self,
        frame: pl.DataFrame,
        method: str,
        settings: dict[str, Any],
        summary: dict[str, Any],
        seed: int | None = None,
    ) -> Protected:
        """Write and return the result. The `settings` are published, so they hold no secret."""
        step = {"method": method, "settings": settings | ({} if seed is None else {"seeded": True})}
        is_seeded = any("seeded" in each["settings"] for each in (*self._earlier, step))
        # Between commas, the decimal comma of 1,500 would later be read as a thousands separator.
        texts = (column.alias("") for column in frame if column.dtype == pl.String)
        has_commas = (text.str.contains(r"^[+-]?[\d.]+,\d+$").any() for text in texts)
        sep = ";" if self.table.decimal != "." and any(has_commas) else ","
        keys = {"notice": NOTICE + _SEEDED * is_seeded, **step, "earlier": self._earlier}
        note = write_result(frame, self._out, False, sep, **keys)
        return Protected(frame, note, {"records": frame.height} | summary)


def _earlier_steps(data: Any) -> list[dict[str, Any]]:
    """Return the steps in the note of a result or of a file, if it has one of ours."""
    try:
        note = data.note if isinstance(data, Protected) else _stored_note(data)
        if "notice" in note and note["format"] != FORMAT_VERSION:
            raise InputError(f"{data} was protected by a later version of noisewall.\nUpgrade it.")
        steps = [*note.get("earlier", []), note] if "notice" in note else []
        return [{"method": step["method"], "settings": dict(step["settings"])} for step in steps]
    except (OSError, ValueError, LookupError, TypeError, pl.exceptions.PolarsError):
        return []


def _stored_note(data: Any) -> Any:
    if not is_path(data) or not (path := Path(str(split_keys(data)[0]))).is_file():
        return {}
    _, *beside = files_with_note(path)
    return json.loads(
        beside[0].read_bytes() if beside else pl.read_parquet_metadata(path)[NOTE_KEY]
    )
