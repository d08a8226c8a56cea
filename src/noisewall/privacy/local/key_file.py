"""A lasting secret in a file of the steward's choice, for pseudonyms and record keys."""

import hmac
import os
import re
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from noisewall.errors import InputError, log
from noisewall.io.storage import sync_file, sync_folder, writing_to

__all__ = ["key_from"]

_HEADING = b"noisewall key 1"
_CONTENT = re.compile(rb"(?:\xef\xbb\xbf)?" + _HEADING + rb"\s+([0-9a-f]{64})\s*")


def key_from(path: Path, purpose: str) -> bytes:
    """32 secret bytes, unrelated to those for any other purpose. A missing file is created."""
    if not os.path.lexists(path):
        _create(path)
    try:
        with path.open("rb") as file:
            found = _CONTENT.fullmatch(file.read(1024))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.\nCheck its path.") from None
    if not found:
        raise InputError(
            f"{path} is not a noisewall key file.\n"
            "Name the key file that you used before, or a new file to create."
        )
    return hmac.digest(bytes.fromhex(found[1].decode()), purpose.encode(), "sha256")


def _create(path: Path) -> None:
    content = b"%s\n%s\n" % (_HEADING, secrets.token_hex(32).encode())
    with writing_to(path), suppress(FileExistsError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, prefix=path.name) as draft:  # mode 600
            draft.write(content)
            sync_file(draft)
            try:  # unlike a rename, a link never replaces the key of a run that came first
                os.link(draft.name, path)
            except OSError:  # exFAT and SMB have no links
                path.touch(0o600, exist_ok=False)
                with path.open("wb") as file:
                    file.write(content)
                    sync_file(file)
        sync_folder(path.parent)
        log.info("created the key file %s. Keep it secret, and use it next time.", path)
