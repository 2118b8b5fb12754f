"""Collects a worktree task's work: commits it to the task's branch, and merges in the prerequisites' branches.

A task is done only once its branch holds all of that. Work is collected when the task is reported complete, and again
when its worker exits.
"""

from contextlib import suppress

from orchestrator.board import runs
from orchestrator.board.board import Board
from orchestrator.board.completion import Completion, Report, has_new_subtasks
from orchestrator.board.details import awaits_review
from orchestrator.board.editing import unblock
from orchestrator.domain.landing import WorktreeState
from orchestrator.domain.problem import Conflict, WorkspaceError
from orchestrator.domain.run import RunOutcome, RunPhase
from orchestrator.domain.task import Actor, Status, Task
from orchestrator.runs.sandboxed_work import confine_git
from orchestrator.store.store import Store
from orchestrator.workspaces import locating, merging
from orchestrator.workspaces.branches import MergeNeedsWorker, TaskBranch, collect_prerequisites
from orchestrator.workspaces.merged import Results
from orchestrator.workspaces.merging import prerequisite_work
from orchestrator.workspaces.preparing import prepare


def queue_for_its_host(
    board: Board, store: Store, task: Task, report: Report, actor: Actor, *, skip_check: bool
) -> Completion | None:
    """Queue a person's report for the host that has the task's worktree or its prerequisites' branches.

    Only that host can collect the work. Returns None if the caller can complete the task here.
    """
    if actor.task_id:
        return None
    related = [task, *(other for other in store.links.prerequisites(task.id) if other.workspace_kind == "worktree")]
    host = next(filter(None, (store.workspaces.of(one.id).host for one in related)), board.home.host)
    if host == board.home.host:
        return None
    with store.transaction():
        task = store.tasks.get(task.id)
        if task.status not in (Status.READY, Status.BLOCKED) or not task.assignee:
            raise Conflict("The work of ", task, f" has to be committed on {host}. Complete it there.")
        if task.status == Status.BLOCKED:
            task = unblock(store, task.id)
        end = runs.RunEnd(RunOutcome.UNCHECKED, "", {"by": actor.name, "skip_check": skip_check}, report.on_run)
        runs.end_run(store, task, end, result=report.result or task.result)
        store.runs.record(task.id, store.runs.of(task.id)[-1].id, skips_check=skip_check)
    return Completion(queued_for_host=host)


def collect_work(
    board: Board, store: Store, task: Task, report: Report, actor: Actor, *, needs_folder: bool = False
) -> str | None:
    """Put the work of the task and of its prerequisites on the task's branch, or raise Conflict. Returns the commit.

    `needs_folder` makes the worktree even if there is nothing to commit, so that a check can run there.
    """
    runs.enter(store, task, RunPhase.COLLECT)
    try:
        commit = _collect(board, store, task, report, actor, needs_folder=needs_folder)
    except (WorkspaceError, OSError) as error:
        raise _refusal(store, task, report, actor, error) from None
    runs.record_collection(store, task.id, task.current_run_id, commit)
    return commit


def collect_after_run(board: Board, store: Store, task_id: str, run_id: int) -> None:
    """Collect again after a worker exits. It may have written after its report, or reported only to Hermes."""
    task, run = store.tasks.get(task_id), store.runs.find(run_id)
    if run is None or task.workspace_kind != "worktree":
        return
    fetch_after_run(board, store, task_id)
    is_for_review = run.outcome == RunOutcome.REVIEW_REQUESTED or awaits_review(store, task)
    if is_for_review or run.outcome == RunOutcome.DELEGATED or has_new_subtasks(store, task):
        # The subtasks that a judge added start from the root's branch, and a reviewer reads the branch. Whatever cannot
        # be committed now waits for the task's next run or its completion.
        with suppress(WorkspaceError, OSError):
            if branch := TaskBranch.of(board, store, task):
                branch.collect(with_prerequisites=False, clear_locks=True)
    elif run.outcome == RunOutcome.COMPLETED and task.status == Status.DONE and not store.links.is_waiting(task.id):
        try:
            if (branch := TaskBranch.of(board, store, task)) is None:
                return
            commit = branch.collect(clear_locks=True)
        except (WorkspaceError, OSError) as error:
            # The dispatcher sees this, and reopens the task. See runs/endings.py.
            with store.transaction():
                runs.record_refusal(
                    store, task, run_id, describe_collect_error(store, task, error), is_known_cause=False
                )
            return
        runs.record_collection(store, task.id, run_id, commit)


def fetch_after_run(board: Board, store: Store, task_id: str, *, wait: bool = True) -> None:
    """However a run has ended, its commits go to the person's repository. If they cannot, they stay in the folder."""
    with suppress(WorkspaceError, OSError):
        branch = TaskBranch.of(board, store, task) if (task := store.tasks.find(task_id)) else None
        if branch and (wait or not branch.tree.is_locked()) and branch.has_unfetched_commits():
            branch.fetch_commits()


def describe_collect_error(store: Store, task: Task, error: Exception) -> str:
    folder = store.workspaces.of(task.id).path
    return f"its work{f' in {folder}' if folder else ''} cannot be put on its branch: {str(error).rstrip('.')}"


def _collect(board: Board, store: Store, task: Task, report: Report, actor: Actor, *, needs_folder: bool) -> str | None:
    """Returns the commit that holds the work, or None if the task has no branch."""
    has_begun = task.started_at or store.workspaces.of(task.id).state == WorktreeState.MADE
    has_no_work = not (has_begun or needs_folder or store.links.prerequisites(task.id))
    if has_no_work or not (workspace := locating.resolve(board, store, task)).state:
        return None
    confine_git(board, store, task)
    collect_prerequisites(board, store, task, only_uncollected=True)
    if branch := TaskBranch.of(board, store, task):
        return branch.collect()
    if actor.task_id and workspace.state == WorktreeState.MADE:
        raise WorkspaceError(
            "the folder has been deleted, with whatever was not committed. Its next run gets a new one"
        )
    if runs.facts_of(board, store, task.id, task.current_run_id).phase == RunPhase.PREPARE:
        raise WorkspaceError("its run is still making the worktree. Wait for that, or reclaim the task")
    # The task has no worktree, so a person is completing it. They may have worked on its branch, or elsewhere.
    results = Results.of(board, store, workspace)
    tip, sources = results.branch_tip(workspace), prerequisite_work(results, task)
    if not needs_folder and not (merging.missing(results.git, tip, sources) if tip else sources):
        return tip
    prepare(board, store, task)
    branch = TaskBranch.of(board, store, task)
    return branch.collect() if branch else None


def _is_in_same_run(now: Task, before: Task) -> bool:
    return now.status == Status.RUNNING and now.current_run_id == before.current_run_id


def _refusal(store: Store, task: Task, report: Report, actor: Actor, error: Exception) -> Conflict:
    """Record a failed collection against the worker's run, and return the error to raise."""
    cause, then = describe_collect_error(store, task, error), "Then complete it again."
    with store.transaction():
        if actor.task_id and _is_in_same_run(now := store.tasks.get(task.id), task):
            store.runs.update(task.current_run_id, **report.on_run)
            is_new = isinstance(error, MergeNeedsWorker) and error.is_new
            if runs.record_refusal(store, now, now.current_run_id, cause, is_known_cause=not is_new):
                then = "This run is over, and the task now waits for a person."
            elif not is_new:
                then = "Mend all of that, and then complete it again. A second refusal blocks the task."
    return Conflict(task, f" is not done: {cause}. {then}")
