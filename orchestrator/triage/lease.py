"""Leases: the right to ask a model about a card, so that two processes do not both pay for the same plan.

A reservation is a short lease that a process takes before it is ready to ask. With `overriding`, a person's request
takes a lease away from automation.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from orchestrator import processes
from orchestrator.board.board import Board
from orchestrator.board.card import valid_lease
from orchestrator.domain.plan import Lease
from orchestrator.domain.problem import Conflict
from orchestrator.home import Home
from orchestrator.store.store import Store

_MARGIN_SECONDS = 60
# The prefix of the token of a lease that automation holds.
_AUTOMATIC = "auto-"


class CardBusy(Conflict):
    pass


@dataclass(frozen=True)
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
