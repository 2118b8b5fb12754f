"""The merge queue as a person is shown it."""

from functools import cache

from orchestrator.board.board import Board
from orchestrator.board.dependencies import earlier_first
from orchestrator.domain.landing import Land, Workspace
from orchestrator.domain.merge_queue import Standing
from orchestrator.domain.problem import WorkspaceError
from orchestrator.domain.records import frozen
from orchestrator.landing.finished import merged_into
from orchestrator.landing.status import standing
from orchestrator.workspaces import locating
from orchestrator.workspaces.merged import Results


@frozen
class Queued:
    id: str
    title: str
    # When it finished.
    since: int
    # How often automation has sent it back to its agent.
    rounds: int
    # After an outage: when it will be tried again.
    retry_at: int | None
    landing: Standing
    # The commit that a merge would take. None if its branch is on another host.
    commit: str | None
    base: str | None


@frozen
class MergeQueue:
    # The project's: "manual", "merge" or "pr".
    policy: str
    entries: list[Queued]


def merge_queue_of(board: Board) -> MergeQueue:
    with board.read() as store:
        results_in = cache(lambda repository: Results.of(board, store, Workspace("", repository=repository)))
        entries, shown = {one.task_id: one for one in store.merge_queue.entries()}, []
        for task in map(store.tasks.get, earlier_first(store, entries)):
            known, entry = store.workspaces.of(task.id), entries[task.id]
            results, commit = results_in(known.repository), None
            try:
                is_merged = bool(merged_into(results, task))
                commit = None if locating.is_elsewhere(board, known) else results.tip(known)
            except WorkspaceError:
                is_merged = False
            if not is_merged and (found := standing(results, task)):
                since = task.completed_at or 0
                shown.append(
                    Queued(task.id, task.title, since, entry.rounds, entry.retry_at, found, commit, known.base_branch)
                )
        return MergeQueue(project.land if (project := store.project.get()) else Land.MANUAL, shown)
