"""Collect answers that were randomised before anyone else saw them.

`Survey` is all that a respondent's device needs, and it loads only NumPy and `cryptography`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from noisewall.privacy.local.survey import Survey

if TYPE_CHECKING:
    from noisewall.local.aggregating import Estimates, aggregate, shuffled_epsilon
    from noisewall.privacy.local.answers import randomize

__all__ = ["Estimates", "Survey", "aggregate", "randomize", "shuffled_epsilon"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'noisewall.local' has no attribute {name!r}")
    home = "privacy.local.answers" if name == "randomize" else "local.aggregating"
    return getattr(import_module(f"noisewall.{home}"), name)
