"""`triago project`, and the offer that `plan` makes in a repository that is not one yet."""

import argparse
from textwrap import indent
from typing import TYPE_CHECKING

from orchestrator.cli.arguments import Verbs, actor, board_of, interruptible, warn_of
from orchestrator.cli.output import ProgressLine, ask, say, say_json, table, warn
from orchestrator.domain.problem import UsageError
from orchestrator.home import Home, repository_here

if TYPE_CHECKING:
    from orchestrator.board.board import Board


def register(verbs: Verbs) -> None:
    project = verbs.add("project", _project, "give this repository a board of its own, or show and change it")
    project.add_argument("--setup", metavar="CMD", help="runs in each new worktree; an empty one removes it")
    project.add_argument("--check", metavar="CMD", help="must pass after each task that changes files, and at a merge")
    project.add_argument("--base", metavar="BRANCH", help="where work starts and is merged; at first, the current one")
    project.add_argument("--remove", action="store_true", help="part the repository and the board; the cards stay")


def board_for_idea(args: argparse.Namespace, *, may_ask: bool) -> "Board":
    """The board for `plan`. In a repository that the card would not use, it offers a project or says so."""
    board = board_of(args)
    if args.workspace or actor().is_worker or board.home.project_board or not repository_here():
        return board
    from orchestrator.operations import projects

    if (repository := projects.unused_repository(board)) is None:
        return board
    if other := projects.project_of(board):
        warn(f"triago: the repository {repository} was not used. The board {board.slug} works in {other.repository}.")
        return board
    if may_ask and not (args.board or board.home.names_a_board):
        say(
            f"{repository} is not a project yet. In a project, agents work on branches of it, and models see its files."
        )
        if ask("Make it one? [y]es, or [n]o to work in an empty folder: ").lower() in ("y", "yes"):
            warn_of(projects.save(board.home, actor(), None, projects.Wanted()).warnings)
            say('To have every task tested: triago project --setup "COMMAND" --check "COMMAND"')
            return board_of(args)
    warn(f"triago: the repository {repository} was not used, so the card is scratch. To use it: triago project")
    return board


def _project(args: argparse.Namespace) -> None:
    from orchestrator.operations import projects

    wanted = projects.Wanted(args.setup, args.check, args.base)
    if args.remove:
        if wanted != projects.Wanted():
            raise UsageError("--remove takes no other setting.")
        removed = projects.remove(board := board_of(args), actor())
        if args.json:
            say_json(projects.project_json(board, removed))
        else:
            say(f"{removed.repository} is no longer a project. Its cards stay: triago --board {board.slug} list")
        return
    with interruptible(), ProgressLine() as line:
        saved = projects.save(Home.locate(), actor(), args.board, wanted, line.update)
    if args.json:
        say_json(saved.json())
    else:
        project = saved.project
        facts = {"repository": project.repository, "base": project.base, "setup": project.setup, "check": project.check}
        say(f"{'Made the project' if saved.is_new else 'Project'} {saved.board.slug}")
        say(indent(table([[name, value or "none"] for name, value in facts.items()]), "  "))
        for result in saved.tried:
            say(f"On {project.base}, {result}" + (f":\n{indent(result.output, '  ')}" if result.problem else ""))
    warn_of(saved.warnings)
