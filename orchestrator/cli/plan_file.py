"""Writes a plan as YAML for a person to edit, and reads it back. JSON can be read too, since it is valid YAML."""

import io
import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import walk_tree

from decomposer.plan import Plan, as_document
from orchestrator.domain.plan import StoredPlan
from orchestrator.domain.problem import InvalidInput, Remedy, TriagoError
from profiles import yaml_file
from prompts.overrides import HomeFileError

T = TypeVar("T")

_CUT_AT_A_HASH = re.compile(r"""^[ -]{0,6}(title|body|rationale): +(?:[^"'|>\s].* )?#\S""", re.MULTILINE)
_LISTS = ("needs", "paths", "new_paths")
_HEADER = "# Retitle, reassign, add or remove tasks. `needs` lists the keys that a task waits for.\n"
_TREE_HEADER = "# `part_of` is the key of a task's epic. A task also waits for what its epic needs.\n"


def as_yaml(stored: StoredPlan) -> str:
    document, out, yaml = as_document(Plan.model_validate_json(stored.content)), io.StringIO(), YAML()
    yaml.width = 1 << 20
    # Bodies of several lines are written as blocks.
    walk_tree(document)
    yaml.dump(document, out)
    return _HEADER + (_TREE_HEADER if any("part_of" in task for task in document["tasks"]) else "") + out.getvalue()


def parsed(text: str, source: str) -> Any:
    """Every value is read as text, so that `key: 1` or `title: 1.10` means what was typed."""
    yaml_file.parse(text, Path(source))
    if cut := _CUT_AT_A_HASH.search(text):
        line = text.count("\n", 0, cut.start()) + 1
        raise InvalidInput(f"{source}, line {line}: YAML would drop the words from # on. Put the text in quotes.")
    document = YAML(typ="base").load(text) or {}
    tasks = document.get("tasks")
    for task in tasks if isinstance(tasks, list) else ():
        if isinstance(task, dict):
            blank = [
                name
                for name in ("assignee", "risk", "acceptance", "epic", "part_of", *_LISTS)
                if task.get(name) in ("", "null", "~")
            ]
            task.update(dict.fromkeys(blank))
            for name in _LISTS:
                if isinstance(task.get(name), str):
                    task[name] = [entry.strip() for entry in task[name].split(",")]
    return document


def edited(stored: StoredPlan, accept: Callable[[Any], T]) -> T | None:
    """Opens the plan in the user's editor and passes the result to `accept`. Returns None if nothing was changed."""
    descriptor, name = tempfile.mkstemp(prefix=f"triago-plan-{stored.revision}-", suffix=".yaml")
    path, before = Path(name), as_yaml(stored)
    with os.fdopen(descriptor, "w", encoding="utf-8") as file:
        file.write(before)
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    try:
        # The command goes through the shell, as in git, because $EDITOR may hold arguments: `code --wait`.
        if subprocess.run(f"{editor} {shlex.quote(name)}", shell=True, check=False).returncode:
            raise InvalidInput(f"The editor ({editor}) failed.")
        text = yaml_file.read_text(path)
        result = None if text == before else accept(parsed(text, name))
    except (TriagoError, HomeFileError) as error:
        raise InvalidInput(error, Remedy("revise", (stored.task_id,), f"--file {path}", "Your edit is kept")) from None
    path.unlink()
    return result
