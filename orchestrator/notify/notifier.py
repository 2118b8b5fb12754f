"""Runs beside the dispatcher, and tells subscribers about new events.

It works in two steps. First it turns new events into messages in the outbox. Then it sends the outbox, and retries what
fails. Each address has its own thread, so a slow address delays no other.
"""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from hashlib import sha256

from orchestrator import agents
from orchestrator.board.board import Board, all_boards
from orchestrator.domain.problem import TriagoError
from orchestrator.domain.task import Event, Task
from orchestrator.home import Home
from orchestrator.notify import digest
from orchestrator.notify.addresses import NotSent
from orchestrator.notify.messages import PLANNING_EVENTS, RUN_ENDINGS, gate_to_chats, message_for
from orchestrator.notify.subscriptions import Relay, Route, route, subscribe_subtasks
from orchestrator.secrecy.gate import Gate
from orchestrator.store import backend_of
from orchestrator.store.store import Store
from orchestrator.store.subscriptions import WHOLE_BOARD, Address, Message, Subscription

Router = Callable[[Address, str | None], Route]

_POLL_SECONDS = 2.0
# How often every board is read, if a dispatcher says which boards have changed.
_ROUND_SECONDS = 30
_MOST_SENDERS = 16
# How many senders may use a board at once, since each takes a connection.
_MOST_CONNECTED = 2
# A busy board wakes the notifier at every change, so it pauses between passes.
_DEBOUNCE_SECONDS = 0.2
_SHUTDOWN_SECONDS = 2.0
# Finding a board's news may run git, so it takes at most this share of the time.
_NEWS_SHARE = 0.05
_NEWS_SECONDS = 2
# How often it is found while the board has no new event. A base branch or a profile may have changed.
_IDLE_NEWS_SECONDS = 25

_FOLLOWED = (*PLANNING_EVENTS, "decomposed")

_FIRST_WAIT_SECONDS = 2
_LONGEST_WAIT_SECONDS = 900
_LONGEST_RETRY_AFTER_SECONDS = 6 * 3600
_KEPT_SECONDS = 7 * 24 * 3600
# These statuses may mean that the message itself is unacceptable. Retrying it for days would hold up later ones.
_REFUSALS = (400, 413, 422)
_MAX_REFUSALS = 10


class Notifier:
    def __init__(
        self,
        home: Home,
        board: Board | None = None,
        *,
        relay: Relay | None = None,
        news: digest.NewsSource | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        """Without `board`, the notifier serves every board in the home.

        `news` is passed in because it comes from the views, a higher layer. Subscribers to whole boards need it.
        """
        self._news = news
        # For each board: its last event when its news was found, and when to look again with and without a new one.
        self._news_found: dict[Board, tuple[int, float, float]] = {}
        self._home, self._board, self._relay, self._clock = home, board, relay, clock
        self._senders: dict[tuple[Board, Address, str | None], threading.Thread] = {}
        self._wake = threading.Event()
        self._problems: dict[object, str] = {}
        # The boards that have changed, or that have messages waiting.
        self._due: set[Board] = set()
        self._connected = threading.Semaphore(_MOST_CONNECTED)

    @property
    def problems(self) -> list[str]:
        """What is failing at present."""
        return list(self._problems.copy().values())

    def wake(self, changed: Iterable[Board] = ()) -> None:
        self._due.update(changed)
        self._wake.set()

    @contextmanager
    def running(self, *, is_told_of_changes: bool = False) -> Iterator["Notifier"]:
        stop = threading.Event()

        def poll() -> None:
            next_round = 0.0
            while not stop.is_set():
                self._wake.clear()
                if every_board := not is_told_of_changes or time.monotonic() >= next_round:
                    next_round = time.monotonic() + _ROUND_SECONDS
                self._guarded(None, partial(self.look, every_board=every_board))
                stop.wait(_DEBOUNCE_SECONDS)
                self._wake.wait(0 if stop.is_set() else _POLL_SECONDS)

        thread = threading.Thread(target=poll, daemon=True)
        thread.start()
        try:
            yield self
        finally:
            stop.set()
            self.wake()
            thread.join(_SHUTDOWN_SECONDS)
            # Let senders finish. A message that was sent but is still in the outbox would be sent twice.
            self.wait(_SHUTDOWN_SECONDS)

    def look(self, *, every_board: bool = True) -> None:
        """Queue what is new, and start sending what is due."""
        if every_board:
            self._due.update([self._board] if self._board else all_boards(self._home))
        for board in list(self._due):
            self._due.discard(board)
            self._guarded(board, partial(self._look_at, board))
            if board in self._problems:
                self._due.add(board)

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
            # The thread must survive, since nothing would restart it. The error's text is left out, as it may quote a
            # URL.
            self._problems[subject] = f"notifications wait: unexpected {type(error).__name__}"

    def _look_at(self, board: Board) -> None:
        router = cache(partial(route, self._home, relay=self._relay))
        with board.read() as store:
            is_behind, heads = any(_unread(store, router)), store.outbox.heads()
            followers = [
                one for one in store.board_subscriptions.all() if router(one.address, one.notifier_profile).send
            ]
        if is_behind:
            with board.write(self._clock) as store:
                _collect(board, store, router)
                heads = store.outbox.heads()
        if followers:
            # Trouble in finding the news must not hold up other messages.
            self._guarded((board, WHOLE_BOARD), partial(self._tell_news, board, followers))
            with board.read() as store:
                heads = store.outbox.heads()
        self._senders = {key: sender for key, sender in self._senders.items() if sender.is_alive()}
        if heads:
            self._due.add(board)
        for head in heads:
            key, send = (board, *head.queue), router(*head.queue).send
            if (
                send
                and head.next_at <= self._clock()
                and key not in self._senders
                and len(self._senders) < _MOST_SENDERS
            ):
                drain = partial(self._drain, *key)
                self._senders[key] = threading.Thread(target=self._guarded, args=(key, drain), daemon=True)
                self._senders[key].start()

    def _tell_news(self, board: Board, followers: list[Subscription]) -> None:
        now, started = self._clock(), time.monotonic()
        with board.read() as store:
            last_event = store.events.last_id()
            seen, soonest, latest = self._news_found.get(board, (0, 0.0, 0.0))
            if not self._news or (last_event == seen and now < latest):
                return
            ready = [one for one in followers if digest.can_be_told(store, one, now)]
            if now < soonest or len(ready) < len(followers):
                self._due.add(board)
            if now < soonest or not ready:
                return
            news = self._news(board, store)
            behind = [one for one in ready if digest.is_behind(store, one, news, now)]
        rest = max(_NEWS_SECONDS, (time.monotonic() - started) / _NEWS_SHARE)
        idle_rest = max(rest, _IDLE_NEWS_SECONDS) if len(ready) == len(followers) else rest
        self._news_found[board] = last_event, now + rest, now + idle_rest
        if not behind:
            return
        with board.write(self._clock) as store:
            gate = gate_to_chats(board, store)
            with store.transaction():
                # Another dispatcher may have told them, or they may have unsubscribed.
                for one in store.board_subscriptions.all():
                    if one in behind and digest.can_be_told(store, one, self._clock()):
                        digest.tell(board, store, gate, one, news)

    def _drain(self, board: Board, address: Address, profile: str | None) -> None:
        name = sha256(f"{board.slug} {address} {profile}".encode()).hexdigest()[:16]
        # Other dispatchers send from the same outbox. A lock is used, and not a mark on the message, because a lock is
        # freed when its holder dies.
        with backend_of(self._home).locked(self._home.state_folder / "notify" / f"{name}.lock", wait=0) as acquired:
            if not acquired:
                return
            while send := route(self._home, address, profile, self._relay).send:
                with self._opened(board) as store:
                    head = store.outbox.head(address, profile)
                if head is None or head.next_at > self._clock():
                    break
                self._deliver(board, head, send)
        # Another address may be waiting for a sender.
        self.wake()

    def _deliver(self, board: Board, message: Message, send: Callable[[str], None]) -> None:
        try:
            send(message.text)
        except NotSent as failure:
            with self._opened(board) as store:
                _retry_later(store, message, failure)
            raise NotSent(f"{message.address}: {failure}") from None
        with self._opened(board) as store, store.transaction():
            store.outbox.remove(message)

    @contextmanager
    def _opened(self, board: Board) -> Iterator[Store]:
        with self._connected, board.write(self._clock) as store:
            yield store


def _collect(board: Board, store: Store, router: Router) -> None:
    """Turn new events into messages. Adding a message and advancing its subscription share a transaction."""
    # Making the gate may run git, which a transaction must not wait for.
    gate = gate_to_chats(board, store)
    with store.transaction():
        store.subscriptions.forget_removed()
        for subscription, task, events, has_ended in list(_unread(store, router)):
            if task:
                _queue(board, store, gate, subscription, task, events)
            if has_ended:
                store.subscriptions.remove(subscription)


def _unread(store: Store, router: Router) -> Iterator[tuple[Subscription, Task | None, list[Event], bool]]:
    """Yield each subscription that needs attention, with its task, its new events, and whether it has ended."""
    for subscription in store.subscriptions.with_news(RUN_ENDINGS, _FOLLOWED):
        route = router(subscription.address, subscription.notifier_profile)
        task = store.tasks.find(subscription.task_id)
        if task and (route.send is None or _is_completion_unconfirmed(store, task)):
            continue
        events = [
            event
            for event in store.events.of(subscription.task_id)
            if (event.kind in _FOLLOWED and event.id > (subscription.followed_to or 0))
            or (event.kind in RUN_ENDINGS and event.id > subscription.last_event_id and not route.is_served_by_hermes)
        ]
        # Each step of planning makes the earlier ones old news.
        outdated = [event for event in events if event.kind in PLANNING_EVENTS][:-1]
        events = [event for event in events if event not in outdated]
        has_ended = task is None or (task.closed and not route.is_served_by_hermes)
        if events or has_ended or subscription.followed_to is None:
            yield subscription, task, events, has_ended


def _is_completion_unconfirmed(store: Store, task: Task) -> bool:
    """A Hermes worker's completion is final only after the worker has exited and the dispatcher has checked it."""
    lanes = [worker.lane for worker in store.workers.all() if worker.task_id == task.id] if task.finished else []
    return "adopted" in lanes or any(one.writes_the_board for one in map(agents.in_lane, lanes) if one)


def _queue(board: Board, store: Store, gate: Gate, subscription: Subscription, task: Task, events: list[Event]) -> None:
    if subscription.followed_to is None or any(event.kind == "decomposed" for event in events):
        subscribe_subtasks(store, subscription)
    for event in events:
        if text := message_for(board, store, gate, task, event):
            store.outbox.add(subscription, text)
            if event.kind == "completed":
                digest.note_completion(store, subscription.address, task)
        if event.kind in RUN_ENDINGS:
            store.subscriptions.advance(subscription, event.id)
    store.subscriptions.follow_to(subscription, store.events.last_id())


def _retry_later(store: Store, message: Message, failure: NotSent) -> None:
    with store.transaction():
        if next_at := _next_try(message, failure, store.now()):
            store.outbox.put_off(message, next_at, str(failure))
            return
        store.outbox.remove(message)
        if store.tasks.find(message.task_id):
            store.events.add(message.task_id, "notification_dropped", {"to": str(message.address), "why": str(failure)})


def _next_try(message: Message, failure: NotSent, now: int) -> int | None:
    """When to send the message again, or None to give up."""
    is_refused = failure.status in _REFUSALS and message.attempts + 1 >= _MAX_REFUSALS
    # A subscriber to the board has only one message waiting, so that can be kept for any time.
    if is_refused or (now - message.created_at > _KEPT_SECONDS and message.task_id != WHOLE_BOARD):
        return None
    wait = min(_FIRST_WAIT_SECONDS << min(message.attempts, 20), _LONGEST_WAIT_SECONDS)
    # One second more than the server asked for, because `now` was rounded down.
    return now + int(max(wait, min(failure.retry_after + 1, _LONGEST_RETRY_AFTER_SECONDS)))
