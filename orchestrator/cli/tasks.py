"""The verbs that add tasks, and change their text, assignee, links and holds."""

import argparse
from dataclasses import replace
from typing import TYPE_CHECKING

from orchestrator.cli.arguments import (
    Printout,
    Verbs,
    actor,
    add_body_flags,
    add_card_flags,
    add_filter_flags,
    add_report_flags,
    add_worker_model_flag,
    add_workflow_flags,
    add_workspace_flag,
    board_of,
    budget_note,
    change_each,
    dollars,
    filter_of,
    for_each_task,
    has_filter,
    new_task,
    say_result,
    text_from,
    warn_of,
)
from orchestrator.cli.output import cut, warn
from orchestrator.domain.problem import UsageError

if TYPE_CHECKING:
    from orchestrator.board.board import Board

_TITLE_CHARACTERS = 70


def register(verbs: Verbs) -> None:
    create = verbs.add("create", _create, "add a task")
    create.add_argument("title")
    create.add_argument("--triage", action="store_true", help="a rough idea, to be decomposed or specified")
    create.add_argument("--part-of", metavar="ROOT", help="make it a subtask of this task, which then waits for it")
    add_card_flags(create)
    add_worker_model_flag(create, "--model", "subtasks inherit it")
    create.add_argument("--created-by", metavar="NAME", help="recorded as its author")

    comment = verbs.add_for_task("comment", _comment, "comment on a task")
    comment.add_argument("text", nargs="*", help="- reads standard input")
    comment.add_argument("--file", "--body-file", metavar="PATH", help="read the comment from a file")
    comment.add_argument("--author", metavar="NAME", help="recorded as its author")

    assign = verbs.add_for_task("assign", _assign, "give a task to a profile")
    assign.add_argument("profile", help="a profile's name, or none")

    for name, handler, summary in (("link", _link, "make CHILD wait for PARENT"), ("unlink", _unlink, "undo a link")):
        parser = verbs.add(name, handler, summary)
        parser.add_argument("parent", metavar="PARENT", help="the prerequisite")
        parser.add_argument("id", metavar="CHILD", help="the task that waits")

    edit = verbs.add("edit", _edit, "change tasks' text, priority, tags, workspace, status or recorded result")
    edit.add_argument("ids", metavar="ID", nargs="+")
    edit.add_argument("--title", help="the new title")
    add_body_flags(edit)
    edit.add_argument("--priority", metavar="N", type=int, help="higher goes first")
    edit.add_argument("--tag", action="append", default=[], help="add a tag (repeatable)")
    edit.add_argument("--untag", metavar="TAG", action="append", default=[], help="remove a tag (repeatable)")
    edit.add_argument("--status", choices=["triage", "ready"], help="ready skips triage, or reopens a closed task")
    edit.add_argument("--check", metavar="CMD", help="set its check; an empty one removes it")
    add_worker_model_flag(edit, "--model", "an empty one removes it")
    add_workspace_flag(edit, "also for its open subtasks")
    edit.add_argument(
        "--budget", metavar="USD", type=lambda text: text and dollars(text), help="an empty one removes it"
    )
    edit.add_argument("--mend", action="store_true", help="store its malformed values as they are shown")
    add_report_flags(edit)
    add_workflow_flags(edit, "stored for other programs; an empty one removes it")

    hold = verbs.add("hold", _hold, "keep tasks, and their subtasks, from all automation")
    hold.set_defaults(holding=True)
    hold.add_argument("ids", metavar="ID", nargs="+")
    release = verbs.add("release", _release, "undo a hold, or let a card with an outsider's text start")
    release.set_defaults(holding=False)
    release.add_argument("ids", metavar="ID", nargs="*")
    release.add_argument("--all", action="store_true", help="every held task that the filters match")
    add_filter_flags(release)


def _create(args: argparse.Namespace) -> None:
    from orchestrator.board.details import task_json
    from orchestrator.operations.tasks import create

    new = new_task(args, args.title, triage=args.triage, created_by=args.created_by)
    made = create(board_of(args), actor(), replace(new, part_of=args.part_of))
    warn_of(made.warnings)
    task = made.task
    say_result(args, task_json(task), f"Created {task.id}  ({task.status}, assignee={task.assignee or '-'})")


def _comment(args: argparse.Namespace) -> int:
    from orchestrator.operations.comments import comment

    if bool(args.text) == bool(args.file):
        raise UsageError("Give the comment as text, as - for standard input, or with --file.")
    body = text_from("comment", " ".join(args.text), args.file) or ""

    def change(board: "Board", task_id: str) -> Printout:
        sent = comment(board, actor(), task_id, body, args.author)
        return [f"Commented on {task_id}", *(f"  {line}" for line in sent.sentences)], sent.json()

    return change_each(args, [args.id], change)


@for_each_task
def _assign(args: argparse.Namespace, board: "Board", task_id: str) -> Printout:
    from orchestrator.operations.tasks import assign

    changed = assign(board, actor(), task_id, args.profile)
    warn_of(changed.warnings)
    task = changed.task
    line = f"Assigned {task.id} to {task.assignee or 'nobody'} ({task.status})"
    return [line], {"assignee": task.assignee, "status": task.status}


@for_each_task
def _link(args: argparse.Namespace, board: "Board", task_id: str) -> Printout:
    from orchestrator.operations.tasks import link

    task = link(board, actor(), args.parent, task_id)
    with board.read() as store:
        gated = task.status == "todo" and not store.tasks.get(args.parent).finished
    return [f"{task.id} now waits for {args.parent} ({task.status})"], {"status": task.status, "gated": gated}


@for_each_task
def _unlink(args: argparse.Namespace, board: "Board", task_id: str) -> Printout:
    from orchestrator.operations.tasks import unlink

    task = unlink(board, actor(), args.parent, task_id)
    return [f"{task.id} no longer waits for {args.parent} ({task.status})"], {"status": task.status}


def _edit(args: argparse.Namespace) -> int:
    from orchestrator.operations.tasks import Edit, edit, mend

    wanted = Edit(
        title=args.title,
        body=text_from("body", args.body, args.body_file),
        priority=args.priority,
        add_tags=tuple(args.tag),
        remove_tags=tuple(args.untag),
        result=args.result,
        summary=text_from("summary", args.summary, None),
        metadata=args.metadata,
        status=args.status,
        check=args.check,
        model_override=args.model_override,
        budget_usd=args.budget,
        workflow_template_id=args.workflow_template_id,
        current_step_key=args.current_step_key,
    )
    if wanted == Edit() and not (args.mend or args.workspace):
        raise UsageError("Give something to change, such as --title or --body.")

    def change(board: "Board", task_id: str) -> Printout:
        fields = mend(board, actor(), task_id) if args.mend else []
        if wanted != Edit() or args.workspace:
            fields += edit(board, actor(), task_id, wanted, args.workspace)
        return [f"Edited {task_id}: {', '.join(fields) or 'nothing changed'}"], {"fields": fields}

    return change_each(args, args.ids, change)


def _release(args: argparse.Namespace) -> int | None:
    from orchestrator.operations.tasks import releasable

    if args.all == bool(args.ids) or (args.ids and has_filter(args)):
        raise UsageError("Give ids, or --all with any filters.")
    if args.all:
        args.ids, to_name = releasable(board_of(args), filter_of(args))
        if to_name:
            warn(f"Still held until you name them, since each was stopped, limited or turned down: {' '.join(to_name)}")
        if not args.ids:
            warn("No held task was released.")
            return 0
    return _hold(args)


@for_each_task
def _hold(args: argparse.Namespace, board: "Board", task_id: str) -> Printout:
    from orchestrator.board.details import holder
    from orchestrator.operations.tasks import Changed, hold, release

    if args.holding:
        changed = Changed(hold(board, actor(), task_id), [])
    else:
        changed = release(board, actor(), task_id, by_name=not args.all)
    with board.read() as store:
        held_by = holder(store, task_id)
    lines = [f"Held {task_id}"] if args.holding else [f"Released {task_id}", *budget_note(board, changed.task)]
    if changed.start:
        lines.append(f"  {cut(changed.task.title, _TITLE_CHARACTERS)}: it {changed.start.words}.")
    lines += changed.warnings
    if held_by not in (None, task_id):
        lines.append(f"Its root {held_by} is still held.")
    if args.holding and changed.task.status == "running":
        lines.append(f"Its present run goes on. To stop that: triago reclaim {task_id}")
    return lines, {"held": held_by is not None} | changed.start_json
