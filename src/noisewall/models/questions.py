"""Many questions for one charge, each chosen after the answers to the earlier ones."""

import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from fractions import Fraction
from typing import Any, NoReturn

import numpy as np

from noisewall.errors import ArgumentError, NoisewallError, before_the_charge
from noisewall.models.arguments import number, whole
from noisewall.models.terms import TrainingTerms, access_under
from noisewall.privacy.mechanisms.sparse_vector import ONE, AboveThreshold, Statistic

_COUNT, _ANSWERS = Fraction(5, 100), Fraction(25, 100)


class _Questions:
    """It lives once: a copy would have a cutoff of its own, and draw the same noise again."""

    def __init__(
        self, data: Any, cutoff: int, ids: Any, terms: dict[str, Any], share: Fraction
    ) -> None:
        with before_the_charge():
            self._cutoff = whole("cutoff", cutoff, 1, 1_000_000)
            access, name = access_under(TrainingTerms(**terms)), type(self).__name__
            access.check_size(access.budget, parts=self._cutoff)
            self._kernel = AboveThreshold(access.spec, access.request, self._cutoff, share)
            if not getattr(data, "shape", None):
                raise ArgumentError(
                    f"data is a {type(data).__name__}.\nPass one data frame or array of the rows."
                )
            self._kernel.charge(data, ids, name)
        self._budget, self._process, self._lock = access.budget, os.getpid(), threading.RLock()
        self.privacy_ = access.statement(self._kernel.price)
        # Only a kill leaves the run unfinished, for the next one with these terms to go on with.
        self._finish = weakref.finalize(self, _finish, self._kernel, self._process)

    @property
    def left(self) -> int:
        """How many more times the threshold may be passed."""
        return self._kernel.left

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        raise ArgumentError(
            f"a {type(self).__name__} cannot be copied, pickled or used in another process: that "
            "would spend its budget twice.\nAsk all questions of the one that you made."
        )

    @contextmanager
    def _turn(self) -> Iterator[None]:
        if os.getpid() != self._process:
            self.__reduce_ex__(None)
        with self._lock:
            yield
            if not self.left:
                self._finish()


def _finish(kernel: AboveThreshold, process: int) -> None:
    with suppress(NoisewallError):  # it then stays unfinished, and is paid for all the same
        if os.getpid() == process:
            kernel.finish()


class SparseVector(_Questions):
    """Tells whether sums over the rows reach a threshold, until `cutoff` of them have.

    The budget is charged once, to `account` or to that of `spec`. See docs/models.md.
    """

    def __init__(self, data: Any, *, cutoff: int = 1, ids: Any = None, **terms: Any) -> None:
        super().__init__(data, cutoff, ids, terms, Fraction(1))

    def above(self, statistic: Statistic, threshold: float) -> bool:
        """`statistic(data)` gives each row a number from 0 to 1, from that row alone."""
        steps = round(number("threshold", threshold, -1e12, 1e12) * ONE)
        with self._turn():
            return self._kernel.exceeds(statistic, steps)


class ReusableHoldout(_Questions):
    """Checks estimates against held-out rows, until `cutoff` of them have been wrong.

    This is Thresholdout (Dwork et al., "Guilt-Free Data Reuse", 2017). The budget is charged once,
    to `account` or to that of `spec`. See docs/models.md.
    """

    def __init__(
        self, data: Any, *, tolerance: float, cutoff: int = 10, ids: Any = None, **terms: Any
    ) -> None:
        with before_the_charge():
            self._tolerance = number("tolerance", tolerance, 0, 1)
        super().__init__(data, cutoff, ids, terms, 1 - _COUNT - _ANSWERS)
        with ExitStack() as on_failure:  # The run stays unfinished, for the next attempt.
            on_failure.enter_context(self._kernel)
            on_failure.callback(self._finish.detach)
            rows = self._kernel.noisy_sum("rows", self._budget.share(_COUNT), of_rows=True)
            on_failure.pop_all()
        self._rows = max(rows, ONE)

    def mean(self, statistic: Statistic, estimate: float) -> float:
        """`estimate` itself, if the statistic's mean is within the tolerance of it. Otherwise that
        mean, with noise. `statistic(data)` gives each row a number from 0 to 1, from it alone."""
        estimate = number("estimate", estimate, 0, 1)
        with self._turn():
            tolerance = round(self._tolerance * self._rows)
            if not self._kernel.exceeds(statistic, tolerance, origin=round(estimate * ONE)):
                return estimate
            # Fresh noise: the draw that passed the threshold must not be shown.
            budget = self._budget.share(_ANSWERS / self._cutoff)
            noisy = self._kernel.noisy_sum(f"answer {self.left}", budget)
            return float(np.clip(estimate + noisy / self._rows, 0, 1))
