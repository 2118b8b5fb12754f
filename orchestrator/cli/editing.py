"""The verbs that write tasks, and change their text, owner, links and holds."""

import argparse
from typing import TYPE_CHECKING

from orchestrator.cli.arguments import Verbs, actor, board_of, text_from
from orchestrator.cli.bulk import Told, change_each
from orchestrator.cli.card_flags import add_body_flags, add_card_flags, add_report_flags, new_task
from orchestrator.cli.output import say, say_json, warn
from orchestrator.errors import UsageError

if TYPE_CHECKING:
    from orchestrator.store.store import Store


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

    edit = verbs.add("edit", _edit, "change a task's text, priority, tags, status or recorded result")
    edit.add_argument("id", metavar="ID")
    edit.add_argument("--title")
    add_body_flags(edit)
    edit.add_argument("--priority", metavar="N", type=int)
    edit.add_argument("--tag", action="append", default=[], help="add a tag (repeatable)")
    edit.add_argument("--untag", metavar="TAG", action="append", default=[], help="remove a tag (repeatable)")
    edit.add_argument("--status", choices=["triage", "ready"], help="ready skips triage, or reopens a closed task")
    edit.add_argument("--check", metavar="CMD", help="set its check; an empty one removes it")
    add_report_flags(edit)

    for name, summary in (("hold", "keep tasks, and their subtasks, from all automation"), ("release", "undo a hold")):
        parser = verbs.add(name, _hold, summary)
        parser.set_defaults(holding=name == "hold")
        parser.add_argument("ids", metavar="ID", nargs="+")


def _create(args: argparse.Namespace) -> None:
    from orchestrator.board.shapes import task_json
    from orchestrator.board.subtasks import create_as

    new = new_task(args, args.title, triage=args.triage, created_by=args.created_by)
    with board_of(args).write() as store:
        task = create_as(store, actor(), new)
    if args.json:
        say_json(task_json(task))
    else:
        say(f"Created {task.id}  ({task.status}, assignee={task.assignee or '-'})")


def _comment(args: argparse.Namespace) -> int:
    from orchestrator.board.comments import comment

    if bool(args.text) == bool(args.file):
        raise UsageError("Give the comment as text, as - for standard input, or with --file.")
    body = text_from("comment", " ".join(args.text), args.file) or ""

    def change(store: "Store", task_id: str) -> Told:
        comment(store, task_id, args.author or actor().name, body)
        return [f"Commented on {task_id}"], {}

    return change_each(args, [args.id], change)


def _assign(args: argparse.Namespace) -> int:
    from orchestrator.board.assignment import assign
    from orchestrator.board.team import team

    def change(store: "Store", task_id: str) -> Told:
        task = assign(store, task_id, args.profile)
        if task.assignee and not team(board_of(args).home).find(task.assignee):
            warn(f"There is no profile '{task.assignee}' yet. `triago profile create {task.assignee}` makes it.")
        line = f"Assigned {task.id} to {task.assignee or 'nobody'} ({task.status})"
        return [line], {"assignee": task.assignee, "status": task.status}

    return change_each(args, [args.id], change)


def _link(args: argparse.Namespace) -> int:
    from orchestrator.board.dependencies import link

    def change(store: "Store", task_id: str) -> Told:
        task = link(store, args.parent, task_id)
        gated = task.status == "todo" and not store.tasks.get(args.parent).finished
        return [f"{task.id} now waits for {args.parent} ({task.status})"], {"status": task.status, "gated": gated}

    return change_each(args, [args.child], change)


def _unlink(args: argparse.Namespace) -> int:
    from orchestrator.board.dependencies import unlink

    def change(store: "Store", task_id: str) -> Told:
        actor().check_is_person("unlink tasks")
        task = unlink(store, args.parent, task_id)
        return [f"{task.id} no longer waits for {args.parent} ({task.status})"], {"status": task.status}

    return change_each(args, [args.child], change)


def _edit(args: argparse.Namespace) -> int:
    from orchestrator.board.editing import Edit, edit

    body, summary = text_from("body", args.body, args.body_file), text_from("summary", args.summary, None)
    wanted = Edit(
        args.title,
        body,
        args.priority,
        tuple(args.tag),
        tuple(args.untag),
        args.result,
        summary,
        args.metadata,
        args.status,
        args.check,
    )
    if wanted == Edit():
        raise UsageError("Give something to change, such as --title or --body.")

    def change(store: "Store", task_id: str) -> Told:
        fields = edit(store, task_id, wanted, actor())
        return [f"Edited {task_id}: {', '.join(fields) or 'nothing changed'}"], {"fields": fields}

    return change_each(args, [args.id], change)


def _hold(args: argparse.Namespace) -> int:
    from orchestrator.board.holds import hold, holder, release

    def change(store: "Store", task_id: str) -> Told:
        if not args.holding:
            actor().check_is_person("release a hold")
        (hold if args.holding else release)(store, task_id, actor().name)
        lines, held = [f"{'Held' if args.holding else 'Released'} {task_id}"], holder(store, task_id)
        if held not in (None, task_id):
            lines.append(f"Its root {held} is still held.")
        if args.holding and store.tasks.get(task_id).status == "running":
            lines.append(f"Its present run goes on. To stop that: triago reclaim {task_id}")
        return lines, {"held": held is not None}

    return change_each(args, args.ids, change)
