"""Many questions for one charge, each chosen after the answers to the earlier ones."""

import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from fractions import Fraction
from typing import Any, NoReturn

import numpy as np

from noisewall.accounting.words import budget_text
from noisewall.errors import ArgumentError, NoisewallError, before_the_charge
from noisewall.io.display import Displayed, View, privacy_warnings
from noisewall.models.terms import TrainingTerms, access_under
from noisewall.privacy.mechanisms.sparse_vector import ONE, AboveThreshold, Statistic
from noisewall.spec.options import number_within, whole_within

_COUNT, _ANSWERS = Fraction(5, 100), Fraction(25, 100)


class _Questions(Displayed):
    """The one charge and its answers. It cannot be copied, since a copy would reuse its noise."""

    def __init__(
        self, data: Any, cutoff: int, ids: Any, terms: dict[str, Any], share: Fraction
    ) -> None:
        with before_the_charge():
            self._cutoff = whole_within("cutoff", cutoff, 1, 1_000_000)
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
        """Return how many more times the threshold may be passed."""
        return self._kernel.left

    def _view(self) -> View:
        title = f"{type(self).__name__} at {budget_text(self.privacy_)}"
        facts = {"left": self.left, "cutoff": self._cutoff}
        return View(title, privacy_warnings(self.privacy_), facts=facts)

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        raise ArgumentError(
            f"a {type(self).__name__} cannot be copied, pickled or used in another process: that "
            "would spend its budget twice.\nAsk all questions of the one that you made."
        )

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Answer one question at a time, in the process that paid."""
        if os.getpid() != self._process:
            self.__reduce_ex__(None)
        with self._lock:
            yield
            if not self.left:
                self._finish()


def _finish(kernel: AboveThreshold, process: int) -> None:
    with suppress(NoisewallError):  # The run then stays unfinished, but it is paid for.
        if os.getpid() == process:
            kernel.finish()


class SparseVector(_Questions):
    """Tell privately whether sums over the rows reach a threshold, until `cutoff` of them have.

    This is the sparse vector technique, in the standard form of Lyu, Su and Li (2017). The budget
    is charged once, when the object is made. It cannot be copied, pickled or used after a fork.

    Args:
        data: An array or a data frame, with a row for each record.
        cutoff: How many answers may be yes. Any number of them may be no.
        ids: The key of each row's person, if the spec has `[data] id`.
        **terms: The budget and who pays, as for the estimators: `epsilon`, `delta`, `rho`,
            `neighbors`, `account`, `spec`, `ledger`, `analyst` and `seed`.

    Attributes:
        privacy_: The guarantee of all answers together, and the account that paid for it.

    Raises:
        InputError: An argument is wrong. No budget is spent.
        BudgetError: The ledger refuses the charge.

    Example:
        >>> import numpy as np
        >>> from noisewall.models import SparseVector
        >>> ages = np.repeat([30, 60, 90], [5000, 3000, 10])
        >>> old = SparseVector(ages, account="staff", epsilon=1)
        >>> [old.above(lambda rows: rows >= age, 1000) for age in (90, 60)]
        [False, True]
    """

    def __init__(self, data: Any, *, cutoff: int = 1, ids: Any = None, **terms: Any) -> None:
        super().__init__(data, cutoff, ids, terms, Fraction(1))

    def above(self, statistic: Statistic, threshold: float) -> bool:
        """Tell whether the sum of a statistic reaches a threshold, up to noise.

        Args:
            statistic: A function from the data to a number from 0 to 1 for each row. Each number
                must depend on its own row alone, which noisewall cannot check.
            threshold: The sum to compare with.

        Returns:
            Whether the noisy sum reaches the noisy threshold.

        Raises:
            InputError: The statistic or the threshold is wrong.
            BudgetError: The answer has been yes `cutoff` times already.
        """
        steps = round(number_within("threshold", threshold, -1e12, 1e12) * ONE)
        with self._turn():
            return self._kernel.exceeds(statistic, steps)


class ReusableHoldout(_Questions):
    """Check estimates privately against held-out rows, until `cutoff` of them have been wrong.

    This is Thresholdout (Dwork et al., "Guilt-Free Data Reuse", 2017). The budget is charged once,
    when the object is made. It cannot be copied, pickled or used after a fork.

    Args:
        data: An array or a data frame of the held-out rows.
        tolerance: How far an estimate may be from the held-out mean, from 0 to 1.
        cutoff: How many estimates may be corrected.
        ids: The key of each row's person, if the spec has `[data] id`.
        **terms: The budget and who pays, as for the estimators: `epsilon`, `delta`, `rho`,
            `neighbors`, `account`, `spec`, `ledger`, `analyst` and `seed`.

    Attributes:
        privacy_: The guarantee of all answers together, and the account that paid for it.

    Raises:
        InputError: An argument is wrong. No budget is spent.
        BudgetError: The ledger refuses the charge.

    Example:
        >>> import numpy as np
        >>> from noisewall.models import ReusableHoldout
        >>> ages = np.repeat([30, 60], [6000, 4000])
        >>> holdout = ReusableHoldout(ages, tolerance=0.05, account="staff", rho=1)
        >>> holdout.mean(lambda rows: rows > 50, estimate=0.41)
        0.41
        >>> round(holdout.mean(lambda rows: rows > 50, estimate=0.9), 1), holdout.left
        (0.4, 9)
    """

    def __init__(
        self, data: Any, *, tolerance: float, cutoff: int = 10, ids: Any = None, **terms: Any
    ) -> None:
        with before_the_charge():
            self._tolerance = number_within("tolerance", tolerance, 0, 1)
        super().__init__(data, cutoff, ids, terms, 1 - _COUNT - _ANSWERS)
        with ExitStack() as on_failure:  # The run stays unfinished, for the next attempt.
            on_failure.enter_context(self._kernel)
            on_failure.callback(self._finish.detach)
            rows = self._kernel.noisy_sum("rows", self._budget.share(_COUNT), of_rows=True)
            on_failure.pop_all()
        self._rows = max(rows, ONE)

    def mean(self, statistic: Statistic, estimate: float) -> float:
        """Confirm or correct an estimate of the mean of a statistic.

        Args:
            statistic: A function from the data to a number from 0 to 1 for each row. Each number
                must depend on its own row alone, which noisewall cannot check.
            estimate: The mean that was found elsewhere, such as on the training rows.

        Returns:
            `estimate` itself if the held-out mean is within the tolerance of it, up to noise.
            Otherwise the result is that mean, with noise.

        Raises:
            InputError: The statistic or the estimate is wrong.
            BudgetError: `cutoff` estimates have been corrected already.
        """
        estimate = number_within("estimate", estimate, 0, 1)
        with self._turn():
            tolerance = round(self._tolerance * self._rows)
            if not self._kernel.exceeds(statistic, tolerance, origin=round(estimate * ONE)):
                return estimate
            # Fresh noise: the draw that passed the threshold must not be shown.
            budget = self._budget.share(_ANSWERS / self._cutoff)
            noisy = self._kernel.noisy_sum(f"answer {self.left}", budget)
            return float(np.clip(estimate + noisy / self._rows, 0, 1))
