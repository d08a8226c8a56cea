"""A text file in chunks, whatever its encoding and line ends."""

import codecs
import io
import logging
import re
from collections.abc import Iterator
from functools import partial
from typing import IO

from noisewall.errors import InputError

_log = logging.getLogger("noisewall")

UNICODE = "unicode"  # as an encoding: UTF-16 after its byte-order mark, and otherwise UTF-8

_CHUNK_BYTES = 1 << 22
_SAMPLE_BYTES = 1 << 20
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def read_text(file: IO[bytes], name: str, encoding: str | None) -> Iterator[str]:
    """The text in chunks that end anywhere. Every line end is a line feed."""
    file.seek(0)
    start = file.read(100)
    if encoding == UNICODE:
        encoding = "utf-16" if start.startswith(_UTF16_MARKS) else "utf-8"
    encoding = encoding or _guess_encoding(file, name, start)
    try:
        decoder = io.IncrementalNewlineDecoder(_decoder(encoding, start), translate=True)
        for chunk in _chunks(file):
            yield decoder.decode(chunk)
        yield decoder.decode(b"", final=True)
    except (UnicodeError, LookupError) as error:
        skipped = file.tell() - len(error.object) if isinstance(error, UnicodeDecodeError) else 0
        position = r"(?<=position )\d+|(?<=\d-)\d+(?=:)"  # it counts from the chunk's start
        reason = re.sub(position, lambda found: str(int(found[0]) + skipped), str(error))
        raise InputError(
            f"cannot read {name} as {encoding} text: {reason}.\n"
            'Save it as CSV in UTF-8, or set encoding = "..." beside its path in a spec, '
            "or else give --encoding where the command has it."
        ) from None


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    file.seek(0)
    return iter(partial(file.read, _CHUNK_BYTES), b"")


def _decoder(encoding: str, start: bytes) -> codecs.IncrementalDecoder:
    "".encode(encoding)  # refuses codecs that are not for text
    codec = codecs.lookup(encoding).name
    if codec in ("utf-16", "utf-32") and not start.startswith((*_UTF16_MARKS, codecs.BOM_UTF32_BE)):
        codec += "-le"
    return codecs.getincrementaldecoder(codec)()


def _guess_encoding(file: IO[bytes], name: str, start: bytes) -> str:
    if b"\0" in start or start.startswith((*_UTF16_MARKS, codecs.BOM_UTF8)):
        file.seek(0)
        sample = file.read(_SAMPLE_BYTES)
    elif _is_utf8(file):
        return "utf-8"
    else:
        sample = _telling_lines(file)
    import chardet

    encoding = chardet.detect(sample, max_bytes=len(sample))["encoding"] or "utf-8"
    if not encoding.lower().startswith("utf"):
        _log.warning(
            "%s was read as %s. If that is wrong, save it as UTF-8 or set encoding in a spec.",
            name,
            encoding,
        )
    return encoding


def _is_utf8(file: IO[bytes]) -> bool:
    decoder = codecs.getincrementaldecoder("utf-8")()
    try:
        for chunk in _chunks(file):
            if not chunk.isascii() or decoder.getstate()[0]:
                decoder.decode(chunk)
        decoder.decode(b"", final=True)
    except UnicodeDecodeError:
        return False
    return True


def _telling_lines(file: IO[bytes]) -> bytes:
    """A small file whole. Of a large one, lines that between them have all its non-ASCII bytes."""
    if file.seek(0, io.SEEK_END) <= _SAMPLE_BYTES:
        return b"".join(_chunks(file))
    sample, seen, unfinished = bytearray(), bytearray(range(128)), b""
    for chunk in _chunks(file):
        chunk = unfinished + chunk
        end = max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1 or len(chunk)
        chunk, unfinished = chunk[:end], chunk[end:]
        if len(sample) > 2 * _SAMPLE_BYTES:  # only giant lines come to this
            break
        if chunk.isascii() or (len(sample) >= _SAMPLE_BYTES and not chunk.translate(None, seen)):
            continue
        for line in chunk.splitlines(keepends=True):
            if line.isascii():
                continue
            if (new := line.translate(None, seen)) or len(sample) < _SAMPLE_BYTES:
                sample += line
                seen += bytes(set(new))
    return bytes(sample + unfinished)
