"""Done means checked: runs the command that a person set before a task may complete."""

import os
import subprocess
import sys
import tempfile
from dataclasses import replace

from orchestrator.board.actor import Actor
from orchestrator.board.board import Board
from orchestrator.board.completion import Completion, Report, check_report, complete, has_new_subtasks
from orchestrator.board.failures import RunFailure, fail
from orchestrator.domain import Status, Task
from orchestrator.errors import Conflict, TriagoError
from orchestrator.home import Home
from orchestrator.store.backend import masked
from orchestrator.store.store import Store

_DEFAULT_SECONDS = 1800
_OUTPUT_BYTES = 6000


class CheckFailed(Conflict):
    pass


def complete_checked(
    board: Board, store: Store, task_id: str, report: Report, actor: Actor, *, skip_check: bool = False
) -> Completion:
    """Complete a task, collecting its work and running its check first. A failed check ends the run as a failure."""
    task, command = store.tasks.get(task_id), store.checks.of(task_id)
    actor.check_may_change(task)
    check_report(report)
    if not would_be_done(store, task, report):
        return complete(store, task_id, report, actor)
    if command and skip_check and not _was_asked_to_skip(store, task):
        actor.check_is_person("skip a check")
    runs_check = command is not None and not skip_check
    if task.workspace_kind == "worktree":
        # Imported here, so that completing any other task stays quick.
        from orchestrator.dispatch.collecting import collect_work, leave_to_its_host

        if left := leave_to_its_host(board, store, task, report, actor, skip_check=skip_check):
            return left
        collect_work(board, store, task, report, actor, needs_folder=runs_check)
    if command and runs_check:
        _check(board, store, task, command, report, actor)
        if task.workspace_kind == "worktree":
            # A check may change tracked files, as a formatter does.
            collect_work(board, store, task, report, actor)
    if command is None:
        return complete(store, task_id, report, actor)
    with store.transaction():
        outcome = "check_passed" if runs_check else "check_skipped"
        store.events.add(task.id, outcome, {"by": actor.name}, task.current_run_id)
        return complete(store, task_id, report, actor, checked=command)


def _check(board: Board, store: Store, task: Task, command: str, report: Report, actor: Actor) -> None:
    if (host := store.workspaces.of(task.id).host) not in (None, board.home.host):
        raise Conflict(f"The check of {task.id} has to run in its workspace, on {host}. Complete it there, or skip it.")
    problem = _run(board, store, task, command)
    if task.workspace_kind == "worktree":
        from orchestrator.dispatch.collecting import set_check_output_aside

        set_check_output_aside(board, store, task)
    if problem is not None:
        _record_failure(board, store, task, report, *problem)
        raise CheckFailed(
            f"{task.id} is not done: {problem[0]}.{' This run is over.' * bool(actor.task_id)}\n{problem[1]}".strip()
        )


def _was_asked_to_skip(store: Store, task: Task) -> bool:
    """Whether this run only repeats the report of a person who skipped the check, from another host."""
    pending = store.events.latest(task.id, "check_pending")
    return bool(pending and pending.text("skip_check")) and awaits_check(store, task)


def would_be_done(store: Store, task: Task, report: Report) -> bool:
    if task.closed or task.status == Status.TRIAGE or report.is_failing_verdict:
        return False
    return not has_new_subtasks(store, task) if task.status == Status.RUNNING else not store.links.is_waiting(task.id)


def _run(board: Board, store: Store, task: Task, command: str) -> tuple[str, str] | None:
    """How it failed and the end of its output, or None if it passed."""
    from orchestrator import processes
    from orchestrator.credentials import without_secrets
    from orchestrator.dispatch import environment
    from orchestrator.workspaces.preparing import make_folder

    folder = make_folder(board, store, store.tasks.get(task.id))
    variables = environment.for_command(board.home, task.assignee or "default") | environment.in_folder(task, folder)
    # Its output goes on the board.
    password = board.backend.password()
    seconds = task.max_runtime_seconds or _DEFAULT_SECONDS
    with tempfile.TemporaryFile() as output:
        # A person wrote it, and expects pipes and && to work.
        process = subprocess.Popen(
            ["/bin/sh", "-c", command],
            cwd=folder,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        known_as = processes.fingerprint(process.pid)
        try:
            how = f"exited with status {process.wait(seconds)}"
        except subprocess.TimeoutExpired:
            how = f"did not end within {seconds} s"
        finally:
            if known_as:
                processes.Groups().end(process.pid, known_as, force=True)
            process.wait()
        size = output.seek(0, os.SEEK_END)
        output.seek(max(0, size - _OUTPUT_BYTES))
        text = masked(output.read(), password).decode(errors="replace").replace("\0", "")
    cut = f"[the last {_OUTPUT_BYTES:,} of {size:,} bytes]\n" if size > _OUTPUT_BYTES else ""
    return None if process.returncode == 0 else (f"its check {how}", cut + without_secrets(text, variables))


def _record_failure(board: Board, store: Store, before: Task, report: Report, error: str, output: str) -> None:
    from orchestrator import config

    settings = config.load(replace(board.home, profile=None)).kanban
    with store.transaction():
        task = store.tasks.get(before.id)
        if task.status == Status.RUNNING and task.current_run_id == before.current_run_id:
            store.runs.update(task.current_run_id, summary=report.handoff, metadata=report.metadata)
            failure = RunFailure("check_failed", "check_failed", {"error": error}, error, output=output)
            fail(store, task, failure, settings.failures_allowed)
        elif before.status != Status.RUNNING:
            run_id = store.runs.open(task)
            store.runs.close(run_id, "check_failed", summary=report.handoff, error=f"{error}\n\n{output}".strip())
            store.events.add(task.id, "check_failed", {"error": error}, run_id)


def awaits_check(store: Store, task: Task) -> bool:
    """Whether its last report has yet to go through Triago. A runner asks once the next run has been claimed."""
    return next((run.outcome for run in reversed(store.runs.of(task.id)) if run.outcome), None) == "unchecked"


def _complete_again() -> None:
    """The worker for a task that was taken back: it gives the same report, through the check."""
    board = Board.locate(Home.locate())
    actor = Actor.of(board.home.environ)
    try:
        with board.write() as store:
            task = store.tasks.get(str(actor.task_id))
            reported = [run for run in store.runs.of(task.id) if run.outcome == "unchecked"]
            skips = _was_asked_to_skip(store, task)
            complete_checked(board, store, task.id, Report.of(reported[-1]), actor, skip_check=skips)
    except TriagoError as error:
        sys.exit(f"triago: {error}")


if __name__ == "__main__":
    _complete_again()
