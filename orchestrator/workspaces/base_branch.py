"""A person's base branch: where it and its upstream are, and the one change that Triago makes to it."""

import os
from contextlib import suppress
from pathlib import Path

from orchestrator.domain.problem import WorkspaceError
from orchestrator.domain.records import frozen
from orchestrator.workspaces.changes import GITLINK, read_index
from orchestrator.workspaces.git import Git, listed, nul_joined
from orchestrator.workspaces.worktree import Repository

_MOST_NAMED = 10
_BLOCK_BYTES = 512


@frozen
class Base:
    name: str
    local: str
    # The upstream as it was last fetched. These are set only if it has commits that the local branch lacks.
    upstream_name: str | None = None
    upstream: str | None = None
    behind: int = 0
    has_diverged: bool = False

    @classmethod
    def of(cls, repository: Repository, name: str) -> "Base | None":
        git, ref = Git.at(repository.git_dir), f"refs/heads/{name}"
        shape = "--format=%(refname) %(objectname) %(upstream) %(upstream:short)"
        found, *facts = git("for-each-ref", "--count=1", shape, ref).split(" ")
        if found != ref:
            return None
        local, upstream_ref, upstream_name = facts
        if not (upstream := upstream_ref and git.commit_of(upstream_ref)) or upstream == local:
            return cls(name, local)
        ahead, behind = map(int, git("rev-list", "--left-right", "--count", f"{local}...{upstream}").split())
        return cls(name, local, upstream_name, upstream, behind, bool(ahead)) if behind else cls(name, local)

    @property
    def tip(self) -> str:
        """Where new work starts, and what finished work is merged onto."""
        return self.upstream if self.upstream and not self.has_diverged else self.local

    @property
    def divergence(self) -> str:
        return f"{self.name} and {self.upstream_name} have diverged."


@frozen
class Move:
    """A fast-forward of a branch, and of the files of the checkout that is on it."""

    repository: Repository
    branch: str
    old: str
    new: str

    def check(self) -> None:
        """Refuses if the move would disturb what a person is doing on the branch."""
        repository, ref = self.repository, f"refs/heads/{self.branch}"
        if repository.git.tip_of(self.branch) != self.old:
            raise WorkspaceError(f"{self.branch} has moved meanwhile. Merge again")
        # During a rebase, git shows the branch as checked out nowhere.
        for own in [repository.git_dir, *repository.git_dir.glob("worktrees/*")]:
            if any(os.fsdecode(name.read_bytes()).strip() == ref for name in own.glob("rebase-*/head-name")):
                raise WorkspaceError(f"{self.branch} is being rebased. Finish that first")
        changed, added = self._changed()
        for folder in repository.checkouts_of(self.branch):
            if _in_checkout(folder).commit_of("MERGE_HEAD"):
                raise WorkspaceError(f"a merge of yours is unfinished in {folder}. Finish it, or abort it")
            if files := changed & _dirty(folder):
                raise WorkspaceError(
                    f"it would overwrite your uncommitted changes to {listed(files, _MOST_NAMED)} in {folder}. "
                    "Commit or stash them"
                )
            # A file that the merge deletes may differ from an added one only in case, on a disk that ignores case.
            going = {name.casefold() for name in changed - added}
            if files := {name for name in added if _is_file(folder / name) and name.casefold() not in going}:
                raise WorkspaceError(
                    f"it would overwrite your untracked {listed(files, _MOST_NAMED)} in {folder}. Move that away"
                )

    def make(self, action: str) -> None:
        """Call `check` first. git refuses to overwrite any file, but a full disk can stop it half-way."""
        if not (folders := self.repository.checkouts_of(self.branch)):
            self.repository.git("update-ref", "-m", action, f"refs/heads/{self.branch}", self.new, self.old)
            return
        git = _in_checkout(folders[0]).with_settings({f"branch.{self.branch}.mergeOptions": ""})
        safely = ("--ff-only", "--no-squash", "--no-autostash", "--no-verify-signatures", "--no-overwrite-ignore")
        # The strategy is named because `pull.twohead = ours` would drop the work, even with --ff-only.
        words = ("merge", "--quiet", "--strategy=ort", *safely, self.new)
        git.with_variables(GIT_REFLOG_ACTION=action).to_the_end(*words)

    def take_back(self) -> None:
        """Puts back the files that an unfinished move has written, deleted or cut short.

        A file with any other content has been edited since, and stays. So nothing goes that git cannot give back.
        """
        if self.repository.git.tip_of(self.branch) != self.old or not self.repository.git.commit_of(self.new):
            return
        for folder in self.repository.checkouts_of(self.branch)[:1]:
            git = _in_checkout(folder).with_variables(GIT_LITERAL_PATHSPECS="1")
            if (lock := Path(git("rev-parse", "--absolute-git-dir"), "index.lock")).exists():
                raise WorkspaceError(f"git is at work in {folder}. If it is not, delete {lock}")
            index, (changed, added) = read_index(git), self._changed()
            left_alone = {entry.name for entry in index if entry.is_hidden or entry.mode == GITLINK}
            touched = (changed & _dirty(folder)) | {name for name in added if _is_file(folder / name)}
            names = {name for name in touched - left_alone if self._wrote(git, name)}
            # Deleting comes first, which makes room on a full disk.
            for path in sorted((folder / name for name in names), reverse=True):
                if _is_file(path):
                    path.unlink()
                with suppress(OSError):
                    os.removedirs(path.parent)
            staged = names.intersection(git.names("diff-index", "--cached", "-z", "--name-only", self.old))
            if staged:
                listing = ("--pathspec-from-file=-", "--pathspec-file-nul")
                git("reset", "--quiet", self.old, *listing, stdin=nul_joined(staged))
            if names - added:
                git("checkout-index", "--force", "-z", "--stdin", stdin=nul_joined(names - added))

    def _changed(self) -> tuple[set[str], set[str]]:
        """The files that differ, and those of them that are new."""
        fields = self.repository.git.names("diff-tree", "-r", "-z", "--ignore-submodules=none", self.old, self.new)
        pairs = list(zip(fields[::2], fields[1::2], strict=True))
        return {name for _, name in pairs}, {name for change, name in pairs if change.endswith(" A")}

    def _wrote(self, git: Git, name: str) -> bool:
        if not _is_file(path := git.folder / name):
            return True
        if path.is_symlink():
            return str(path.readlink()) == git.ask("cat-file", "blob", f"{self.new}:{name}")
        # A write stops at the end of a block. A person who deletes a file's last lines hardly does.
        content = path.read_bytes()
        is_cut = len(content) % _BLOCK_BYTES == 0
        # The old version counts too, since putting it back may itself have been cut short.
        versions = filter(None, (git.content(f"{commit}:{name}") for commit in (self.new, self.old)))
        return not content or any(one == content or (is_cut and one.startswith(content)) for one in versions)


def state_of_checkouts(repository: Repository, branch: str) -> list[object]:
    """A value that changes when a person may have cleared the way for a move of the branch."""
    state: list[object] = []
    for folder in repository.checkouts_of(branch):
        git = _in_checkout(folder)
        is_locked = Path(git("rev-parse", "--absolute-git-dir"), "index.lock").exists()
        files = git.names("status", "--porcelain", "-z", "--no-renames", "--untracked-files=all", "--ignored=matching")
        state += [str(folder), is_locked, git.commit_of("MERGE_HEAD"), files]
    return state


def _is_file(path: Path) -> bool:
    return path.is_symlink() or path.is_file()


def _dirty(folder: Path) -> set[str]:
    listing = _in_checkout(folder).names("status", "--porcelain", "-z", "--no-renames", "--untracked-files=no")
    return {line[3:] for line in listing}


def _in_checkout(folder: Path) -> Git:
    """These two settings decide how a person's files are written, so theirs stand."""
    return Git.at(folder).with_settings({"core.sparseCheckout": None, "core.attributesFile": None})
