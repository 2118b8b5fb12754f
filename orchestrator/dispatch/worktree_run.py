"""The process of a worktree task's run: it makes the worktree, runs the worker there, and collects what it left.

git can be slow, so none of this happens in a tick. The dispatcher supervises this process as the run's worker.
"""

import json
import os
import signal
import sys
from dataclasses import replace
from pathlib import Path

from orchestrator import processes
from orchestrator.agents import MODEL
from orchestrator.board import runs
from orchestrator.board.board import Board
from orchestrator.board.completion import Report, delegate
from orchestrator.board.create import NewTask, create_task_or_subtask
from orchestrator.board.outsiders import role_of_worker
from orchestrator.domain.problem import StoreError, TriagoError, WorkspaceError
from orchestrator.domain.run import RunOutcome, RunPhase
from orchestrator.domain.task import Actor, Task
from orchestrator.home import Home
from orchestrator.runs.checking import check_merged_work, prepare, set_up
from orchestrator.runs.collecting import collect_after_run, describe_collect_error
from orchestrator.runs.fixing import give_test
from orchestrator.runs.lanes import CHECK, EMBEDDED, Lane, who_can_edit
from orchestrator.runs.launch import worker_command
from orchestrator.runs.sandboxed_work import confine_git
from orchestrator.runs.trying import refusal_for
from orchestrator.secrecy.known import Known
from orchestrator.store.store import Store
from orchestrator.workspaces.preparing import Prepared
from prompts import overrides
from prompts.overrides import HomeFileError
from prompts.render import keep_compiled, render


def main(written_lane: str) -> int:
    name, argv, extra_args = json.loads(written_lane)
    board = Board.locate(Home.locate())
    actor = Actor.of(board.home.environ)
    overrides.use(board.home.prompt_overrides)
    try:
        keep_compiled(board.home.state_folder / "compiled-prompts")
        with board.write() as store:
            command = _prepare_run(board, store, actor, Lane(name, tuple(argv), tuple(extra_args)))
        if command is None:
            return 1
        status = _run_worker(*command)
        with board.write() as store:
            collect_after_run(board, store, str(actor.task_id), int(str(actor.run_id)))
    except (TriagoError, HomeFileError, OSError) as error:
        print(f"triago: {error}", file=sys.stderr)
        return 1
    return status


def _prepare_run(board: Board, store: Store, actor: Actor, lane: Lane) -> tuple[processes.Command, str] | None:
    """Make the worktree, and return the worker's command and input. Returns None if that ended the run."""
    task_id, run_id = str(actor.task_id), int(str(actor.run_id))
    try:
        if lane.name != CHECK and _waits_for_sandbox(board, store, actor):
            return None
        prepared = prepare(board, store, store.tasks.get(task_id))
        # Leave by an exception if the run is stopped, so that what the commands wrote is not taken for work.
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        prepared = set_up(board, store, actor, store.tasks.get(task_id), prepared)
        if not (prepared.conflict or prepared.obstacle or lane.name == CHECK):
            give_test(board, store, store.tasks.get(task_id))
            check_merged_work(board, store, actor, store.tasks.get(task_id))
        command = worker_command(board, store, store.tasks.get(task_id), lane, prepared, Known.of(board.home))
    except StoreError:
        raise
    except (TriagoError, HomeFileError, OSError) as error:
        print(f"triago: {task_id} could not be started: {error}", file=sys.stderr)
        _fail_to_start(board, store, actor, error)
        return None
    with store.transaction():
        actor.check_run_is_current(task := store.tasks.get(task_id))
        if lane.name in (MODEL, EMBEDDED) and (prepared.conflict or prepared.obstacle):
            if not _pass_conflict_on(board, store, task, prepared):
                runs.give_up(store, task, _needs_agent_message(store, task, prepared))
            return None
        # Restart the run's clock, so that making the worktree does not use up the time limit.
        store.runs.update(run_id, started_at=store.now())
        store.runs.record(task_id, run_id, waited_seconds=0)
        runs.enter(store, task, RunPhase.EXECUTE)
        if worker := store.workers.find(run_id):
            store.workers.put(replace(worker, folder=str(prepared.path)))
    return command


def _waits_for_sandbox(board: Board, store: Store, actor: Actor) -> bool:
    """Ends the run, with no failure counted, if the project's commands pass only outside the task's sandbox."""
    task = store.tasks.get(str(actor.task_id))
    if not (confine_git(board, store, task) and (refusal := refusal_for(board, store, task))):
        return False
    with store.transaction():
        actor.check_run_is_current(task := store.tasks.get(task.id))
        runs.end_run(store, task, runs.RunEnd(RunOutcome.SANDBOX_REFUSED, refusal.sentence))
    return True


def _pass_conflict_on(board: Board, store: Store, root: Task, prepared: Prepared) -> bool:
    """In a project, a judge that cannot edit files gives a conflict to one of the plan's agents, as a new subtask."""
    workspace, conflict = store.workspaces.of(root.id), prepared.conflict
    if not (conflict and (store.project.of(workspace) or workspace.base_to_merge)):
        return False
    if (assignee := who_can_edit(board.home, store, root, conflict.source.task_id)) is None:
        return False
    body = render("resolve_conflicts.md", conflict=conflict)
    new = NewTask("Resolve the merge conflicts", body, assignee, created_by="triago", by_task=root.id)
    create_task_or_subtask(store, replace(new, role=role_of_worker(store, root)))
    delegate(store, root, Report(summary=f"There are conflicts in {conflict.names}, which {assignee} is to resolve."))
    return True


def _needs_agent_message(store: Store, task: Task, prepared: Prepared) -> str:
    cause = prepared.obstacle
    if conflict := prepared.conflict:
        cause = f"the work of {conflict.source.title} ({conflict.source.task_id}) conflicts in {conflict.names}"
    problem = describe_collect_error(store, task, WorkspaceError(str(cause)))
    return (
        f"{problem}. The profile {task.assignee} has no agent that can edit files. "
        "Edit them there yourself, or assign the task to a profile that has one"
    )


def _fail_to_start(board: Board, store: Store, actor: Actor, error: Exception) -> None:
    from orchestrator import config

    limit = config.load(replace(board.home, profile=None)).kanban.failures_allowed
    with store.transaction():
        actor.check_run_is_current(task := store.tasks.get(str(actor.task_id)))
        # One retry helps if a lock or the network was in the way. More retries would only hide the cause.
        is_second = task.consecutive_failures and runs.rounds_since_block(store, task.id, RunOutcome.SPAWN_FAILED)
        final = "workspace_failed" if is_second and isinstance(error, WorkspaceError) else ""
        runs.end_run(store, task, runs.not_started(task, str(error), final), limit)


def _run_worker(command: processes.Command, stdin: str) -> int:
    """Run the worker, and return its exit status as a shell would give it."""
    # Survive SIGTERM, which the worker gets too. This process must outlive the worker, to commit what the worker wrote
    # after its report.
    signal.signal(signal.SIGTERM, lambda *_: None)
    with Path(stdin).open("rb") as brief:
        status = processes.start(command, brief).wait()
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    exit_status = main(sys.argv[1])
    # Everything is committed and closed, and the next task waits for this process, so Python's clean-up is skipped.
    os._exit(exit_status)
