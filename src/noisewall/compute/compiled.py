"""The one way in which inner loops are compiled."""

import pickle
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

_Function = TypeVar("_Function", bound=Callable[..., Any])

# The last two come from the cache of an earlier version, whose types have since been renamed.
_UNREADABLE = (OSError, EOFError, pickle.UnpicklingError, AttributeError, ImportError)


class _OptionalCache(FunctionCache):  # type: ignore[misc]
    """Kernels compile after the charge too, so a full disk or a cut file may cost only time."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would first import all that it needs to compile, SciPy too. Loading needs only this.
        rtsys.initialize(context)
        try:
            return self._load_overload(signature, context)
        except _UNREADABLE:
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(*_UNREADABLE):
            super().save_overload(signature, compiled)


def kernel(function: _Function) -> _Function:
    """Compile on first use, keep the result on disk, and run without the interpreter lock.

    Numba's cache notices edits to a kernel's own file only, so a kernel calls no kernel of
    another file.
    """
    return _compiled(function)


def inner_kernel(function: _Function) -> _Function:
    """Compile a kernel that makes and returns no array, to be inlined in the kernels that call it.

    It counts no references to its arrays, which in a short loop takes longer than the work. It
    calls only other inner kernels.
    """
    return _compiled(function, _nrt=False, forceinline=True)


def _compiled(function: _Function, **options: bool) -> _Function:
    options |= {"nogil": True, "no_cfunc_wrapper": True}
    compiled = numba.njit(error_model="numpy", **options)(function)
    with suppress(RuntimeError):  # no writable place for the cache
        compiled._cache = _OptionalCache(function)  # noqa: SLF001
    return cast(_Function, compiled)
