"""Applies what a card's source now says, for a sync and for a second import alike.

Each field is compared with what the source said last. So only the source's own changes arrive, and an edit that was
made on the board stays.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from hashlib import sha256

from orchestrator.backlog import late_changes
from orchestrator.backlog.item import Comment
from orchestrator.backlog.late_changes import LateChange
from orchestrator.board import holds
from orchestrator.board.bounds import added_below
from orchestrator.board.dependencies import release_dependants
from orchestrator.board.editing import archive, drop_proposal, prioritize, priority_is_set, reset_status
from orchestrator.board.holds import HoldCause
from orchestrator.board.outsiders import after_edit
from orchestrator.domain.run import Stop, StopCause
from orchestrator.domain.task import Author, Move, Role, Status, Task
from orchestrator.store.sources import Source
from orchestrator.store.store import Store

BY = "triago"
PARTS = ("title", "body")


class SourceState(StrEnum):
    OPEN = "open"
    DONE = "done"
    CANCELLED = "cancelled"
    # Deleted, or transferred to another repository.
    GONE = "gone"


_ENDINGS = {
    SourceState.DONE: "was closed as done",
    SourceState.CANCELLED: "was closed without being done",
    SourceState.GONE: "was deleted or transferred",
}


@dataclass(frozen=True)
class Said:
    """What a source says of a card. None says nothing, as in a file that lacks the column."""

    state: SourceState
    title: str | None = None
    body: str | None = None
    tags: Sequence[str] | None = None
    priority: int | None = None
    author: Author = field(default=Author("", Role.OUTSIDER))
    # Who has changed the text, if that is known. Of several, the least trusted.
    editor: Author | None = None
    # Whether it was closed by the merge of the card's own pull request. Following that settles the card.
    has_landed: bool = False

    def facts(self) -> dict[str, object]:
        """As fields of Source."""
        texts = {part: digest(text) for part in PARTS if (text := getattr(self, part)) is not None}
        tags = None if self.tags is None else json.dumps(sorted(set(self.tags)))
        given = {"state": str(self.state), **texts, "tags": tags, "priority": self.priority}
        return {name: value for name, value in given.items() if value is not None}


@dataclass
class Applied:
    task_id: str
    # Each is the rest of a sentence that begins with the card. None quotes the source.
    changes: list[str] = field(default_factory=list)
    has_new_text: bool = False
    # Why its runs were told to stop, if they were.
    stop_reason: str = ""


def digest(text: str | None) -> str:
    return sha256((text or "").strip().encode()).hexdigest()[:24]


def reworded(source: Source, task: Task, said: Said) -> list[str]:
    """The parts that the source has changed. Where nothing was recorded, the card stands for what it said last."""
    return [
        part
        for part in PARTS
        if (text := getattr(said, part)) is not None
        and digest(text) != (getattr(source, part) or digest(getattr(task, part)))
    ]


def apply(store: Store, task_id: str, said: Said) -> Applied:
    """Call it inside a transaction. The same words a second time change nothing."""
    task = store.tasks.get(task_id)
    source = store.sources.find(task_id) or Source(task_id)
    change = _Change(store, source, said, Applied(task_id))
    if said.state == SourceState.OPEN and source.state != said.state:
        change.reopen()
    if parts := reworded(source, task, said):
        change.reword(parts)
    change.relabel()
    if said.state != SourceState.OPEN and source.state == SourceState.OPEN:
        change.close()
    if news := {name: value for name, value in said.facts().items() if getattr(source, name) != value}:
        store.sources.update(task_id, **news)
    return change.applied


def add_comment(store: Store, task_id: str, comment: Comment, role: Role, *, is_edited: bool = False) -> bool:
    """False if the card has it. A comment is known by its time and its words, since a file gives it no id."""
    earlier = [one for one in store.comments.of(task_id) if comment.created_at in (None, one.created_at)]
    versions = [one for one in earlier if is_edited and one.author == comment.author]
    if any(one.body.strip() == comment.text.strip() for one in versions[-1:] or earlier):
        return False
    for outdated in versions:
        store.comments.make_note(outdated.id)
    store.comments.add(
        task_id, comment.author, comment.text, role, created_at=comment.created_at, is_note=comment.is_note
    )
    store.events.add(task_id, "commented", {"author": comment.author, "len": len(comment.text)})
    return True


def tell(store: Store, task_id: str, text: str) -> None:
    """A note from Triago. Unlike `editing.note`, it may repeat an earlier one, as when an issue is closed again."""
    store.comments.note(task_id, text)
    store.events.add(task_id, "source_changed", {"comment": text})


@dataclass(frozen=True)
class _Change:
    store: Store
    source: Source
    said: Said
    applied: Applied

    @property
    def task(self) -> Task:
        return self.store.tasks.get(self.source.task_id)

    def reword(self, parts: list[str]) -> None:
        store, task, said = self.store, self.task, self.said
        editor = said.editor or said.author
        writer = said.author if said.author.role.is_marked else editor
        # Past triage, the text is what a plan was approved for, or what an agent was given.
        is_settled = task.status != Status.TRIAGE or bool(store.parts.open_subtasks(task.id))
        is_news = False
        for part in parts:
            before, text, last = getattr(task, part) or "", getattr(said, part), getattr(self.source, part)
            # An edit that restores the card's own text still takes back what a worker was told.
            if digest(before) == digest(text) and not (is_settled and last and self.source.number):
                continue
            author = getattr(store.authors.of(task), part)
            if is_settled and last and self.source.number and not editor.role.is_marked:
                self._direct(editor, writer, part, text)
                self.applied.changes.append(f"keeps its {part}, and has the new one as a comment")
                is_news = True
                continue
            if is_settled or (digest(before) != last if last else self._was_edited(part)):
                self._quote(writer, f"The {part} at the source is now:", text)
                self.applied.changes.append(f"keeps its {part}, and has the new one as a note")
                is_news |= bool(last)
                continue
            if not last and before:
                self._quote(author, f"The {part} was:", before)
            store.tasks.update(task, **{part: text or None})
            store.authors.put(
                task.id, **{part: writer if writer.role.is_marked else after_edit(author, before, writer, text)}
            )
            store.events.add(task.id, "edited", {"fields": [part], "source": "tracker"})
            self.applied.changes.append(f"has a new {part}")
            # Format 6 put an item's other fields at the end of its body. Dropping those brings no new words.
            if last or not before.startswith(text):
                is_news = self.applied.has_new_text = True
        if is_news and editor.role.is_marked:
            self._withdraw_release()
        if is_news:
            late_changes.record(store, task, LateChange.OUTSIDERS_EDIT if editor.role.is_marked else LateChange.EDIT)

    def _direct(self, editor: Author, writer: Author, part: str, text: str) -> None:
        """As a comment, which a worker must be shown before its report counts."""
        store, task_id = self.store, self.source.task_id
        said = [(writer, f"The {part} at the source is now:\n\n{text}")]
        if writer.role.is_marked:
            # The text still has an outsider's words, so it must not pass as the editor's own.
            said.append((editor, f"I have edited the issue's {part}. Read the new one in the comments of {task_id}."))
        for author, words in said:
            store.comments.add(task_id, author.name, words, author.role)
            store.events.add(task_id, "commented", {"author": author.name, "len": len(words)})

    def _was_edited(self, part: str) -> bool:
        events = self.store.events.of(self.source.task_id)
        return any(one.kind == "specified" or (one.kind == "edited" and part in one.listed("fields")) for one in events)

    def _quote(self, author: Author, heading: str, text: str) -> None:
        note = f"{heading}\n\n{text}"
        self.store.comments.add(self.source.task_id, author.name or "import", note, author.role, is_note=True)
        self.store.events.add(self.source.task_id, "source_changed", {"comment": heading.removesuffix(":")})

    def _withdraw_release(self) -> None:
        store, task = self.store, self.task
        store.cards.update(task.id, is_vouched_for=False, is_released=False, may_have_network=False)
        is_held = holds.is_held_for_good(store, task.id) and store.holds.cause_of(task.id) != HoldCause.RED_BASE
        if not (task.closed or is_held):
            holds.hold(store, task.id, BY, HoldCause.EDITED, "an outsider has edited its text at the source")
            self.applied.changes.append("waits again, because an outsider edited it")

    def relabel(self) -> None:
        store, source, said = self.store, self.source, self.said
        if said.tags is not None and (now := set(said.tags)) != (last := set(json.loads(source.tags))):
            before = store.tasks.tags(source.task_id)
            store.tasks.remove_tags(source.task_id, last - now)
            store.tasks.add_tags(source.task_id, sorted(now - last))
            if store.tasks.tags(source.task_id) != before:
                store.events.add(source.task_id, "edited", {"fields": ["tags"], "source": "tracker"})
                self.applied.changes.append("has new tags")
        if said.priority is not None and said.priority != source.priority:
            task = self.task
            is_sources = task.priority == source.priority and not store.events.last_priority(task.id)
            if task.priority != said.priority and (
                is_sources or not priority_is_set(store, task) or self._set_priority()
            ):
                prioritize(store, task, said.priority, source="tracker")
                self.applied.changes.append(f"has the priority {said.priority}")

    def _set_priority(self) -> bool:
        """Whether the card's priority is one that the source set."""
        last = [one for one in self.store.events.of(self.source.task_id) if one.kind == "reprioritized"][-1:]
        return self.task.priority == self.source.priority and any(one.text("source") == "tracker" for one in last)

    def close(self) -> None:
        store, task, ending = self.store, self.task, _ENDINGS[self.said.state]
        if self.said.has_landed:
            return
        if late_changes.record(store, task, LateChange.CLOSED):
            tell(store, task.id, f"Its source {ending}.")
            self.applied.changes.append(f"stays done, although its source {ending}")
        if task.closed:
            return
        family = [task, *store.parts.descendants(task.id)]
        if any(one.started_at or store.runs.of(one.id) or store.takeovers.find(one.id) for one in family):
            reason = f"its source {ending}"
            for root in [task, *(one for one in added_below(store, task.id) if not one.closed)]:
                # Unlike a plain stop, neither `resume` nor `release --all` ends this one unless it is named.
                store.holds.put(root.id, HoldCause.LASTING_STOP, reason=reason, since=store.now(), budget_of=None)
                store.events.add(root.id, "held", {"by": BY, "cause": HoldCause.LASTING_STOP, "reason": reason})
                self._stop_workers([root, *store.parts.descendants(root.id)], reason)
            self.applied.changes.append(f"is stopped and needs you, because {reason}")
        else:
            drop_proposal(store, task)
            archive(store, task.id)
            if self.said.state == SourceState.DONE:
                store.tasks.update(self.task, completed_at=store.now())
                release_dependants(store, task.id)
            store.sources.update(task.id, has_closed_card=True)
            tell(store, task.id, f"Archived, because its source {ending}.")
            self.applied.changes.append(f"is archived, because its source {ending}")

    def _stop_workers(self, tasks: list[Task], reason: str) -> None:
        """A dispatcher carries the request out, even if this process dies."""
        ids, self.applied.stop_reason = {one.id for one in tasks}, reason
        for worker in self.store.workers.all():
            if worker.task_id in ids:
                self.store.workers.ask_to_stop(worker.run_id, Stop(StopCause.STOPPED, reason))

    def reopen(self) -> None:
        store, task = self.store, self.task
        if self.source.has_closed_card and task.closed:
            # A reporter may reopen their own issue, so it waits for a person as a new one does.
            store.cards.update(task.id, is_vouched_for=False, is_released=False)
            holds.hold(store, task.id, BY)
            reset_status(store, task, Move.REOPEN)
            reset_status(store, self.task, Move.RETHINK)
            self.applied.changes.append("is back in triage, because its source was reopened")
        else:
            self.applied.changes.append("is left as it is, although its source was reopened")
        if self.source.late_change == LateChange.CLOSED:
            late_changes.forget(store, task.id)
        store.sources.update(task.id, has_closed_card=False)
        tell(store, task.id, "Its source was reopened.")
