"""The verbs that change tasks."""

import argparse
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from orchestrator.cli.arguments import Verbs, board_of, json_object, text_from
from orchestrator.cli.card_flags import acting_name, add_card_flags, new_task
from orchestrator.cli.output import say, say_json, warn
from orchestrator.errors import Conflict, UnknownTask, UsageError

if TYPE_CHECKING:
    from orchestrator.store.store import Store

# Changes one task, and returns the lines to print and what to add to its JSON.
Change = Callable[["Store", str], tuple[list[str], dict[str, Any]]]


def register(verbs: Verbs) -> None:
    create = verbs.add("create", _create, "add a task")
    create.add_argument("title")
    create.add_argument("--triage", action="store_true", help="a rough idea, to be decomposed or specified")
    add_card_flags(create)
    create.add_argument("--created-by", metavar="NAME")

    comment = verbs.add("comment", _comment, "comment on a task")
    comment.add_argument("id", metavar="ID")
    comment.add_argument("text", nargs="*", help="- reads standard input")
    comment.add_argument("--file", "--body-file", metavar="PATH", help="read the comment from a file")
    comment.add_argument("--author", metavar="NAME")

    assign = verbs.add("assign", _assign, "give a task to a profile")
    assign.add_argument("id", metavar="ID")
    assign.add_argument("profile", help="a profile's name, or none")

    for name, handler, summary in (("link", _link, "make CHILD wait for PARENT"), ("unlink", _unlink, "undo a link")):
        parser = verbs.add(name, handler, summary)
        parser.add_argument("parent", metavar="PARENT")
        parser.add_argument("child", metavar="CHILD")

    complete = verbs.add("complete", _complete, "mark tasks done")
    complete.add_argument("ids", metavar="ID", nargs="+")
    complete.add_argument("--result", metavar="TEXT", help="a short line on the task")
    complete.add_argument("--summary", metavar="TEXT", help="the handoff to later tasks; - reads standard input")
    complete.add_argument("--metadata", metavar="JSON", type=json_object, help="facts that go with the handoff")

    archive = verbs.add("archive", _archive, "put tasks away, with their unfinished subtasks")
    archive.add_argument("ids", metavar="ID", nargs="+")


def change_each(args: argparse.Namespace, ids: list[str], change: Change) -> int:
    """One task's refusal stops no other, and makes the exit status 1."""
    board = board_of(args)
    if not board.path.exists():
        raise UnknownTask(ids[0])
    status = 0
    with board.write() as store:
        for task_id in dict.fromkeys(ids):
            try:
                lines, details = change(store, task_id)
            except (UnknownTask, Conflict) as error:
                warn(f"triago: {error}")
                status, lines, details = 1, [], {"ok": False, "reason": str(error)}
            if args.json:
                say_json({"task_id": task_id, "ok": True} | details, one_line=True)
            elif lines:
                say("\n".join(lines))
    return status


def _create(args: argparse.Namespace) -> None:
    from orchestrator.board.create import create
    from orchestrator.board.shapes import task_json

    new = new_task(args, args.title, triage=args.triage, created_by=args.created_by)
    with board_of(args).write() as store:
        task = create(store, new)
    if args.json:
        say_json(task_json(task))
    else:
        say(f"Created {task.id}  ({task.status}, assignee={task.assignee or '-'})")


def _comment(args: argparse.Namespace) -> int:
    from orchestrator.board.comments import comment

    if bool(args.text) == bool(args.file):
        raise UsageError("Give the comment as text, as - for standard input, or with --file.")
    body = text_from("comment", " ".join(args.text), args.file) or ""

    def change(store: "Store", task_id: str) -> tuple[list[str], dict[str, Any]]:
        comment(store, task_id, args.author or acting_name(), body)
        return [f"Commented on {task_id}"], {}

    return change_each(args, [args.id], change)


def _assign(args: argparse.Namespace) -> int:
    from orchestrator.board.assignment import assign

    def change(store: "Store", task_id: str) -> tuple[list[str], dict[str, Any]]:
        task = assign(store, task_id, args.profile)
        if task.assignee and not board_of(args).home.roster.find(task.assignee):
            warn(f"There is no profile '{task.assignee}' yet. `triago profile create {task.assignee}` makes it.")
        line = f"Assigned {task.id} to {task.assignee or 'nobody'} ({task.status})"
        return [line], {"assignee": task.assignee, "status": task.status}

    return change_each(args, [args.id], change)


def _link(args: argparse.Namespace) -> int:
    from orchestrator.board.dependencies import link

    def change(store: "Store", task_id: str) -> tuple[list[str], dict[str, Any]]:
        task = link(store, args.parent, task_id)
        gated = task.status == "todo" and not store.tasks.get(args.parent).finished
        return [f"{task.id} now waits for {args.parent} ({task.status})"], {"status": task.status, "gated": gated}

    return change_each(args, [args.child], change)


def _unlink(args: argparse.Namespace) -> int:
    from orchestrator.board.dependencies import unlink

    def change(store: "Store", task_id: str) -> tuple[list[str], dict[str, Any]]:
        task = unlink(store, args.parent, task_id)
        lines = [f"{task.id} no longer waits for {args.parent} ({task.status})"]
        waiting = {other.id for other in store.links.dependants(args.parent)}
        if still := [part.id for part in store.parts.subtasks(task.id) if part.id in waiting and not part.closed]:
            lines.append(f"Its subtasks still do: {', '.join(still)}")
        return lines, {"status": task.status}

    return change_each(args, [args.child], change)


def _complete(args: argparse.Namespace) -> int:
    from orchestrator.board.closing import complete
    from orchestrator.cli.plan_view import named

    if len(set(args.ids)) > 1 and (args.summary is not None or args.metadata is not None):
        raise UsageError("--summary and --metadata describe one task's work. Complete the tasks one at a time.")
    summary = text_from("summary", args.summary, None)

    def change(store: "Store", task_id: str) -> tuple[list[str], dict[str, Any]]:
        ready = complete(store, task_id, result=args.result, summary=summary, metadata=args.metadata)
        lines = [f"Completed {task_id}", *(f"  now ready: {named(task)}" for task in ready)]
        return lines, {"promoted": [task.id for task in ready]}

    return change_each(args, args.ids, change)


def _archive(args: argparse.Namespace) -> int:
    from orchestrator.board.closing import archive
    from orchestrator.cli.plan_view import named

    gone: set[str] = set()

    def change(store: "Store", task_id: str) -> tuple[list[str], dict[str, Any]]:
        if task_id in gone:
            return [], {"cancelled": [], "left_waiting": []}
        done = archive(store, task_id)
        gone.update(task.id for task in done.cancelled)
        waiting = [task for task in done.left_waiting if task.id not in args.ids]
        lines = [f"Archived {task_id}", *(f"  cancelled: {named(task)}" for task in done.cancelled)]
        lines += [f"  left waiting: {named(task)}" for task in waiting]
        if waiting:
            lines.append("Unfinished work releases nothing. To free a task: triago unlink PARENT CHILD")
        return lines, {"cancelled": [t.id for t in done.cancelled], "left_waiting": [t.id for t in waiting]}

    return change_each(args, args.ids, change)
