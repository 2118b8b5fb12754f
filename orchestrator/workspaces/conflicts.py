"""Tells whether conflicts are resolved from the files alone, since many agents may not run `git add`."""

import json
import os
import re
from collections import Counter
from contextlib import suppress
from dataclasses import asdict, dataclass

from orchestrator.domain.problem import WorkspaceError
from orchestrator.workspaces.changes import GITLINK, Changes
from orchestrator.workspaces.git import Git, listed
from orchestrator.workspaces.worktree import Worktree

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
        (draft := tree.git_dir / f"{_NOTE}.new").write_text(json.dumps(asdict(self)))
        draft.rename(tree.git_dir / _NOTE)

    @classmethod
    def of(cls, tree: Worktree) -> "ConflictRecord | None":
        """The worktree's record. None if it has none, or if the merge was aborted."""
        with suppress(FileNotFoundError):
            left = cls(**json.loads((tree.git_dir / _NOTE).read_text()))
            if tree.git.commit_of("MERGE_HEAD") == left.commit or tree.git.is_ancestor(left.commit, "HEAD"):
                return left
        return None

    @staticmethod
    def forget(tree: Worktree) -> None:
        (tree.git_dir / _NOTE).unlink(missing_ok=True)


def was_touched(tree: Worktree, name: str) -> bool:
    """Whether a file was written, moved or deleted after the last merge had stopped."""
    stamps = [path.stat().st_mtime_ns for one in ("MERGE_HEAD", _NOTE) if (path := tree.git_dir / one).exists()]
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
