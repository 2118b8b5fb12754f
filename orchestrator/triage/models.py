"""Connects to the model that is configured for a slot, and runs several jobs on it at once."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import TypeVar

from orchestrator.config import Config, Slot
from orchestrator.credentials import Credentials
from orchestrator.home import Home
from orchestrator.llm.connection import Connection
from orchestrator.llm.endpoint import resolve

S = TypeVar("S")
T = TypeVar("T")


def connect(home: Home, config: Config, slot: Slot, override: str | None) -> Connection:
    return Connection(resolve(config, Credentials.load(home), slot, override))


def map_concurrently(connection: Connection, job: Callable[[S], T], subjects: Iterable[S]) -> Iterator[T]:
    """Run `job` on each subject, as many at once as the model allows. Yields the results as they finish."""
    subjects = list(subjects)
    if min(len(subjects), connection.concurrency) <= 1:
        yield from map(job, subjects)
        return
    pool = ThreadPoolExecutor(connection.concurrency)
    try:
        yield from (done.result() for done in as_completed([pool.submit(job, subject) for subject in subjects]))
    finally:
        # After an interruption, cancel the jobs that have not started, so that they spend nothing.
        pool.shutdown(wait=False, cancel_futures=True)
