"""Landing several results in order: when a person asks, and by automation as the project's `--land` says."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, astuple, dataclass, field, replace
from functools import partial
from typing import Any

from orchestrator.board.automation import halt
from orchestrator.board.board import Board
from orchestrator.board.dependencies import earlier_first, reachable
from orchestrator.dispatch.lander import Turn
from orchestrator.domain.landing import Land
from orchestrator.domain.merge_queue import AWAITS_REVIEW, MOST_ROUNDS, UNMERGEABLE, Entry, Obstacle
from orchestrator.domain.problem import (
    Conflict,
    Problem,
    Remedy,
    StoreError,
    TriagoError,
    UnknownTask,
    UsageError,
    WorkspaceError,
    problem_of,
    titled,
)
from orchestrator.domain.records import frozen
from orchestrator.domain.task import Actor, Status
from orchestrator.forges.protocols import ForgeError, Refused, Unavailable
from orchestrator.landing import finished
from orchestrator.landing.finished import FinishedWork
from orchestrator.landing.rules import Candidate, first_obstacle
from orchestrator.locks import locked
from orchestrator.operations import landing
from orchestrator.operations.landing import Merged, NotMerged, Progress
from orchestrator.operations.permissions import require_no_agent
from orchestrator.runs.checking import fails_on
from orchestrator.runs.proving import prove
from orchestrator.store.events import SetAside
from orchestrator.store.store import Store
from orchestrator.workspaces import locating
from orchestrator.workspaces.merged import Results

# It acts on the person's standing order, and so may merge and push.
_AUTOMATION = Actor("triago")
_PASSING = ("remote_unreachable", "waits_for_prerequisite")
_FIRST_DELAY_SECONDS, _LONGEST_DELAY_SECONDS = 5, 900


@frozen
class Outcome:
    """What became of one of the results that a person asked to merge."""

    task_id: str
    # "merged", "already_merged", "handed_over", "set_aside", or "not_tried" after an interruption.
    outcome: str
    merged: Merged | None = None
    problem: Problem | None = None

    @property
    def ok(self) -> bool:
        return self.merged is not None

    def json(self) -> dict[str, Any]:
        why = {"reason": str(self.problem), "code": self.problem.code} if self.problem else {}
        facts = asdict(self.merged) if self.merged else {}
        return {"task_id": self.task_id, "ok": self.ok, "outcome": self.outcome} | why | facts


def merge_each(
    board: Board,
    actor: Actor,
    ids: Sequence[str] | None,
    *,
    squash: bool = False,
    resolve: bool = False,
    skip_check: bool = False,
    commits: Mapping[str, str] | None = None,
    confirm: Callable[[], None] = lambda: None,
    progress: Progress = lambda _: None,
) -> Iterator[Outcome]:
    """Merges these results, or with None all that are unmerged, each after those that it waits for.

    One that is refused stops only those that are built on it. After Ctrl-C the rest are given as not tried.
    A result that loses one of the base's tests is merged only if it is named.
    `commits` has the tip that the person was shown of each result. All then means those, and none that came since.
    """
    require_no_agent(actor, "merge a task")
    if commits is not None and ids is not None and set(commits) != set(ids):
        raise UsageError("Give one commit for each id, or none.")
    for commit in (commits or {}).values():
        landing.check_commit(commit)
    with board.read() as store:
        chosen = ids if commits is None else list(ids or commits)
        order = earlier_first(store, finished.mergeable(board, store) if chosen is None else chosen)
    set_aside, is_interrupted = set[str](), False

    tips: dict[str, str] = {}
    # Those that were set aside for a fault of the work, and not of the base or the person's checkout.
    on_record = set[str]()

    def record(task_id: str, reason: str, **cause: str) -> None:
        """The merges that follow move the base, and then nothing else would show that this one was refused."""
        if ids is None or len(order) > 1:
            on_record.add(task_id)
            with board.write() as store:
                store.events.add_once(task_id, "set_aside", asdict(SetAside(tips[task_id], reason, **cause)))

    def accept(work: FinishedWork) -> None:
        task, tips[work.task.id] = work.task, work.commit
        # Its merge would bring that work too.
        if set_aside and not work.landing and (below := [one for one in work.carried if one in set_aside]):
            if below[0] in on_record:
                record(task.id, f"it is built on {below[0]}, which was set aside too.", built_on=below[0])
            other = titled(work.results.store.tasks.get(below[0]))
            raise Conflict(task, " is not merged: it is built on ", other, ", which is set aside.", code="stacked")
        if ids is None and (proof := work.proof) and proof.loses_a_base_test:
            record(task.id, why := "it has removed, skipped or broken one of the base's tests.")
            anyway = Remedy("merge", (task.id,), purpose="To merge it anyway")
            raise Conflict(task, f" is not merged: {why}\n{proof.line}", anyway, code="loses_a_test")

    merge = partial(landing.merge, board, actor, squash=squash, resolve=resolve, skip_check=skip_check, accept=accept)
    for number, task_id in enumerate(order, 1):

        def tell(step: str, place: str = f"{task_id}, {number} of {len(order)}") -> None:
            progress(f"{place}: {step}")

        outcome = Outcome(task_id, "not_tried", problem=Problem("interrupted", "The command was interrupted."))
        try:
            if not is_interrupted:
                merged = merge(task_id, commit=commits[task_id] if commits else None, confirm=confirm, progress=tell)
                kind = "handed_over" if merged.handed_over else "merged" if merged.commit else "already_merged"
                outcome, is_interrupted = Outcome(task_id, kind, merged), merged.is_interrupted
        except (Conflict, UnknownTask) as error:
            outcome = Outcome(task_id, "set_aside", problem=error.problem)
            if isinstance(error, NotMerged) and not error.is_on_base_too:
                record(task_id, error.fault.splitlines()[0], command=error.command or "")
        except KeyboardInterrupt:
            is_interrupted = True
        if outcome.outcome in ("set_aside", "handed_over"):
            set_aside.add(task_id)
        yield outcome


def land_queue(board: Board, dry_run: bool) -> Iterator[Turn]:
    """One pass of automation over the board's merge queue. One process of a host makes a pass at a time."""
    if dry_run:
        with board.read() as store:
            for task_id in _queued(store):
                if (one := _candidate(board, store, task_id)) and not (first_obstacle(one) or one.work.landing):
                    verb = "merge" if one.project.land == Land.MERGE else "push"
                    yield Turn(board.slug, task_id, "would_land", f"would {verb} it")
        return
    with locked(board.home.board_folder(board.slug) / "merge-queue.lock", wait=0) as is_ours, board.write() as store:
        for task_id in _queued(store) if is_ours else ():
            if entry := store.merge_queue.find(task_id):
                yield from _Try(board, store, entry).turns()


def _queued(store: Store) -> list[str]:
    return earlier_first(store, [entry.task_id for entry in store.merge_queue.entries()])


def _candidate(board: Board, store: Store, task_id: str) -> Candidate | None:
    """As things are now. A Candidate remembers what it has read."""
    task, known = store.tasks.find(task_id), store.workspaces.of(task_id)
    return Candidate.of(Results.of(board, store, known), task) if task and known.repository else None


class _Stopped(Exception):
    """An obstacle has arisen while the check ran."""


@dataclass
class _Try:
    """Automation's try at one entry of the queue."""

    board: Board
    store: Store
    entry: Entry
    # What reading the tracker has brought, for the daemon's log.
    news: list[str] = field(default_factory=list)

    def turns(self) -> Iterator[Turn]:
        candidate = self._now()
        if candidate is None or locating.is_elsewhere(self.board, candidate.workspace):
            return
        try:
            yield from self._land_or_record(candidate)
        except (Conflict, WorkspaceError, OSError) as error:
            # Even the cause could not be read, as with a damaged folder. That must not stop the entries after it.
            yield self._delay(problem_of(error))
        yield from (self._turn("synced", line) for line in self.news)

    def _land_or_record(self, candidate: Candidate) -> Iterator[Turn]:
        try:
            yield from self._land(candidate)
        except _Stopped:
            return
        except StoreError:
            raise
        except NotMerged as error:
            yield self._unmergeable(candidate, error)
        except (TriagoError, OSError) as error:
            yield from self._refused(candidate, error)

    def _now(self) -> Candidate | None:
        return _candidate(self.board, self.store, self.entry.task_id)

    def _land(self, candidate: Candidate) -> Iterator[Turn]:
        obstacle, task = first_obstacle(candidate), candidate.task
        if obstacle and obstacle.problem.code == "tests_unproved" and self.entry.told != obstacle.problem.code:
            # Its proof may have been interrupted, or a person may have added a commit.
            prove(self.board, self.store, self.board.home, task)
            obstacle = first_obstacle(candidate := self._now() or candidate)
        if obstacle and obstacle.problem.code == AWAITS_REVIEW and (fault := _fault_to_mend_first(candidate)):
            resolve = finished.how_to_resolve(task.id)
            yield self._send_back(candidate, fault, Problem(UNMERGEABLE, fault.splitlines()[0], (resolve,)))
        elif obstacle:
            yield from self._leave(candidate, obstacle)
        elif candidate.project.land == Land.MERGE:
            yield from self._merge(candidate)
        elif candidate.work.landing:
            self._remove()
        else:
            yield self._push(candidate)

    def _confirm(self, candidate: Candidate) -> None:
        from orchestrator.operations.following import catch_up

        catch_up(self.board, self.store, candidate.project, candidate.task.id, self.news.append)
        now = self._now()
        if not now or now.project != candidate.project or first_obstacle(now):
            raise _Stopped

    def _merge(self, candidate: Candidate) -> Iterator[Turn]:
        def confirm() -> None:
            self._confirm(candidate)
            # The base is about to move, so the tries that found no conflict with it no longer count.
            with self.store.transaction():
                self.store.merge_queue.forget_tries(AWAITS_REVIEW)

        merged = landing.merge(
            self.board, _AUTOMATION, candidate.task.id, commit=candidate.work.commit, confirm=confirm
        )
        if merged.commit:
            yield self._turn("merged", f"merged into {merged.base} at {merged.commit[:12]}")

    def _push(self, candidate: Candidate) -> Turn:
        from orchestrator.operations import publishing

        confirm = partial(self._confirm, candidate)
        try:
            pull = publishing.open_pull_request(
                self.board, _AUTOMATION, candidate.task.id, commit=candidate.work.commit, unasked=True, confirm=confirm
            )
        except publishing.NotPushed as error:
            fault = Problem(error.problem.code, error.fault.splitlines()[0])
            return self._send_back(candidate, error.fault, fault, publishing.hand_over)
        self._remove()
        return self._turn("pushed", f"{'opened' if pull.is_new else 'updated'} {pull.url}" if pull.url else "pushed")

    def _leave(self, candidate: Candidate, obstacle: Obstacle) -> Iterator[Turn]:
        """A person is told once of each obstacle that is theirs to end."""
        if obstacle.problem.code in ("pushed", "pull_request_merged", "given_up"):
            self._remove()
        elif obstacle.needs_person and obstacle.problem.code != self.entry.told:
            if _has_landed(candidate):
                self._remove()
            else:
                yield self._tell(obstacle.problem)
        elif not (self.entry.told or halt(self.board.home)):
            # The tasks that build on it have waited for this try.
            with self.store.transaction():
                self.store.merge_queue.update(self.entry, told=obstacle.problem.code)

    def _unmergeable(self, candidate: Candidate, error: NotMerged) -> Turn:
        task, project, base = candidate.task, candidate.project, candidate.work.base
        fault = Problem(UNMERGEABLE, error.fault.splitlines()[0], error.problem.remedies)
        if error.is_on_base_too:
            return self._refuse(candidate, fault)
        # The set-up fetches dependencies, so its failure on the base alone is most often an outage.
        if error.command == project.setup and fails_on(self.board, self.store, self.board.home, task, base.tip):
            return self._delay(Problem.of("", f"the project's set-up fails on {base.name} too"))
        return self._send_back(candidate, error.fault, fault)

    def _send_back(
        self,
        candidate: Candidate,
        cause: str,
        fault: Problem,
        hand_over: Callable[[Store, FinishedWork, str, Actor], None] = landing.hand_over,
    ) -> Turn:
        if self.entry.rounds >= MOST_ROUNDS:
            tried = f" Its agent has had {MOST_ROUNDS} tries."
            return self._refuse(candidate, Problem.of(fault.code, fault.ended(), tried))
        store, work = self.store, candidate.work
        try:
            # A person may have held it, or paused automation, while the check ran.
            if (now := self._now()) is None or first_obstacle(now, to_send_back=True):
                return self._turn("left", fault.sentence)
            with store.transaction():
                store.merge_queue.update(self.entry, rounds=self.entry.rounds + 1)
                # As an agent, since only a person may have a risky step run again.
                hand_over(store, work, cause, replace(_AUTOMATION, is_orchestrator=True))
        except Conflict as error:
            return self._refuse(candidate, Problem.of(fault.code, fault.sentence, " ", error, *fault.remedies))
        return self._turn("sent_back", f"sent back to its agent: {fault.sentence}")

    def _refused(self, candidate: Candidate, error: TriagoError | OSError) -> Iterator[Turn]:
        problem = problem_of(error)
        if isinstance(error, Unavailable):
            yield self._delay(problem, error.retry_at)
        elif _may_pass(error):
            yield self._delay(problem)
        elif finished.how_to_resolve(candidate.task.id) in problem.remedies:
            yield self._send_back(candidate, problem.sentence, replace(problem, code=UNMERGEABLE))
        elif (now := self._now()) and now.basis(problem.code) == candidate.basis(problem.code):
            yield self._refuse(candidate, problem)
        else:
            # The base or the work has moved meanwhile, which may be the whole cause.
            yield self._delay(problem)

    def _refuse(self, candidate: Candidate, problem: Problem) -> Turn:
        basis = candidate.basis(problem.code)
        with self.store.transaction():
            self.store.merge_queue.update(self.entry, refusal=_stored(problem), basis=basis, retry_at=None, delays=0)
            return self._tell(problem)

    def _delay(self, problem: Problem, until: float = 0) -> Turn:
        seconds = min(_FIRST_DELAY_SECONDS * 2 ** min(self.entry.delays, 10), _LONGEST_DELAY_SECONDS)
        retry_at = int(until or self.store.now() + seconds)
        with self.store.transaction():
            facts = {"refusal": _stored(problem), "retry_at": retry_at, "delays": self.entry.delays + 1}
            self.store.merge_queue.update(self.entry, **facts)
        return self._turn("delayed", f"delayed: {problem.sentence}")

    def _tell(self, problem: Problem) -> Turn:
        if problem.code != self.entry.told:
            with self.store.transaction():
                self.store.merge_queue.update(self.entry, told=problem.code)
                facts = {"code": problem.code, "reason": problem.sentence}
                self.store.events.add(self.entry.task_id, "landing_held", facts)
        return self._turn("left", f"left to you: {problem}")

    def _remove(self) -> None:
        with self.store.transaction():
            self.store.merge_queue.remove(self.entry)

    def _turn(self, outcome: str, detail: str) -> Turn:
        return Turn(self.board.slug, self.entry.task_id, outcome, detail)


def _fault_to_mend_first(candidate: Candidate) -> str | None:
    """A conflict with the base, which the tasks that wait for this work would otherwise each be paid to resolve."""
    later = reachable(candidate.store.links.dependants, candidate.task)
    if candidate.project.land != Land.MERGE or any(one.status == Status.RUNNING for one in later):
        return None
    return None if first_obstacle(candidate, to_send_back=True) or candidate.work.landing else candidate.work.fault


def _has_landed(candidate: Candidate) -> bool:
    with suppress(Conflict, WorkspaceError):
        return bool(candidate.work.landing)
    return False


def _may_pass(error: TriagoError | OSError) -> bool:
    """Whether it may end with no change that Triago can see, as a full disk or a missing login does."""
    is_forges = isinstance(error, ForgeError) and not isinstance(error, Refused)
    return is_forges or isinstance(error, OSError) or problem_of(error).code in _PASSING


def _stored(problem: Problem) -> str:
    return json.dumps(astuple(problem))
