"""Private models and adaptive questions. Each one charges the ledger before it draws noise.

The names in `__all__` are the whole public interface; the modules are not part of it.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from noisewall.errors import InputError
from noisewall.models.questions import ReusableHoldout, SparseVector

if TYPE_CHECKING:
    from noisewall.models.linear import LinearRegression
    from noisewall.models.logistic import LogisticRegression
    from noisewall.models.pca import PCA
    from noisewall.models.sgd import SGDClassifier, SGDRegressor

__all__ = [
    "PCA",
    "LinearRegression",
    "LogisticRegression",
    "ReusableHoldout",
    "SGDClassifier",
    "SGDRegressor",
    "SparseVector",
]

# Loaded on first use, since they need scikit-learn.
_MODULE_OF = {
    "LinearRegression": "linear",
    "LogisticRegression": "logistic",
    "PCA": "pca",
    "SGDClassifier": "sgd",
    "SGDRegressor": "sgd",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'noisewall.models' has no attribute {name!r}")
    if find_spec("sklearn") is None:
        raise InputError(
            f"{name} needs the package scikit-learn.\n"
            'Install it with: pip install "noisewall[models]"'
        )
    return getattr(import_module(f"noisewall.models.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
