"""Carries runs from dispatchers to runners, through Procrastinate. Each runner has a queue of its own name."""

import asyncio
import logging
import threading
from collections.abc import Callable
from contextlib import suppress

import procrastinate
import psycopg
from procrastinate.exceptions import ConnectorException
from procrastinate.worker import Worker
from psycopg_pool import AsyncConnectionPool

from orchestrator.domain.problem import StoreError
from orchestrator.store.postgres.connections import BEATS, Connection, Server, conninfo

_TASK = "start_run"
_DAY = 24 * 3600
# It is never opened: each job goes through the connection of the claim's own transaction.
_SENDER = procrastinate.App(connector=procrastinate.SyncPsycopgConnector())

# A runner reports a lost connection in one line, so the libraries' own tracebacks are silenced.
for _library in ("procrastinate", "psycopg"):
    logging.getLogger(_library).addHandler(logging.NullHandler())


def enqueue(server: Server, connection: Connection, slug: str | None, runner: str, run_id: int) -> None:
    ours, connection.cursor_factory = connection.cursor_factory, psycopg.Cursor
    try:
        _SENDER.configure_task(_TASK, queue=runner, connection=connection).defer(board=slug, run_id=run_id)
    except ConnectorException:
        raise StoreError(f"Cannot use {server}: the run could not be queued.") from None
    finally:
        connection.cursor_factory = ours


class Receiver:
    """Procrastinate's worker, started again whenever it stops, as it does for good after a long outage.

    A job ends as soon as its run has started, so stopping never has to wait for one.
    """

    def __init__(
        self, server: Server, runner: str, at_once: int, patience: float, start: Callable[[str, int], None]
    ) -> None:
        self._server, self._runner, self._at_once, self._start = server, runner, at_once, start
        self._beat = patience / BEATS
        self._worker: Worker | None = None

    @property
    def worker_id(self) -> int | None:
        """The id of the Procrastinate worker whose heartbeat stands for this runner. It changes at each restart."""
        return self._worker.worker_id if self._worker else None

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            with suppress(Exception):
                asyncio.run(self._receive(stop))
            self._worker = None
            stop.wait(self._beat / 2)

    async def _receive(self, stop: threading.Event) -> None:
        # Left to itself, the pool waits ever longer between tries, and notices the server's return late.
        pool = AsyncConnectionPool(
            conninfo(self._server),
            min_size=1,
            max_size=2,
            open=False,
            timeout=2 * self._beat,
            reconnect_timeout=self._beat,
            check=AsyncConnectionPool.check_connection,
        )
        try:
            await pool.open(wait=True, timeout=2 * self._beat)
            await self._work(pool, stop)
        finally:
            await pool.close(timeout=0)

    async def _work(self, pool: AsyncConnectionPool, stop: threading.Event) -> None:
        app = procrastinate.App(connector=procrastinate.PsycopgConnector())
        app.task(name=_TASK)(self._job)
        async with app.open_async(pool):
            # Retry the jobs that this runner fetched before a restart. Starting a run twice does nothing.
            for job in await app.job_manager.get_stalled_jobs(queue=self._runner, seconds_since_heartbeat=0):
                await app.job_manager.retry_job(job)
            self._worker = worker = Worker(
                app,
                queues=[self._runner],
                concurrency=self._at_once,
                delete_jobs="always",
                install_signal_handlers=False,
                fetch_job_polling_interval=self._beat,
                update_heartbeat_interval=self._beat,
                shutdown_graceful_timeout=self._beat,
                # With the default, the first runner back after an outage would delete the others' heartbeats.
                stalled_worker_timeout=_DAY,
            )
            running = asyncio.create_task(worker.run())  # type: ignore[no-untyped-call]
            while not (running.done() or stop.is_set()):
                await asyncio.wait([running], timeout=0.2)
            worker.stop()  # type: ignore[no-untyped-call]
            await running

    async def _job(self, board: str, run_id: int) -> None:
        # Starting may be slow. A daemon thread lets the event loop close without waiting for it.
        thread = threading.Thread(target=self._start, args=(board, run_id), daemon=True)
        thread.start()
        while thread.is_alive():
            await asyncio.sleep(0.02)
