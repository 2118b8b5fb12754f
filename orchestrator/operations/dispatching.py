"""Running the work: one tick, the daemon, a host's runner, and the clean-up afterwards."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace

from orchestrator import agents, config
from orchestrator.board.board import Board
from orchestrator.dispatch.daemon import DispatchResult, dispatch_once, run_daemon
from orchestrator.dispatch.lander import Turn
from orchestrator.dispatch.tick import Options as Options
from orchestrator.dispatch.tick import Tick as Tick
from orchestrator.domain.task import Actor
from orchestrator.home import Home
from orchestrator.landing.cleanup import free_folders
from orchestrator.landing.finished import record_merges
from orchestrator.locks import locked
from orchestrator.operations.permissions import require_person
from orchestrator.planning.attempts import Outcome
from orchestrator.store import backend_of
from orchestrator.views.news import news_of
from orchestrator.workspaces.masked_copy import delete_unused_copies

_DAY = 24 * 3600


def dispatch(
    home: Home, actor: Actor, options: Options, on_wait: Callable[[str], None] = lambda _: None
) -> DispatchResult:
    """One tick. It returns when the cards that it auto-decomposes are planned, and finished work has been landed."""
    if not options.dry_run:
        require_person(actor, "dispatch")
    return dispatch_once(home, replace(options, land=_land_queue), on_wait, news=news_of)


def keep_dispatching(
    home: Home,
    actor: Actor,
    options: Options,
    stop: threading.Event,
    on_start: Callable[[], None],
    on_tick: Callable[[Tick], None],
    on_plan: Callable[[Outcome], None],
) -> None:
    from orchestrator.operations.syncing import POLLS

    require_person(actor, "start a dispatcher")
    home.ensure()
    with _showing_use_of_server(home):
        on_start()
        run_daemon(home, replace(options, land=_land_queue), stop, on_tick, on_plan, POLLS, news=news_of)


def _land_queue(board: Board, dry_run: bool) -> Iterator[Turn]:
    # Imported only once a board has something to land.
    from orchestrator.operations.merge_queue import land_queue

    return land_queue(board, dry_run)


def connect_hermes(home: Home, actor: Actor, profiles: Sequence[str]) -> list[str]:
    """Lets Hermes's workers report to a board on a server. Returns the config files that were changed."""
    require_person(actor, "change a profile")
    backend_of(home).runner_registry()
    home.ensure()
    chosen = [home.roster.get(name) for name in profiles] or home.roster.all()
    programs = {one.name: agents.in_lane(one.agent or agents.HOST) for one in chosen if not one.command}
    return [str(one.connect(home.roster.folder(name))) for name, one in programs.items() if one and one.connect]


def serve_runs(
    home: Home,
    actor: Actor,
    profiles: Sequence[str],
    *,
    concurrency: int | None,
    patience: int,
    drain: threading.Event,
    quit: threading.Event,
    log: Callable[[str], None],
) -> None:
    """Makes this process a runner for these profiles, or for all. `drain` lets its runs finish; `quit` does not."""
    require_person(actor, "start a runner")
    # This refuses a home without a server, before the import that needs the postgres extra.
    backend_of(home).runner_registry()
    from orchestrator.dispatch.remote import runner

    home.ensure()
    names = [home.roster.get(name).name for name in profiles]
    slots = concurrency or max(1, config.load(home).kanban.max_spawn)
    with _showing_use_of_server(home):
        runner.serve_runs(home, runner.RunnerOptions(names, slots, patience), drain, quit, log)


def _showing_use_of_server(home: Home) -> AbstractContextManager[object]:
    """Lets `stop --all`, in a shell that lacks the server's URL, know that it would miss this work."""
    return locked(home.server_lock, wait=1, shared=True) if home.database_url else nullcontext()


@dataclass
class Collected:
    """What `gc` deleted."""

    workspaces: list[str] = field(default_factory=list)
    # The folders of closed tasks that stay, each with the reason.
    kept: dict[str, str] = field(default_factory=dict)
    events: int = 0
    logs: int = 0


def collect_garbage(board: Board, actor: Actor, *, event_days: int, log_days: int) -> Collected:
    """Deletes closed tasks' spent folders, and their events and logs past the given ages."""
    require_person(actor, "run gc")
    delete_unused_copies(board.home)
    if not board.exists():
        return Collected()
    with board.write() as store:
        record_merges(board, store)
        collected = Collected(*free_folders(board, store))
        busy = {worker.task_id for worker in store.workers.all()}
        with store.transaction():
            collected.events = store.events.forget_before(store.now() - event_days * _DAY)
        store.search.verify()
        old_logs = []
        for log in board.log("any").parent.glob("*.log*"):
            owner = store.tasks.find(log.name.partition(".")[0])
            is_old = log.stat().st_mtime < store.clock() - log_days * _DAY
            if is_old and owner and owner.closed and owner.id not in busy:
                old_logs.append(log)
        collected.logs = board.storage.delete_logs(store, old_logs, store.now() - log_days * _DAY)
    return collected
