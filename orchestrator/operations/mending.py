"""Mending the values that another program stored wrongly."""

from orchestrator.board import mending
from orchestrator.board.board import Board
from orchestrator.domain.problem import UnknownTask
from orchestrator.domain.task import Actor
from orchestrator.operations.permissions import require_person


def mend(board: Board, actor: Actor, task_id: str) -> list[str]:
    """Returns the names of the columns that were mended."""
    require_person(actor, "mend a task")
    # The task is not looked up here, because its id may be what needs mending.
    if not board.exists():
        raise UnknownTask(task_id)
    with board.write() as store:
        return mending.mend(store, task_id)
