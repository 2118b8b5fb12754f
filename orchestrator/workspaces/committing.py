"""Commits what a worker left in a worktree, or says why that would not hold all of its work."""

import os
from dataclasses import dataclass

from orchestrator.domain.problem import WorkspaceError
from orchestrator.secrecy.gate import SHAPES_ONLY
from orchestrator.workspaces import conflicts, set_aside, submodules
from orchestrator.workspaces.changes import Changes, survey, unhide
from orchestrator.workspaces.fetching import check_not_checked_out
from orchestrator.workspaces.git import Git, as_utf8, listed, nul_joined, printable
from orchestrator.workspaces.worktree import Worktree

_NO_IDENTITY = "Triago <triago@localhost>"
# While one of these operations is unfinished, git keeps this file or folder in the worktree's git folder.
_OPERATIONS = {
    "rebase-merge": "rebase",
    "rebase-apply": "rebase or `git am`",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "sequencer": "cherry-pick or revert",
    "BISECT_LOG": "bisect",
}


def identity(git: Git) -> str | None:
    """The user's name and address, as "NAME <ADDRESS>"."""
    found = git.ask("var", "GIT_AUTHOR_IDENT")
    return found and printable(found.rpartition(">")[0] + ">")


@dataclass(frozen=True)
class Committer:
    """Makes one task's commits in its worktree. The caller must hold the worktree's lock."""

    tree: Worktree
    task_id: str
    title: str
    author: str | None
    base_commit: str

    @property
    def git(self) -> Git:
        name, _, address = as_utf8(self.author or _NO_IDENTITY).removesuffix(">").rpartition(" <")
        return self.tree.git.with_variables(
            GIT_AUTHOR_NAME=name, GIT_AUTHOR_EMAIL=address, GIT_COMMITTER_NAME=name, GIT_COMMITTER_EMAIL=address
        )

    def commit_work(self) -> Changes:
        """Commits the worktree's changes, and concludes a merge whose conflicts are resolved.

        Raises WorkspaceError if the branch would miss some work. A refusal leaves every file as it was.
        """
        self.check_can_commit()
        return_to_branch(self.tree)
        changes = survey(self.tree)
        if files := conflicts.unresolved(self.tree, changes):
            left = conflicts.ConflictRecord.of(self.tree)
            raise conflicts.Unresolved(files, left.commit if left else "MERGE_HEAD")
        if obstacles := self._work_out_of_reach(changes):
            raise WorkspaceError("; and ".join(obstacles))
        self.stage(changes)
        content = self.git("write-tree")
        if files := conflicts.with_new_markers(self.git, self.base_commit, content):
            raise WorkspaceError(
                f"there are conflict markers in {listed(files)}. Resolve them. If a file is meant to show such lines, "
                "give it conflict-marker-size=32 in .gitattributes"
            )
        self.commit(content, self.title)
        conflicts.ConflictRecord.forget(self.tree)
        # Checked after the commit, which may include the same changes as a stash or a side branch.
        if obstacles := self._work_set_aside():
            raise WorkspaceError("; and ".join(obstacles))
        return changes

    def check_can_commit(self) -> None:
        """Refuses a worktree with a broken `.git`, a leftover lock, or an unfinished rebase or the like."""
        check_has_its_git(self.tree)
        if locks := self.tree.lingering_locks():
            raise WorkspaceError(f"git has left a lock behind. If no git is running, delete {listed(map(str, locks))}")
        for name, operation in _OPERATIONS.items():
            if (self.tree.git_dir / name).exists():
                raise WorkspaceError(f"a {operation} is unfinished. Finish it, or abort it")

    def _work_out_of_reach(self, changes: Changes) -> list[str]:
        """A sentence for each place that holds work which a commit here would miss."""
        git, found = self.git, []
        undeclared = [one.path for one in submodules.submodules_in(git, changes.index) if one.name is None]
        added = [path for path in undeclared if not git.ask("rev-parse", "--verify", f"{self.base_commit}:{path}")]
        if nested := [*changes.nested, *added]:
            found.append(
                f"there is a nested repository in {listed(nested)}, so git cannot commit the files there. "
                "Move its .git out of the folder, or move the repository out if it is not part of the work"
            )
        if mangled := submodules.lfs_merged_as_text(git):
            found.append(f"there are two merged LFS pointers in {listed(mangled)}. Check out one side's version")
        return found + submodules.work_inside(git, changes.index)

    def _work_set_aside(self) -> list[str]:
        found = [
            f"{stash.name} ({stash.commit[:12]}) holds changes to {listed(stash.files)}. "
            f"Run `git stash pop {stash.name}`, or `git stash drop {stash.name}`"
            for stash in set_aside.stashes(self.tree)[:1]
        ]
        return found + [
            f"the branch {side.branch} holds commits that were made here, with changes to {listed(side.files)}. "
            f"Bring them over with `git cherry-pick {side.start[:12]}..{side.commit[:12]}`, "
            "or take them off that branch if they are not wanted"
            for side in set_aside.side_work(self.tree)
            if side.branch
        ]

    def stage(self, changes: Changes) -> None:
        """Stages files by name with `update-index`. Unlike `git add`, that consults no ignore list."""
        unhide(self.git, changes.index)
        present = {name for name in changes.written if os.path.lexists(self.tree.folder / name)}
        if gone := {*changes.deleted, *changes.to_unstage, *changes.written} - present:
            self.git("update-index", "--force-remove", "-z", "--stdin", stdin=nul_joined(gone))
        if present:
            self.git("update-index", "--add", "--remove", "--replace", "-z", "--stdin", stdin=nul_joined(present))
        submodules.stage_moves(self.git, changes.index)

    def commit(self, content: str, subject: str, merging: str | None = None) -> None:
        """Commits the git tree `content` to the branch, unless that would change nothing."""
        git, head = self.git, self.tree.head()
        merging = merging or git.commit_of("MERGE_HEAD")
        # If an earlier call was killed between `update-ref` and `merge --quit`, the branch has the merge already.
        parents = [head, merging] if merging and not git.is_ancestor(merging, head) else [head]
        if len(parents) > 1 or content != git.tree_of(head):
            commit = self.commit_object(content, subject, parents)
            git("update-ref", "-m", f"commit: {self.task_id}", f"refs/heads/{self.tree.branch}", commit, head)
        if merging:
            git("merge", "--quit")

    def commit_object(self, content: str, subject: str, parents: list[str]) -> str:
        # Unsigned, because nobody is there to type a passphrase.
        options = ["--no-gpg-sign", *(word for parent in parents for word in ("-p", parent))]
        # A title may hold a token, and a commit is pushed sooner or later.
        subject = SHAPES_ONLY.mask_title(subject)
        message = f"{' '.join(subject.replace(chr(0), ' ').split())}\n\nTriago-Task: {printable(self.task_id)}\n"
        return self.git("commit-tree", *options, content, stdin=as_utf8(message))


def check_has_its_git(tree: Worktree) -> None:
    tree.mend_git()
    if not tree.has_its_git():
        raise WorkspaceError("the folder's .git no longer leads to the repository. Move that .git out of the folder")


def return_to_branch(tree: Worktree) -> None:
    """Puts the worktree back on the task's branch, if the worker switched to another branch or detached HEAD.

    The worker's commits are brought to the task's branch. The other branch is not changed.
    """
    git, ref = tree.git, f"refs/heads/{tree.branch}"
    if (current := git.current_branch()) == tree.branch:
        return
    if tree.shares_refs:
        check_not_checked_out(tree)
    head, tip = tree.head(), tree.tip()
    here = current or f"the commit {head[:12]}"
    if tip and git.commits([head], [tip]) != git.commits([head], [tip, *tree.lent()]):
        raise WorkspaceError(
            f"the folder is on {here}, which has commits that may not be this task's. Run `git switch {tree.branch}`, "
            "and bring over those that are"
        )
    if tip is None or git.is_ancestor(tip, head):
        git("update-ref", ref, head, tip or "")
        git("symbolic-ref", "HEAD", ref)
    elif git.is_ancestor(head, tip):
        git("switch", "--no-overwrite-ignore", tree.branch)
    else:
        raise WorkspaceError(
            f"the folder is on {here}, which lacks commits of {tree.branch}. Switch to {tree.branch}, and merge {here}"
        )
