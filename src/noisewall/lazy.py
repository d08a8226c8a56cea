"""Public names that load on first use, so that no command waits for another's libraries."""

import ast
import inspect
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

from noisewall.errors import from_extra


def lazy_names(
    package: str, extra: tuple[str, str] | None = None
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """Return a `__getattr__` and a `__dir__` for the imports that a package makes for type checks.

    `extra` is a library that those names need, and the extra that installs it.
    """
    owner = sys.modules[package]

    def load(name: str) -> Any:
        if name not in owner.__all__:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        if extra:
            from_extra(*extra, name)
        nodes = ast.walk(ast.parse(inspect.getsource(owner)))
        imports = (node for node in nodes if isinstance(node, ast.ImportFrom))
        home = next(str(own.module) for own in imports if name in (a.name for a in own.names))
        if home == package:
            return import_module(f"{package}.{name}")
        setattr(owner, name, found := getattr(import_module(home), name))
        return found

    return load, lambda: owner.__all__
