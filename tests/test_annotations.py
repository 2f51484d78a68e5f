"""From Python 3.14 an annotation is evaluated after its class is built, and sees all the class's names."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGES = ("talaria", "acp_server", "agent", "tools", "sessions")
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def names_bound_by(statement):
    if isinstance(statement, (*FUNCTIONS, ast.ClassDef)):
        return {statement.name}
    if isinstance(statement, ast.AnnAssign):  # even with no value, as a dataclass with slots binds it
        return names_in([statement.target])
    if isinstance(statement, ast.Assign):
        return names_in(statement.targets)
    return set()


def annotations_of(statement):
    if isinstance(statement, ast.AnnAssign):
        return [statement.annotation]
    if isinstance(statement, FUNCTIONS):
        arguments = [node for node in ast.walk(statement.args) if isinstance(node, ast.arg)]
        return filter(None, [statement.returns, *(argument.annotation for argument in arguments)])
    return []


def names_in(trees):
    return {node.id for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Name)}


def shadowed_names(source):
    """The names in annotations that their class binds on the same line or further down."""
    found = []
    for node in ast.walk(ast.parse(source)):
        if not isinstance(node, ast.ClassDef):
            continue
        bound = set()
        for statement in reversed(node.body):
            bound |= names_bound_by(statement)
            found += [f"{node.name}.{name}" for name in names_in(annotations_of(statement)) & bound]
    return found


@pytest.mark.parametrize(
    "body",
    ["day: date.Day; date: int = 1", "date: date = None", "def date(self, day: date): ..."],
)
def test_a_shadowed_annotation_is_found(body):
    assert shadowed_names(f"class Event:\n    {body}") == ["Event.date"]


@pytest.mark.thorough
def test_no_class_shadows_a_name_that_its_annotations_use():
    files = [path for package in PACKAGES for path in (ROOT / package).rglob("*.py")]
    sources = [path for path in files if not path.is_relative_to(ROOT / "talaria/frontends/evals/suite")]
    assert [name for path in sources for name in shadowed_names(path.read_bytes())] == []
