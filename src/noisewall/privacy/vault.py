"""The secrets that live beside a ledger, readable by their owner alone."""

import hmac
import secrets
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from noisewall.io.storage import sync_file, sync_folder, whole_file, writing_to
from noisewall.privacy.ledger import Ledger
from noisewall.spec.questions import DigestPart

_KEY_BYTES = 32


def new_run_id() -> str:
    return secrets.token_hex(16)


@dataclass(frozen=True)
class Vault:
    """It holds one lasting key for digests, and what each unfinished run needs to go on."""

    ledger: Ledger

    @property
    def folder(self) -> Path:
        return Path(f"{self.ledger.path}.keys")

    def create_secret(self, run: str) -> bytes:
        return _create(self.folder / f"{run}.secret")

    def secret(self, run: str) -> bytes | None:
        return _read(self.folder / f"{run}.secret")

    def erase_secret(self, run: str) -> None:
        """With the secret, anyone could take the noise out of the measurements again."""
        if (path := self.folder / f"{run}.secret").exists():
            with writing_to(path):
                with path.open("r+b") as file:
                    file.write(bytes(_KEY_BYTES))
                    sync_file(file)
                path.unlink()
                sync_folder(self.folder)

    def erase(self, run: str) -> None:
        self.erase_secret(run)
        for name in (f"{run}.journal", f"{run}.journal.lock"):
            with suppress(OSError):
                (self.folder / name).unlink()

    def digest(self, parts: Iterable[DigestPart]) -> str:
        """Return a fingerprint that is keyed, so that the ledger alone cannot confirm a guess."""
        if (key := _read(path := self.folder / "digest.key")) is None:
            self.ledger.create()  # a key without a ledger is the sign of a lost one
            with writing_to(path):
                self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                with FileLock(self.folder / "digest.lock"):
                    key = _read(path) or _create(path)
        digest = hmac.new(key, digestmod="sha256")
        for part in parts:
            digest.update(sum(map(len, part() if callable(part) else [part])).to_bytes(8))
            for piece in part() if callable(part) else [part]:
                digest.update(piece)
        return digest.hexdigest()


def _create(path: Path) -> bytes:
    with whole_file(path, mode=0o600) as file:
        file.write(key := secrets.token_bytes(_KEY_BYTES))
    return key


def _read(path: Path) -> bytes | None:
    """Return a key, unless it is missing, cut short or erased."""
    key = path.read_bytes() if path.is_file() else b""
    return key if len(key) == _KEY_BYTES and any(key) else None
