"""The verbs that start and end a task's runs, and those that stop work and let it go on."""

import argparse
import re
import signal
import sys
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING

from orchestrator.cli.arguments import (
    Printout,
    Verbs,
    actor,
    add_report_flags,
    board_of,
    budget_note,
    change_each,
    duration,
    for_each_task,
    full_id,
    text_from,
    warn_if_paused,
    warn_of,
)
from orchestrator.cli.output import counted, named, one_line, say, say_json, warn
from orchestrator.domain.problem import Remedy, UsageError
from orchestrator.home import DEFAULT_BOARD, Home

if TYPE_CHECKING:
    from orchestrator.board.board import Board
    from orchestrator.operations.stopping import OnBoard, Outcome, ResumedTask

_OWN_ID_HELP = "a worker may leave out its own"


def register(verbs: Verbs) -> None:
    claim = verbs.add_for_task("claim", _claim, "take a ready task, to work on it yourself")
    claim.add_argument("--ttl", metavar="TIME", type=duration, default=900, help="how long without a heartbeat (900 s)")

    heartbeat = verbs.add("heartbeat", _heartbeat, "show that a run is alive, and extend its claim")
    heartbeat.add_argument("id", metavar="ID", nargs="?", help=_OWN_ID_HELP)
    heartbeat.add_argument("--note", metavar="TEXT", help="what the worker is doing")

    complete = verbs.add("complete", _complete, "mark tasks done")
    complete.add_argument("ids", metavar="ID", nargs="*", help=_OWN_ID_HELP)
    add_report_flags(complete)
    complete.add_argument(
        "--verdict",
        type=str.lower,
        choices=["pass", "fail"],
        help="of a review; fail sends the work back to its author",
    )
    complete.add_argument("--skip-check", action="store_true", help="complete it although its check has not passed")
    complete.add_argument(
        "--created-card",
        metavar="ID",
        action="append",
        default=[],
        help="a task that this run created; it is checked (repeatable)",
    )

    block = verbs.add("block", _block, "stop a task until a person unblocks it")
    # A worker may begin with the reason, whose first word must not be taken for the start of an id.
    block.set_defaults(expands_ids=False)
    block.add_argument("id", metavar="ID", help=_OWN_ID_HELP)
    block.add_argument("reason", nargs="*", help="- reads standard input")
    block.add_argument("--ids", metavar="ID", nargs="+", default=[], help="block these too")

    unblock = verbs.add("unblock", _unblock, "put blocked tasks back in the queue")
    unblock.add_argument("ids", metavar="ID", nargs="+")
    unblock.add_argument("--reason", metavar="TEXT", help="added as a comment, which the next worker reads")

    retry = verbs.add("retry", _retry, "have automation try a parked, guarded or blocked task again now")
    retry.add_argument("ids", metavar="ID", nargs="+")

    reclaim = verbs.add_for_task("reclaim", _reclaim, "stop a task's worker and put the task back in the queue")
    reclaim.set_defaults(profile=None, reclaim=True)
    reassign = verbs.add_for_task("reassign", _reclaim, "give a task to another profile")
    reassign.add_argument("profile", help="a profile's name, or none")
    reassign.add_argument("--reclaim", action="store_true", help="stop its worker first, if it is running")
    for parser in (reclaim, reassign):
        parser.add_argument("--reason", metavar="TEXT", default="", help="why the run is ended")

    archive = verbs.add("archive", _archive, "put tasks away, with their unfinished subtasks, and stop their workers")
    archive.add_argument("ids", metavar="ID", nargs="+")


def _or_own(ids: list[str]) -> list[str]:
    if own := ids or list(filter(None, [actor().task_id])):
        return own
    raise UsageError("Give a task's id.")


@for_each_task
def _claim(args: argparse.Namespace, board: "Board", task_id: str) -> Printout:
    from orchestrator.operations.runs import claim

    claimed = claim(board, actor(), task_id, args.ttl)
    task = claimed.task
    details = {"run_id": task.current_run_id, "lock": task.claim_lock, "expires": task.claim_expires}
    lines = [f"Claimed {task.id} (run {task.current_run_id}) for {args.ttl} s"]
    if worktree := claimed.worktree:
        details["workspace"] = str(worktree.path)
        lines.append(f"  work in {worktree.path}")
        if worktree.conflict:
            lines.append(f"  resolve the conflicts in {worktree.conflict.names}")
        lines += [f"  {gap}" for gap in worktree.gaps]
    return lines, details


def _heartbeat(args: argparse.Namespace) -> int:
    from orchestrator.operations.runs import heartbeat

    def change(board: "Board", task_id: str) -> Printout:
        new = heartbeat(board, actor(), task_id, args.note)
        return [f"Heartbeat recorded for {task_id}", *filter(None, [new])], {"new_comments": new} if new else {}

    return change_each(args, _or_own([args.id] if args.id else []), change)


def _complete(args: argparse.Namespace) -> int:
    from orchestrator.operations.completing import Report, complete

    ids = _or_own(args.ids)
    if len(set(ids)) > 1 and (args.summary is not None or args.metadata is not None):
        raise UsageError("--summary and --metadata describe one task's work. Complete the tasks one at a time.")
    summary = text_from("summary", args.summary, None)
    report = Report(args.result, summary, args.metadata, args.created_card).with_verdict(args.verdict)

    def change(board: "Board", task_id: str) -> Printout:
        done = complete(board, actor(), task_id, report, skip_check=args.skip_check)
        outcome = done.outcome
        if outcome.is_delegated:
            lines = [f"{task_id} is judged again once its new subtasks are done"]
        elif outcome.is_sent_back:
            lines = [f"{task_id} reviews again once its findings are dealt with"]
            lines += [f"  sent back: {named(task)}" for task in outcome.waits_for]
        elif outcome.is_blocked:
            lines = [f"{task_id} is blocked by its verdict, and what waits for it stays held"]
        elif outcome.queued_for_host:
            lines = [f"{task_id} will be completed on {outcome.queued_for_host}, which has its worktree"]
        else:
            lines = [f"Completed {task_id}", *([f"  its work is on {done.branch}"] if done.branch else [])]
            lines += [f"  left out: {names} ({reason})" for reason, names in done.left_out.items()]
        lines += [f"  now ready: {named(task)}" for task in outcome.now_ready]
        return lines, {"promoted": [t.id for t in outcome.now_ready], "waits_for": [t.id for t in outcome.waits_for]}

    return change_each(args, ids, change)


def _block(args: argparse.Namespace) -> int:
    from orchestrator.operations.runs import block

    own = actor().task_id
    # A shorter word, such as "a" or "bad", is more likely the start of the reason than of an id.
    is_short_id = re.fullmatch("[0-9a-f]{4,}", args.id) and full_id(args, args.id) != args.id
    omits_id = own and args.id != own and not (is_short_id or re.fullmatch(r"t_\w+", args.id))
    first, words = (str(own), [args.id, *args.reason]) if omits_id else (args.id, args.reason)
    reason = text_from("reason", " ".join(words), None)

    def change(board: "Board", task_id: str) -> Printout:
        block(board, actor(), task_id, reason)
        return [f"Blocked {task_id}"], {}

    ids = [full_id(args, written) for written in [first, *args.ids]]
    # A worker's own task comes last, because blocking it ends the run.
    return change_each(args, sorted(ids, key=lambda task_id: task_id == own), change)


@for_each_task
def _unblock(args: argparse.Namespace, board: "Board", task_id: str) -> Printout:
    from orchestrator.operations.tasks import unblock

    task = unblock(board, actor(), task_id, args.reason)
    return [f"Unblocked {task.id} ({task.status})"], {"status": task.status}


@for_each_task
def _retry(args: argparse.Namespace, board: "Board", task_id: str) -> Printout:
    from orchestrator.operations.tasks import retry

    task = retry(board, actor(), task_id)
    return [f"{task.id} will be tried again ({task.status})", *budget_note(board, task)], {"status": task.status}


@for_each_task
def _reclaim(args: argparse.Namespace, board: "Board", task_id: str) -> Printout:
    from orchestrator.cli.task_view import worktree_if_any
    from orchestrator.operations import runs, tasks

    if args.reclaim:
        changed = runs.reclaim(board, actor(), task_id, args.reason, reassign_to=args.profile)
    else:
        changed = tasks.assign(board, actor(), task_id, args.profile, args.reason)
    warn_of(changed.warnings)
    task = changed.task
    with board.read() as store:
        worktree = worktree_if_any(board, store, task)
    lines = [f"{task.id} is {task.status}, for {task.assignee or 'nobody'}"]
    if worktree and worktree.uncommitted:
        lines.append(f"  uncommitted work stays in {worktree.folder}: {worktree.uncommitted_line}")
    return lines, {"status": task.status, "assignee": task.assignee, "worktree": worktree and asdict(worktree)}


def _archive(args: argparse.Namespace) -> int:
    from orchestrator.operations.runs import archive

    cancelled: set[str] = set()

    def change(board: "Board", task_id: str) -> Printout:
        if task_id in cancelled:
            return [], {"cancelled": [], "left_waiting": []}
        done = archive(board, actor(), task_id)
        cancelled.update(task.id for task in done.cancelled)
        waiting = [task for task in done.left_waiting if task.id not in args.ids]
        lines = [f"Archived {task_id}", *(f"  cancelled: {named(task)}" for task in done.cancelled)]
        lines += [f"  left waiting: {named(task)}" for task in waiting]
        if waiting:
            lines.append("Unfinished work releases nothing. To free a task: triago unlink PARENT CHILD")
        return lines, {"cancelled": [t.id for t in done.cancelled], "left_waiting": [t.id for t in waiting]}

    return change_each(args, args.ids, change)


def register_stopping(verbs: Verbs) -> None:
    stop = verbs.add("stop", _stop, "end these tasks' runs and hold them; --all stops everything")
    stop.add_argument("ids", metavar="ID", nargs="*", help="a root stops with its whole plan")
    stop.add_argument("--all", action="store_true", help="end every run and pause automation, on every board and host")
    pause = verbs.add("pause", _pause, "let runs finish and start nothing new, on every board and host")
    pause.add_argument("ids", nargs="*", default=[], help=argparse.SUPPRESS)
    pause.set_defaults(all=False)
    for parser in (stop, pause):
        parser.add_argument("--reason", metavar="TEXT", default="", help="shown to whoever wonders why nothing runs")
    opening = verbs.add_for_task("open", _open, "take a task over: end its run, and go on with its agent yourself")
    opening.add_argument("--shell", action="store_true", help="open a shell in its folder, and not its agent")
    resume = verbs.add("resume", _resume, "end the pause, let stopped tasks go on, or hand back a task that you opened")
    resume.add_argument("ids", metavar="ID", nargs="*", help="only these tasks")


def _stop(args: argparse.Namespace) -> int:
    from orchestrator.operations.stopping import stop

    if args.all == bool(args.ids) and not (args.all and args.reason):
        raise UsageError("Give the ids of the tasks to stop, or --all to stop everything.")
    if args.all:
        return _pause(args)

    def change(board: "Board", task_id: str) -> Printout:
        stopped = stop(board, actor(), task_id, args.reason)
        lines = [f"Stopped {task_id}. To go on: triago resume {task_id}"]
        lines += [f"  ended the run of {named(task)}" for task in stopped]
        return lines, {"stopped": [task.id for task in stopped]}

    return change_each(args, args.ids, change)


def _pause(args: argparse.Namespace) -> int:
    from orchestrator.operations.stopping import pause

    if args.ids and not args.reason:
        raise UsageError("`pause` acts on every task.", Remedy("stop", rest="ID", purpose="To stop one"))
    # A reason that was typed without quotes arrives as several arguments.
    done = pause(Home.locate(), actor(), " ".join([args.reason, *args.ids]), stop_runs=args.all)
    where = "" if done.problems else " on every board"
    lines = [f"Automation is paused{where}. To go on: triago resume"] if done.is_recorded else []
    if args.all:
        lines += _listed(f"Ended {counted(len(done.stopped), 'run')}:", done.stopped)
    if done.leftovers:
        lines.append(f"Ended what runs had left running ({done.leftovers} in all).")
    lines += _listed("These runs go on. To end them: triago stop --all", done.running)
    warn_of(done.warnings)
    return _report(args, done, lines)


def _resume(args: argparse.Namespace) -> int:
    from orchestrator.operations.stopping import resume, resume_task

    def change(board: "Board", task_id: str) -> Printout:
        done = resume_task(board, actor(), task_id)
        lines = _handed_back(done) or [f"Resumed {task_id} ({done.task.status})"]
        lines += [f"  It {done.start.words}."] if done.start else []
        return [*lines, *budget_note(board, done.task)], done.json()

    if args.ids:
        status = change_each(args, args.ids, change)
        warn_if_paused(board_of(args))
        return status
    done = resume(Home.locate(), actor())
    if done.is_still_paused:
        lines = ["Triago's own pause has ended." if done.was_paused else "Nothing was resumed."]
    else:
        lines = ["Automation goes on."] if done.was_paused else _listed("Resumed:", done.released)
    lines += _listed(
        "These were stopped one by one, and stay on hold. To let one go on: triago resume ID", done.still_stopped
    )
    lines += _listed("You have these open. To hand one back: triago resume ID", done.still_open)
    return _report(args, done, lines or ["Nothing is paused or stopped."])


def _open(args: argparse.Namespace) -> int:
    from orchestrator import processes
    from orchestrator.operations.takeover import session, take_over

    done = take_over(board := board_of(args), actor(), args.id)
    task, notes = done.task, [*(["Its run has ended."] if done.stopped_run else []), *done.notes]
    reminder = f"{task.id} is yours until you hand it back: triago resume {task.id}"
    if args.json:
        say_json(done.json())
        return 0
    # The folder is all that goes to standard output, so that `cd "$(triago open ID)"` works.
    say(str(done.folder))
    warn("\n".join([*notes, reminder]))
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        return 0
    command, note = session(board, task, done.folder, shell=args.shell)
    if note:
        warn(note)
    sys.stdout.flush()
    # Ctrl-C is meant for the person's program. An ignored signal would be ignored there too, so it gets a handler.
    for number in (signal.SIGINT, signal.SIGQUIT):
        signal.signal(number, lambda *_: None)
    status = processes.start(command, None).wait()
    if status > 0 and len(command.argv) > 1:
        warn(f"Its agent exited with status {status}. For a shell there: triago open {task.id} --shell")
    with board.read() as store:
        if store.takeovers.find(task.id):
            warn(reminder)
    return 0


def _handed_back(done: "ResumedTask") -> list[str]:
    if (back := done.handed_back) is None:
        return []
    names = one_line(", ".join(back.edited or ()))
    task, lines = done.task, [f"Handed back {done.task.id} ({done.task.status})"]
    if back.edited and back.branch:
        lines += [f"  committed to {back.branch}: {names}", f"  to read it: triago diff {task.id}"]
    elif back.edited:
        lines.append(f"  you changed: {names}")
    lines += [f"  left out: {names} ({reason})" for reason, names in back.left_out.items()]
    return lines + ([f"  it still waits: {done.still_waits}"] if done.still_waits else [])


def _listed(heading: str, tasks: Sequence["OnBoard"]) -> list[str]:
    def line(task: "OnBoard") -> str:
        return f"  {one_line(task.title)} ({task.task_id}{'' if task.board == DEFAULT_BOARD else f' on {task.board}'})"

    return [heading, *map(line, tasks)] if tasks else []


def _report(args: argparse.Namespace, done: "Outcome", lines: list[str]) -> int:
    if args.json:
        say_json(done.json())
    else:
        say("\n".join(lines))
    warn_of(done.problems)
    return 1 if done.problems else 0
