"""Random bits from AES-256, as a pure function of a secret and a label."""

import hmac

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from noisewall.compute.arrays import Array, Ints


class Stream:
    """The encryptions of the blocks (lane, position), both 64-bit numbers.

    Lane 0 is read in order, which is AES-CTR. The other lanes are read at chosen positions, so
    that a draw that needs more bits gets them without moving any other draw.
    """

    def __init__(self, secret: bytes, label: str) -> None:
        self._aes = algorithms.AES(hmac.digest(secret, label.encode(), "sha256"))
        self._counter = Cipher(self._aes, modes.CTR(bytes(16))).encryptor()

    def next_bytes(self, size: int) -> bytes:
        return self._counter.update(bytes(size))

    def below(self, limit: int, size: int) -> Ints:
        width = next(width for width in (1, 2, 4, 8) if limit <= 256**width)
        mask, kept, missing = 2 ** (limit - 1).bit_length() - 1, [np.zeros(0, np.int64)], size
        while missing:
            words = np.frombuffer(self.next_bytes(missing * width), f"<u{width}") & mask
            kept.append((words if limit > mask else words[words < limit]).astype(np.int64))
            missing -= len(kept[-1])
        return np.concatenate(kept)

    def words_at(self, lane: int, positions: Ints) -> Array:
        """Sixty-four bits for each position of a lane that is not read in order."""
        blocks = np.empty((len(positions), 2), ">u8")
        blocks[:, 0], blocks[:, 1] = lane, positions
        encrypted = Cipher(self._aes, modes.ECB()).encryptor().update(blocks.tobytes())
        return np.frombuffer(encrypted, "<u8")[::2]
