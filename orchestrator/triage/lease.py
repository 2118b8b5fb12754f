"""The right to ask a model about one card, so that two askers pay for one call."""

import os
import socket
from dataclasses import dataclass

from orchestrator import processes
from orchestrator.domain import Lease
from orchestrator.errors import Conflict
from orchestrator.store.store import Store

_MARGIN_SECONDS = 60
RESERVED = "reserved"


class CardBusy(Conflict):
    pass


@dataclass(frozen=True)
class HeldLease:
    store: Store
    task_id: str
    token: str
    seconds: int

    def renew(self) -> None:
        """Called before each request, since loading a model can outlast the lease."""
        if not self.store.leases.renew(self.task_id, self.token, self.store.now() + self.seconds):
            raise CardBusy("another process took over this card")

    def release(self) -> None:
        with self.store.transaction():
            self.store.leases.release(self.task_id, self.token)


def take(store: Store, task_id: str, timeout: float) -> HeldLease:
    """Inside the caller's transaction. A dead process's lease is free at once."""
    current = store.leases.find(task_id)
    if current and _stands(current, store.now()) and (current.token, current.pid) != (RESERVED, os.getpid()):
        raise CardBusy(f"the card is already being planned (process {current.pid} on {current.host})")
    held = HeldLease(store, task_id, os.urandom(16).hex(), int(timeout) + _MARGIN_SECONDS)
    _put(store, task_id, held.token, held.seconds)
    return held


def reserve(store: Store, task_id: str) -> None:
    """Keep a new card for this process, so that a daemon does not take it first."""
    if not is_taken(store, task_id):
        _put(store, task_id, RESERVED, _MARGIN_SECONDS)


def is_taken(store: Store, task_id: str) -> bool:
    current = store.leases.find(task_id)
    return current is not None and _stands(current, store.now())


def _put(store: Store, task_id: str, token: str, seconds: int) -> None:
    fingerprint = processes.fingerprint(os.getpid()) or ""
    store.leases.put(task_id, Lease(token, socket.gethostname(), os.getpid(), fingerprint, store.now() + seconds))


def _stands(lease: Lease, now: int) -> bool:
    if lease.expires_at <= now:
        return False
    return lease.host != socket.gethostname() or processes.fingerprint(lease.pid) == lease.fingerprint
