"""Changes to an issue that its card's finished work does not answer. A person then decides whether that work lands."""

from enum import StrEnum

from orchestrator.board.holds import HoldCause
from orchestrator.domain.problem import Problem, Remedy
from orchestrator.domain.task import Status, Task
from orchestrator.store.store import Store


class LateChange(StrEnum):
    """The gravest comes first."""

    CLOSED = "source_closed"
    OUTSIDERS_EDIT = "outsiders_edit"
    EDIT = "source_edited"
    COMMENT = "source_commented"


_SENTENCES = {
    LateChange.CLOSED: "its issue has been closed",
    LateChange.OUTSIDERS_EDIT: "an outsider has edited its issue since the work began",
    LateChange.EDIT: "its issue has been edited, and no worker has seen that",
    LateChange.COMMENT: "its issue has a new comment from someone with write access, and no worker has seen it",
}


def record(store: Store, task: Task, change: LateChange) -> bool:
    """False unless the card is done and follows an issue."""
    source = store.sources.find(task.id)
    if not (task.status == Status.DONE and source and source.number):
        return False
    gravest = min(change, _standing(store, task) or change, key=list(LateChange).index)
    store.sources.update(task.id, late_change=str(gravest), late_after_runs=len(store.runs.of(task.id)))
    return True


def forget(store: Store, task_id: str) -> None:
    if (source := store.sources.find(task_id)) and source.late_change:
        with store.transaction():
            store.sources.update(task_id, late_change=None)


def problem_of(store: Store, task: Task) -> Problem | None:
    """It lasts until the card has run again, or a person has pushed the work as it is."""
    change = _standing(store, task)
    if not change and store.holds.cause_of(task.id) == HoldCause.EDITED:
        is_pushed = store.landings.get(task.id, str(store.workspaces.of(task.id).head_commit)).pushed
        change = None if is_pushed else LateChange.OUTSIDERS_EDIT
    if not change:
        return None
    return Problem.of(str(change), _SENTENCES[change], Remedy("show", (task.id,), purpose="To read it"))


def _standing(store: Store, task: Task) -> LateChange | None:
    source = store.sources.find(task.id)
    if source and source.late_change and source.late_after_runs == len(store.runs.of(task.id)):
        return LateChange(source.late_change)
    return None
