"""`protect release`: a whole spec, protected by a classical method and then audited."""

from dataclasses import replace
from pathlib import Path
from typing import Any, cast, get_args

import numpy as np
import platformdirs

from noisewall.assessment.findings import Findings, Report
from noisewall.assessment.truth import count_in_memory
from noisewall.compute.arrays import Floats, Histogram, sum_by
from noisewall.compute.workers import workers
from noisewall.errors import InputError, check_among, log, quoted
from noisewall.io.catalogue import read_catalogue
from noisewall.io.locations import lies_within
from noisewall.io.places import read_coordinates, read_facts
from noisewall.io.specs import SpecSource, load_spec
from noisewall.io.storage import new_folder
from noisewall.protect.arguments import Names, check_choice, check_whole
from noisewall.protect.tables.cell_key import CellKeys, secret_in
from noisewall.protect.whole.attack import AUDIT, RANGES, Attack
from noisewall.protect.whole.cells import CellIndex
from noisewall.protect.whole.methods import Secrets, protected
from noisewall.protect.whole.writing import write_tables
from noisewall.publication.classical.finishing import finish
from noisewall.publication.classical.folder import ClassicalPublication
from noisewall.publication.classical.groups import with_groups
from noisewall.publication.classical.protection import Method, Protection
from noisewall.releases.measurements.classical import is_classical
from noisewall.releases.measurements.folder import STATEMENT, check_unpublished
from noisewall.spec.catalogue import Catalogue
from noisewall.spec.facts import Facts
from noisewall.spec.figures import TableSection
from noisewall.spec.loading import LoadedSpec, blaming
from noisewall.spec.model import Spec
from noisewall.spec.options import either, number_within

MAX_THRESHOLD = 1000

_OF_COUNTS = ("name", "data", "geography", "attributes", "groupings", "publication")
_FACTS = ("invariants", "bounds", "impossible")


def release(
    spec: SpecSource,
    out: str | Path,
    *,
    method: str | None = None,
    by: str | None = None,
    threshold: int = 3,
    base: int | None = None,
    key_file: str | Path | None = None,
    max_noise: int | None = None,
    variance: float | None = None,
    swap_rate: float = 0,
    match: Names = (),
    data: Any = None,
    report: str | Path | None = None,
    audit: str | Path | None = None,
    site: bool | None = None,
    progress: bool = False,
) -> Findings:
    """Protect all of a spec's tables, levels and areas together, and attack the result.

    The folder has no formal guarantee, and says so. No budget is needed or spent.

    Args:
        spec: The path of a spec, or a dict with the same content.
        out: A new folder for the tables and their site.
        method: "coarsening", "suppression", "rounding" or "cell-key".
        by: Another name for `method`.
        threshold: Counts above zero and under this are to be protected.
        base: Counts become multiples of this. It defaults to the threshold for rounding, and to 1
            for coarsening.
        key_file: The secret behind the cell keys, which is created on first use. By default it is
            one file in your data directory.
        max_noise: The largest change that a cell key makes. By default it is 5, or the threshold
            if that is larger.
        variance: The variance of that change. By default it is 2, or the least that the threshold
            allows if that is larger.
        swap_rate: The share of the records that change places before the cell keys are applied.
        match: The attributes on which those partners agree.
        data: The records, as a table or a path, in place of the spec's.
        report: A folder outside `out` for the CONFIDENTIAL `publication.json`, `publication.html`
            and `ranges.parquet`.
        audit: Another name for `report`.
        site: Whether to make the site. By default the spec decides.
        progress: Whether to show progress bars.

    Returns:
        The CONFIDENTIAL findings of `noisewall.audit.publication`.

    Raises:
        InputError: The spec, the records or an option is wrong, the spec has households or weights,
            `out` is not empty, or a method that hides cannot prove every small count to stay open.
        StorageError: A file cannot be written. No part of the folder is left behind.

    Example:
        >>> import polars as pl
        >>> from noisewall import protect
        >>> spec = {
        ...     "name": "staff",
        ...     "attributes": {"job": ["farm", "mill", "shop"]},
        ...     "tables": {"total": [], "job": ["job"]},
        ... }
        >>> people = pl.DataFrame({"job": ["farm"] + ["mill"] * 4 + ["shop"] * 20})
        >>> found = protect.release(spec, "staff", by="coarsening", data=people)
        >>> found["small_counts"], found["pinned"]
        (1, 0)
        >>> pl.read_parquet("staff/tables/all/job.parquet")["count"].to_list()
        [None, None, 20]
        >>> pl.read_parquet("staff/remainders/all/job.parquet")["job", "count"].rows()
        [('other', 5)]
    """
    by, audit = either(method=method, by=by, required=True), either(report=report, audit=audit)
    match = [match] if isinstance(match, str) else [*dict.fromkeys(match)]
    of_keys = {"key-file": key_file, "max-noise": max_noise, "variance": variance}
    _check_options(
        by, threshold, base, of_keys | {"swap-rate": swap_rate or None, "match": match or None}
    )
    out, secrets = Path(out), None
    _check_places(out, audit, key_file)
    planned = Report.planned(AUDIT, audit, RANGES)
    loaded = load_spec(spec, needs_budget=False)
    facts = counts_alone(loaded)
    protection = Protection(
        by=cast(Method, by),
        threshold=threshold,
        base=base or (threshold if by == "rounding" else 1),
    )
    if by == "cell-key":
        number_within("--swap-rate", swap_rate, 0, 1)
        for name in match:
            check_among(name, facts.spec.dimensions, f"--match: there is no {quoted(name)}")
        if match and not swap_rate:
            raise InputError("--match says who may swap places.\nGive a --swap-rate too.")
        default = platformdirs.user_data_path("noisewall", appauthor=False) / "cell.key"
        keys = CellKeys.usual(secret_in(key_file or default), threshold, max_noise, variance)
        keys.secret("")  # A wrong key file is refused before any work.
        settings = {"max_noise": keys.max_noise, "swapped": match if swap_rate else None}
        protection, secrets = protection.model_copy(update=settings), Secrets(keys, swap_rate)
    index = CellIndex.of(facts, protection)  # It refuses too many cells, before any record is read.
    catalogue = read_catalogue(loaded, facts, data)
    degrees = coordinates_of(loaded, facts, catalogue)
    with new_folder(out) as folder, workers(progress) as pool:
        records = count_in_memory(facts, loaded.folder, data, pool)
        with blaming(loaded.name):
            if protection.hides:
                _check_invariants(index, records, threshold)
            tables = protected(facts, records, protection, degrees, secrets)
        facts, protection, attack = tables.index.facts, tables.protection, Attack(tables)
        if protection.hides and (where := attack.first_unproved()):
            raise InputError(
                f"{loaded.name}: {by} finds no way to hide the small count of {where}. Nothing was "
                "written.\nLeave out the invariants or bounds that fix it, stop that table higher "
                "up with down_to, or try another --threshold or method."
            )
        catalogue = with_groups(catalogue, facts, protection.merged)
        publication = ClassicalPublication(folder, facts, catalogue, protection)
        write_tables(tables, publication, pool)
        finish(publication, degrees, catalogue.section.site if site is None else site, pool)
        return attack.deliver(planned)


def counts_alone(loaded: LoadedSpec) -> Facts:
    """Return the facts of a spec's counts of records, without what only a private release uses."""
    spec = loaded.spec
    for section in ("households", "weights"):
        if getattr(spec, section):
            raise InputError(
                f"{loaded.name}, [{section}]: classical methods protect only plain counts of "
                "records here.\nLeave that section out, or see `noisewall protect suppress-table`."
            )
    if any(own.columns for own in spec.table_sections.values()):
        log.warning("Only counts are protected and published, without amounts, rates and shares.")
    if (spec.data.max_rows or 1) > 1:
        log.warning("The threshold counts records, and several of them may be one person's.")
    tables = {
        name: TableSection(by=own.by, down_to=own.down_to)
        for name, own in spec.table_sections.items()
    }
    kept = {name: getattr(spec, name) for name in (*_OF_COUNTS, *_FACTS)}
    return read_facts(replace(loaded, spec=Spec.model_construct(**kept, tables=tables)))


def coordinates_of(loaded: LoadedSpec, facts: Facts, catalogue: Catalogue) -> Floats | None:
    """Return a row of the leaves' latitudes and one of their longitudes, if the spec has any."""
    if found := read_coordinates(loaded, facts.geography):
        return np.array(found)
    if catalogue.shapes is None:
        return None
    import shapely

    west, south, east, north = shapely.bounds(shapely.from_wkb(catalogue.shapes.to_numpy())).T
    return np.array([south + north, west + east]) / 2


def _check_options(by: str, threshold: int, base: int | None, of_keys: dict[str, Any]) -> None:
    check_choice("--method", by, get_args(Method))
    check_whole("--threshold", threshold, 2, MAX_THRESHOLD)
    if base is not None:
        if by not in ("coarsening", "rounding"):
            raise InputError(f"--base does not go with {by}.\nLeave it out.")
        check_whole("--base", base, 2 if by == "rounding" else 1, MAX_THRESHOLD)
    for option, value in of_keys.items():
        if value is not None and by != "cell-key":
            raise InputError(f"--{option} goes only with --method cell-key.\nLeave it out.")


def _check_invariants(index: CellIndex, records: Histogram, threshold: int) -> None:
    for view in (own for own in index.views if own.is_invariant):
        inside = (cells := index.cells_of(view, records)) >= 0
        counts = sum_by(cells[inside], records.count[inside], view.size)
        if small := np.count_nonzero((counts > 0) & (counts < threshold)):
            raise InputError(
                f"[[invariants]]: {view.name} must be exact at level {view.place.name}, where "
                f"{small:,} of its counts lie under the threshold.\nRemove the invariant, or move "
                "it to a higher level."
            )


def _check_places(out: Path, *confidential: str | Path | None) -> None:
    for folder in out.resolve().parents:
        if is_classical(folder) or (folder / STATEMENT).exists():
            raise InputError(f"{out} lies in the finished folder {folder}.\nWrite it elsewhere.")
    for path in (Path(own) for own in confidential if own is not None):
        check_unpublished(path)
        if lies_within(path, out):
            raise InputError(
                f"{path} lies in the folder {out}, which is published.\n"
                "It is confidential: keep it elsewhere."
            )
