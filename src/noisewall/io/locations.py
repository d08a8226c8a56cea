"""Files on this machine, or on any file system that Arrow can open by its URI."""

import fnmatch
import glob
import posixpath
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from noisewall.errors import InputError


@dataclass(frozen=True)
class Remote:
    """As much of `pathlib.Path` as noisewall uses. Errors are OSError, as they are there."""

    system: Any = field(compare=False, repr=False)  # a pyarrow.fs.FileSystem
    scheme: str
    path: str

    def __str__(self) -> str:
        return f"{self.scheme}://{self.path}"  # without any password that the URI had

    def __truediv__(self, name: str) -> "Remote":
        return replace(self, path=posixpath.join(self.path, name))

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> "Remote":
        return replace(self, path=posixpath.dirname(self.path))

    def resolve(self) -> "Remote":
        return self

    def exists(self) -> bool:
        return self.system.get_file_info(self.path).type.name != "NotFound"

    def is_file(self) -> bool:
        return self.system.get_file_info(self.path).is_file

    def size(self) -> int:
        return self.system.get_file_info(self.path).size or 0

    def open(self, mode: str = "rb") -> Any:
        if mode == "rb":
            return self.system.open_input_file(self.path)
        return self.system.open_output_stream(self.path, compression=None)

    def read_bytes(self) -> bytes:
        with self.open() as file:
            return file.read()

    def glob(self, pattern: str) -> Iterator["Remote"]:
        """Yield what the folder itself holds under a matching name."""
        return (own for own in self.walk(deep=False) if fnmatch.fnmatchcase(own.name, pattern))

    def walk(self, deep: bool) -> Iterator["Remote"]:
        from pyarrow.fs import FileSelector

        for found in self.system.get_file_info(FileSelector(self.path, True, recursive=deep)):
            yield replace(self, path=found.path)

    def mkdir(self, mode: int = 0o777, parents: bool = True, exist_ok: bool = True) -> None:
        self.system.create_dir(self.path)

    def replace(self, target: "Location") -> None:
        self.system.move(self.path, getattr(target, "path", str(target)))

    def unlink(self, missing_ok: bool = False) -> None:
        if self.exists() or not missing_ok:
            self.system.delete_file(self.path)


Location = Path | Remote


def is_uri(name: object) -> bool:
    return isinstance(name, str) and re.match(r"[a-zA-Z][a-zA-Z0-9+]+://", name) is not None


def locate(name: str | Location) -> Location:
    if not isinstance(name, str):
        return name if isinstance(name, Remote) else Path(name)
    if not is_uri(name):
        return Path(name)
    import pyarrow.fs

    scheme = name.partition(":")[0]
    try:
        system, path = pyarrow.fs.FileSystem.from_uri(name)
    except (OSError, ValueError, NotImplementedError) as error:
        reason = str(error).replace(name, f"{scheme}://...")
        raise InputError(
            f"cannot open a {scheme}:// location: {reason}.\n"
            "Name a folder on this machine, or a URI of file, s3, gs, abfs or hdfs."
        ) from None
    return Remote(system, scheme, path.rstrip("/"))


def lies_within(inner: Location, outer: Location) -> bool:
    inside, around = (str(path.resolve()).removeprefix("file://") for path in (inner, outer))
    return Path(inside).is_relative_to(around)


def size_of(file: Location) -> int:
    """In bytes; 0 for a file that is missing."""
    with suppress(OSError):
        return file.size() if isinstance(file, Remote) else file.stat().st_size
    return 0


def remove_folder(folder: Location) -> None:
    if not folder.exists():
        return
    if isinstance(folder, Remote):
        folder.system.delete_dir(folder.path)
    else:
        shutil.rmtree(folder)


def matching_files(folder: Path, pattern: str | None) -> list[Location]:
    if pattern is None:
        raise InputError('[data] has no path.\nAdd path = "..." for the records.')
    if is_uri(pattern):
        return _remote_paths(pattern)
    pattern = str(Path(pattern).expanduser())
    if (folder / pattern).exists() or not glob.has_magic(pattern):
        return [folder / pattern]
    matches = sorted(glob.glob(pattern, root_dir=folder, recursive=True))  # noqa: PTH207
    # A file that is reached twice would count its people twice.
    paths = {(folder / match).resolve(): folder / match for match in matches}
    return _files([*paths.values()], folder / pattern)


def _remote_paths(uri: str) -> list[Location]:
    whole = folder = locate(uri)
    steps: list[str] = []
    while "*" in str(folder):
        folder, steps = folder.parent, [folder.name, *steps]
    if not steps or not isinstance(folder, Remote):
        return [whole]
    try:
        listed = sorted(folder.walk(deep=len(steps) > 1 or "**" in steps), key=str)
    except OSError as error:
        raise InputError(f"cannot read {folder}: {error}.\nCheck its path.") from None
    start = len(folder.path.rstrip("/")) + 1
    found = (own for own in listed if _matches(own.path[start:].split("/"), steps))
    # A file that is reached twice, as through a link, would count its people twice.
    paths = {Path(own.path).resolve() if own.scheme == "file" else own: own for own in found}
    return _files([*paths.values()], whole)


def _matches(names: list[str], steps: list[str]) -> bool:
    """Match as `glob.glob` does: name by name, and with no wildcard for a leading dot."""
    if not names or not steps:
        return not names and not steps
    is_visible = not names[0].startswith(".") or steps[0].startswith(".")
    if steps[0] == "**":
        goes_on = is_visible and (_matches(names[1:], steps) or _matches(names[1:], steps[1:]))
        return goes_on or _matches(names, steps[1:])
    return is_visible and fnmatch.fnmatchcase(names[0], steps[0]) and _matches(names[1:], steps[1:])


def _files(matches: list[Location], pattern: Location) -> list[Location]:
    if not (files := [path for path in matches if path.is_file()]):
        raise InputError(f"no file matches {pattern}.\nCorrect the path in the spec.")
    return files
