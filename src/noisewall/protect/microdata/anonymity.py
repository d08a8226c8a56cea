"""The steward's measure of how well records hide among their like."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from noisewall.compute.arrays import Ints
from noisewall.errors import InputError
from noisewall.io.pages import render
from noisewall.io.storage import refuse_to_overwrite, write_text
from noisewall.io.values import as_text
from noisewall.protect.microdata import diversity
from noisewall.protect.microdata.classes import Classes, quasi_codes
from noisewall.protect.microdata.diversity import Sensitive
from noisewall.protect.microdata.hierarchies import Hierarchies
from noisewall.protect.microdata.output import Protected
from noisewall.protect.microdata.records import Microdata, Names, check_apart
from noisewall.releases.measurements.folder import check_unpublished

FORMAT_VERSION = 1

_WARNING = "CONFIDENTIAL: this points out the records at risk. Do not publish."
_SIZES = (2, 3, 5, 10, 20, 50, 100)
_LARGEST_L = 10
_CLASSES_LISTED, _RECORDS_LISTED = 20, 1000


def anonymity(
    data: Any,
    out: str | Path | None = None,
    *,
    quasi: Names,
    sensitive: Names = (),
    missing: str = "category",
    second: Any = None,
    people: Any = None,
    hierarchies: Hierarchies = None,
) -> dict[str, Any]:
    """Measure k-anonymity on the columns `quasi`, and the diversity of each `sensitive` column.

    A missing value is a "category" of its own, or a "wildcard" that matches every value. Given a
    `second` release and the exact quasi-identifiers of the `people` in both, it also finds whose
    sensitive values the two reveal together.

    The result is confidential. It is returned, and written to `out`: a .json file, an .html file,
    or a folder for both.
    """
    paths = [] if out is None else _paths(Path(out))
    if (second is None) != (people is None) or (second is not None and not sensitive):
        raise InputError(
            "comparing two releases takes --second, --people and --sensitive.\nGive all three."
        )
    records = _read(data)
    known = None if people is None else _read(people)
    # Each release may show only some of what is known about the people.
    asked = (known or records).columns(quasi, "--quasi")
    quasi = records.columns([name for name in asked if records.find(name)] or asked)
    sensitive = records.columns(sensitive)
    check_apart(quasi=quasi, sensitive=sensitive)
    classes = Classes.of(quasi_codes(records.frame, quasi, missing), missing)
    sizes, members = classes.sizes(), classes.members()
    report: dict[str, Any] = {
        "format": FORMAT_VERSION,
        "confidential": True,
        "warning": _WARNING,
        "quasi": quasi,
        "missing": missing,
        "records": len(records),
        "classes": len(sizes),
        "k": int(sizes.min()),
        "uniques": int(members[sizes == 1].sum()),
        "mean_risk": float((members / sizes).sum() / len(records)),
        "records_below": {str(size): int(members[sizes < size].sum()) for size in _SIZES},
        "smallest_classes": _smallest(records, quasi, classes, sizes),
        "sensitive": {name: _spread(Sensitive.read(records, name), classes) for name in sensitive},
        "together": None,
    }
    if known is not None:
        from noisewall.protect.microdata.composition import together  # SciPy is slow to load

        releases = [records, _read(second)]
        report["together"] = [
            together(releases, known, asked, name, hierarchies, missing) for name in sensitive
        ]
    for path in paths:
        if path.suffix.lower() == ".html":
            page = render(__package__, "anonymity.html", report=report, name=records.name)
            write_text(path, page)
        else:
            write_text(path, json.dumps(report, indent=2) + "\n")
    return report


def _read(data: Any) -> Microdata:
    return Microdata.read(data.records if isinstance(data, Protected) else data)


def _paths(out: Path) -> list[Path]:
    check_unpublished(out)
    is_file = out.suffix.lower() in (".json", ".html")
    paths = [out] if is_file else [out / "anonymity.json", out / "anonymity.html"]
    refuse_to_overwrite(*paths)
    return paths


def _smallest(
    records: Microdata, quasi: list[str], classes: Classes, sizes: Ints
) -> list[dict[str, Any]]:
    chosen = np.lexsort((classes.firsts, sizes))[:_CLASSES_LISTED]
    rows = classes.firsts[chosen]
    values = zip(*(as_text(records.frame[name].gather(rows)) for name in quasi), strict=True)
    return [
        {"size": size, "record": row + 1, "values": list(shown)}
        for size, row, shown in zip(sizes[chosen].tolist(), rows.tolist(), values, strict=True)
    ]


def _spread(column: Sensitive, classes: Classes) -> dict[str, Any]:
    counts, overall = classes.histogram(column.codes), np.bincount(column.codes)
    distinct = diversity.distinct_l(counts)
    exposed = np.flatnonzero((distinct == 1)[classes.of_record] & (column.codes > 0))
    levels = range(2, min(int(distinct.min()), _LARGEST_L) + 1)
    ordered = diversity.ordered_t(counts, overall).max() if column.is_number else None
    return {
        "distinct_l": int(distinct.min()),
        "entropy_l": round(float(diversity.entropy_l(counts).min()), 12),
        "recursive_c": {str(n): float(diversity.recursive_c(counts, n).max()) for n in levels},
        "t_equal": round(float(diversity.equal_t(counts, overall).max()), 12),
        "t_ordered": None if ordered is None else round(float(ordered), 12),
        "homogeneous_classes": len(np.unique(classes.of_record[exposed])),
        "homogeneous_records": len(exposed),
        "homogeneous": (exposed[:_RECORDS_LISTED] + 1).tolist(),
    }
