"""Which triage cards are due an automatic attempt, and how long a card waits after a failed attempt.

`charge` counts an attempt as failed before it starts. If it does fail, `confirm` keeps that count, or `refund` takes it
back because the card was not at fault. A stored plan that is applied or proposed clears the count.
"""

from collections.abc import Iterator

from orchestrator.board.card import basis, current_retry_state, read_card
from orchestrator.board.holds import holder, is_held_for_good
from orchestrator.domain.plan import RetryState
from orchestrator.domain.task import Task
from orchestrator.store.store import Store
from orchestrator.triage import lease
from orchestrator.triage.assessment import awaits_decision

MAX_ATTEMPTS = 3
FIRST_WAIT_SECONDS = 60


def due(store: Store, only: str | None = None) -> Iterator[Task]:
    """The cards that auto-decompose may try now. Untried cards come first, so that failing cards do not starve them."""
    retries = (task for task in store.queue.failed_triage() if _may_retry(store, task))
    for candidates in (store.queue.untried_triage(), retries):
        for task in candidates:
            if only not in (None, task.id):
                continue
            is_unavailable = (
                holder(store, task.id) or store.edit_windows.end_of(task.id) or lease.is_taken(store, task.id)
            )
            if not (is_unavailable or store.parts.open_subtasks(task.id)):
                yield task


def reason_to_pass_over(store: Store, task: Task, include_held: bool) -> str | None:
    """Why `decompose --all` or `specify --all` skips this card. None if it does not."""
    if store.plans.proposal(task.id):
        return "with a proposal that waits for you"
    if awaits_decision(store, task):
        return "that triage would close (`triago triage` lists those)"
    retry_state = current_retry_state(store, task)
    if retry_state and retry_state.next_at is None and not retry_state.failures:
        return "with questions that wait for your answer"
    held = holder(store, task.id)
    is_kept = held and not include_held and is_held_for_good(store, held)
    return "on hold (--include-held takes those too)" if is_kept else None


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


def _may_retry(store: Store, task: Task) -> bool:
    retry_state = current_retry_state(store, task)
    return retry_state is None or (retry_state.next_at is not None and retry_state.next_at <= store.now())
