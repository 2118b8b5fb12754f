"""Finds how people assigned the cards that resemble a card, for routing to learn from.

A model's own choices are left out. Learning from those would only repeat its mistakes.
"""

from decomposer.routing import Precedent
from orchestrator.domain.plan import PlanState
from orchestrator.domain.task import PERSON, Task
from orchestrator.store.store import Store
from orchestrator.triage.proposals import WRITTEN_BY_PERSON
from orchestrator.triage.related import related_cards
from prompts.model import Model

# Most related cards were assigned by a model, so more are read than are likely to count.
_MOST_RELATED = 30


def precedents(model: Model, store: Store, card: Task, default_assignee: str) -> list[Precedent]:
    """Only a small model's jobs are routed by likeness, so for any other model nothing is looked up."""
    if not model.small:
        return []
    return [
        Precedent(one.task.title, one.task.assignee)
        for one in related_cards(store, card, limit=_MOST_RELATED)
        if one.task.assignee and _is_persons_choice(store, one.task, default_assignee)
    ]


def _is_persons_choice(store: Store, task: Task, default_assignee: str) -> bool:
    # A root's assignee is its judge, and a request for a review hands a task to its reviewer.
    if store.parts.subtasks(task.id) or store.events.review_request(task.id):
        return False
    if (assigned := store.events.last_assignment(task.id)) and assigned.value == task.assignee:
        # The dispatcher leaves the same event when it gives a task to the default assignee.
        return task.assignee != default_assignee.lower()
    source = store.parts.plan_key(task.id)
    plan = store.plans.get(source[0]) if source else store.plans.live(task.id)
    # A plan that had to wait can reach the board only by being approved.
    if plan and plan.state != PlanState.UNDONE and (plan.waits_because or plan.model == WRITTEN_BY_PERSON):
        return True
    created, facts = store.events.creation(task.id), store.cards.of(task.id)
    if created is None or created.assignee != task.assignee or source:
        return False
    return bool(facts.imported) or not (facts.by_task or created.is_subtask or task.created_by != PERSON.name)
