"""The public verbs: measure, estimate, and release, which does both."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from noisewall.compute.workers import Resources
from noisewall.compute.workers import workers as start_workers
from noisewall.errors import before_the_charge
from noisewall.io.locations import Location, locate
from noisewall.io.specs import SpecSource, load_spec
from noisewall.releases.estimation.methods import check_method, estimate_release
from noisewall.releases.measurements.folder import STATEMENT, check_empty, claimed
from noisewall.releases.measurements.progress import forget_progress, resumable_job
from noisewall.releases.measurements.store import Measurements
from noisewall.releases.measuring.run import Run
from noisewall.releases.publishing.writer import publish
from noisewall.releases.strategy.needs import prepare_workers
from noisewall.releases.strategy.plan import BLOCK_BY_BLOCK
from noisewall.spec.loading import LoadedSpec


@dataclass(frozen=True)
class Release:
    """A finished release folder."""

    path: Location

    @property
    def privacy(self) -> dict[str, Any]:
        """The content of `privacy.json`."""
        return json.loads((locate(self.path) / STATEMENT).read_bytes())

    def table(self, level: str, name: str) -> pl.DataFrame:
        """One table at a level or an area. A missing row is a zero."""
        average = locate(self.path) / "averages" / level / f"{name}.parquet"
        counts = locate(self.path) / "tables" / level / f"{name}.parquet"
        return _read(average if average.exists() else counts)

    def microdata(self) -> pl.DataFrame:
        return _read(locate(self.path) / "microdata.parquet")

    def households(self) -> pl.DataFrame:
        """One row a household, if the spec has [households]."""
        return _read(locate(self.path) / "households.parquet")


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
    """Turn records into private tables and microdata in the folder `out`.

    This is `measure` and then `estimate`, and takes the arguments of both. Called again after
    an interruption, it goes on with the same noise and makes no second charge.
    """
    with before_the_charge():
        loaded = _load(spec, rho, epsilon, method).paid_by(ledger, analyst, seed)
        folder = locate(out)
        resources, spilled = Resources(engine, master, workers, memory), spill and locate(spill)
    with claimed(folder), start_workers(progress, resources) as pool:
        measurements = Run(loaded, folder, data, pool, method, spilled or None).measure()
        job = resumable_job(folder, pool)
        publish(estimate_release(measurements, method, intervals, job), folder, csv, job)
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
    """Charge the ledger, and store noisy measurements of the records in the folder `out`.

    `spec` is a TOML file, or a mapping of the same shape. `data` is a pandas, Polars or Arrow
    table, or a path, to use in place of the spec's. `rho` or `epsilon` overrides the spec's
    budget. With `analyst`, the charge also comes out of that allowance. A `seed` makes the run
    repeatable and free, and therefore NOT PRIVATE.

    `engine` is "local" or "spark", on the given `master`. The local one uses at most `workers`
    cores and about `memory` gigabytes. A large run keeps exact counts in the folder `spill` while
    it measures, by default beside the ledger. Folders may be URIs that Arrow can open.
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
    engine: str = "local",
    master: str | None = None,
    workers: int | None = None,
    memory: float | None = None,
    progress: bool = False,
) -> Release:
    """Make a release from the measurements in `folder`. It reads no record and costs nothing.

    The release is written to `folder` itself, or to `out` with a copy of the measurements.
    """
    check_method(method, "--method")
    resources, source = Resources(engine, master, workers, memory), locate(folder)
    measurements, target = Measurements.completed(source), source if out is None else locate(out)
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
        publish(estimate_release(measurements, method, intervals, job), target, csv, job)
    return Release(target)


def _load(
    spec: SpecSource, rho: float | None, epsilon: float | None, method: str | None
) -> LoadedSpec:
    loaded = load_spec(spec, rho, epsilon)
    check_method(method, "--method")
    check_method(loaded.spec.estimate.method, f"{loaded.name}, [estimate] method")
    # This method alone changes what is worth measuring.
    return loaded.with_method(method) if method == BLOCK_BY_BLOCK else loaded
