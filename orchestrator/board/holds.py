"""Two ways to keep automation from a card.

A hold lasts until a person releases it. An edit window lasts a short time, while a person writes the card.
"""

from enum import StrEnum

from orchestrator.domain.task import Status
from orchestrator.store.store import Store

EDIT_WINDOW_SECONDS = 30


class HoldCause(StrEnum):
    """What put a task on hold."""

    PLAIN = ""
    STOP = "stop"
    # A stop that has outlasted a pause. `resume` ends it only if it is given the task's id.
    LASTING_STOP = "lasting_stop"
    LIMIT = "limit"
    # A judge added the task, and it needs approval as a plan would.
    APPROVAL = "approval"
    # It would have started after a person moved it, which they did not mean. Their next move ends the hold.
    MOVED = "moved"
    # A person cancelled its planning, or their `specify` failed. The plan that they next ask for ends the hold.
    UNPLANNED = "unplanned"
    # The project's check fails on its base. A change of the base branch ends the hold.
    RED_BASE = "red_base"
    # After it had been released, an outsider edited its source, or kept commenting there.
    EDITED = "edited"


STOPS = (HoldCause.STOP, HoldCause.LASTING_STOP)
# The holds that end when the card is moved or planned.
_PASSING = (HoldCause.MOVED, HoldCause.UNPLANNED)


def hold(store: Store, task_id: str, by: str, cause: HoldCause = HoldCause.PLAIN, reason: str = "") -> None:
    with store.transaction():
        is_new = not store.holds.has(store.tasks.get(task_id).id)
        # `resume` ends only the holds of `stop`, so any other cause takes over from that one. A limit is news even if
        # the worker that passed it held its own card.
        earlier = store.holds.cause_of(task_id)
        takes_over = cause == HoldCause.LIMIT or earlier in _PASSING or (earlier in STOPS and cause not in STOPS)
        # A person's hold must outlast one that ends by itself.
        if is_new or takes_over or earlier == HoldCause.RED_BASE:
            store.planning.forget_failure(task_id)
            store.holds.put(task_id, cause, reason=reason, since=store.now(), budget_of=None)
            store.events.add(task_id, "held", _payload(by, cause, reason))


def hold_unplanned(store: Store, task_id: str, by: str) -> None:
    """Keep automation from giving a card a plan other than the one that a person asked for and did not get."""
    is_free = not (store.holds.has(task_id) or store.plans.proposal(task_id))
    if is_free and store.tasks.get(task_id).status == Status.TRIAGE:
        hold(store, task_id, by, HoldCause.UNPLANNED)


def is_held_for_good(store: Store, task_id: str) -> bool:
    """Whether it has a hold of its own that outlasts a move."""
    return store.holds.has(task_id) and store.holds.cause_of(task_id) not in _PASSING


def end_passing_hold(store: Store, task_id: str, by: str) -> None:
    if store.holds.cause_of(task_id) in _PASSING:
        release(store, task_id, by)


def release(store: Store, task_id: str, by: str) -> None:
    with store.transaction():
        cause = store.holds.cause_of(task_id)
        if store.holds.remove(store.tasks.get(task_id).id):
            store.cards.note_release(task_id, from_limit=cause == HoldCause.LIMIT)
            store.events.add(task_id, "released", _payload(by, cause))


def _payload(by: str, cause: str, reason: str = "") -> dict[str, str]:
    return {"by": by} | {name: value for name, value in (("cause", cause), ("reason", reason)) if value}


def holder(store: Store, task_id: str) -> str | None:
    """The id of the task whose hold covers this task: the task itself, or a root above it. None if it is not held."""
    return next(filter(store.holds.has, store.parts.upwards(task_id)), None)


def is_vouched_for(store: Store, task_id: str) -> bool:
    """Whether a person has accepted or released the card that this task is, or is a part of."""
    return store.cards.of(list(store.parts.upwards(task_id))[-1]).is_vouched_for


def open_edit_window(store: Store, task_id: str) -> int | None:
    """Open or extend a triage card's edit window, and return when it ends.

    The window ends by itself, so a browser tab that is closed does not keep the card from automation.
    """
    with store.transaction():
        if store.tasks.get(task_id).status == Status.TRIAGE:
            store.edit_windows.put(task_id, store.now() + EDIT_WINDOW_SECONDS)
    return store.edit_windows.end_of(task_id)
