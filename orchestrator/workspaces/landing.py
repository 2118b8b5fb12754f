"""Which finished branches are merged, which wait to be, and what a person should know before merging one."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache

from orchestrator.board.board import Board
from orchestrator.board.dependencies import finished_chain, reachable
from orchestrator.board.reviews import last_verdict
from orchestrator.domain import Status, Task, Workspace
from orchestrator.errors import Conflict, WorkspaceError
from orchestrator.store.store import Store
from orchestrator.workspaces import history, locating
from orchestrator.workspaces.branches import behind
from orchestrator.workspaces.git import Git
from orchestrator.workspaces.worktree import Repository

# Telling a squashed branch from an unmerged one takes several git commands.
MOST_BRANCHES = 50
# The event that `triago merge` leaves.
MERGED = "merged"


@dataclass(frozen=True)
class FinishedWork:
    """A finished task's branch, to merge or to publish."""

    task: Task
    workspace: Workspace
    repository: Repository
    commit: str
    base: str


@dataclass
class Unmerged:
    # The last to finish comes first.
    tasks: list[Task] = field(default_factory=list)
    # The finished tasks that must run again first, to take in a prerequisite's later work.
    behind: list[Task] = field(default_factory=list)
    # What could not be looked at.
    gaps: set[str] = field(default_factory=set)


def unmerged_work(board: Board, store: Store) -> Unmerged:
    """The finished tasks whose branches have work that no other finished branch, and no base branch, holds."""
    found, examined = Unmerged(), 0

    @cache
    def branches_ahead(repository: str | None, base: str | None) -> dict[str, str]:
        """The tips of the branches that plain merges do not account for. One command covers any number."""
        git = locating.repository_of(board, known := Workspace("", repository=repository, base_branch=base)).git
        options = [f"--no-merged={target}" for target in _targets(git, known)]
        lines = git("for-each-ref", "--format=%(refname:lstrip=2) %(objectname)", *options, "refs/heads").splitlines()
        return dict(line.split() for line in lines)

    for task_id in store.columns.done_on_a_branch():
        known = store.workspaces.of(task_id)
        if locating.is_elsewhere(board, known):
            found.gaps.add(f"the branches that are on {known.host} were not looked at")
            continue
        try:
            tip = branches_ahead(known.repository, known.separate_base_branch).get(str(known.branch))
            root = store.parts.root(task_id)
            # A subtask is merged through its root, unless it has gained commits since.
            if tip is None or (root and (root.status != Status.DONE or tip == known.head_commit)):
                continue
            if (examined := examined + 1) > MOST_BRANCHES:
                found.gaps.add(f"only {MOST_BRANCHES} branches were looked at. Delete those that you have squashed")
                break
            git, task = locating.repository_of(board, known).git, store.tasks.get(task_id)
            if not (
                _is_in_later_branch(store, git, task, tip)
                or _objection(store, git, task)
                or is_merged(store, git, known, tip)
            ):
                is_behind = root or _later_work(store, git, task)
                (found.behind if is_behind else found.tasks).append(root or task)
        except WorkspaceError:
            found.gaps.add(f"the repository {known.repository} cannot be read")
    return found


def finished_work(board: Board, store: Store, task: Task) -> FinishedWork:
    """Raises Conflict unless the task's branch is the whole of some finished work, with a base branch to go to."""
    known = locating.lookup(board, store, task) if task.workspace_kind == "worktree" else Workspace(task.id)
    if not known.repository:
        raise Conflict(f"{task.id} has no git worktree, so it has no branch.")
    if locating.is_elsewhere(board, known):
        raise Conflict(f"The branch of {task.id} is on {known.host}. Run this there.")
    if (root := store.parts.root(task.id)) and (root.status != Status.ARCHIVED or root.finished):
        raise Conflict(f"{task.id} is a part of {root.id} ({root.title}), and is merged with that. Use that id.")
    if not task.finished:
        raise Conflict(f"{task.id} is not done: its status is {task.status}. To see why: triago show {task.id}")
    repository = locating.repository_of(board, known)
    git = repository.git
    git("rev-parse", "--git-dir")
    if objection := _objection(store, git, task):
        raise Conflict(objection)
    if other := _later_work(store, git, task):
        raise Conflict(
            f"The branch of {task.id} lacks later work of {other.title} ({other.id}). "
            f"To take that in: triago edit {task.id} --status ready"
        )
    if (commit := last_commit(git, known)) is None or commit == known.base_commit:
        raise Conflict(f"{task.id} has committed no change, or its branch is gone.")
    if not ((base := known.separate_base_branch) and git.tip_of(base)):
        gone = f"Its base branch {base} is gone" if base else f"{task.id} was not made from another branch"
        raise Conflict(f"{gone}, so choose where it goes, and use git. Its work is on {known.branch}.")
    return FinishedWork(task, known, repository, commit, base)


def merged_into(board: Board, store: Store, task: Task) -> str | None:
    """The branch that has a finished task's work, however it got there. A subtask's goes there with its root's."""
    known = store.workspaces.of(task.id)
    if not (task.finished and known.head_commit) or locating.is_elsewhere(board, known):
        return None
    git, root = locating.repository_of(board, known).git, next(reversed(store.parts.ancestors(task.id)), None)
    if (commit := last_commit(git, known)) is None or commit == known.base_commit:
        return None
    holder = store.workspaces.of(root.id) if root else known
    whole = last_commit(git, holder) if holder.repository == known.repository else None
    is_in_root = root and whole and git.is_ancestor(commit, whole) and is_merged(store, git, holder, whole)
    return _target_name(git, known) if is_in_root or is_merged(store, git, known, commit) else None


def merge_advice(store: Store, git: Git, task: Task, workspace: Workspace, commit: str) -> Iterator[str]:
    """Sentences about merging a finished task's work, the last of which may be the command for it."""
    target, root = _target_name(git, workspace), store.parts.root(task.id)
    if is_merged(store, git, workspace, commit):
        yield f"It is merged into {target}."
    elif objection := _objection(store, git, task):
        yield objection
    elif root:
        yield f"It is merged with its plan, {root.id}."
    else:
        yield from earlier_commits_notes(git, workspace)
        if target == workspace.separate_base_branch:
            yield f"To merge it into {target}: triago merge {task.id}"
        else:
            yield f"It has no base branch, so merge it with git. Its work is on {workspace.branch}."


def earlier_commits_notes(git: Git, workspace: Workspace) -> Iterator[str]:
    """A sentence about the commits that a merge would bring although no diff shows them, if there are any."""
    target = _target_name(git, workspace)
    into = f"refs/heads/{target}" if git.tip_of(target) else "HEAD"
    if earlier := int(git("rev-list", "--count", str(workspace.base_commit), f"^{into}")):
        yield f"A merge also brings the commits that it was built on, {earlier:,} of which {target} lacks."


def last_commit(git: Git, workspace: Workspace) -> str | None:
    """The tip of the task's branch. If the branch has been deleted, its last known commit, while git has that."""
    tip = git.tip_of(workspace.branch) if workspace.branch else None
    return tip or (git.commit_of(workspace.head_commit) if workspace.head_commit else None)


def is_merged(store: Store, git: Git, workspace: Workspace, commit: str) -> bool:
    return any(has_landed(store, git, workspace.task_id, commit, target) for target in _targets(git, workspace))


def has_landed(store: Store, git: Git, task_id: str, commit: str, target: str) -> bool:
    """Whether `target` has the task's work. The record of a squash counts only while that squash is in `target`."""
    event = store.events.latest(task_id, MERGED)
    if event and event.text("tip") == commit and git.is_ancestor(event.text("commit"), target):
        return True
    return history.is_merged(git, commit, target)


def base_tips(git: Git, workspace: Workspace) -> set[str]:
    """The commits that the base branch and its upstream are at."""
    base = workspace.separate_base_branch
    return set(filter(None, map(git.commit_of, [f"refs/heads/{base}", f"{base}@{{upstream}}"] if base else [])))


def _targets(git: Git, workspace: Workspace) -> set[str]:
    """HEAD counts only if there is no base branch, since it may be a branch for a try."""
    return base_tips(git, workspace) or set(filter(None, [git.commit_of("HEAD")]))


def _target_name(git: Git, workspace: Workspace) -> str:
    base = workspace.separate_base_branch
    return base if base and git.tip_of(base) else git.current_branch() or "HEAD"


def _is_in_later_branch(store: Store, git: Git, task: Task, tip: str) -> bool:
    later = [one for one in finished_chain(store.links.dependants, task) if one.status == Status.DONE]
    # A subtask's branch is offered only through its root.
    branches = (store.workspaces.of(one.id).head_commit for one in later if not store.parts.root(one.id))
    return any(commit and git.is_ancestor(tip, commit) for commit in branches)


def _objection(store: Store, git: Git, task: Task) -> str | None:
    """Why the task's branch must not be merged yet: it holds work that has failed a review, or has been reopened."""
    repository = store.workspaces.of(task.id).repository
    for one in [task, *reachable(store.links.prerequisites, task)]:
        waiters = store.links.dependants(one.id)
        review = next((other for other in waiters if not other.closed and last_verdict(store, other) == "fail"), None)
        if (one.finished and not review) or store.workspaces.of(one.id).repository != repository:
            continue
        if one is task or _has_unmerged_work(store, git, one):
            subject = task.id if one is task else f"{task.id} holds the work of {one.title} ({one.id}), which"
            if review:
                return f"{subject} has not passed its review. To read why: triago show {review.id}"
            return f"{subject} is not done: its status is {one.status}."
    return None


def _later_work(store: Store, git: Git, task: Task) -> Task | None:
    """A prerequisite with commits that neither the task's branch nor the base has."""
    others = map(store.tasks.get, behind(store, git, task))
    return next((other for other in others if _has_unmerged_work(store, git, other)), None)


def _has_unmerged_work(store: Store, git: Git, task: Task) -> bool:
    known = store.workspaces.of(task.id)
    commit = last_commit(git, known) if known.head_commit else None
    return commit is not None and not is_merged(store, git, known, commit)
