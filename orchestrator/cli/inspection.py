"""The verbs that only read."""

import argparse
from dataclasses import asdict

from orchestrator.cli.arguments import Verbs, board_of
from orchestrator.cli.output import say, say_json, table
from orchestrator.domain import Revision, Status

_SORTS = (
    "priority",
    "priority-desc",
    "created",
    "created-desc",
    "completed-desc",
    "status",
    "assignee",
    "title",
    "updated",
)


def register(verbs: Verbs) -> None:
    listing = verbs.add("list", _list, "list tasks, highest priority and oldest first", aliases=["ls"])
    whose = listing.add_mutually_exclusive_group()
    whose.add_argument("--mine", action="store_true", help="those of the acting profile")
    whose.add_argument("--assignee", metavar="PROFILE", type=str.lower)
    listing.add_argument("--status", type=str.lower, choices=[status.value for status in Status])
    listing.add_argument("--tenant", metavar="NAME")
    listing.add_argument("--tag", action="append", default=[], help="only with this tag (repeatable)")
    listing.add_argument("--archived", action="store_true", help="include archived tasks")

    listing.add_argument("--search", metavar="WORDS", default="", help="only with all these in the title, body or tags")
    listing.add_argument("--sort", choices=_SORTS, help="by default, the order in which tasks would start")

    show = verbs.add("show", _show, "show a task with its plan, comments and history")
    show.add_argument("id", metavar="ID")
    show.add_argument("--original", action="store_true", help="only the words it had before a model rewrote it")

    verbs.add("context", _context, "print the brief that a task's worker gets").add_argument("id", metavar="ID")
    verbs.add("runs", _runs, "list the attempts at a task").add_argument("id", metavar="ID")


def _list(args: argparse.Namespace) -> None:
    from orchestrator.board.shapes import task_json
    from orchestrator.board.views import waiting_label
    from orchestrator.store.tasks import TaskFilter

    board = board_of(args)
    assignee = (board.home.environ.get("HERMES_PROFILE") or board.home.active_profile) if args.mine else args.assignee
    with board.read() as store:
        tasks = store.tasks.matching(
            TaskFilter(
                args.status, assignee, args.tenant, args.tag, args.archived, args.search, args.sort or "priority"
            )
        )
        states = {} if args.json else {task.id: label for task in tasks if (label := waiting_label(store, task))}
    if args.json:
        say_json([task_json(task) for task in tasks])
        return
    rows = [
        [t.id, states.get(t.id, t.status), t.assignee or "-", t.title + (f" [{t.tenant}]" if t.tenant else "")]
        for t in tasks
    ]
    say(table(rows) or "No tasks.")


def _show(args: argparse.Namespace) -> None:
    from orchestrator.board import views
    from orchestrator.board.shapes import detail_json
    from orchestrator.cli.task_view import shown, worktree_if_any
    from orchestrator.dispatch.explain import why_not_running

    board = board_of(args)
    with board.read() as store:
        detail = views.detail(store, args.id)
        why = why_not_running(board, store, detail.task)
        worktree = worktree_if_any(board, store, detail.task)
    originals = detail.originals or [Revision(detail.task.title, detail.task.body)]
    if args.json:
        ours = {"not_running": why, "worktree": worktree and asdict(worktree)}
        say_json([asdict(wording) for wording in originals] if args.original else detail_json(detail) | ours)
    else:
        say("\n\n".join(map(str, originals)) if args.original else shown(detail, why, worktree))


def _context(args: argparse.Namespace) -> None:
    from orchestrator.board.context import worker_context

    with board_of(args).read() as store:
        text = worker_context(board_of(args), store, args.id)
    if args.json:
        say_json({"task_id": args.id, "worker_context": text})
    else:
        say(text)


def _runs(args: argparse.Namespace) -> None:
    from orchestrator.cli.task_view import runs_table

    with board_of(args).read() as store:
        runs = store.runs.of(store.tasks.get(args.id).id)
    if args.json:
        say_json([asdict(run) for run in runs])
    else:
        say(runs_table(runs) if runs else "No runs.")
