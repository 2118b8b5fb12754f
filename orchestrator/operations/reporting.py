"""Masks known secrets in what a worker writes to the board. A person's words are never changed."""

import inspect
from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from orchestrator.board.board import Board
from orchestrator.domain.problem import InvalidInput
from orchestrator.domain.task import Actor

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
    from orchestrator.dispatch.environment import home_of_run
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
