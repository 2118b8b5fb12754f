"""The commit that a merge lands or a pull request pushes, and the record of its landing.

That commit is the target with the work's own changes.
"""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from orchestrator.board.board import Board
from orchestrator.board.outsiders import title_for_git
from orchestrator.domain.landing import Landing, LandingState
from orchestrator.domain.problem import Remedy, WorkspaceError
from orchestrator.domain.records import frozen
from orchestrator.landing.finished import FinishedWork, conflict_with, how_to_resolve
from orchestrator.workspaces import history
from orchestrator.workspaces.base_branch import Move
from orchestrator.workspaces.changes import survey
from orchestrator.workspaces.committing import Committer, identity
from orchestrator.workspaces.copying import copied, is_signing
from orchestrator.workspaces.merged import OwnChanges, Results
from orchestrator.workspaces.preparing import trial_of
from orchestrator.workspaces.worktree import Worktree


class BaseConflict(WorkspaceError):
    """The work and its base branch have changed the same lines."""


@frozen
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
        git, onto, tip, committer = self.trial.git, self.changes.target.commit, self.changes.tip, self.committer
        if squash or self.changes.why_one_commit:
            return committer.commit_object(files, committer.title, [onto]), "squash"
        if git.is_ancestor(onto, tip) and files == git.tree_of(tip):
            return tip, "fast-forward"
        subject = f"Merge {self.work.workspace.branch}: {committer.title}"
        return committer.commit_object(files, subject, [onto, tip]), "merge"

    def as_checks_left_it(self) -> str:
        """The git tree of the copy's tracked files, which a formatter among the checks may have edited."""
        changes = survey(self.trial)
        changes.written = sorted(set(changes.written).difference(changes.untracked))
        self.committer.stage(changes)
        return self.trial.git("write-tree")

    @cached_property
    def committer(self) -> Committer:
        task, author = self.work.task, identity(self.work.repository.git) or self.work.workspace.author
        return Committer(
            self.trial, task.id, title_for_git(self.work.results.store, task), author, self.changes.target.commit
        )


def record(work: FinishedWork, **facts: Any) -> None:
    store = work.results.store
    with store.transaction():
        known = store.landings.get(work.task.id, work.commit)
        store.landings.put(replace(known, **facts | {"base_branch": work.base.name}))


def signed(work: FinishedWork, commit: str) -> str:
    """The commit to land. If the person signs their commits, all that it brings to the base are signed copies."""
    git = work.repository.git
    if not is_signing(git):
        return commit
    pushed = [one.pushed for one in work.results.store.landings.of(work.task.id) if one.pushed != one.tip]
    theirs = [work.base.tip, work.base.local, *git.refs("refs/remotes").values(), *filter(None, pushed)]
    return copied(git, commit, theirs)


def move_base(work: FinishedWork, new: str, how: str) -> None:
    """The record comes first. Whatever stops the move, it then either proves the merge or says what to take back."""
    move = Move(work.repository, work.base.name, work.base.local, new)
    move.check()
    facts = {"start": work.changes.start, "onto": move.old, "landed_at": new, "how": how, "fault": None}
    record(work, state=LandingState.MOVING, **facts)
    try:
        move.make(str(Remedy("merge", (work.task.id,))))
    except WorkspaceError:
        # If this fails too, the next merge does it.
        with suppress(WorkspaceError, OSError):
            take_back_unfinished(work.results)
        raise
    record(work, state=LandingState.MERGED)


def take_back_unfinished(results: Results) -> None:
    """Settles the moves in the repository that were interrupted."""
    store, repository = results.store, results.repository
    for known in store.landings.in_state(LandingState.MOVING):
        if not results.is_here(store.workspaces.of(known.task_id)):
            continue
        move = Move(repository, str(known.base_branch), str(known.onto), str(known.landed_at))
        move.take_back()
        is_made = repository.git.is_ancestor(move.new, f"refs/heads/{move.branch}")
        unmerged = Landing(known.task_id, known.tip, pushed=known.pushed)
        with store.transaction():
            store.landings.put(replace(known, state=LandingState.MERGED) if is_made else unmerged)


def in_one_commit(board: Board, work: FinishedWork, changes: OwnChanges, title: str, before: list[str]) -> str:
    """A commit of the work's own changes, to push in place of a history that must not be published."""
    git = work.repository.git
    with trial_of(board, work.repository, changes.target.commit, with_files=False) as trial:
        made = Result(trial, work, changes)
        try:
            files = made.files()
        except BaseConflict as conflict:
            raise WorkspaceError(conflict, how_to_resolve(work.task.id)) from None
        parents = git.newest([*before, changes.target.commit])
        if parents == before and git.tree_of(before[0]) == files:
            return before[0]
        trial.hand_over(commit := made.committer.commit_object(files, title, parents))
    return commit
