"""Noise for a mechanism that ends in one go: charged first, and never drawn a second time."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from noisewall.errors import NoisewallError
from noisewall.privacy.accounts import Request
from noisewall.privacy.ledger import Ledger
from noisewall.privacy.noise import NoiseSource
from noisewall.privacy.vault import new_run_id


@contextmanager
def before_the_charge() -> Iterator[None]:
    try:
        yield
    except NoisewallError as error:
        raise type(error)(f"{error} No budget was spent.") from error.__cause__


@dataclass(frozen=True)
class Spending:
    """Call `check` before reading records, and `noise` once they are known to be valid.

    The secret is never stored, so an interrupted mechanism loses its charge and reveals nothing.
    """

    ledger: Ledger
    request: Request
    seed: int | None = None  # repeatable, uncharged and not private

    def check(self) -> None:
        if self.seed is None:
            self.ledger.check(self.request)

    def noise(self, purpose: str) -> NoiseSource:
        if self.seed is not None:
            return NoiseSource.from_seed(self.seed)
        self.ledger.charge(self.request, new_run_id(), "", purpose, measured=True)
        return NoiseSource.fresh()
