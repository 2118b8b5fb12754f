"""Who may do what. Known secrets are masked in what a worker writes, and a person's words are never changed.

A person may do anything. A worker reports on its own run, comments, adds cards, and arranges the cards that it added.
Once its run is over, it may do nothing.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields, is_dataclass, replace
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from orchestrator.board.board import Board
from orchestrator.board.investigations import check_is_no_investigator
from orchestrator.domain.problem import Conflict, InvalidInput, UnknownTask
from orchestrator.domain.task import Actor, Task
from orchestrator.store.store import Store


def require_person(actor: Actor, action: str) -> None:
    if actor.is_worker:
        raise Conflict(f"Only a person can {action}, and this is the worker of {actor.task_id}.")


def require_no_agent(actor: Actor, action: str) -> None:
    """Stricter than `require_person`, which lets an agent act for the person who gave it the MCP tools."""
    require_person(actor, action)
    if actor.is_agent:
        raise Conflict(f"Only a person can {action}.")


def require_current_run(store: Store, actor: Actor) -> None:
    """Call it in the transaction that makes the change, so that the run cannot end in between."""
    if actor.task_id and (own := store.tasks.find(actor.task_id)):
        actor.check_run_is_current(own)


def require_own_name(actor: Actor, author: str | None) -> None:
    """Later workers and planners take a person's comment as an instruction, so a worker must not sign as one."""
    if actor.is_worker and author and author != actor.name:
        raise Conflict(f"The worker of {actor.task_id} writes as {actor.name}, and cannot write as {author}.")


def require_own_task(actor: Actor, task: Task, action: str) -> None:
    if actor.is_worker and task.id != actor.task_id:
        raise _not_its_task(actor, task, action)


def require_own_or_added(store: Store, actor: Actor, task: Task, action: str) -> None:
    if actor.is_worker and actor.task_id not in (task.id, store.cards.of(task.id).by_task):
        raise _not_its_task(actor, task, action)


def require_own_subtask(store: Store, actor: Actor, task: Task, action: str) -> None:
    root = store.parts.root(task.id)
    if actor.is_worker and (root is None or root.id != actor.task_id):
        raise Conflict(f"The worker of {actor.task_id} can {action} only its own subtasks.")


def _not_its_task(actor: Actor, task: Task, action: str) -> Conflict:
    return Conflict(f"The worker of {actor.task_id} cannot {action} {task.id}. Comment on it instead.")


@contextmanager
def opened(board: Board, actor: Actor, task_id: str) -> Iterator[tuple[Store, Task]]:
    """Opens the board to change a task. For an operation that waits for a process, and so has several transactions."""
    # Opening a board for writing would create it.
    if not board.exists():
        raise UnknownTask(task_id)
    with board.write() as store:
        require_current_run(store, actor)
        if task_id != actor.task_id:
            check_is_no_investigator(store, actor)
        yield store, store.tasks.get(task_id)


@contextmanager
def changing(board: Board, actor: Actor, task_id: str) -> Iterator[tuple[Store, Task]]:
    """Opens the board to change a task in one transaction."""
    with opened(board, actor, task_id) as (store, _), store.transaction():
        require_current_run(store, actor)
        yield store, store.tasks.get(task_id)


_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

# The arguments and fields that hold free text. The others are ids, names and paths, which masking would break.
_TEXT = frozenset(
    {
        "title",
        "body",
        "note",
        "reason",
        "result",
        "summary",
        "metadata",
        "tags",
        "add_tags",
        "feedback",
        "idempotency_key",
    }
)


def masks_workers_text(operation: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """For each operation that takes text from a worker. Its first two arguments are the board and the actor."""
    signature = inspect.signature(operation)

    @wraps(operation)
    def masking(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> _Result:
        call = signature.bind(*arguments, **options)
        call.arguments.update(masked(call.arguments["board"], call.arguments["actor"], call.arguments))
        return operation(*call.args, **call.kwargs)

    return masking


def masked(board: Board, actor: Actor, arguments: dict[str, Any]) -> dict[str, Any]:
    if not actor.is_worker:
        return arguments
    # Imported here, so that a person's commands stay quick.
    from orchestrator.runs.environment import home_of_run
    from orchestrator.secrecy.known import Known
    from orchestrator.secrecy.masking import Mask

    mask = Mask(Known.of(home_of_run(board, actor)).secrets)
    try:
        return {name: _in_argument(name, value, mask) for name, value in arguments.items()}
    except RecursionError:
        raise InvalidInput("The metadata is nested too deeply.") from None


def _in_argument(name: str, value: Any, mask: Callable[[str], str]) -> Any:
    if name in _TEXT:
        return _everywhere(value, mask)
    if is_dataclass(value) and not isinstance(value, type):
        texts = {one.name: _everywhere(getattr(value, one.name), mask) for one in fields(value) if one.name in _TEXT}
        return replace(value, **texts) if texts else value
    return value


def _everywhere(value: Any, mask: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return mask(value)
    if isinstance(value, dict):
        return {_everywhere(key, mask): _everywhere(item, mask) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_everywhere(item, mask) for item in value)
    if type(value) is int and (text := mask(str(value))) != str(value):
        return text
    return value
