"""What the planner learns beyond the card: a digest of its repository's tracked files, and cards that look alike."""

import os
import re
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

from decomposer.plan import Plan
from orchestrator.credentials import SECRET_FILE
from orchestrator.domain import Task, Workspace
from orchestrator.errors import WorkspaceError
from orchestrator.store.store import Store
from orchestrator.workspaces.git import Git, printable

_GUIDES = re.compile(r"readme(\.(md|rst|txt))?|agents\.md", re.IGNORECASE)
# Finds likely secrets, by their own shape (`sk-...`) or by the name before them (`password=...`). It may miss some.
_SECRET_TEXT = re.compile(
    r"-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(-----END [A-Z ]*-----|\Z)"
    r"|\b(sk|pk|rk|gh[a-z]|github_pat|glpat|xox[a-z]|hf|xai)[-_][\w-]{12,}|\b(AKIA|AIza|eyJ)[\w.-]{16,}"
    r"|(?<=://)[^/\s:@]*:[^/\s@]+(?=@)"
    r"|(?P<name>(?i:((?<!primary )(?<!foreign )key|token|secret|pass(word|wd)?(?![a-z])|pwd)\w{0,30}"
    r"""["'*`]{0,3}[ \t]*[=:][*]{0,2}[ \t]*["'`]?|--(password|token|secret|api-key)[ \t]+["']?"""
    r"""|bearer |authorization:[ \t]*basic ))(?!(?i:bearer|basic) )[^\s"'`<$]{6,}""",
    re.DOTALL,
)
# The search for duplicates reads only this many of the newest tasks.
_MOST_COMPARED = 5000
_MIN_SIMILARITY = 0.6
_MOST_NAMED = 5


def digest(task: Task, worktree: Workspace | None, characters: int) -> str:
    """Describe the task's repository in about `characters`: its tracked files, README and AGENTS.md.

    A worktree task is described from its base commit, and a `dir:` workspace from the folder as it is now. The result
    is empty if there is no repository.
    """
    try:
        if worktree:
            git, commit = Git.at(Path(str(worktree.repository))), str(worktree.base_commit)
            return _digest(_in_commit(git, commit), partial(_read_committed, git, commit), characters)
        if task.workspace_kind == "dir" and task.workspace_path:
            git = Git(Path(task.workspace_path))
            return _digest(_in_folder(git), partial(_read_file, git.folder, 2 * characters), characters)
    except WorkspaceError:
        pass
    return ""


def likely_duplicates(store: Store, card: Task, plan: Plan) -> list[str]:
    """Notes for the plan, naming open tasks whose titles resemble the card's or a planned task's."""
    planned = [_trigrams(title) for title in [card.title, *(task.title for task in plan.tasks)]]
    own_ids = {card.id, *(task.id for task in store.parts.subtasks(card.id))}
    scored = []
    for task_id, title in store.tasks.open_titles(_MOST_COMPARED):
        existing = _trigrams(title)
        similarity = max(2 * len(one & existing) / (len(one) + len(existing) or 1) for one in planned)
        if similarity >= _MIN_SIMILARITY and task_id not in own_ids:
            scored.append((-similarity, task_id, title))
    return [f"Likely duplicate: {title} ({task_id})" for _, task_id, title in sorted(scored)[:_MOST_NAMED]]


def _in_commit(git: Git, commit: str) -> dict[str, bool]:
    """Each tracked file, and whether it is safe to read. A symbolic link is not: it could lead to any file."""
    entries = (line.split("\t", 1) for line in git.names("ls-tree", "-r", "-z", commit))
    ignored = _ignored(git, f"--with-tree={commit}")
    return {name: details.startswith("100") for details, name in entries if name not in ignored}


def _in_folder(git: Git) -> dict[str, bool]:
    ignored = _ignored(git)
    paths = {name: git.folder / name for name in git.names("ls-files", "-z") if name not in ignored}
    return {name: "/" not in name and path.is_file() and not path.is_symlink() for name, path in paths.items()}


def _ignored(git: Git, *options: str) -> set[str]:
    return set((git.ask("ls-files", "-z", "--cached", "--ignored", "--exclude-standard", *options) or "").split("\0"))


def _read_committed(git: Git, commit: str, name: str) -> bytes:
    return os.fsencode(git("cat-file", "blob", f"{commit}:{name}"))


def _read_file(folder: Path, characters: int, name: str) -> bytes:
    with (folder / name).open("rb") as file:
        return file.read(4 * characters)


def _digest(tracked: dict[str, bool], read: Callable[[str], bytes], characters: int) -> str:
    files = [name for name in tracked if not any(map(SECRET_FILE.fullmatch, name.split("/")))]
    guides = [name for name in files if _GUIDES.fullmatch(name) and tracked[name]]
    share = characters // (len(guides) + 1)
    parts = [
        f"Tracked files:\n{_tree(list(map(printable, files)), share)}",
        *(f"{name}:\n{_start_of(read(name), share)}" for name in guides),
    ]
    return "\n\n".join(parts) if files else ""


def _tree(files: list[str], characters: int) -> str:
    """List every file if the list fits. Otherwise list folders with counts of their files, as deep as fits."""
    for depth in (99, 4, 3, 2, 1):
        counts = Counter(
            "/".join(parts[:depth]) + ("/" if len(parts) > depth else "") for parts in (f.split("/") for f in files)
        )
        text = "\n".join(f"{name} ({count} files)" if name.endswith("/") else name for name, count in counts.items())
        if len(text) <= characters:
            break
    return _shortened(text, characters)


def _start_of(content: bytes, characters: int) -> str:
    text = content.decode("utf-8-sig", errors="replace")[: 2 * characters].replace("\0", "").replace("\r\n", "\n")
    return _shortened(_SECRET_TEXT.sub(lambda match: f"{match['name'] or ''}[secret]", text).strip(), characters)


def _shortened(text: str, characters: int) -> str:
    return text if len(text) <= characters else f"{text[:characters]}\n[the rest is left out]"


def _trigrams(title: str) -> set[str]:
    # ProcessGroups of three letters match "test" with "tests", and also work for scripts that have no spaces.
    words = [f" {word} " for word in re.findall(r"\w+", title.casefold())]
    return {word[start : start + 3] for word in words for start in range(len(word) - 2)}
