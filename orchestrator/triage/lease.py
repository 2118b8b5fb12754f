"""The right to ask a model about one card, so that two askers pay for one call."""

import os
import socket
from dataclasses import dataclass

from orchestrator import processes
from orchestrator.domain import Lease
from orchestrator.errors import Conflict
from orchestrator.store.store import Store

_MARGIN_SECONDS = 60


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
    if current and _stands(current, store.now()):
        raise CardBusy(f"the card is already being planned (process {current.pid} on {current.host})")
    held = HeldLease(store, task_id, os.urandom(16).hex(), int(timeout) + _MARGIN_SECONDS)
    started = processes.started(os.getpid()) or 0
    store.leases.put(task_id, Lease(held.token, socket.gethostname(), os.getpid(), started, store.now() + held.seconds))
    return held


def _stands(lease: Lease, now: int) -> bool:
    if lease.expires_at <= now:
        return False
    return lease.host != socket.gethostname() or processes.is_alive(lease.pid, lease.process_started)
