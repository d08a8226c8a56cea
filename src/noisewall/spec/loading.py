"""Checking a spec, and saying plainly what is wrong with it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import ValidationError

from noisewall.errors import InputError, suggestion
from noisewall.privacy.accounts import Request
from noisewall.spec.base import Source
from noisewall.spec.model import PrivacySection, Spec
from noisewall.spec.rules import check_rules


@dataclass(frozen=True)
class LoadedSpec:
    spec: Spec
    name: str  # for messages
    folder: Path  # that its paths are relative to
    request: Request

    def paid_by(
        self, ledger: str | Path | None, analyst: str | None = None, seed: int | None = None
    ) -> "LoadedSpec":
        request = replace(
            self.request, ledger=ledger, analyst=analyst and analyst.strip(), seed=seed
        )
        return replace(self, request=request)

    def with_method(self, method: str) -> "LoadedSpec":
        estimate = self.spec.estimate.model_copy(update={"method": method})
        return replace(self, spec=self.spec.model_copy(update={"estimate": estimate}))


@contextmanager
def blaming(place: str) -> Iterator[None]:
    """Put a file's name before the errors of code that knows only its content."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}, {error}") from None


def parse_spec(content: Mapping[str, Any], complete: Callable[[Spec], Spec] | None = None) -> Spec:
    """Return a spec that keeps every rule, once `complete` has added what other files say."""
    try:
        spec = Spec.model_validate(content)
    except ValidationError as error:
        # A misspelt key also makes a key go missing; the misspelling is the news.
        first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise InputError(_explain(first)) from None
    spec = complete(spec) if complete else spec
    check_rules(spec)
    return spec


def parse_source(source: Source, keys: Mapping[str, Any]) -> Source:
    """Return a source with keys that come from options, or from the end of a path."""
    try:
        given = Source.model_validate(keys)
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(f"{''.join(map(str, problem['loc'][:1]))}: {_reason(problem)}.") from None
    return source.model_copy(update={key: getattr(given, key) for key in keys})


def overridden(privacy: PrivacySection, rho: float | None, epsilon: float | None) -> PrivacySection:
    if rho is None and epsilon is None:
        return privacy
    change = {"rho": rho, "epsilon": epsilon, "delta": privacy.delta if rho is None else None}
    try:
        return PrivacySection.model_validate(privacy.model_dump() | change)
    except ValidationError as error:
        option = "--epsilon" if rho is None else "--rho"
        raise InputError(f"{option}: {_reason(error.errors()[0])}.") from None


def _explain(problem: Mapping[str, Any]) -> str:
    path = problem["loc"]
    if problem["type"] == "extra_forbidden":
        keys = _keys_at(path[:-1])
        return f'{_place(path[:-1])}: there is no key "{path[-1]}".\n{suggestion(path[-1], keys)}'
    if problem["type"] == "missing":
        return f'{_place(path[:-1])}: "{path[-1]}" is missing.\nAdd it.'
    if problem["type"] == "list_type" and len(path) == 1:
        return f"[{path[0]}]: this section can be repeated.\nWrite it as [[{path[0]}]]."
    return f"{_place(path)}: {_reason(problem)}."


def _keys_at(path: tuple[str | int, ...]) -> list[str]:
    """Return the keys of the section that a path leads to."""
    kind: Any = Spec
    for step in path:
        is_section = get_origin(kind) is None
        kind = _fields(kind)[step].annotation if is_section else get_args(kind)[-1]
        while get_origin(kind) in (Union, UnionType, Annotated):
            kind = get_args(kind)[0]
    return list(_fields(kind))


def _fields(section: Any) -> dict[Any, Any]:
    return {field.alias or name: field for name, field in section.model_fields.items()}


def _reason(problem: Mapping[str, Any]) -> str:
    if problem["type"] == "value_error":
        return str(problem["ctx"]["error"])
    if problem["type"] in ("model_type", "dict_type"):
        return f"this must be a table of keys, not {problem['input']!r}"
    if problem["type"] == "too_short":
        return f"this needs at least {problem['ctx']['min_length']}, and has too few entries"
    if problem["type"] == "greater_than_equal":
        return f"this must be at least {problem['ctx']['ge']:g}, not {problem['input']!r}"
    message = str(problem["msg"]).replace("Input should", "this must")
    return f"{message}, not {problem['input']!r}"


def _place(path: tuple[str | int, ...]) -> str:
    if not path:
        return "top level"
    repeated = len(path) > 1 and isinstance(path[1], int)
    rest = (f"number {step + 1}" if isinstance(step, int) else step for step in path[1:])
    return " ".join((f"[[{path[0]}]]" if repeated else f"[{path[0]}]", *rest))
