"""A task's check: the shell command, set by a person, that must pass in its workspace before the task is done."""

import os
import subprocess
import tempfile
from dataclasses import replace

from orchestrator import config, processes
from orchestrator.board.board import Board
from orchestrator.board.completion import Report
from orchestrator.board.runs import RunFailure, fail
from orchestrator.credentials import without_secrets
from orchestrator.dispatch import environment
from orchestrator.dispatch.collecting import set_check_output_aside
from orchestrator.domain import Actor, Status, Task
from orchestrator.errors import Conflict
from orchestrator.store.backend import masked
from orchestrator.store.store import Store
from orchestrator.workspaces.preparing import make_folder

_DEFAULT_SECONDS = 1800
_OUTPUT_BYTES = 6000


def run_check(board: Board, store: Store, actor: Actor, task: Task, command: str, report: Report) -> None:
    """Returns if the check passes. Otherwise it ends the run as a failure, and raises Conflict with the output."""
    if (host := store.workspaces.of(task.id).host) not in (None, board.home.host):
        raise Conflict(f"The check of {task.id} has to run in its workspace, on {host}. Complete it there, or skip it.")
    problem = _run(board, store, task, command)
    if task.workspace_kind == "worktree":
        set_check_output_aside(board, store, task)
    if problem is not None:
        error, output = problem
        _record_failure(board, store, task, report, error, output)
        then = " This run is over." if actor.is_worker else ""
        raise Conflict(f"{task.id} is not done: {error}.{then}\n{output}".strip())


def _run(board: Board, store: Store, task: Task, command: str) -> tuple[str, str] | None:
    """How it failed and the end of its output, or None if it passed."""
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
                processes.ProcessGroups().end(process.pid, known_as, force=True)
            process.wait()
        size = output.seek(0, os.SEEK_END)
        output.seek(max(0, size - _OUTPUT_BYTES))
        text = masked(output.read(), password).decode(errors="replace").replace("\0", "")
    cut = f"[the last {_OUTPUT_BYTES:,} of {size:,} bytes]\n" if size > _OUTPUT_BYTES else ""
    return None if process.returncode == 0 else (f"its check {how}", cut + without_secrets(text, variables))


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
