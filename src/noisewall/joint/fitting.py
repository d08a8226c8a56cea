"""A model that all holders fit in step, on masked sums of their own rows."""

import hashlib
import time
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from noisewall.compute.arrays import Ints
from noisewall.errors import ArgumentError, InputError, before_the_charge, listing
from noisewall.joint.folder import JointFolder, alone
from noisewall.joint.holding import header_of
from noisewall.joint.messages import Header, added, check_cancelled, new_message, read_message
from noisewall.privacy.mechanisms.joint import JointVectors
from noisewall.spec.options import number_within

_Model = TypeVar("_Model")

_OF_THE_FOLDER = ("rho", "epsilon", "delta", "neighbors", "account", "spec", "seed")
_LONGEST_PAUSE = 1.0  # seconds between two looks at the folder


def fit(
    folder: str | Path,
    holder: str,
    model: _Model,
    X: Any,  # noqa: N803
    y: Any,
    *,
    ids: Any = None,
    sample_weight: Any = None,
    expect: str | None = None,
    ledger: str | Path | None = None,
    timeout: float = 600,
) -> _Model:
    """Fit one model to the rows of all holders. Each calls this at the same time, with its own.

    Nobody is charged until all are ready with the same model. After an interruption, the same call
    goes on where it was, at no charge. A folder serves one fit.

    Args:
        folder: The folder that `start` wrote, once every holder has joined. Its spec names the
            account and the budget.
        holder: This holder's name.
        model: A `LinearRegression` or a `LogisticRegression`, without a budget or an account.
        X, y, ids, sample_weight: This holder's rows, as for the model's own `fit`.
        expect: The fingerprint that the holders have compared by another channel.
        ledger: The ledger with which it joined.
        timeout: How many seconds to wait for the others, at each step.

    Returns:
        The model, fitted. It is the same at every holder, and may be published.

    Raises:
        InputError: An argument or the data is wrong, the models differ, or a holder is missing.
        BudgetError: The ledger refuses the charge.
    """
    from noisewall.models import LinearRegression, LogisticRegression

    with before_the_charge():
        if not isinstance(model, LinearRegression | LogisticRegression):
            raise ArgumentError(
                "holders cannot share this model.\nGive a LinearRegression or a LogisticRegression."
            )
        if given := [name for name in _OF_THE_FOLDER if getattr(model, name) is not None]:
            raise ArgumentError(
                f"the folder's spec says who pays, and how much.\nLeave out {listing(given)}."
            )
        joint, ledger = JointFolder.at(folder), ledger or model.ledger
        own = joint.holder(holder, ledger)
        keys = joint.own_keys(holder, own, expect)
        joint.check_unsent(own, joint.round_message(1, holder))
        if any(joint.message(name).exists() for name in joint.holders):
            raise ArgumentError(f"{joint.path} has served a release.\nStart a new joint run.")
        rounds = _Rounds(
            joint,
            holder,
            model,
            sample_weight is not None,
            number_within("timeout", timeout, 0, 1e9),
        )
    kernel = partial(
        JointVectors, holder=own, keys=keys, colluders=joint.colluders, exchange=rounds.exchange
    )
    before = model.ledger
    try:
        model.set_params(spec=joint.terms, ledger=ledger)
        with alone(own, ledger):
            model._fit(kernel, X, y, ids, sample_weight)
    finally:
        model.set_params(spec=None, ledger=before)
    model.privacy_["joint"] = joint.sharing._asdict()
    return model


class _Rounds:
    """The sums of one fit, each of which waits for a file from every holder."""

    def __init__(
        self, joint: JointFolder, holder: str, model: Any, is_weighted: bool, timeout: float
    ) -> None:
        self._joint, self._holder, self._model, self._timeout = joint, holder, model, timeout
        self._header, self._is_weighted, self._number = header_of(joint, holder), is_weighted, 0

    def exchange(self, label: str, terms: str, own: Ints) -> Ints:
        header = self._header | {"model": self._model_digest(), "sum": f"{label} {terms}"}
        joint = self._joint
        paths = {name: joint.round_message(self._number, name) for name in joint.holders}
        with new_message(paths[self._holder], header) as write:
            write(own)
        try:
            return self._sum(paths, header, len(own))
        except BaseException:
            if not self._number:  # A holder who leaves is no longer ready.
                time.sleep(2 * _LONGEST_PAUSE)  # The others must first see what is wrong.
                paths[self._holder].unlink(missing_ok=True)
            raise

    def _sum(self, paths: dict[str, Path], header: Header, size: int) -> Ints:
        self._wait(paths)
        advice = "Have every holder fit again, with the same model. Whoever has paid pays no more."
        parts = [
            read_message(path, header | {"holder": name}, size, advice)
            for name, path in paths.items()
        ]
        if not self._number:
            check_cancelled(parts)
        self._number += 1
        return added(parts)

    def _model_digest(self) -> str:
        model = self._model
        columns = model.n_features_in_, [*getattr(model, "feature_names_in_", ())]
        shape = type(model).__name__, model._settings("analyst"), columns, self._is_weighted
        return hashlib.sha256(repr(shape).encode()).hexdigest()

    def _wait(self, paths: dict[str, Path]) -> None:
        start = time.monotonic()
        while missing := [name for name, path in paths.items() if not path.exists()]:
            if (waited := time.monotonic() - start) >= self._timeout:
                raise InputError(
                    f"no message came within {self._timeout:g} seconds from: {listing(missing)}.\n"
                    "Fit again while they do. It goes on where it was, with no second charge."
                )
            time.sleep(min(0.01 + waited / 10, _LONGEST_PAUSE))
