"""Differentially private tables and microdata that add up across a geography.

The names in `__all__` are the whole public interface. Six are modules with an `__all__` of their
own; no other module is part of it.
"""

from typing import TYPE_CHECKING

from noisewall.errors import BudgetError, InputError, NoisewallError, StorageError
from noisewall.lazy import lazy_names

if TYPE_CHECKING:
    from noisewall import audit, joint, local, models, protect, streams
    from noisewall.accounting.totals import ledger
    from noisewall.assessment.comparison.compare import compare
    from noisewall.assessment.evaluation.evaluate import evaluate
    from noisewall.assessment.planning.explain import explain
    from noisewall.assessment.planning.planner import plan
    from noisewall.census.importing import import_pl94
    from noisewall.census.pl94 import export_pl94
    from noisewall.census.ppmf import export_ppmf
    from noisewall.publication.exports.geopackage import export_geopackage
    from noisewall.publication.exports.sdmx import export_sdmx
    from noisewall.publication.exports.site import export_site
    from noisewall.publication.exports.tables import export_tables
    from noisewall.publication.verification.verify import verify
    from noisewall.releases.inference import Inference, draw, infer
    from noisewall.releases.tabulation import tabulate
    from noisewall.releases.verbs import Release, estimate, measure, release
    from noisewall.sql.server.starting import serve
    from noisewall.sql.session import Session, query
    from noisewall.starters.country.writing import generate
    from noisewall.starters.demo import demo
    from noisewall.starters.draft.drafting import init
    from noisewall.synthesis.synth import synth

__all__ = [
    "BudgetError",
    "Inference",
    "InputError",
    "NoisewallError",
    "Release",
    "Session",
    "StorageError",
    "audit",
    "compare",
    "demo",
    "draw",
    "estimate",
    "evaluate",
    "explain",
    "export_geopackage",
    "export_pl94",
    "export_ppmf",
    "export_sdmx",
    "export_site",
    "export_tables",
    "generate",
    "import_pl94",
    "infer",
    "init",
    "joint",
    "ledger",
    "local",
    "measure",
    "models",
    "plan",
    "protect",
    "query",
    "release",
    "serve",
    "streams",
    "synth",
    "tabulate",
    "verify",
]

__getattr__, __dir__ = lazy_names(__name__)
