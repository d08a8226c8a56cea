"""Differentially private tables and microdata that add up across a geography.

The names in `__all__` are the whole public interface. Five are modules with an `__all__` of their
own; no other module is part of it.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from noisewall.errors import BudgetError, InputError, NoisewallError, StorageError

if TYPE_CHECKING:
    from noisewall import audit, local, models, protect, streams
    from noisewall.accounting.totals import ledger
    from noisewall.comparison.compare import compare
    from noisewall.evaluation.evaluate import evaluate
    from noisewall.exporting.pl94 import export_pl94
    from noisewall.exporting.ppmf import export_ppmf
    from noisewall.planning.explain import explain
    from noisewall.planning.planner import plan
    from noisewall.querying.session import Session, query
    from noisewall.serving.server import serve
    from noisewall.starters.country.writing import generate
    from noisewall.starters.demo import demo
    from noisewall.starters.draft import init
    from noisewall.starters.pl94 import import_pl94
    from noisewall.synthesis.synth import synth
    from noisewall.tabulation import tabulate
    from noisewall.verbs import Release, estimate, measure, release

__all__ = [
    "BudgetError",
    "InputError",
    "NoisewallError",
    "Release",
    "Session",
    "StorageError",
    "audit",
    "compare",
    "demo",
    "estimate",
    "evaluate",
    "explain",
    "export_pl94",
    "export_ppmf",
    "generate",
    "import_pl94",
    "init",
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
]

# Loaded on first use, so that `noisewall --help` does not wait for the numerical libraries.
_HOMES = {
    "ledger": "accounting.totals",
    "plan": "planning.planner",
    "explain": "planning.explain",
    "demo": "starters.demo",
    "generate": "starters.country.writing",
    "init": "starters.draft",
    "import_pl94": "starters.pl94",
    "evaluate": "evaluation.evaluate",
    "export_pl94": "exporting.pl94",
    "export_ppmf": "exporting.ppmf",
    "tabulate": "tabulation",
    "compare": "comparison.compare",
    "query": "querying.session",
    "Session": "querying.session",
    "serve": "serving.server",
    "synth": "synthesis.synth",
}
_MODULES = ("audit", "local", "models", "protect", "streams")


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'noisewall' has no attribute {name!r}")
    if name in _MODULES:
        return import_module(f"noisewall.{name}")
    return getattr(import_module(f"noisewall.{_HOMES.get(name, 'verbs')}"), name)


def __dir__() -> list[str]:
    return __all__
