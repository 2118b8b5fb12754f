"""Pushing finished work, and opening its pull request."""

import re
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace

from orchestrator.backlog import late_changes
from orchestrator.board import checks, pulls
from orchestrator.board.board import Board
from orchestrator.domain.landing import Project
from orchestrator.domain.problem import Conflict, Remedy, WorkspaceError, titled
from orchestrator.domain.pull import PullRequestState
from orchestrator.domain.records import frozen
from orchestrator.domain.task import Actor, Task
from orchestrator.forges import protocols
from orchestrator.forges.protocols import Address, Forge, ForgeError, PullState, Refused
from orchestrator.landing import finished, pull_request
from orchestrator.landing.answering import answer_reviewers
from orchestrator.landing.finished import FinishedWork
from orchestrator.landing.pushed import PushedBranch, name_on_remote
from orchestrator.landing.remote import NoPushOptions, Remote, RemoteUnreachable
from orchestrator.operations.landing import Progress, check_all_is_committed, holding_finished, send_to_mend
from orchestrator.operations.taking_in import remote_of, take_in, why_not_taken_in
from orchestrator.planning.documents import gaps_of
from orchestrator.runs.copies import check_on
from orchestrator.runs.fixing import check_is_intact
from orchestrator.runs.proving import prove
from orchestrator.secrecy.gate import Gate
from orchestrator.store.store import Store
from orchestrator.workspaces.outgoing import Finding, gate_for, secrets_added
from orchestrator.workspaces.preparing import check_out

_MOST_FINDINGS = 50
_MERGE_REQUEST = re.compile(r"https?://[\w.:/~-]+/merge_requests/\d+\b", re.ASCII)


@frozen
class PullRequest:
    task_id: str
    # None if the branch was only pushed, or if the task went back to its agent.
    url: str | None = None
    # False if the branch had an open pull request already, which the push has updated.
    is_new: bool = False
    # How many commits of other people were taken in first.
    taken_in: int = 0
    # Why nothing was pushed, and the task was reopened for an agent.
    handed_over: str | None = None
    # What a person still has to do, if the branch was only pushed.
    left_to_do: str | None = None


class HoldsSecrets(Conflict):
    """A push would publish what looks like secrets."""

    def __init__(self, task_id: str, found: list[Finding], allowed: Collection[str]) -> None:
        self.found = found
        shown = found[:_MOST_FINDINGS]
        rest = [f"and {len(found) - len(shown):,} more"] if len(found) > len(shown) else []
        ids = ",".join([*allowed, *(one.id for one in shown)])
        lines = [
            f"Nothing is pushed, because the commits of {task_id} add what may be secret:",
            *(f"  {line}" for line in [*shown, *rest]),
        ]
        super().__init__(
            "\n".join(lines),
            Remedy("request-changes", (task_id,), "WORDS", "To have it taken out"),
            Remedy(
                "pr", (task_id,), "--squash", "Earlier commits keep it even then. To push only the files as they end up"
            ),
            Remedy("pr", (task_id,), f"--allow-secret {ids}", "If none of these is a secret"),
        )


class WasClosed(Conflict):
    def __init__(self, task: Task, url: str) -> None:
        again = Remedy("pr", (task.id,), "--reopen", "To open it again")
        words = ("The pull request of ", task, f" was closed, so nothing is pushed: {url}")
        super().__init__(*words, again, code="pull_request_closed")


class WaitsForPrerequisite(Conflict):
    def __init__(self, task: Task, prerequisite: Task, url: str | None) -> None:
        self.prerequisite = prerequisite
        first = [] if url else [Remedy("pr", (prerequisite.id,), purpose="To open that one's")]
        words = (task, " is built on ", titled(prerequisite), ". Its pull request is opened once that has landed")
        super().__init__(*words, f": {url}" if url else ".", *first)


class NotPushed(Conflict):
    """The work conflicts with the commits that others pushed, or fails a check together with them."""

    def __init__(self, task: Task, fault: str) -> None:
        assign = [] if task.assignee else [Remedy("assign", (task.id,), "PROFILE", "It has no assignee. First")]
        super().__init__(task, f" is not pushed: {fault}", *assign, code="clashes_with_pushed")
        self.fault = fault


def open_pull_request(
    board: Board,
    actor: Actor,
    task_id: str,
    *,
    squash: bool = False,
    draft: bool = False,
    reopen: bool = False,
    allow_secrets: Collection[str] = (),
    commit: str | None = None,
    unasked: bool = False,
    confirm: Callable[[], None] = lambda: None,
    progress: Progress = lambda _: None,
) -> PullRequest:
    """Pushes finished work, and opens or updates its pull request. It is safe to repeat, wherever it was stopped.

    `allow_secrets` holds the ids of findings that the person has looked at, and that are no secrets.
    `unasked` is for automation: nobody is there to type a password, and a fault raises NotPushed and reopens nothing.
    `confirm` is called just before the push, and may raise to prevent it.
    """
    with holding_finished(board, actor, task_id, "open a pull request for", progress, commit) as (store, work):
        check_all_is_committed(store, work)
        check_is_intact(board, store, work.task, work.commit)
        try:
            progress("asking the remote")
            remote = remote_of(work, gate := gate_for(board, store), may_prompt=not unasked)
            push = _Push(board, store, remote, gate, progress, squash, draft, reopen, allow_secrets)
            made = push.make(work, confirm)
        except RemoteUnreachable as error:
            words = ("Cannot open a pull request for ", work.task, ": ", error.problem.ended())
            raise Conflict(*words, code="remote_unreachable") from None
        if made.handed_over and (unasked or not work.task.assignee):
            raise NotPushed(work.task, made.handed_over)
        if made.handed_over:
            hand_over(store, work, made.handed_over, actor)
        elif not unasked:
            late_changes.forget(store, work.task.id)
        return made


def hand_over(store: Store, work: FinishedWork, cause: str, actor: Actor) -> None:
    text = (
        f"This work could not be pushed: {cause}\n\nIts next run has those commits in its folder. "
        "Make the two work together, and keep what both sides meant."
    )
    send_to_mend(store, work.task.id, text, actor)


@frozen
class _Push:
    board: Board
    store: Store
    remote: Remote
    gate: Gate
    progress: Progress
    squash: bool
    draft: bool
    reopen: bool
    allow_secrets: Collection[str]

    def make(self, work: FinishedWork, confirm: Callable[[], None]) -> PullRequest:
        task, name = work.task, name_on_remote(work, self.gate)
        found = self._find(work, name)
        branch, count = take_in(work, self.remote, name)
        work = branch.work
        self._check_may_be_opened(branch, found)
        if self.draft and not (self.remote.forge or self.remote.on_gitlab(self.remote.base_on, branch.base)):
            why = f"--draft needs GitHub or GitLab, and {self.remote.push_name} is neither. Nothing is pushed"
            raise WorkspaceError(why, Remedy("pr", (task.id,), purpose="To push the branch"))
        if self.draft and found and found.state == PullState.OPEN and not found.is_draft:
            why = f"--draft is for a new pull request, and {found.url} is open already. Nothing is pushed"
            raise WorkspaceError(why, Remedy("pr", (task.id,), purpose="To update it"))
        if fault := why_not_taken_in(work) or self._fault_of_combination(branch):
            return PullRequest(task.id, taken_in=count, handed_over=fault)
        changes = work.results.at(branch.base).changes(task.id, work.commit)
        commit = branch.next_commit(changes, pull_request.title_of(self.store, task, self.gate), squash=self.squash)
        self.progress("looking for secrets")
        secrets = secrets_added(work.repository.git, [commit, "--not", *branch.published()], self.gate)
        if secrets := [one for one in secrets if one.id not in self.allow_secrets]:
            raise HoldsSecrets(task.id, secrets, self.allow_secrets)
        # A person may have sent the work back while the check ran.
        if finished.finished_work(self.board, self.store, self.store.tasks.get(task.id)).commit != work.commit:
            raise WorkspaceError("its branch has changed meanwhile")
        confirm()
        self.progress(f"pushing {name} to {self.remote.push_name}")
        if self.remote.forge:
            made = self._on_github(self.remote.forge, branch, commit, found)
        elif project := self.remote.on_gitlab(self.remote.base_on, branch.base):
            made = self._on_gitlab(project, branch, commit)
        else:
            branch.push(commit)
            made = self._only_pushed(branch)
        if made.url:
            with self.store.transaction():
                pull = pulls.record_push(self.store, task.id, made.url, commit)
                if found and found.url == made.url:
                    self.store.pulls.update(pull, is_draft=found.is_draft)
                elif made.is_new:
                    self.store.pulls.update(pull, is_draft=self.draft)
        if self.remote.forge:
            # The push stands. The next poll gives any answer that is left.
            with suppress(ForgeError):
                answer_reviewers(self.board, self.store, self.remote.forge, task.id, self.gate.mask)
        return replace(made, taken_in=count)

    def _find(self, work: FinishedWork, name: str) -> protocols.PullRequest | None:
        """The branch's pull request on GitHub. This also finds out whether gh can work, before any push."""
        forge, task = self.remote.forge, work.task
        found = forge.find_pull_request(name, fork=self.remote.fork) if forge else None
        if found and found.state == PullState.CLOSED and not self.reopen:
            with self.store.transaction():
                if (pull := self.store.pulls.find(task.id)) and pull.is_open and pull.number == found.number:
                    self.store.pulls.update(pull, state=PullRequestState.CLOSED)
            raise WasClosed(task, found.url)
        if found and found.state == PullState.MERGED and self.store.landings.get(task.id, work.commit).pushed:
            raise WorkspaceError(f"its pull request is merged already: {found.url}")
        return found

    def _check_may_be_opened(self, branch: PushedBranch, found: protocols.PullRequest | None) -> None:
        work, git, remote = branch.work, branch.work.repository.git, self.remote
        target = work.results.at(branch.base)
        if target.landing_of(work.task.id, work.commit):
            raise WorkspaceError(f"{remote.base_name} has it on {remote.base} already")
        fork = git.ask("merge-base", work.commit, f"refs/heads/{work.base.name}")
        if fork and git("rev-list", "-1", fork, "--not", "--remotes", branch.base):
            raise WorkspaceError(f"it would also publish commits of your own {work.base.name}. Push those first")
        # An earlier release, or a person, may have opened it with its prerequisites' work.
        is_open = found.state == PullState.OPEN if found else bool(branch.head)
        if not is_open and (first := replace(work, changes=target.changes(work.task.id, work.commit)).lands_after):
            raise WaitsForPrerequisite(work.task, first[0], self.store.pulls.url_of(first[0].id))

    def _fault_of_combination(self, branch: PushedBranch) -> str | None:
        """Checks files that hold both others' commits and work that is not pushed yet, unless they have passed."""
        board, store, work, task = self.board, self.store, branch.work, branch.work.task
        if not work.workspace.pushed_to_merge or checks.was_skipped(store, task):
            return None
        files = work.repository.git.tree_of(work.commit)
        if branch.head and files == work.repository.git.tree_of(branch.head):
            return None
        project = store.project.of(work.workspace) or Project(str(work.workspace.repository), work.base.name)
        for command in checks.checks_of(store, task):
            if (ran := store.checks.results(task.id, command=command, tree=files)) and not ran[-1].problem:
                continue
            checked = check_on(
                *(board, store, board.home, replace(project, check=command), task, work.base.tip),
                change=lambda trial: check_out(trial, work.commit),
                progress=self.progress,
            )
            if not checked.last:
                raise WorkspaceError(checked.reason)
            checks.record(store, task, checked.last, files)
            if not checked.passed:
                return f"with the commits that others pushed, {checked.reason}.\n{checked.last.output}".strip()
        prove(board, store, board.home, task)
        return None

    def _on_github(
        self, forge: Forge, branch: PushedBranch, commit: str, found: protocols.PullRequest | None
    ) -> PullRequest:
        work, remote = branch.work, self.remote
        branch.push(commit)
        own = self._issue_line(work.task) + pull_request.description(work, self.gate.mask)
        is_open = bool(found and found.state == PullState.OPEN)
        known = self.store.pulls.find(work.task.id)
        if found and found.state == PullState.CLOSED and known and known.number == found.number:
            # GitHub refuses if its branch was deleted, or if a maintainer closed it. Then a new one is opened.
            with suppress(Refused):
                found = forge.reopen(found.number)
        if found and found.state == PullState.OPEN:
            # Read again, since a person may have edited it while the check ran.
            body = forge.pull_request(found.number).body
            if (new := pull_request.updated(body, own)) != body:
                with suppress(Refused):
                    forge.describe(found.number, new)
            return PullRequest(work.task.id, found.url, not is_open)
        template = pull_request.template_at(work.repository.git, branch.base)
        made = forge.open_pull_request(
            branch.name,
            base=remote.base,
            title=pull_request.title_of(self.store, work.task, self.gate),
            body=pull_request.body_of(own, forge.shared_template() if template is None else template),
            draft=self.draft,
            fork=remote.fork,
        )
        return PullRequest(work.task.id, made.url, is_new=True)

    def _issue_line(self, task: Task) -> str:
        """Only the whole of an issue's work closes it."""
        source, parts = self.store.sources.find(task.id), self.store.parts
        host, _, repository = ((source and source.repository) or "").partition("/")
        if not (source and source.number and self.remote.address and host == self.remote.address.host):
            return ""
        where = "" if self.store.sources.issue_number(task.id, self.remote.address) else repository
        is_whole = all(one.finished for one in parts.descendants(task.id)) and not gaps_of(self.store, task)
        return f"{'Fixes' if is_whole else 'Part of'} {where}#{source.number}\n\n"

    def _on_gitlab(self, project: Address, branch: PushedBranch, commit: str) -> PullRequest:
        """Only the first push has options. On a later one they would undo a person's edits, or reopen a closed one."""
        work, remote, known = branch.work, self.remote, self.store.pulls.url_of(branch.work.task.id)
        options = []
        if self.reopen or not (branch.head or known):
            room = pull_request.ROOM_IN_PUSH_OPTION
            own = pull_request.description(work, self.gate.mask, room)
            template = pull_request.template_at(work.repository.git, branch.base, is_gitlab=True) or ""
            body = pull_request.body_of(pull_request.for_gitlab(own), self.gate.mask(template), room)
            title = pull_request.title_of(self.store, work.task, self.gate)
            options = pull_request.merge_request_options(title, body, remote.base, draft=self.draft)
            if remote.base_on != remote.push_to:
                options.append(f"merge_request.target_project={project.owner}/{project.name}")
        try:
            said = branch.push(commit, options)
        except NoPushOptions:
            said = branch.push(commit)
        url = named[0] if (named := _MERGE_REQUEST.search(said)) else None
        # GitLab names the branch's open merge request after every push. So if it offers to create one, none is open.
        if not url and "merge_requests/new" not in said and not self.reopen:
            url = known or self._merge_request_at(project, commit)
        return PullRequest(work.task.id, url, url != known and bool(options)) if url else self._only_pushed(branch)

    def _merge_request_at(self, project: Address, commit: str) -> str | None:
        """For a push whose answer was lost."""
        heads = self.remote.transport.find(self.remote.base_on, "refs/merge-requests/*/head")
        number = next((ref.split("/")[2] for ref, head in heads.items() if head == commit), None)
        return number and f"https://{project}/-/merge_requests/{number}"

    def _only_pushed(self, branch: PushedBranch) -> PullRequest:
        remote = self.remote
        where = f"{branch.name} is pushed to {remote.push_name}"
        return PullRequest(
            branch.work.task.id, left_to_do=f"{where}. Ask there for it to be merged into {remote.base}."
        )
