"""The folder of synthetic data, written from noisy answers alone."""

import json
from fractions import Fraction
from typing import Any

import numpy as np
import polars as pl

from noisewall.accounting.statement import listed, stated
from noisewall.io.locations import Location
from noisewall.io.storage import write_text
from noisewall.privacy.distributions import DiscreteGaussian, TwoSidedGeometric
from noisewall.privacy.guarantee import NOT_PRIVATE, Guarantee
from noisewall.releases.measurements.folder import STATEMENT
from noisewall.releases.measurements.marking import write_parquet
from noisewall.spec.model import Spec
from noisewall.spec.synthesis import MAX_ROWS, SynthSection
from noisewall.synthesis.adaptive import AdaptiveModel
from noisewall.synthesis.layout import SynthesisSchema
from noisewall.synthesis.marginals import NoisyMarginal
from noisewall.synthesis.rounding import refine, round_to_rows

FORMAT_VERSION = 1
KIND = "synthetic"
MARGINALS, MICRODATA = "marginals.json", "microdata.parquet"

_STEPS, _TOLERANCE = 3000, 0.0005


def publish(
    folder: Location,
    spec: Spec,
    guarantee: Guarantee,
    layout: SynthesisSchema,
    inquiry: AdaptiveModel,
    private: bool,
) -> None:
    """The statement comes last, so it marks a finished folder."""
    heading = {"format": FORMAT_VERSION, "kind": KIND, "name": spec.name, "private": private}
    heading |= {} if private else {"warning": NOT_PRIVATE}
    write_text(folder / MARGINALS, json.dumps(heading | _marginals(layout, inquiry)) + "\n")
    write_parquet(folder / MICRODATA, rows := microdata(layout, inquiry, spec.synth), private)
    statement = heading | _guarantee(spec, guarantee) | {"method": spec.synth.method}
    statement |= {"rows": rows.height} | _spending(layout, inquiry)
    write_text(folder / STATEMENT, json.dumps(statement, indent=2) + "\n")


def microdata(
    layout: SynthesisSchema, inquiry: AdaptiveModel, section: SynthSection
) -> pl.DataFrame:
    random = np.random.default_rng(0)  # it only spreads the rows, and protects nothing
    model = inquiry.fit.solve(_STEPS, _TOLERANCE)
    rows = section.rows or min(round(inquiry.fit.total), MAX_ROWS)
    cells = refine(round_to_rows(model, rows, random), inquiry.levels, random)
    values = [
        column.values(own, section.bins == "labels", random)
        for column, own in zip(layout.columns, cells, strict=True)
    ]
    return pl.DataFrame(values).sort(pl.nth(range(len(values))))


def _marginals(layout: SynthesisSchema, inquiry: AdaptiveModel) -> dict[str, Any]:
    def stored(marginal: NoisyMarginal, by: str) -> dict[str, Any]:
        return {
            "columns": [layout.names[place] for place in marginal.clique],
            "by": by,
            "share": str(marginal.share),
            "variance": marginal.variance,
            "counts": marginal.counts.tolist(),
        }

    return {
        "columns": {
            column.name: {"cells": column.attribute.categories, "levels": own.of_cell.tolist()}
            for column, own in zip(layout.columns, inquiry.levels, strict=True)
        },
        "marginals": [stored(marginal, "cells") for marginal in inquiry.one_way]
        + [stored(marginal, "levels") for marginal in inquiry.later],
    }


def _guarantee(spec: Spec, guarantee: Guarantee) -> dict[str, Any]:
    noise = TwoSidedGeometric if guarantee.loss.epsilon is not None else DiscreteGaussian
    return stated(guarantee, spec.privacy.delta) | {
        "protected_unit": guarantee.unit.kind if spec.data.max_rows else spec.protected_unit,
        "max_rows": spec.data.max_rows or 1,
        "noise": noise.name,
        "invariants": listed(guarantee.invariants),
    }


def _spending(layout: SynthesisSchema, inquiry: AdaptiveModel) -> dict[str, Any]:
    """Shares of the budget, from the measurements that were really made."""
    shares: dict[str, Fraction] = {}
    for marginal in (*inquiry.one_way, *inquiry.later):
        query = "*".join(layout.names[place] for place in marginal.clique)
        shares[query] = shares.get(query, 0) + marginal.share
    return {
        "selection": float(1 - inquiry.questions.left - sum(shares.values())),
        "queries": {query: float(share) for query, share in shares.items()},
    }
