"""A task's folder as a git repository of its own, which borrows the objects of the person's.

Its branches, stash, config and hooks are the worker's to change. Triago's git never reads that config or those hooks.
It takes the folder's objects and refs through a guard: a git folder with links to them, and a config of Triago's.
"""

import hashlib
import os
import re
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from uuid import uuid4

from orchestrator.domain.problem import WorkspaceError
from orchestrator.home import LENDER_FILE, lender_of
from orchestrator.workspaces import history
from orchestrator.workspaces.git import Git
from orchestrator.workspaces.sandboxed import is_unlinked, open_unlinked, write_unlinked
from orchestrator.workspaces.worktree import FETCHED, Repository, Worktree, borrow_objects, folder_key

# A ref for each object that any folder borrows, so that the person's `git gc` keeps it.
_BORROWED = "refs/triago/borrowed/"
# For each folder, a ref to a blob that lists what it borrows: an object id, and any name that it has there.
_BORROWERS = "refs/triago/borrowers/"
_LENT = ("refs/heads", "refs/remotes", "refs/tags")
_LONGEST_REF_BYTES = 4096
_DATA = ("objects", "refs", "packed-refs", "logs", "shallow", "lfs")
# Where git-crypt and transcrypt keep what their filters need.
_KEYS = ("git-crypt", "crypt")
# The settings that describe the person's own checkout.
_OF_A_CHECKOUT = {"core.bare": "false", "core.sparsecheckout": "false", "index.sparse": "false"}
# A worker gets no signing key. Its commits are signed when they are merged or pushed.
_UNSIGNED = {"commit.gpgSign": "false", "tag.gpgSign": "false"}
_NOT_COPIED = re.compile(r"core\.(worktree|repositoryformatversion)|extensions\..*|include(if\..*)?\.path")


@dataclass(frozen=True)
class OwnRepository(Worktree):
    @classmethod
    def at(cls, repository: Repository, folder: Path, branch: str) -> "OwnRepository":
        folder = Path(os.path.realpath(folder))
        return cls(repository, folder, folder / ".git", branch)

    @property
    def shares_refs(self) -> bool:
        return False

    @cached_property
    def git(self) -> Git:
        if not self.has_its_git():
            raise WorkspaceError(f"the folder's .git is gone or was replaced, in {self.folder}")
        if not (self._guard / "config").exists():
            self._write_guard()
        return guarded(
            replace(Worktree(self.repository, self.folder, self.git_dir, self.branch).git, policy=self.policy),
            self._guard,
        )

    def record(self, name: str) -> Path:
        """Kept out of the folder, where a worker could put a link in its place."""
        (folder := self.state / "records").mkdir(parents=True, exist_ok=True)
        return folder / name

    def make(self, commit: str) -> None:
        """Makes the repository with its branch at `commit`. It checks out no file."""
        # It is made aside, so that a kill leaves no half of a repository in the folder.
        source, draft = self.repository.git_dir, self.state / "draft"
        for old in (draft, self.state / "records"):
            shutil.rmtree(old, ignore_errors=True)
        for name in ("refs/heads", "logs", "hooks", "info", "lfs"):
            (draft / name).mkdir(parents=True)
        borrow_objects(draft / "objects", self.repository)
        (draft / "HEAD").write_bytes(os.fsencode(f"ref: refs/heads/{self.branch}\n"))
        settings = self._write_guard()
        # A relative path leads into the folder. Any other would let the worker install hooks among the person's.
        hooks = Path(settings.get("core.hookspath") or source / "hooks").expanduser()
        own = (
            {"core.hooksPath": str(self.git_dir / "hooks")} if hooks.is_absolute() and hooks != source / "hooks" else {}
        )
        (draft / "config").write_bytes((self._guard / "config").read_bytes() + _as_config(own | _UNSIGNED))
        default_branches = (str(path.relative_to(source)) for path in source.glob("refs/remotes/*/HEAD"))
        for name in (*_KEYS, "info/exclude", "info/attributes", "shallow", *default_branches):
            _copy(source / name, draft / name)
        _copy(hooks if hooks.is_absolute() else source / "hooks", draft / "hooks")
        (ref := draft / "refs/heads" / self.branch).parent.mkdir(parents=True, exist_ok=True)
        ref.write_text(f"{commit}\n")
        refs = self._borrow([commit])[1] | {f"refs/heads/{self.branch}": commit}
        lines = (f"{object_id} {name}\n" for name, object_id in refs.items() if not _clashes(name, self.branch))
        (draft / "packed-refs").write_bytes(os.fsencode("".join(lines)))
        (draft / LENDER_FILE).write_bytes(bytes(self.repository.path))
        self.folder.mkdir(parents=True, exist_ok=True)
        if self.has_its_git():
            shutil.rmtree(self.git_dir)
        elif os.path.lexists(self.git_dir):
            raise WorkspaceError(f"{self.git_dir} is not Triago's. Move it away")
        shutil.move(draft, self.git_dir)

    def tip(self) -> str | None:
        if re.fullmatch("[0-9a-f]+", commit := self._read(f"refs/heads/{self.branch}")):
            return commit
        return super().tip() if self.has_its_git() else None

    def current_branch(self) -> str | None:
        is_on_its_branch = self.has_its_git() and self._read("HEAD") == f"ref: refs/heads/{self.branch}"
        return self.branch if is_on_its_branch else super().current_branch()

    def head(self) -> str:
        return (self.current_branch() == self.branch and self.tip()) or super().head()

    def _read(self, ref: str) -> str:
        """A ref's file, or nothing. Triago made this repository, so it keeps its refs in files, unless they are packed.

        Every step asks where the folder is, and `status` asks that of every finished task.
        """
        with suppress(OSError), open_unlinked(self.git_dir / ref) as file:
            return os.fsdecode(file.read(_LONGEST_REF_BYTES)).strip()
        return ""

    def lent(self, refs: Mapping[str, str]) -> list[str]:
        fetched = (object_id for name, object_id in refs.items() if name.startswith("refs/remotes/"))
        return [*{line[0] for line in self._loans()}, *fetched]

    def lend(self, *commits: str) -> None:
        """Gives the folder the person's refs as they are now, except those that its worker has moved."""
        before, now = self._borrow(commits)
        _copy_shallow(self.repository.git_dir / "shallow", self.git_dir / "shallow")
        here, current = self.git.refs(*_LENT), f"refs/heads/{self.current_branch()}"
        untouched = {name for name, object_id in here.items() if (object_id, name) in before and name != current}
        self.git.update_refs(f"delete {name}" for name in untouched - now.keys())
        # A new name may clash with a branch of the worker's, which then stands.
        with suppress(WorkspaceError):
            self.git.with_settings({"core.logAllRefUpdates": "false"}).update_refs(
                f"update {name} {object_id}"
                for name, object_id in now.items()
                if (name in untouched and here[name] != object_id) or name not in here
            )

    def hand_over(self, commit: str) -> None:
        for path in (self.git_dir / "lfs/objects").glob("??/??/*"):
            _copy_lfs_object(path, self.repository.git_dir / path.relative_to(self.git_dir))
        quiet = {"protocol.file.allow": "always", "protocol.version": "2", "fetch.writeCommitGraph": "false"}
        only = ("--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--no-auto-maintenance", "--no-prune")
        guard = self.git.variables["GIT_COMMON_DIR"]
        reader = self.git.upload_pack(Path(guard))
        self.repository.git.with_settings(quiet)("fetch", "--quiet", *only, *reader, "--", guard, commit)

    def mend_git(self) -> None:
        """Makes a `.git` that was deleted again, from what was last fetched. The files stay as they are."""
        git = self.repository.git
        if not os.path.lexists(self.git_dir):
            if (commit := git.commit_of(FETCHED + self.key) or git.tip_of(self.branch)) is None:
                raise WorkspaceError(f"the folder's .git is gone, and so is the branch {self.branch}")
            self.make(commit)
        if self.has_its_git() and not (self.git_dir / "index").exists():
            self.git("read-tree", "HEAD")

    def has_its_git(self) -> bool:
        return lender_of(self.folder) is not None and (self.git_dir / "HEAD").exists()

    def pass_for_linked(self) -> None:
        """Hermes works in a card's folder only if its git folder differs from its common one, as in a linked worktree.

        So this gives it a common folder that consists of links to its own files.
        """
        _link(self.git_dir / "common", self.git_dir, (*_DATA, "config", "hooks", "info", *_KEYS))
        (self.git_dir / "common/HEAD").write_text("ref: refs/heads/.none\n")
        (self.git_dir / "commondir").write_text("common\n")

    def pin_common_dir(self) -> None:
        """A sandbox can keep only a file that exists from being written. This one says where git finds its config."""
        write_unlinked(self.git_dir / "commondir", b".\n")

    @property
    def _guard(self) -> Path:
        return self.state / "guard"

    def _write_guard(self) -> dict[str, str]:
        """Returns the person's settings."""
        source, theirs = self.repository.git_dir, _settings(self.repository.git)
        own = dict(_OF_A_CHECKOUT)
        if storage := theirs.get("lfs.storage"):
            own["lfs.storage"] = str(source / storage)
        start = format_of(self.repository.git) | {"include.path": str(source / "config")}
        make_guard(self._guard, self.git_dir, start | own)
        _link(self._guard, source, ("info", *_KEYS))
        # An `includeIf` may give the person their identity only in the folder where their repository is.
        here = _settings(Git(self._guard, {"GIT_DIR": str(self._guard)}))
        lacking = {name: value for name, value in theirs.items() if here.get(name) != value}
        if copied := {
            name: value for name, value in lacking.items() if not (name in own or _NOT_COPIED.fullmatch(name))
        }:
            make_guard(self._guard, self.git_dir, start | copied | own)
        return theirs

    def _loans(self) -> set[tuple[str, str]]:
        return _loans_in(self.repository.git.ask("cat-file", "blob", _BORROWERS + self.key) or "")

    def _borrow(self, commits: Iterable[str]) -> tuple[set[tuple[str, str]], dict[str, str]]:
        """Pins the person's refs and these commits. Returns what was lent before, and the refs as they are now."""
        git = self.repository.git
        with self.repository.lock("pins"):
            found = git.refs(*_LENT, _BORROWED, _BORROWERS + self.key)
            before = self._loans() if found.pop(_BORROWERS + self.key, None) else set()
            # A remote's HEAD only names one of its branches.
            refs = {
                name: one for name, one in found.items() if not (name.startswith(_BORROWED) or name.endswith("/HEAD"))
            }
            refs.pop(f"refs/heads/{self.branch}", None)
            unnamed = git.existing(set(commits).difference(refs.values()))
            # Earlier loans stay, since the worker may have a stash or a branch that rests on one.
            loans = before | {(one, name) for name, one in refs.items()} | {(one, "") for one in unnamed}
            if loans != before:
                text = "".join(f"{object_id} {name}\n" for object_id, name in sorted(loans))
                listing = git("hash-object", "-w", "--stdin", stdin=text)
                new = {object_id for object_id, _ in loans - before if _BORROWED + object_id not in found}
                pins = (f"update {_BORROWED}{object_id} {object_id}" for object_id in new)
                git.update_refs([f"update {_BORROWERS}{self.key} {listing}", *pins])
        return before, refs


def forget_folders(repository: Repository, folders: Iterable[Path]) -> None:
    """Drops what was kept for folders that are gone, and the pins that no other folder needs."""
    git, keys = repository.git, set(map(folder_key, folders))
    with repository.lock("pins"):
        refs = git.refs(_BORROWED, _BORROWERS, FETCHED)
        gone = {prefix + key for key in keys for prefix in (_BORROWERS, FETCHED)}
        listings = "".join(
            f"{blob}\n" for name, blob in refs.items() if name.startswith(_BORROWERS) and name not in gone
        )
        needed = {line[0] for line in _loans_in(git("cat-file", "--batch=", stdin=listings))}
        gone.update(name for name, pinned in refs.items() if name.startswith(_BORROWED) and pinned not in needed)
        git.update_refs(f"delete {name}" for name in gone if name in refs)
    for key in keys:
        shutil.rmtree(repository.state / key, ignore_errors=True)


def format_of(git: Git) -> dict[str, str]:
    return {"core.repositoryformatversion": "1", "extensions.objectFormat": git("rev-parse", "--show-object-format")}


def make_guard(guard: Path, git_dir: Path, settings: Mapping[str, str]) -> None:
    _link(guard, git_dir, _DATA)
    (guard / "HEAD").write_text("ref: refs/heads/none\n")
    (draft := guard / f"config.{uuid4().hex}").write_bytes(_as_config(settings))
    draft.rename(guard / "config")


def guarded(git: Git, guard: Path) -> Git:
    # A `git replace` by the worker would show Triago other commits than those that it fetches.
    return replace(git, variables={**git.variables, "GIT_COMMON_DIR": str(guard), "GIT_NO_REPLACE_OBJECTS": "1"})


def _loans_in(text: str) -> set[tuple[str, str]]:
    return {line.partition(" ")[::2] for line in text.split("\n") if line}


def _clashes(ref: str, branch: str) -> bool:
    return ref.startswith(f"refs/heads/{branch}/") or f"refs/heads/{branch}".startswith(f"{ref}/")


def _settings(git: Git) -> dict[str, str]:
    """The last value of each setting that comes from a file."""
    fields = git.names("config", "--list", "--show-scope", "-z")
    pairs = (
        entry.partition("\n") for scope, entry in zip(fields[::2], fields[1::2], strict=True) if scope != "command"
    )
    return {name: value if has_value else "true" for name, has_value, value in pairs}


def _as_config(settings: Mapping[str, str]) -> bytes:
    def quoted(text: str) -> str:
        return '"' + re.sub(r'["\\]', r"\\\g<0>", text).replace("\n", "\\n") + '"'

    text = ""
    for name, value in settings.items():
        (section, _, subsection), key = name.rpartition(".")[0].partition("."), name.rpartition(".")[2]
        text += f"[{section}{f' {quoted(subsection)}' if subsection else ''}]\n\t{key} = {quoted(value)}\n"
    return os.fsencode(text)


def _link(folder: Path, target: Path, names: Iterable[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        with suppress(FileExistsError):
            (folder / name).symlink_to(target / name)


def _copy(source: Path, target: Path) -> None:
    """Copies what a link leads to, so that writing to the copy cannot change the person's file."""
    if source.is_dir():
        for path in source.iterdir():
            if path.suffix != ".sample":
                _copy(path, target / path.name)
    elif source.is_file():
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, target)


def _copy_shallow(source: Path, target: Path) -> None:
    """In a shallow clone, this file lists the commits whose parents are missing."""
    if source.exists():
        cuts = set(source.read_bytes().split())
        with suppress(OSError), open_unlinked(target) as file:
            cuts.update(file.read().split())
        write_unlinked(target, b"".join(commit + b"\n" for commit in sorted(cuts)))


def _copy_lfs_object(source: Path, target: Path) -> None:
    if target.exists() or not is_unlinked(source):
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    with open_unlinked(source) as file, (draft := target.with_name(f"{target.name}.{uuid4().hex}")).open("w+b") as copy:
        shutil.copyfileobj(file, copy)
        copy.seek(0)
        # An object is named after its content. One that is not would later be checked out in place of the real one.
        if hashlib.file_digest(copy, "sha256").hexdigest() == source.name:
            draft.rename(target)
    draft.unlink(missing_ok=True)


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
        if ours != self.theirs and not tree.shares_refs:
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
