"""prompts list and copy."""

import argparse

from orchestrator.cli.arguments import Verbs
from orchestrator.cli.output import say, table
from orchestrator.errors import Conflict, InvalidInput
from orchestrator.home import Home
from prompts.overrides import BUILT_IN


def register(verbs: Verbs) -> None:
    group = verbs.group("prompts", "override the templates from which prompts and briefs are made")
    group.add("list", _list, "list the templates, and which of them you override", json=False)
    group.add("copy", _copy, "copy a template into the home, where yours replaces it", json=False).add_argument("name")


def _names() -> list[str]:
    return sorted(path.name for path in BUILT_IN.iterdir())


def _list(_: argparse.Namespace) -> None:
    folder, names = Home.locate().own_prompts, _names()
    rows = [[name, f"yours: {folder / name}" if (folder / name).exists() else "built in"] for name in names]
    strays = [[path.name, "not used: no template has this name"] for path in folder.glob("*") if path.name not in names]
    say(table([*rows, *strays]))


def _copy(args: argparse.Namespace) -> None:
    if args.name not in _names():
        raise InvalidInput(f"There is no template '{args.name}'. `triago prompts list` shows them.")
    home = Home.locate()
    path = home.own_prompts / args.name
    if path.exists():
        raise Conflict(f"You already have {path}. Delete it to go back to the built-in one.")
    home.ensure()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes((BUILT_IN / args.name).read_bytes())
    say(str(path))
