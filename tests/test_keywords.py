"""One idea has one name in every public function and command."""

import inspect
import re

import polars as pl
import pytest
import typer

import noisewall
from noisewall import InputError, cli, protect
from test_docs import ROOT
from test_docstrings import PACKAGES

# For each usual name, the others that mean the same. Only those in ALSO may be used.
SYNONYMS = {
    "spec": "source config",
    "data": "df frame records dataset",
    "out": "output dest destination",
    "epsilon": "eps",
    "budgets": "frontier epsilons rhos",
    "seed": "random_state rng",
    "progress": "verbose quiet",
    "workers": "n_jobs jobs threads cores",
    "id": "contributor person uid person_id",
    "max_rows": "max_contributions rows_per_person",
    "weight": "weights",
    "method": "algorithm",
    "quasi": "known quasi_identifiers",
    "sensitive": "secret",
    "key_file": "key keyfile",
    "swap_rate": "rate",
    "report": "audit",
    "confidence": "alpha confidence_level",
    "separator": "sep delimiter",
}
ALSO = {
    "explain": {"source": "spec"},
    "plan": {"frontier": "budgets"},
    "compare": {"known": "quasi", "secret": "sensitive"},
    "audit.link": {"known": "quasi", "secret": "sensitive"},
    "protect.pseudonymise": {"key": "key_file"},
    "protect.swap": {"rate": "swap_rate"},
    "protect.release": {"by": "method", "audit": "report"},
    "protect.suppress_table": {"contributor": "id"},
    "models.LinearRegression.confidence_intervals": {"level": "confidence"},
    "models.LogisticRegression.confidence_intervals": {"level": "confidence"},
}


def signatures():
    """Yield the name and the parameters of each public function, class and method."""
    for package in PACKAGES:
        for name in package.__all__:
            thing, place = getattr(package, name), f"{package.__name__}.{name}"[len("noisewall.") :]
            is_class = inspect.isclass(thing) and not issubclass(thing, Exception)
            is_result = name in ("Inference", "EpsilonBound", "Estimates") or "Protected" in name
            if inspect.isfunction(thing) or (is_class and not is_result and "Table" not in name):
                yield place, inspect.signature(thing).parameters
            for own, method in inspect.getmembers(thing, inspect.isfunction) if is_class else ():
                if own[0] != "_" and method.__module__.startswith("noisewall"):
                    yield f"{place}.{own}", inspect.signature(method).parameters


def misspelt(place, names):
    usual = {other: name for name, others in SYNONYMS.items() for other in others.split()}
    also = ALSO.get(place, {})
    wrong = [f"{name} for {usual[name]}" for name in names if name in usual and name not in also]
    return wrong + [f"lacks {name}" for pair in also.items() for name in pair if name not in names]


def test_no_function_has_a_name_of_its_own_for_a_shared_idea():
    found = dict(signatures())
    assert ALSO.keys() < found.keys()
    assert {place: own for place in found if (own := misspelt(place, found[place]))} == {}
    assert misspelt("new", ["data", "random_state"]) == ["random_state for seed"]


def keywords():
    return {name for place, own in signatures() for name in own if name not in ALSO.get(place, ())}


def lookalikes(names):
    """Return the names that differ only in underscores, word order or a word's usual variants."""
    variants = {"maximum": "max", "most": "max", "minimum": "min", "num": "n", "path": "file"}
    variants |= {"neighbours": "neighbors", "dir": "folder", "cols": "columns"}
    groups = {}
    for name in sorted(names):
        words = [variants.get(word, word) for word in name.split("_")]
        for key in {"".join(words), "".join(sorted(words))}:
            groups.setdefault(key, []).append(name)
    return [own for own in groups.values() if len(own) > 1]


def test_no_two_keywords_look_alike():
    assert lookalikes(keywords()) == []
    for name in ("rows_max", "dryrun", "key_path", "neighbours"):
        assert lookalikes(keywords() | {name})


def commands(command, words=()):
    yield " ".join(words), [own.opts for own in command.params if own.opts[0].startswith("--")]
    for name, own in getattr(command, "commands", {}).items():
        yield from commands(own, (*words, name))


def test_flags_are_spelt_as_keywords_are():
    """Only the command line has ways to print, and the ledger's and tokens' own commands."""
    its_own = {"json", "version", "reason", "unit", "allow", "revoke", "hierarchy", "matrix"}
    known = keywords() | its_own
    for command, options in commands(typer.main.get_command(cli.app)):
        place = command.replace(" ", ".").replace("-", "_")
        names = [[flag[2:].replace("-", "_") for flag in flags] for flags in options]
        assert [own for own, *_ in names if not {own, f"{own}s"} & known] == [], command
        others = {other: usual for usual, *rest in names for other in rest}
        assert others == {k: v for k, v in ALSO.get(place, {}).items() if k != "source"}, command


def test_the_manual_lists_every_other_name():
    page = (ROOT / "docs/commands.md").read_text("utf-8")
    for place, pairs in ALSO.items():
        function = place.rpartition("Regression.")[2]
        for other, usual in pairs.items():
            assert re.search(f"(?m)^\\| .*`{usual}`.*`{other}`.*`{function}`", page), other


PEOPLE = pl.DataFrame({"firm": [1, 1, 2, 3] * 5, "town": ["a", "a", "b", "c"] * 5})
SPEC = {"name": "x", "attributes": {"town": [*"abc"], "firm": [1, 2, 3]}, "privacy": {"rho": 1}}
SPEC |= {"tables": {"both": ["town", "firm"]}}


@pytest.mark.parametrize(
    ("call", "usual", "other", "value"),
    [
        (lambda **own: noisewall.explain(**own)["rho"], "spec", "source", SPEC),
        (
            lambda **own: protect.swap(PEOPLE, places="town", seed=1, **own).summary,
            "swap_rate",
            "rate",
            0.5,
        ),
        (
            lambda **own: protect.pseudonymise(PEOPLE, columns="firm", **own).records.rows(),
            "key_file",
            "key",
            "k",
        ),
        (
            lambda **own: protect.suppress_table(PEOPLE, "town", threshold=2, **own).report.rows(),
            "id",
            "contributor",
            "firm",
        ),
        (lambda **own: noisewall.audit.link(SPEC, data=PEOPLE, **own), "quasi", "known", ["firm"]),
        (
            lambda **own: noisewall.audit.link(SPEC, data=PEOPLE, **own),
            "sensitive",
            "secret",
            ["town"],
        ),
    ],
)
def test_both_names_do_the_same_and_not_together(call, usual, other, value, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = call(**{usual: value})
    assert found == call(**{other: value})
    with pytest.raises(InputError, match=f"{usual} and {other} mean the same"):
        call(**{usual: value, other: value})
    try:
        assert call() != found
    except InputError as error:
        assert f"{usual} is missing" in str(error) or usual == "spec"
