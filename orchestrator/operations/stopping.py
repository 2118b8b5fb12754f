"""Stopping work and letting it go on: `stop`, `pause` and `resume`."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from itertools import chain
from typing import Any

from orchestrator import limits
from orchestrator.backlog.starting import Start
from orchestrator.board import holds
from orchestrator.board.automation import Pause, hermes_pause, own_pause, store_pause
from orchestrator.board.board import Board, all_boards
from orchestrator.board.bounds import added_below
from orchestrator.board.dependencies import settle
from orchestrator.board.holds import STOPS, HoldCause
from orchestrator.board.situation import Situation, gateway_dispatches
from orchestrator.board.waits import HOLDS, NEEDY, first_wait
from orchestrator.domain.problem import Conflict, Problem, Remedy, StoreError, TriagoError
from orchestrator.domain.records import frozen
from orchestrator.domain.task import Actor, Status, Task
from orchestrator.domain.wait import WaitKind
from orchestrator.hermes.hiding import hermes_uses_home, update_all_hidden
from orchestrator.home import DATABASE_URL, DEFAULT_BOARD, Home
from orchestrator.locks import is_held
from orchestrator.operations.network import allow_network
from orchestrator.operations.permissions import changing, opened, require_person
from orchestrator.operations.runs import ask_runs_to_stop, await_stopped_runs
from orchestrator.operations.takeover import HandedBack, hand_back
from orchestrator.operations.tasks import after_release
from orchestrator.store import backend_of
from orchestrator.store.store import Store
from prompts.overrides import HomeFileError

_LOCK_SECONDS = 30
_BOARDS_AT_ONCE = 16
_SERVER_IS_UNKNOWN = (
    f"A dispatcher or runner of this home works on PostgreSQL, but {DATABASE_URL} is not set here. "
    "Set it, and run this again."
)


@frozen
class OnBoard:
    board: str
    task_id: str
    title: str


@dataclass(kw_only=True)
class Outcome:
    # What could not be done. The rest was done all the same.
    problems: list[str] = field(default_factory=list)

    def json(self) -> dict[str, Any]:
        return {"ok": not self.problems} | asdict(self)


@dataclass
class Paused(Outcome):
    pause: Pause
    is_recorded: bool = True
    # The tasks whose runs were ended, and those whose runs go on.
    stopped: list[OnBoard] = field(default_factory=list)
    running: list[OnBoard] = field(default_factory=list)
    # How many processes that earlier runs had left on this host were ended.
    leftovers: int = 0
    warnings: list[str] = field(default_factory=list)


@dataclass
class Resumed(Outcome):
    was_paused: bool
    # Whether Hermes's emergency stop still holds. It holds Hermes's chats and jobs too, so Triago never lifts it.
    is_still_paused: bool = False
    # Tasks that were stopped by their ids.
    released: list[OnBoard] = field(default_factory=list)
    still_stopped: list[OnBoard] = field(default_factory=list)
    # Tasks that a person has taken over. Only their ids hand them back.
    still_open: list[OnBoard] = field(default_factory=list)


@frozen
class ResumedTask:
    task: Task
    # None unless it had been taken over.
    handed_back: HandedBack | None
    # What else a person must do before a task that was handed back goes on.
    still_waits: Problem | None
    start: Start | None = None

    def json(self) -> dict[str, Any]:
        facts = self.handed_back and asdict(self.handed_back) | {
            "still_waits": self.still_waits and str(self.still_waits)
        }
        start = self.start.json() if self.start else {}
        return {"ok": True, "status": self.task.status} | ({"handed_back": facts} if facts else {}) | start


def stop(board: Board, actor: Actor, task_id: str, reason: str = "") -> list[Task]:
    """Holds a task with its subtasks and the cards that their workers added. Returns those whose runs it ended."""
    require_person(actor, "stop a task")
    reason = limits.storable(reason)
    with opened(board, actor, task_id) as (store, task):
        # The hold comes first, so that no dispatcher starts the task again, whatever happens to this process.
        with store.transaction():
            if not (roots := _hold_family(store, task.id, actor, reason)):
                raise Conflict("Cannot stop ", task, f": its status is {task.status}.")
        stopped: list[Task] = []
        seen: set[str] = set()
        while roots := [root for root in roots if root.id not in seen]:
            seen.update(root.id for root in roots)
            tasks = [one for root in roots for one in [root, *store.parts.descendants(root.id)]]
            await_stopped_runs(board, store, asked := ask_runs_to_stop(board, store, tasks, reason), reason)
            stopped += [one for one in asked if one.status == Status.RUNNING]
            # A worker may have added a card before it died.
            with store.transaction():
                roots = _hold_family(store, task.id, actor, reason)
        return stopped


def _hold_family(store: Store, task_id: str, actor: Actor, reason: str) -> list[Task]:
    roots = [task for task in [store.tasks.get(task_id), *added_below(store, task_id)] if not task.closed]
    for root in roots:
        holds.hold(store, root.id, actor.name, HoldCause.STOP, reason)
    return roots


def pause(home: Home, actor: Actor, reason: str = "", *, stop_runs: bool = False) -> Paused:
    """Keeps automation from starting or planning anything. With `stop_runs`, it also ends every run."""
    from orchestrator.dispatch import daemon

    require_person(actor, "pause automation")
    reason = limits.storable(reason)
    misses_server = not home.database_url and is_held(home.server_lock, by_sharers=True)
    if misses_server and not any(board.exists() for board in _boards(home)):
        raise Conflict(f"Nothing was stopped or paused. {_SERVER_IS_UNKNOWN}")
    done = _record_pause(home, Pause(actor.name, int(time.time()), reason))
    if misses_server:
        done.problems.append(f"Only the boards in files are paused. {_SERVER_IS_UNKNOWN}")
    # These end before the workers are listed, so that they start none after that.
    daemons = daemon.end_daemons(home)
    runners = daemon.end_runners(home) if stop_runs and home.database_url else {}
    for kind, pids in (("daemon", daemons), ("runner", runners.values())):
        done.warnings += [
            f"Ended a {kind} of an earlier release (pid {pid}). Start a new one to go on." for pid in pids
        ]
    # A tick that began before the pause may be starting workers. It holds this lock until it has recorded them.
    with _noting(done.problems, "dispatchers"), backend_of(home).locked(home.spawn_lock, wait=_LOCK_SECONDS) as is_free:
        if not is_free:
            done.problems.append(f"A dispatcher has been starting workers for {_LOCK_SECONDS} s. Run this again.")

    def on_board(board: Board) -> list[OnBoard]:
        """The tasks that were running."""
        with _noting(done.problems, f"board {board.slug}"):
            if not board.exists():
                return []
            with board.write() as store:
                if hermes_uses_home(home):
                    update_all_hidden(board, store)
                tasks = store.queue.running()
                if stop_runs:
                    with_workers = filter(None, (store.tasks.find(worker.task_id) for worker in store.workers.all()))
                    tasks = ask_runs_to_stop(board, store, [*tasks, *with_workers], reason)
                    daemon.settle_runs(board, store, runners)
                    await_stopped_runs(board, store, tasks, reason)
                return [OnBoard(board.slug, task.id, task.title) for task in tasks if task.status == Status.RUNNING]
        return []

    # A board that is locked, or whose worker is slow to die, must not keep the others waiting.
    with ThreadPoolExecutor(_BOARDS_AT_ONCE) as pool:
        (done.stopped if stop_runs else done.running).extend(chain.from_iterable(pool.map(on_board, _boards(home))))
    # This also reaches the workers of a board that could not be read. Those of a server that is not paused would only
    # be started again.
    if stop_runs and not misses_server:
        done.leftovers = _end_leftovers(home)
    if survivor := daemon.surviving_daemon(home):
        done.problems.append(survivor)
    if gateway_dispatches(home) and not backend_of(home).is_taken(home.daemon_lock):
        done.warnings.append(
            "A Hermes gateway is dispatching. It will start cards that Hermes adds from now on, "
            "unless Triago's daemon runs beside it."
        )
    return done


def _record_pause(home: Home, new: Pause) -> Paused:
    done = Paused(new)
    try:
        home.ensure()
        if not new.reason:
            done.pause = own_pause(home) or new
        store_pause(home, done.pause)
    except StoreError as error:
        by_hand = " To end a host's runs without the server, kill its runner." if home.database_url else ""
        raise StoreError("Nothing was stopped or paused. ", error, by_hand) from None
    except (OSError, HomeFileError) as error:
        # Ending the runs needs no room on the disk.
        done.is_recorded = False
        done.problems.append(f"The pause could not be stored, so work may start again: {error}")
    return done


def resume(home: Home, actor: Actor, *, only_pause: bool = False) -> Resumed:
    """Ends the pause. If there is none, it releases the tasks that `stop` holds.

    A task that was stopped for a reason of its own must not start because a pause ends. From then on, only its
    id resumes it, so that a second `resume` does no more than the first.
    """
    require_person(actor, "resume automation")
    done = Resumed(was_paused=own_pause(home) is not None)
    if done.was_paused:
        store_pause(home, None)
    if theirs := hermes_pause(home):
        done.is_still_paused = only_pause = True
        done.problems.append(str(theirs.problem))
    for board in _boards(home):
        with _noting(done.problems, f"board {board.slug}"):
            with board.read() as store:
                stopped = [store.tasks.get(task_id) for task_id in store.holds.with_cause(HoldCause.STOP)]
                lasting = map(store.tasks.get, store.holds.with_cause(HoldCause.LASTING_STOP))
                done.still_stopped += [OnBoard(board.slug, task.id, task.title) for task in lasting]
                taken_over = filter(None, map(store.tasks.find, store.takeovers.all()))
                done.still_open += [OnBoard(board.slug, task.id, task.title) for task in taken_over]
                hides_any = not store.hidden.is_empty()
            named = [OnBoard(board.slug, task.id, task.title) for task in stopped]
            if done.was_paused or only_pause:
                done.still_stopped += named
                if done.was_paused and stopped:
                    _keep_held(board, actor, stopped)
            else:
                for task in stopped:
                    with changing(board, actor, task.id) as (store, current):
                        holds.release(store, task.id, actor.name)
                        settle(store, current)
                done.released += named
            if hides_any:
                with board.write() as store:
                    update_all_hidden(board, store)
    return done


def resume_task(board: Board, actor: Actor, task_id: str) -> ResumedTask:
    """Hands back a task that was taken over, and ends its stop. Of any other task, it ends whatever hold it has."""
    require_person(actor, "resume a task")
    with opened(board, actor, task_id) as (store, task):
        handed_back = hand_back(board, store, actor, task)
        with store.transaction():
            if not handed_back:
                _check_may_release(store, actor, task)
                # The page's Release button comes here. Whoever ends a stop has not been told about the network.
                if not store.holds.has(task.id) and first_wait(
                    Situation(board, store), task, [WaitKind.OUTSIDERS_TEXT]
                ):
                    allow_network(board, store, actor, task)
            for card in added_below(store, task.id):
                if store.holds.cause_of(card.id) in STOPS:
                    holds.release(store, card.id, actor.name)
                    settle(store, card)
            if not handed_back or store.holds.cause_of(task.id) in STOPS:
                holds.release(store, task.id, actor.name)
            start = None if handed_back else after_release(board, store, actor, task.id)
            task = settle(store, store.tasks.get(task.id))
        wait = handed_back and first_wait(Situation(board, store), task, NEEDY.union(HOLDS))
        return ResumedTask(task, handed_back, wait.problem if wait else None, start)


def _check_may_release(store: Store, actor: Actor, task: Task) -> None:
    if (holder := holds.holder(store, task.id)) not in (None, task.id) and not store.holds.has(task.id):
        raise Conflict(task, " is held by its root.", Remedy("resume", (holder,), purpose="To go on"))
    if actor.is_agent and store.holds.has(task.id) and store.holds.cause_of(task.id) not in STOPS:
        raise Conflict(task, " was not stopped. It is held, and only a person can release it.")


def _keep_held(board: Board, actor: Actor, stopped: list[Task]) -> None:
    with board.write() as store, store.transaction():
        for task in stopped:
            if store.holds.cause_of(task.id) == HoldCause.STOP:
                store.holds.put(task.id, HoldCause.LASTING_STOP)


def _end_leftovers(home: Home) -> int:
    """A worker that reported may have left a process running on purpose, such as a server."""
    from orchestrator import processes
    from orchestrator.dispatch.supervise import KILL_AFTER_SECONDS

    folder = f"{home.board_folder(DEFAULT_BOARD)}/"
    return processes.end_leftovers(lambda brief: brief.startswith(folder), KILL_AFTER_SECONDS)


def _boards(home: Home) -> list[Board]:
    """Every board of the home, and the one that HERMES_KANBAN_DB names, which may lie elsewhere."""
    pinned = [Board.locate(home)] if home.environ.get("HERMES_KANBAN_DB") else []
    return list({board.path: board for board in [*pinned, *all_boards(home)]}.values())


@contextmanager
def _noting(problems: list[str], subject: str) -> Iterator[None]:
    """One failure, even of a kind that nobody foresaw, must not leave the rest running."""
    try:
        yield
    except Exception as error:
        problems.append(f"{subject}: {error if isinstance(error, TriagoError | OSError) else repr(error)}")
