"""The verbs that start and end a task's runs."""

import argparse
import re
from dataclasses import asdict
from typing import TYPE_CHECKING

from orchestrator.cli.arguments import Verbs, actor, board_of, duration, text_from
from orchestrator.cli.bulk import Told, change_each
from orchestrator.cli.card_flags import add_report_flags
from orchestrator.errors import UsageError

if TYPE_CHECKING:
    from orchestrator.store.store import Store

_OWN = "a worker may leave out its own"


def register(verbs: Verbs) -> None:
    claim = verbs.add("claim", _claim, "take a ready task, to work on it yourself")
    claim.add_argument("id", metavar="ID")
    claim.add_argument("--ttl", metavar="TIME", type=duration, default=900, help="how long without a heartbeat (900 s)")

    heartbeat = verbs.add("heartbeat", _heartbeat, "show that a run is alive, and extend its claim")
    heartbeat.add_argument("id", metavar="ID", nargs="?", help=_OWN)
    heartbeat.add_argument("--note", metavar="TEXT")

    complete = verbs.add("complete", _complete, "mark tasks done")
    complete.add_argument("ids", metavar="ID", nargs="*", help=_OWN)
    add_report_flags(complete)
    complete.add_argument(
        "--verdict", choices=["pass", "fail"], help="of a review; fail holds the tasks that wait for it"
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
    block.add_argument("id", metavar="ID", help=_OWN)
    block.add_argument("reason", nargs="*", help="- reads standard input")
    block.add_argument("--ids", metavar="ID", nargs="+", default=[], help="block these too")

    unblock = verbs.add("unblock", _unblock, "put blocked tasks back in the queue")
    unblock.add_argument("ids", metavar="ID", nargs="+")
    unblock.add_argument("--reason", metavar="TEXT", help="added as a comment, which the next worker reads")

    retry = verbs.add("retry", _retry, "have automation try a parked, guarded or blocked task again now")
    retry.add_argument("ids", metavar="ID", nargs="+")

    reclaim = verbs.add("reclaim", _reclaim, "stop a task's worker and put the task back in the queue")
    reclaim.add_argument("id", metavar="ID")
    reclaim.set_defaults(profile=None, reclaim=True)
    reassign = verbs.add("reassign", _reclaim, "give a task to another profile")
    reassign.add_argument("id", metavar="ID")
    reassign.add_argument("profile", help="a profile's name, or none")
    reassign.add_argument("--reclaim", action="store_true", help="stop its worker first, if it is running")
    for parser in (reclaim, reassign):
        parser.add_argument("--reason", metavar="TEXT", default="")

    archive = verbs.add("archive", _archive, "put tasks away, with their unfinished subtasks, and stop their workers")
    archive.add_argument("ids", metavar="ID", nargs="+")


def _or_own(ids: list[str]) -> list[str]:
    if own := ids or list(filter(None, [actor().task_id])):
        return own
    raise UsageError("Give a task's id.")


def _claim(args: argparse.Namespace) -> int:
    from orchestrator.board.claims import claim
    from orchestrator.workspaces.preparing import make_folder_for_claim

    def change(store: "Store", task_id: str) -> Told:
        actor().check_is_person("claim a task")
        task = claim(store, task_id, args.ttl)
        details = {"run_id": task.current_run_id, "lock": task.claim_lock, "expires": task.claim_expires}
        lines = [f"Claimed {task.id} (run {task.current_run_id}) for {args.ttl} s"]
        if prepared := make_folder_for_claim(board_of(args), store, task):
            details["workspace"] = str(prepared.path)
            lines.append(f"  work in {prepared.path}")
            lines += [f"  resolve the conflicts in {prepared.conflict.names}"] if prepared.conflict else []
        return lines, details

    return change_each(args, [args.id], change)


def _heartbeat(args: argparse.Namespace) -> int:
    from orchestrator.board.claims import heartbeat

    def change(store: "Store", task_id: str) -> Told:
        heartbeat(store, task_id, args.note, actor())
        return [f"Heartbeat recorded for {task_id}"], {}

    return change_each(args, _or_own([args.id] if args.id else []), change)


def _complete(args: argparse.Namespace) -> int:
    from orchestrator.board.completion import Report, with_verdict
    from orchestrator.board.views import left_out_of
    from orchestrator.cli.plan_view import named
    from orchestrator.dispatch.checks import complete_checked

    ids = _or_own(args.ids)
    if len(set(ids)) > 1 and (args.summary is not None or args.metadata is not None):
        raise UsageError("--summary and --metadata describe one task's work. Complete the tasks one at a time.")
    metadata = with_verdict(args.metadata, args.verdict)
    report = Report(args.result, text_from("summary", args.summary, None), metadata, args.created_card)

    def change(store: "Store", task_id: str) -> Told:
        done = complete_checked(board_of(args), store, task_id, report, actor(), skip_check=args.skip_check)
        lines = [f"Completed {task_id}"]
        if done.is_delegated:
            lines = [f"{task_id} is judged again once its new subtasks are done"]
        elif done.is_blocked:
            lines = [f"{task_id} is blocked by its verdict, and what waits for it stays held"]
        elif done.left_to:
            lines = [f"{task_id} will be completed on {done.left_to}, which has its worktree"]
        elif (task := store.tasks.get(task_id)).workspace_kind == "worktree":
            workspace = store.workspaces.of(task_id)
            lines += [f"  its work is on {task.branch_name}"] if workspace.head_commit else []
            lines += [f"  left out: {names} ({reason})" for reason, names in left_out_of(workspace).items()]
        lines += [f"  now ready: {named(task)}" for task in done.now_ready]
        return lines, {"promoted": [t.id for t in done.now_ready], "waits_for": [t.id for t in done.waits_for]}

    return change_each(args, ids, change)


def _block(args: argparse.Namespace) -> int:
    from orchestrator.dispatch.stopping import block_and_stop

    own = actor().task_id
    omits_id = own and args.id != own and not re.fullmatch(r"t_\w+", args.id)
    first, words = (str(own), [args.id, *args.reason]) if omits_id else (args.id, args.reason)
    reason = text_from("reason", " ".join(words), None) or "no reason was given"

    def change(store: "Store", task_id: str) -> Told:
        block_and_stop(board_of(args), store, task_id, reason, actor())
        return [f"Blocked {task_id}"], {}

    return change_each(args, [first, *args.ids], change)


def _unblock(args: argparse.Namespace) -> int:
    from orchestrator.board.blocking import unblock

    def change(store: "Store", task_id: str) -> Told:
        task = unblock(store, task_id, args.reason, actor())
        return [f"Unblocked {task.id} ({task.status})"], {"status": task.status}

    return change_each(args, args.ids, change)


def _retry(args: argparse.Namespace) -> int:
    from orchestrator.triage.retrying import retry_now

    def change(store: "Store", task_id: str) -> Told:
        task = retry_now(board_of(args).home, store, task_id, actor())
        return [f"{task.id} will be tried again ({task.status})"], {"status": task.status}

    return change_each(args, args.ids, change)


def _reclaim(args: argparse.Namespace) -> int:
    from orchestrator.board.assignment import assign
    from orchestrator.cli.task_view import worktree_if_any
    from orchestrator.dispatch.stopping import reclaim

    def change(store: "Store", task_id: str) -> Told:
        if args.reclaim:
            task = reclaim(board_of(args), store, task_id, args.reason, actor(), reassign_to=args.profile)
        else:
            task = assign(store, task_id, args.profile)
        lines = [f"{task.id} is {task.status}, for {task.assignee or 'nobody'}"]
        worktree = worktree_if_any(board_of(args), store, task)
        if worktree and worktree.uncommitted:
            lines.append(f"  uncommitted work stays in {worktree.folder}: {worktree.uncommitted_line}")
        return lines, {"status": task.status, "assignee": task.assignee, "worktree": worktree and asdict(worktree)}

    return change_each(args, [args.id], change)


def _archive(args: argparse.Namespace) -> int:
    from orchestrator.cli.plan_view import named
    from orchestrator.dispatch.stopping import archive_and_stop

    gone: set[str] = set()

    def change(store: "Store", task_id: str) -> Told:
        if task_id in gone:
            return [], {"cancelled": [], "left_waiting": []}
        done = archive_and_stop(board_of(args), store, task_id, actor())
        gone.update(task.id for task in done.cancelled)
        waiting = [task for task in done.left_waiting if task.id not in args.ids]
        lines = [f"Archived {task_id}", *(f"  cancelled: {named(task)}" for task in done.cancelled)]
        lines += [f"  left waiting: {named(task)}" for task in waiting]
        if waiting:
            lines.append("Unfinished work releases nothing. To free a task: triago unlink PARENT CHILD")
        return lines, {"cancelled": [t.id for t in done.cancelled], "left_waiting": [t.id for t in waiting]}

    return change_each(args, args.ids, change)
