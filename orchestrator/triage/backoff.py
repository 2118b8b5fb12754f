"""Which triage cards are due an automatic attempt, and how long a card waits after a failed attempt.

`charge` counts an attempt as failed before it starts. If it does fail, `confirm` keeps that count, or `refund` takes it
back because the card was not at fault. A stored plan that is applied or proposed clears the count.
"""

from collections.abc import Iterator

from orchestrator.board.board import Board
from orchestrator.board.card import basis, current_retry_state, read_card
from orchestrator.board.situation import Situation
from orchestrator.board.waits import HOLDS, first_wait
from orchestrator.domain.plan import RetryState
from orchestrator.domain.task import Task
from orchestrator.domain.wait import WaitKind
from orchestrator.store.store import Store

MAX_ATTEMPTS = 3
FIRST_WAIT_SECONDS = 60


# Auto-decompose learns for itself whether it has a model, and holds a card that has passed a limit.
OF_THE_CARD = frozenset(WaitKind) - {
    WaitKind.NO_PLANNER,
    WaitKind.NO_DISPATCHER,
    WaitKind.BROKEN_CONFIG,
    WaitKind.AT_LIMIT,
}
# The waits for which `decompose --all` and `specify --all` pass a card over.
_PASSED_OVER = {
    WaitKind.PROPOSAL: "with a proposal that waits for you",
    WaitKind.SUGGESTION: "that triage would close",
    WaitKind.QUESTIONS: "with questions that wait for your answer",
}


def due(board: Board, store: Store, only: str | None = None) -> Iterator[Task]:
    """The cards that auto-decompose may try now. Untried cards come first, so that failing cards do not starve them."""
    situation = Situation(board, store)
    for candidates in (store.queue.untried_triage, store.queue.failed_triage):
        for task in candidates():
            if only in (None, task.id) and not first_wait(situation, task, OF_THE_CARD):
                yield task


def reason_to_pass_over(situation: Situation, task: Task, include_held: bool) -> str | None:
    """Why `decompose --all` or `specify --all` skips this card. None if it does not."""
    holds = () if include_held else set(HOLDS) - {WaitKind.SET_ASIDE}
    wait = first_wait(situation, task, {*_PASSED_OVER, *holds})
    return _PASSED_OVER.get(wait.kind, "on hold (--include-held takes those too)") if wait else None


def charge(store: Store, task: Task) -> tuple[RetryState | None, RetryState]:
    """Count an attempt as failed before it starts, so that an attempt that kills its process is counted too.

    Returns the card's retry state before and after.
    """
    before = current_retry_state(store, task)
    failures = (before.failures if before else 0) + 1
    next_at = store.now() + FIRST_WAIT_SECONDS * 2 ** (failures - 1) if failures < MAX_ATTEMPTS else None
    now = RetryState(
        task.id, basis(read_card(store, task)), failures, store.now(), next_at, "the attempt did not finish"
    )
    store.retry_states.put(now)
    return before, now


def confirm(store: Store, charged: RetryState, reason: str) -> None:
    """Record that the attempt did fail. The delay before the next attempt starts now."""
    next_at = charged.next_at and store.now() + charged.next_at - charged.last_at
    store.retry_states.put(RetryState(charged.task_id, charged.basis, charged.failures, store.now(), next_at, reason))
    if next_at is None:
        store.events.add(charged.task_id, "triage_parked", {"attempts": charged.failures, "reason": reason})


def refund(store: Store, charged: RetryState, reason: str) -> None:
    """Take back the count for a failure that was not the card's fault. The card only moves to the back of the queue."""
    store.retry_states.put(RetryState(charged.task_id, charged.basis, charged.failures - 1, store.now(), 0, reason))
