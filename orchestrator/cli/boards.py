"""boards create, list, switch and show."""

import argparse
from typing import TYPE_CHECKING, Any

from orchestrator.cli.arguments import Verbs, board_of
from orchestrator.cli.output import say, say_json, table, tally, warn

if TYPE_CHECKING:
    from orchestrator.board.board import Board


def register(verbs: Verbs) -> None:
    group = verbs.group("boards", "keep separate queues, each in a file of its own")
    create = group.add("create", _create, "add a board")
    create.add_argument("slug")
    create.add_argument("--name", default="")
    create.add_argument("--description", metavar="TEXT", default="")
    create.add_argument("--default-workdir", metavar="PATH", default="", help="the repository for its worktrees")
    create.add_argument("--switch", action="store_true", help="make it the current board")
    listing = group.add("list", _list, "list the boards", aliases=["ls"])
    listing.add_argument("--all", action="store_true", help="include those that Hermes archived")
    group.add("switch", _switch, "make a board the current one").add_argument("slug")
    group.add("show", _show, "show the current board")


def _json(board: "Board") -> dict[str, Any]:
    from orchestrator.board.boards import details

    with board.read() as store:
        counts = store.tasks.count_by_status()
    facts = {"db_path": str(board.storage), "is_current": board.slug == board.home.current_board}
    return details(board) | facts | {"counts": counts, "total": sum(counts.values())}


def _report(args: argparse.Namespace, board: "Board", line: str) -> None:
    if args.json:
        say_json(_json(board))
    else:
        say(line)


def _create(args: argparse.Namespace) -> None:
    from orchestrator.board.boards import create_board, switch_board
    from orchestrator.home import Home

    board = create_board(
        Home.locate(), args.slug, name=args.name, description=args.description, workdir=args.default_workdir
    )
    if args.switch:
        switch_board(board.home, board.slug)
    _report(args, board, f"Board {board.slug} is at {board.storage}{', and is the current one' if args.switch else ''}")


def _list(args: argparse.Namespace) -> None:
    from orchestrator.board.boards import all_boards
    from orchestrator.home import Home

    boards = [facts for facts in map(_json, all_boards(Home.locate())) if args.all or not facts["archived"]]
    if args.json:
        say_json(boards)
    else:
        say(table([["*" * b["is_current"], b["slug"], str(b["name"]), tally(b["counts"])] for b in boards]))


def _switch(args: argparse.Namespace) -> None:
    from orchestrator.board.boards import switch_board
    from orchestrator.home import Home

    board = switch_board(Home.locate(), args.slug)
    _report(args, board, f"The current board is {board.slug}")
    if board.home.current_board != board.slug:
        warn("HERMES_KANBAN_BOARD overrides that in this shell.")


def _show(args: argparse.Namespace) -> None:
    facts = _json(board_of(args))
    if args.json:
        say_json(facts)
        return
    facts["counts"] = tally(facts["counts"])
    names = ("slug", "name", "description", "default_workdir", "db_path", "counts")
    say(table([[name, str(facts[name])] for name in names if facts[name]]))
