"""What a person does with finished work: merge it, open a pull request for it, or send it back."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from orchestrator import limits
from orchestrator.board import checks, reviews
from orchestrator.board.board import Board
from orchestrator.board.checks import Result
from orchestrator.board.dependencies import finished_chain
from orchestrator.board.editing import note
from orchestrator.dispatch.shell import Shell
from orchestrator.domain import Actor, Task
from orchestrator.errors import Conflict, WorkspaceError
from orchestrator.operations.permissions import opened, require_no_agent, require_person
from orchestrator.operations.runs import await_exit
from orchestrator.secrecy.known import Known
from orchestrator.secrecy.masking import Mask
from orchestrator.store.store import Store
from orchestrator.triage.documents import gaps_of
from orchestrator.views.pull_request import description
from orchestrator.workspaces import base_branch, cleanup, landing, submodules
from orchestrator.workspaces.landing import FinishedWork
from orchestrator.workspaces.preparing import discard_left_trials, temporary_worktree
from orchestrator.workspaces.pull_request import Publisher, Remote
from orchestrator.workspaces.status import worktree_status

Progress = Callable[[str], None]


@dataclass
class Merged:
    task_id: str
    base: str
    # The base's new tip. None if the work was merged already, or was handed to an agent.
    commit: str | None = None
    checks: list[Result] = field(default_factory=list)
    # Why the task was reopened for an agent, if it was.
    handed_over: str | None = None
    freed_folders: list[str] = field(default_factory=list)
    freed_branches: list[str] = field(default_factory=list)
    # The plan's folders that stay, each with the reason.
    kept: dict[str, str] = field(default_factory=dict)
    # The requirements of its document that no task has.
    gaps: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class PullRequest:
    task_id: str
    url: str
    # False if the branch had an open pull request already, which the push has updated.
    is_new: bool


class NotMerged(Conflict):
    """The merge conflicts or fails a check, so `resolve` would hand it to an agent."""

    def __init__(self, task_id: str, fault: str) -> None:
        super().__init__(
            f"{task_id} is not merged: {fault}\nNothing has changed. "
            f"To have an agent mend it: triago merge {task_id} --resolve"
        )
        self.fault = fault


class _Unmergeable(Exception):
    """A fault of the merge's result, which an agent may be able to mend."""


def merge(
    board: Board,
    actor: Actor,
    task_id: str,
    *,
    squash: bool = False,
    resolve: bool = False,
    skip_check: bool = False,
    commit: str | None = None,
    progress: Progress = lambda _: None,
) -> Merged:
    """Merges finished work into its base branch, if the result passes the checks.

    With `resolve`, a conflict or a failed check reopens the task with the base merged in, and is no error.
    `commit` is the tip that the person reviewed. A branch that has moved since is refused.
    """
    with _finished(board, actor, task_id, "merge", progress, commit) as (store, work):
        git, merged = work.repository.git, Merged(work.task.id, work.base, gaps=gaps_of(store, work.task))
        old = str(git.tip_of(work.base))
        try:
            if not landing.is_merged(store, git, work.workspace, work.commit):
                _check_all_is_committed(board, store, work.task)
                _merge(board, store, work, old, merged, progress, squash=squash, skip_check=skip_check)
            progress("freeing its worktrees")
            _free(board, store, work, merged)
        except _Unmergeable as fault:
            if not resolve:
                raise NotMerged(task_id, str(fault)) from None
            merged.handed_over = str(fault)
            _hand_over(store, work, old, str(fault), actor)
        except (KeyboardInterrupt, WorkspaceError):
            if not merged.commit:
                raise
            # The base has moved, and the person must hear of that.
            merged.kept["its worktrees"] = f"freeing them was interrupted. To finish: triago merge {task_id}"
        return merged


def open_pull_request(
    board: Board, actor: Actor, task_id: str, progress: Progress = lambda _: None, commit: str | None = None
) -> PullRequest:
    with _finished(board, actor, task_id, "open a pull request for", progress, commit) as (store, work):
        publisher, mask = Publisher(work, Remote.of(work), board.home.environ), Mask(Known.of(board.home).secrets)
        git, on_remote = work.repository.git, publisher.remote.base_ref
        if git.commit_of(on_remote) and landing.has_landed(store, git, task_id, work.commit, on_remote):
            raise WorkspaceError(f"{publisher.remote.base_on} has it on {publisher.remote.base} already")
        _check_all_is_committed(board, store, work.task)
        progress("asking GitHub")
        known = publisher.find_open()
        progress(f"pushing {work.workspace.branch} to {publisher.remote.push_to}")
        publisher.push()
        url = known or publisher.create(mask(work.task.title), description(store, work.task, mask))
        note(store, task_id, "pull_request", f"Its pull request is {url}")
        return PullRequest(task_id, url, not known)


def request_changes(board: Board, actor: Actor, task_id: str, words: str) -> list[Task]:
    """Sends work back to be changed, on the same branch. Returns the tasks that got the words."""
    require_person(actor, "request changes")
    limits.check_filled("request", words)
    with opened(board, actor, task_id) as (store, task):
        status = worktree_status(board, store, task)
        if status and status.merged_into:
            raise Conflict(f"{task.id} is merged into {status.merged_into} already. Make a new card for the change.")
        with store.transaction():
            return reviews.request_changes(store, store.tasks.get(task.id), words, actor)


@contextmanager
def _finished(
    board: Board, actor: Actor, task_id: str, action: str, progress: Progress, commit: str | None
) -> Iterator[tuple[Store, FinishedWork]]:
    require_no_agent(actor, f"{action} a task")
    with opened(board, actor, task_id) as (store, task):
        try:
            landing.finished_work(board, store, task)
            await_exit(board, store, [one for one in _related(store, task) if one.finished], progress)
            work = landing.finished_work(board, store, store.tasks.get(task_id))
            if commit and commit != work.commit:
                raise WorkspaceError("its branch has changed since you reviewed it. Review it again")
            yield store, work
        except WorkspaceError as error:
            raise Conflict(f"Cannot {action} {task_id}: {str(error).rstrip('.')}.") from None


def _check_all_is_committed(board: Board, store: Store, task: Task) -> None:
    """A person may have mended something in a worktree, and would expect that to go with the rest."""
    for one in [task, *(part for part in store.parts.descendants(task.id) if part.finished)]:
        if (status := worktree_status(board, store, one)) and status.uncommitted:
            raise WorkspaceError(
                f"{status.folder} has changes that are not committed: {status.uncommitted_line}. "
                "Commit them there, or undo them"
            )


def _merge(
    board: Board,
    store: Store,
    work: FinishedWork,
    old: str,
    merged: Merged,
    progress: Progress,
    *,
    squash: bool,
    skip_check: bool,
) -> None:
    progress(f"merging into a copy of {work.base}")
    with temporary_worktree(board, work.repository, old) as tree:
        try:
            new = base_branch.merge_elsewhere(tree, work, squash=squash)
        except base_branch.BaseConflict as conflict:
            raise _Unmergeable(f"{conflict}.") from None
        files = tree.git.tree_of(new)
        # Asked now too, so that nobody waits for a long check to hear it.
        base_branch.check_can_move(work, old, new)
        commands, project = checks.checks_of(store, work.task), store.project.of(work.workspace)
        if (commands or (project and project.setup)) and not skip_check:
            submodules.fill(tree)
            shell = Shell.of(board, board.home, tree.folder, project, work.task)
            merged.checks = shell.set_up_and_check(tree, commands, progress)
            if (last := merged.checks[-1]).problem:
                # So that an earlier pass of the same files, in the task's own folder, no longer counts.
                checks.record(store, work.task, last, files)
                raise _Unmergeable(f"merged with {work.base}, {last}.\n{last.output}".strip())
        # A person may have sent the work back while the check ran.
        if landing.finished_work(board, store, store.tasks.get(work.task.id)).commit != work.commit:
            raise WorkspaceError("its branch has changed meanwhile. Merge again")
        base_branch.move(work, old, new)
        merged.commit = new
        with store.transaction():
            for result in merged.checks:
                checks.record(store, work.task, result, files)
            facts = {"into": work.base, "commit": new, "tip": work.commit, "checked": bool(merged.checks)}
            store.events.add(work.task.id, landing.MERGED, facts)


def _hand_over(store: Store, work: FinishedWork, base_tip: str, cause: str, actor: Actor) -> None:
    if not work.task.assignee:
        raise Conflict(f"{work.task.id} has no assignee to mend it. First run: triago assign {work.task.id} PROFILE")
    text = (
        f"This work could not be merged: {cause}\n\nIts next run gets the latest {work.base} merged into its folder. "
        "Make the two work together, and keep what both sides meant."
    )
    with store.transaction():
        store.workspaces.update(work.task.id, base_to_merge=base_tip)
        reviews.request_changes(store, store.tasks.get(work.task.id), text, actor)


def _related(store: Store, task: Task) -> list[Task]:
    """The task and its plan, and the finished tasks before and after it, whose work a merge may cover too."""
    around = [*finished_chain(store.links.prerequisites, task), *finished_chain(store.links.dependants, task)]
    return list({one.id: one for one in [task, *store.parts.descendants(task.id), *around]}.values())


def _free(board: Board, store: Store, work: FinishedWork, merged: Merged) -> None:
    tasks = [one for one in _related(store, work.task) if one.workspace_kind == "worktree"]
    own = {store.workspaces.of(one.id).path for one in [work.task, *store.parts.descendants(work.task.id)]}
    merged.freed_folders, kept = cleanup.free_folders(board, store, [one.id for one in tasks])
    merged.kept = {folder: reason for folder, reason in kept.items() if folder in own}
    merged.freed_branches = cleanup.free_branches(store, work, tasks)
    discard_left_trials(board, work.repository)
