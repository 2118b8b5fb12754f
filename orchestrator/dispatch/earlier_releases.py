"""Ends the daemons and runners that an earlier release left running.

Such a daemon may know no pause, and goes on writing to a board that has been upgraded under it. Such a runner cannot
read an upgraded board, so no request to stop reaches its workers. Later ones obey the pause, and exit by themselves at
a format that they do not know. The locks that a process holds tell the two kinds apart, whatever the formats' numbers.
"""

import time
from pathlib import Path

import psutil

from orchestrator import processes
from orchestrator.board.board import Board
from orchestrator.dispatch.supervise import KILL_AFTER_SECONDS, Supervisor, TickReport
from orchestrator.home import Home
from orchestrator.locks import is_held_by
from orchestrator.store.backend import backend_of
from orchestrator.store.store import Store

# On a server, a daemon may move its lock to another connection between the question and the look at its sockets.
_LOOKS = 3
_SECONDS_BETWEEN_LOOKS = 0.1


def end_daemons(home: Home) -> list[int]:
    """Ends those that provably hold the home's old lock, and returns their pids. Their workers go on."""
    backend, ended = backend_of(home), []
    for _ in range(_LOOKS):
        if not backend.is_taken(home.old_daemon_lock):
            break
        found = [one for one in _running("daemon", "serve") if backend.is_held_by(home.old_daemon_lock, one.pid)]
        ended += processes.end_all(found, KILL_AFTER_SECONDS)
        time.sleep(_SECONDS_BETWEEN_LOOKS)
    return ended


def surviving_daemon(home: Home) -> str | None:
    """What to tell a person if such a daemon still runs: it is another user's, say, or on another host."""
    backend = backend_of(home)
    if not backend.is_taken(home.old_daemon_lock):
        return None
    suspects = [
        str(one.pid)
        for one in _running("daemon", "serve")
        if _may_serve(one, home) and not backend.is_held_by(home.daemon_lock, one.pid)
    ]
    clues = [f"It holds {backend.describe_lock(home.old_daemon_lock)}."]
    clues += [f"On this host it may be pid {' or '.join(suspects)}."] if suspects else []
    return (
        "A daemon of an earlier release could not be ended, and may go on starting work. "
        f"{' '.join(clues)} End it, and run this again."
    )


def end_runners(home: Home) -> dict[str, int]:
    """Kills this home's, whose guards then kill their workers. Returns each one's pid by the last part of its name."""
    ended = {}
    name_locks = list(home.runner_names.glob("*.lock"))
    for process in _running("worker") if name_locks else ():
        held = [lock for lock in name_locks if is_held_by(lock, process.pid)]
        # SIGTERM would let the runs finish.
        if held and not is_held_by(home.runner_lock, process.pid) and processes.end_all([process], 0):
            ended[held[0].stem] = process.pid
    return ended


def settle_runs(board: Board, store: Store, ended_runners: dict[str, int]) -> None:
    """Does what the runners that were killed would have done with the requests to stop their workers."""
    for run_id, runner in [(worker.run_id, worker.runner or "") for worker in store.workers.all()]:
        if runner.rpartition("/")[2] in ended_runners:
            supervisor = Supervisor(board, store, TickReport(), 1, 0, processes.ProcessGroups(), runner)
            deadline = time.monotonic() + 2 * KILL_AFTER_SECONDS
            while (worker := store.workers.find(run_id)) and supervisor.watch(worker) and time.monotonic() < deadline:
                time.sleep(0.02)


def _running(*verbs: str) -> list[psutil.Process]:
    """This host's processes whose command line is Triago's, with one of these verbs."""
    return [
        process
        for process in psutil.process_iter(["cmdline"])
        if {*verbs} & {*(words := process.info["cmdline"] or [])}
        and {"triago", "orchestrator"} & {Path(word).name for word in words}
    ]


def _may_serve(process: psutil.Process, home: Home) -> bool:
    """Daemons of several homes may share a server. On SQLite, one that names another home is ruled out."""
    named = processes.variable_of(process.pid, "HERMES_HOME")
    return bool(home.database_url) or not named or Home.locate({"HERMES_HOME": named}).root == home.root
