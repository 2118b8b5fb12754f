"""Outsiders' text: whose a text is, which tasks are given such text, and how a model is shown it.

An outsider's text is marked, and so is whatever an agent writes once it has been given marked text.
"""

import json
import re
from dataclasses import replace
from typing import Any

from orchestrator.domain.problem import Conflict
from orchestrator.domain.records import frozen
from orchestrator.domain.task import Actor, Author, Comment, Revision, Role, Task
from orchestrator.domain.titles import short_title
from orchestrator.store.store import Store
from prompts.outsiders import DERIVED, Source, fenced, notice_for, without_invisible

# An edit that keeps this many characters in a row has not replaced the text.
_KEPT_CHARACTERS = 20


def reads_outsiders(store: Store, task: Task) -> bool:
    """Whether the task's run is given marked text: its own, its roots' or its prerequisites', comments included.

    For a run that has begun, the answer is the one that was recorded at its claim, since its sandbox was made for that.
    """
    recorded = store.runs.facts(task.current_run_id).reads_outsiders if task.current_run_id else None
    if recorded is not None:
        return bool(recorded)
    cards = [task.id, *(root.id for root in store.parts.ancestors(task.id))]
    return bool(store.authors.marked_among(cards)) or store.authors.waits_for_marked(task.id)


def role_of(store: Store, actor: Actor) -> Role:
    """The role in which the actor writes now."""
    if own := store.tasks.find(actor.task_id) if actor.task_id else None:
        return role_of_worker(store, own)
    return Role.AGENT if actor.is_agent else Role.PERSON


def author_of(store: Store, actor: Actor) -> Author:
    return Author(actor.name, role_of(store, actor))


def role_of_worker(store: Store, task: Task) -> Role:
    return Role.DERIVED if reads_outsiders(store, task) else Role.AGENT


def role_of_planner(store: Store, task: Task) -> Role:
    """A planner that changes a plan also reads the subtasks, at every level."""
    below = [one.id for one in store.parts.descendants(task.id)]
    return Role.DERIVED if store.authors.marked_among(below) else role_of_worker(store, task)


def after_edit(author: Author, before: str, editor: Author, after: str) -> Author:
    """Whose an edited text is. Marked text stays its author's while any of it is left, so mending a typo frees none."""
    if not author.role.is_marked:
        return editor
    size = min(_KEPT_CHARACTERS, len(before) // 2 + 1)
    pieces = {before[start : start + size] for start in range(len(before) - size + 1)}
    return author if any(after[start : start + size] in pieces for start in range(len(after))) else editor


def source_of(author: Author) -> Source | None:
    return Source(author.name, author.role == Role.DERIVED) if author.role.is_marked else None


def displayed(text: str, author: Author) -> str:
    """A body or a comment as a person saw it. An agent's text was never on a tracker's page, and may be about HTML."""
    return _as_displayed(text) if author.role == Role.OUTSIDER else text


def _as_displayed(text: str) -> str:
    # Its patterns are slow to compile, and most commands meet no outsider's text.
    from prompts.displayed import as_displayed

    return as_displayed(text)


_ISSUE_NUMBER = r"(?i)(?:#|\bGH-|/(?:issues|pull|merge_requests|work_items|browse)/)(?=\d)"
# Other trackers' keys look like UTF-8 or SHA-256, so they are left alone except after a word that closes.
_CLOSED_KEY = r"(?i)\b((?:clos|fix|resolv|implement|complet)\w*\W+(?:issues?\W+)?\w+)-(?=\d)"
_SKIPS_CI = r"(?i)\[((?:skip|no)[ _-](?:ci|actions)|(?:ci|actions)[ _-]skip)\]"


def has_marked_title(store: Store, task: Task) -> bool:
    role = store.authors.of(task).title.role
    # Hermes's planner stores no role for the subtasks that it makes.
    return role.is_marked or (role == Role.AGENT and reads_outsiders(store, task))


def title_for_git(store: Store, task: Task) -> str:
    """A short title for a commit's subject or a pull request. A marked one closes no issue there, and skips no CI."""
    if not has_marked_title(store, task):
        return short_title(task.title)
    title = re.sub(_ISSUE_NUMBER, " no. ", without_invisible(task.title))
    title = re.sub(_CLOSED_KEY, r"\1 ", " ".join(title.split()))
    return short_title(re.sub(_SKIPS_CI, r"(\1)", title)) or task.id


_WITHHELD = "[left out: it comes from outside the project, and your task was not set up for such text]"
_ID = re.compile(r"\bt_[0-9a-f]{8,}\b")
# An id, a status or a name, which holds no sentence.
_TOKEN = re.compile(r"[\w./:@#+-]{0,100}", re.ASCII)
# The members of a result that Triago or a person wrote, or that are fenced already.
_OWN_MEMBERS = frozenset(
    {
        *("worker_context", "brief", "new_comments", "path", "folder", "workspace", "workspace_path", "repository"),
        *("command", "check", "remedies", "warning", "paused", "tags", "tenant", "model", "patch", "profiles"),
    }
)


class OwnWords(str):
    """A sentence of Triago's in a result, which is not fenced although it is about a marked card."""

    __slots__ = ()


@frozen
class Reader:
    """The board's texts as one model is shown them. Text that is not marked comes back as it is."""

    store: Store
    # False for a task that holds no marked text. Its run may have the network, so it is shown none of another card's.
    may_read: bool = True

    @classmethod
    def for_task(cls, store: Store, task: Task) -> "Reader":
        return cls(store, reads_outsiders(store, task))

    @classmethod
    def for_actor(cls, store: Store, actor: Actor) -> "Reader":
        own = store.tasks.find(actor.task_id) if actor.task_id else None
        return cls.for_task(store, own) if own else cls(store)

    def fence(self, text: str, source: Source | None) -> str:
        return fenced(text, source) if self.may_read or not (source and text) else _WITHHELD

    def text(self, text: str, author: Author) -> str:
        return self.fence(displayed(text, author), source_of(author))

    def title(self, task: Task) -> str:
        return self.fence(task.title, source_of(self.store.authors.of(task).title))

    def task(self, task: Task) -> Task:
        authors = self.store.authors.of(task)
        title = self.fence(task.title, source_of(authors.title))
        return replace(task, title=title, body=task.body and self.text(task.body, authors.body))

    def comment(self, comment: Comment) -> Comment:
        if not (source := source_of(author := Author(comment.author, comment.role))):
            return comment
        return replace(comment, author=source.speaker, body=self.text(comment.body, author))

    def original(self, wording: Revision) -> Revision:
        if not (source := source_of(wording.author)):
            return wording
        shown = replace(wording, body=displayed(wording.body or "", wording.author))
        return replace(wording, title=self.fence(str(shown), source), body=None)

    def report(self, task: Task, text: str) -> str:
        """What an agent or a model wrote about the task, such as its handoff."""
        return self.fence(text, DERIVED) if text and self.store.authors.marked_among([task.id]) else self.sentence(text)

    def sentence(self, text: str) -> str:
        """Triago's own words, which may quote the titles of the cards whose ids they give."""
        return self._quoting(text, self._marked_in(text))

    def check_may_diff(self, task_id: str) -> None:
        """A patch cannot be fenced, since a program may apply it."""
        family = [
            (task := self.store.tasks.get(task_id)).id,
            *(one.id for one in self.store.parts.descendants(task.id)),
        ]
        if not self.may_read and self.store.authors.marked_among(family):
            raise Conflict(
                f"The work of {task.id} comes from an outsider's text, and your task was not set up for that."
            )

    def finds_marks(self, text: str) -> bool:
        """Whether the text has the id of a card that holds marked text."""
        return bool(self._marked_in(text))

    def result(self, result: dict[str, Any]) -> dict[str, Any]:
        """The JSON of a tool's result, whatever its shape, so that no new tool or member can be forgotten."""
        cards = self._marked_in(json.dumps(result, default=str))
        own = result["task"].get("id") if isinstance(result.get("task"), dict) else None
        shown: dict[str, Any] = self._within(result, "", own, cards)
        notice = notice_for(json.dumps(shown, default=str))
        return {"about_outsiders": notice} | shown if notice else shown

    def _within(self, value: Any, name: str, owner: str | None, cards: dict[str, Task]) -> Any:
        """`owner` is the id of the card that the value is about."""
        if name in _OWN_MEMBERS:
            return value
        if isinstance(value, OwnWords):
            return self._quoting(str(value), cards)
        if name == "metadata" and value and owner in cards:
            # A worker chose its names too.
            return self.fence(json.dumps(value, ensure_ascii=False), DERIVED)
        if isinstance(value, list | tuple):
            return [self._within(one, name, owner, cards) for one in value]
        if isinstance(value, dict):
            if name in ("comments", "originals") and "role" in value:
                return self._signed(value, cards)
            ids = [one for key in ("id", "task_id") if isinstance(one := value.get(key), str) and _ID.fullmatch(one)]
            shown = {key: self._within(one, key, ids[0] if ids else owner, cards) for key, one in value.items()}
            if ids and (card := cards.get(ids[0])):
                own = self.task(card)
                shown |= {
                    key: getattr(own, key) for key in ("title", "body") if value.get(key, 0) == getattr(card, key)
                }
            return shown
        if not (cards and isinstance(value, str)) or (name not in ("title", "body") and _TOKEN.fullmatch(value)):
            return value
        if owner not in cards:
            return value if name in ("title", "body") else self._quoting(value, cards)
        return self.fence(_as_displayed(value), DERIVED)

    def _signed(self, value: dict[str, Any], cards: dict[str, Task]) -> dict[str, Any]:
        if not (source := source_of(author := Author(value["author"], Role.stored(value["role"])))):
            return value | {"body": value["body"] and self._quoting(value["body"], cards)}
        texts = {key: self.text(value[key], author) for key in ("title", "body") if value.get(key)}
        return value | texts | {"author": source.speaker}

    def _marked_in(self, text: str) -> dict[str, Task]:
        return {one: self.store.tasks.get(one) for one in self.store.authors.marked_among(set(_ID.findall(text)))}

    def _quoting(self, text: str, cards: dict[str, Task]) -> str:
        titles = {
            title: card
            for card in cards.values()
            for title in (card.title, " ".join(card.title.split()))
            if title in text and not _TOKEN.fullmatch(title)
        }
        if not titles:
            return text
        pattern = "|".join(map(re.escape, sorted(titles, key=len, reverse=True)))
        return re.sub(pattern, lambda found: self.title(titles[found[0]]), text)
