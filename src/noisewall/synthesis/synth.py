"""One run of synthesis: check the limit, validate, charge, draw."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from datetime import datetime
from fractions import Fraction
from pathlib import Path
from typing import Any

from noisewall.errors import InputError, before_the_charge, check_among, log
from noisewall.io.locations import locate
from noisewall.io.specs import SpecSource, load_spec, spec_and_data
from noisewall.io.storage import check_writable
from noisewall.privacy.budget import Budget
from noisewall.privacy.ledger import Ledger
from noisewall.privacy.mechanisms.marginals import PrivateMarginals
from noisewall.releases.measurements.folder import check_empty, check_ledger_outside, claimed
from noisewall.releases.verbs import Release
from noisewall.spec.keywords import Declared
from noisewall.spec.loading import LoadedSpec, blaming
from noisewall.spec.model import Spec
from noisewall.spec.rules import check_confirmed
from noisewall.spec.synthesis import MAX_MODEL_CELLS
from noisewall.synthesis.aim import aim
from noisewall.synthesis.inference import JunctionTree
from noisewall.synthesis.layout import SynthesisSchema
from noisewall.synthesis.marginals import Clique
from noisewall.synthesis.meter import Meter
from noisewall.synthesis.mst import mst
from noisewall.synthesis.output import MARGINALS, MICRODATA, publish
from noisewall.synthesis.tree import Graph

_METHODS = ("aim", "mst")
_QUESTIONS_VERSION = 2  # A journal holds answers alone, so other questions need another version.
_WIDEST_NOISE = 1e6  # the standard deviation of a count that had a column's part of the budget


def synth(
    spec: SpecSource | Any,
    out: str | Path | None = None,
    *,
    data: Any = None,
    method: str | None = None,
    rho: float | None = None,
    epsilon: float | None = None,
    ledger: str | Path | None = None,
    analyst: str | None = None,
    seed: int | None = None,
    account: str | None = None,
    columns: Mapping[str, Any] | None = None,
    id: str | None = None,
    max_rows: int | None = None,
    delta: float | None = None,
    limit: float | None = None,
) -> Release:
    """Charge the ledger once, and write differentially private synthetic microdata.

    It measures noisy marginals, fits a graphical model to them and rounds the model to rows.
    Called again after an interruption, it goes on from the measurements that it had, and makes no
    second charge.

    Args:
        spec: A TOML file, or a mapping of the same shape. Its attributes become the columns.
            Or the records as a data frame, with `account`, `columns` and a budget.
        out: A new or empty folder for `microdata.parquet`, `marginals.json` and `privacy.json`.
            By default it is a new one beside the ledger.
        data: A pandas, Polars or Arrow table, or a path, to use in place of the spec's records.
        method: "aim" or "mst", in place of the spec's. AIM is the more accurate, MST the faster.
        rho: A zCDP budget, in place of the spec's.
        epsilon: A pure differential privacy budget, in place of the spec's.
        ledger: The ledger's file, if it is not the default one.
        analyst: An analyst whose allowance also pays for the charge.
        seed: Makes the run repeatable and free, and therefore NOT PRIVATE.
        account: With a data frame, the name of the data set in the ledger.
        columns: With a data frame, each column's public domain, as for a `Session`.
        id: With a data frame, the column that tells people apart.
        max_rows: With a data frame, how many records of one person count.
        delta: With a data frame, the delta that goes with `epsilon`.
        limit: With a data frame, the most that the account may ever spend.

    Returns:
        A release that has `privacy` and `microdata()`, and no tables.

    Raises:
        InputError: If the spec, the records or an option is wrong. No budget is spent.
        BudgetError: If the charge would exceed a limit.
        StorageError: If `out` or the ledger cannot be written.

    Example:
        >>> import noisewall, polars as pl
        >>> records = pl.DataFrame({"sex": ["F", "M"] * 500, "age": list(range(20, 70)) * 20})
        >>> attributes = {"sex": ["F", "M"], "age": {"from": 0, "to": 99}}
        >>> spec = {"name": "survey", "attributes": attributes, "privacy": {"rho": 0.5}}
        >>> result = noisewall.synth(spec, "synthetic", data=records, ledger="ledger.sqlite")
        >>> result.microdata().columns
        ['sex', 'age']
    """
    with before_the_charge():
        keywords = Declared(account, columns, id, max_rows, delta, limit)
        spec, data = spec_and_data("synth", spec, data, keywords, rho, epsilon)
        loaded = _load(spec, method, rho, epsilon).paid_by(ledger, analyst, seed)
        declared, folder = loaded.spec, locate(_beside(ledger) if out is None else out)
        with blaming(loaded.name):
            layout = _checked_layout(loaded)
    with claimed(folder), ExitStack() as held:
        with before_the_charge():
            check_ledger_outside(Ledger.at(ledger).path, folder, "output")
            kernel = held.enter_context(PrivateMarginals(loaded, _name(declared, layout)))
            check_empty(folder, unfinished=(MARGINALS, MICRODATA) if kernel.resumes else ())
            check_writable(folder / MICRODATA)
            kernel.read(layout.to_read, layout.rules, data)
            kernel.charge(f"synth {folder.resolve()}")
        meter, max_cells = Meter(kernel, _budget(loaded)), declared.synth.max_cells
        if declared.synth.method == "mst":
            model = mst(meter, layout, max_cells)
        else:
            model = aim(meter, layout, max_cells, _workload(declared, layout))
        publish(folder, declared, kernel.guarantee(), model, private=seed is None)
        kernel.finish()
    return Release(folder)


def _beside(ledger: str | Path | None) -> Path:
    """Return a new folder that outlasts the process, since its rows are paid for."""
    return Path(f"{Ledger.at(ledger).path}.synthetic", f"{datetime.now():%Y%m%d-%H%M%S-%f}")


def _name(spec: Spec, layout: SynthesisSchema) -> tuple[Any, ...]:
    """Return what an unfinished run is known by, which is all that decides its questions.

    The folder, the limit and the derived columns do not, so a run may go on under others.
    """
    section = spec.synth.model_dump(exclude={"groupings", "derived"})
    name = spec.published(), section, spec.data.max_rows
    asks_as_version_1 = section["method"] == "mst" and not any(
        own.ordered for own in layout.columns
    )
    return name if asks_as_version_1 else (*name, _QUESTIONS_VERSION)


def _load(
    source: SpecSource, method: str | None, rho: float | None, epsilon: float | None
) -> LoadedSpec:
    loaded = load_spec(source, rho, epsilon, needs_tables=False)
    if method is None:
        return loaded
    check_among(method, _METHODS, f'--method: there is no method "{method}"')
    section = loaded.spec.synth.model_copy(update={"method": method})
    return replace(loaded, spec=loaded.spec.model_copy(update={"synth": section}))


def _checked_layout(loaded: LoadedSpec) -> SynthesisSchema:
    """Return the columns and rules, or refuse a spec from which no synthetic data can be made."""
    spec, budget = loaded.spec, _budget(loaded)
    check_confirmed(spec.model_copy(update={"geography": None, "households": None}))
    layout = SynthesisSchema.declared(spec)
    if spec.synth.workload == "tables" and not any(layout.tables.values()):
        raise InputError(
            '[synth]: workload = "tables", but no table has an attribute.\n'
            "Add some to [tables], or remove the workload."
        )
    noise = budget.share(Fraction(1, len(layout.columns))).noise
    if noise.nominal_variance > _WIDEST_NOISE**2:
        raise InputError(
            f"[privacy]: at {budget} the noise would exceed {_WIDEST_NOISE:,.0f} records in every "
            "count.\nRaise the budget, or lower max_rows."
        )
    _check_rules(layout)
    unused = {
        "[geography]": spec.geography,
        "[[invariants]]": spec.invariants,
        "[[bounds]]": spec.bounds,
        "[households]": spec.households,
        "[consistent_with]": spec.consistent_with,
    }
    if names := [name for name, section in unused.items() if section]:
        log.warning("Synthetic data is made without %s.", ", ".join(names))
    return layout


def _check_rules(layout: SynthesisSchema) -> None:
    if (cells := Graph(layout.sizes, map(tuple, layout.rules)).cells) > MAX_MODEL_CELLS:
        raise InputError(
            f"[[impossible]]: the rules tie columns into tables of {cells:.3g} cells, and the "
            f"limit is {MAX_MODEL_CELLS:,}.\nRemove a rule, or give its columns fewer values."
        )
    if not JunctionTree(layout.sizes, [], layout.rules).is_possible():
        raise InputError("[[impossible]]: every combination is ruled out.\nRemove a rule.")


def _budget(loaded: LoadedSpec) -> Budget:
    return replace(loaded.request.budget, records=loaded.spec.data.max_rows or 1)


def _workload(spec: Spec, layout: SynthesisSchema) -> dict[Clique, float] | None:
    """Return the weight of each table's clique, or None if the workload is all marginals."""
    if spec.synth.workload == "all":
        return None
    weights: dict[Clique, float] = {}
    for name, clique in layout.tables.items():
        if clique:
            weight = spec.workload[name].weight if name in spec.workload else 1
            weights[clique] = weights.get(clique, 0) + weight
    return weights
