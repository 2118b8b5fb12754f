"""Where a task's work is kept in git, and what has become of it."""

from dataclasses import replace
from enum import StrEnum

from orchestrator.domain.records import frozen


class WorktreeState(StrEnum):
    PLANNED = "planned"
    # The files are being checked out. No worker has run there yet.
    MAKING = "making"
    MADE = "made"
    # `gc` removed the worktree, because its work was merged.
    REMOVED = "removed"


FROM_PROJECT = "project"


@frozen(slots=True)
class Workspace:
    """What Triago knows of a task's folder. `path` is set only if the folder belongs to this task alone."""

    task_id: str
    path: str | None = None
    repository: str | None = None
    branch: str | None = None
    # The host on which the task last ran. None if the board is on one host.
    host: str | None = None
    # A WorktreeState. None for a scratch folder, and for a worktree whose repository has not been resolved yet.
    state: str | None = None
    # None if the card was made on a detached HEAD, or by a version of Triago that stored no base branch.
    base_branch: str | None = None
    base_commit: str | None = None
    # The last commit that was seen to hold the work of the task and of all its prerequisites.
    head_commit: str | None = None
    # The author of the task's commits, as "NAME <ADDRESS>".
    author: str | None = None
    # JSON: the names of the files that were left out of the task's commits, by reason.
    left_out: str | None = None
    # A later state of the base that the task's branch must take in. Once it has, this becomes `base_commit`.
    base_to_merge: str | None = None
    # The base commit on which the project's check was found to fail. The task waits for each such base only once.
    red_base: str | None = None
    # Who last took the task over and changed its files. Only `retry` then lets it leave their host.
    edited_by: str | None = None
    # The last commit that others pushed to the task's branch on the remote. The task's own branch must hold it.
    pushed_to_merge: str | None = None
    # FROM_PROJECT if nobody chose `base_branch` for this card. It then follows the project's until its work begins.
    base_from: str | None = None

    @property
    def separate_base_branch(self) -> str | None:
        """The base branch, unless the card works on top of an existing branch, which is then its own base."""
        return self.base_branch if self.base_branch != self.branch else None

    @property
    def is_scratch(self) -> bool:
        """Whether the task has begun in a folder with no branch. It stays there, whatever its card asks for."""
        return bool(self.path and not self.branch)

    def inherited(self, task_id: str, branch: str | None) -> "Workspace":
        """The workspace for a subtask: the same repository and base, with a branch and a folder of its own."""
        shared = Workspace(task_id, None, self.repository, base_branch=self.base_branch, base_commit=self.base_commit)
        shared = replace(shared, base_from=self.base_from)
        own = replace(shared, branch=branch, state=WorktreeState.PLANNED, base_to_merge=self.base_to_merge)
        return own if self.state else shared


@frozen(slots=True)
class Tip:
    """A commit that a task's branch has been at. It tells whose work a history holds."""

    commit_id: str
    task_id: str
    # Triago makes a commit that takes a cancelled task's work out, and one that puts it back. These name that work.
    withdraws: str | None = None
    restores: str | None = None


class LandingState(StrEnum):
    # Nothing stands against a merge. The work may have been pushed.
    OPEN = "open"
    # The last merge conflicted, or failed its check.
    REFUSED = "refused"
    # The base branch and its checkout are being moved, or that was interrupted.
    MOVING = "moving"
    # The base branch has the work.
    MERGED = "merged"


_TRIED = {LandingState.REFUSED, LandingState.MOVING, LandingState.MERGED}
# The states that each may change to. Merged work is tried again once the base no longer has it.
LANDING_MOVES: dict[str, set[LandingState]] = {
    LandingState.OPEN: _TRIED,
    LandingState.REFUSED: _TRIED,
    LandingState.MOVING: {LandingState.MERGED, LandingState.OPEN},
    LandingState.MERGED: _TRIED,
}


@frozen(slots=True)
class Landing:
    """What has become of one version of a task's finished work. Its own commits are `start..tip`.

    A record proves a merge only while the base branch still has `landed_at`.
    """

    task_id: str
    tip: str
    # A LandingState.
    state: str = LandingState.OPEN
    start: str | None = None
    # The base branch, and its commit at the last try.
    base_branch: str | None = None
    onto: str | None = None
    # The commit of the base branch that has the work.
    landed_at: str | None = None
    # "fast-forward", "merge" or "squash" for a merge of Triago's, and "found" for one that was proved afterwards.
    how: str | None = None
    # Why the last merge was refused.
    fault: str | None = None
    # The commit of the remote's branch that has this work: one that `pr` pushed, or one that was taken in from there.
    pushed: str | None = None
    # The check or set-up for which the last merge was refused. None for a conflict.
    failed_command: str | None = None


class Land(StrEnum):
    """What automation does with finished work."""

    MANUAL = "manual"
    MERGE = "merge"
    PR = "pr"


@frozen(slots=True)
class Project:
    """A repository that has a board of its own. The two shell commands are a person's, and may be empty."""

    repository: str
    base: str
    setup: str = ""
    check: str = ""
    # Otherwise its checks take turns, since they may share a port or a database.
    checks_overlap: bool = False
    land: Land = Land.MANUAL
    # The kind of tracker that it follows, and the repository there, as HOST/OWNER/NAME in lower case. Or both empty.
    tracker: str = ""
    tracked: str = ""
    # The logins, in lower case, whose label releases a card as the signed-in person's does.
    trusted: tuple[str, ...] = ()
