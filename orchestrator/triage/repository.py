"""A short digest of a card's repository for the planner: tracked files only, and no secrets."""

import re
from collections import Counter
from pathlib import Path

from orchestrator import git
from orchestrator.board.board import Board
from orchestrator.board.boards import details
from orchestrator.domain import Task
from orchestrator.store.store import Store

_GUIDES = re.compile(r"readme(\.(md|rst|txt))?|agents\.md", re.IGNORECASE)
_SECRET_FILE = re.compile(
    r"(^|/)(\.env[^/]*|[^/]*\.env|id_(rsa|dsa|ecdsa|ed25519)[^/]*|\.(netrc|npmrc|pypirc)|[^/]*\.(pem|key|p12|pfx|jks)"
    r"|(secrets?|credentials?)(\.(ya?ml|json|toml|ini|txt))?)($|/)",
    re.IGNORECASE,
)
# Best effort: by a secret's own shape, or by the name before it.
_SECRET_TEXT = re.compile(
    r"-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(-----END [A-Z ]*-----|\Z)"
    r"|\b(sk|pk|rk|gh[a-z]|github_pat|glpat|xox[a-z]|hf|xai)[-_][\w-]{12,}|\b(AKIA|AIza|eyJ)[\w.-]{16,}"
    r"|(?<=://)[^/\s:@]*:[^/\s@]+(?=@)"
    r"|(?P<name>(?i:((?<!primary )(?<!foreign )key|token|secret|pass(word|wd)?(?![a-z])|pwd)\w{0,30}"
    r"""["'*`]{0,3}[ \t]*[=:][*]{0,2}[ \t]*["'`]?|--(password|token|secret|api-key)[ \t]+["']?"""
    r"""|bearer |authorization:[ \t]*basic ))(?!(?i:bearer|basic) )[^\s"'`<$]{6,}""",
    re.DOTALL,
)


def digest(board: Board, store: Store, task: Task, characters: int) -> str:
    """Nothing if the card's workspace is not in a repository."""
    if task.workspace_kind not in ("dir", "worktree"):
        return ""
    places = [task.workspace_path]
    if task.workspace_kind == "worktree":
        places += [details(board)["default_workdir"], store.workspaces.of(task.id).repository]
    folder = next((Path(place) for place in places if place and Path(place).is_dir()), None)
    if folder is None:
        return ""
    try:
        ignored = set(git.git(folder, "ls-files", "-z", "--cached", "--ignored", "--exclude-standard").split("\0"))
        files = [name for name in git.git(folder, "ls-files", "-z").split("\0") if name and name not in ignored]
    except git.WorkspaceError:
        return ""
    files = [name for name in files if not _SECRET_FILE.search(name)]
    # A link could lead to any file on the machine.
    guides = [
        name
        for name in files
        if _GUIDES.fullmatch(name) and (folder / name).is_file() and not (folder / name).is_symlink()
    ]
    share = characters // (len(guides) + 1)
    parts = [
        f"Tracked files:\n{_tree(files, share)}",
        *(f"{name}:\n{_start_of(folder / name, share)}" for name in guides),
    ]
    return "\n\n".join(parts) if files else ""


def _tree(files: list[str], characters: int) -> str:
    """Every file if they fit, and otherwise folders with counts, as deep as fits."""
    for depth in (99, 4, 3, 2, 1):
        counts = Counter(
            "/".join(parts[:depth]) + "/" * (len(parts) > depth) for parts in (f.split("/") for f in files)
        )
        text = "\n".join(f"{name} ({count} files)" if name.endswith("/") else name for name, count in counts.items())
        if len(text) <= characters:
            break
    return _shortened(text, characters)


def _start_of(path: Path, characters: int) -> str:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        text = file.read(2 * characters).replace("\0", "")
    return _shortened(_SECRET_TEXT.sub(lambda match: f"{match['name'] or ''}[secret]", text).strip(), characters)


def _shortened(text: str, characters: int) -> str:
    return text if len(text) <= characters else f"{text[:characters]}\n[the rest is left out]"
