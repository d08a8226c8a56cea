"""The folder of synthetic data, written from noisy answers alone."""

import json
from fractions import Fraction
from typing import Any

import numpy as np
import polars as pl

from noisewall.accounting.statement import listed, stated
from noisewall.io.locations import Location
from noisewall.io.storage import write_json, write_text
from noisewall.io.writing import write_table
from noisewall.privacy.distributions import DiscreteGaussian, TwoSidedGeometric
from noisewall.privacy.guarantee import NOT_PRIVATE, Guarantee
from noisewall.releases.measurements.folder import STATEMENT
from noisewall.spec.model import Spec
from noisewall.spec.synthesis import MAX_ROWS, SynthSection
from noisewall.synthesis.adaptive import AdaptiveModel
from noisewall.synthesis.marginals import NoisyMarginal
from noisewall.synthesis.rounding import refine, round_to_rows

FORMAT_VERSION = 1
KIND = "synthetic"
MARGINALS, MICRODATA = "marginals.json", "microdata.parquet"

_STEPS, _TOLERANCE = 3000, 0.0005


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


def microdata(model: AdaptiveModel, section: SynthSection) -> pl.DataFrame:
    """Return sorted rows that follow the model, fitted once more and closely."""
    random = np.random.default_rng(0)  # it only spreads the rows, and protects nothing
    fitted = model.fit.solve(_STEPS, _TOLERANCE)
    rows = section.rows or min(round(model.fit.total), MAX_ROWS)
    cells = refine(round_to_rows(fitted, rows, random), model.levels, random)
    values = [
        column.values(own, section.bins == "labels", random)
        for column, own in zip(model.layout.columns, cells, strict=True)
    ]
    return pl.DataFrame(values).sort(pl.nth(range(len(values))))


def _marginals(model: AdaptiveModel) -> dict[str, Any]:
    def stored(marginal: NoisyMarginal, by: str) -> dict[str, Any]:
        return {
            "columns": [model.layout.names[place] for place in marginal.clique],
            "by": by,
            "share": str(marginal.share),
            "variance": marginal.variance,
            "counts": marginal.counts.tolist(),
        }

    return {
        "columns": {
            column.name: {"cells": column.attribute.categories, "levels": own.of_cell.tolist()}
            for column, own in zip(model.layout.columns, model.levels, strict=True)
        },
        "marginals": [stored(marginal, "cells") for marginal in model.one_way]
        + [stored(marginal, "levels") for marginal in model.later],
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
    for marginal in (*model.one_way, *model.later):
        query = "*".join(model.layout.names[place] for place in marginal.clique)
        shares[query] = shares.get(query, 0) + marginal.share
    return {
        "selection": float(1 - model.left - sum(shares.values())),
        "queries": {query: float(share) for query, share in shares.items()},
    }
