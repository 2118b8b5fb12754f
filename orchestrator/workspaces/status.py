"""What a person is shown of a task's worktree. Nothing here writes to the board or the repository."""

from contextlib import suppress
from dataclasses import dataclass, field

from orchestrator.board.board import Board
from orchestrator.board.details import left_out_of
from orchestrator.domain.landing import Workspace, WorktreeState
from orchestrator.domain.problem import WorkspaceError
from orchestrator.domain.task import Status, Task
from orchestrator.store.store import Store
from orchestrator.workspaces import locating
from orchestrator.workspaces.branches import not_on_branch
from orchestrator.workspaces.changes import survey
from orchestrator.workspaces.git import listed, printable
from orchestrator.workspaces.landing import merged_into
from orchestrator.workspaces.merging import behind
from orchestrator.workspaces.planned_paths import PathComparison, compared, planned_paths
from orchestrator.workspaces.proof import Results

_MOST_LISTED = 100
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
        if planned := planned_paths(store, task):
            status.paths = PathComparison(planned)
        results = Results.of(board, store, known)
        if task.finished and known.head_commit and not locating.is_elsewhere(board, known):
            status.paths = compared(store, results.git, task, known, planned) if planned else None
            status.behind = behind(results, task) if task.status == Status.DONE else []
            status.merged_into = merged_into(results, task)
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


def uncommitted_in(results: Results, workspace: Workspace) -> str:
    """The names of the files in a task's folder that a merge would not take. Empty if the folder cannot be read."""
    with suppress(WorkspaceError, OSError):
        if tree := locating.worktree_of(results.board, workspace, results.repository):
            return listed(survey(tree).uncommitted, _MOST_IN_A_LINE)
    return ""
