"""Statements on who wrote a card's title and body, and on which cards hold an outsider's text."""

from collections.abc import Collection

from orchestrator.domain.task import Author, Authors, Role, Task
from orchestrator.store.database import Database, Statements, batches, marks

_MARKED = f"NOT IN ('{Role.PERSON}', '{Role.AGENT}')"
# Whether the card `t` has a marked title or body, an earlier wording that is, or such a comment. Notes reach no brief.
# Or whether one of its runs was given marked text, which its report may then retell.
_HOLDS_MARKED = f"""
    EXISTS (SELECT 1 FROM triago_cards WHERE task_id = t.id AND (title_role {_MARKED} OR body_role {_MARKED}))
    OR EXISTS (SELECT 1 FROM triago_revisions WHERE task_id = t.id AND role {_MARKED})
    OR EXISTS (SELECT 1 FROM task_runs r JOIN triago_runs f ON f.run_id = r.id
               WHERE r.task_id = t.id AND f.reads_outsiders = 1)
    OR EXISTS (SELECT 1 FROM task_comments c JOIN triago_comment_roles r ON r.comment_id = c.id
               WHERE c.task_id = t.id AND role {_MARKED}
               AND NOT EXISTS (SELECT 1 FROM triago_notes n WHERE n.comment_id = c.id))"""
# The names under which Triago and its planners write.
OWN_NAMES = ("triago", "planner", "auto-decomposer")
# With that of an agent that has the MCP tools. A worker writes under its profile's.
PROGRAMS = (*OWN_NAMES, "agent")


def role_of_unrecorded(db: Database, name: str, moment: int) -> Role:
    """Hermes and earlier releases store only a name. It is an agent's if a worker of that name was running then."""
    sql = """SELECT 1 FROM (SELECT * FROM task_runs ORDER BY id DESC LIMIT 500) r
             WHERE profile = ? AND started_at <= ? AND (ended_at IS NULL OR ended_at >= ?) LIMIT 1"""
    is_agent = name in PROGRAMS or (name != Author().name and db.value(sql, [name, moment, moment]))
    return Role.AGENT if is_agent else Role.PERSON


class Authorship(Statements):
    def of(self, task: Task) -> Authors:
        sql = "SELECT title_author, title_role, body_author, body_role FROM triago_cards WHERE task_id = ?"
        row = next(iter(self._db.rows(sql, [task.id])), (None,) * 4)

        def author(name: str | None, role: str | None) -> Author:
            if role is not None:
                return Author(name or "", Role.stored(role))
            name = task.created_by or Author().name
            is_planned = self._db.value("SELECT plan_id FROM triago_parts WHERE task_id = ?", [task.id])
            return Author(name, Role.AGENT if is_planned else role_of_unrecorded(self._db, name, task.created_at))

        return Authors(author(*row[:2]), author(*row[2:]))

    def put(self, task_id: str, **parts: Author) -> None:
        """`parts` is `title`, `body` or both."""
        if not parts:
            return
        names = {f"{part}_author": author.name for part, author in parts.items()}
        roles = {f"{part}_role": author.role for part, author in parts.items()}
        self._db.upsert("triago_cards", "task_id", task_id=task_id, **names, **roles)

    def marked_among(self, task_ids: Collection[str]) -> set[str]:
        """Those of these cards that hold an outsider's text, or text that was derived from it."""
        sql = f"SELECT id FROM tasks t WHERE id IN ({{}}) AND ({_HOLDS_MARKED})"
        return {one for batch in batches(list(task_ids)) for (one,) in self._db.rows(sql.format(marks(batch)), batch)}

    def any_marked(self) -> bool:
        return bool(self._db.value(f"SELECT 1 FROM tasks t WHERE {_HOLDS_MARKED} LIMIT 1"))

    def waits_for_marked(self, task_id: str) -> bool:
        sql = f"""SELECT 1 FROM task_links l JOIN tasks t ON t.id = l.parent_id
                  WHERE l.child_id = ? AND ({_HOLDS_MARKED}) LIMIT 1"""
        return bool(self._db.value(sql, [task_id]))
