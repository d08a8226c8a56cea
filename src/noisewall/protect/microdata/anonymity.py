"""The measures of k-anonymity, l-diversity and t-closeness for a file of records."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from noisewall.compute.arrays import Ints
from noisewall.errors import InputError
from noisewall.io.display import Summary
from noisewall.io.formats.request import alike
from noisewall.io.pages import render
from noisewall.io.storage import refuse_to_overwrite, write_text
from noisewall.protect.arguments import Names, check_apart
from noisewall.protect.microdata import diversity
from noisewall.protect.microdata.classes import Classes, quasi_codes
from noisewall.protect.microdata.composition import Attacker
from noisewall.protect.microdata.diversity import Sensitive
from noisewall.protect.microdata.hierarchies import Hierarchies
from noisewall.protect.microdata.output import Protected
from noisewall.protect.microdata.records import Microdata
from noisewall.protect.values import Coded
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
) -> Summary:
    """Measure k-anonymity, l-diversity and t-closeness. The result is CONFIDENTIAL.

    Given a second release, it also finds whose sensitive values the two reveal together.

    Args:
        data: The records, as a path, a data frame, or the result of another method.
        out: A .json file, an .html file, or a folder for both, outside any release.
        quasi: The quasi-identifiers, which are the columns that an outsider could know.
        sensitive: The columns that an outsider must not learn.
        missing: What a missing value is: a "category" of its own, or a "wildcard" that matches
            every value.
        second: Another release of the same people.
        people: With `second`, the exact quasi-identifiers of the people who are in both.
        hierarchies: A folder with a COLUMN.csv for each hierarchy, or a dict of paths or tables by
            column. Each has a row for each value, and a column for each level.

    Returns:
        A dict with `k`, the numbers of `records`, `classes` and `uniques`, the `mean_risk`, the
        `records_below` some sizes, and the `smallest_classes`. `sensitive` has each column's l and
        t, and `together` what two releases reveal.

    Raises:
        InputError: The data or an option is wrong, two releases are too large to compare, or `out`
            exists.
        StorageError: A file cannot be written.

    Example:
        >>> import polars as pl
        >>> from noisewall import audit
        >>> people = pl.DataFrame({"age": [21, 23, 60, 64], "job": ["vet", "vet", "vet", "cook"]})
        >>> found = audit.anonymity(people, quasi="job", sensitive="age")
        >>> found["k"], found["uniques"]
        (1, 1)
    """
    paths = [] if out is None else [Path(out)]
    if out is not None:
        check_unpublished(out := Path(out))
        if out.suffix.lower() not in (".json", ".html"):
            paths = [out / "anonymity.json", out / "anonymity.html"]
        refuse_to_overwrite(*paths)
    if (second is None) != (people is None) or (second is not None and not sensitive):
        raise InputError(
            "comparing two releases takes --second, --people and --sensitive.\nGive all three."
        )
    records = _read(data, quasi, sensitive)
    known = None if people is None else _read(people, quasi)
    # Each release may show only some of what is known about the people.
    asked = (known or records).columns(quasi, "--quasi")
    quasi = records.columns([name for name in asked if alike(name, records.header)] or asked)
    sensitive = records.columns(sensitive)
    check_apart(quasi=quasi, sensitive=sensitive)
    columns = [records.coded(name) for name in quasi]
    classes = Classes(quasi_codes(columns, missing), missing)
    sizes, members = classes.sizes, classes.members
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
        "smallest_classes": _smallest(columns, classes.firsts, sizes),
        "sensitive": {name: _diversity(records, name, classes) for name in sensitive},
        "together": None,
    }
    if known is not None:
        releases = [records, _read(second, quasi, sensitive)]
        attacker = Attacker(known, asked, hierarchies, missing)
        report["together"] = [attacker.attack(releases, name) for name in sensitive]
    for path in paths:
        text = json.dumps(report, indent=2) + "\n"
        if path.suffix.lower() == ".html":
            text = render(__package__, "anonymity.html", report=report, name=records.name)
        write_text(path, text)
    return Summary(report, "Anonymity")


def _read(data: Any, *named: Names) -> Microdata:
    return Microdata(data.records if isinstance(data, Protected) else data, *named)


def _smallest(columns: list[Coded], firsts: Ints, sizes: Ints) -> list[dict[str, Any]]:
    """Return the size, the first record and the values of the smallest classes."""
    chosen = np.lexsort((firsts, sizes))[:_CLASSES_LISTED]
    return [
        {"size": size, "record": row + 1, "values": [c.values[int(c.codes[row])] for c in columns]}
        for size, row in zip(sizes[chosen].tolist(), firsts[chosen].tolist(), strict=True)
    ]


def _diversity(records: Microdata, name: str, classes: Classes) -> dict[str, Any]:
    """Return the worst class's l and t for a sensitive column, and whose value is given away."""
    column = Sensitive.read(records, name)
    counts, overall = classes.histogram(column.codes), np.bincount(column.codes)
    distinct = diversity.distinct_l(counts)
    exposed = np.flatnonzero((distinct == 1)[classes.of_record] & (column.codes > 0))
    levels = range(2, min(int(distinct.min()), _LARGEST_L) + 1)
    ordered = diversity.ordered_t(counts, overall).max() if column.kind != "text" else None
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
