"""The shared folder of a joint run: the agreement, and the holders' public keys."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from noisewall.errors import InputError, check_among, listing, quoted
from noisewall.io.specs import load_spec
from noisewall.io.storage import stored_json, write_json, writing_to
from noisewall.privacy.ledger import Ledger
from noisewall.privacy.masks import Holder
from noisewall.privacy.shares import MAX_HOLDERS, Sharing
from noisewall.releases.measurements.folder import check_ledger_outside
from noisewall.releases.measurements.store import FOLDER, Measurements
from noisewall.releases.measurements.values import read_stored
from noisewall.spec.loading import LoadedSpec
from noisewall.spec.model import Spec

FORMAT_VERSION = 1
AGREEMENT, PLAN = "agreement.json", "plan"


@dataclass(frozen=True)
class JointFolder:
    """An agreement that has been read and checked.

    Attributes:
        terms: The sections of the spec that say how records are read and who pays.
        digest: Of the agreement and the plan. It differs for any other spec or run.
    """

    path: Path
    holders: list[str]
    colluders: int
    terms: dict[str, Any]
    digest: str

    @classmethod
    def at(cls, folder: str | Path) -> "JointFolder":
        path = Path(folder)
        if not (path / AGREEMENT).is_file():
            raise InputError(
                f"{path} holds no joint run.\nName a folder that `noisewall joint start` wrote."
            )
        with stored_json(path / AGREEMENT, FORMAT_VERSION, "Copy it again.") as stored:
            files = [AGREEMENT, *[f"{PLAN}/{FOLDER}/pending.json"] * stored["has_tables"]]
            digest = hashlib.sha256(b"".join(read_stored(path / name) for name in files))
            check_holders(stored["holders"], stored["colluders"])
            return cls(
                path, stored["holders"], stored["colluders"], stored["terms"], digest.hexdigest()
            )

    @property
    def sharing(self) -> Sharing:
        return Sharing(len(self.holders), self.colluders)

    @cached_property
    def plan(self) -> Measurements | None:
        return Measurements.find(self.path / PLAN)

    def planned(self) -> Measurements:
        if self.plan is None:
            raise InputError(
                f"the spec of {self.path} has no tables, so it serves a model alone.\n"
                "Fit one with noisewall.joint.fit, or start anew from a spec with [tables]."
            )
        return self.plan

    def loaded(self, ledger: str | Path | None) -> LoadedSpec:
        """Return the terms as a spec, to be paid from a holder's own ledger."""
        loaded = load_spec(self.terms, needs_tables=False).paid_by(ledger)
        if self.plan and _promise(loaded.spec) != _promise(self.plan.facts.spec):
            raise InputError(
                f"the plan in {self.path} does not fit its agreement.\nStart a new joint run."
            )
        return loaded

    def holder(self, name: str, ledger: str | Path | None) -> Holder:
        check_among(name, self.holders, f"{self.path} has no holder {quoted(name)}")
        check_ledger_outside(Ledger.at(ledger).path, self.path, "joint")
        return Holder(Ledger.at(ledger), self.digest, name)

    def check_unsent(self, holder: Holder, sent: Path) -> None:
        """A ledger that has forgotten its charge would put the same masks on other values."""
        if sent.exists() and not holder.has_paid:
            raise InputError(
                f"{sent} exists, but this ledger has no charge for it. A copy of a ledger must not "
                "send again.\nName the ledger that paid with --ledger, or start a new joint run."
            )

    def key(self, name: str) -> bytes | None:
        """Return a holder's public key, if it has joined."""
        if not (path := self._key_file(name)).exists():
            return None
        advice = f"Remove it, and have {name} run `noisewall joint join` again."
        with stored_json(path, FORMAT_VERSION, advice) as stored:
            if (stored["agreement"], stored["holder"]) != (self.digest, name):
                raise InputError(f"{path} is of another holder, spec or run.\n{advice}")
            if fingerprint(key := bytes.fromhex(stored["key"])) != stored["fingerprint"]:
                raise ValueError("the key is damaged")
            return key

    def keys(self) -> list[bytes]:
        """Return everyone's public keys, in the order of the agreement."""
        found = {name: self.key(name) for name in self.holders}
        if missing := [name for name, key in found.items() if key is None]:
            raise InputError(
                f"{self.path} has no key yet from: {listing(missing)}.\n"
                "Wait until every holder has run `noisewall joint join`."
            )
        if len({*found.values()}) < len(found):
            raise InputError(f"two holders of {self.path} have one key.\nStart a new joint run.")
        return [key for key in found.values() if key]

    def own_keys(self, name: str, holder: Holder, expect: str | None) -> list[bytes]:
        """Return the same for a holder, once its own key and any fingerprint are seen to fit."""
        keys, found = self.keys(), self.fingerprint()
        if holder.public_key != keys[self.holders.index(name)]:
            raise InputError(
                f"the private key of {name} is not beside this ledger: it joined with another, or "
                "has done its part.\nName that ledger with --ledger, or start a new joint run."
            )
        if expect is not None and "".join(expect.lower().split()) != found.replace(" ", ""):
            raise InputError(
                f"the fingerprint of {self.path} is {found}, and not the expected one.\n"
                "Someone has changed the agreement or a key. Compare them with the other holders."
            )
        return keys

    def publish_key(self, name: str, key: bytes) -> None:
        content = {"format": FORMAT_VERSION, "agreement": self.digest, "holder": name}
        write_json(
            self._key_file(name), content | {"key": key.hex(), "fingerprint": fingerprint(key)}
        )

    def fingerprint(self) -> str:
        """Return that of the agreement and all keys. Holders who see the same one agree on all."""
        return fingerprint(self.digest.encode() + b"".join(self.keys()))

    def message(self, name: str) -> Path:
        return self.path / "messages" / f"{name}.message"

    def round_message(self, number: int, name: str) -> Path:
        return self.path / "rounds" / str(number) / f"{name}.message"

    @property
    def is_fitted(self) -> bool:
        """Whether any holder has paid for a model."""
        return any(self.round_message(1, name).exists() for name in self.holders)

    def _key_file(self, name: str) -> Path:
        return self.path / "keys" / f"{name}.json"


def kept_file(holder: Holder, ledger: str | Path | None, suffix: str) -> Path:
    """Return the place beside a holder's ledger for a file of its run."""
    return Path(f"{Ledger.at(ledger).path}.messages", holder.run + suffix)


@contextmanager
def alone(holder: Holder, ledger: str | Path | None) -> Iterator[None]:
    """Be the only process that acts for a holder. Without a ledger it has no key to act with."""
    path = kept_file(holder, ledger, ".lock")
    with ExitStack() as held:
        if Ledger.at(ledger).path.exists():
            with writing_to(path.parent):
                try:
                    held.enter_context(FileLock(path, blocking=False))
                except Timeout:
                    raise InputError("this holder is already running.\nWait for it.") from None
        yield


def _promise(spec: Spec) -> tuple[object, ...]:
    """Return what holders pay by and a release states, which must be the same."""
    rows = spec.data.max_rows or 1
    return spec.privacy.budget, spec.protected_unit, rows, spec.period


def check_holders(holders: list[str], colluders: int) -> None:
    if not 2 <= len({name.lower() for name in holders}) == len(holders) <= MAX_HOLDERS:
        raise InputError(
            f"--holders needs from 2 to {MAX_HOLDERS} different names.\nGive them as a,b,c."
        )
    for name in holders:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,59}", name):
            raise InputError(
                f"--holders: {quoted(name)} cannot be the name of a file.\n"
                "Use up to 60 of the letters a to z, digits, - and _."
            )
    if type(colluders) is not int or not 0 <= colluders < len(holders):
        raise InputError(
            f"--colluders is {quoted(colluders)}.\nGive a number from 0 to {len(holders) - 1}."
        )


def fingerprint(content: bytes) -> str:
    """Return 128 bits of a hash, in groups that can be read out."""
    return hashlib.sha256(content).digest()[:16].hex(" ", 2)
