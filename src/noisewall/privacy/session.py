"""The metered session, through which a mechanism checks the limit, is charged, and draws.

The charge is a price that anyone may name. Each draw is then debited at what the kernel finds that
it costs, and is refused if the debits would pass the price.

An answer is in the journal before anyone sees it. So a run that was killed goes on under its old
charge: it gets the answers that it had, and fresh noise only for those that it had not.
"""

import hashlib
import json
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from threading import Lock
from typing import NoReturn, Self

import numpy as np

from noisewall.compute.arrays import Array, Ints
from noisewall.errors import BudgetError, InputError, KernelError, StorageError, log
from noisewall.privacy.accounts import Charge, Request
from noisewall.privacy.budget import Budget, Sensitivities
from noisewall.privacy.guarantee import Guarantee, Loss
from noisewall.privacy.journal import InUseError, Journal
from noisewall.privacy.ledger import Ledger
from noisewall.privacy.noise import NoiseSource
from noisewall.privacy.vault import Vault, new_run_id
from noisewall.spec.questions import DigestPart


class MeteredSession:
    """`name` holds the public facts by which an unfinished run is known again. A release gives
    the `run` that its folder names instead."""

    def __init__(self, request: Request, price: Guarantee, name: object, run: str = "") -> None:
        self.request, self._price, self._run = request, price, run
        self.drawn = replace(price, losses=dict.fromkeys(price.losses, Loss()))
        known_by = [request.account.casefold(), request.analyst, price.unit, name]
        self._name = run or hashlib.sha256(json.dumps(known_by, default=str).encode()).hexdigest()
        self._ledger, self._process = Ledger.at(request.ledger), os.getpid()
        self._source: NoiseSource | None = None
        self._journal: Journal | None = None
        self._labels, self._lock = set[str](), Lock()
        self._earlier = self._ledger.resumable(self._name) if request.seed is None else []
        self.unit, self.is_charged, self.resumes = price.unit, False, bool(self._earlier)
        self.resumes_old_format = any(not own.guarantee.unit.is_recorded for own in self._earlier)
        if request.seed is None and not self.resumes:
            self._ledger.check(request, price)

    @property
    def earlier_labels(self) -> list[str]:
        return [*self._journal.entries] if self._journal else []

    def charge(self, purpose: str, records: Iterable[DigestPart] = ()) -> None:
        """Pay, unless an unfinished run on the same `records` has paid already."""
        if self.is_charged:
            raise KernelError("a session is charged once")
        if self.request.seed is not None:
            self._source, self.is_charged = NoiseSource.from_seed(self.request.seed), True
            return
        vault = Vault(self._ledger)
        digest, is_release = vault.digest(records), bool(self._run)
        if self.resumes and self._resumed(vault, digest):
            log.info("Resuming an unfinished run under its charge.")
        elif self.resumes and is_release:
            raise InputError(
                "the records, the geography or the spec have changed since the release was begun, "
                "and the same noise on other records would reveal the change.\n"
                "Undo the change, or choose a new folder, which makes a new charge."
            )
        else:
            self._run = self._run or new_run_id()
            self._journal = Journal(vault.folder / f"{self._run}.journal", new=True)
            if is_release:
                vault.create_secret(self._run)
            charge = Charge(self._run, self._price, purpose, digest)
            try:
                self._ledger.charge(self.request, charge, self._name)
            except BudgetError:
                self.close()
                vault.erase(self._run)
                raise
        self.is_charged = True
        if not is_release:
            self._source = NoiseSource.fresh()
        elif self._journal and (secret := vault.secret(self._run)):
            self._source = NoiseSource(secret)

    def source_for(self, label: str) -> NoiseSource:
        """Return the noise for a new label. A caller other than `answer` must have debited it."""
        if self._source is None or os.getpid() != self._process:
            raise KernelError("noise is drawn only after the charge, and only in its process")
        if label in self._labels:
            raise KernelError(f'the label "{label}" has been used')
        self._labels.add(label)
        return self._source

    def answer(self, label: str, cost: Guarantee, draw: Callable[[NoiseSource], Array]) -> Array:
        """Debit `cost`, and return what `draw` makes of the noise under this label."""
        with self._lock:
            source = self.source_for(label)
            if self._journal and label in self._journal.entries:
                return self._journal.entries[label][1]
            if not (drawn := self.drawn + cost) <= self._price:
                raise KernelError(f'the draw "{label}" would overdraw the charge')
            before, self.drawn = self.drawn, drawn
            answer = draw(source)
            try:
                if self._journal:
                    self._journal.add(label, cost, answer)
            except StorageError:  # Nobody has seen the answer, so it may be asked for again.
                self.drawn, self._labels = before, self._labels - {label}
                raise
            return answer

    def noisy(self, label: str, exact: Ints, change: Sensitivities, budget: Budget) -> Ints:
        """Return whole numbers with noise, given the most that one unit can `change` them."""
        noise = budget.noise_for(change[budget.neighbors])
        cost = Guarantee.of_noise(self.unit, noise, change)
        return self.answer(label, cost, lambda source: source.noisy(exact, noise, label))

    def choose(
        self, label: str, scores: Iterable[Ints], change: Sensitivities, budget: Budget
    ) -> Ints:
        """Return the place of a high score in each list, by the exponential mechanism. `change`
        bounds the vector of the most that one unit can move any score of each list."""
        rate = budget.rate_for(change[budget.neighbors])

        def draw(source: NoiseSource) -> Ints:
            chosen = (source.choose(one, rate, f"{label}/{n}") for n, one in enumerate(scores))
            return np.fromiter(chosen, np.int64)

        return self.answer(label, Guarantee.of_choice(self.unit, budget, change), draw)

    def lend(self, question: bytes, cost: Guarantee) -> NoiseSource:
        """Debit all of a release, and return its noise, which is the same on every attempt.
        That is safe only because every attempt must ask the same `question` of the same records."""
        asked = np.frombuffer(question, np.uint8)
        if self._source is None:
            raise InputError(
                "the secret of the release is gone from beside the ledger, so its noise cannot be "
                "drawn again.\nChoose a new folder, which makes a new charge."
            )
        if not np.array_equal(self.answer("release", cost, lambda _: asked), asked):
            raise KernelError("a resumed release must measure what it began to")
        self.sync()
        return self._source

    def note(self, label: str | None) -> None:
        """Put a label in the journal, or take the last one out again."""
        if self._journal and label:
            self._journal.add(label, Guarantee.nothing(self.unit, "add-remove"), np.zeros(0))
        elif self._journal:
            self._journal.take_back()

    def sync(self) -> None:
        """Make the journal survive a power cut. It must, before any answer leaves the process."""
        if self._journal:
            self._journal.sync()

    def close(self, delivered: bool = False, settle: bool = True) -> None:
        """End the session. Until its result is `delivered`, the run can be resumed."""
        self._source, journal, self._journal = None, self._journal, None
        try:
            if delivered and journal:
                Vault(self._ledger).erase_secret(self._run)
                self._ledger.finish(self._run, self.drawn if settle else None)
                Vault(self._ledger).erase(self._run)
        finally:
            if journal:
                journal.release()

    def _resumed(self, vault: Vault, digest: str) -> bool:
        """Without its journal, a run could draw again for free. Old releases have none yet."""
        for charge in (own for own in self._earlier if own.digest == digest):
            path = vault.folder / f"{charge.run}.journal"
            if not charge.measured and (path.exists() or self.resumes_old_format):
                with suppress(InUseError):
                    journal = Journal(path, new=self.resumes_old_format and not path.exists())
                    if self._ledger.find_charge(charge.run) == charge:  # it has not just finished
                        self._journal, self._run = journal, charge.run
                        self._price = replace(self._price, losses=charge.guarantee.losses)
                        self.drawn = sum((cost for cost, _ in journal.entries.values()), self.drawn)
            if self._run == charge.run:
                return True
        return False

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        raise KernelError("a copy of a session would spend its charge again")


class MeteredMechanism:
    """Leaving its `with` block before `finish` keeps the run, to be resumed."""

    _session: MeteredSession
    _settles = True  # whether what was not drawn goes back to the account

    @property
    def resumes(self) -> bool:
        return self._session.resumes

    def guarantee(self) -> Guarantee:
        """Return what has been drawn. Call it before any answer leaves the process."""
        self._session.sync()
        return self._session.drawn

    def finish(self) -> None:
        """Say that the result is delivered."""
        self._session.close(delivered=True, settle=self._settles)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._session.close()
