"""What a person is shown of a task's worktree, and of the paths that its plan gave it. Nothing here writes."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import chain
from typing import Any

from orchestrator.board.board import Board
from orchestrator.board.details import left_out_of
from orchestrator.domain.landing import Land, Workspace, WorktreeState
from orchestrator.domain.merge_queue import Standing
from orchestrator.domain.problem import WorkspaceError
from orchestrator.domain.proof import Proof
from orchestrator.domain.records import frozen
from orchestrator.domain.task import Status, Task
from orchestrator.landing.finished import merged_into
from orchestrator.landing.proof import proof_of
from orchestrator.store.store import Store
from orchestrator.workspaces import locating
from orchestrator.workspaces.branches import not_on_branch
from orchestrator.workspaces.changes import survey
from orchestrator.workspaces.git import Git, listed, printable
from orchestrator.workspaces.merged import Results
from orchestrator.workspaces.merging import behind

_MOST_LISTED = 100


@frozen
class PathComparison:
    planned: list[str]
    # These three are None until the task is done. Each holds at most the first hundred paths.
    changed: list[str] | None = None
    # Changed, and not planned.
    unplanned: list[str] | None = None
    # Planned, and not changed.
    untouched: list[str] | None = None
    unplanned_count: int = 0


def planned_paths(store: Store, task: Task) -> list[str]:
    """The paths, old and new, that its plan gave a task. A root has those of the subtasks that still stand."""

    @cache
    def tasks_in(plan_id: int) -> dict[str, dict[str, list[str]]]:
        return {one["key"]: one for one in json.loads(store.plans.get(plan_id).content)["tasks"]}

    def as_planned(one: Task) -> dict[str, list[str]]:
        """The task in its own plan if that rewrote it, or else in its root's."""
        if (live := store.plans.live(one.id)) and len(own := tasks_in(live.id)) == 1:
            return next(iter(own.values()))
        source = store.parts.plan_key(one.id)
        return tasks_in(source[0]).get(source[1], {}) if source else {}

    subtasks = [one for one in store.parts.descendants(task.id) if one.finished or not one.closed]
    lists = (entry.get(field, ()) for entry in map(as_planned, [task, *subtasks]) for field in ("paths", "new_paths"))
    return list(dict.fromkeys(chain.from_iterable(lists)))


def compared(store: Store, git: Git, task: Task, workspace: Workspace, planned: list[str]) -> PathComparison:
    """For a task that is done. A planned folder covers every file in it."""
    changed = _own_changes(store, git, task, workspace)
    unplanned = [path for path in changed if not any(_covers(one, path) for one in planned)]
    untouched = [one for one in planned if not any(_covers(one, path) for path in changed)]
    return PathComparison(
        planned, changed[:_MOST_LISTED], unplanned[:_MOST_LISTED], untouched[:_MOST_LISTED], len(unplanned)
    )


def _covers(planned: str, path: str) -> bool:
    return f"{path}/".startswith(f"{planned}/")


def _own_changes(store: Store, git: Git, task: Task, workspace: Workspace) -> list[str]:
    """The files that differ from the base through the task's commits or its subtasks', and not a prerequisite's."""
    subtasks = {one.id for one in store.parts.descendants(task.id)}
    earlier = [store.workspaces.of(one.id) for one in store.links.prerequisites(task.id) if one.id not in subtasks]
    base, tip = str(workspace.base_commit), str(workspace.head_commit)
    others = filter(None, [base, workspace.base_to_merge, *(one.head_commit for one in earlier)])
    # A prerequisite may have worked in another repository.
    commits = git("rev-list", "--ignore-missing", "--no-merges", tip, "--not", *others)
    touched = git.names("diff-tree", "--stdin", "-r", "-z", "--name-only", "--no-commit-id", stdin=f"{commits}\n")
    return sorted(map(printable, set(touched).intersection(git.changed_between(base, tip))))


_MOST_IN_A_LINE = 10


@dataclass
class WorktreeStatus:
    repository: str | None = None
    base_branch: str | None = None
    base_commit: str | None = None
    branch: str | None = None
    # None until the folder is made, and after gc.
    folder: str | None = None
    # The last commit that was seen to hold all the task's work.
    commit: str | None = None
    # The first hundred of the files that the next commit would take, and how many there are.
    uncommitted: list[str] = field(default_factory=list)
    uncommitted_count: int = 0
    left_out: dict[str, str] = field(default_factory=dict)
    # The prerequisites that have gained commits since this task was done.
    behind: list[str] = field(default_factory=list)
    # The branch that has the finished work. None until it is merged.
    merged_into: str | None = None
    # Its address, and all that is known of it.
    pull_request: str | None = None
    pull: dict[str, Any] | None = None
    # None unless it is a whole, finished result that touches tests.
    proof: Proof | None = None
    # None unless it is an unmerged result, in a project that lands its work.
    landing: Standing | None = None
    # None if the task's plan named no paths.
    paths: PathComparison | None = None
    # Why the folder could not be read.
    problem: str | None = None

    @property
    def uncommitted_line(self) -> str:
        rest = self.uncommitted_count - _MOST_IN_A_LINE
        return ", ".join(self.uncommitted[:_MOST_IN_A_LINE]) + (f" and {rest:,} more" if rest > 0 else "")


def worktree_status(board: Board, store: Store, task: Task) -> WorktreeStatus | None:
    if task.workspace_kind != "worktree":
        return None
    status = WorktreeStatus()
    try:
        known = store.workspaces.of(task.id)
        # If the board spans hosts, only the host that starts a task can resolve it.
        known = known if board.backend.spans_hosts and not known.branch else locating.lookup(board, store, task)
        folder = known.path if known.state == WorktreeState.MADE else None
        status = WorktreeStatus(
            known.repository, known.base_branch, known.base_commit, known.branch, folder, known.head_commit
        )
        status.left_out = left_out_of(known)
        if pull := store.pulls.find(task.id):
            status.pull_request, status.pull = pull.url, pull.json()
        if planned := planned_paths(store, task):
            status.paths = PathComparison(planned)
        results = Results.of(board, store, known)
        if task.finished and known.head_commit and not locating.is_elsewhere(board, known):
            status.paths = compared(store, results.git, task, known, planned) if planned else None
            status.merged_into = merged_into(results, task)
            status.behind = behind(results, task) if task.status == Status.DONE and not status.merged_into else []
            if not store.parts.root(task.id):
                status.proof = proof_of(results, task, is_merged=bool(status.merged_into))
        if not status.merged_into and known.head_commit not in (None, known.base_commit):
            status.landing = standing(results, task)
        if tree := locating.worktree_of(board, known, results.repository):
            changes = survey(tree)
            files, status.left_out = changes.uncommitted, not_on_branch(tree, changes)
            status.uncommitted, status.uncommitted_count = list(map(printable, files[:_MOST_LISTED])), len(files)
        elif folder:
            status.problem = f"it is on {known.host}" if locating.is_elsewhere(board, known) else "it has been deleted"
        elif borrowed := locating.borrowed_checkout(board, known, task):
            status.problem = f"another program ran it in your checkout {borrowed.folder}, where Triago commits nothing"
    except (WorkspaceError, OSError) as error:
        status.problem = str(error)
    return status


def standing(results: Results, task: Task) -> Standing | None:
    if task.status != Status.DONE or not (project := results.store.project.get()) or project.land == Land.MANUAL:
        return None
    # Imported here, so that `show` and `status` stay quick in other projects.
    from orchestrator.landing.rules import standing_of

    return standing_of(results, task)


def uncommitted_in(results: Results, workspace: Workspace) -> str:
    """The names of the files in a task's folder that a merge would not take. Empty if the folder cannot be read."""
    with suppress(WorkspaceError, OSError):
        if tree := locating.worktree_of(results.board, workspace, results.repository):
            return listed(survey(tree).uncommitted, _MOST_IN_A_LINE)
    return ""
