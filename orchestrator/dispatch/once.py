"""`triago dispatch`: one tick, seen through to its end."""

import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass

from orchestrator.dispatch.supervise import GRACE_SECONDS
from orchestrator.dispatch.tick import Dispatcher, Options, Tick
from orchestrator.home import Home
from orchestrator.notify.notifier import Notifier
from orchestrator.store.backend import backend_of
from orchestrator.triage.outcome import Outcome

# After the work has been started. What is not sent by then stays in the outbox.
_NOTIFYING_SECONDS = 5


@dataclass(frozen=True)
class Finished:
    tick: Tick
    decomposed: list[Outcome]


def dispatch_once(
    home: Home, options: Options, waiting: Callable[[str], None], clock: Callable[[], float] = time.time
) -> Finished:
    with closing(Dispatcher(home, options, clock)) as dispatcher:
        tick = dispatcher.tick()
        deadline = time.monotonic() + 2 * GRACE_SECONDS
        # No later tick may come to finish off a worker that was told to stop.
        while tick.stopping and time.monotonic() < deadline:
            waiting("waiting for a worker to stop")
            time.sleep(0.02)
            tick.stopping = False
            for board in dispatcher.stores:
                with backend_of(home).locked(board.tick_lock, wait=1) as had:
                    supervisor = dispatcher.supervisor(board, tick.reports[board])
                    doomed = [worker for worker in supervisor.store.workers.all() if worker.stop_reason]
                    tick.stopping |= not had or sum(map(supervisor.watch, doomed)) > 0
        waiting(f"decomposing {', '.join(tick.auto.started)}" if tick.auto.started else "")
        dispatcher.auto.wait()
        if not (options.dry_run or backend_of(home).is_taken(home.daemon_lock)):
            waiting("sending notifications")
            notifier = Notifier(home, options.board, clock=clock)
            notifier.look()
            notifier.wait(_NOTIFYING_SECONDS)
            tick.notices += notifier.problems
        finished = dispatcher.auto.finished
        return Finished(tick, [finished.get() for _ in range(finished.qsize())])
