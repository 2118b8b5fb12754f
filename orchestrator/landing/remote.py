"""Where a repository's pull requests go, and git's traffic with that place, with the person's logins and hooks."""

import os
import re
import subprocess
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from hashlib import sha256

from orchestrator.credentials import GIT_LOCATION_NAME
from orchestrator.domain.problem import WorkspaceError
from orchestrator.domain.records import frozen
from orchestrator.forges import remotes
from orchestrator.forges.github import GitHub
from orchestrator.forges.protocols import Address, Forge, Refused
from orchestrator.home import Home
from orchestrator.workspaces.git import NO_PROMPTS, output_for_error
from orchestrator.workspaces.worktree import Repository

_TIMEOUT_SECONDS = 1800
# A remote that refuses a push gives 1. This is for one that could not be spoken to.
_FATAL = 128
_ONLY_THESE_REFS = ("--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--no-prune", "--refmap=")
_PATH_OF_URL = re.compile(r"[^/:]+/[^/]+?(?=(\.git)?/*$)")


class RemoteUnreachable(WorkspaceError):
    """The same call may work later."""


class NoPushOptions(WorkspaceError):
    """The remote takes no push options, and nothing was pushed."""


@frozen
class Transport:
    """Fetches and pushes as the person would. Git LFS uploads its files in a hook."""

    repository: Repository
    environ: Mapping[str, str]
    may_prompt: bool = False

    def find(self, place: str, *patterns: str) -> dict[str, str]:
        """The commits of refs, by name. `place` is a remote's name or a URL."""
        lines = os.fsdecode(self._run("ls-remote", "--", place, *patterns).stdout).splitlines()
        return {name: commit for commit, _, name in (line.partition("\t") for line in lines)}

    def fetch(self, place: str, ref: str, into: str) -> str | None:
        """Brings a ref here under the name `into`, and returns its commit. None if the place has no such ref."""
        git = self.repository.git
        if (commit := self.find(place, ref).get(ref)) is None or commit == git.commit_of(into):
            return commit
        self._run("fetch", "--quiet", "--no-auto-maintenance", *_ONLY_THESE_REFS, "--", place, f"+{ref}:{into}")
        return git.commit_of(into)

    def push(self, place: str, commit: str, branch: str, options: Sequence[str] = ()) -> str:
        """Never forces, and sends no other ref. Returns what the remote said."""
        flags = ["--quiet", "--no-follow-tags", *(f"--push-option={one}" for one in options)]
        return self._run("push", *flags, "--", place, f"{commit}:refs/heads/{branch}").stderr.decode(errors="replace")

    def _run(self, *words: str) -> "subprocess.CompletedProcess[bytes]":
        variables = {name: value for name, value in self.environ.items() if not GIT_LOCATION_NAME.fullmatch(name)}
        try:
            done = subprocess.run(
                ["git", *words],
                cwd=self.repository.path,
                env={**variables, "LANGUAGE": "en", **({} if self.may_prompt else NO_PROMPTS)},
                input=b"",
                capture_output=True,
                timeout=_TIMEOUT_SECONDS,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise RemoteUnreachable(f"git {words[0]} did not end within {_TIMEOUT_SECONDS} s") from None
        if done.returncode:
            failure = RemoteUnreachable if done.returncode == _FATAL else WorkspaceError
            kind = NoPushOptions if b"does not support push options" in done.stderr else failure
            raise kind(f"git {words[0]} failed: {output_for_error(done)}")
        return done


@frozen
class Remote:
    """Where a branch is pushed to, and where its base lives. The two differ for a person who works in a fork."""

    transport: Transport
    # Each is a remote's name, or the URL of a repository that only GitHub knows of.
    push_to: str
    base_on: str
    base: str
    # The repository that has the base, and the one that gets the branch. All are None unless they are on GitHub.
    forge: Forge | None = None
    address: Address | None = None
    fork: Address | None = None

    @classmethod
    def of(
        cls,
        repository: Repository,
        base: str,
        home: Home,
        mask: Callable[[str], str],
        *,
        projects: Collection[str | None] = (),
        may_prompt: bool = False,
    ) -> "Remote":
        """`projects` are repositories, as HOST/OWNER/NAME, that take pull requests even if they are forks."""
        git, names = repository.git, repository.git("remote").split()

        def first(*keys: str) -> str | None:
            return next((name for key in keys if (name := git.ask("config", key)) in names), None)

        tracked = first(f"branch.{base}.remote")
        usual = "origin" if "origin" in names else names[0] if len(names) == 1 else None
        # `gh repo set-default` writes this.
        chosen = next((name for name in names if git.ask("config", f"remote.{name}.gh-resolved") == "base"), None)
        if not (base_on := chosen or tracked or usual):
            raise WorkspaceError("the repository has no remote named origin. Add one with `git remote add`")
        push_to = first(f"branch.{base}.pushRemote", "remote.pushDefault") or usual or base_on
        upstream = git.ask("config", f"branch.{base}.merge") if tracked else None
        transport = Transport(repository, home.environ, may_prompt)
        remote = cls(transport, push_to, base_on, upstream.removeprefix("refs/heads/") if upstream else base)
        if not (address := remote._on_github(base_on)):
            return remote
        fork = remote._on_github(push_to, push=True) or remote._on_github(push_to)
        remote = replace(remote, forge=GitHub.at(address, home, mask), address=address, fork=fork)
        if not _is_same(fork, address):
            return remote
        is_project = bool(chosen) or any(_is_same(one, address) for one in projects)
        return remote._as_github_knows_it(lambda one: GitHub.at(one, home, mask), address, is_project=is_project)

    def _as_github_knows_it(self, at: Callable[[Address], Forge], address: Address, *, is_project: bool) -> "Remote":
        """For a clone whose settings name one repository. That may be a fork, or the person may have one of it."""
        own = (forge := at(address)).repository()
        if own.forked_from and not is_project:
            # A fork of a fork names the project in its `upstream` remote.
            parent = ("upstream" in self._names and self._on_github("upstream")) or own.forked_from
            if self.transport.find(place := self._place_of(parent), f"refs/heads/{self.base}"):
                return replace(self, base_on=place, forge=at(parent), address=parent, fork=own.address)
        if not own.may_push:
            with suppress(Refused):
                theirs = at(replace(own.address, owner=forge.me().login)).repository()
                if _is_same(theirs.forked_from, own.address):
                    return replace(self, push_to=self._place_of(theirs.address), fork=theirs.address)
        return self

    @property
    def _names(self) -> list[str]:
        return self.transport.repository.git("remote").split()

    def _on_github(self, name: str, *, push: bool = False) -> Address | None:
        return remotes.github_address(self.transport.repository.path, name, self.transport.environ, push=push)

    def _place_of(self, address: Address) -> str:
        """The remote for that repository. Else a URL in the form of the known one, so that the same login works."""
        if name := next((one for one in self._names if _is_same(self._on_github(one), address)), None):
            return name
        known = self.transport.repository.git("config", f"remote.{self.base_on}.url")
        return _PATH_OF_URL.sub(f"{address.owner}/{address.name}", known, count=1)

    def _ref_for(self, place: str, branch: str) -> str:
        if place in self._names:
            return f"refs/remotes/{place}/{branch}"
        return f"refs/triago/remotes/{sha256(os.fsencode(place)).hexdigest()[:12]}/{branch}"

    @property
    def base_name(self) -> str:
        """For people. A URL is not shown, since it may hold a password."""
        return self.base_on if self.base_on in self._names else str(self.address)

    @property
    def push_name(self) -> str:
        return self.push_to if self.push_to in self._names else str(self.fork)

    def fetch_base(self) -> str:
        ref = self._ref_for(self.base_on, self.base)
        if commit := self.transport.fetch(self.base_on, f"refs/heads/{self.base}", ref):
            return commit
        raise WorkspaceError(f"{self.base_name} has no branch {self.base}. Push that first")

    def fetch_branch(self, branch: str) -> str | None:
        """From where it is pushed to, since a remote may be read through a mirror that lags."""
        git, place = self.transport.repository.git, self.push_to
        if (url := git.ask("remote", "get-url", "--push", "--", place)) != git.ask("remote", "get-url", "--", place):
            place = str(url)
        return self.transport.fetch(place, f"refs/heads/{branch}", self._ref_for(self.push_to, branch))

    def published(self) -> list[str]:
        """The tips of these two remotes' branches. Another remote may be a private one."""
        prefixes = {self._ref_for(place, "") for place in (self.push_to, self.base_on)}
        return list(set(self.transport.repository.git.refs(*prefixes).values()))

    def on_gitlab(self, place: str, base_commit: str) -> Address | None:
        """A company's own GitLab may have any name, so the files that GitLab reads count as a sign too."""
        repository = self.transport.repository
        found = [] if self.forge else remotes.addresses(repository.path, place, self.transport.environ)
        if named := next((one for one in found if "gitlab" in one.host), None):
            return named
        return found[0] if found and repository.git("ls-tree", base_commit, ".gitlab-ci.yml", ".gitlab") else None


def _is_same(one: Address | str | None, other: Address) -> bool:
    return str(one).lower() == str(other).lower()
