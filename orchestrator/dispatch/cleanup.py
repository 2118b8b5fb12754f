"""`triago gc`: closed tasks' spent folders, old events and old logs."""

from dataclasses import dataclass, field

from orchestrator.board.board import Board
from orchestrator.store.store import Store
from orchestrator.workspaces.cleanup import free_folders

_DAY = 24 * 3600


@dataclass
class Collected:
    workspaces: list[str] = field(default_factory=list)
    # Folders of closed tasks that stay, and why.
    kept: dict[str, str] = field(default_factory=dict)
    events: int = 0
    logs: int = 0


def collect(board: Board, store: Store, *, event_days: int, log_days: int) -> Collected:
    collected = Collected(*free_folders(board, store))
    busy = {worker.task_id for worker in store.workers.all()}
    with store.transaction():
        collected.events = store.events.forget_before(store.now() - event_days * _DAY)
    old_logs = []
    for log in board.log("any").parent.glob("*.log*"):
        owner = store.tasks.find(log.name.partition(".")[0])
        if owner and owner.closed and owner.id not in busy and log.stat().st_mtime < store.clock() - log_days * _DAY:
            old_logs.append(log)
    collected.logs = board.storage.delete_logs(store, old_logs, store.now() - log_days * _DAY)
    return collected
