"""Finds the cards that resemble a card, and what follows from them: likely duplicates and likely tags.

Answers are current with what is committed. A caller does nothing for that, and may pass a store that only reads.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from orchestrator.domain import Task
from orchestrator.store.store import Store
from orchestrator.store.tasks import TaskFilter
from prompts.model import Similarity


@dataclass(frozen=True)
class Related:
    task: Task
    score: float
    likely_duplicate: bool


def related_cards(store: Store, task: Task, *, similarity: Similarity | None = None, limit: int = 10) -> list[Related]:
    """The cards most like this one, best first, closed ones included."""
    own, root = _words(task), store.parts.root(task.id) or task
    family = {root.id, *(one.id for one in [*store.parts.subtasks(root.id), *store.parts.subtasks(task.id)])}
    found = []
    for other in store.tasks.each(TaskFilter(include_archived=True)):
        if other.id != task.id and (shared := own & (theirs := _words(other))):
            score = len(shared) / len(own | theirs)
            found.append(Related(other, score, score > 0.5 and other.id not in family))
    return sorted(found, key=lambda one: -one.score)[:limit]


def likely_tags(store: Store, task: Task, *, similarity: Similarity | None = None) -> list[str]:
    """Tags that the board uses on cards like this one, and that this one lacks."""
    nearest = related_cards(store, task, similarity=similarity)
    votes = Counter(tag for one in nearest for tag in store.tasks.tags(one.task.id))
    return [tag for tag, count in votes.items() if 2 * count > len(nearest) and tag not in store.tasks.tags(task.id)]


def duplicate_notes(store: Store, card: Task, titles: Sequence[str]) -> list[str]:
    """Notes for a plan, naming the cards that the card or one of the planned titles seems to repeat."""
    probes = [card, *(replace(card, title=title, body=None) for title in titles)]
    found = {one.task.id: one.task for probe in probes for one in related_cards(store, probe) if one.likely_duplicate}
    return [f"Likely duplicate: {task.title} ({task.id})" for task in found.values()]


def _words(task: Task) -> set[str]:
    return set(re.findall(r"\w+", f"{task.title} {task.body or ''}".casefold()))
