"""Measure what a publication leaks. Whatever these functions give is confidential.

The names in `__all__` are the whole public interface; the modules are not part of it.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from noisewall.audit.epsilon import EpsilonBound, epsilon_lower_bound
    from noisewall.audit.hashes import reverse_hashes
    from noisewall.audit.linkage import link
    from noisewall.audit.membership import check_epsilon
    from noisewall.audit.reconstruction import reconstruct
    from noisewall.audit.statements import solve_statements
    from noisewall.audit.sums import solve_sums
    from noisewall.audit.uniques import count_uniques
    from noisewall.protect.microdata.anonymity import anonymity

__all__ = [
    "EpsilonBound",
    "anonymity",
    "check_epsilon",
    "count_uniques",
    "epsilon_lower_bound",
    "link",
    "reconstruct",
    "reverse_hashes",
    "solve_statements",
    "solve_sums",
]

# Loaded on first use, so that no audit waits for the libraries of another.
_MODULE_OF = {
    "EpsilonBound": "audit.epsilon",
    "anonymity": "protect.microdata.anonymity",
    "check_epsilon": "audit.membership",
    "count_uniques": "audit.uniques",
    "epsilon_lower_bound": "audit.epsilon",
    "link": "audit.linkage",
    "reconstruct": "audit.reconstruction",
    "reverse_hashes": "audit.hashes",
    "solve_statements": "audit.statements",
    "solve_sums": "audit.sums",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'noisewall.audit' has no attribute {name!r}")
    return getattr(import_module(f"noisewall.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
