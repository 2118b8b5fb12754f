"""Makes a task's branch hold its own work and all its prerequisites', and tells the card what it does not hold."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from orchestrator.board.board import Board
from orchestrator.board.views import left_out_of
from orchestrator.domain import Task, Workspace, WorktreeState
from orchestrator.errors import WorkspaceError
from orchestrator.store.store import Store
from orchestrator.workspaces import history, locating, merging, submodules
from orchestrator.workspaces.changes import Changes, Reason, has_secret_name, survey
from orchestrator.workspaces.committing import Committer, identity, return_to_branch
from orchestrator.workspaces.conflicts import Unresolved
from orchestrator.workspaces.git import listed, printable
from orchestrator.workspaces.merging import Handed, MergeConflict
from orchestrator.workspaces.worktree import Worktree

_AUTHOR = "triago"


class Conflicted(WorkspaceError):
    """A prerequisite's work conflicts with the task's, and the conflicts are in the files."""

    def __init__(self, conflict: MergeConflict, *, is_new: bool) -> None:
        source = conflict.source
        super().__init__(f"merging {source.title} ({source.task_id}), {Unresolved(conflict.files)}")
        # Whether nobody could have known of it before now.
        self.is_new = is_new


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

    def make_ready(self) -> tuple[MergeConflict | None, str | None]:
        """Merges the prerequisites before a run. Returns the conflict, or else the obstacle, that its worker meets.

        An earlier attempt's edits stay uncommitted, unless a merge needs them committed.
        """
        tree, sources = self.tree, handed_to(self.board, self.store, self.task)
        # The worker's own environment may not lead to the user's git settings, so the identity is read now.
        author = identity(tree.git)
        with self.store.transaction():
            self.store.workspaces.update(self.task.id, author=author)
        with tree.turn():
            tree.clear_stale_locks()
            try:
                self._recover()
                return_to_branch(tree)
                if not (merging.waiting_for_worker(tree) or merging.missing(tree.git, tree.head(), sources)):
                    return None, None
                self._committer.commit_work()
            except WorkspaceError as error:
                conflict = self._waiting_conflict(error, sources)
                return conflict, None if conflict else str(error)
            if conflict := merging.merge_all(self._committer, sources):
                self._announce(conflict)
            return conflict, None

    def collect(self, *, with_prerequisites: bool = True, clear_locks: bool = False) -> str:
        """Commits its work and merges its prerequisites'. Returns the commit, or raises WorkspaceError."""
        sources = handed_to(self.board, self.store, self.task) if with_prerequisites else []
        with self.tree.turn():
            if clear_locks:
                self.tree.clear_stale_locks()
            try:
                self._recover()
                changes = self._committer.commit_work()
            except WorkspaceError as error:
                if waiting := self._waiting_conflict(error, sources):
                    raise Conflicted(waiting, is_new=False) from None
                raise
            own = self.tree.head()
            conflict = merging.merge_all(self._committer, sources)
            if conflict or self.tree.head() != own:
                submodules.fill(self.tree)
            if conflict:
                raise Conflicted(conflict, is_new=self._announce(conflict))
            head = self.tree.head()
            self._record(head, changes, is_whole=with_prerequisites or bool(self.workspace.head_commit))
            return head

    def has_nothing_new(self) -> bool:
        """Whether it was collected before, and nobody has written in the folder since."""
        if not self.workspace.head_commit:
            return False
        tip = self.tree.git.tip_of(self.tree.branch) or self.workspace.head_commit
        return self.tree.git.is_ancestor(self.tree.head(), tip) and not survey(self.tree).uncommitted

    def let_go(self) -> None:
        """Frees the branch for another worktree. The files stay as they are."""
        if self.task.finished and not self.has_nothing_new():
            self.collect(with_prerequisites=False, clear_locks=True)
        with self.tree.turn():
            self.tree.git("switch", "--detach")

    @property
    def _committer(self) -> Committer:
        task = self.task
        author = self.store.workspaces.of(task.id).author or identity(self.tree.git)
        started_at = task.started_at or task.created_at
        return Committer(self.tree, task.id, task.title, author, str(self.workspace.base_commit), started_at)

    def _recover(self) -> None:
        self._committer.check_is_at_rest()
        if ref := merging.undo_interrupted(self._committer):
            files = listed(self.tree.git.changed_between(f"{ref}^", ref))
            text = f"A merge was interrupted, and is begun again. {ref} keeps these files as they were: {files}"
            note(self.store, self.task.id, "merge_interrupted", text)
        merging.withdraw_untouched(self.tree)

    def _waiting_conflict(self, error: WorkspaceError, sources: list[Handed]) -> MergeConflict | None:
        commit = merging.waiting_for_worker(self.tree)
        source = next((source for source in sources if source.commit == commit), None)
        return MergeConflict(source, error.files) if source and isinstance(error, Unresolved) else None

    def _announce(self, conflict: MergeConflict) -> bool:
        source = conflict.source
        text = (
            f"The work of {source.title} ({source.task_id}, at {source.commit[:12]}) did not merge cleanly into "
            f"{self.tree.branch}. Conflicts were left in: {conflict.names}"
        )
        return note(self.store, self.task.id, "merge_conflict", text)

    def _record(self, head: str, changes: Changes, *, is_whole: bool) -> None:
        left_out = not_on_branch(self.tree, changes, self.task)
        added = self.tree.git.changed_between(str(self.workspace.base_commit), head, "-M", "--diff-filter=A")
        store, task_id = self.store, self.task.id
        with store.transaction():
            store.workspaces.update(
                task_id, head_commit=head if is_whole else None, left_out=json.dumps(left_out) if left_out else None
            )
            if lines := self._left_out_lines():
                note(store, task_id, "files_left_out", "\n".join([f"Not committed to {self.tree.branch}:", *lines]))
            if secrets := list(filter(has_secret_name, added)):
                text = (
                    f"A worker itself committed files that look like secrets. Look before you push: {listed(secrets)}"
                )
                note(store, task_id, "secrets_committed", text)

    def _left_out_lines(self) -> list[str]:
        """A person reads the root of a plan, so it also lists what its subtasks left out, other than caches."""
        lines = []
        for task in [self.task, *self.store.parts.descendants(self.task.id)]:
            workspace = self.store.workspaces.of(task.id)
            for reason, names in left_out_of(workspace).items():
                if task is self.task or reason not in (Reason.REMADE, Reason.COPIED):
                    lines.append(f"- {names} ({reason}), in {workspace.path}")
        return lines


def not_on_branch(tree: Worktree, changes: Changes, task: Task) -> dict[str, str]:
    """The names of the worker's files that a commit of the folder would not bring to the branch, by reason."""
    by_reason: dict[str, list[str]] = defaultdict(list)
    for name, reason in changes.left_out.items():
        by_reason[reason].append(name)
    for side in history.side_work(tree):
        where = f"on the branch {side.branches[0]}" if side.branches else f"in the commit {side.commit[:12]}"
        by_reason[printable(where)] += side.files
    by_reason["in a stash"] = history.stashes(tree, task.started_at or task.created_at)
    if (tip := tree.git.tip_of(tree.branch)) and not tree.git.is_ancestor(head := tree.head(), tip):
        fork = tree.git.ask("merge-base", tip, head) or tip
        by_reason[f"in the commit {head[:12]}, where the folder is"] = tree.git.changed_between(fork, head)
    return {reason: listed(set(names)) for reason, names in sorted(by_reason.items()) if names}


def note(store: Store, task_id: str, kind: str, text: str) -> bool:
    """Tells the card, once. A comment as well as an event, since comments are shown everywhere and are never purged."""
    with store.transaction():
        if any(comment.is_note and comment.body == text for comment in store.comments.of(task_id)):
            return False
        store.comments.add(task_id, _AUTHOR, text, is_note=True)
        store.events.add(task_id, kind, {"comment": text}, store.tasks.get(task_id).current_run_id)
    return True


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
        theirs = _workspace_if_any(board, store, other)
        if theirs and theirs.repository and locating.repository_of(board, theirs).is_same_as(repository):
            yield other, theirs
            if theirs.head_commit:
                continue
        if other.finished:
            queue += store.links.prerequisites(other.id)


def _workspace_if_any(board: Board, store: Store, task: Task) -> Workspace | None:
    if task.workspace_kind != "worktree":
        return None
    try:
        return locating.resolve(board, store, task)
    except WorkspaceError:
        # A card of another program's, whose worktree never could be made.
        return None


def collect_prerequisites(board: Board, store: Store, task: Task, *, only_uncollected: bool = False) -> None:
    """Another program may have completed one without committing, or a person may have edited its folder since."""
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


def handed_to(board: Board, store: Store, task: Task) -> list[Handed]:
    git, sources = locating.repository_of(board, store.workspaces.of(task.id)).git, []
    for other, workspace in prerequisites_in_repository(board, store, task):
        if not other.finished:
            continue
        branch, recorded = str(workspace.branch), workspace.head_commit
        # The branch comes first, since a person may have amended the work on it.
        if commit := git.tip_of(branch) or (recorded and git.commit_of(recorded)):
            sources.append(Handed(other.id, " ".join(other.title.split()), branch, commit))
        elif workspace.state == WorktreeState.MADE and (recorded or locating.is_elsewhere(board, workspace)):
            where = f" from {workspace.host}" if locating.is_elsewhere(board, workspace) else " or make it again"
            raise WorkspaceError(
                f"the branch {branch} of its prerequisite {other.id} is not in {workspace.repository}. "
                f"Fetch it{where}, or go without it: triago unlink {other.id} {task.id}"
            )
    return sources
