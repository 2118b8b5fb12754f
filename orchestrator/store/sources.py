"""Where cards come from: what a file or a tracker last said of each, and how far a tracker has been read."""

from collections.abc import Collection
from dataclasses import asdict

from orchestrator.domain.records import frozen
from orchestrator.store.database import Statements, batches, marks

_EXISTS = "EXISTS (SELECT 1 FROM tasks t WHERE t.id = task_id)"


@frozen
class Source:
    """What a card's source last said. A difference from the card is someone's own edit."""

    task_id: str
    # Digests. None if an earlier release imported the card, and recorded nothing.
    title: str | None = None
    body: str | None = None
    # A JSON list.
    tags: str = "[]"
    priority: int = 0
    # A SourceState.
    state: str = "open"
    # Whether the card was closed because its source was. Only such a card is reopened with it.
    has_closed_card: bool = False
    # The rest is set only for an issue that a sync has read. The repository is HOST/OWNER/NAME, in lower case.
    repository: str | None = None
    number: int | None = None
    reporter: str | None = None
    # On the tracker's clock: the issue's last change, and the last labelling that has been dealt with.
    updated_at: int = 0
    labelled_at: int = 0
    awaits_assessment: bool = False
    # How often automation has paid a model on an outsider's account, since a person last commented.
    paid_turns: int = 0
    # A LateChange that came when the card was done, and how many runs the card had had by then.
    late_change: str | None = None
    late_after_runs: int = 0


@frozen
class Following:
    """How far a repository's issues have been read."""

    repository: str
    # The highest issue number at the set-up.
    set_up_after: int
    cursor: str | None = None
    # Whether the reading has reached the comments. It then does not go back for those of a card that is new.
    has_comments: bool = False
    # When deleted issues were last looked for.
    swept_at: int = 0


class Sources(Statements):
    def find(self, task_id: str) -> Source | None:
        return self._db.record(Source, "triago_sources WHERE task_id = ?", task_id)

    def issue_number(self, task_id: str, repository: object) -> int | None:
        """The card's own issue, if that is in this repository, which is an Address or its text."""
        source = self.find(task_id)
        return source.number if source and source.repository == str(repository).lower() else None

    def update(self, task_id: str, **facts: object) -> None:
        self._db.upsert("triago_sources", "task_id", task_id=task_id, **facts)

    def of_issues(self, repository: str, numbers: Collection[int]) -> dict[int, Source]:
        where = f"triago_sources WHERE repository = ? AND number IN ({{}}) AND {_EXISTS} ORDER BY task_id"
        return {
            one.number or 0: one
            for batch in batches(sorted(numbers))
            for one in self._db.records(Source, where.format(marks(batch)), repository, *batch)
        }

    def last_labelling(self, repository: str, number: int) -> int:
        """When the issue got the last label that has been dealt with, even if its card has been deleted since."""
        sql = "SELECT MAX(labelled_at) FROM triago_sources WHERE repository = ? AND number = ?"
        return self._db.value(sql, [repository, number]) or 0

    def open_issues(self, repository: str) -> list[int]:
        sql = f"SELECT number FROM triago_sources WHERE repository = ? AND state = 'open' AND {_EXISTS}"
        return self._db.column(sql, [repository])

    def unfollowed_imports(self) -> dict[str, str]:
        """The imported cards that no sync has read, by their key in the tracker in lower case, such as a URL."""
        sql = f"""SELECT LOWER(tracker_key), task_id FROM triago_cards c WHERE tracker_key IS NOT NULL AND {_EXISTS}
                  AND NOT EXISTS (SELECT 1 FROM triago_sources s WHERE s.task_id = c.task_id AND number IS NOT NULL)"""
        return dict(self._db.rows(sql))

    def awaiting_assessment(self) -> list[Source]:
        return self._db.records(Source, f"triago_sources WHERE awaits_assessment = 1 AND {_EXISTS} ORDER BY number")

    def decided_or_asked(self, repository: str) -> list[Source]:
        """The open or completed issues whose cards have an accepted assessment, or have had questions."""
        where = f"""repository = ? AND state IN ('open', 'done') AND {_EXISTS} AND task_id IN (
            SELECT task_id FROM triago_assessments WHERE state = 'accepted'
            UNION SELECT task_id FROM triago_planning WHERE questions IS NOT NULL)"""
        return self._db.records(Source, f"triago_sources WHERE {where} ORDER BY number", repository)

    def finished_unchanged(self, task_id: str | None = None) -> list[str]:
        """The done cards of open issues that have committed nothing: all of them, or only this one."""
        sql = """SELECT t.id FROM triago_workspaces w CROSS JOIN triago_sources s CROSS JOIN tasks t
                 WHERE w.head_commit = w.base_commit AND s.task_id = w.task_id AND t.id = w.task_id
                 AND s.number IS NOT NULL AND s.state = 'open' AND t.status = 'done'
                 AND NOT EXISTS (SELECT 1 FROM triago_landings l WHERE l.task_id = t.id AND l.state = 'merged')"""
        return self._db.column(f"{sql} AND w.task_id = ?", [task_id]) if task_id else self._db.column(sql)

    def posted(self, task_id: str) -> set[str]:
        return set(self._db.column("SELECT name FROM triago_posts WHERE task_id = ?", [task_id]))

    def note_posted(self, task_id: str, name: str) -> None:
        self._db.write("INSERT INTO triago_posts VALUES (?, ?) ON CONFLICT DO NOTHING", [task_id, name])

    def following(self, repository: str) -> Following | None:
        return self._db.record(Following, "triago_followings WHERE repository = ?", repository)

    def follow(self, following: Following) -> None:
        self._db.upsert("triago_followings", "repository", **asdict(following))
