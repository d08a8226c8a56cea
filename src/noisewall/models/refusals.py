"""Getting the ledger's refusal past scikit-learn, which would turn it into a score of NaN.

Cross-validation and searches wrap each fit in `except Exception`, and have no hook for an error
that must stop them. There alone, a refusal is raised as a subclass that has `Exception` left out of
its bases, as `KeyboardInterrupt` has. `except BudgetError` still catches it.
"""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager

from noisewall.errors import BudgetError, StorageError

_COSTLY = "Each fold of each candidate pays, and those that were fitted before this one stay paid."


class _NoException(type):
    def mro(cls) -> list[type]:
        return [base for base in super().mro() if base is not Exception]


class SearchBudgetError(BudgetError, metaclass=_NoException):
    """The ledger refuses a fit of a cross-validation or a search."""


class SearchStorageError(StorageError, metaclass=_NoException):
    """The ledger cannot be written in a fit of a cross-validation or a search."""


@contextmanager
def stopping_any_search() -> Iterator[None]:
    try:
        yield
    except (BudgetError, StorageError) as error:
        if not _would_become_a_score():
            raise
        kind = SearchBudgetError if isinstance(error, BudgetError) else SearchStorageError
        raise kind(f"{error}\n{_COSTLY}") from None


def _would_become_a_score() -> bool:
    """Return whether a caller in scikit-learn has an `error_score` to put in an error's place."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        is_theirs = frame.f_globals.get("__name__", "").startswith("sklearn.")
        if is_theirs and frame.f_locals.get("error_score", "raise") != "raise":
            return True
    return False
