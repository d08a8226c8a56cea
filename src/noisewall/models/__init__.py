"""Private models and adaptive questions. Each one charges the ledger before it draws noise.

The names in `__all__` are the whole public interface; the modules are not part of it.
"""

from typing import TYPE_CHECKING

from noisewall.lazy import lazy_names
from noisewall.models.opacus import OpacusTraining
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
    "OpacusTraining",
    "ReusableHoldout",
    "SGDClassifier",
    "SGDRegressor",
    "SparseVector",
]

__getattr__, __dir__ = lazy_names(__name__, ("sklearn", "models"))
