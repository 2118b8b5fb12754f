"""`.worktreeinclude`: the ignored files, such as `.env`, that a new worktree gets from the main checkout."""

import filecmp
import os
import shutil
from contextlib import suppress

from orchestrator.workspaces.git import as_utf8, nul_joined
from orchestrator.workspaces.worktree import Worktree

_RECORD = "triago-included"


def copy_in(tree: Worktree) -> None:
    """The list is read from the person's checkout, where no worker edits it."""
    git, source = tree.repository.git, tree.repository.path
    if not (patterns := source / ".worktreeinclude").is_file():
        return
    # Read here, since git would keep the spaces around a pattern.
    lines = [line.strip() for line in patterns.read_text(encoding="utf-8-sig", errors="replace").splitlines()]
    wanted = [as_utf8(f"--exclude={line}") for line in lines if line and not line.startswith("#")]
    named = git.names("ls-files", "-z", "--others", "--ignored", *wanted) if wanted else []
    ignored = set(git.names("ls-files", "-z", "--others", "--ignored", "--exclude-standard")) if named else set()
    names = [name for name in named if name in ignored and (source / name).is_file() and _is_free(tree, name)]
    # First, so that no kill can leave a copy that would be committed.
    (tree.git_dir / _RECORD).write_bytes(os.fsencode(nul_joined({*copied(tree), *names})))
    for name in names:
        (tree.folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(source / name, tree.folder / name)


def _is_free(tree: Worktree, name: str) -> bool:
    """A committed link on the way could lead out of the worktree."""
    target = tree.folder / name
    return not os.path.lexists(target) and target.resolve() == target


def copied(tree: Worktree) -> set[str]:
    with suppress(FileNotFoundError):
        return set(os.fsdecode((tree.git_dir / _RECORD).read_bytes()).split("\0")[:-1])
    return set()


def is_same_as_source(tree: Worktree, name: str) -> bool:
    with suppress(OSError):
        return filecmp.cmp(tree.repository.path / name, tree.folder / name, shallow=False)
    return False
