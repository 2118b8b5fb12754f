"""The process with which a worker records its own pid on the board, if its dispatcher died before doing so."""

import os
import sys
from pathlib import Path

from orchestrator.domain.problem import TriagoError
from orchestrator.runs.launch import register
from orchestrator.store.sqlite import BoardFile


def _register_self(pid: int, lane: str) -> None:
    if "HERMES_KANBAN_DB" not in os.environ:
        sys.exit("triago: the runner that was starting this run has died.")
    names = ("DB", "TASK", "RUN_ID", "WORKSPACE")
    path, task_id, run_id, folder = (os.environ[f"HERMES_KANBAN_{name}"] for name in names)
    try:
        with BoardFile(Path(path)).writing() as store:
            register(store, task_id, int(run_id), pid, lane, Path(folder), event="worker_registered")
    except TriagoError as error:
        sys.exit(f"triago: {error}")


if __name__ == "__main__":
    _register_self(int(sys.argv[1]), sys.argv[2])
