"""The one way in which inner loops are compiled."""

import pickle
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

_Function = TypeVar("_Function", bound=Callable[..., Any])


class _OptionalCache(FunctionCache):  # type: ignore[misc]
    """Kernels compile after the charge too, so a full disk or a cut file may cost only time."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would first import all that it needs to compile, SciPy too. Loading needs only this.
        rtsys.initialize(context)
        try:
            return self._load_overload(signature, context)
        except (OSError, EOFError, pickle.UnpicklingError):
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            super().save_overload(signature, compiled)


def kernel(function: _Function) -> _Function:
    """Compile on first use, keep the result on disk, and run without the interpreter lock.

    Numba's cache notices edits to a kernel's own file only, so a kernel calls no kernel of
    another file.
    """
    compiled = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function)
    with suppress(RuntimeError):  # no writable place for the cache
        compiled._cache = _OptionalCache(function)  # noqa: SLF001
    return cast(_Function, compiled)
