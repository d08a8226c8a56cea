"""The public verbs: measure, estimate, and release, which does both."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from noisewall.accounting.words import (
    budget_text,
    invariant_sentence,
    size_sentences,
    trust_sentences,
)
from noisewall.compute.workers import Resources
from noisewall.compute.workers import workers as start_workers
from noisewall.errors import ArgumentError, NoisewallError, before_the_charge
from noisewall.io.display import Displayed, View, as_pandas, privacy_warnings
from noisewall.io.locations import Location, locate
from noisewall.io.specs import SpecSource, load_spec
from noisewall.publication.finishing import publish
from noisewall.publication.noisy import check_withholding
from noisewall.releases.estimation.methods import check_method, estimate_release
from noisewall.releases.measurements.catalogue import load_catalogue
from noisewall.releases.measurements.folder import STATEMENT, check_empty, claimed
from noisewall.releases.measurements.progress import forget_progress, resumable_job
from noisewall.releases.measurements.store import Measurements
from noisewall.releases.measuring.run import Run
from noisewall.releases.strategy.choice import BLOCK_BY_BLOCK
from noisewall.releases.strategy.needs import prepare_workers
from noisewall.spec.loading import LoadedSpec

_SHOWN = ("neighbors", "protected_unit", "method", "rows")  # of the privacy statement


@dataclass(frozen=True, repr=False)
class Release(Displayed):
    """A finished release folder, whose files are read only when they are asked for.

    `release` and `estimate` return one. `Release(path)` opens a folder that was written before.

    Attributes:
        path: The folder.
    """

    path: Location

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def privacy(self) -> dict[str, Any]:
        """The privacy statement, `privacy.json`: the loss, what it protects, and how it was
        spent."""
        return json.loads((locate(self.path) / STATEMENT).read_bytes())

    def table(self, level: str, name: str) -> pl.DataFrame:
        """Read one published table.

        Args:
            level: A level of the geography, a column of areas, or "all" for the root.
            name: The table's name in the spec.

        Returns:
            The columns that name a unit, the table's attributes, and `count`, or `average` for a
            table of average household sizes. With intervals, also `low` and `high`. Any amounts,
            rates and shares follow. A combination that has no row has the count zero.

        Raises:
            FileNotFoundError: The release has no such table.
        """
        average = locate(self.path) / "averages" / level / f"{name}.parquet"
        counts = locate(self.path) / "tables" / level / f"{name}.parquet"
        return _read(average if average.exists() else counts)

    def microdata(self) -> pl.DataFrame:
        """Read the synthetic records, of which every count and sum is an exact tabulation.

        Returns:
            A row for each record, with the level columns, the attributes, and any `weight` and
            amounts. If people are linked to households, it also has `household`.
        """
        return _read(locate(self.path) / "microdata.parquet")

    def households(self) -> pl.DataFrame:
        """Read the synthetic households.

        Returns:
            A row for each household, with its number in `household`, the level columns and its
            attributes. If people are linked to households, it also has `size`.

        Raises:
            FileNotFoundError: The spec had no section [households].
        """
        return _read(locate(self.path) / "households.parquet")

    def to_pandas(self, level: str | None = None, name: str | None = None) -> Any:
        """Read the microdata, or one published table, as a pandas frame.

        Args:
            level: With `name`, the table's level, as for `table`. The default is "all".
            name: The table's name in the spec. Without it, the microdata is read.

        Returns:
            What `microdata` or `table` returns, in pandas.

        Raises:
            InputError: A level comes without a name, or pandas is not installed.
            FileNotFoundError: The release has no such table.
        """
        if name is None and level is not None:
            raise ArgumentError("a table has a level and a name.\nGive both, or neither.")
        return as_pandas(self.microdata() if name is None else self.table(level or "all", name))

    def _view(self) -> View:
        try:
            privacy = self.privacy
            warnings, title = (
                privacy_warnings(privacy),
                f"{privacy['name']} at {budget_text(privacy)}",
            )
        except (OSError, ValueError, LookupError, NoisewallError):
            return View(f"Release in {self.path}", ["It has no readable privacy statement."])
        facts: dict[str, Any] = {"folder": str(self.path)}
        facts |= {key: privacy[key] for key in _SHOWN if key in privacy}
        notes = [*size_sentences(privacy), *map(invariant_sentence, privacy.get("invariants", ()))]
        notes += trust_sentences(privacy)
        if privacy.get("kind") == "synthetic":
            notes.append("Read the rows with microdata() or to_pandas().")
            return View(f"Synthetic data of {title}", warnings, facts=facts, notes=notes)
        folder = locate(self.path)
        files = [
            own for kind in ("tables", "averages") for own in folder.glob(f"{kind}/*/*.parquet")
        ]
        facts["levels"] = sorted({own.parent.name for own in files})
        facts["tables"] = sorted({own.stem for own in files})
        notes.append("Read it with table(level, name), microdata() or to_pandas().")
        return View(f"Release of {title}", warnings, facts=facts, notes=notes)


def _read(path: Location) -> pl.DataFrame:
    return pl.read_parquet(path if isinstance(path, Path) else path.read_bytes(), glob=False)


def release(
    spec: SpecSource,
    out: str | Path,
    *,
    data: Any = None,
    method: str | None = None,
    rho: float | None = None,
    epsilon: float | None = None,
    intervals: bool = True,
    csv: bool = False,
    site: bool | None = None,
    ledger: str | Path | None = None,
    analyst: str | None = None,
    seed: int | None = None,
    engine: str = "local",
    master: str | None = None,
    workers: int | None = None,
    memory: float | None = None,
    spill: str | Path | None = None,
    progress: bool = False,
) -> Release:
    """Turn records into private tables and microdata.

    This is `measure` and then `estimate`. Called again after an interruption, it goes on with the
    same noise and makes no second charge.

    Args:
        spec: The path of a TOML spec, or a dict with the same content.
        out: The new folder to write, or a URI that Arrow can open.
        data: A pandas, Polars or Arrow table, or a path, to read in place of the spec's records.
        method: The estimator: "shrinkage", "topdown" or "bottomup". The default is the spec's, or
            else "shrinkage".
        rho: A budget in place of the spec's.
        epsilon: A budget in place of the spec's, as an epsilon.
        intervals: Whether to publish a 90% interval with each count.
        csv: Whether to write each table as CSV too.
        site: Whether `report.html` gets the site in which readers browse the tables. The default is
            the spec's choice, or else yes.
        ledger: The ledger file to charge, in place of the default one.
        analyst: Whose allowance the charge also comes out of.
        seed: Makes the run repeatable and free of charge, and therefore NOT PRIVATE.
        engine: "local" or "spark".
        master: The URL of the Spark master.
        workers: The most cores to use. The default is all of them.
        memory: The gigabytes to stay within. The default is 80% of the machine's.
        spill: The folder in which a large run keeps exact counts while it measures. The default is
            beside the ledger.
        progress: Whether to show progress bars.

    Returns:
        The finished release. All of its folder may be published.

    Raises:
        InputError: The spec, the records or an option is wrong, or `out` is not empty. No budget is
            spent on bad input.
        BudgetError: The ledger refuses the charge.
        StorageError: A file cannot be written. Call again once that is mended.

    Example:
        >>> import noisewall, polars as pl
        >>> spec = {
        ...     "name": "staff",
        ...     "attributes": {"job": ["farm", "shop"]},
        ...     "tables": {"jobs": ["job"]},
        ...     "privacy": {"rho": 0.5},
        ... }
        >>> records = pl.DataFrame({"job": ["farm"] * 300 + ["shop"] * 200})
        >>> done = noisewall.release(spec, "staff", data=records, ledger="ledger.sqlite")
        >>> done.table("all", "jobs").columns
        ['job', 'count', 'low', 'high']
        >>> done.privacy["rho"]
        0.5
    """
    with before_the_charge():
        loaded = _load(spec, rho, epsilon, method).paid_by(ledger, analyst, seed)
        check_withholding(loaded.spec.publication, intervals)
        folder = locate(out)
        resources, spilled = Resources(engine, master, workers, memory), spill and locate(spill)
    with claimed(folder), start_workers(progress, resources) as pool:
        measurements = Run(loaded, folder, data, pool, method, spilled or None).measure()
        job = resumable_job(folder, pool)
        publish(estimate_release(measurements, method, intervals, job), folder, csv, site, job)
    return Release(folder)


def measure(
    spec: SpecSource,
    out: str | Path,
    *,
    data: Any = None,
    rho: float | None = None,
    epsilon: float | None = None,
    ledger: str | Path | None = None,
    analyst: str | None = None,
    seed: int | None = None,
    engine: str = "local",
    master: str | None = None,
    workers: int | None = None,
    memory: float | None = None,
    spill: str | Path | None = None,
    progress: bool = False,
) -> Location:
    """Charge the ledger, and store noisy measurements of the records.

    This is the only step of a release that reads records or spends budget. Called again after an
    interruption, it goes on with the same noise and makes no second charge.

    Args:
        spec: The path of a TOML spec, or a dict with the same content.
        out: The new folder to write, or a URI that Arrow can open.
        data: A pandas, Polars or Arrow table, or a path, to read in place of the spec's records.
        rho: A budget in place of the spec's.
        epsilon: A budget in place of the spec's, as an epsilon.
        ledger: The ledger file to charge, in place of the default one.
        analyst: Whose allowance the charge also comes out of.
        seed: Makes the run repeatable and free of charge, and therefore NOT PRIVATE.
        engine: "local" or "spark".
        master: The URL of the Spark master.
        workers: The most cores to use. The default is all of them.
        memory: The gigabytes to stay within. The default is 80% of the machine's.
        spill: The folder in which a large run keeps exact counts while it measures. The default is
            beside the ledger.
        progress: Whether to show progress bars.

    Returns:
        The folder, which `estimate` turns into a release.

    Raises:
        InputError: The spec, the records or an option is wrong, or `out` is not empty. No budget is
            spent on bad input.
        BudgetError: The ledger refuses the charge.
        StorageError: A file cannot be written. Call again once that is mended.

    Example:
        >>> import noisewall, polars as pl
        >>> spec = {
        ...     "name": "staff",
        ...     "attributes": {"job": ["farm", "shop"]},
        ...     "tables": {"jobs": ["job"]},
        ...     "privacy": {"rho": 0.5},
        ... }
        >>> records = pl.DataFrame({"job": ["farm"] * 300 + ["shop"] * 200})
        >>> folder = noisewall.measure(spec, "measured", data=records, ledger="ledger.sqlite")
        >>> (folder / "measurements" / "manifest.json").exists()
        True
    """
    with before_the_charge():
        loaded = _load(spec, rho, epsilon, None).paid_by(ledger, analyst, seed)
        folder = locate(out)
        resources, spilled = Resources(engine, master, workers, memory), spill and locate(spill)
    with claimed(folder), start_workers(progress, resources) as pool:
        Run(loaded, folder, data, pool, spill=spilled or None).measure()
    return folder


def estimate(
    folder: str | Path,
    out: str | Path | None = None,
    *,
    method: str | None = None,
    intervals: bool = True,
    csv: bool = False,
    site: bool | None = None,
    engine: str = "local",
    master: str | None = None,
    workers: int | None = None,
    memory: float | None = None,
    progress: bool = False,
) -> Release:
    """Make a release from stored measurements. It reads no record and costs no budget.

    Args:
        folder: A folder or URI that `measure` or `release` wrote.
        out: A new folder for the release, which gets a copy of the measurements. The default is
            `folder` itself.
        method: The estimator: "shrinkage", "topdown" or "bottomup". The default is the spec's, or
            else "shrinkage".
        intervals: Whether to publish a 90% interval with each count.
        csv: Whether to write each table as CSV too.
        site: Whether `report.html` gets the site in which readers browse the tables. The default is
            the spec's choice, or else yes.
        engine: "local" or "spark".
        master: The URL of the Spark master.
        workers: The most cores to use. The default is all of them.
        memory: The gigabytes to stay within. The default is 80% of the machine's.
        progress: Whether to show progress bars.

    Returns:
        The finished release.

    Raises:
        InputError: The measurements are missing, unfinished or damaged, an option is wrong, or the
            folder to write already holds a finished release.
        StorageError: A file cannot be written.

    Example:
        >>> import noisewall, polars as pl
        >>> spec = {
        ...     "name": "staff",
        ...     "attributes": {"job": ["farm", "shop"]},
        ...     "tables": {"jobs": ["job"]},
        ...     "privacy": {"rho": 0.5},
        ... }
        >>> records = pl.DataFrame({"job": ["farm"] * 300 + ["shop"] * 200})
        >>> folder = noisewall.measure(spec, "noisy", data=records, ledger="ledger.sqlite")
        >>> done = noisewall.estimate(folder, "plain", method="topdown")
        >>> done.privacy["estimate"]["method"]
        'topdown'
    """
    check_method(method, "--method")
    resources, source = Resources(engine, master, workers, memory), locate(folder)
    measurements, target = Measurements.completed(source), source if out is None else locate(out)
    check_withholding(load_catalogue(measurements.folder).section, intervals)
    with claimed(target), start_workers(progress, resources) as pool:
        prepare_workers(pool, measurements)
        pool.check_reach(source, "DIR", write=False)
        measurements.verify(pool)
        if target.resolve() != source.resolve():
            if (
                not (begun := Measurements.find(target))
                or begun.as_json() != measurements.as_json()
            ):
                check_empty(target)
            elif not measurements.private:  # another seed has the same manifest
                forget_progress(target)
            measurements.copy_to(target)
        pool.check_reach(target, "--out")
        job = resumable_job(target, pool)
        publish(estimate_release(measurements, method, intervals, job), target, csv, site, job)
    return Release(target)


def _load(
    spec: SpecSource, rho: float | None, epsilon: float | None, method: str | None
) -> LoadedSpec:
    loaded = load_spec(spec, rho, epsilon)
    check_method(method, "--method")
    check_method(loaded.spec.estimate.method, f"{loaded.name}, [estimate] method")
    # This method alone changes what is worth measuring.
    return loaded.with_method(method) if method == BLOCK_BY_BLOCK else loaded
