"""Pushes a finished branch, and opens a pull request that describes its plan, checks and cost."""

import os
import re
import subprocess
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from orchestrator.board import checks, details, reviews
from orchestrator.board.bounds import AgentSpending, usage_of_plan
from orchestrator.board.create import default_branch, is_named_for
from orchestrator.board.outsiders import title_for_git
from orchestrator.credentials import GIT_LOCATION_NAME
from orchestrator.domain.problem import WorkspaceError
from orchestrator.domain.proof import Proof
from orchestrator.domain.task import Revision, Task
from orchestrator.forges import remotes
from orchestrator.forges.github import GitHub
from orchestrator.forges.protocols import Address, Forge, PullRequest
from orchestrator.home import Home
from orchestrator.landing.finished import FinishedWork
from orchestrator.llm.ledger import spending
from orchestrator.secrecy.gate import Gate
from orchestrator.store.store import Store
from orchestrator.workspaces.git import output_for_error
from orchestrator.workspaces.outgoing import Finding, secrets_added

_TIMEOUT_SECONDS = 1800
# GitHub's limits.
_TITLE_CHARACTERS, BODY_CHARACTERS = 256, 65_536
# Enough of a word to know it by, even where a branch's name has cut it short.
_WORD = re.compile(r"(?<![a-z0-9])[a-z0-9]{6}")


@dataclass(frozen=True)
class Remote:
    """Where a branch is pushed to, and where its base lives. The two differ for a person who works in a fork."""

    push_to: str
    base_on: str
    base: str

    @property
    def base_ref(self) -> str:
        return f"refs/remotes/{self.base_on}/{self.base}"

    @classmethod
    def of(cls, work: FinishedWork) -> "Remote":
        git, names = work.repository.git, work.repository.git("remote").split()

        def first(*keys: str) -> str | None:
            return next((name for key in keys if (name := git.ask("config", key)) in names), None)

        tracked = first(f"branch.{work.base.name}.remote")
        usual = "origin" if "origin" in names else names[0] if len(names) == 1 else None
        if not (base_on := tracked or usual):
            raise WorkspaceError("the repository has no remote named origin. Add one with `git remote add`")
        push_to = first(f"branch.{work.base.name}.pushRemote", "remote.pushDefault") or usual or base_on
        upstream = git.ask("config", f"branch.{work.base.name}.merge") if tracked else None
        return cls(push_to, base_on, upstream.removeprefix("refs/heads/") if upstream else work.base.name)


@dataclass(frozen=True)
class Publisher:
    """Runs git as the person would, with their logins and hooks. Git LFS uploads its files in a hook."""

    work: FinishedWork
    remote: Remote
    home: Home
    gate: Gate

    @cached_property
    def title(self) -> str:
        masked = self.gate.mask_title(self.work.task.title)
        return title_for_git(self.work.results.store, replace(self.work.task, title=masked))

    @cached_property
    def branch(self) -> str:
        """The branch's name on the remote. Its own name comes from the title, and so may have a secret's words."""
        task, own = self.work.task, str(self.work.workspace.branch)
        masked = set(_WORD.findall(task.title.lower())) - set(_WORD.findall(self.gate.mask_title(task.title).lower()))
        return default_branch(task.id) if is_named_for(own, task.id) and any(word in own for word in masked) else own

    @cached_property
    def forge(self) -> Forge | None:
        """The repository that gets the pull request. None unless it is on GitHub."""
        address = remotes.github_address(self.work.repository.path, self.remote.base_on, self.home.environ)
        return GitHub.at(address, self.home, self.gate.mask) if address else None

    @cached_property
    def fork(self) -> Address | None:
        """The repository that gets the branch."""
        return remotes.github_address(self.work.repository.path, self.remote.push_to, self.home.environ, push=True)

    def check_base_is_published(self) -> None:
        work, git = self.work, self.work.repository.git
        fork = git.ask("merge-base", work.commit, f"refs/heads/{work.base.name}")
        if fork and git.commit_of(self.remote.base_ref) and git("rev-list", "-1", fork, "--not", "--remotes"):
            raise WorkspaceError(f"it would also publish commits of your own {work.base.name}. Push those first")

    def secrets_in(self, commit: str, pushed: Iterable[str]) -> list[Finding]:
        """The secrets that pushing the commit would publish. Another remote that has them may be a private one."""
        published = [f"--remotes={name}" for name in (self.remote.push_to, self.remote.base_on)]
        return secrets_added(self.work.repository.git, [commit, "--not", *published, *pushed], self.gate)

    def push(self, commit: str) -> None:
        self._run("git", "push", "--quiet", "--", self.remote.push_to, f"{commit}:refs/heads/{self.branch}")

    def create(self, forge: Forge, body: str) -> PullRequest:
        title = " ".join(self.title.split())[:_TITLE_CHARACTERS]
        return forge.open_pull_request(self.branch, base=self.remote.base, title=title, body=body, fork=self.fork)

    def _run(self, *argv: str) -> str:
        variables = {name: value for name, value in self.home.environ.items() if not GIT_LOCATION_NAME.fullmatch(name)}
        try:
            done = subprocess.run(
                argv,
                cwd=self.work.repository.path,
                env=variables,
                input=b"",
                capture_output=True,
                timeout=_TIMEOUT_SECONDS,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise WorkspaceError(f"{' '.join(argv[:2])} did not end within {_TIMEOUT_SECONDS} s") from None
        if done.returncode:
            raise WorkspaceError(f"{' '.join(argv[:2])} failed: {output_for_error(done)}")
        return os.fsdecode(done.stdout)


_SUMMARY_CHARACTERS = 4000


def description(store: Store, task: Task, mask: Callable[[str], str], proof: Proof | None = None) -> str:
    """Markdown. What people and models wrote is in code blocks, so that it mentions nobody and closes no issue."""
    parts = store.parts.descendants(task.id)
    family, originals = [*parts, task], details.originals(store, task)
    request = str(originals[0] if originals else Revision(task.title, task.body))
    ran = [f"{one.title}: {result}" for one in family for result in checks.results_of(store, one)]
    ran += [f"{one.title}: a person skipped its check" for one in family if checks.was_skipped(store, one)]
    rest = {
        "Result": (store.runs.latest_summary(task.id) or task.result or "", _SUMMARY_CHARACTERS),
        "Plan": ("\n".join(_step(store, one) for one in parts if one.finished), BODY_CHARACTERS // 4),
        "Proof": (proof.line if proof else "", _SUMMARY_CHARACTERS),
        "Checks": ("\n".join(ran) or "No check was run.", BODY_CHARACTERS // 4),
    }
    ending = [f"## {name}\n\n{_block(mask(text), most)}" for name, (text, most) in rest.items() if text]
    ending += [f"## Cost\n\n{_cost(store, family)}", f"Triago task `{task.id}`"]
    return "\n\n".join([f"## Request\n\n{_block(mask(request), BODY_CHARACTERS // 4)}", *ending]) + "\n"


def _step(store: Store, task: Task) -> str:
    verdict = reviews.last_verdict(store, task)
    return f"- {task.title} ({task.assignee or 'by hand'}{f', verdict: {verdict}' if verdict else ''})"


def _cost(store: Store, family: list[Task]) -> str:
    spent = spending([call for task in family for call in store.calls.of(task.id)])
    amount = "unknown" if spent.cost_usd is None else f"${spent.cost_usd:,.4f}"
    unpriced = f", and {spent.unpriced_calls} with no known price" if spent.cost_usd and spent.unpriced_calls else ""
    agents = AgentSpending.of(usage_of_plan(store, family[-1].id))
    return f"Agents: {agents}.\n\nPlanning and judging: {amount}{unpriced}. Model calls: {spent.calls}."


def _block(text: str, most: int) -> str:
    if len(text) > most:
        text = f"{text[:most]}\n[{len(text) - most:,} more characters are on the card]"
    # Longer runs are broken up, so that a short fence is enough whatever the text.
    return "``````text\n" + re.sub("`{5}(?=`)", "````` ", text.strip()) + "\n``````"
