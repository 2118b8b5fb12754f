"""Commits what a worker left in a worktree, or says why that would not hold all of its work."""

import json
import os
import re
from collections import Counter
from contextlib import suppress
from dataclasses import asdict, dataclass

from orchestrator.domain.problem import WorkspaceError
from orchestrator.secrecy.gate import SHAPES_ONLY
from orchestrator.workspaces import submodules
from orchestrator.workspaces.changes import GITLINK, Changes, SetAside, survey, unhide
from orchestrator.workspaces.git import Git, as_utf8, listed, nul_joined, printable
from orchestrator.workspaces.own_repository import check_not_checked_out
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

    def commit_work(self) -> tuple[Changes, SetAside]:
        """Commits the worktree's changes, and concludes a merge whose conflicts are resolved.

        Raises WorkspaceError if the branch would miss some work. A refusal leaves every file as it was.
        """
        self.check_can_commit()
        return_to_branch(self.tree)
        changes = survey(self.tree)
        if files := unresolved(self.tree, changes):
            left = ConflictRecord.of(self.tree)
            raise Unresolved(files, left.commit if left else "MERGE_HEAD")
        if obstacles := self._work_out_of_reach(changes):
            raise WorkspaceError("; and ".join(obstacles))
        self.stage(changes)
        content = self.git("write-tree")
        if files := with_new_markers(self.git, self.base_commit, content):
            raise WorkspaceError(
                f"there are conflict markers in {listed(files)}. Resolve them. If a file is meant to show such lines, "
                "give it conflict-marker-size=32 in .gitattributes"
            )
        self.commit(content, self.title)
        ConflictRecord.forget(self.tree)
        # Checked after the commit, which may include the same changes as a stash or a side branch.
        if obstacles := self._work_set_aside(aside := SetAside.of(self.tree)):
            raise WorkspaceError("; and ".join(obstacles))
        return changes, aside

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

    def _work_set_aside(self, aside: SetAside) -> list[str]:
        found = [
            f"{stash.name} ({stash.commit[:12]}) holds changes to {listed(stash.files)}. "
            f"Run `git stash pop {stash.name}`, or `git stash drop {stash.name}`"
            for stash in aside.stashes[:1]
        ]
        return found + [
            f"the branch {side.branch} holds commits that were made here, with changes to {listed(side.files)}. "
            f"Bring them over with `git cherry-pick {side.start[:12]}..{side.commit[:12]}`, "
            "or take them off that branch if they are not wanted"
            for side in aside.side_work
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
        merging = merging or self.tree.merging()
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
    if (current := tree.current_branch()) == tree.branch:
        return
    if tree.shares_refs:
        check_not_checked_out(tree)
    head, tip = tree.head(), tree.tip()
    here = current or f"the commit {head[:12]}"
    if tip and git.commits([head], [tip]) != git.commits([head], [tip, *tree.lent(git.refs())]):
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


_MARKER_SIZE = 7
_NOTE = "triago-conflicts"


class Unresolved(WorkspaceError):
    """A merge has left conflicts in these files."""

    def __init__(self, files: list[str], theirs: str) -> None:
        super().__init__(
            f"conflicts are not resolved in {listed(files)}. Edit each file so that it keeps both sides' work and has "
            "no conflict marker. A binary, renamed or deleted file has no markers. Delete it, or put the version to "
            f"keep there and run `touch FILE`. `git checkout {theirs[:12]} -- FILE` gets the other side's version"
        )
        self.files = files


@dataclass(frozen=True)
class ConflictRecord:
    """A record of the conflicts that Triago left in a worktree.

    git forgets a conflict once the worker runs `git add`, resolved or not. This record lasts until Triago's commit.
    """

    ours: str
    commit: str
    # What the markers call the other side.
    label: str
    files: list[str]

    def put(self, tree: Worktree) -> None:
        (draft := tree.record(f"{_NOTE}.new")).write_text(json.dumps(asdict(self)))
        draft.rename(tree.record(_NOTE))

    @classmethod
    def of(cls, tree: Worktree) -> "ConflictRecord | None":
        """The worktree's record. None if it has none, or if the merge was aborted."""
        with suppress(FileNotFoundError):
            left = cls(**json.loads(tree.record(_NOTE).read_text()))
            if tree.merging() == left.commit or tree.git.is_ancestor(left.commit, "HEAD"):
                return left
        return None

    @staticmethod
    def forget(tree: Worktree) -> None:
        tree.record(_NOTE).unlink(missing_ok=True)


def was_touched(tree: Worktree, name: str) -> bool:
    """Whether a file was written, moved or deleted after the last merge had stopped."""
    stamps = [path.stat().st_mtime_ns for path in (tree.git_dir / "MERGE_HEAD", tree.record(_NOTE)) if path.exists()]
    try:
        return (tree.folder / name).lstat().st_ctime_ns > max(stamps, default=0)
    except (FileNotFoundError, NotADirectoryError):
        return True


def unresolved(tree: Worktree, changes: Changes) -> list[str]:
    """The files that are still in conflict.

    A conflict between binary files, or with a deletion, has no markers. So every file must also have been written or
    deleted since the merge.
    """
    left, unmerged = ConflictRecord.of(tree), set(changes.unmerged)
    gitlinks = {entry.name for entry in changes.index if entry.mode == GITLINK}
    files = sorted(unmerged.union(left.files if left else ()) - gitlinks)
    sizes = _marker_sizes(tree.git, files)
    found = [name for name in files if not was_touched(tree, name) or _has_markers(tree, name, sizes[name], left)]
    return [*found, *sorted(unmerged & gitlinks)]


def with_new_markers(git: Git, base: str, result: str) -> list[str]:
    """The files in which `result` has conflict markers that `base` did not, whoever staged or committed them."""
    # --text, because a file that .gitattributes hides from diffs is still merged line by line.
    sizes = _marker_sizes(git, git.changed_between(base, result, "--text", "-G^(<<<<<<<|>>>>>>>)"))

    def markers_in(commit: str, name: str) -> Counter[str]:
        text = git.ask("cat-file", "blob", f"{commit}:{name}") or ""
        return Counter() if "\0" in text else _markers(text, sizes[name], "<>")

    # Count over all the files together, since an example of a conflict may have moved from one file to another.
    after = {name: markers_in(result, name) for name in sizes}
    new = sum(after.values(), Counter()) - sum((markers_in(base, name) for name in sizes), Counter())
    return [name for name, markers in after.items() if markers & new]


def _has_markers(tree: Worktree, name: str, size: int, left: ConflictRecord | None) -> bool:
    path = tree.folder / name
    if path.is_symlink() or not path.is_file():
        return False
    text = os.fsdecode(path.read_bytes())
    # A formatter may have indented the markers, or put spaces between their signs.
    if left and re.search(rf"(> ?){{{size}}} ?{re.escape(left.label)}", text):
        return True
    # Some formats underline a heading with =======. So markers that either side already had do not count.
    places = (left.ours, left.commit) if left else (":2", ":3")
    sides = (_markers(tree.git.ask("cat-file", "blob", f"{place}:{name}") or "", size, "<>|=") for place in places)
    return bool(_markers(text, size, "<>|=") - sum(sides, Counter()))


def _marker_sizes(git: Git, names: list[str]) -> dict[str, int]:
    sizes = git.attribute("conflict-marker-size", names) if names else {}
    return {name: int(size) if size.isdecimal() else _MARKER_SIZE for name, size in sizes.items()}


def _markers(text: str, size: int, signs: str) -> Counter[str]:
    # git makes the markers one longer when a renamed file is in conflict.
    found = re.finditer(rf"^([{signs}])\1{{{size - 1},{size}}}( .*|\r)?$", text, re.MULTILINE)
    return Counter(match[0].rstrip() for match in found)
