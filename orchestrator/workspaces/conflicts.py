"""Tells whether conflicts are resolved from the files alone, since many agents may not run `git add`."""

import os
import re
from collections import Counter

from orchestrator.errors import WorkspaceError
from orchestrator.workspaces.changes import GITLINK, Changes
from orchestrator.workspaces.git import Git, listed
from orchestrator.workspaces.worktree import Worktree

_MARKER_SIZE = 7


class Unresolved(WorkspaceError):
    """A merge has left conflicts in these files."""

    def __init__(self, files: list[str]) -> None:
        super().__init__(
            f"conflicts are not resolved in {listed(files)}. Edit each file so that it keeps both sides' work and has "
            "no conflict marker. If a file has no markers, write the version to keep, or delete it"
        )
        self.files = files


def was_touched(tree: Worktree, name: str) -> bool:
    """Whether a file was written, moved or deleted after the merge that is under way had stopped."""
    try:
        return (tree.folder / name).lstat().st_ctime_ns > (tree.git_dir / "MERGE_HEAD").stat().st_mtime_ns
    except (FileNotFoundError, NotADirectoryError):
        return True


def unresolved(tree: Worktree, changes: Changes) -> list[str]:
    """A conflict between binary files, or with a deletion, has no markers. Only writing the file settles it."""
    if not (names := changes.unmerged):
        return []
    gitlinks = {entry.name for entry in changes.index if entry.mode == GITLINK}
    sizes = _marker_sizes(tree.git, names)
    return [
        name
        for name in names
        if name in gitlinks or not was_touched(tree, name) or _has_markers(tree, name, sizes[name])
    ]


def _has_markers(tree: Worktree, name: str, size: int) -> bool:
    path = tree.folder / name
    if path.is_symlink() or not path.is_file():
        return False
    # A row of = is also how some formats underline a heading, so each side may bring its own.
    sides = [tree.git.ask("cat-file", "blob", f":{stage}:{name}") or "" for stage in (2, 3)]
    text = os.fsdecode(path.read_bytes())
    return bool(_markers(text, size, "<>|=") - sum((_markers(side, size, "<>|=") for side in sides), Counter()))


def with_new_markers(git: Git, base: str, result: str) -> list[str]:
    """The files in which `result` has conflict markers that `base` had nowhere, whoever staged or committed them."""
    # --text, because a file that .gitattributes hides from diffs is still merged line by line.
    sizes = _marker_sizes(git, git.changed_between(base, result, "--text", "-G^(<<<<<<<|>>>>>>>)"))

    def markers_in(commit: str, name: str) -> Counter[str]:
        text = git.ask("cat-file", "blob", f"{commit}:{name}") or ""
        return Counter() if "\0" in text else _markers(text, sizes[name], "<>")

    # Taken over all the files, since a sample of a conflict may have been moved from one to another.
    after = {name: markers_in(result, name) for name in sizes}
    new = sum(after.values(), Counter()) - sum((markers_in(base, name) for name in sizes), Counter())
    return [name for name, markers in after.items() if markers & new]


def _marker_sizes(git: Git, names: list[str]) -> dict[str, int]:
    sizes = git.attribute("conflict-marker-size", names) if names else {}
    return {name: int(size) if size.isdecimal() else _MARKER_SIZE for name, size in sizes.items()}


def _markers(text: str, size: int, signs: str) -> Counter[str]:
    # git makes the markers one longer when a renamed file is in conflict.
    found = re.finditer(rf"^([{signs}])\1{{{size - 1},{size}}}( .*|\r)?$", text, re.MULTILINE)
    return Counter(match[0].rstrip() for match in found)
