"""Statements on subscriptions, and on the messages that wait to be sent for them.

A subscription has two cursors. Hermes's gateway uses `last_event_id` too: the program that moves it past an event
sends that event's message, so none is sent twice. `triago_followed` is for the events that only Triago reports.
"""

import json
from collections.abc import Sequence
from dataclasses import astuple

from orchestrator.domain.records import frozen
from orchestrator.store.database import Statements, marks
from orchestrator.store.hermes_versions import inherited_columns

# In place of a task's id, in a subscription to a whole board and in its messages.
WHOLE_BOARD = ""

_ADDRESS = "platform = ? AND chat_id = ? AND thread_id = ?"
_KEY = f"task_id = ? AND {_ADDRESS}"
_SELECT = """
SELECT s.task_id, s.platform, s.chat_id, s.thread_id, s.user_id, s.notifier_profile, s.created_at, s.last_event_id,
       f.event_id
FROM kanban_notify_subs s LEFT JOIN triago_followed f
  ON (f.task_id, f.platform, f.chat_id, f.thread_id) = (s.task_id, s.platform, s.chat_id, s.thread_id)"""


@frozen(slots=True)
class Address:
    platform: str
    chat_id: str
    thread_id: str = ""

    def __str__(self) -> str:
        return ":".join(filter(None, astuple(self)))


@frozen(slots=True)
class Subscription:
    task_id: str
    address: Address
    user_id: str | None = None
    # The profile whose bot sends it.
    notifier_profile: str | None = None
    created_at: int = 0
    last_event_id: int = 0
    # Triago's own cursor. None until Triago has first read the subscription.
    followed_to: int | None = None

    @property
    def key(self) -> tuple[str, ...]:
        return (self.task_id, *astuple(self.address))


@frozen(slots=True)
class Message:
    id: int
    task_id: str
    address: Address
    notifier_profile: str | None
    text: str
    created_at: int
    attempts: int
    next_at: int
    error: str | None

    @property
    def queue(self) -> tuple[Address, str | None]:
        """Several profiles' bots may write to one chat, and each can fail alone."""
        return self.address, self.notifier_profile


@frozen(slots=True)
class Told:
    """What a subscriber to the whole board knows."""

    # The key of each piece of news, with the time at which it was first found gone, if it has gone.
    items: dict[str, int | None]
    # When the last message was written, and the seconds that must pass before the next.
    told_at: int = 0
    pause: int = 0


class Subscriptions(Statements):
    def all(self) -> list[Subscription]:
        return self._select("ORDER BY s.created_at, s.task_id", [])

    def of(self, task_id: str) -> list[Subscription]:
        return self._select("WHERE s.task_id = ? ORDER BY s.created_at", [task_id])

    def with_news(self, shared_kinds: Sequence[str], own_kinds: Sequence[str]) -> list[Subscription]:
        """Subscriptions that are new, have an unread event of these kinds, or whose task has ended.

        One with a malformed address is left out. Its cursor could not be moved, so its messages would repeat for ever.
        """
        has_key = self._db.is_text("s.task_id", "s.platform", "s.chat_id", "s.thread_id")
        shared, own = (marks(kinds) for kinds in (shared_kinds, own_kinds))
        clauses = f"""WHERE (f.event_id IS NULL
            OR NOT EXISTS (SELECT 1 FROM tasks WHERE id = s.task_id AND status NOT IN ('done', 'archived'))
            OR EXISTS (SELECT 1 FROM task_events e WHERE e.task_id = s.task_id AND (
                (e.id > CAST(COALESCE(s.last_event_id, 0) AS BIGINT) AND e.kind IN ({shared}))
                OR (e.id > f.event_id AND e.kind IN ({own}))))
            ) AND {has_key}
            ORDER BY (SELECT MAX(id) FROM task_events WHERE task_id = s.task_id)"""
        return self._select(clauses, [*shared_kinds, *own_kinds])

    def add(self, new: Subscription) -> bool:
        sql = """INSERT INTO kanban_notify_subs
                 (task_id, platform, chat_id, thread_id, user_id, notifier_profile, created_at, last_event_id)
                 VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING RETURNING 1"""
        values = [*new.key, new.user_id, new.notifier_profile, self._db.now(), new.last_event_id]
        return bool(self._db.write(sql, values))

    def inherit_extras(self, source: Subscription, target: Subscription) -> None:
        """Copy the columns that a newer Hermes has added, which tell its gateway how to reach the chat."""
        if names := ", ".join(inherited_columns(self._db, "kanban_notify_subs")):
            values = f"SELECT {names} FROM kanban_notify_subs WHERE {_KEY}"
            sql = f"UPDATE kanban_notify_subs SET ({names}) = ({values}) WHERE {_KEY} AND EXISTS ({values})"
            self._db.write(sql, [*source.key, *target.key, *source.key])

    def remove(self, one: Subscription) -> bool:
        self._db.write(f"DELETE FROM triago_followed WHERE {_KEY}", one.key)
        return bool(self._db.write(f"DELETE FROM kanban_notify_subs WHERE {_KEY} RETURNING 1", one.key))

    def forget_removed(self) -> None:
        """Delete the cursors of subscriptions that Hermes has deleted, since Hermes does not know of them."""
        key = "task_id, platform, chat_id, thread_id"
        self._db.write(f"DELETE FROM triago_followed WHERE ({key}) NOT IN (SELECT {key} FROM kanban_notify_subs)")

    def advance(self, one: Subscription, event_id: int) -> None:
        self._db.write(f"UPDATE kanban_notify_subs SET last_event_id = ? WHERE {_KEY}", [event_id, *one.key])

    def follow_to(self, one: Subscription, event_id: int) -> None:
        self._db.write(f"DELETE FROM triago_followed WHERE {_KEY}", one.key)
        self._db.write("INSERT INTO triago_followed VALUES (?, ?, ?, ?, ?)", [*one.key, event_id])

    def _select(self, clauses: str, values: Sequence[str]) -> list[Subscription]:
        rows = self._db.rows(f"{_SELECT} {clauses}", values)
        return [Subscription(row[0], Address(*row[1:4]), *row[4:]) for row in rows]


class BoardSubscriptions(Statements):
    """They have a table of their own, since Hermes's gateway expects a task in each row of its table."""

    def all(self) -> list[Subscription]:
        columns = "platform, chat_id, thread_id, user_id, notifier_profile, created_at"
        rows = self._db.rows(f"SELECT {columns} FROM triago_board_subs ORDER BY created_at, platform, chat_id")
        return [Subscription(WHOLE_BOARD, Address(*row[:3]), *row[3:]) for row in rows]

    def add(self, new: Subscription) -> None:
        sql = "INSERT INTO triago_board_subs VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"
        self._db.write(sql, [*astuple(new.address), new.user_id, new.notifier_profile, self._db.now()])

    def remove(self, address: Address) -> bool:
        self._db.write(f"DELETE FROM triago_told WHERE {_ADDRESS}", astuple(address))
        return bool(self._db.write(f"DELETE FROM triago_board_subs WHERE {_ADDRESS} RETURNING 1", astuple(address)))

    def told(self, address: Address) -> Told | None:
        """None for a subscription that was restored from an export, until a dispatcher has seen it."""
        rows = self._db.rows(f"SELECT items, told_at, pause FROM triago_told WHERE {_ADDRESS}", astuple(address))
        return Told(json.loads(rows[0][0]), *rows[0][1:]) if rows else None

    def put_told(self, address: Address, told: Told) -> None:
        self._db.write(f"DELETE FROM triago_told WHERE {_ADDRESS}", astuple(address))
        values = [*astuple(address), json.dumps(told.items), told.told_at, told.pause]
        self._db.write("INSERT INTO triago_told VALUES (?, ?, ?, ?, ?, ?)", values)

    def landed(self) -> list[tuple[str, str, str | None]]:
        """(task id, title, base branch), once for each card. A pull request must have held the card's last version.

        A merge by hand is left out: `gc` may record it months later.
        """
        return self._db.rows(
            """SELECT t.id, t.title, MAX(l.base_branch) FROM triago_landings l JOIN tasks t ON t.id = l.task_id
               WHERE l.state = 'merged' AND t.status IN ('done', 'archived') AND (COALESCE(l.how, '') <> 'found'
                   OR EXISTS (SELECT 1 FROM triago_pulls p JOIN triago_workspaces w ON w.task_id = p.task_id
                              WHERE p.task_id = t.id AND p.state = 'merged' AND w.head_commit = l.tip))
               GROUP BY t.id, t.title, t.completed_at ORDER BY t.completed_at, t.id"""
        )


class Outbox(Statements):
    def add(self, one: Subscription, text: str) -> None:
        sql = """INSERT INTO triago_outbox (task_id, platform, chat_id, thread_id, notifier_profile, text, created_at)
                 VALUES (?, ?, ?, ?, ?, ?, ?)"""
        self._db.write(sql, [*one.key, one.notifier_profile, text, self._db.now()])

    def all(self) -> list[Message]:
        return self._select("")

    def has(self, one: Subscription) -> bool:
        return bool(self._db.value(f"SELECT 1 FROM triago_outbox WHERE {_KEY} LIMIT 1", one.key))

    def heads(self) -> list[Message]:
        """The oldest message of each queue. The others wait behind it, which keeps their order."""
        queue = "platform, chat_id, thread_id, notifier_profile"
        return self._select(f"WHERE id IN (SELECT MIN(id) FROM triago_outbox GROUP BY {queue})")

    def head(self, address: Address, profile: str | None) -> Message | None:
        return next((message for message in self.heads() if message.queue == (address, profile)), None)

    def put_off(self, message: Message, until: int, error: str) -> None:
        self._db.update("triago_outbox", message.id, attempts=message.attempts + 1, next_at=until, error=error)

    def remove(self, message: Message) -> None:
        self._db.write("DELETE FROM triago_outbox WHERE id = ?", [message.id])

    def withdraw(self, one: Subscription) -> bool:
        return bool(self._db.write(f"DELETE FROM triago_outbox WHERE {_KEY} RETURNING 1", one.key))

    def _select(self, clauses: str) -> list[Message]:
        columns = "platform, chat_id, thread_id, notifier_profile, text, created_at, attempts, next_at, error"
        rows = self._db.rows(f"SELECT id, task_id, {columns} FROM triago_outbox {clauses} ORDER BY id")
        return [Message(row[0], row[1], Address(*row[2:5]), *row[5:]) for row in rows]
