"""What a person's decisions have to say upstream, and sending that exactly once."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import asdict
from hashlib import sha256
from typing import Any

from orchestrator.backlog.assessment import Verdict, closed_as
from orchestrator.backlog.following import RELEASING_LABEL
from orchestrator.backlog.sources import SourceState, digest, tell
from orchestrator.board.card import QUESTIONER
from orchestrator.domain.plan import AssessmentState
from orchestrator.domain.records import frozen
from orchestrator.domain.task import Role, Status, Task
from orchestrator.forges.protocols import CloseReason, Tracker
from orchestrator.store.sources import Source
from orchestrator.store.store import Store

# What begins a mention, a reference to an issue, a link, an image, HTML, or an entity that could spell one of those.
_ACTIVE = re.compile(r"@|[#&<](?=\S)|\](?=[(\[:])|\bGH-(?=\d)|/(?:issues|pull)/(?=\d)", re.IGNORECASE)


@frozen
class Post:
    """One thing to do to an issue: a comment, a label, or a comment and then closing it."""

    task_id: str
    number: int
    # What it is remembered by. A card never has two of one name sent.
    name: str
    comment: str = ""
    label: str = ""
    closes_as: CloseReason | None = None

    @property
    def id(self) -> str:
        """It changes with every word, so whoever names it has seen what is sent."""
        return sha256(json.dumps(asdict(self)).encode()).hexdigest()[:12]

    def json(self) -> dict[str, Any]:
        return {"id": self.id} | {name: value for name, value in asdict(self).items() if name != "name"}


def inert(text: str) -> str:
    """A model's words as one line that does nothing on the tracker. A zero-width space breaks whatever would."""
    return _ACTIVE.sub("\\g<0>\u200b", " ".join(text.split()))


def pending(store: Store, repository: str, mask: Callable[[str], str]) -> list[Post]:
    found = []
    for source in store.sources.decided_or_asked(repository):
        task, sent = store.tasks.get(source.task_id), store.sources.posted(source.task_id)
        is_open = source.state == SourceState.OPEN
        kinds = [_closing if task.closed else _questions] if is_open else []
        # The work may land, and close its issue, before the person next posts.
        kinds += [_labels] if task.status == Status.DONE or (is_open and not task.closed) else []
        found += [post for kind in kinds for post in kind(store, task, source, mask) if post.name not in sent]
    return found


def _questions(store: Store, task: Task, source: Source, mask: Callable[[str], str]) -> Iterator[Post]:
    questions = store.planning.of(task.id).questions
    said = [
        one
        for one in store.comments.without_notes(task.id)
        if one.role != Role.OUTSIDER or one.author == source.reporter
    ]
    # Unless they are the last word, they have been answered or withdrawn.
    is_open = said and said[-1].author == QUESTIONER and said[-1].role != Role.OUTSIDER
    if questions and task.status == Status.TRIAGE and is_open and all(one in said[-1].body for one in questions):
        listed = "\n".join(f"- {inert(mask(one))}" for one in questions)
        text = f"Before work on this can start, could you answer the following?\n\n{listed}"
        yield Post(task.id, source.number or 0, f"questions {digest(json.dumps(list(questions)))}", text)


def _labels(store: Store, task: Task, source: Source, mask: Callable[[str], str]) -> Iterator[Post]:
    accepted = [one for one in store.assessments.of(task.id) if one.state == AssessmentState.ACCEPTED]
    suggested = {tag for one in accepted for tag in one.replaced.get("tags", ())}
    # The releasing label would be set in the person's name, and so would release the card.
    left_out = {RELEASING_LABEL, *map(str.lower, json.loads(source.tags))}
    for tag in store.tasks.tags(task.id):
        if tag in suggested and tag.lower() not in left_out and mask(tag) == tag:
            yield Post(task.id, source.number or 0, f"label {tag}", label=tag)


def _closing(store: Store, task: Task, source: Source, mask: Callable[[str], str]) -> Iterator[Post]:
    if not (found := closed_as(store, task)):
        return
    if original := found.duplicate_of and store.sources.issue_number(found.duplicate_of, source.repository):
        yield Post(task.id, source.number or 0, "closing", f"Duplicate of #{original}", closes_as="duplicate")
    elif found.verdict == Verdict.FIXED:
        places = ", ".join(one.partition(": ")[0] for one in found.citations)
        words = inert(mask(found.reason + (f" See {places}." if places else "")))
        yield Post(task.id, source.number or 0, "closing", f"This seems to be fixed. {words}", closes_as="completed")


def send(store: Store, tracker: Tracker, post: Post) -> None:
    """After a kill, only the tracker knows what arrived. So each step first looks there for its own effect."""
    number = post.number
    if post.label:
        # A label that the issue has ever had is either there, or was taken off on purpose.
        if post.label.lower() not in (one.label.lower() for one in tracker.label_events(number)):
            tracker.add_labels(number, [post.label])
    else:
        comment = tracker.post(number, post.comment, key=post.name)
        if post.closes_as and not tracker.was_closed_since(number, comment.created_at):
            tracker.close(number, post.closes_as)
    with store.transaction():
        store.sources.note_posted(post.task_id, post.name)
        what = f"the label {post.label}" if post.label else "its closing" if post.closes_as else "its questions"
        tell(store, post.task_id, f"Sent to issue #{number}: {what}.")
