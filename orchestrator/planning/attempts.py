"""An attempt to plan a card: when one is due, its lease, its outcome, and the wait after one that failed.

A lease is the right to ask a model about a card, so that two processes do not both pay for the same plan. This module
is light, so that `plan` can reserve a card before any SDK loads.
"""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Literal

from orchestrator import processes
from orchestrator.board.board import Board
from orchestrator.board.card import basis, current_retry_state, read_card, valid_lease
from orchestrator.board.situation import Situation
from orchestrator.board.waits import HOLDS, first_wait
from orchestrator.domain.plan import Call, Lease, RetryState, StoredPlan
from orchestrator.domain.problem import Conflict, TriagoError
from orchestrator.domain.records import frozen
from orchestrator.domain.task import Task
from orchestrator.domain.wait import WaitKind
from orchestrator.home import Home
from orchestrator.store.store import Store

_MARGIN_SECONDS = 60
# The prefix of the token of a lease that automation holds.
_AUTOMATIC = "auto-"


class CardBusy(Conflict):
    pass


@frozen
class HeldLease:
    store: Store
    task_id: str
    token: str
    seconds: int

    def renew(self) -> None:
        """Extend the lease, or raise CardBusy. Called before each request, as loading a model can outlast a lease."""
        if not self.store.leases.renew(self.task_id, self.token, self.store.now() + self.seconds):
            raise CardBusy("another process took over this card")

    def release(self) -> None:
        with self.store.transaction():
            self.store.leases.release(self.task_id, self.token)


@contextmanager
def reserved(board: Board, ids: list[str], overriding: bool) -> Iterator[None]:
    """Reserve cards for a person's command while it loads.

    Importing an SDK is slow. Meanwhile a daemon could take the card, or finish a call that the command overrides.
    """
    with board.write() as store:
        with store.transaction():
            for task_id in ids:
                reserve(store, task_id, automatic=False, overriding=overriding)
        try:
            yield
        finally:
            with store.transaction():
                for task_id in ids:
                    store.leases.release(task_id, reservation(automatic=False))


def reserve(store: Store, task_id: str, *, automatic: bool, overriding: bool = False) -> None:
    """Keep a card for this process while it gets ready to ask, if the card is free."""
    current = valid_lease(store, task_id)
    if not (current and _blocks(current, overriding)):
        _put(store, task_id, reservation(automatic), _MARGIN_SECONDS)


def reservation(automatic: bool) -> str:
    """The token of this process's reservations."""
    return f"{_AUTOMATIC if automatic else ''}reserved-{os.getpid()}"


def take(store: Store, task_id: str, timeout: float, *, automatic: bool, overriding: bool = False) -> HeldLease:
    """Lease a card, or raise CardBusy. A dead process's lease counts as free. Call inside a transaction."""
    current = valid_lease(store, task_id)
    is_own_reservation = current and current.token == reservation(automatic)
    if current and not is_own_reservation and _blocks(current, overriding and not automatic):
        raise CardBusy(f"the card is already being planned (process {current.pid} on {current.host})")
    token = (_AUTOMATIC if automatic else "") + os.urandom(16).hex()
    held = HeldLease(store, task_id, token, int(timeout) + _MARGIN_SECONDS)
    _put(store, task_id, held.token, held.seconds)
    return held


def overrides_automation(verb: str, preview: bool) -> bool:
    """Whether a person's request may take a card from automation. A plain decompose would only repeat its call."""
    return preview or verb != "decompose"


def _blocks(lease: Lease, overriding: bool) -> bool:
    return not (overriding and lease.token.startswith(_AUTOMATIC))


def _put(store: Store, task_id: str, token: str, seconds: int) -> None:
    fingerprint = processes.fingerprint(os.getpid()) or ""
    store.leases.put(task_id, Lease(token, Home.locate().host, os.getpid(), fingerprint, store.now() + seconds))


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


Verb = Literal["decompose", "specify", "replan"]


@frozen
class Outcome:
    verb: str
    task_id: str
    ok: bool
    reason: str
    child_ids: Sequence[str] = ()
    new_title: str | None = None
    notes: Sequence[str] = ()
    calls: Sequence[Call] = ()
    # If `ok` is False and there is no error, the planner asked questions.
    error: TriagoError | None = None
    # The plan, if it waits for a person.
    proposal: StoredPlan | None = None

    def json(self) -> dict[str, Any]:
        from orchestrator.board.details import plan_json

        graph = {"fanout": bool(self.child_ids), "child_ids": list(self.child_ids) or None}
        head = {"task_id": self.task_id, "ok": self.ok, "reason": self.reason}
        waiting = {"proposal": plan_json(self.proposal)} if self.proposal else {}
        return head | (graph if self.verb != "specify" else {}) | {"new_title": self.new_title} | waiting


def waiting_outcome(stored: StoredPlan) -> Outcome:
    return Outcome(stored.verb, stored.task_id, True, f"awaiting approval: {stored.waits_because}", proposal=stored)


def applied_outcome(stored: StoredPlan, child_ids: Sequence[str]) -> Outcome:
    plan = json.loads(stored.content)
    done = Outcome(stored.verb, stored.task_id, True, "replanned", child_ids, notes=plan["notes"])
    if stored.verb == "replan":
        return done
    if not plan["tasks"]:
        return replace(
            done, ok=False, reason=f"the planner has questions. Answer them in a comment: {' '.join(plan['questions'])}"
        )
    if child_ids:
        in_all = f", with {len(plan['tasks'])} tasks in all" if len(plan["tasks"]) > len(child_ids) else ""
        return replace(done, reason=f"decomposed into {len(child_ids)} children{in_all}")
    reason = "specified" if stored.verb == "specify" else "single task (no fanout)"
    return replace(done, reason=reason, new_title=plan["tasks"][0]["title"])
