"""Keeps a task's branch the same in its folder and in the person's repository. Commits may be made in either."""

from dataclasses import dataclass

from orchestrator.domain.problem import WorkspaceError
from orchestrator.workspaces import history
from orchestrator.workspaces.worktree import FETCHED, Worktree


@dataclass(frozen=True)
class BranchPair:
    """The two copies of a task's branch. In a linked worktree they are one."""

    tree: Worktree
    # The branch in the person's repository. None if they have deleted it.
    theirs: str | None
    # The commit on which the two last agreed. None if the folder is not of Triago's making, and was never fetched.
    agreed: str | None

    @classmethod
    def of(cls, tree: Worktree) -> "BranchPair":
        names = (f"refs/heads/{tree.branch}", FETCHED + tree.key)
        return cls(tree, *map(tree.repository.git.refs(*names).get, names))

    def added_by_person(self, ours: str) -> str | None:
        """The commit to merge into the folder, which is at `ours`, so that it has what the person did to the branch."""
        git, theirs = self.tree.git, self.theirs
        if theirs is None or theirs in (self.agreed, ours):
            return None
        if self.agreed and not git.is_ancestor(self.agreed, theirs):
            # They have rewritten the branch. A plain merge would bring back what they took out.
            theirs = history.stand_in(git, theirs, [theirs, self.agreed], f"Take in the rewritten {self.tree.branch}")
        return None if git.is_ancestor(theirs, ours) else theirs

    def dropped_by_folder(self, ours: str) -> str | None:
        """The commit that was last agreed on, if history has since been rewritten in the folder."""
        is_settled = not self.agreed or (ours == self.theirs and not self.tree.shares_refs)
        return None if is_settled or self.tree.git.is_ancestor(str(self.agreed), ours) else self.agreed

    def only_gains(self, ours: str) -> bool:
        """Whether the person's copy would lose nothing by moving to `ours`."""
        return not (self.added_by_person(ours) or self.dropped_by_folder(ours))

    def joined(self) -> str | None:
        """A commit in the person's repository with the work of both copies. It moves no ref.

        If the two conflict, this is the person's.
        """
        if (ours := self.tree.tip()) in (None, self.theirs, self.agreed):
            return self.theirs
        git, commit = self.tree.git, str(ours)
        if theirs := self.added_by_person(commit):
            if not (merged := history.merge(git, theirs, commit)).is_clean:
                return self.theirs
            commit = history.stand_in(git, merged.tree, [theirs, commit], f"Join the two copies of {self.tree.branch}")
        self.tree.hand_over(commit)
        return commit

    def begin(self, start: str) -> None:
        """Makes the branch for a new folder, unless it is there."""
        commands = [] if self.theirs else [f"create refs/heads/{self.tree.branch} {start}"]
        self.tree.repository.git.update_refs([*commands, f"update {FETCHED}{self.tree.key} {start}"], "branch: Created")

    def follow(self) -> None:
        """Moves a folder that has nothing new to where the person has put the branch."""
        git, ours, theirs = self.tree.git, str(self.agreed), str(self.theirs)
        git("update-index", "-q", "--refresh", "--ignore-submodules")
        git("read-tree", "-m", "-u", ours, theirs)
        git("update-ref", f"refs/heads/{self.tree.branch}", theirs, ours)
        self.fetch(theirs)

    def fetch(self, ours: str) -> None:
        """Moves the person's copy to `ours`. The caller has seen to it that this loses nothing."""
        tree, repository = self.tree, self.tree.repository
        commands = [f"update {FETCHED}{tree.key} {ours}"] if ours != self.agreed else []
        if ours != self.theirs:
            check_not_checked_out(tree)
            tree.hand_over(ours)
            # Given the old value, git refuses if the person has moved the branch meanwhile.
            ref = f"refs/heads/{tree.branch}"
            commands.append(f"update {ref} {ours} {self.theirs}" if self.theirs else f"create {ref} {ours}")
        repository.git.update_refs(commands, f"triago: fetched from {tree.folder.name}")


def check_not_checked_out(tree: Worktree) -> None:
    """Moving a branch under a checkout would make its files look like edits that undo the new commits."""
    if others := [folder for folder in tree.repository.checkouts_of(tree.branch) if folder != tree.folder]:
        raise WorkspaceError(f"its branch {tree.branch} is checked out in {others[0]}. Switch that to another branch")
