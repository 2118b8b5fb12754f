"""Records a worker's pid on the board. The worker runs this module itself if its dispatcher died first."""

import os
import sys
from dataclasses import replace
from pathlib import Path

from orchestrator import processes
from orchestrator.domain.problem import Conflict, TriagoError
from orchestrator.domain.run import RunPhase, Worker
from orchestrator.store.sqlite import BoardFile
from orchestrator.store.store import Store


def register(store: Store, task_id: str, run_id: int, pid: int, lane: str, folder: Path, *, event: str) -> None:
    fingerprint = processes.fingerprint(pid)
    with store.transaction():
        task = store.tasks.get(task_id)
        if task.current_run_id != run_id or fingerprint is None:
            raise Conflict(f"run {run_id} of {task_id} ended before its worker started")
        if task.worker_pid == pid:
            return
        store.tasks.update(task, worker_pid=pid)
        # Restart the run's clock, so that making the workspace does not use up the time limit.
        store.runs.update(run_id, worker_pid=pid, started_at=store.now())
        store.runs.record(
            task.id, run_id, phase=RunPhase.PREPARE if task.workspace_kind == "worktree" else RunPhase.EXECUTE
        )
        # If a runner starts the worker, the dispatcher has already stored the worker's row.
        worker = store.workers.find(run_id) or Worker(run_id, task.id, task.assignee or "", 0, "", "", lane)
        store.workers.put(replace(worker, pid=pid, fingerprint=fingerprint, folder=str(folder), lane=lane))
        details = {} if event == "spawned" else {"started_at": processes.started_at(pid)}
        store.events.add(
            task.id, event, {"pid": pid} | details | ({"station": worker.runner} if worker.runner else {}), run_id
        )


def _register_self(pid: int, lane: str) -> None:
    if "HERMES_KANBAN_DB" not in os.environ:
        sys.exit("triago: the runner that was starting this run has died.")
    path, task_id, run_id = (os.environ[f"HERMES_KANBAN_{name}"] for name in ("DB", "TASK", "RUN_ID"))
    try:
        with BoardFile(Path(path)).writing() as store:
            register(store, task_id, int(run_id), pid, lane, Path.cwd(), event="worker_registered")
    except TriagoError as error:
        sys.exit(f"triago: {error}")


if __name__ == "__main__":
    _register_self(int(sys.argv[1]), sys.argv[2])
