"""Starts one worker for a claimed task."""

import os
import shutil
import subprocess
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from orchestrator.board.board import Board, folder_name
from orchestrator.board.context import worker_context
from orchestrator.config import KanbanSettings
from orchestrator.dispatch import environment, hermes_mcp, workspaces
from orchestrator.dispatch.lanes import CHECK, COMMAND, EMBEDDED, MODEL, Lane
from orchestrator.dispatch.presets import PYTHON, Invocation, invocation
from orchestrator.dispatch.register import register
from orchestrator.domain import Task
from orchestrator.errors import Conflict
from orchestrator.store.store import Store
from prompts.render import render

# The leader of the worker's process group. It starts the agent only once its pid is on the board: the dispatcher
# says so, or if that has died, it registers itself. It then leaves the exit status where any later dispatcher finds
# it. The agent's words reach it as arguments, so the shell never interprets them.
_LEADER = """
python=$1 lane=$2 input=$3 status=$4; shift 4
read -r go || "$python" -P -m orchestrator.dispatch.register $$ "$lane" || exit
"$@" <"$input"
echo $? >"$status"
"""
_CHECKER = Invocation([*PYTHON, "orchestrator.dispatch.checks"], reads_brief=False)


def launch(board: Board, store: Store, task: Task, lane: Lane, settings: KanbanSettings) -> "subprocess.Popen[bytes]":
    """Raises TriagoError or OSError if the worker could not be started."""
    run_id, profile = task.current_run_id or 0, task.assignee or ""
    folder = board.run_folder(task.id, run_id)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    prepared = workspaces.prepare(board, store, _with_folder_kept(board, store, task, lane))
    if (str(prepared.path), prepared.branch or task.branch_name) != (task.workspace_path, task.branch_name):
        with store.transaction():
            task = store.tasks.update(
                task, workspace_path=str(prepared.path), branch_name=prepared.branch or task.branch_name
            )
    brief = folder / "brief.md"
    with store.snapshot():
        context, is_root = worker_context(board, store, task.id), bool(store.parts.subtasks(task.id))
    guidance = render(
        "worker.md", uses_tools=lane.name != COMMAND, is_root=is_root, task=task, unmerged=prepared.unmerged
    )
    brief.write_text(f"{guidance}\n\n{context}\n", encoding="utf-8")

    identity = environment.identity(board, task, prepared.path)
    call = _CHECKER if lane.name == CHECK else invocation(lane, task, prepared.path, brief, identity)
    if lane.name in (MODEL, EMBEDDED):
        variables = environment.for_triagos_own(board.home)
    else:
        variables = (environment.for_command if lane.name in (COMMAND, CHECK) else environment.for_agent)(
            board.home, profile
        )
    variables |= identity | call.environment | {"TRIAGO_BRIEF": str(brief)}
    if lane.name == "hermes" and board.is_shared:
        variables = hermes_mcp.environment(variables, identity, folder)
    executable = str(prepared.path / call.argv[0]) if "/" in call.argv[0] else call.argv[0]
    if not shutil.which(executable, path=variables.get("PATH")):
        raise Conflict(f"'{call.argv[0]}' is not an executable that the worker can find")
    leader = [PYTHON[0], lane.name, str(brief) if call.reads_brief else os.devnull, str(folder / "status")]
    with _rotated(board.log(task.id), settings).open("ab") as log:
        (folder / "log-start").write_text(str(log.tell()))
        process = subprocess.Popen(
            ["/bin/sh", "-c", _LEADER, "triago-worker", *leader, *call.argv],
            cwd=prepared.path,
            env=variables,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    assert process.stdin
    try:
        register(store, task.id, run_id, process.pid, lane.name, prepared.path, event="spawned")
    except BaseException:
        process.kill()
        process.communicate()
        raise
    with suppress(BrokenPipeError), process.stdin:
        process.stdin.write(b"go\n")
    return process


def _with_folder_kept(board: Board, store: Store, task: Task, lane: Lane) -> Task:
    is_new_scratch = task.workspace_kind == "scratch" and not task.workspace_path
    if lane.name == "hermes" and is_new_scratch and store.checks.of(task.id):
        return replace(task, workspace_path=str(board.checked_workspaces / folder_name(task.id)))
    return task


def _rotated(log: Path, settings: KanbanSettings) -> Path:
    log.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if log.exists() and log.stat().st_size > settings.worker_log_rotate_bytes:
        generations = [log, *(Path(f"{log}.{number}") for number in range(1, settings.worker_log_backup_count + 1))]
        generations[-1].unlink(missing_ok=True)
        for older, newer in zip(generations[::-1], generations[-2::-1], strict=False):
            with suppress(FileNotFoundError):
                newer.rename(older)
    return log
