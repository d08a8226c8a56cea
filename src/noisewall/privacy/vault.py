"""The secrets that live beside a ledger, readable by their owner alone."""

import hmac
import os
import secrets
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from noisewall.storage import sync_folder, whole_file, writing_to

_KEY_BYTES = 32


def new_run_id() -> str:
    return secrets.token_hex(16)


def split_secret(secret: bytes) -> tuple[bytes, bytes]:
    """Two shares, of which either alone is pure noise."""
    pad = secrets.token_bytes(len(secret))
    return pad, join_shares(pad, secret)


def join_shares(one: bytes, other: bytes) -> bytes:
    return bytes(a ^ b for a, b in zip(one, other, strict=True))


@dataclass(frozen=True)
class Vault:
    """One secret for each unfinished run, and one lasting key for digests."""

    folder: Path

    @classmethod
    def beside(cls, ledger: Path) -> "Vault":
        return cls(ledger.with_name(ledger.name + ".keys"))

    def create_secret(self, run: str) -> bytes:
        return self._create(self._secret_path(run))

    def secret(self, run: str) -> bytes | None:
        return _read(self._secret_path(run))

    def erase_secret(self, run: str) -> None:
        """With the secret, anyone could take the noise out of the measurements again."""
        path = self._secret_path(run)
        if path.exists():
            with writing_to(path):
                with path.open("r+b") as file:
                    file.write(bytes(_KEY_BYTES))
                    file.flush()
                    os.fsync(file.fileno())
                path.unlink()
                sync_folder(self.folder)

    def digest(self, parts: Iterable[bytes | Callable[[], Iterable[bytes]]]) -> str:
        """A fingerprint that is keyed, so that the ledger alone cannot confirm a guess.

        A part that is too large for memory is a function that gives it in slices.
        """
        path = self.folder / "digest.key"
        with writing_to(path):
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with FileLock(self.folder / "digest.lock"):
                key = _read(path) or self._create(path)
        digest = hmac.new(key, digestmod="sha256")
        for part in parts:
            digest.update(sum(map(len, part() if callable(part) else [part])).to_bytes(8))
            for piece in part() if callable(part) else [part]:
                digest.update(piece)
        return digest.hexdigest()

    def _secret_path(self, run: str) -> Path:
        return self.folder / f"{run}.secret"

    def _create(self, path: Path) -> bytes:
        key = secrets.token_bytes(_KEY_BYTES)
        with whole_file(path, mode=0o600) as file:
            file.write(key)
        return key


def _read(path: Path) -> bytes | None:
    """A key, unless it is missing, cut short or erased."""
    try:
        key = path.read_bytes()
    except FileNotFoundError:
        return None
    return key if len(key) == _KEY_BYTES and any(key) else None
