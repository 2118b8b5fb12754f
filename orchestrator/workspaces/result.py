"""Makes the commit that a merge lands or a pull request pushes: the target, with the work's own changes."""

from dataclasses import dataclass

from orchestrator.errors import WorkspaceError
from orchestrator.workspaces import history
from orchestrator.workspaces.changes import survey
from orchestrator.workspaces.committing import Committer, identity
from orchestrator.workspaces.landing import FinishedWork, OwnChanges, conflict_with
from orchestrator.workspaces.worktree import Worktree


class BaseConflict(WorkspaceError):
    """The work and its base branch have changed the same lines."""


@dataclass(frozen=True)
class Result:
    """Builds on `changes.target`, in a trial copy of it."""

    trial: Worktree
    work: FinishedWork
    changes: OwnChanges

    def files(self) -> str:
        """The git tree of the result. Raises BaseConflict."""
        changes = self.changes
        merged = history.three_way(self.trial.git, changes.start, changes.target.commit, changes.tip)
        if not merged.is_clean:
            raise BaseConflict(conflict_with(self.work.base.name, merged.conflicts))
        return merged.tree

    def commit(self, files: str, *, squash: bool) -> tuple[str, str]:
        """Returns the commit, and how the work lands with it."""
        git, onto, tip, task = self.trial.git, self.changes.target.commit, self.changes.tip, self.work.task
        if squash or self.changes.why_one_commit:
            return self.one_commit(files, task.title, [onto]), "squash"
        if git.is_ancestor(onto, tip) and files == git.tree_of(tip):
            return tip, "fast-forward"
        subject = f"Merge {self.work.workspace.branch}: {task.title}"
        return self._committer.commit_object(files, subject, [onto, tip]), "merge"

    def one_commit(self, files: str, subject: str, parents: list[str]) -> str:
        return self._committer.commit_object(files, subject, parents)

    def as_checks_left_it(self) -> str:
        """The git tree of the copy's tracked files, which a formatter among the checks may have edited."""
        changes = survey(self.trial)
        changes.written = sorted(set(changes.written).difference(changes.untracked))
        self._committer.stage(changes)
        return self.trial.git("write-tree")

    @property
    def _committer(self) -> Committer:
        task, author = self.work.task, identity(self.work.repository.git) or self.work.workspace.author
        return Committer(self.trial, task.id, task.title, author, self.changes.target.commit)
