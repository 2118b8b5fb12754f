"""Finds open cards that look like the same work, by the likeness of their titles."""

import re

from decomposer.plan import Plan
from orchestrator.domain import Task
from orchestrator.store.store import Store

_NEWEST = 5000
_LIKENESS = 0.6
_MOST_NAMED = 5


def likely_duplicates(store: Store, card: Task, plan: Plan) -> list[str]:
    """Notes for the plan."""
    ours = [_trigrams(title) for title in [card.title, *(task.title for task in plan.tasks)]]
    own_ids = {card.id, *(task.id for task in store.parts.subtasks(card.id))}
    scored = []
    for task_id, title in store.tasks.open_titles(_NEWEST):
        theirs = _trigrams(title)
        likeness = max(2 * len(one & theirs) / (len(one) + len(theirs) or 1) for one in ours)
        if likeness >= _LIKENESS and task_id not in own_ids:
            scored.append((-likeness, task_id, title))
    return [f"Likely duplicate: {title} ({task_id})" for _, task_id, title in sorted(scored)[:_MOST_NAMED]]


def _trigrams(title: str) -> set[str]:
    # Letters rather than words, which forgives endings and suits scripts that have no spaces.
    words = [f" {word} " for word in re.findall(r"\w+", title.casefold())]
    return {word[start : start + 3] for word in words for start in range(len(word) - 2)}
