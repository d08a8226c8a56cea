"""What every audit hands back: confidential findings, as JSON and as a page."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from noisewall.io.display import Summary
from noisewall.io.storage import refuse_to_overwrite, write_text

FORMAT_VERSION = 1
WARNING = "CONFIDENTIAL: this can reveal the records. Do not publish."

Findings = dict[str, Any]


@dataclass(frozen=True)
class Report:
    """The name of an audit, and the folder for its findings if they are to be written."""

    name: str
    folder: Path | None

    @classmethod
    def planned(cls, name: str, out: str | Path | None, *other_files: str) -> "Report":
        """Return a report, or refuse its folder before any work is done."""
        if out is None:
            return cls(name, None)
        from noisewall.releases.measurements.folder import check_unpublished  # slow to load

        check_unpublished(out := Path(out))
        refuse_to_overwrite(
            *(out / file for file in (f"{name}.json", f"{name}.html", *other_files))
        )
        return cls(name, out)

    def deliver(self, title: str, summary: list[str], findings: Findings, **shown: Any) -> Findings:
        """Mark the findings as confidential, write them, and return them. The page gets `shown`."""
        marks = {"format": FORMAT_VERSION, "confidential": True, "warning": WARNING}
        whole = marks | {"audit": self.name, "summary": summary} | findings
        text = json.dumps(whole, indent=2, allow_nan=False)
        if self.folder is not None:
            from noisewall.io.pages import render

            page = render(__package__, "audit.html", title=title, found=whole, **shown)
            write_text(self.folder / f"{self.name}.html", page, confidential=True)
            write_text(self.folder / f"{self.name}.json", text + "\n", confidential=True)
        return Summary(json.loads(text), title)


def share(part: float, whole: float) -> float | None:
    """Return a ratio, or None if the whole is zero."""
    return float(part / whole) if whole else None


def percent(part: float, whole: float) -> str:
    """Return a ratio as a percentage, which is zero if the whole is."""
    return f"{part / whole if whole else 0:.1%}"
