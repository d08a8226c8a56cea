"""The folder of synthetic data, written from noisy answers alone."""

import json
from fractions import Fraction
from typing import Any

from noisewall.accounting.statement import listed, stated
from noisewall.io.locations import Location
from noisewall.io.storage import write_json, write_text
from noisewall.io.writing import write_table
from noisewall.privacy.distributions import DiscreteGaussian, TwoSidedGeometric
from noisewall.privacy.guarantee import NOT_PRIVATE, Guarantee
from noisewall.releases.measurements.folder import STATEMENT
from noisewall.spec.model import Spec
from noisewall.synthesis.adaptive import AdaptiveModel
from noisewall.synthesis.marginals import NoisyColumn, NoisyMarginal
from noisewall.synthesis.rows import microdata

FORMAT_VERSION = 1  # of the statement
MARGINALS_VERSION = 2
KIND = "synthetic"
MARGINALS, MICRODATA = "marginals.json", "microdata.parquet"


def publish(
    folder: Location, spec: Spec, guarantee: Guarantee, model: AdaptiveModel, private: bool
) -> None:
    """Write the marginals, the microdata and last the statement, which marks a finished folder."""
    heading = {"format": FORMAT_VERSION, "kind": KIND, "name": spec.name, "private": private}
    heading |= {} if private else {"warning": NOT_PRIVATE}
    write_text(folder / MARGINALS, json.dumps(heading | _marginals(model), default=str) + "\n")
    write_table(folder / MICRODATA, rows := microdata(model, spec.synth), private)
    statement = heading | _guarantee(spec, guarantee) | {"method": spec.synth.method}
    statement |= {"rows": rows.height} | _spending(model)
    write_json(folder / STATEMENT, statement)


def _marginals(model: AdaptiveModel) -> dict[str, Any]:
    def stored(marginal: NoisyMarginal) -> dict[str, Any]:
        by: dict[str, Any] = {"by": "levels"}
        if isinstance(marginal, NoisyColumn):
            by = {"by": "cells", "cells": marginal.cells.categories}
        return {
            "columns": marginal.names,
            **by,
            "share": str(marginal.share),
            "variance": marginal.variance,
            "counts": marginal.counts.tolist(),
        }

    return {
        "format": MARGINALS_VERSION,
        "columns": {
            variable.cells.name: {
                "cells": variable.cells.categories,
                "levels": own.of_cell.tolist(),
            }
            for variable, own in zip(model.variables.each, model.levels, strict=True)
        },
        "marginals": [*map(stored, model.meter.marginals)],
    }


def _guarantee(spec: Spec, guarantee: Guarantee) -> dict[str, Any]:
    noise = TwoSidedGeometric if guarantee.loss.epsilon is not None else DiscreteGaussian
    return stated(guarantee, spec.privacy.delta) | {
        "protected_unit": guarantee.unit.kind if spec.data.max_rows else spec.protected_unit,
        "max_rows": spec.data.max_rows or 1,
        "noise": noise.name,
        "invariants": listed(guarantee.invariants),
    }


def _spending(model: AdaptiveModel) -> dict[str, Any]:
    """Return the shares of the budget, from the measurements that were really made."""
    shares: dict[str, Fraction] = {}
    for marginal in model.meter.marginals:
        query = "*".join(marginal.names)
        shares[query] = shares.get(query, 0) + marginal.share
    return {
        "selection": float(1 - model.meter.left - sum(shares.values())),
        "queries": {query: float(share) for query, share in shares.items()},
    }
