"""What may leave a board's repositories: the gate that knows their secrets, and the secrets that a push would publish.

Nothing here changes a commit.
"""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from hashlib import sha256
from itertools import groupby
from pathlib import Path, PurePath

from orchestrator.board.board import Board
from orchestrator.credentials import SECRET_FILE, parsed_dotenv
from orchestrator.domain.problem import WorkspaceError
from orchestrator.domain.records import frozen
from orchestrator.secrecy.gate import Gate
from orchestrator.secrecy.known import Known, is_distinctive, secrets_in
from orchestrator.secrecy.shapes import Kind, is_stand_in, looks_random
from orchestrator.secrecy.spotting import spots_in
from orchestrator.store.store import Store
from orchestrator.workspaces.changes import GITLINK
from orchestrator.workspaces.exclusions import has_secret_name, is_regenerable, named_by_worktreeinclude
from orchestrator.workspaces.git import Git, printable
from orchestrator.workspaces.tracked import objects

# `.worktreeinclude` may also name data and builds. A file of settings is smaller than this.
_LARGEST_SETTINGS = 100_000


def gate_for(board: Board, store: Store, repository: Path | str | None = None) -> Gate:
    """The gate that knows the secrets of the home, of the board's commands, and of its repositories' included files.

    `repository` counts too, in case no task is recorded in it yet.
    """
    project = store.project.get()
    known: dict[str, str] = {}
    for command in [*store.checks.commands(), *([project.setup, project.check] if project else [])]:
        known |= secrets_in_command(command)
    places = [repository, project.repository if project else None, *store.workspaces.repositories()]
    for top in {Path(place) for place in places if place}:
        for path in _included_settings(top):
            with suppress(OSError):
                known |= secrets_in_file(path, path.read_text(encoding="utf-8-sig", errors="replace"))
    return Gate(known | Known.of(board.home).secrets)


def _included_settings(top: Path) -> list[Path]:
    # One repository that is gone or damaged must not stop every request of the board.
    with suppress(WorkspaceError, OSError):
        paths = [top / name for name in named_by_worktreeinclude(Git.at(top), top) if not is_regenerable(name)]
        return [path for path in paths if path.is_file() and path.stat().st_size <= _LARGEST_SETTINGS]
    return []


@frozen
class Finding:
    """A secret that a commit adds. It does not hold the value."""

    # A hash of the path and the value, so it stays the same when the commits are rebased or the lines move.
    id: str
    commit: str
    # None for the commit's message.
    path: str | None
    # None if it is the file's name that tells.
    line: int | None
    kind: Kind
    # The variable or file that holds a known secret.
    name: str = ""

    @property
    def place(self) -> str:
        place = "the message" if self.path is None else printable(self.path)
        line, name = f", line {self.line}" if self.line else "", f" ({self.name})" if self.name else ""
        return f"{self.commit[:10]}  {place}{line}: {self.kind}{name}"

    def __str__(self) -> str:
        return f"{self.id}  {self.place}"


@frozen
class _Change:
    commit: str
    path: str
    # The file's blob in each parent that has one.
    before: list[str]
    after: str | None


@frozen
class _Secret:
    value: str
    line: int
    kind: Kind
    name: str


def secrets_added(git: Git, revisions: Sequence[str], gate: Gate) -> list[Finding]:
    """The secrets that some commit of `git rev-list REVISIONS` adds, oldest first. Each is given once for a path.

    Whole files are compared, and not patches: an attribute can hide a patch, and a patch may show only part of a key.
    A value that a changed file held before these commits is public already, wherever they move it.
    """
    # A push sends the commits themselves, whatever `git replace` shows in their place.
    git = git.with_variables(GIT_NO_REPLACE_OBJECTS="1")
    commits = git("rev-list", "--topo-order", "--reverse", *revisions, "--").split()
    changes = list(_changes(git, commits))
    public_blobs, new_blobs = _public_and_new(changes)
    paths = {blob: change.path for change in changes for blob in [*change.before, change.after] if blob}
    secrets = _secrets_by_object(git, commits, paths, gate)
    public = {secret.value for blob in public_blobs for secret in secrets[blob]}

    found = [_finding(commit, None, secret) for commit in commits for secret in secrets[commit]]
    for change in changes:
        if change.after in new_blobs:
            if not change.before and has_secret_name(change.path):
                found.append(Finding(_id(change.path, ""), change.commit, change.path, None, Kind.FILE))
            added = (secret for secret in secrets[change.after] if secret.value not in public)
            found += [_finding(change.commit, change.path, secret) for secret in added]
    order = {commit: position for position, commit in enumerate(commits)}
    first: dict[str, Finding] = {}
    for finding in sorted(found, key=lambda finding: order[finding.commit]):
        first.setdefault(finding.id, finding)
    return list(first.values())


def _changes(git: Git, commits: list[str]) -> Iterator[_Change]:
    """Each file that a commit changes. For a merge, those that differ from every parent."""
    options = ("--stdin", "-r", "-z", "-c", "--raw", "--root", "--no-renames", "--no-abbrev")
    fields, commit = iter(git.names("diff-tree", *options, stdin="\n".join([*commits, ""])) if commits else ()), ""
    for field in fields:
        if not field.startswith(":"):
            commit = field
            continue
        # A mode for each parent and for the commit, an object for each, and the status.
        *words, _ = field.lstrip(":").split()
        modes, ids = words[: len(words) // 2], words[len(words) // 2 :]
        *before, after = (one if int(mode) and mode != GITLINK else None for mode, one in zip(modes, ids, strict=True))
        yield _Change(commit, next(fields), list(filter(None, before)), after)


def _public_and_new(changes: list[_Change]) -> tuple[set[str], set[str]]:
    """The blobs that were there before the commits, and those that they bring. Parents come first in `changes`."""
    public: set[str] = set()
    new: set[str] = set()
    for _, grouped in groupby(changes, lambda change: change.commit):
        of_commit = list(grouped)
        public.update(blob for change in of_commit for blob in change.before if blob not in new)
        new.update(change.after for change in of_commit if change.after and change.after not in public)
    return public, new


def _secrets_by_object(git: Git, commits: list[str], blobs: dict[str, str], gate: Gate) -> dict[str, list[_Secret]]:
    """`blobs` has the path of each."""
    found, is_commit = {}, set(commits).__contains__
    for one, content in objects(git, [*commits, *blobs]):
        text = content.decode(errors="replace")
        found[one] = list(_secrets_in(text.partition("\n\n")[2] if is_commit(one) else text, blobs.get(one, ""), gate))
    if missing := [blob for blob in blobs if blob not in found]:
        raise WorkspaceError(f"git cannot read {missing[0]}, so the commits cannot be searched for secrets")
    return found


def _secrets_in(text: str, path: str, gate: Gate) -> Iterator[_Secret]:
    line, counted = 1, 0
    for spot in gate.find(text, path):
        line, counted = line + text.count("\n", counted, spot.start), spot.start
        # Tests are full of simple passwords, and a person who is stopped for each would stop reading.
        if spot.kind != Kind.SIMPLE_PASSWORD:
            # A key that is indented anew is still the same key.
            yield _Secret(re.sub(r"\s", "", text[spot.start : spot.end]), line, spot.kind, spot.name)


def _finding(commit: str, path: str | None, secret: _Secret) -> Finding:
    return Finding(_id(path or "", secret.value), commit, path, secret.line, secret.kind, secret.name)


def _id(path: str, value: str) -> str:
    return sha256(os.fsencode(path) + b"\0" + value.encode()).hexdigest()[:8]


# `NAME=value` in a shell's command.
_ASSIGNMENT = re.compile(r"""(?<![\w-])([\w-]++)=(?:"([^"]*+)"|'([^']*+)'|([^\s"';&|]++))""")
# A line of YAML, TOML, JSON or an INI file.
_SETTING = re.compile(r"""^[ \t]*+["']?([\w.-]++)["']? ?[:=] ?(?:"([^"\n]*+)"|'([^'\n]*+)'|(\S++))""", re.MULTILINE)
_DOTENV = re.compile(r"\.env.*|.*\.env|\.dev\.vars")
_KEY = re.compile(r"[A-Za-z0-9+/=_-]{20,}")


def secrets_in_command(command: str) -> dict[str, str]:
    """Each secret, with the name to show instead."""
    return dict.fromkeys(_spotted(command), "password") | _in_settings(_ASSIGNMENT, command)


def secrets_in_file(path: PurePath, text: str) -> dict[str, str]:
    """Each secret, with the name to show instead. Other settings, such as `NODE_ENV=development`, are left out."""
    found = dict.fromkeys(_spotted(text, path.name), path.name)
    if _DOTENV.fullmatch(path.name):
        variables = parsed_dotenv(text)
        keys = {value: name for name, value in variables.items() if _KEY.fullmatch(value) and looks_random(value)}
        return found | keys | _without_stand_ins(secrets_in(variables))
    # Such a file may be nothing but a key, as Rails's master.key is.
    if SECRET_FILE.fullmatch(path.name) and len(words := text.split()) == 1 and is_distinctive(words[0]):
        found[words[0]] = path.name
    return found | _in_settings(_SETTING, text)


def _spotted(text: str, path: str = "") -> Iterator[str]:
    for spot in spots_in(text, path):
        value = text[spot.start : spot.end]
        # A name such as shop_dev is often a password on a developer's machine, and is a word of the project too.
        if is_distinctive(value) and (spot.kind != Kind.SIMPLE_PASSWORD or not re.fullmatch(r"[a-z_-]+", value)):
            yield value
        if spot.kind == Kind.PRIVATE_KEY:
            yield from (line for line in value.replace("\\n", "\n").split() if len(line) >= 40)


def _in_settings(pattern: re.Pattern[str], text: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for name, *values in pattern.findall(text):
        found |= secrets_in({name: "".join(values)})
    return _without_stand_ins(found)


def _without_stand_ins(secrets: dict[str, str]) -> dict[str, str]:
    return {secret: name for secret, name in secrets.items() if not is_stand_in(secret)}
