"""A task's history: its events and its comments.

Events are history, and Triago keeps its own facts in columns. But Hermes records some facts only as events. Each of
those has a named reader here, and `gc` keeps the events that the readers need.
"""

from typing import Any

from orchestrator.domain.records import frozen
from orchestrator.domain.task import THE_PERSON, Comment, Event, Role, Status, Task
from orchestrator.store.authors import role_of_unrecorded
from orchestrator.store.database import Statements, from_column, marks, to_column

BATCH = 1000
# Marks a change that was made by accepting a suggestion, and was not a person's own idea.
BY_TRIAGE = "triage"
PHANTOM_CARDS, PHANTOM_REFERENCES = "completion_blocked_hallucination", "suspected_hallucinated_references"
# `gc` keeps every event of these kinds. A `mended` event holds the only copy of a value's earlier bytes.
_KEPT = ("created", "decomposed", "mended", "linked", "unlinked", "commented", "changes_requested", "merge_conflict")
# Of these kinds, it keeps each task's last.
_LAST_KEPT = (
    *("blocked", "gave_up", "unblocked", "status", "completed", "review_requested", "dependency_wait"),
    *("assigned", "reprioritized", "edited", "set_aside", PHANTOM_CARDS, PHANTOM_REFERENCES),
)
_ANNOUNCEMENTS = {"done": ("completed",), "blocked": ("blocked", "gave_up"), "review": ("review_requested",)}


@frozen
class Block:
    """Why a task was last blocked. Hermes blocks tasks too, and records that only as an event."""

    # What a worker or a person said, or the error on which the task gave up. It may be empty.
    reason: str
    gave_up: bool
    since: int
    run_id: int | None
    event_id: int
    has_comment_since: bool


@frozen
class Choice:
    """The value that a task's assignee or priority was last given."""

    value: object
    is_by_triage: bool


@frozen
class Creation:
    assignee: str
    is_subtask: bool


@frozen
class ReviewRequest:
    """A worker of a newer Hermes has put its task in `review`. That ends its run, and may assign a reviewer."""

    since: int
    event_id: int
    # False once the task has been reopened or sent back.
    stands: bool
    # Who did the work. Empty if the task has been assigned again since.
    implementer: str


@frozen
class SetAside:
    """Why a merge of several results left out one version of a task's work."""

    commit: str
    reason: str
    # The check or set-up that failed, or the id of the refused result that it is built on, if either was the cause.
    command: str = ""
    built_on: str = ""


class Events(Statements):
    def add(self, task_id: str, kind: str, payload: dict[str, Any] | None = None, run_id: int | None = None) -> None:
        self._db.touched.add(task_id)
        self._db.insert(
            "task_events",
            task_id=task_id,
            run_id=run_id,
            kind=kind,
            payload=to_column(payload),
            created_at=self._db.now(),
        )

    def add_once(self, task_id: str, kind: str, payload: dict[str, Any]) -> None:
        """Add an event unless it repeats the task's last, so that a waiting task does not gain one at every tick."""
        last = self._latest(task_id)
        if last is None or (last.kind, last.payload) != (kind, payload):
            with self._db.transaction():
                self.add(task_id, kind, payload)

    def of(self, task_id: str) -> list[Event]:
        return self._select("WHERE task_id = ? ORDER BY id", [task_id])

    def last_block(self, task_id: str) -> Block | None:
        """The task may have been unblocked since, so ask its status first."""
        if (event := self._latest(task_id, "blocked", "gave_up")) is None:
            return None
        gave_up, comment = event.kind == "gave_up", self._latest(task_id, "commented")
        reason = event.text("error" if gave_up else "reason")
        return Block(reason, gave_up, event.created_at, event.run_id, event.id, bool(comment and comment.id > event.id))

    def last_set_aside(self, task_id: str) -> SetAside | None:
        event = self._latest(task_id, "set_aside")
        return SetAside(*map(event.text, ("commit", "reason", "command", "built_on"))) if event else None

    def creation(self, task_id: str) -> Creation | None:
        event = self._latest(task_id, "created")
        return Creation(event.text("assignee"), bool(event.text("from_decompose_of"))) if event else None

    def last_assignment(self, task_id: str) -> Choice | None:
        return self._last_choice(task_id, "assigned", "assignee")

    def last_priority(self, task_id: str) -> Choice | None:
        return self._last_choice(task_id, "reprioritized", "priority")

    def _last_choice(self, task_id: str, kind: str, field: str) -> Choice | None:
        if (event := self._latest(task_id, kind)) is None:
            return None
        value = event.payload.get(field) if isinstance(event.payload, dict) else None
        return Choice(value, event.text("source") == BY_TRIAGE)

    def unlinked_by_hand(self, task_id: str) -> set[str]:
        """The ids of the prerequisites that a person has taken from a task."""
        return {one.text("parent") for one in self._all(task_id, "unlinked") if one.text("source") != BY_TRIAGE}

    def was_written_here(self, task_id: str, comment: Comment) -> bool:
        """A comment that is written on the board leaves an event. An imported one leaves none, whoever signed it."""
        signed = ("commented", comment.author, str(len(comment.body)))
        return any(
            (one.kind, one.text("author"), one.text("len")) == signed or one.text("comment") == comment.body
            for one in self._all(task_id, "commented", "changes_requested")
        )

    def runs_unattended(self, task_id: str) -> set[int | None]:
        """The ids of the runs that have started since a person last looked at the task and sent it on."""
        found: set[int | None] = set()
        for one in self.of(task_id):
            is_moved = one.kind == "status" and one.text("status") != Status.TODO
            if is_moved or one.kind == "unblocked" or (one.kind == "reclaimed" and one.text("manual")):
                found.clear()
            elif one.kind == "claimed":
                found.add(one.run_id)
        return found

    def cursor_for(self, task: Task) -> int:
        """Where a new subscriber starts: just before the event that announces the task's status, if one does."""
        announcement = self._latest(task.id, *kinds) if (kinds := _ANNOUNCEMENTS.get(task.status)) else None
        return announcement.id - 1 if announcement else self.last_id()

    def last_at(self, task_id: str) -> int:
        """When something last happened to the task, or 0."""
        return event.created_at if (event := self._latest(task_id)) else 0

    def review_request(self, task_id: str) -> ReviewRequest | None:
        if (event := self._latest(task_id, "review_requested")) is None:
            return None
        implementer = "" if self._follows(event, "assigned") else event.text("implementer")
        stands = not self._follows(event, "changes_requested", "status")
        return ReviewRequest(event.created_at, event.id, stands, implementer)

    def change_requests(self, task_id: str) -> list[tuple[str, bool]]:
        """The words with which the task's work has been sent back, each with whether no run has dealt with it yet."""
        words, dealt_with = list[str](), 0
        endings = ("completed", "review_requested", "changes_delegated", "dependency_wait")
        for event in self._all(task_id, "changes_requested", *endings):
            if event.kind == "changes_requested":
                # A reviewer in Hermes gives its words as `reason`.
                words.append(event.text("comment") or event.text("reason"))
            elif event.kind != "dependency_wait" or event.run_id:
                dealt_with = len(words)
        return [(one, number >= dealt_with) for number, one in enumerate(words)]

    def changes_wanted(self, task_id: str) -> str | None:
        return "\n\n".join(words for words, is_open in self.change_requests(task_id) if is_open) or None

    def last_run_before_unblock(self, task_id: str) -> int:
        """The id of the last run before the task was last unblocked, or its work sent back. 0 if there is none."""
        if (event := self._latest(task_id, "unblocked", "changes_requested")) is None:
            return 0
        sql = """SELECT MAX(id) FROM task_runs WHERE task_id = ?
                 AND (started_at < ? OR id IN (SELECT run_id FROM task_events WHERE task_id = ? AND id < ?))"""
        return int(self._db.value(sql, [task_id, event.created_at, task_id, event.id]) or 0)

    def requeued_at(self, task_id: str) -> int:
        """When someone last sent the task back to the queue. 0 if nobody has."""
        event = self._latest(task_id, "unblocked", "assigned", "status")
        return event.created_at if event else 0

    def was_completed_before(self, task_id: str, block: Block) -> bool:
        event = self._latest(task_id, "completed")
        return event is not None and event.id < block.event_id

    def was_completed_after(self, task_id: str, card_id: str) -> bool:
        """Whether the task has been completed since that card was made."""
        completed, created = self._latest(task_id, "completed"), self._latest(card_id, "created")
        return bool(completed and created and completed.id > created.id)

    def was_created_in_run_of(self, task_id: str, root_id: str) -> bool:
        """Whether the task was made after the root was last claimed."""
        claimed, created = self._latest(root_id, "claimed"), self._latest(task_id, "created")
        return bool(claimed and created and created.id > claimed.id)

    def phantom_cards(self, task_id: str) -> list[str] | None:
        """The cards that a worker wrongly claimed to have made, if its task has not been completed since."""
        event = self._latest(task_id, PHANTOM_CARDS, "completed")
        return event.listed("phantom_cards") if event and event.kind == PHANTOM_CARDS else None

    def phantom_references(self, task_id: str) -> list[str] | None:
        """The unknown ids that the task's summary names, unless the task has been edited or completed again."""
        event = self._latest(task_id, PHANTOM_REFERENCES, "completed", "edited")
        return event.listed("phantom_refs") if event and event.kind == PHANTOM_REFERENCES else None

    def merge_conflicts(self, task_id: str) -> list[str]:
        return [one.text("comment") for one in self._all(task_id, "merge_conflict")]

    def _follows(self, event: Event, *kinds: str) -> bool:
        return (later := self._latest(event.task_id, *kinds)) is not None and later.id > event.id

    def after(self, event_id: int) -> list[Event]:
        return self._select("WHERE id > ? ORDER BY id LIMIT ?", [event_id, BATCH])

    def last_id(self) -> int:
        return int(self._db.value("SELECT MAX(id) FROM task_events") or 0)

    def forget_before(self, moment: int) -> int:
        """Delete closed tasks' old events, except those that a reader needs."""
        sql = f"""DELETE FROM task_events AS e WHERE created_at < ? AND kind NOT IN ({marks(_KEPT)})
                  AND task_id IN (SELECT id FROM tasks WHERE status IN ('done', 'archived'))
                  AND (kind NOT IN ({marks(_LAST_KEPT)})
                       OR id < (SELECT MAX(id) FROM task_events WHERE task_id = e.task_id AND kind = e.kind))
                  RETURNING 1"""
        return len(self._db.write(sql, [moment, *_KEPT, *_LAST_KEPT]))

    def _latest(self, task_id: str, *kinds: str) -> Event | None:
        """The task's last event, or its last of the given kinds."""
        among = f"AND kind IN ({marks(kinds)})" if kinds else ""
        return next(iter(self._select(f"WHERE task_id = ? {among} ORDER BY id DESC LIMIT 1", [task_id, *kinds])), None)

    def _all(self, task_id: str, *kinds: str) -> list[Event]:
        return self._select(f"WHERE task_id = ? AND kind IN ({marks(kinds)}) ORDER BY id", [task_id, *kinds])

    def _select(self, clauses: str, values: list[Any]) -> list[Event]:
        rows = self._db.rows(
            f"SELECT id, task_id, kind, payload, created_at, run_id FROM task_events {clauses}", values
        )
        return [Event(row[0], row[1], row[2], from_column(row[3]), *row[4:]) for row in rows]


class Comments(Statements):
    def add(
        self,
        task_id: str,
        author: str,
        body: str,
        role: Role = Role.AGENT,
        *,
        is_note: bool = False,
        created_at: int | None = None,
    ) -> None:
        comment_id = self._db.insert_numbered(
            "task_comments", task_id=task_id, author=author, body=body, created_at=created_at or self._db.now()
        )
        self._db.insert("triago_comment_roles", comment_id=comment_id, role=role)
        if is_note:
            self._db.insert("triago_notes", comment_id=comment_id)

    def note(self, task_id: str, text: str, by: str | None = None) -> None:
        """Add Triago's own words. A profile or an `--author` signs them, as in Hermes, but a person never does."""
        self.add(task_id, by if by and by != THE_PERSON.name else "triago", text, is_note=True)

    def of(self, task_id: str) -> list[Comment]:
        rows = self._db.rows(
            """SELECT author, body, created_at, n.comment_id IS NOT NULL, id, role FROM task_comments
               LEFT JOIN triago_notes n ON n.comment_id = id LEFT JOIN triago_comment_roles r ON r.comment_id = id
               WHERE task_id = ? ORDER BY id""",
            [task_id],
        )
        return [
            Comment(author, body, at, bool(is_note), number, self._role(role, author, at))
            for author, body, at, is_note, number, role in rows
        ]

    def _role(self, stored: str | None, author: str, moment: int) -> Role:
        return role_of_unrecorded(self._db, author, moment) if stored is None else Role.stored(stored)

    def make_note(self, comment_id: int) -> None:
        """Keep a comment on its card, but from models and workers."""
        self._db.write("INSERT INTO triago_notes VALUES (?) ON CONFLICT DO NOTHING", [comment_id])

    def count(self, task_id: str) -> int:
        return int(self._db.value("SELECT COUNT(*) FROM task_comments WHERE task_id = ?", [task_id]))

    def without_notes(self, task_id: str) -> list[Comment]:
        return [comment for comment in self.of(task_id) if not comment.is_note]
