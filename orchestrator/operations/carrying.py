"""Carries open pull requests until they land: feedback goes to their agents, and a merge or a closing is recorded.

Nothing here pushes. Each step is made from what the board and the forge say now, so any of them may be killed.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from orchestrator.board import holds, pulls, reviews
from orchestrator.board.automation import halt
from orchestrator.board.board import Board
from orchestrator.dispatch.polling import Hubs, Poll, Visit
from orchestrator.domain.landing import LandingState
from orchestrator.domain.problem import Conflict, TriagoError, WorkspaceError
from orchestrator.domain.pull import Pull, described
from orchestrator.domain.pull import PullRequestState as State
from orchestrator.domain.task import Task
from orchestrator.forges import remotes
from orchestrator.forges.protocols import Address, Check, CheckState, Forge, PullRequest, PullState, Refused
from orchestrator.landing import finished, result
from orchestrator.landing.answering import answer_reviewers
from orchestrator.landing.feedback import FeedbackReader, Findings, Mask, names_in, verdict_of
from orchestrator.landing.finished import FinishedWork
from orchestrator.landing.remote import Remote, RemoteUnreachable
from orchestrator.operations import landing
from orchestrator.operations.taking_in import take_in_commits
from orchestrator.store.store import Store
from orchestrator.workspaces import locating
from orchestrator.workspaces.merged import FOUND, Results

# How long the forge may take to notice a push: to show it, to start its checks, and to look for conflicts.
_NOTICE_SECONDS = 120
# A check may be pending for ever, as when it waits for a runner that is gone.
_CHECK_SECONDS = 3600
# A refusal costs quota each time.
_REST_SECONDS = 300
_LAST_HEAD = "refs/triago/pull-request"


def has_pull_requests(board: Board) -> bool:
    with board.read() as store:
        return any(one.number for one in store.pulls.unsettled())


def follow(visit: Visit) -> None:
    visit.memory.setdefault("carrier", _Carrier(visit.board, visit.hubs)).poll(visit.tell)


# A merge is recorded during a pause too. Only rounds wait.
CARRYING = Poll("following pull requests", lambda _: True, follow, obeys_pause=False, has_work=has_pull_requests)


class _Carrier:
    """It is kept between polls, and remembers what makes an idle one free."""

    def __init__(self, board: Board, hubs: Hubs) -> None:
        self._board, self._hubs = board, hubs
        self._watches: dict[tuple[str, str], _Watch] = {}
        # Each record that could not be followed, and when to try it again if it has not changed.
        self._resting: dict[Pull | None, int] = {}

    def poll(self, tell: Callable[[str], None]) -> None:
        """One pull request's trouble holds up no other."""
        failure: TriagoError | None = None
        with self._board.write() as store:
            followed = [(one.task_id, one.url) for one in store.pulls.unsettled() if one.number]
            self._watches = {key: self._watches[key] for key in followed if key in self._watches}
            self._resting = {pull: until for pull, until in self._resting.items() if until > store.now()}
            for task_id, _ in followed:
                if (pull := store.pulls.find(task_id)) is None or pull in self._resting:
                    continue
                try:
                    watch = self._watch(store, pull)
                    news = watch and _Look(self._board, store, watch, self._hubs.mask, pull).take()
                except _Overtaken:
                    continue
                except RemoteUnreachable as error:
                    failure = error
                    continue
                except (Refused, Conflict, WorkspaceError) as error:
                    news = self._set_aside(store, task_id, f"cannot be followed: {error.problem.sentence}")
                if news:
                    tell(f"{task_id}: pull request {pull.number} {news}")
        if failure:
            raise failure

    def _set_aside(self, store: Store, task_id: str, why: str) -> str:
        with store.transaction():
            if (pull := store.pulls.find(task_id)) and pull.state == State.OPEN:
                pulls.stall(store, pull, f"it {why}")
        self._resting[store.pulls.find(task_id)] = store.now() + _REST_SECONDS
        return why

    def _watch(self, store: Store, pull: Pull) -> "_Watch | None":
        """None if the card's repository is on another host."""
        board, known = self._board, store.workspaces.of(pull.task_id)
        if not known.repository or locating.is_elsewhere(board, known):
            return None
        if (key := (pull.task_id, pull.url)) not in self._watches:
            repository, address = locating.repository_of(board, known), Address(*str(pull.repository).split("/"))
            environ, names = board.home.environ, repository.git("remote").split()
            # The address may have come in with an export, and gh would hand any host the person's token.
            hosted = (remotes.github_address(repository.path, name, environ) for name in names)
            if not any(one and one.host == address.host.lower() for one in hosted):
                raise WorkspaceError(f"{repository.path} has no remote on {address.host} that gh knows")
            forge = self._hubs.at(address)
            self._watches[key] = _Watch(forge, FeedbackReader(forge, int(pull.number or 0)))
        return self._watches[key]


@dataclass
class _Watch:
    forge: Forge
    reader: FeedbackReader


class _Overtaken(Exception):
    """A push or a person has changed the card while the forge was being asked. The next poll begins again."""


@dataclass
class _Look:
    """One look at one pull request."""

    board: Board
    store: Store
    watch: _Watch
    mask: Mask
    pull: Pull

    def take(self) -> str | None:
        """Returns what has happened, as the end of a sentence."""
        if self.pull.state == State.MERGED:
            return self._settle()
        seen = self.watch.forge.pull_request(self._number)
        if seen.state == PullState.MERGED:
            self._record_merge(seen)
            return " and ".join(filter(None, ["was merged", self._settle()]))
        if seen.state == PullState.CLOSED:
            return self._record_closing(seen) if self.pull.is_open else None
        if not self.pull.is_open:
            with self._changing():
                self.store.pulls.update(self.pull, state=State.FIXING if self.pull.round_from else State.OPEN)
            return "was reopened"
        if self.pull.state == State.ANSWERING:
            if holds.holder(self.store, self.pull.task_id):
                return None
            count = answer_reviewers(self.board, self.store, self.watch.forge, self.pull.task_id, self.mask)
            return "has its reviewers answered" if count else None
        if self._is_lagging(seen):
            return None
        self._note(seen, checks := self.watch.forge.checks(seen.head_commit))
        if not pulls.is_left_alone(self.store, self._task):
            return None
        if self.pull.state != State.FIXING:
            return self._pass_on_feedback(seen, checks)
        if self._results().tip(self.store.workspaces.of(self.pull.task_id)) == self.pull.round_from:
            about = described([one for one in self.store.pulls.feedback(self.pull.task_id) if not one.is_answered])
            return self._stall(f"it has {about}, and its agent changed nothing")
        return None

    @property
    def _number(self) -> int:
        return int(self.pull.number or 0)

    @property
    def _task(self) -> Task:
        return self.store.tasks.get(self.pull.task_id)

    @property
    def _age(self) -> int:
        return self.store.now() - (self.pull.checks_since or 0)

    def _results(self) -> Results:
        return Results.of(self.board, self.store, self.store.workspaces.of(self.pull.task_id))

    def _work(self) -> FinishedWork:
        return finished.finished_work(self.board, self.store, self._task)

    @contextmanager
    def _changing(self) -> Iterator[None]:
        with self.store.transaction():
            if self.store.pulls.find(self.pull.task_id) != self.pull:
                raise _Overtaken
            yield
            self.pull = self.store.pulls.find(self.pull.task_id) or self.pull

    @cached_property
    def _remote(self) -> Remote:
        base = str(self.store.workspaces.of(self.pull.task_id).base_branch)
        return Remote.of(self._results().repository, base, self.board.home, self.mask, projects=[self.pull.repository])

    def _fetch_base(self, seen: PullRequest) -> str:
        """Only the remote's own ref moves, so the person's branches and files stay as they are."""
        return replace(self._remote, base=seen.base).fetch_base()

    def _is_lagging(self, seen: PullRequest) -> bool:
        """For a moment after a push, the forge may still show the commit before it."""
        head = self.pull.head
        if not head or seen.head_commit == head or self._age >= _NOTICE_SECONDS:
            return False
        return self._results().git.is_ancestor(seen.head_commit, head)

    def _note(self, seen: PullRequest, checks: Sequence[Check]) -> None:
        pull, verdict = self.pull, verdict_of(checks)
        is_young = seen.head_commit != pull.head or (pull.checks == CheckState.PENDING and self._age < _NOTICE_SECONDS)
        # GitHub starts no workflow for a pull request that conflicts.
        if verdict is None and pull.checks and is_young and not seen.has_conflicts:
            verdict = str(CheckState.PENDING)
        if (seen.head_commit, verdict, seen.is_draft) != (pull.head, pull.checks, pull.is_draft):
            with self._changing():
                self.store.pulls.update(pull, head=seen.head_commit, checks=verdict, is_draft=seen.is_draft)

    def _pass_on_feedback(self, seen: PullRequest, checks: Sequence[Check]) -> str | None:
        store, watch, forge = self.store, self.watch, self.watch.forge
        if seen.has_conflicts is None:
            # The first request after a push is what makes GitHub work it out.
            if (again := forge.pull_request(self._number)) != replace(seen, has_conflicts=again.has_conflicts):
                return None
            seen = again
        # Whatever is still to come would need a second run.
        if self.pull.checks == CheckState.PENDING and self._age < _CHECK_SECONDS:
            return None
        if seen.has_conflicts is None and self._age < _NOTICE_SECONDS:
            return None
        given = store.pulls.feedback(self.pull.task_id)
        answered = {(one.kind, one.item) for one in given if one.is_answered}
        found = watch.reader.read(seen, checks, answered)
        if self.pull.state == State.STALLED and not found.items:
            with self._changing():
                pulls.end_round(store, self.pull)
            return "has no feedback left"
        known = {(one.kind, one.item) for one in given}
        if known.issuperset(found.items) or halt(self.board.home) or self._awaits_base(found):
            return None
        if not self._is_all_pushed(seen):
            return None
        # Asked last, because it is the one request that is never free.
        found = watch.reader.read(seen, checks, answered, fresh=True)
        return None if known.issuperset(found.items) else self._begin_round(found)

    def _awaits_base(self, found: Findings) -> bool:
        """Whether the base is still running a check that has failed here, and may turn out to fail it too."""
        if not found.failed or self._age >= _CHECK_SECONDS:
            return False
        pending = names_in(self.watch.forge.checks(found.pull.base), CheckState.PENDING)
        return any(one.name in pending for one in found.failed)

    def _is_all_pushed(self, seen: PullRequest) -> bool:
        """Otherwise the feedback is about work that has changed since. Nor is there any point once it has landed."""
        try:
            work = self._work()
        except Conflict:
            return False
        if work.landing:
            return False
        if self.store.landings.get(work.task.id, work.commit).pushed:
            return True
        # An earlier release kept no record of a push, and nor does a person who pushes with git.
        self._fetch_head(seen)
        if is_pushed := work.repository.git.is_ancestor(work.commit, seen.head_commit):
            result.record(work, pushed=work.commit)
        return is_pushed

    def _fetch_head(self, seen: PullRequest) -> None:
        if not self._results().git.commit_of(seen.head_commit):
            # Its branch may be deleted by now, but GitHub keeps this ref.
            self._remote.transport.fetch(self._remote.base_on, f"refs/pull/{self._number}/head", _LAST_HEAD)

    def _begin_round(self, found: Findings) -> str:
        board, store, task, about = self.board, self.store, self._task, found.summary
        if not self.pull.rounds_left:
            return self._stall(f"it has {about} after {self.pull.rounds} rounds of fixes", found)
        if not reviews.may_run_again(store, task):
            return self._stall(f"it has {about}, and only a person can have this card run again", found)
        base = self._fetch_base(found.pull) if found.has_conflict or self._was_red_from_the_start(found) else None
        if base and (own := self._work().base).tip != base:
            theirs = f"{found.pull.base} on {self._remote.base_name}"
            return self._stall(f"it has {about}, and your {own.name} is not in step with {theirs}", found)
        texts = list(found.outsiders_texts(self.watch.forge, self.mask))
        try:
            take_in_commits(board, store, task)
        except RemoteUnreachable:
            raise
        except (Conflict, WorkspaceError) as error:
            return self._stall(f"it has {about}, and {error.problem.sentence}", found)
        words, work = found.request(self.mask, brings_base=bool(base)), self._work()
        # `pr` and `merge` hold this lock, so neither is half-way through this work.
        with work.repository.lock("landing"), self._changing():
            if self._task != task or not pulls.is_left_alone(store, task):
                raise _Overtaken
            if base:
                store.workspaces.update(task.id, base_to_merge=base)
            facts: dict[str, Any] = {"tip": work.commit, "about": about, "heard_outsider": found.has_strangers}
            pulls.begin_round(
                store, self.pull, found.items, words, texts, partial(landing.profile_can_edit, board, task), **facts
            )
        return f"has {about}, so it has gone back to its agent"

    def _was_red_from_the_start(self, found: Findings) -> bool:
        """Whether a check failed on the commit that the work began from. The base has been mended since."""
        # The forge need not have that commit.
        with suppress(Refused):
            if found.failed and (start := self.store.workspaces.of(self.pull.task_id).base_commit):
                red = names_in(self.watch.forge.checks(start), CheckState.FAILED)
                return any(one.name in red for one in found.failed)
        return False

    def _stall(self, reason: str, found: Findings | None = None) -> str:
        with self._changing():
            pulls.stall(self.store, self.pull, reason, found.items if found else None)
        return f"needs you: {reason}"

    def _record_closing(self, seen: PullRequest) -> str:
        """A maintainer may have taken the commits by hand, and closed it afterwards."""
        store, known = self.store, self.store.workspaces.of(self.pull.task_id)
        # Deleting the base closes a pull request too.
        with suppress(WorkspaceError):
            self._fetch_base(seen)
        results = self._results()
        arrived = results.landing_of(known, tip) if (tip := results.tip(known)) and self._task.finished else None
        with self._changing():
            pulls.record_end(store, self.pull, State.MERGED if arrived else State.CLOSED)
            if arrived:
                store.landings.put(replace(arrived, base_branch=known.base_branch))
            else:
                store.events.add(known.task_id, pulls.CLOSED_EVENT)
        if arrived:
            return " and ".join(filter(None, ["was closed with its work merged by hand", self._settle()]))
        return "was closed without being merged"

    def _record_merge(self, seen: PullRequest) -> None:
        """The versions of the work that its head held have landed, whatever reviewers or a squash made of them."""
        store, task_id = self.store, self.pull.task_id
        self._fetch_base(seen)
        self._fetch_head(seen)
        known, results = store.workspaces.of(task_id), self._results()
        git, head = results.git, results.at(seen.head_commit)
        tips = [results.tip(known), known.head_commit, self.pull.round_from]
        records = [store.landings.get(task_id, tip) for tip in filter(None, tips)] + store.landings.of(task_id)
        # A reviewer may have rebased the branch, so that only its changes show that it holds the work.
        landed = {one.tip: one for one in records if git.commit_of(one.tip) and head.landing_of(task_id, one.tip)}
        if not (seen.merge_commit and git.commit_of(seen.merge_commit)):
            raise WorkspaceError(f"{self._remote.base_name} does not show its merge yet")
        facts: dict[str, Any] = {
            "state": LandingState.MERGED,
            "base_branch": known.base_branch,
            "landed_at": seen.merge_commit,
        }
        with self._changing():
            for one in landed.values():
                store.landings.put(replace(one, how=FOUND, fault=None, **facts))
            pulls.record_end(store, self.pull, State.MERGED)
            about = {"into": seen.base, "commit": seen.merge_commit, "pull_request": self._number}
            store.events.add(task_id, "merged", about | {"tip": next(iter(landed), None)})

    def _settle(self) -> str | None:
        """Frees the folders once any last run has ended. Changes that missed the merge keep theirs."""
        if not pulls.is_left_alone(self.store, self._task):
            return None
        freed = []
        # It refuses work that is not whole, which keeps its folders too.
        with (
            suppress(Conflict),
            landing.holding_finished(self.board, pulls.TRIAGO, self._task.id, "free", lambda _: None, None) as held,
        ):
            store, work = held
            if work.landing:
                landing.free_merged(self.board, store, work, merged := landing.Merged(work.task.id, work.base.name))
                freed = merged.freed_folders
        with self._changing():
            self.store.pulls.update(self.pull, is_settled=True)
        return "has its folders freed" if freed else None
