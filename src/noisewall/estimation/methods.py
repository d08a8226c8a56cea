"""The estimators, by name."""

from noisewall.errors import InputError, suggestion
from noisewall.estimation.shrinkage import estimate_shrinkage
from noisewall.estimation.topdown import estimate_bottomup, estimate_topdown
from noisewall.measurements.plan import BLOCK_BY_BLOCK

DEFAULT_METHOD = "shrinkage"
METHODS = {
    DEFAULT_METHOD: estimate_shrinkage,
    "topdown": estimate_topdown,
    BLOCK_BY_BLOCK: estimate_bottomup,
}


def check_method(method: str | None, place: str) -> None:
    if method is not None and method not in METHODS:
        raise InputError(f'{place}: there is no method "{method}".\n{suggestion(method, METHODS)}')
