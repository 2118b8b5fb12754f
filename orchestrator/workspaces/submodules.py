"""Submodules and LFS files, whose content git keeps elsewhere: checking them out, and finding work inside them."""

from contextlib import suppress
from functools import cached_property
from pathlib import Path

from orchestrator.domain.problem import WorkspaceError
from orchestrator.domain.records import frozen
from orchestrator.workspaces.changes import GITLINK, Entry, read_index
from orchestrator.workspaces.exclusions import is_regenerable
from orchestrator.workspaces.git import Git, has_lfs, listed, printable
from orchestrator.workspaces.own_repository import format_of, guarded, make_guard
from orchestrator.workspaces.sandboxed import is_unlinked, write_unlinked
from orchestrator.workspaces.worktree import Worktree, digest

# A ref in each submodule, at the commit that Triago last checked out there. If the submodule is still on that commit
# but the index wants another, a merge changed the index, and the worker did not move the submodule.
_CHECKED_OUT = "refs/triago/checked-out"
_POINTER_START = b"version https://git-lfs"
_POINTER_BYTES = 1024


@frozen
class Submodule:
    path: str
    # The commit that the index wants.
    commit: str
    # Its name in .gitmodules. A repository that was only added with `git add` has none.
    name: str | None
    outer: Git

    @property
    def folder(self) -> Path:
        return self.outer.folder / self.path

    @property
    def is_checked_out(self) -> bool:
        return (self.folder / ".git").exists()

    @cached_property
    def git(self) -> Git:
        """In a task's own repository, a submodule's config is the worker's too, and so gets a guard."""
        plain, outer_guard = self.outer.other(self.folder), self.outer.variables.get("GIT_COMMON_DIR")
        if not (outer_guard and (git_dir := plain.ask("rev-parse", "--absolute-git-dir"))):
            return plain
        remote = {"remote.origin.url": plain.ask("config", "remote.origin.url") or ""}
        make_guard(
            guard := Path(outer_guard, f"inner-{digest(Path(git_dir))}"), Path(git_dir), format_of(plain) | remote
        )
        return guarded(plain.with_variables(GIT_DIR=git_dir, GIT_WORK_TREE=str(self.folder)), guard)

    def moved_to(self) -> str | None:
        """The commit to which a worker has moved the submodule, or None if no worker has."""
        head = self.git.commit_of("HEAD") if self.is_checked_out else None
        return None if head in (self.commit, head and self.git.commit_of(_CHECKED_OUT)) else head


def submodules_in(git: Git, index: list[Entry]) -> list[Submodule]:
    if not (links := [entry for entry in index if entry.mode == GITLINK and not entry.is_unmerged]):
        return []
    declared = git.ask("config", "-z", "--file", ".gitmodules", "--get-regexp", r"^submodule\..*\.path$") or ""
    pairs = (line.partition("\n") for line in declared.split("\0")[:-1])
    names = {path.rstrip("/"): key.removeprefix("submodule.").removesuffix(".path") for key, _, path in pairs}
    return [Submodule(one.name, one.object_id, names.get(one.name), git) for one in links if _is_inside(git, one.name)]


def _is_inside(git: Git, name: str) -> bool:
    """An agent may have put a link in a submodule's place, or written the index itself."""
    top = git.folder.resolve()
    return (top / name).is_relative_to(top) and is_unlinked(top / name)


def fill(tree: Worktree) -> list[str]:
    """Checks out the submodules and LFS files. Returns a sentence for each that could not be fetched."""
    return _fill(tree.git, tree.repository.git_dir, "")


def work_inside(git: Git, index: list[Entry], prefix: str = "") -> list[str]:
    """A sentence for each submodule that holds work, which no commit of the outer repository can carry."""
    found = []
    for module in submodules_in(git, index):
        where = f"the submodule {printable(prefix + module.path)}"
        if not module.is_checked_out:
            if files := [path.name for path in module.folder.glob("*")]:
                found.append(f"{where} is not checked out, so git cannot see {listed(files)} in it")
        elif module.name is None:
            continue
        elif files := _uncommitted(module.git):
            found.append(f"{where} has uncommitted changes: {listed(files)}. Commit and push them there, or undo them")
        elif module.git("rev-list", "-1", "HEAD", "--all", "--not", "--remotes", "--tags", "--glob=refs/triago"):
            found.append(f"{where} has commits or a stash that exist only in this folder. Push or drop them")
        else:
            found += work_inside(module.git, read_index(module.git), f"{prefix}{module.path}/")
    return found


def stage_moves(git: Git, index: list[Entry]) -> None:
    for module in submodules_in(git, index):
        if commit := module.moved_to():
            git("update-index", "--cacheinfo", GITLINK, commit, module.path)
            module.git("update-ref", _CHECKED_OUT, commit)


def lfs_merged_as_text(git: Git) -> list[str]:
    """The LFS files in which a worker's own `git merge` has mixed two pointers.

    A commit would store the mixed text as if it were the file's content.
    """
    return [name for name, text in _pointers(git).items() if text.count(b"oid sha256:") > 1]


def _fill(git: Git, persons_git_dir: Path, prefix: str) -> list[str]:
    gaps = _fill_lfs(git, prefix)
    for module in submodules_in(git, read_index(git)):
        if module.name is None or module.moved_to():
            continue
        persons_copy = persons_git_dir / "modules" / module.name
        try:
            if not module.is_checked_out or module.git.commit_of("HEAD") != module.commit:
                _check_out(git, module, persons_copy)
            module.git("update-ref", _CHECKED_OUT, module.commit)
            gaps += _fill(module.git, persons_copy, f"{prefix}{module.path}/")
        except WorkspaceError as error:
            gaps.append(f"The submodule {printable(prefix + module.path)} is not checked out: {error}")
    return gaps


def _check_out(git: Git, module: Submodule, persons_copy: Path) -> None:
    # The person's own copy needs no network and no login.
    is_at_hand, local = bool(git.other(persons_copy).commit_of(module.commit)), {"protocol.file.allow": "always"}
    earlier = Path(git("rev-parse", "--path-format=absolute", "--git-path", f"modules/{module.name}"))
    if earlier.exists() and not module.is_checked_out:
        write_unlinked(module.folder.resolve() / ".git", b"gitdir: " + bytes(earlier) + b"\n")
        module.git("checkout-index", "--all")
    if module.is_checked_out:
        # `git submodule update` would go past the guard.
        if not module.git.commit_of(module.commit):
            source = (module.git.with_settings(local), str(persons_copy)) if is_at_hand else (module.git, "origin")
            source[0]("fetch", "--no-tags", source[1], module.commit)
        module.git("switch", "--detach", module.commit)
        return
    # A setting stands in for `submodule init`, which would write to the config.
    git = git.with_settings({f"submodule.{module.name}.active": "true"}).with_variables(GIT_LITERAL_PATHSPECS="1")
    update = ("submodule", "update", "--checkout", "--", module.path)
    if is_at_hand:
        with suppress(WorkspaceError):
            git.with_settings(local | {f"submodule.{module.name}.url": str(persons_copy)})(*update)
            # A worker's push must not go to the person's copy.
            git.other(module.folder)(
                "remote", "set-url", "origin", git.other(persons_copy)("remote", "get-url", "origin")
            )
            return
    git(*update)


def _uncommitted(git: Git) -> list[str]:
    changed = git.names("status", "--porcelain", "-z", "--no-renames", "-uno", "--ignore-submodules=dirty")
    new = git.names("ls-files", "-z", "--others", "--exclude-per-directory=.gitignore")
    return [*(line[3:] for line in changed), *(name for name in new if not is_regenerable(name))]


def _fill_lfs(git: Git, prefix: str) -> list[str]:
    """Fetches the LFS files that are still only pointers. Returns a sentence about those that could not be fetched."""
    if not _pointers(git):
        return []
    cause = "their content is neither in the repository nor on its server" if has_lfs() else "git-lfs is not installed"
    # Not during a merge: git-lfs stages what it fetches, which would mark a conflict as resolved.
    if has_lfs() and not git.commit_of("MERGE_HEAD"):
        try:
            git("lfs", "pull")
        except WorkspaceError as error:
            cause = str(error)
    pointers = [prefix + name for name in _pointers(git)]
    return [f"These LFS files hold only pointers: {listed(pointers)}. The cause: {cause}"] if pointers else []


def _pointers(git: Git) -> dict[str, bytes]:
    names = git.names("ls-files", "-z", ":(attr:filter=lfs)")
    texts = {name: path.read_bytes() for name in names if _is_small(path := git.folder / name)}
    return {name: text for name, text in texts.items() if text.startswith(_POINTER_START)}


def _is_small(path: Path) -> bool:
    return path.is_file() and path.stat().st_size < _POINTER_BYTES
