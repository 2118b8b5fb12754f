"""A worker's completion, which Triago takes over if a check or a failing verdict stands in its way."""

import json
import logging
import os
from collections.abc import Callable
from typing import Any

from .forwarding import GATEWAY, NoAnswer, replace, triago


def _complete(theirs: Callable[..., bool], connection: object, task_id: str, **options: Any) -> bool:
    if task_id != os.environ.get("HERMES_KANBAN_TASK"):
        return theirs(connection, task_id, **options)
    report = {name: options[name] for name in ("result", "summary", "metadata", "created_cards") if options.get(name)}
    try:
        told = json.loads(triago("complete", task_id, given=report, module=GATEWAY))
    except NoAnswer as error:
        # A broken Triago must not stop all of Hermes's work.
        logging.getLogger(__name__).warning("%s is completed without Triago's checks: %s", task_id, error)
        told = {}
    if told.get("refusal"):
        # Hermes shows this kind of error to the worker.
        raise ValueError(told["refusal"])
    return bool(told.get("taken")) or theirs(connection, task_id, **options)


def take_over() -> list[str]:
    return replace("hermes_cli.kanban_db:complete_task", _complete)
