"""A person's "try again now"."""

from orchestrator.board.actor import Actor
from orchestrator.board.blocking import retry
from orchestrator.domain import Status, Task
from orchestrator.home import Home
from orchestrator.store.store import Store
from orchestrator.triage import automation


def retry_now(home: Home, store: Store, task_id: str, actor: Actor) -> Task:
    """For a triage card, this also ends the pause that follows a provider's failure."""
    task = retry(store, task_id, actor)
    if task.status == Status.TRIAGE:
        with automation.changing(home) as state:
            state.resume()
    return task
