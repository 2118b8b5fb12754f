"""Moves a board from its SQLite file to a PostgreSQL server."""

from dataclasses import replace

from orchestrator import processes
from orchestrator.board.board import Board, details_file, own_rules
from orchestrator.board.runs import end_run, reclaimed
from orchestrator.board.situation import gateway_dispatches
from orchestrator.domain.problem import Conflict, Remedy
from orchestrator.home import DATABASE_URL, DATABASE_URL_FILE, Home
from orchestrator.locks import is_held
from orchestrator.store.backend import Copied
from orchestrator.store.log_file import abridged
from orchestrator.store.store import Store

# How much of a log's start, and of its end, is copied. Another program may have let the file grow without limit.
_LOG_END_BYTES = 4 * 1024 * 1024


def in_files(home: Home) -> Home:
    """The same home with its PostgreSQL setting removed, so that its boards are the SQLite files."""
    return replace(home, environ={**home.environ, DATABASE_URL: "", DATABASE_URL_FILE: ""})


def migrate(home: Home, slug: str) -> tuple[Copied, list[str]]:
    """Copy a board to the PostgreSQL server. The file is left as it is, so unsetting the variable switches back.

    Also returns the ids of the tasks with malformed values, which the server gets as they are shown.
    """
    source = Board.named(in_files(home), slug)
    target = Board(home, source.slug, source.path)

    malformed: list[str] = []

    def inspect(store: Store) -> None:
        # Anything written to the file after the copy would be missing from the server.
        has_daemon = any(is_held(lock, by_sharers=True) for lock in (home.daemon_lock, home.old_daemon_lock))
        if has_daemon or gateway_dispatches(source.home):
            raise Conflict("A daemon or a Hermes gateway is running on the file. Stop it first.")
        pids = {task.id: task.worker_pid for task in store.queue.running() if task.worker_pid}
        pids |= {worker.task_id: worker.pid for worker in store.workers.all()}
        if busy := [task_id for task_id, pid in pids.items() if processes.fingerprint(pid)]:
            raise Conflict(
                f"Workers are still running {', '.join(busy)}. Wait for them.",
                *(Remedy("reclaim", (one,), purpose="Or") for one in busy),
            )
        malformed.extend(dict.fromkeys(value.task_id for value in store.malformed.all()))

    copied = target.storage.copy_from(source.path, inspect, lambda store: _adapt_to_server(source, store))
    if (details := source.backend.read(details_file(source))) is not None:
        target.backend.write(details_file(target), details.decode("utf-8-sig"))
    if rules := own_rules(source):
        target.backend.write(target.house_rule_files[-1], rules)
    return copied, malformed


def _adapt_to_server(source: Board, store: Store) -> None:
    """Adjust the copied board for a server, which has several hosts and no Hermes.

    Tasks hidden from Hermes are shown again, and tasks whose worker has ended are requeued. Each workspace is marked
    with its host, and logs are copied into the database.
    """
    for task_id in store.hidden.candidates():
        store.hidden.reveal(task_id)
    for task in store.queue.running():
        if task.worker_pid:
            end_run(store, task, reclaimed(task, "its worker had ended"))
    for task_id in store.runs.tasks_with_any():
        store.workspaces.update(task_id, host=source.home.host)
        if (log := source.log(task_id)).is_file():
            with log.open("rb") as file:
                store.logs.add(task_id, 0, 0, abridged(file.fileno(), _LOG_END_BYTES, _LOG_END_BYTES), 0)
