"""Collects and sends messages beside the dispatcher. Each address has a thread, so a slow one delays no other."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from hashlib import sha256

from orchestrator.board.board import Board
from orchestrator.board.boards import all_boards
from orchestrator.errors import TriagoError
from orchestrator.home import Home
from orchestrator.notify.collecting import collect, has_news
from orchestrator.notify.failure import NotSent
from orchestrator.notify.routes import Relay, route
from orchestrator.store.commons import commons
from orchestrator.store.store import Store
from orchestrator.store.subscriptions import Address, Message

_LOOK_SECONDS = 2.0
# A busy board wakes us at every change.
_REST_SECONDS = 0.2
_PARTING_SECONDS = 2.0


class Notifier:
    def __init__(
        self,
        home: Home,
        board: Board | None = None,
        *,
        relay: Relay | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        """With no board, it serves all of the home's."""
        self._home, self._board, self._relay, self._clock = home, board, relay, clock
        self._senders: dict[tuple[Board, Address, str | None], threading.Thread] = {}
        self._wake = threading.Event()
        self._problems: dict[object, str] = {}

    @property
    def problems(self) -> list[str]:
        """What is failing at present."""
        return list(self._problems.copy().values())

    def wake(self) -> None:
        self._wake.set()

    @contextmanager
    def running(self) -> Iterator["Notifier"]:
        stop = threading.Event()

        def keep_looking() -> None:
            while not stop.is_set():
                self._wake.clear()
                self._guarded(None, self.look)
                stop.wait(_REST_SECONDS)
                self._wake.wait(0 if stop.is_set() else _LOOK_SECONDS)

        thread = threading.Thread(target=keep_looking, daemon=True)
        thread.start()
        try:
            yield self
        finally:
            stop.set()
            self.wake()
            thread.join(_PARTING_SECONDS)
            # A message that is under way and not crossed off would be sent again.
            self.wait(_PARTING_SECONDS)

    def look(self) -> None:
        """Queue what is new, and start sending what is due."""
        for board in [self._board] if self._board else all_boards(self._home):
            if board.exists():
                self._guarded(board, partial(self._look_at, board))

    def wait(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        for sender in list(self._senders.values()):
            sender.join(max(0, deadline - time.monotonic()))

    def _guarded(self, subject: object, step: Callable[[], None]) -> None:
        try:
            step()
            self._problems.pop(subject, None)
        except TriagoError as error:
            self._problems[subject] = f"notifications wait: {error}"
        except Exception as error:
            # Nobody is there to restart us. The error's own text might quote a URL.
            self._problems[subject] = f"notifications wait: unexpected {type(error).__name__}"

    def _look_at(self, board: Board) -> None:
        router = cache(partial(route, self._home, relay=self._relay))
        with board.read() as store:
            is_behind, heads = has_news(store, router), store.outbox.heads()
        if is_behind:
            with board.write(self._clock) as store:
                collect(board, store, router)
                heads = store.outbox.heads()
        self._senders = {key: sender for key, sender in self._senders.items() if sender.is_alive()}
        for head in heads:
            key, send = (board, *head.queue), router(*head.queue).send
            if send and head.next_at <= self._clock() and key not in self._senders:
                drain = partial(self._drain, *key)
                self._senders[key] = threading.Thread(target=self._guarded, args=(key, drain), daemon=True)
                self._senders[key].start()

    def _drain(self, board: Board, address: Address, profile: str | None) -> None:
        name = sha256(f"{board.slug} {address} {profile}".encode()).hexdigest()[:16]
        # Other dispatchers send too. A lock, unlike a mark on the message, is free again as soon as its holder dies.
        with commons(self._home).locked(self._home.state_folder / "notify" / f"{name}.lock", wait=0) as had:
            if not had:
                return
            with board.write(self._clock) as store:
                while (head := store.outbox.head(address, profile)) and head.next_at <= store.now():
                    if (send := route(self._home, address, profile, self._relay).send) is None:
                        return
                    _deliver(store, head, send)


def _deliver(store: Store, message: Message, send: Callable[[str], None]) -> None:
    try:
        send(message.text)
    except NotSent as failure:
        _put_off(store, message, failure)
        raise NotSent(f"{message.address}: {failure}") from None
    with store.transaction():
        store.outbox.remove(message)


def _put_off(store: Store, message: Message, failure: NotSent) -> None:
    with store.transaction():
        if next_at := failure.next_try(message, store.now()):
            store.outbox.put_off(message, next_at, str(failure))
            return
        store.outbox.remove(message)
        if store.tasks.find(message.task_id):
            store.events.add(message.task_id, "notification_dropped", {"to": str(message.address), "why": str(failure)})
