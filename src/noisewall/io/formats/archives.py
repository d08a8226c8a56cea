"""Compressed files and zip archives."""

import bz2
import gzip
import lzma
import re
import zipfile
from typing import IO, Any

from noisewall.errors import InputError, listing
from noisewall.io.formats.request import Request, how_to_set

_COMPRESSIONS: dict[bytes, Any] = {rb"\x1f\x8b": gzip, rb"BZh\d1AY": bz2, rb"\xfd7zXZ": lzma}


def unpacked(file: IO[bytes], start: bytes, request: Request) -> IO[bytes] | None:
    """Return the file inside one that begins with `start`, or None if it holds no other."""
    for mark, compression in _COMPRESSIONS.items():
        if re.match(mark, start):
            return compression.open(file)
    if not start.startswith((b"PK\3\4", b"PK\5\6")):
        return None
    archive, chosen = zipfile.ZipFile(file), request.source.member
    names = [name for name in archive.namelist() if not re.search(r"(^|/)\.|^__MACOSX/|/$", name)]
    if chosen not in names and (chosen or len(names) != 1):
        how = how_to_set("member", f'"{(names or ["persons.csv"])[0]}"')
        raise InputError(f"{request.name} has these files: {listing(names)}.\nTo name one, {how}.")
    return archive.open(chosen or names[0])
