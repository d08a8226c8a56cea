"""The steward's comparison of synthetic microdata with the records."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from noisewall.assessment.evaluation.disclosure import disclosure
from noisewall.assessment.evaluation.synthetic_models import (
    interval_overlap,
    prediction,
    propensity,
)
from noisewall.assessment.evaluation.synthetic_rows import (
    CodedRows,
    marginal_errors,
    with_finer_cells,
)
from noisewall.errors import check_among
from noisewall.io.specs import SpecSource, load_spec
from noisewall.io.storage import stored_json
from noisewall.releases.measurements.folder import STATEMENT
from noisewall.spec.loading import blaming
from noisewall.spec.model import DataSection
from noisewall.synthesis.layout import SynthesisSchema
from noisewall.synthesis.output import FORMAT_VERSION, KIND, MARGINALS, MICRODATA

_MAX_TRAINING_ROWS = 100_000


def is_synthetic(folder: Path) -> bool:
    """Return whether `synth` wrote this folder."""
    return (folder / MARGINALS).is_file()


def synthetic_scores(spec: SpecSource, release: Path, data: Any, holdout: Any) -> dict[str, Any]:
    """Return the scores of a folder that `synth` wrote, or of a file of anyone's synthetic rows."""
    loaded = load_spec(spec, rho=1.0, needs_tables=False)  # It needs no budget of its own.
    path, private = release, None
    if release.is_dir():
        path, private = release / MICRODATA, _statement(release).get("private", False)
    with blaming(loaded.name):
        layout = SynthesisSchema.declared(loaded.spec)
        target = loaded.spec.synth.predict or layout.names[-1]
        check_among(target, layout.names, f'[synth] predict: "{target}" is not in [attributes]')
    real = CodedRows(layout, loaded.spec.data, loaded.folder, data)
    made = CodedRows(replace(layout, rules=()), DataSection(), Path(), path)
    held_out = None if holdout is None else CodedRows(layout, loaded.spec.data, Path(), holdout)
    layout = with_finer_cells(layout, real, made, *filter(None, [held_out]))
    random = np.random.default_rng(0)
    some_real, some_made = (rows.sample(_MAX_TRAINING_ROWS, random) for rows in (real, made))
    predicted, coefficients = prediction(layout, some_real, some_made, target, random)
    return {
        "kind": KIND,
        "name": loaded.spec.name,
        "private": private,
        "records": real.total,
        "rows": made.total,
        "marginals": marginal_errors(layout, real, made, random),
        "propensity": propensity(layout, some_real, some_made, real.total, random),
        "intervals": interval_overlap(layout, real, made, coefficients),
        "prediction": predicted,
        "disclosure": held_out and disclosure(real, held_out, made, random),
    }


def _statement(folder: Path) -> dict[str, Any]:
    """Return the folder's statement, or refuse a folder that is unfinished or too new."""
    advice = "Name a folder that `noisewall synth` finished."
    with stored_json(folder / STATEMENT, FORMAT_VERSION, advice) as statement:
        return statement
