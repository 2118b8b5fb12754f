"""Which finished branches wait to be merged, and what a person should know before merging one."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache

from orchestrator.board.board import Board
from orchestrator.board.completion import Report
from orchestrator.board.dependencies import finished_chain
from orchestrator.domain import Status, Task, Workspace
from orchestrator.errors import WorkspaceError
from orchestrator.store.store import Store
from orchestrator.workspaces import history, locating
from orchestrator.workspaces.git import Git

# Telling a squashed branch from an unmerged one takes several git commands.
MOST_BRANCHES = 50


@dataclass
class Unmerged:
    # The last to finish comes first.
    tasks: list[Task] = field(default_factory=list)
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
                _is_in_later_branch(store, git, task, tip) or _failed_review(store, task) or _is_merged(git, known, tip)
            ):
                found.tasks.append(task)
        except WorkspaceError:
            found.gaps.add(f"the repository {known.repository} cannot be read")
    return found


def merge_advice(store: Store, git: Git, task: Task, workspace: Workspace, commit: str) -> Iterator[str]:
    """Sentences about merging a finished task's work, the last of which may be the command for it."""
    base = workspace.separate_base_branch
    has_base = bool(base and git.tip_of(base))
    target = base if has_base else git.current_branch() or "HEAD"
    if _is_merged(git, workspace, commit):
        yield f"It is merged into {target}."
    elif review := _failed_review(store, task):
        yield f"It failed its review. To read why: triago show {review.id}"
    else:
        into = f"refs/heads/{base}" if has_base else "HEAD"
        if earlier := int(git("rev-list", "--count", str(workspace.base_commit), f"^{into}")):
            yield f"A merge also brings the commits that it was built on, {earlier:,} of which {target} lacks."
        source = workspace.branch if git.tip_of(str(workspace.branch)) else commit
        command = shlex.join(["git", "-C", str(workspace.repository), "merge", str(source)])
        yield f"To merge it, on {target}: {command}"


def base_tips(git: Git, workspace: Workspace) -> set[str]:
    """The commits that the base branch and its upstream are at."""
    base = workspace.separate_base_branch
    return set(filter(None, map(git.commit_of, [f"refs/heads/{base}", f"{base}@{{upstream}}"] if base else [])))


def _targets(git: Git, workspace: Workspace) -> set[str]:
    """HEAD counts only if there is no base branch, since it may be a branch for a try."""
    return base_tips(git, workspace) or set(filter(None, [git.commit_of("HEAD")]))


def _is_merged(git: Git, workspace: Workspace, commit: str) -> bool:
    return any(history.is_merged(git, commit, target) for target in _targets(git, workspace))


def _is_in_later_branch(store: Store, git: Git, task: Task, tip: str) -> bool:
    later = [one for one in finished_chain(store.links.dependants, task) if one.status == Status.DONE]
    # A subtask's branch is offered only through its root.
    branches = (store.workspaces.of(one.id).head_commit for one in later if not store.parts.root(one.id))
    return any(commit and git.is_ancestor(tip, commit) for commit in branches)


def _failed_review(store: Store, task: Task) -> Task | None:
    """An open task that waited for this one, and whose last verdict was a failure."""
    for waiter in store.links.dependants(task.id):
        reports = (Report(metadata=run.metadata) for run in store.runs.of(waiter.id) if isinstance(run.metadata, dict))
        if not waiter.closed and [report.verdict for report in reports if report.verdict][-1:] == ["fail"]:
            return waiter
    return None
