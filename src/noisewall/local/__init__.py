"""Collect answers that were randomised before anyone else saw them.

`Survey` is all that a respondent's device needs, and it loads only NumPy and `cryptography`.
"""

from typing import TYPE_CHECKING

from noisewall.lazy import lazy_names
from noisewall.privacy.local.survey import Survey

if TYPE_CHECKING:
    from noisewall.local.aggregating import Estimates, aggregate, shuffled_epsilon
    from noisewall.privacy.local.answers import randomize

__all__ = ["Estimates", "Survey", "aggregate", "randomize", "shuffled_epsilon"]

__getattr__, __dir__ = lazy_names(__name__)
