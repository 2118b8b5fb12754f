"""Git LFS files. git checks them out itself, and leaves a pointer in place of one that it cannot get."""

from pathlib import Path

from orchestrator.errors import WorkspaceError
from orchestrator.workspaces.git import Git, has_lfs, listed

_POINTER_START = b"version https://git-lfs"
_POINTER_BYTES = 1024


def fill(git: Git, prefix: str = "") -> list[str]:
    """Tries again for the files that are only pointers. Returns a sentence about those that stay so."""
    if not _pointers(git):
        return []
    cause = "their content is neither in the repository nor on its server" if has_lfs() else "git-lfs is not installed"
    # git-lfs stages what it fetches, which would mark a conflict as resolved.
    if has_lfs() and not git.commit_of("MERGE_HEAD"):
        try:
            git("lfs", "pull")
        except WorkspaceError as error:
            cause = str(error)
    pointers = [prefix + name for name in _pointers(git)]
    return [f"These LFS files hold only pointers: {listed(pointers)}. The cause: {cause}"] if pointers else []


def merged_as_text(git: Git) -> list[str]:
    """A worker's own `git merge` mixes two pointers into one file, which would be stored as if it were the content."""
    return [name for name, text in _pointers(git).items() if text.count(b"oid sha256:") > 1]


def _pointers(git: Git) -> dict[str, bytes]:
    names = git.names("ls-files", "-z", ":(attr:filter=lfs)")
    texts = {name: path.read_bytes() for name in names if _is_small(path := git.folder / name)}
    return {name: text for name, text in texts.items() if text.startswith(_POINTER_START)}


def _is_small(path: Path) -> bool:
    return path.is_file() and path.stat().st_size < _POINTER_BYTES
