"""Reading a spec: from a file, a mapping, or the keywords that go with a data frame."""

import tomllib
from collections.abc import Callable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from noisewall.errors import ArgumentError, InputError, listing, log
from noisewall.io.code_lists import with_code_lists, with_lists_of_labels
from noisewall.io.denominators import with_rate_columns
from noisewall.privacy.accounts import Request, Terms
from noisewall.privacy.budget import exact
from noisewall.spec.catalogue import check_publication
from noisewall.spec.figure_rules import with_strata, within_period
from noisewall.spec.household_rules import check_files, data_for_questions
from noisewall.spec.keywords import Declared, Purpose
from noisewall.spec.loading import LoadedSpec, blaming, overridden, parse_spec
from noisewall.spec.model import Spec
from noisewall.spec.weights import counting_warning, is_named_as_weight

SpecSource = str | Path | Mapping[str, Any]

_NEXT_STEPS = """\
a data frame needs an account to pay from, and public domains for its columns. Domains that \
were read from the records would disclose people.
Either declare them, with a list of values or a pair of bounds for each column that you need:
    noisewall.{call}, account="my data", columns={{"sex": ["F", "M"], "age": (0, 110)}}, rho=0.1)
or look at a draft, and confirm the columns whose domains you could have written yourself:
    draft = noisewall.init(frame, purpose="{purpose}")
    print(draft)
    spec = draft.confirm(["sex", "age"], account="my data")
    noisewall.{with_spec}, data=frame, rho=0.1)
Put your own names in place of "my data", "sex" and "age".
If you have a spec already, give it first, as in noisewall.{reader}("spec.toml", data=frame)."""


def spec_and_data(
    call: str,
    first: Any,
    data: Any,
    declared: Declared,
    rho: float | None,
    epsilon: float | None,
) -> tuple[Any, Any]:
    """Return the spec and the records of a function that takes a spec or a data frame first.

    `call` is "Session", "query" or "synth".
    """
    if isinstance(first, str | PathLike | Mapping):
        if declared.given:
            raise ArgumentError(
                f"only a data frame takes {listing(declared.given)}, and this is a spec.\n"
                "Say it in the spec, or give the data frame in place of the spec."
            )
        return first, data
    if not _is_frame(first):
        return first, data  # `load_spec` refuses it.
    if data is not None:
        raise ArgumentError("the records are given twice.\nLeave data out, or give a spec first.")
    purpose: Purpose = "synth" if call == "synth" else "query"
    if declared.columns is None:
        sql, reader = (", sql", "Session") if call == "query" else ("", call)
        calls = {"call": f"{call}(frame{sql}", "with_spec": f"{call}(spec{sql}"}
        raise ArgumentError(_NEXT_STEPS.format(purpose=purpose, reader=reader, **calls))
    return declared.as_spec(purpose, rho, epsilon), first


def _is_frame(given: Any) -> bool:
    """Return whether it is a table. A Polars LazyFrame has no stream until it is collected."""
    return hasattr(given, "__arrow_c_stream__") or hasattr(given, "collect_schema")


def _check_kind(source: Any) -> None:
    if isinstance(source, str) and "\n" in source:
        raise ArgumentError(
            "the spec is a text of several lines, where a path or a mapping is needed.\n"
            "Of a draft, give what draft.confirm(columns) returns, or save it and give its path."
        )
    if not isinstance(source, str | PathLike | Mapping):
        raise ArgumentError(
            f"the spec is a {type(source).__name__}, where a path or a mapping is needed.\n"
            "Give a spec first, and the records as data=frame. noisewall.init(frame) drafts one."
        )


def load_spec(
    source: SpecSource,
    rho: float | None = None,
    epsilon: float | None = None,
    planning: bool = False,
    needs_tables: bool = True,
    needs_budget: bool = True,
) -> LoadedSpec:
    """Read and check a spec. `rho` or `epsilon` overrides its budget, but not its limit.

    When `planning`, targets may stand in for a budget. What does not `needs_tables` reads the
    records alone, so there a protected household takes the place of a person.
    """
    _check_kind(source)
    if isinstance(source, Mapping):
        content, name, folder = dict(source), "the spec", Path()
    else:
        content, name, folder = read_toml(Path(source)), str(source), Path(source).parent
    with blaming(name):
        declared = parse_spec(content, lambda spec: _completed(spec, folder))
        check_publication(declared)
        if declared.households:
            check_files(declared.households)
        if needs_tables and not declared.tables:
            raise InputError('top level: "tables" is missing, or empty.\nAdd a table to publish.')
        if declared.households and not needs_tables:
            declared = declared.model_copy(
                update={"data": data_for_questions(declared, declared.households)}
            )
        if needs_tables and not declared.attributes and not declared.geography:
            raise InputError("[attributes]: there is nothing to tabulate by.\nAdd an attribute.")
    may_lack_budget = (planning and declared.targets) or not needs_budget
    if may_lack_budget and {rho, epsilon, declared.privacy.rho, declared.privacy.epsilon} == {None}:
        rho, epsilon = (1.0, None) if declared.privacy.delta is None else (None, 1.0)
    spec = declared.model_copy(update={"privacy": overridden(declared.privacy, rho, epsilon)})
    if spec.privacy.rho is None and spec.privacy.epsilon is None:
        raise InputError(f"{name}, [privacy]: there is no budget.\nGive rho or epsilon.")
    if spec.data.count and is_named_as_weight(spec.data.count):
        log.warning("%s, [data] count: %s", name, counting_warning(spec.data.count))
    has_unit = any((declared.privacy.rho, declared.privacy.epsilon, declared.privacy.delta))
    own = declared.privacy if has_unit else spec.privacy
    terms = Terms(
        own.amount(own.limit or 0),
        own.neighbors,
        spec.privacy_unit,
        limited=own.limit is not None,
        delta_limit=exact(spec.query.delta_limit or 0),
        declared=has_unit or own.limit is not None,
        splits=spec.splits,
    )
    request = Request(spec.name.strip(), spec.privacy.budget, terms)
    return LoadedSpec(spec, name, folder, request)


def _completed(spec: Spec, folder: Path) -> Spec:
    listed = with_code_lists(with_lists_of_labels(spec), folder)
    return with_rate_columns(with_strata(within_period(listed)), folder)


def read_toml(path: Path, parse_float: Callable[[str], Any] = float) -> dict[str, Any]:
    """Return the content of a TOML file, or say why it cannot be read."""
    try:
        return tomllib.loads(path.read_text("utf-8-sig"), parse_float=parse_float)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.\nCheck its path.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text.\nSave it as TOML in UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{path} is not valid TOML: {error}.\n"
            'Text needs plain "quotes", and a path needs forward slashes.'
        ) from None
