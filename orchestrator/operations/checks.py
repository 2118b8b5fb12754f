"""A task's check: the shell command, set by a person, that must pass in its workspace before the task is done."""

import subprocess
import tempfile
from dataclasses import replace

from orchestrator import config, processes
from orchestrator.board.board import Board
from orchestrator.board.completion import Report
from orchestrator.board.runs import RunFailure, fail
from orchestrator.dispatch import environment
from orchestrator.dispatch.capturing import captured
from orchestrator.dispatch.collecting import set_check_output_aside
from orchestrator.dispatch.run_variables import home_of_run
from orchestrator.dispatch.supervise import CHECKING
from orchestrator.domain import Actor, Status, Task
from orchestrator.errors import Conflict
from orchestrator.secrecy.known import DATABASE_PASSWORD, Known
from orchestrator.store.log_file import abridged
from orchestrator.store.store import Store
from orchestrator.workspaces.preparing import make_folder

_DEFAULT_SECONDS = 1800
# How much of a failed check's output goes on the board.
_FIRST_BYTES, _LAST_BYTES = 1000, 6000


def run_check(board: Board, store: Store, actor: Actor, task: Task, command: str, report: Report) -> None:
    """Returns if the check passes. Otherwise it ends the run as a failure, and raises Conflict with the output."""
    if (host := store.workspaces.of(task.id).host) not in (None, board.home.host):
        raise Conflict(f"The check of {task.id} has to run in its workspace, on {host}. Complete it there, or skip it.")
    marker = board.run_folder(task.id, task.current_run_id or 0) / CHECKING
    if task.workspace_kind == "worktree" and marker.parent.exists():
        marker.touch()
    try:
        problem = _run(board, store, actor, task, command)
    finally:
        if task.workspace_kind == "worktree":
            set_check_output_aside(board, store, task)
            marker.unlink(missing_ok=True)
    if problem is not None:
        error, output = problem
        _record_failure(board, store, task, report, error, output)
        then = " This run is over." if actor.is_worker else ""
        raise Conflict(f"{task.id} is not done: {error}.{then}\n{output}".strip())


def _run(board: Board, store: Store, actor: Actor, task: Task, command: str) -> tuple[str, str] | None:
    """How it failed and the start and end of its output, or None if it passed."""
    folder = make_folder(board, store, store.tasks.get(task.id))
    known = Known.of(home := home_of_run(board, actor))
    given = environment.for_profile(home, known, task.assignee or "default", is_agent=False)
    # The password may come from a file of PostgreSQL's own, such as ~/.pgpass.
    secrets = known.secrets_in_output | {board.backend.password(): DATABASE_PASSWORD}
    seconds = task.max_runtime_seconds or _DEFAULT_SECONDS
    # The check has a session of its own. With this variable it counts as part of the run, and is stopped with it.
    brief = board.brief_file(task.id, task.current_run_id or 0)
    of_run = {"TRIAGO_BRIEF": str(brief)} if task.current_run_id else {}
    with tempfile.TemporaryFile("a+b") as output, captured(output, secrets, 2 * _LAST_BYTES) as capture:
        # A person wrote it, and expects pipes and && to work.
        process = subprocess.Popen(
            ["/bin/sh", "-c", command],
            cwd=folder,
            env=given.variables | environment.in_folder(task, folder) | of_run,
            stdin=subprocess.DEVNULL,
            stdout=capture.output,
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
                processes.ProcessGroups().end(process.pid, known_as, force=True)
            process.wait()
        total = capture.finish()
        text = abridged(output.fileno(), _FIRST_BYTES, _LAST_BYTES, total).decode(errors="replace").replace("\0", "")
    return None if process.returncode == 0 else (f"its check {how}", text)


def _record_failure(board: Board, store: Store, before: Task, report: Report, error: str, output: str) -> None:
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
