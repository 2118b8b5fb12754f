"""A document that is given again: which card has its earlier edition, and how that card takes the new one."""

import json
import os.path
import re
from dataclasses import asdict, replace

from orchestrator.board.editing import Edit, edit
from orchestrator.domain.problem import Conflict, InvalidInput, Remedy
from orchestrator.domain.task import Author, Status, Task
from orchestrator.planning.attempts import Verb
from orchestrator.store.editions import Edition
from orchestrator.store.store import Store
from specifier.changes import Change, compare
from specifier.document import title_of

# Shares of requirements that two texts have in common. A file that was overwritten for other work has next to none.
_ALIKE = 0.5
_ALIKE_IN_ONE_FILE = 0.2
# Texts with a smaller share of words in common are not read to be compared.
_FEWEST_WORDS = 0.3

FROM_SCRATCH = Remedy("plan", rest="FILE --fresh", purpose="To plan all of it from scratch")


def is_cancelled(task: Task) -> bool:
    return task.closed and not task.finished


def earlier_edition(store: Store, new: Edition, tenant: str | None) -> Edition | None:
    """The newest edition of the same document. A cancelled card's is given only if no other card has one.

    Raises Conflict if a text is much like the new one, and nothing else tells whether they are one document.
    """
    latest = store.editions.latest()
    cards = {one.task_id: store.tasks.get(one.task_id) for one in latest}
    words, doubtful = _words(new.text), None
    for old in sorted(latest, key=lambda one: is_cancelled(cards[one.task_id])):
        card = cards[old.task_id]
        is_same = card.tenant == tenant and _is_same(old, new, words)
        if is_same and not (doubtful and is_cancelled(card)):
            return old
        if is_same is None and not (doubtful or is_cancelled(card)):
            doubtful = old
    if doubtful:
        card, other = cards[doubtful.task_id], doubtful.source or doubtful.name or "the text"
        raise Conflict(
            f"{new.name or 'The text'} is much like {other} of ",
            card,
            ", but may be another document. Nothing was planned.",
            Remedy("plan", rest=f"FILE --against {card.id}", purpose="To plan only how it differs"),
            FROM_SCRATCH,
            code="alike_document",
        )
    return None


def _is_same(old: Edition, new: Edition, words: set[str]) -> bool | None:
    """None if the texts are alike, but nothing else speaks for it."""
    if old.text.strip() == new.text.strip():
        return True
    # A version's number may be a part of a title.
    old_title, title = (re.sub(r"\bv?[\d.]+\b|\W", "", title_of(one.text).casefold()) for one in (old, new))
    is_same_title = bool(title) and title == old_title
    if new.source and new.source == old.source:
        return is_same_title or compare(old.text, new.text).likeness >= _ALIKE_IN_ONE_FILE
    old_words = _words(old.text)
    if len(words & old_words) < _FEWEST_WORDS * len(words | old_words) or compare(old.text, new.text).likeness < _ALIKE:
        return False
    if new.source and old.source:
        # A file that was renamed has left its place. One that is still there was copied, for any purpose.
        return None if os.path.exists(old.source) else True  # noqa: PTH110
    is_same_name = new.name == old.name and (bool(new.name) or title == old_title)
    return is_same_title or (is_same_name and not (new.source and title != old_title)) or None


def _words(text: str) -> set[str]:
    return set(re.findall(r"[a-z]+|[^\W\d_]", text.casefold()))


def last_edition(store: Store, task_id: str) -> Edition:
    if not (editions := store.editions.of(store.tasks.get(task_id).id)):
        raise InvalidInput(f"{task_id} was not made from a document, so there is nothing to compare with.")
    return editions[-1]


def verb_for(store: Store, card: Task) -> Verb | None:
    """How the card's own plan can still be changed. None if it cannot, so that a change needs a card of its own."""
    if card.status == Status.TRIAGE and not store.parts.open_subtasks(card.id):
        return "decompose"
    return "replan" if store.parts.subtasks(card.id) and not card.closed and card.status != Status.RUNNING else None


def request_of(edition: Edition) -> str:
    """What a card asks for on account of an edition."""
    return edition.text if edition.built_on is None else compare(edition.built_on, edition.text).as_request()


def with_edition(card: Task, old: Edition, new: Edition, words: str) -> str:
    """The card's body with the new edition in place of the old. Words that a person added around it stay."""
    body, before, after = card.body or "", request_of(old), request_of(new)
    body = body.replace(before, after, 1) if before in body else after
    return body if words in body else f"{body}\n\n{words}"


def take_edition(store: Store, card: Task, old: Edition, new: Edition, body: str, by: Author) -> Change:
    """Give the card its new body, and keep the one that it had. Call inside a transaction."""
    change = compare(card.body or "", body)
    if request_of(old) not in (card.body or ""):
        # Someone has edited the card itself, so no edition has these words.
        store.editions.add(card.id, Edition(old.name, card.body or ""))
    is_named_by_heading = card.title == title_of(old.text) and old.built_on is None
    edit(store, card.id, Edit((is_named_by_heading and title_of(new.text)) or None, body), by)
    store.cards.update(card.id, document=new.name or store.cards.of(card.id).document)
    difference = json.dumps(asdict(change), ensure_ascii=False)
    store.editions.add(card.id, replace(new, difference=difference, is_unplanned=change.asks_for_work))
    return change
