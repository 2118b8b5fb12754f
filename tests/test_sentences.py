"""No sentence holds a command. A command is a `Remedy`, which each front door renders in its own way."""

import ast
import re
from pathlib import Path

from orchestrator.cli.main import build_parser
from orchestrator.views.wording import BUTTONS

ROOT = Path(__file__).parents[1]
PACKAGES = ("orchestrator", "decomposer", "specifier", "profiles", "prompts")
COMMAND = re.compile(r"(?<![\w/.])triago [a-z-]")


def trees():
    for path in sorted(path for package in PACKAGES for path in (ROOT / package).rglob("*.py")):
        # The plugin runs inside Hermes, and can import nothing of Triago's. Migrations quote what old releases wrote.
        if "plugin" not in path.parts and path.parts[-2:] != ("store", "schema.py"):
            yield path.relative_to(ROOT), ast.parse(path.read_text())


def name_of(node):
    return getattr(node.func, "id", "") if isinstance(node, ast.Call) else ""


def sentences(path, tree):
    """The command line is a front door, so only its errors count. Elsewhere all text does, but for docstrings."""
    parts = [node for node in ast.walk(tree) if isinstance(node, ast.Raise)] if "cli" in path.parts else [tree]
    docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    nodes = (node for part in parts for node in ast.walk(part) if node not in docstrings)
    return [node for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]


def test_no_sentence_holds_a_command():
    found = [
        f"{path}:{text.lineno}"
        for path, tree in trees()
        for text in sentences(path, tree)
        # A text that starts with "#" is a comment in a file that Triago writes.
        if COMMAND.search(text.value) and not text.value.startswith("#")
    ]
    assert found == []


def test_no_error_takes_in_another_as_text():
    """The text of an error has its commands. As a piece, it keeps them apart."""
    found = [
        f"{path}:{node.lineno}"
        for path, tree in trees()
        for handler in ast.walk(tree)
        if isinstance(handler, ast.ExceptHandler) and handler.name and catches_a_problem(handler)
        for node in ast.walk(handler)
        if isinstance(node, ast.Raise) and re.search(rf"\{{{handler.name}\}}|str\({handler.name}\)", ast.unparse(node))
    ]
    assert found == []


def catches_a_problem(handler):
    return re.search(r"Conflict|InvalidInput|(Triago|Workspace|Store|Config|Model)Error", ast.unparse(handler.type))


def test_every_remedy_and_button_names_a_verb():
    written = {
        node.args[0].value
        for _, tree in trees()
        for node in ast.walk(tree)
        if name_of(node) in ("Remedy", "_do") and node.args and isinstance(node.args[0], ast.Constant)
    }
    verbs = next(action.choices for action in build_parser()._actions if action.choices)
    assert {command.split()[0] for command in {*written, *BUTTONS} - {""}} - set(verbs) == set()
