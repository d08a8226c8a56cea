"""Every public function is documented, and the examples in docstrings run."""

import doctest
import inspect
import re
from importlib import import_module
from pathlib import Path

import pytest

import noisewall

SOURCE = Path(noisewall.__file__).parent
WITH_EXAMPLES = sorted(
    ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts)
    for path in SOURCE.rglob("*.py")
    if ">>> " in path.read_text("utf-8")
)
PACKAGES = [
    noisewall,
    *filter(inspect.ismodule, (getattr(noisewall, n) for n in noisewall.__all__)),
]
FUNCTIONS = [
    own
    for package in PACKAGES
    for name in package.__all__
    if inspect.isfunction(own := getattr(package, name))
]


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_the_examples_run(name, tmp_path, monkeypatch):
    if name.startswith("noisewall.audit"):
        pytest.importorskip("ortools")
    monkeypatch.setattr("noisewall.starters.demo._SIDE", 26)
    for example in doctest.DocTestFinder().find(import_module(name)):
        (folder := tmp_path / example.name).mkdir()
        monkeypatch.chdir(folder)
        monkeypatch.setattr(
            "platformdirs.user_data_path", lambda *_, own=folder, **__: own / "data"
        )
        assert not doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example).failed


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda own: own.__name__)
def test_a_public_function_documents_its_parameters(function):
    documented = re.findall(r"(?m)^    \**([\w, ]+): ", inspect.getdoc(function))
    names = {name for line in documented for name in line.split(", ")}
    assert [name for name in inspect.signature(function).parameters if name not in names] == []
