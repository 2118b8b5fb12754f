"""Keeps the rule that a task's branch holds its own work and all its prerequisites'.

Files that are left off the branch are named in a comment on the card.
"""

import json
import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from orchestrator.board.board import Board
from orchestrator.board.dependencies import finished_chain, note_behind
from orchestrator.board.details import left_out_of
from orchestrator.board.editing import note
from orchestrator.domain import Task, Workspace, WorktreeState
from orchestrator.errors import WorkspaceError
from orchestrator.store.store import Store
from orchestrator.workspaces import exclusions, history, locating, merging, rewrites, submodules
from orchestrator.workspaces.changes import Changes, survey
from orchestrator.workspaces.committing import Committer, identity, return_to_branch
from orchestrator.workspaces.conflicts import ConflictRecord, Unresolved
from orchestrator.workspaces.exclusions import Reason, unwanted_among
from orchestrator.workspaces.git import Git, listed, printable
from orchestrator.workspaces.merging import MergeConflict, PrerequisiteWork
from orchestrator.workspaces.worktree import Worktree


class MergeNeedsWorker(WorkspaceError):
    """Merging a prerequisite has changed files in a way that the worker has to look at."""

    def __init__(self, message: str, *, is_new: bool) -> None:
        super().__init__(message)
        # True if the worker has not been told of this before, so that the refusal is not its fault.
        self.is_new = is_new

    @classmethod
    def for_conflict(cls, conflict: MergeConflict, *, is_new: bool) -> "MergeNeedsWorker":
        source, unresolved = conflict.source, Unresolved(conflict.files, conflict.source.commit)
        return cls(f"merging {source.title} ({source.task_id}), {unresolved}", is_new=is_new)


@dataclass(frozen=True)
class TaskBranch:
    """A task's branch, with the worktree that it is checked out in."""

    board: Board
    store: Store
    task: Task
    workspace: Workspace
    tree: Worktree

    @classmethod
    def of(cls, board: Board, store: Store, task: Task) -> "TaskBranch | None":
        """None unless the task has a worktree on this host."""
        if task.workspace_kind != "worktree":
            return None
        workspace = locating.resolve(board, store, task)
        tree = locating.worktree_of(board, workspace)
        return cls(board, store, task, workspace, tree) if tree else None

    def prepare_for_run(self) -> tuple[MergeConflict | None, str | None]:
        """Merges the prerequisites' work before a run. Returns (conflict, obstacle) for the worker to deal with.

        At most one of the two is set. An earlier attempt's edits stay uncommitted, unless a merge needs them committed.
        """
        tree, sources = self.tree, prerequisite_work(self.board, self.store, self.task)
        # The worker's own environment may not lead to the user's git settings, so the identity is read now.
        author = identity(tree.git)
        with self.store.transaction():
            self.store.workspaces.update(self.task.id, author=author)
        with tree.lock():
            tree.clear_stale_locks()
            try:
                self._recover()
                return_to_branch(tree)
                if not (ConflictRecord.of(tree) or merging.missing(tree.git, tree.head(), sources)):
                    return None, None
                self._committer.commit_work()
            except WorkspaceError as error:
                conflict = self._waiting_conflict(error, sources)
                return conflict, None if conflict else str(error)
            conflict, _ = self._merge(sources)
            if conflict:
                self._announce(conflict)
            return conflict, None

    def collect(self, *, with_prerequisites: bool = True, clear_locks: bool = False) -> str:
        """Commits the task's work and merges its prerequisites'. Returns the new head, or raises WorkspaceError."""
        sources = prerequisite_work(self.board, self.store, self.task) if with_prerequisites else []
        with self.tree.lock():
            if clear_locks:
                self.tree.clear_stale_locks()
            try:
                self._recover()
                changes = self._committer.commit_work()
            except WorkspaceError as error:
                if waiting := self._waiting_conflict(error, sources):
                    raise MergeNeedsWorker.for_conflict(waiting, is_new=False) from None
                raise
            own = self.tree.head()
            conflict, restored = self._merge(sources)
            if conflict or self.tree.head() != own:
                submodules.fill(self.tree)
            if conflict:
                raise MergeNeedsWorker.for_conflict(conflict, is_new=self._announce(conflict))
            if restored:
                raise restored
            head = self.tree.head()
            self._record(head, changes, is_whole=with_prerequisites or bool(self.workspace.head_commit))
            return head

    def has_nothing_new(self) -> bool:
        """Whether the task's work was collected before, and nobody has changed the worktree since."""
        if not self.workspace.head_commit:
            return False
        tip = self.tree.git.tip_of(self.tree.branch) or self.workspace.head_commit
        return self.tree.git.is_ancestor(self.tree.head(), tip) and not survey(self.tree).uncommitted

    def release_branch(self) -> None:
        """Frees the branch for another worktree. The files stay as they are."""
        if self.task.finished and not self.has_nothing_new():
            self.collect(with_prerequisites=False, clear_locks=True)
        with self.tree.lock():
            self.tree.git("switch", "--detach")

    @property
    def _committer(self) -> Committer:
        task = self.task
        author = self.store.workspaces.of(task.id).author or identity(self.tree.git)
        started_at = task.started_at or task.created_at
        return Committer(self.tree, task.id, task.title, author, str(self.workspace.base_commit), started_at)

    def _recover(self) -> None:
        self._committer.check_can_commit()
        if ref := merging.undo_interrupted(self._committer):
            files = listed(self.tree.git.changed_between(f"{ref}^", ref))
            text = f"A merge was interrupted, and is begun again. {ref} keeps these files as they were: {files}"
            note(self.store, self.task.id, "merge_interrupted", text)
        merging.abort_untouched_merge(self.tree)

    def _merge(self, sources: list[PrerequisiteWork]) -> tuple[MergeConflict | None, MergeNeedsWorker | None]:
        """Returns any conflict that stopped the merge, and an error to raise if the merge restored dropped work."""
        tree, committer, workspace = self.tree, self._committer, self.workspace
        # Rewritten base commits are put back too, unless the card names an existing branch as its own. Such a card may
        # be asking for that branch to be rewritten.
        base = [str(workspace.base_commit)] if workspace.base_branch != workspace.branch else []
        for commit in [*(source.commit for source in sources), *base]:
            rewrites.rejoin(committer, commit)
        lost, own = [source for source in sources if rewrites.dropped(tree, source.commit)], tree.head()
        conflict = merging.merge_all(committer, sources)
        if not (lost and (files := tree.git.names("diff-index", "--cached", "-z", "--name-only", own))):
            return conflict, None
        names = ", ".join(f"{source.title} ({source.task_id})" for source in lost)
        text = (
            f"git's history in the folder had lost the commits of {names}, so they were merged again. "
            f"That brought back their version of {listed(files)}. If this task had deleted, moved or edited any of "
            "those files, do that again"
        )
        return conflict, MergeNeedsWorker(text, is_new=note(self.store, self.task.id, "work_restored", f"{text}."))

    def _waiting_conflict(self, error: WorkspaceError, sources: list[PrerequisiteWork]) -> MergeConflict | None:
        left = ConflictRecord.of(self.tree)
        source = next((source for source in sources if left and source.commit == left.commit), None)
        return MergeConflict(source, error.files) if source and isinstance(error, Unresolved) else None

    def _announce(self, conflict: MergeConflict) -> bool:
        """Notes the conflict on the card. Returns False if the card already has that note."""
        source = conflict.source
        text = (
            f"The work of {source.title} ({source.task_id}, at {source.commit[:12]}) did not merge cleanly into "
            f"{self.tree.branch}. Conflicts were left in: {conflict.names}"
        )
        return note(self.store, self.task.id, "merge_conflict", text)

    def _record(self, head: str, changes: Changes, *, is_whole: bool) -> None:
        left_out = not_on_branch(self.tree, changes, self.task)
        base = self.workspace.base_to_merge or str(self.workspace.base_commit)
        added = self.tree.git.changed_between(base, head, "-M", "--diff-filter=A")
        unwanted = unwanted_among(self.tree, added)
        # A later commit on a finished task's branch is not in the branches that were built on it.
        behind = self._dependants_behind(head) if is_whole and head != self.workspace.head_commit else []
        store, task_id = self.store, self.task.id
        with store.transaction():
            store.workspaces.update(
                task_id, head_commit=head if is_whole else None, left_out=json.dumps(left_out) if left_out else None
            )
            already_noted = "\n".join(
                comment.body for comment in store.comments.of(task_id) if comment.is_note
            ).splitlines()
            if lines := [line for line in self._left_out_lines() if line not in already_noted]:
                note(store, task_id, "files_left_out", "\n".join([f"Not committed to {self.tree.branch}:", *lines]))
            if unwanted:
                text = "Commits that Triago did not make add secrets, dependencies or very large files"
                note(store, task_id, "unwanted_files", f"{text}. Look before you push: {listed(unwanted)}")
            for other in behind:
                note_behind(store, other, self.task)

    def _dependants_behind(self, head: str) -> list[Task]:
        done = finished_chain(self.store.links.dependants, self.task)
        return [other for other in done if lacks(self.store, self.tree.git, other, self.workspace, head)]

    def _left_out_lines(self) -> list[str]:
        """A line for each kind of left-out file.

        A person reads only the root of a plan, so a root also lists what its subtasks left out, other than caches.
        """
        lines = []
        for task in [self.task, *self.store.parts.descendants(self.task.id)]:
            workspace = self.store.workspaces.of(task.id)
            for reason, names in left_out_of(workspace).items():
                if task is self.task or reason != Reason.REGENERABLE:
                    lines.append(f"- {names} ({reason}), in {workspace.path}")
        return lines


def lacks(store: Store, git: Git, waiter: Task, source: Workspace, commit: str) -> bool:
    """Whether the branch of the finished task `waiter` lacks `commit`, from a prerequisite in the same repository."""
    own = store.workspaces.of(waiter.id)
    if not own.head_commit or own.repository != source.repository:
        return False
    tip = git.tip_of(str(own.branch)) or git.commit_of(own.head_commit)
    return tip is not None and not history.is_merged(git, commit, tip)


def behind(store: Store, git: Git, task: Task) -> list[str]:
    """The ids of the prerequisites that have gained commits since the finished task took in their work."""
    sources = (store.workspaces.of(other.id) for other in finished_chain(store.links.prerequisites, task))
    tips = ((source, git.tip_of(source.branch)) for source in sources if source.branch)
    return [source.task_id for source, tip in tips if tip and lacks(store, git, task, source, tip)]


def not_on_branch(tree: Worktree, changes: Changes, task: Task) -> dict[str, str]:
    """The worker's files that committing the worktree would not put on the branch, as {reason: names}."""
    by_reason: dict[str, list[str]] = defaultdict(list)
    for name, reason in changes.left_out.items():
        # A name that ends in a slash is a repository that set-up cloned. A worker's edits inside it cannot be seen.
        is_generated = reason is Reason.GENERATED and not name.endswith("/")
        is_given = is_generated or (reason is Reason.COPIED and exclusions.is_same_as_source(tree, name))
        if not is_given:
            by_reason[reason].append(name)
    for side in history.side_work(tree):
        where = f"on the branch {side.branches[0]}" if side.branches else f"in the commit {side.commit[:12]}"
        by_reason[printable(where)] += side.files
    for stash in history.stashes(tree, task.started_at or task.created_at):
        by_reason[f"in the stash {stash.commit[:12]}"] = stash.files
    if (tip := tree.git.tip_of(tree.branch)) and not tree.git.is_ancestor(head := tree.head(), tip):
        fork = tree.git.ask("merge-base", tip, head) or tip
        by_reason[f"in the commit {head[:12]}, where the folder is"] = tree.git.changed_between(fork, head)
    return {reason: listed(set(names)) for reason, names in sorted(by_reason.items()) if names}


def prerequisites_in_repository(board: Board, store: Store, task: Task) -> Iterator[tuple[Task, Workspace]]:
    """The prerequisites whose branches this task's must hold.

    A prerequisite with no branch here, such as a review in a scratch folder, hands on its own prerequisites' work.
    """
    own = locating.resolve(board, store, task)
    repository = locating.repository_of(board, own)
    queue, seen = store.links.prerequisites(task.id), {task.id}
    for other in queue:
        if other.id in seen:
            continue
        seen.add(other.id)
        workspace = _workspace_if_any(board, store, other)
        if workspace and workspace.repository and locating.repository_of(board, workspace).is_same_as(repository):
            yield other, workspace
            if workspace.head_commit:
                continue
        if other.finished:
            queue += store.links.prerequisites(other.id)


def collect_prerequisites(board: Board, store: Store, task: Task, *, only_uncollected: bool = False) -> None:
    """Commits any work that is still uncommitted in the worktrees of finished prerequisites.

    Another program may have completed one without committing, or a person may have edited its folder since.
    """
    for other, workspace in prerequisites_in_repository(board, store, task):
        if not other.finished or (only_uncollected and workspace.head_commit):
            continue
        try:
            if (branch := TaskBranch.of(board, store, other)) and not branch.has_nothing_new():
                branch.collect(with_prerequisites=False, clear_locks=True)
        except WorkspaceError as error:
            raise WorkspaceError(
                f"the work of its prerequisite {other.id} cannot be collected from {workspace.path}: {error}"
            ) from None
        if (checkout := locating.borrowed_checkout(board, workspace, other)) and (files := _left_by(other, checkout)):
            raise WorkspaceError(
                f"another program ran its prerequisite {other.id} in your checkout {checkout.folder}, where Triago "
                f"commits nothing. Commit {listed(files)} there, or go without them: triago unlink {other.id} {task.id}"
            )


def prerequisite_work(board: Board, store: Store, task: Task) -> list[PrerequisiteWork]:
    """The commits that the task's finished prerequisites hand on to it."""
    own = store.workspaces.of(task.id)
    git, sources = locating.repository_of(board, own).git, []
    for other, workspace in prerequisites_in_repository(board, store, task):
        if not other.finished:
            continue
        branch, recorded = str(workspace.branch), workspace.head_commit
        # Prefer the branch's tip to the recorded commit, since a person may have amended the work.
        if commit := git.tip_of(branch) or (recorded and git.commit_of(recorded)):
            sources.append(PrerequisiteWork(other.id, " ".join(other.title.split()), branch, commit))
        elif workspace.state == WorktreeState.MADE and (recorded or locating.is_elsewhere(board, workspace)):
            where = f" from {workspace.host}" if locating.is_elsewhere(board, workspace) else " or make it again"
            raise WorkspaceError(
                f"the branch {branch} of its prerequisite {other.id} is not in {workspace.repository}. "
                f"Fetch it{where}, or go without it: triago unlink {other.id} {task.id}"
            )
    if own.base_to_merge:
        base = own.base_branch or "the base"
        sources.append(PrerequisiteWork(base, "the base branch", base, own.base_to_merge))
    return sources


def _workspace_if_any(board: Board, store: Store, task: Task) -> Workspace | None:
    if task.workspace_kind != "worktree":
        return None
    try:
        return locating.resolve(board, store, task)
    except WorkspaceError:
        # Another program made this card, with a worktree that cannot be resolved. So the card has no branch.
        return None


def _left_by(task: Task, checkout: Worktree) -> list[str]:
    """The uncommitted files of a person's checkout, except those last written before or after the task ran."""

    def may_be_its_work(path: Path) -> bool:
        if not os.path.lexists(path):
            return True
        written_at = int(path.lstat().st_ctime)
        return (task.started_at or 0) <= written_at <= (task.completed_at or written_at)

    return [name for name in survey(checkout).uncommitted if may_be_its_work(checkout.folder / name)]
