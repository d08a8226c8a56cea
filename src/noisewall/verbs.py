"""The public verbs: measure, estimate, and release, which does both."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from noisewall.estimation.methods import DEFAULT_METHOD, METHODS, check_method
from noisewall.measurements.folder import STATEMENT, check_empty, claimed
from noisewall.measurements.plan import BLOCK_BY_BLOCK
from noisewall.measurements.store import Measurements
from noisewall.measuring.run import Run, before_the_charge
from noisewall.privacy.ledger import Ledger
from noisewall.progress import Workers, workers
from noisewall.publishing.writer import Publication
from noisewall.spec.loading import LoadedSpec, SpecSource, load_spec


@dataclass(frozen=True)
class Release:
    """A finished release folder."""

    path: Path

    @property
    def privacy(self) -> dict[str, Any]:
        """The content of `privacy.json`."""
        return json.loads(Path(self.path, STATEMENT).read_bytes())

    def table(self, level: str, name: str) -> pl.DataFrame:
        """One table at a level or an area. A missing row is a zero."""
        return pl.read_parquet(Path(self.path, "tables", level, f"{name}.parquet"), glob=False)

    def microdata(self) -> pl.DataFrame:
        return pl.read_parquet(Path(self.path, "microdata.parquet"), glob=False)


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
    seed: int | None = None,
    progress: bool = False,
) -> Release:
    """Turn records into private tables and microdata in the folder `out`.

    This is `measure` and then `estimate`, and takes the arguments of both. Called again after
    an interruption, it goes on with the same noise and makes no second charge.
    """
    loaded, out = _load(spec, rho, epsilon, method), Path(out)
    with claimed(out), workers(progress) as pool:
        measurements = _measure(Run(loaded, out, data, Ledger.at(ledger), pool), seed)
        return _estimate(measurements, out, method, intervals, csv, pool)


def measure(
    spec: SpecSource,
    out: str | Path,
    *,
    data: Any = None,
    rho: float | None = None,
    epsilon: float | None = None,
    ledger: str | Path | None = None,
    seed: int | None = None,
    progress: bool = False,
) -> Path:
    """Charge the ledger, and store noisy measurements of the records in the folder `out`.

    `spec` is a TOML file, or a mapping of the same shape. `data` is a pandas, Polars or Arrow
    table, or a path, to use in place of the spec's. `rho` or `epsilon` overrides the spec's
    budget. A `seed` makes the run repeatable and free, and therefore NOT PRIVATE.
    """
    loaded, out = _load(spec, rho, epsilon, None), Path(out)
    with claimed(out), workers(progress) as pool:
        _measure(Run(loaded, out, data, Ledger.at(ledger), pool), seed)
    return out


def estimate(
    folder: str | Path,
    out: str | Path | None = None,
    *,
    method: str | None = None,
    intervals: bool = True,
    csv: bool = False,
    progress: bool = False,
) -> Release:
    """Make a release from the measurements in `folder`. It reads no record and costs nothing.

    The release is written to `folder` itself, or to `out` with a copy of the measurements.
    """
    check_method(method, "--method")
    measurements = Measurements.completed(Path(folder))
    target = Path(folder if out is None else out)
    with claimed(target), workers(progress) as pool:
        if target.resolve() != Path(folder).resolve():
            if not measurements.is_same_run(Measurements.find(target)):
                check_empty(target)
            measurements.copy_to(target)
        return _estimate(measurements, target, method, intervals, csv, pool)


def _load(
    spec: SpecSource, rho: float | None, epsilon: float | None, method: str | None
) -> LoadedSpec:
    with before_the_charge():
        loaded = load_spec(spec, rho, epsilon)
        check_method(method, "--method")
        check_method(loaded.spec.estimate.method, f"{loaded.name}, [estimate] method")
    # This method alone changes what is worth measuring.
    return loaded.with_method(method) if method == BLOCK_BY_BLOCK else loaded


def _measure(run: Run, seed: int | None) -> Measurements:
    return run.measure() if seed is None else run.measure_with_seed(seed)


def _estimate(
    measurements: Measurements,
    out: Path,
    method: str | None,
    intervals: bool,
    csv: bool,
    pool: Workers,
) -> Release:
    method = method or measurements.facts.spec.estimate.method or DEFAULT_METHOD
    result, error_model = METHODS[method](measurements, pool), None
    if intervals:
        error_model = result if result.spreads else METHODS[DEFAULT_METHOD](measurements, pool)
    Publication(measurements, method, result, error_model, csv).write(out, pool)
    return Release(out)
