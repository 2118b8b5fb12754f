"""Applying one change to each of several tasks."""

import argparse
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from orchestrator.cli.arguments import board_of
from orchestrator.cli.output import say, say_json, warn
from orchestrator.errors import Conflict, UnknownTask

if TYPE_CHECKING:
    from orchestrator.store.store import Store

# The lines to print about one task, and what to add to its JSON.
Told = tuple[list[str], dict[str, Any]]


def change_each(args: argparse.Namespace, ids: list[str], change: Callable[["Store", str], Told]) -> int:
    """One task's refusal stops no other, and makes the exit status 1."""
    board = board_of(args)
    if not board.exists():
        raise UnknownTask(ids[0])
    status = 0
    with board.write() as store:
        for task_id in dict.fromkeys(ids):
            try:
                lines, details = change(store, task_id)
            except (UnknownTask, Conflict) as error:
                warn(f"triago: {error}")
                status, lines, details = 1, [], {"ok": False, "reason": str(error)}
            if args.json:
                say_json({"task_id": task_id, "ok": True} | details, one_line=True)
            elif lines:
                say("\n".join(lines))
    return status
