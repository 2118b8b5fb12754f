"""How an operation gets its connection to a model. A command opens one for each request; a server keeps some open."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from orchestrator.home import Home

if TYPE_CHECKING:
    from orchestrator.config import Config, Slot
    from orchestrator.llm.connection import Connection
    from orchestrator.llm.transport import Progress

_KEEP_LOADED_SECONDS = 300


class Models:
    @contextmanager
    def connected(
        self, home: Home, config: "Config", slot: "Slot", override: str | None, progress: "Progress"
    ) -> Iterator["Connection"]:
        from orchestrator.triage.models import connect

        with connect(home, config, slot, override) as connection:
            yield connection


class CachedModels(Models):
    """The embedded model is slow to load and fills the machine. So requests take turns with one, which stays loaded."""

    def __init__(self) -> None:
        self._embedded: Connection | None = None
        self._turn = threading.Lock()
        self._unloading: threading.Timer | None = None

    @contextmanager
    def connected(
        self, home: Home, config: "Config", slot: "Slot", override: str | None, progress: "Progress"
    ) -> Iterator["Connection"]:
        from orchestrator.triage.models import connect

        connection = connect(home, config, slot, override)
        if connection.endpoint.api != "embedded":
            with connection:
                yield connection
            return
        progress.update("waiting for the embedded model")
        with self._turn:
            if self._embedded and self._embedded.endpoint.model == connection.endpoint.model:
                connection.transport = self._embedded.transport
            else:
                self.close()
            self._embedded = connection
            try:
                yield connection
            finally:
                self._unload_later()

    def close(self) -> None:
        if self._embedded:
            self._embedded.transport.close()

    def _unload_later(self) -> None:
        def unload() -> None:
            with self._turn:
                if self._unloading is threading.current_thread():
                    self.close()

        if self._unloading:
            self._unloading.cancel()
        self._unloading = threading.Timer(_KEEP_LOADED_SECONDS, unload)
        self._unloading.daemon = True
        self._unloading.start()
