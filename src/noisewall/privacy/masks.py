"""Masks that hide each holder's values, and cancel in the sum of all (Bonawitz et al. 2017).

Each pair of holders agrees on a key by X25519. One adds that key's stream of AES modulo 2^64, and
the other subtracts it. A mask must never hide two different values, so a holder's key serves one
run, whose charge is bound to its records and to everyone's public keys.
"""

import hashlib

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from noisewall.compute.arrays import Ints
from noisewall.errors import InputError, KernelError
from noisewall.privacy.ledger import Ledger
from noisewall.privacy.noise.stream import Stream
from noisewall.privacy.shares import Sharing
from noisewall.privacy.vault import Vault


class Holder:
    """One holder in one joint run, whose private key lies beside its own ledger."""

    def __init__(self, ledger: Ledger, agreement: str, name: str) -> None:
        self._ledger, self._vault, self._agreement = ledger, Vault(ledger), agreement
        self.run = hashlib.sha256(f"{agreement} {name}".encode()).hexdigest()[:32]

    @property
    def public_key(self) -> bytes | None:
        key = self._private_key()
        return None if key is None else key.public_key().public_bytes_raw()

    @property
    def has_paid(self) -> bool:
        return self._ledger.find_charge(self.run) is not None

    def create_key(self) -> None:
        self._vault.digest([])  # It makes the ledger and the vault.
        if self.public_key is None and not self.has_paid:
            self._vault.create_secret(f"{self.run}-key")

    def conclude(self) -> None:
        """Erase the secrets. With them, its masks and its share of the noise could be removed."""
        self._vault.erase_secret(f"{self.run}-key")
        self._vault.erase_secret(self.run)
        self._ledger.finish(self.run)
        self._vault.erase(self.run)

    def _private_key(self) -> X25519PrivateKey | None:
        secret = self._vault.secret(f"{self.run}-key")
        return X25519PrivateKey.from_private_bytes(secret) if secret else None


class Masks:
    """`keys` has every holder's public key, in the order of the agreement."""

    def __init__(self, holder: Holder, keys: list[bytes], colluders: int) -> None:
        own, public = holder._private_key(), holder.public_key
        if own is None or public not in keys or len(set(keys)) < len(keys):
            raise KernelError("a holder needs its own key, and each of the others another")
        self.sharing, self._labels = Sharing(len(keys), colluders), set[str]()
        self.terms = repr((holder._agreement, keys, colluders)).encode()
        try:
            shared = [(own.exchange(X25519PublicKey.from_public_bytes(key)), key) for key in keys]
        except ValueError:
            raise InputError(
                "a holder's public key is not valid.\nStart a new joint run."
            ) from None
        self._pairs = [
            (HKDF(SHA256(), 32, None, self.terms).derive(secret), key < public)
            for secret, key in shared
            if key != public
        ]

    def masked(self, values: Ints, label: str) -> Ints:
        if label in self._labels:
            raise KernelError(f'the mask "{label}" has been used')
        self._labels.add(label)
        masked = values.astype(np.int64, casting="safe").ravel()
        for secret, adds in self._pairs:
            mask = np.frombuffer(Stream(secret, label).next_bytes(masked.nbytes), "<i8")
            (np.add if adds else np.subtract)(masked, mask, out=masked)
        return masked
