"""The public interface of each release still holds. It may grow, and nothing else.

An interface maps each owner (a module, call, class, command, route or section of the spec) to its
members, and each member to what a user may rely on. To record a new release, install it and run
`python tests/test_interface.py > tests/stored/interface-COMMIT.txt`.
"""

import dataclasses
import inspect
from pathlib import Path
from types import ModuleType
from typing import Annotated, Literal, get_args, get_origin, get_type_hints
from unittest.mock import Mock

import numpy as np
import pytest
import typer
from pydantic import BaseModel, Field, create_model

import noisewall
from noisewall import models

STORED = Path(__file__).parent / "stored"
REQUIRED = "required"
ROWS = np.linspace(0, 1, 40).reshape(20, 2)


# These three functions alone know where things are inside the package.
def command_line():
    from noisewall.cli import app

    return app


def spec_model():
    from noisewall.spec.model import Spec

    return Spec


def server():
    """Return the routes and the models of their bodies, which FastAPI itself does not know."""
    from noisewall.sql.server.routes import build_app
    from noisewall.sql.server.schemas import CheckRequest, QueryRequest

    return build_app(Mock(), Mock(), Mock()).routes, {
        "/api/query": QueryRequest,
        "/api/check": CheckRequest,
    }


def describe_noisewall():
    return {
        **dict(describe_module(noisewall, used_instances())),
        **dict(describe_command("$ noisewall", typer.main.get_command(command_line()))),
        **dict(describe_server(*server())),
        **dict(describe_keys("spec", spec_model())),
    }


def used_instances():
    """Return the objects whose attributes appear only when they are made or fitted."""
    terms = {"rho": 1, "seed": 0}
    fitting = terms | {"bounds": (0, 1)}
    numbers, labels = ROWS[:, 0], ROWS[:, 0] > 0.5
    return [
        models.LinearRegression(target_bounds=(0, 1), **fitting).fit(ROWS, numbers),
        models.SGDRegressor(target_bounds=(0, 1), steps=2, **fitting).fit(ROWS, numbers),
        models.LogisticRegression(classes=[False, True], **fitting).fit(ROWS, labels),
        models.SGDClassifier(classes=[False, True], steps=2, **fitting).fit(ROWS, labels),
        models.PCA(**fitting).fit(ROWS),
        models.SparseVector(ROWS, **terms),
        models.ReusableHoldout(ROWS, tolerance=0.1, **terms),
    ]


def describe_module(module, instances=()):
    public = {name: getattr(module, name) for name in sorted(module.__all__)}
    classes = {thing: name for name, thing in public.items() if inspect.isclass(thing)}
    yield module.__name__, {name: [] for name in public}
    for name, thing in public.items():
        owner = f"{module.__name__}.{name}"
        if inspect.ismodule(thing):
            yield from describe_module(thing, instances)
        elif inspect.isclass(thing) and issubclass(thing, Exception):
            yield owner, describe_error(thing, classes)
        elif inspect.isclass(thing):
            yield f"{owner}()", describe_parameters(thing)
            yield from describe_class(owner, thing, classes, instances)
        elif callable(thing):
            yield from describe_function(owner, thing, classes)


def is_ours(thing):
    return getattr(thing, "__module__", "").partition(".")[0] in ("noisewall", __name__)


def describe_error(error, public_classes):
    bases = [base for base in error.__mro__[1:-2] if base in public_classes or not is_ours(base)]
    return {
        "(caught as)": [public_classes.get(base, base.__name__) for base in bases],
        "exit_code": [f"is {error.exit_code}"],
    }


def describe_class(owner, cls, public_classes, instances=()):
    names = {*dir(cls), *(name for made in instances if type(made) is cls for name in vars(made))}
    if dataclasses.is_dataclass(cls):
        names |= {field.name for field in dataclasses.fields(cls)}
    members = {name: getattr(cls, name, None) for name in sorted(names) if name[0] != "_"}
    methods = {
        name: member
        for name, member in members.items()
        if inspect.isfunction(member) or inspect.ismethod(member)
    }
    yield owner, {name: ["method" if name in methods else "attribute"] for name in members}
    for name, method in methods.items():
        if is_ours(method):  # The parameters of scikit-learn's methods vary with its version.
            yield from describe_function(f"{owner}.{name}", method, public_classes)


def describe_function(owner, function, public_classes):
    parameters, result = describe_parameters(function), get_type_hints(function).get("return")
    if result in public_classes:
        parameters["(result)"] = [public_classes[result]]
    yield f"{owner}()", parameters
    if inspect.isclass(result) and is_ours(result) and result not in public_classes:
        # Such a class may get another name, so it is known by the call that returns it.
        yield from describe_class(f"{owner}() result", result, public_classes)


def describe_parameters(function):
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    described = {}
    for position, parameter in enumerate(parameters):
        kind, default = parameter.kind, parameter.default
        if kind is parameter.VAR_KEYWORD:  # Spelling these keywords out would break nobody.
            continue
        if kind is parameter.VAR_POSITIONAL:
            described["*"] = [f"position {position}"]
            continue
        described[parameter.name] = [
            *([f"position {position}"] if kind is not parameter.KEYWORD_ONLY else []),
            *(["keyword"] if kind is not parameter.POSITIONAL_ONLY else []),
            REQUIRED if default is parameter.empty else f"default {default!r}",
        ]
    return described


def describe_command(owner, command):
    members = {}
    arguments = [p for p in command.params if p.param_type_name == "argument"]
    for parameter in command.params:
        facts = [REQUIRED if parameter.required else f"default {parameter.default!r}"]
        if parameter.multiple or parameter.nargs == -1:
            facts.append("repeatable")
        if parameter in arguments:
            name = (parameter.metavar or parameter.name).upper().strip("[]")
            members[name] = [f"position {arguments.index(parameter)}", *facts]
        else:
            kind = "switch" if parameter.is_flag else "value"
            members |= {flag: [kind, *facts] for flag in parameter.opts}
            members |= {flag: ["switch off"] for flag in parameter.secondary_opts}
    commands = getattr(command, "commands", {})
    if commands and command.invoke_without_command:
        members["(runs alone)"] = []
    yield owner, members
    for name in sorted(commands):
        yield from describe_command(f"{owner} {name}", commands[name])


def describe_server(routes, bodies):
    for route in routes:
        for method in sorted(route.methods):
            if method == "POST" and route.path in bodies:
                yield from describe_keys(f"{method} {route.path}", bodies[route.path])
            else:
                yield f"{method} {route.path}", {}


def describe_keys(owner, model):
    keys, sections = {}, []
    for name, field in model.model_fields.items():
        key = field.alias or name
        if field.is_required():
            keys[key] = [REQUIRED]
        else:
            default = field.get_default(call_default_factory=True, validated_data={})
            # A whole section's default is told by its own keys, to which more may be added.
            keys[key] = ["section" if isinstance(default, BaseModel) else f"default {default!r}"]
        for place, inner in types_within(f"{owner}.{key}", field.annotation):
            if get_origin(inner) is Literal:
                keys[key] += [f"choice {choice!r}" for choice in get_args(inner)]
            elif inspect.isclass(inner) and issubclass(inner, BaseModel):
                sections += describe_keys(place, inner)
    return [(owner, keys), *sections]


def types_within(place, annotation):
    origin, inner = get_origin(annotation), get_args(annotation)
    if origin is None or origin is Literal:
        yield place, annotation
    elif origin is Annotated:
        yield from types_within(place, inner[0])
    elif origin is dict:
        yield from types_within(f"{place}.NAME", inner[1])
    else:
        for each in inner:
            yield from types_within(f"{place}[]" if origin in (list, tuple) else place, each)


def as_text(interface):
    lines = []
    for owner, members in interface.items():
        lines.append(owner)
        lines += ["  " + " | ".join([name, *facts]) for name, facts in members.items()]
    return "\n".join(lines)


def from_text(text):
    interface = {}
    for line in text.splitlines():
        if line.startswith(" "):
            name, *facts = line.strip().split(" | ")
            interface[next(reversed(interface))][name] = facts
        else:
            interface[line] = {}
    return interface


def breaks(old, new):
    """Yield each way in which code that was written for `old` could fail under `new`."""
    for owner, members in old.items():
        if owner not in new:
            yield f"{owner} is gone"
            continue
        for name, facts in members.items():
            if name not in new[owner]:
                yield f"{owner}: {name} is gone"
                continue
            for fact in facts:
                if fact != REQUIRED and fact not in new[owner][name]:
                    yield f"{owner}: {name} has lost {fact}"
        for name, facts in new[owner].items():
            if REQUIRED in facts and REQUIRED not in members.get(name, []):
                yield f"{owner}: {name} is now required"


@pytest.mark.parametrize("release", ["96430e6"])
def test_the_interface_of_a_release_still_holds(release):
    released = from_text((STORED / f"interface-{release}.txt").read_text())
    assert {"noisewall", "$ noisewall", "POST /api/query", "spec"} <= released.keys()
    found = list(breaks(released, describe_noisewall()))
    assert not found, "\n".join(found)


@pytest.mark.parametrize(
    ("name", "own"), [("SparseVector", {}), ("ReusableHoldout", {"tolerance": 0.1})]
)
def test_questions_take_the_terms_that_their_signatures_do_not_show(name, own):
    unset = dict.fromkeys(["epsilon", "delta", "spec", "ledger", "analyst"])
    terms = {"rho": 1, "neighbors": "add-remove", "account": "staff", "seed": 0}
    made = getattr(models, name)(ROWS, **own, **terms, **unset)
    assert (made.privacy_["rho"], made.privacy_["neighbors"]) == (1, "add-remove")


def changes(old, new):
    return list(breaks(from_text(as_text(dict(old))), dict(new)))


def module_of(**things):
    module = ModuleType("m")
    vars(module).update(things, __all__=list(things))
    return describe_module(module)


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        (lambda a, b=1, *, c=2: 0, []),
        (lambda a, b=1, d=0, *, e=0, c=2: 0, []),
        (lambda a=0, b=1, c=2: 0, []),
        (lambda a, b=1: 0, ["c is gone"]),
        (lambda a, b=1, *, d=2: 0, ["c is gone"]),
        (lambda a, d=0, b=1, *, c=2: 0, ["b has lost position 1"]),
        (lambda b=1, a=0, *, c=2: 0, ["a has lost position 0", "b has lost position 1"]),
        (lambda a, *, b=1, c=2: 0, ["b has lost position 1"]),
        (lambda a, /, b=1, *, c=2: 0, ["a has lost keyword"]),
        (lambda a, b=1, *, c=3: 0, ["c has lost default 2"]),
        (lambda a, b=1, *, c: 0, ["c has lost default 2", "c is now required"]),
        (lambda a, b=1, *, c=2, d: 0, ["d is now required"]),
    ],
)
def test_changes_to_a_function_are_judged(new, expected):
    found = changes(module_of(f=lambda a, b=1, *, c=2: 0), module_of(f=new))
    assert found == [f"m.f(): {problem}" for problem in expected]


def test_a_name_may_be_added_but_not_renamed():
    assert changes(module_of(f=lambda: 0), module_of(f=lambda: 0, g=lambda needed: 0)) == []
    assert changes(module_of(f=lambda: 0), module_of(g=lambda: 0)) == [
        "m: f is gone",
        "m.f() is gone",
    ]


def test_changes_to_a_class_that_is_only_returned_are_judged():
    @dataclasses.dataclass
    class Old:
        table: int
        notes: int

        @property
        def cost(self): ...

        def save(self, path): ...

    @dataclasses.dataclass
    class New:
        table: int
        extra: int

        def cost(self): ...

        def save(self, path, mode): ...

    def old() -> Old: ...

    def new() -> New: ...

    assert changes(module_of(f=old), module_of(f=new)) == [
        "m.f() result: cost has lost attribute",
        "m.f() result: notes is gone",
        "m.f() result.save(): mode is now required",
    ]


def test_an_error_keeps_its_base_and_its_exit_code():
    base = type("Base", (Exception,), {"exit_code": 2})
    old, new = type("Old", (base,), {}), type("New", (Exception,), {"exit_code": 3})
    assert changes(module_of(Base=base, Bad=old), module_of(Base=base, Bad=new)) == [
        "m.Bad: (caught as) has lost Base",
        "m.Bad: exit_code has lost is 2",
    ]


def command_of(name="run", **parameters):
    """Describe a program with one command, whose parameters are given as (type, Typer's info)."""

    def run(): ...

    run.__signature__ = inspect.Signature(
        inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY, annotation=kind, default=info)
        for key, (kind, info) in parameters.items()
    )
    app = typer.Typer(add_completion=False, callback=lambda: None)
    app.command(name)(run)
    return describe_command("$", typer.main.get_command(app))


ARGUMENT, OPTION, NEEDED = (str, typer.Argument()), (int, typer.Option(1)), (int, typer.Option())
COMMAND = {"a": ARGUMENT, "b": ARGUMENT, "n": OPTION}


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        (COMMAND | {"m": OPTION}, []),
        ({"a": ARGUMENT, "b": ARGUMENT, "inner": (int, typer.Option(1, "--m", "--n"))}, []),
        (COMMAND | {"name": "walk"}, [" is gone"]),
        ({"a": ARGUMENT, "b": ARGUMENT, "m": OPTION}, [": --n is gone"]),
        ({"b": ARGUMENT} | COMMAND, [": A has lost position 0", ": B has lost position 1"]),
        (COMMAND | {"n": (int, typer.Option(2))}, [": --n has lost default 1"]),
        (COMMAND | {"m": NEEDED}, [": --m is now required"]),
        (COMMAND | {"c": ARGUMENT}, [": C is now required"]),
    ],
)
def test_changes_to_a_command_are_judged(new, expected):
    found = changes(command_of(**COMMAND), command_of(**new))
    assert found == [f"$ run{problem}" for problem in expected]


def spec_of(**keys):
    section = create_model("Section", **keys)
    return describe_keys(
        "spec", create_model("Spec", parts=(dict[str, list[section]] | None, None))
    )


KEYS = {"first": (int, Field(0, alias="from")), "way": (Literal["a", "b"], "a")}


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        (KEYS | {"more": (int, 0), "way": (Literal["c", "b", "a"], "a")}, []),
        (KEYS | {"more": (create_model("More", needed=(int, ...)) | None, None)}, []),
        ({"inner": KEYS["first"], "way": KEYS["way"]}, []),
        (KEYS | {"first": (int, 0)}, ["from is gone"]),
        (KEYS | {"way": (Literal["a"], "a")}, ["way has lost choice 'b'"]),
        (KEYS | {"way": (Literal["a", "b"], "b")}, ["way has lost default 'a'"]),
        (KEYS | {"more": (int, ...)}, ["more is now required"]),
    ],
)
def test_changes_to_a_spec_are_judged(new, expected):
    found = changes(spec_of(**KEYS), spec_of(**new))
    assert found == [f"spec.parts.NAME[]: {problem}" for problem in expected]


def test_changes_to_the_server_are_judged():
    ask, show = Mock(path="/ask", methods={"POST"}), Mock(path="/show", methods={"GET"})
    old = describe_server([ask, show], {"/ask": create_model("Old", sql=(str, ...))})
    new = describe_server([ask], {"/ask": create_model("New", text=(str, ...))})
    assert changes(old, new) == [
        "POST /ask: sql is gone",
        "POST /ask: text is now required",
        "GET /show is gone",
    ]


if __name__ == "__main__":
    print(as_text(describe_noisewall()))
