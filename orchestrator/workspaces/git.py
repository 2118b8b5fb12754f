"""Runs git so that a user's settings and hooks do not change what it sees or keeps."""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from pathlib import Path
from tempfile import TemporaryFile
from typing import TYPE_CHECKING

from orchestrator.credentials import GIT_LOCATION_NAME
from orchestrator.domain.problem import ConfigError, Remedy, WorkspaceError
from orchestrator.secrecy.known import is_secret

if TYPE_CHECKING:
    from orchestrator.sandbox.policy import Policy

_OLDEST_VERSION = (2, 38)
_TIMEOUT_SECONDS = 1800
_ERROR_CHARACTERS = 1500
_MOST_LISTED = 100
_URL_PASSWORD = re.compile(r"(?<=://)[^/\s@]+(?=@)")

_SETTINGS = {
    "core.hooksPath": os.devnull,
    # Each of these lets git skip looking at some files.
    "core.fsmonitor": "false",
    "core.untrackedCache": "false",
    "core.ignoreStat": "false",
    "core.checkStat": "default",
    "core.trustctime": "true",
    "core.sparseCheckout": "false",
    # So that git can give back whatever a branch was moved away from.
    "core.logAllRefUpdates": "true",
    # Each of these could settle a conflict without anyone seeing it.
    "rerere.enabled": "false",
    "core.attributesFile": os.devnull,
    "merge.default": "text",
    "merge.conflictStyle": "merge",
    # Two versions of an LFS file conflict as binary files do. Otherwise git would merge their pointers as text.
    "merge.lfs.driver": "false",
    # Each of these would refuse sound work, or do more than was asked.
    "core.safecrlf": "false",
    "safe.bareRepository": "all",
    "submodule.recurse": "false",
    "gc.auto": "0",
    "maintenance.auto": "false",
    "i18n.commitEncoding": "UTF-8",
    "log.showSignature": "false",
    # Otherwise git makes up an identity from the host's name.
    "user.useConfigOnly": "true",
}
# LFS must work the same whether or not the user ran `git lfs install`, and with whatever options.
_LFS_SETTINGS = {
    "filter.lfs.clean": "git-lfs clean -- %f",
    "filter.lfs.smudge": "git-lfs smudge -- %f",
    "filter.lfs.process": "git-lfs filter-process",
    "filter.lfs.required": "true",
    "lfs.fetchinclude": "",
    "lfs.fetchexclude": "",
    # A file that cannot be downloaded stays a pointer, and does not stop a checkout half-way.
    "lfs.skipdownloaderrors": "true",
}
_VARIABLES = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_LFS_SKIP_SMUDGE": "0",
}
# For when nobody is there to type a password or a passphrase. A key that an agent such as ssh-agent holds still works.
NO_PROMPTS = {
    "GIT_TERMINAL_PROMPT": "0",
    "GCM_INTERACTIVE": "never",
    "SSH_ASKPASS": "false",
    "SSH_ASKPASS_REQUIRE": "force",
    "GPG_TTY": os.devnull,
}
# For a folder whose config an agent may have chosen. A missing object would make git run the command that it names.
NO_TRANSPORT = {"GIT_ALLOW_PROTOCOL": "none"}


@dataclass(frozen=True)
class Git:
    """Runs git in one folder. Call it with the arguments: `git("rev-parse", "HEAD")`."""

    folder: Path
    variables: Mapping[str, str] = field(default_factory=dict)
    # None leaves a setting as the user has it.
    settings: Mapping[str, str | None] = field(default_factory=dict)
    # Gives the sandbox to run in, if any. It is asked each time, since a folder may come to hold an agent's files.
    policy: Callable[[], "Policy | None"] = field(default=lambda: None, compare=False)

    @classmethod
    def at(cls, top: Path) -> "Git":
        """For the repository at exactly `top`. If that one is gone, git fails, and does not use an enclosing one."""
        return cls(top, {"GIT_CEILING_DIRECTORIES": str(top.parent)})

    def other(self, top: Path) -> "Git":
        """For another repository, in the same sandbox."""
        return replace(Git.at(top), policy=self.policy)

    def with_variables(self, **variables: str) -> "Git":
        return replace(self, variables={**self.variables, **variables})

    def with_settings(self, settings: Mapping[str, str | None]) -> "Git":
        return replace(self, settings={**self.settings, **settings})

    def __call__(self, *words: str, stdin: str = "") -> str:
        """Returns git's output, or raises WorkspaceError. File names keep their bytes, whatever their encoding."""
        self._check(words, done := self._run(words, stdin))
        return os.fsdecode(done.stdout).removesuffix("\n")

    def to_the_end(self, *words: str) -> None:
        """Runs a command that must not stop half-way. It goes on through Ctrl-C, and if this process is killed."""
        with TemporaryFile() as output:
            process = subprocess.Popen(
                self._argv(words),
                env=self._environment(),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
            while process.returncode is None:
                with suppress(KeyboardInterrupt):
                    process.wait()
            output.seek(0)
            self._check(words, subprocess.CompletedProcess(words, process.returncode, output.read()))

    def ask(self, *words: str) -> str | None:
        """Returns git's output, or None if git failed. For questions that git answers with its exit status."""
        done = self._run(words, "")
        return None if done.returncode else os.fsdecode(done.stdout).removesuffix("\n")

    def names(self, *words: str, stdin: str = "") -> list[str]:
        """Runs a command that has -z among its arguments, and splits the output at each NUL."""
        return self(*words, stdin=stdin).split("\0")[:-1]

    def verdict(self, *words: str) -> tuple[bool, str]:
        """Whether git succeeded, and its output. For a command whose status 1 is an answer, if it comes with output."""
        if (done := self._run(words, "")).returncode != 1 or not done.stdout:
            self._check(words, done)
        return not done.returncode, os.fsdecode(done.stdout)

    def content(self, file: str) -> bytes | None:
        """What a checkout would write for COMMIT:PATH. None if there is no such file."""
        done = self._run(("cat-file", "--filters", file), "")
        return None if done.returncode else done.stdout

    def refs(self, *prefixes: str) -> dict[str, str]:
        """The object id of each ref, by its full name."""
        lines = self("for-each-ref", "--format=%(refname) %(objectname)", *prefixes).split("\n")
        return dict(line.split(" ") for line in lines if line)

    def update_refs(self, commands: Iterable[str], reason: str = "triago") -> None:
        """Runs lines of `update-ref --stdin`, all or none."""
        if text := "".join(f"{command}\n" for command in commands):
            self("update-ref", "-m", reason, "--stdin", stdin=text)

    def commits(self, tips: Iterable[str], without: Iterable[str | None], *options: str) -> list[str]:
        """The commits that `tips` lead to and `without` do not, each before its parents. Unknown ids are skipped."""
        lines = [*tips, *(f"^{commit}" for commit in without if commit)]
        options = ("--topo-order", "--ignore-missing", *options, "--stdin")
        return self("rev-list", *options, stdin="".join(f"{line}\n" for line in lines)).splitlines()

    def existing(self, ids: Iterable[str | None]) -> list[str]:
        """Those of these object ids that the repository has."""
        text = "".join(f"{one}\n" for one in ids if one)
        lines = self("cat-file", "--batch-check=%(objectname)", stdin=text).splitlines() if text else []
        return [line for line in lines if " " not in line]

    def newest(self, commits: Iterable[str]) -> list[str]:
        """Those of these commits that no other of them holds, in the order given."""
        if len(given := list(dict.fromkeys(commits))) < 2:
            return given
        independent = set(self("merge-base", "--independent", *given).split())
        return [commit for commit in given if commit in independent]

    def commit_of(self, revision: str) -> str | None:
        return self.ask("rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")

    def tree_of(self, commit: str) -> str:
        return self.trees_of(commit)[0]

    def trees_of(self, *commits: str) -> list[str]:
        return self("rev-parse", *(f"{commit}^{{tree}}" for commit in commits)).split()

    def tip_of(self, branch: str) -> str | None:
        return self.commit_of(f"refs/heads/{branch}")

    def current_branch(self) -> str | None:
        ref = self.ask("symbolic-ref", "--quiet", "HEAD")
        return ref and ref.removeprefix("refs/heads/")

    def is_ancestor(self, commit: str, of: str) -> bool:
        return commit == of or self.ask("merge-base", "--is-ancestor", commit, of) is not None

    def changed_between(self, old: str, new: str, *options: str) -> list[str]:
        return self.names("diff-tree", "-r", "-z", "--name-only", "--ignore-submodules=none", *options, old, new)

    def attribute(self, attribute: str, names: Iterable[str]) -> dict[str, str]:
        """The value of a .gitattributes attribute for each file."""
        fields = self.names("check-attr", "-z", "--stdin", attribute, stdin=nul_joined(names))
        return dict(zip(fields[::3], fields[2::3], strict=True))

    def upload_pack(self, git_dir: Path) -> list[str]:
        """The option with which another repository's `fetch` reads `git_dir` from inside this one's sandbox."""
        if not (policy := self.policy()):
            return []
        from orchestrator.sandbox.wrapping import wrapped

        argv = wrapped(policy, ["git", "upload-pack", str(git_dir)], Path("/"), self._environment())[0]
        # git appends the folder's path, which the function drops.
        return [f"--upload-pack=serve() {{ exec {shlex.join(argv)}; }}; serve"]

    def _check(self, words: tuple[str, ...], done: "subprocess.CompletedProcess[bytes]") -> None:
        if done.returncode:
            raise WorkspaceError(f"git {words[0]} failed in {printable(str(self.folder))}: {output_for_error(done)}")

    def _argv(self, words: tuple[str, ...]) -> list[str]:
        settings = {**_SETTINGS, **(_LFS_SETTINGS if has_lfs() else {}), **self.settings}
        options = [word for name, value in settings.items() if value is not None for word in ("-c", f"{name}={value}")]
        return ["git", "-C", str(self.folder), *options, *words]

    def _environment(self) -> dict[str, str]:
        inherited = {name: value for name, value in os.environ.items() if not _is_kept_from_git(name, value)}
        return inherited | _VARIABLES | dict(self.variables)

    def _run(self, words: tuple[str, ...], stdin: str) -> "subprocess.CompletedProcess[bytes]":
        try:
            if policy := self.policy():
                from orchestrator.sandbox import resident

                variables = self._environment()
                return resident.run(policy, self._argv(words), variables, os.fsencode(stdin), _TIMEOUT_SECONDS)
            return subprocess.run(
                self._argv(words),
                env=self._environment(),
                input=os.fsencode(stdin),
                capture_output=True,
                timeout=_TIMEOUT_SECONDS,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise WorkspaceError(f"git {words[0]} did not end within {_TIMEOUT_SECONDS} s") from None
        except OSError as error:
            raise WorkspaceError(f"cannot run git: {error}") from None
        except ConfigError as error:
            off = Remedy("sandbox", rest="--off", purpose="To run git there with all your rights")
            raise WorkspaceError("git needs the sandbox in a sandboxed agent's folder: ", error, off) from None


@cache
def has_lfs() -> bool:
    return shutil.which("git-lfs") is not None


def check_version() -> None:
    output = Git(Path("/"))("version")
    if tuple(map(int, re.findall(r"\d+", output)[:2])) < _OLDEST_VERSION:
        raise WorkspaceError(f"worktrees need git {'.'.join(map(str, _OLDEST_VERSION))} or later, and this is {output}")


def output_for_error(done: "subprocess.CompletedProcess[bytes]") -> str:
    output = " ".join((done.stderr or done.stdout).decode(errors="replace").replace("\0", " ").split())
    return _URL_PASSWORD.sub("[secret]", output)[-_ERROR_CHARACTERS:]


def as_utf8(text: str) -> str:
    """Text in the form that reaches git as UTF-8, whatever the locale."""
    return os.fsdecode(text.encode())


def nul_joined(names: Iterable[str]) -> str:
    return "".join(f"{name}\0" for name in names)


def printable(name: str) -> str:
    """A file name as one line of valid text, fit for a card."""
    text = name.encode(errors="surrogateescape").decode(errors="backslashreplace")
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else letter.encode("unicode_escape").decode() for letter in text)


def listed(names: Iterable[str], most: int = _MOST_LISTED) -> str:
    ordered = sorted(names)
    rest = f" and {len(ordered) - most:,} more" if len(ordered) > most else ""
    return ", ".join(map(printable, ordered[:most])) + rest


@lru_cache(maxsize=1024)
def _is_kept_from_git(name: str, value: str) -> bool:
    """Whether to keep an environment variable from git.

    git runs the repository's filters and merge drivers, which must not see API keys. Variables such as GIT_DIR would
    point git at another checkout.
    """
    if name.startswith("GIT_"):
        return bool(GIT_LOCATION_NAME.fullmatch(name))
    return name.startswith(("GH_", "GITHUB_")) or is_secret(name, value)
