"""The rules of the package's layout, checked on its source."""

import ast
import graphlib
import importlib.util
import re
from pathlib import Path

import pytest

import skalp
from skalp.criteria import Criterion
from skalp.policies import Policy
from skalp.search.base import SlackSearch
from skalp.solvers import Solver
from skalp.values import ValueFunction

ROOT = Path(skalp.__file__).parent
SOURCES = {path.relative_to(ROOT).as_posix(): path.read_text() for path in ROOT.rglob("*.py")}


def find_modules(pattern):
    return {name for name, source in SOURCES.items() if re.search(pattern, source)}


def list_subclass_names(base):
    return [name for kind in base.__subclasses__() for name in (kind.__name__, *list_subclass_names(kind))]


def list_imports(name):
    """The absolute names that the module's relative imports refer to."""
    package = ".".join(("skalp", *Path(name).parent.parts))
    for node in ast.walk(ast.parse(SOURCES[name])):
        if isinstance(node, ast.ImportFrom) and node.level:
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from ([module] if node.module else (f"{module}.{alias.name}" for alias in node.names))


@pytest.mark.parametrize("depth", [1, None], ids=["packages", "modules"])
def test_imports_have_no_cycle(depth):
    graph = {}
    for name in SOURCES.keys() - {"__init__.py"}:
        node = tuple(name.removesuffix(".py").removesuffix("/__init__").split("/"))[:depth]
        graph.setdefault(node, set()).update(
            {tuple(m.split("."))[1:][:depth] for m in list_imports(name)} - {node}
        )
    assert set(graphlib.TopologicalSorter(graph).static_order()) >= graph.keys()


def test_only_the_criterion_and_the_problems_read_the_discount():
    assert {name.split("/")[0] for name in find_modules(r"\._?discount\b")} == {"criteria", "problems"}


def test_no_module_tests_for_an_implementation_of_an_interface():
    names = [
        name
        for base in (Criterion, ValueFunction, Solver, SlackSearch, Policy)
        for name in list_subclass_names(base)
    ]
    assert "NetworkPolicy" in names
    assert not find_modules(rf"(isinstance|issubclass|type)\(.*\b({'|'.join(names)})\b")


def test_private_apis_of_other_libraries_are_used_in_one_module():
    assert find_modules(r"\b(sklearn|torch|scipy)(\.\w+)*\._[A-Za-z]|\._version\b") == {"_private_api.py"}


def test_no_module_reads_private_attributes_of_an_estimator():
    assert not find_modules(r"\b(est|estimator|winner)\._[a-z]")
