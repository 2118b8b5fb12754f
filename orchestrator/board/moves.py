"""A person's move of a card to another status. It is decided once, as a route that is then either shown or followed."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from orchestrator.board import editing, reviews
from orchestrator.board.completion import has_new_subtasks
from orchestrator.board.dependencies import lacks_assignee, prerequisites_first
from orchestrator.board.editing import archived_with, reopen, reset_status
from orchestrator.board.holds import HoldCause, hold, is_held_for_good
from orchestrator.board.runs import CLAIM_SECONDS, claim
from orchestrator.domain.problem import Piece, Problem, Remedy, titled
from orchestrator.domain.records import frozen
from orchestrator.domain.task import TRANSITIONS, Move, Status, Task, next_steps
from orchestrator.store.store import Store

TARGETS = [status for status in Status if status not in (Status.SCHEDULED, Status.REVIEW)]
# These commit work, run a check or stop workers, so they cannot be part of a transaction. An operation makes them.
ENDINGS: dict[str, Move] = {Status.DONE: Move.COMPLETE, Status.BLOCKED: Move.BLOCK, Status.ARCHIVED: Move.ARCHIVE}
# Every other route leads through the queue, which is `todo` for a card that must wait, and otherwise `ready`.
_TO_THE_QUEUE: dict[str, Move] = {
    source: move for move in (Move.REOPEN, Move.UNBLOCK, Move.REQUEUE) for source in TRANSITIONS[move][0]
}
_MOST_NAMED = 5


@frozen
class Route:
    steps: tuple[Move, ...]
    # Where the card ends up, which may be short of where it was sent.
    arrival: str
    # Why it stops short.
    detour: str = ""
    # Whether it is a failed review, whose findings go back to their authors when it is unblocked.
    sends_back: bool = False
    # Whether the card has to be held, to stay there.
    holds: bool = False


def decide(store: Store, task: Task, target: str, finished: Mapping[str, bool] | None = None) -> Route | Problem:
    """The card's route, or why it has none. `finished` says what earlier moves will have made of other cards."""
    waits_for = [one for one in store.links.prerequisites(task.id) if not (finished or {}).get(one.id, one.finished)]
    if task.status == target:
        return Route((), target, holds=_must_be_held(store, task, target) and not waits_for)
    if target not in TARGETS:
        return Problem("hermes_status", f"Only Hermes puts a card in {target.title()}.")
    if task.status not in set(Status) and target != Status.ARCHIVED:
        return Problem(
            "other_status", f"Another program gave it the status '{task.status}', so it can only be archived."
        )
    if target in ENDINGS:
        return _to_an_end(store, task, target, waits_for)
    steps = [_TO_THE_QUEUE[task.status]] if task.status in _TO_THE_QUEUE else []
    if target == Status.TRIAGE:
        is_direct = task.status in TRANSITIONS[Move.RETHINK][0]
        return Route((Move.RETHINK,) if is_direct else (*steps, Move.RETHINK), target)
    wait = _prerequisites(waits_for) or _no_assignee(store, task)
    # A card that is in the queue already would get no further, so it is refused and not diverted.
    if wait and (target == Status.RUNNING or (target == Status.READY and task.status in (Status.TODO, Status.RUNNING))):
        return wait
    if target != Status.RUNNING and task.status == Status.BLOCKED and reviews.goes_back_to(store, task):
        detour = "Nothing has changed since its review failed, so that work goes back to its authors first."
        return Route(tuple(steps), Status.TODO, detour, sends_back=True)
    if target == Status.TODO:
        is_ready = task.status == Status.READY or not wait
        holds = not wait and _must_be_held(store, task, target)
        return Route((*steps, Move.DEMOTE) if is_ready else tuple(steps), target, holds=holds)
    if wait:
        return Route(tuple(steps), Status.TODO, f"{wait.plain.removesuffix('.')}, so it goes to Todo for now.")
    steps += [Move.PROMOTE] if task.status == Status.TODO else []
    return Route((*steps, Move.CLAIM) if target == Status.RUNNING else tuple(steps), target)


def decide_together(store: Store, ids: Iterable[str], target: str) -> Iterator[tuple[Task, Route | Problem]]:
    """The decision for each card in another status. Moving a prerequisite changes what its dependants can do."""
    finished: dict[str, bool] = {}
    for task in filter(None, map(store.tasks.find, prerequisites_first(store, ids))):
        if task.status != target:
            yield task, (route := decide(store, task, target, finished))
            if isinstance(route, Route) and target != Status.ARCHIVED:
                finished[task.id] = route.arrival == Status.DONE


def effects(store: Store, task: Task, route: Route) -> list[str]:
    """What a person should know before they take the route, a sentence each."""
    steps, proposal = route.steps, store.plans.proposal(task.id)
    is_queued_as_it_is = Move.REOPEN in steps and Move.RETHINK not in steps
    stranded = _left_waiting(store, task) if Move.ARCHIVE in steps else []
    said = {
        route.detour: route.detour,
        "It waits for nothing, so it is held there until you move or release it.": route.holds,
        "Its run is stopped.": task.status == Status.RUNNING,
        f"No agent is started. After {CLAIM_SECONDS // 60} minutes it returns to the queue.": Move.CLAIM in steps,
        "It waits until you unblock it.": Move.BLOCK in steps,
        "Its unfinished subtasks are archived too.": Move.ARCHIVE in steps and store.parts.open_subtasks(task.id),
        Problem.of(
            "", "These wait for it, and cannot start until you unlink them: ", *_named(stranded)
        ).plain: stranded,
        "Tasks that wait for it may start.": (
            Move.COMPLETE in steps and route.arrival == Status.DONE and store.links.dependants(task.id)
        ),
        "It is finished. In Triage, it may be planned and done again.": Move.RETHINK in steps and task.finished,
        "It is finished. An agent may do it again, at the cost of another run.": is_queued_as_it_is and task.finished,
        "The subtasks that were archived with it return, and may start.": (
            is_queued_as_it_is and archived_with(store, task)
        ),
        "Its proposal is dropped, and it goes on as it is written.": (
            proposal and proposal.verb != "replan" and (is_queued_as_it_is or Move.COMPLETE in steps)
        ),
    }
    return [sentence for sentence, is_true in said.items() if is_true]


def follow(store: Store, task_id: str, route: Route, by: str) -> None:
    """Take the route's steps, up to any of ENDINGS. Call inside a transaction, once the card's run has been stopped."""
    for step in route.steps:
        task = store.tasks.get(task_id)
        match step:
            case Move.UNBLOCK if route.sends_back:
                reviews.unblock(store, task)
            case Move.UNBLOCK:
                editing.unblock(store, task.id)
            # A card that is to be planned anew keeps its proposal, and its cancelled subtasks stay cancelled.
            case Move.REOPEN if Move.RETHINK not in route.steps:
                reopen(store, task)
            case Move.REOPEN | Move.RETHINK | Move.PROMOTE:
                reset_status(store, task, step)
            case Move.CLAIM:
                claim(store, task.id)
            case Move.DEMOTE | Move.RESTORE:
                store.events.add(task.id, "status", {"status": store.tasks.move(task, step).status})
    if route.holds:
        hold(store, task_id, by, HoldCause.MOVED)


def _to_an_end(store: Store, task: Task, target: str, waits_for: list[Task]) -> Route | Problem:
    route = Route((ENDINGS[target],), target)
    if target == Status.BLOCKED and task.status not in TRANSITIONS[Move.BLOCK][0]:
        why = "It is closed, so there is nothing to block." if task.closed else "It is in Triage. Hold it instead."
        return Problem("illegal_move", why, next_steps(task, Move.BLOCK))
    if target != Status.DONE:
        return route
    if task.status == Status.ARCHIVED:
        # A finished card's work is not done again, so no check runs.
        unfinished = Problem("unfinished", "It was archived before it was finished. Move it to Todo first.")
        return Route((Move.RESTORE,), target) if task.finished else unfinished
    if has_new_subtasks(store, task):
        detour = "It has gained subtasks, so it is judged again once they are done."
        return replace(route, arrival=Status.TODO if waits_for else Status.READY, detour=detour)
    return _prerequisites(waits_for) or route


def _must_be_held(store: Store, task: Task, target: str) -> bool:
    """As in Hermes, the next tick would promote a card in `todo` that waits for nothing."""
    return target == Status.TODO and not (is_held_for_good(store, task.id) or lacks_assignee(store, task))


def _left_waiting(store: Store, task: Task) -> list[Task]:
    """The open tasks that would wait in vain, if this one and its subtasks were archived as they are."""
    family = {one.id: one for one in [task, *store.parts.descendants(task.id)]}
    abandoned = [one for one in family.values() if not one.closed]
    waiting = {other.id: other for one in abandoned for other in store.links.dependants(one.id)}
    return [other for other in waiting.values() if not other.closed and other.id not in family]


def _named(tasks: list[Task]) -> list[Piece]:
    """The end of a sentence that lists the first few."""
    named: list[Piece] = [piece for one in tasks[:_MOST_NAMED] for piece in (", ", titled(one))]
    return [*named[1:], f" and {len(tasks) - _MOST_NAMED} more." if tasks[_MOST_NAMED:] else "."]


def _prerequisites(waits_for: list[Task]) -> Problem | None:
    return Problem.of("prerequisites", "It waits for ", *_named(waits_for)) if waits_for else None


def _no_assignee(store: Store, task: Task) -> Problem | None:
    assign = Remedy("assign", (task.id,), "PROFILE")
    return Problem("no_assignee", "It needs an assignee.", (assign,)) if lacks_assignee(store, task) else None
