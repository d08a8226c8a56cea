"""The public verbs: measure, estimate, and release, which does both."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from noisewall.errors import InputError, suggestion
from noisewall.estimation.shrinkage import estimate_shrinkage
from noisewall.estimation.topdown import estimate_bottomup, estimate_topdown
from noisewall.measurements.folder import STATEMENT, check_empty, claimed
from noisewall.measurements.store import Measurements
from noisewall.measuring.run import Run, before_the_charge
from noisewall.privacy.ledger import Ledger
from noisewall.progress import Workers, workers
from noisewall.publishing.writer import publish
from noisewall.spec.loading import LoadedSpec, SpecSource, load_spec

_DEFAULT_METHOD = "shrinkage"
_METHODS = {
    _DEFAULT_METHOD: estimate_shrinkage,
    "topdown": estimate_topdown,
    "bottomup": estimate_bottomup,
}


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
        return _estimate(measurements, out, method, csv, pool)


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
    _check_method(method, "--method")
    measurements = Measurements.find(Path(folder))
    if measurements is None:
        raise InputError(
            f"{folder} holds no measurements.\nName the folder that `noisewall measure` wrote."
        )
    if not measurements.complete:
        raise InputError(
            f"measuring {folder} was interrupted.\nRun the same `measure` or `release` command "
            "again: it resumes, with no second charge."
        )
    target = Path(folder if out is None else out)
    with claimed(target), workers(progress) as pool:
        if target.resolve() != Path(folder).resolve():
            if not measurements.is_same_run(Measurements.find(target)):
                check_empty(target)
            measurements.copy_to(target)
        return _estimate(measurements, target, method, csv, pool)


def _load(
    spec: SpecSource, rho: float | None, epsilon: float | None, method: str | None
) -> LoadedSpec:
    with before_the_charge():
        loaded = load_spec(spec, rho, epsilon)
        _check_method(method, "--method")
        _check_method(loaded.spec.estimate.method, f"{loaded.name}, [estimate] method")
    return loaded


def _check_method(method: str | None, place: str) -> None:
    if method is not None and method not in _METHODS:
        raise InputError(f'{place}: there is no method "{method}".\n{suggestion(method, _METHODS)}')


def _measure(run: Run, seed: int | None) -> Measurements:
    return run.measure() if seed is None else run.measure_with_seed(seed)


def _estimate(
    measurements: Measurements, out: Path, method: str | None, csv: bool, pool: Workers
) -> Release:
    method = method or measurements.facts.spec.estimate.method or _DEFAULT_METHOD
    publish(out, measurements, _METHODS[method](measurements, pool), method, csv, pool)
    return Release(out)
