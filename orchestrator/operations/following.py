"""Following a tracker: reading its issues, assessing the new ones, and sending a person's decisions back."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from orchestrator import config
from orchestrator.backlog import posting
from orchestrator.backlog.assessment import is_in_a_plan
from orchestrator.backlog.following import MOST_PAID_TURNS, Follower
from orchestrator.backlog.item import counted
from orchestrator.backlog.posting import Post as Post
from orchestrator.backlog.sources import Applied, tell
from orchestrator.board import automation, polls
from orchestrator.board.board import Board, all_boards
from orchestrator.board.card import valid_lease
from orchestrator.board.waits import awaits_new_assessment
from orchestrator.dispatch.polling import AUTOMATION, Hubs, Poll, Visit, run_now
from orchestrator.domain.landing import Project
from orchestrator.domain.problem import Conflict, Problem, Remedy, TriagoError
from orchestrator.domain.pull import Pull
from orchestrator.domain.task import Actor, Status
from orchestrator.forges.protocols import Address, ForgeError, PullState, Refused, Tracker
from orchestrator.operations.permissions import require_no_agent
from orchestrator.operations.runs import finish_stopping
from orchestrator.planning import attempts, daily_limits
from orchestrator.store.store import Store
from orchestrator.workspaces.outgoing import gate_for

# One request's worth. Planning's needs are weighed again before the next.
_ASSESSED_AT_ONCE = 8
# The share of each daily limit that is kept for planning.
_PLANNINGS_SHARE = 0.5


def tracker_of(hubs: Hubs, tracked: str) -> Tracker:
    return hubs.at(Address(*tracked.split("/")))


def _read_issues(visit: Visit) -> None:
    board, project = visit.board, visit.project
    changed: list[dict[str, Any]] = visit.facts.setdefault("changed", [])

    def is_merged(pull: Pull) -> bool:
        if not (pull.repository and pull.number):
            return False
        return visit.hubs.at(Address(*pull.repository.split("/"))).pull_request(pull.number).state == PullState.MERGED

    def on_change(number: int, applied: Applied) -> None:
        changed.append({"id": applied.task_id, "issue": number, "changes": applied.changes})
        if applied.changes:
            visit.tell(f"#{number} ({applied.task_id}) {'; '.join(applied.changes)}.")
        if applied.stop_reason:
            finish_stopping(board, store, applied.task_id, applied.stop_reason)

    with board.write() as store:
        tracker = tracker_of(visit.hubs, project.tracked)
        follower = Follower(board, store, project, tracker, is_merged, on_change, visit.progress)
        try:
            follower.run(sweep=visit.is_thorough)
        finally:
            visit.facts["added"] = sorted(follower.added)
            if follower.added:
                visit.tell(f"Added {counted(len(follower.added), 'card')} from {project.tracked}.")


def _assess_issues(visit: Visit) -> None:
    from orchestrator.operations.assessing import AssessRequest, assess

    board = visit.board
    while _planning_leaves_room(board):
        with board.write() as store:
            if not (turns := _charge(store)):
                return
            try:
                result = assess(board, visit.actor, AssessRequest(list(turns)))
            except TriagoError:
                # It is raised before any request, as when no model has been chosen.
                _refund(store, turns)
                raise
            # An attempt that no model answered was free.
            if not any(call.outcome == "ok" or call.output_tokens for call in result.calls):
                _refund(store, turns)
            with store.transaction():
                # A card that the reporter has answered meanwhile goes on waiting.
                for card in (one for one in result.cards if not (one.error or one.is_outdated)):
                    store.sources.update(card.task.id, awaits_assessment=False)
        if error := next((card.error for card in result.cards if card.error), None):
            raise TriagoError(error)
        visit.tell(f"Assessed {', '.join(turns)}.")
        if any(card.is_outdated for card in result.cards) or result.refused:
            return


def _charge(store: Store) -> dict[str, int]:
    """The next cards to assess, with the turns that each has had. This one is counted first, in case of a kill."""
    turns: dict[str, int] = {}
    with store.transaction():
        waiting = store.sources.awaiting_assessment()
        for source in sorted(waiting, key=lambda one: not _delays_planning(store, one.task_id)):
            if len(turns) == _ASSESSED_AT_ONCE:
                break
            task = store.tasks.get(source.task_id)
            # A card that is being planned is looked at again when that has ended.
            if valid_lease(store, task.id):
                continue
            is_wanted = task.status == Status.TRIAGE and not (
                store.plans.proposal(task.id) or is_in_a_plan(store, task)
            )
            if is_wanted and source.paid_turns < MOST_PAID_TURNS:
                turns[task.id] = source.paid_turns
            elif is_wanted and source.paid_turns == MOST_PAID_TURNS:
                tell(store, task.id, f"It was assessed {MOST_PAID_TURNS} times, and is now assessed only if you ask.")
            store.sources.update(task.id, awaits_assessment=task.id in turns, paid_turns=source.paid_turns + is_wanted)
    return turns


def _refund(store: Store, turns: dict[str, int]) -> None:
    with store.transaction():
        for task_id, before in turns.items():
            store.sources.update(task_id, paid_turns=before)


def _delays_planning(store: Store, task_id: str) -> bool:
    return awaits_new_assessment(store, task_id) and not store.holds.has(task_id)


def _planning_leaves_room(board: Board) -> bool:
    home = board.home
    settings = config.load(home).kanban
    today = daily_limits.today(home, settings, time.time())
    if automation.current_pause(home) or automation.read(home).outage or today.problem:
        return False
    with board.read() as store:
        if any(_delays_planning(store, one.task_id) for one in store.sources.awaiting_assessment()):
            return True
    if today.calls_left <= settings.daily_auto_calls * _PLANNINGS_SHARE:
        return False
    if (today.spent_usd or 0) >= settings.daily_spend_usd * (1 - _PLANNINGS_SHARE):
        return False
    for other in filter(Board.exists, all_boards(home)) if settings.auto_decompose else ():
        with other.read() as store:
            if next(attempts.due(other, store), None):
                return False
    return True


def _has_cards_to_assess(board: Board) -> bool:
    with board.read() as store:
        return bool(store.sources.awaiting_assessment())


def _has_tracker(project: Project) -> bool:
    return bool(project.tracker)


READING = Poll("reading issues", _has_tracker, _read_issues, obeys_pause=False)
ASSESSING = Poll("assessing issues", _has_tracker, _assess_issues, is_daemons=True, has_work=_has_cards_to_assess)


def catch_up(board: Board, store: Store, project: Project, task_id: str, on_news: Callable[[str], None]) -> None:
    """Reads the tracker now, if the card follows one of its issues. It raises if the tracker cannot be read."""
    if not (project.tracker and (number := store.sources.issue_number(task_id, project.tracked))):
        return
    hubs = Hubs(board)
    is_gone = tracker_of(hubs, project.tracked).issue(number) is None
    run_now(READING, Visit(board, project, AUTOMATION, hubs, on_news, is_thorough=is_gone))


@dataclass
class Posted:
    sent: list[Post] = field(default_factory=list)
    # Why each of the others was not, by its id.
    refused: dict[str, Problem] = field(default_factory=dict)

    def json(self) -> dict[str, Any]:
        refused = {post_id: str(problem) for post_id, problem in self.refused.items()}
        return {"ok": not refused, "sent": [post.json() for post in self.sent], "refused": refused}


def posts(board: Board, actor: Actor) -> list[Post]:
    """What would go upstream, word for word. It asks the tracker nothing."""
    require_no_agent(actor, "post to the tracker")
    with board.read() as store:
        return _pending(board, store)


def post(board: Board, actor: Actor, ids: Sequence[str], progress: Callable[[str], None] = lambda _: None) -> Posted:
    """Sends the posts that have these ids, which `posts` gave. One that has changed since then has another id."""
    require_no_agent(actor, "post to the tracker")
    with board.read() as store:
        tracker, done = tracker_of(Hubs(board), _tracked(board, store)), Posted()
    with polls.turn_at(board, "posting", 60) as is_ours, board.write() as store:
        if not is_ours:
            raise Conflict("Another process is posting to the tracker. Try again when it has ended.")
        waiting = {one.id: one for one in _pending(board, store)}
        halt: Problem | None = None
        for number, post_id in enumerate(wanted := dict.fromkeys(ids), 1):
            progress(f"posting {number} of {len(wanted)}")
            try:
                if halt:
                    raise Conflict(halt)
                done.sent.append(_send(store, tracker, waiting, post_id))
            except (Conflict, Refused) as error:
                done.refused[post_id] = error.problem
            except ForgeError as error:
                halt = done.refused[post_id] = error.problem
    return done


def _send(store: Store, tracker: Tracker, waiting: dict[str, Post], post_id: str) -> Post:
    if not (one := waiting.get(post_id)):
        again = Remedy("sync", rest="--post", purpose="To see what waits")
        raise Conflict(f"{post_id} has been sent, or has changed since it was shown.", again)
    if not ((issue := tracker.issue(one.number)) and (issue.is_open or one.label)):
        raise Conflict(f"Issue #{one.number} is no longer open.")
    posting.send(store, tracker, one)
    return one


def _pending(board: Board, store: Store) -> list[Post]:
    return posting.pending(store, _tracked(board, store), gate_for(board, store).mask)


def _tracked(board: Board, store: Store) -> str:
    if not ((project := store.project.get()) and project.tracker):
        follow = Remedy("project", rest="--tracker github", purpose="In its repository, run")
        raise Conflict(f"The board {board.slug} follows no tracker.", follow)
    return project.tracked
