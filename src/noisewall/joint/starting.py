"""Starting a joint run: the agreement, and the plan that every holder measures by."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from uuid import uuid4

from noisewall.errors import InputError, log
from noisewall.io.catalogue import read_catalogue
from noisewall.io.denominators import read_denominators
from noisewall.io.places import read_coordinates, read_facts
from noisewall.io.specs import SpecSource, load_spec
from noisewall.io.storage import new_folder, write_json
from noisewall.joint import layout
from noisewall.joint.folder import AGREEMENT, FORMAT_VERSION, PLAN, check_holders
from noisewall.privacy.shares import MAX_SCALE, Sharing
from noisewall.releases.estimation.methods import check_method
from noisewall.releases.measurements.catalogue import write_catalogue
from noisewall.releases.measurements.manifest import FIRST_JOINT
from noisewall.releases.measurements.store import Measurements
from noisewall.releases.measuring.capacity import check_size
from noisewall.releases.strategy.fitness import fitness_warnings
from noisewall.spec.loading import LoadedSpec, blaming
from noisewall.spec.model import Spec
from noisewall.spec.questions import PEOPLE
from noisewall.spec.rules import check_confirmed

_OF_ONE_FILE = {"path", "table", "query", "member", "sheet", "catalog"}


def start(
    spec: SpecSource,
    out: str | Path,
    *,
    holders: Sequence[str],
    colluders: int = 1,
    rho: float | None = None,
    epsilon: float | None = None,
) -> Path:
    """Write the folder through which holders make one release, or fit one model.

    It reads no record and spends nothing.

    Args:
        spec: The path of a TOML spec, or a dict. For a model, it needs only a name and a budget.
        out: The new folder, which all holders must be able to read and to write.
        holders: The names of the holders.
        colluders: How many holders may share all they know with the coordinator.
        rho: A budget in place of the spec's.
        epsilon: A budget in place of the spec's, as an epsilon at the spec's delta.

    Returns:
        The folder.

    Raises:
        InputError: The spec or an option is wrong, or the spec needs what holders cannot share.

    Example:
        >>> from noisewall import joint
        >>> spec = {"name": "wards", "attributes": {"sick": [0, 1]}, "tables": {"sick": ["sick"]}}
        >>> folder = joint.start(spec, "shared", holders=["north", "south", "west"], rho=0.5)
        >>> joint.status(folder)["waiting"]
        ['north', 'south', 'west']
    """
    names = [*map(str, [holders] if isinstance(holders, str) else holders)]
    check_holders(names, colluders)
    loaded, sharing = (
        load_spec(spec, rho, epsilon, needs_tables=False),
        Sharing(len(names), colluders),
    )
    with blaming(loaded.name):
        _check_shareable(loaded.spec, sharing)
    run, own = uuid4().hex, loaded.spec
    data = own.data.model_dump(
        mode="json", by_alias=True, exclude_defaults=True, exclude=_OF_ONE_FILE
    )
    privacy = own.privacy.model_dump(mode="json", exclude_defaults=True)
    with new_folder(Path(out)) as folder:
        if own.tables:
            _write_plan(load_spec(spec, rho, epsilon), sharing, folder / PLAN, run)
        content = {"format": FORMAT_VERSION, "run": run, "holders": names, "colluders": colluders}
        terms = {"name": own.name, "data": data, "privacy": privacy}
        write_json(folder / AGREEMENT, content | {"has_tables": bool(own.tables), "terms": terms})
    return Path(out)


def _check_shareable(spec: Spec, sharing: Sharing) -> None:
    check_confirmed(spec)
    if spec.privacy.budget.unit != "rho":
        raise InputError(
            "[privacy]: shares of noise are Gaussian.\nGive rho, or epsilon with delta."
        )
    if spec.invariants and sharing.honest < 2:
        raise InputError(
            "[[invariants]]: the colluders could subtract their own counts, and have the last "
            "holder's exactly.\nRemove them, or allow fewer colluders."
        )
    for place, section in (
        ("[consistent_with]", spec.consistent_with),
        ("[estimate] prior", spec.estimate.prior),
    ):
        if section:
            raise InputError(
                f"{place} is checked against the exact counts of all records, which nobody has.\n"
                "Remove it."
            )
    unshared = {
        "[households]": spec.households,
        "[amounts]": spec.amounts,
        "[weights]": spec.weights,
    }
    for place, used in (unshared | {"[data] coordinates": spec.data.coordinates}).items():
        if used:
            raise InputError(
                f"{place}: a joint release counts records by named units alone.\nRemove it."
            )


def _write_plan(loaded: LoadedSpec, sharing: Sharing, folder: Path, run: str) -> None:
    """The budget is split as suits the noise of all shares together."""
    check_method(loaded.spec.estimate.method, f"{loaded.name}, [estimate] method")
    facts, budget = read_facts(loaded), loaded.request.budget
    with blaming(loaded.name):
        felt = budget.share(Fraction(sharing.honest, sharing.holders))
        planned = Measurements.within_budget(folder, facts, felt, run)
        own = replace(planned.plan.budget, amount=budget.amount)
        plan = replace(planned.plan, budget=own, sharing=sharing)
        planned = replace(planned, plans={PEOPLE: plan}, format=FIRST_JOINT)
        if planned.sparse_edges:
            raise InputError(
                "[budget] sparse_from: sparse levels take several rounds, and holders send one "
                "message.\nSet sparse_from = false, or publish fewer cells."
            )
        if layout.scale(planned, sharing) > MAX_SCALE:
            raise InputError("[privacy]: there is too little noise to share.\nLower the budget.")
        check_size(planned)
    for warning in fitness_warnings(facts, plan):
        log.warning("%s", warning)
    if facts.bounds:
        log.warning(
            "Nobody can check [[bounds]] on all holders' records together. A bound that they break "
            "distorts the counts, and beside an invariant it stops the release after all have paid."
        )
    planned.begin()
    write_catalogue(planned.folder, read_catalogue(loaded, facts, None))
    planned.write_hints(None, read_coordinates(loaded, facts.geography))
    planned.write_denominators(read_denominators(loaded, facts, None))
