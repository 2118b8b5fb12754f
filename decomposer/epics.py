"""Grows a plan into a tree, with one request for each task that the model marked as an epic."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

from pydantic import model_validator

from decomposer import graph
from decomposer.coverage import quoted_in, with_quotes
from decomposer.decompose import plan_prompt
from decomposer.paths import checking_paths
from decomposer.plan import Plan, PlanTask
from decomposer.routing import assigned, routable, shortlist, with_reasons
from decomposer.schema import Draft, Offer, TasksOnlyDraft
from profiles.profile import Profile
from prompts.model import Model
from specifier.card import Card, Sibling


def unsplit(plan: Plan) -> list[PlanTask]:
    """The epics that have no tasks of their own."""
    split = graph.children(plan.tasks)
    return [task for task in plan.tasks if task.epic and task.key not in split]


def still_to_plan(plan: Plan) -> list[PlanTask]:
    """The epics above the plan's last level, level by level and in the plan's order.

    An epic follows those that it waits for, so that its tasks can need theirs.
    """
    above = graph.ancestors(plan.tasks)
    position = {key: index for index, key in enumerate(graph.needs_first(graph.waits(plan.tasks)))}
    pending = [task for task in unsplit(plan) if len(above[task.key]) + 1 < plan.depth]
    return sorted(pending, key=lambda task: (len(above[task.key]), position[task.key]))


def plan_epic(
    model: Model,
    card: Card,
    plan: Plan,
    epic: PlanTask,
    roster: Sequence[Profile],
    *,
    max_tasks: int,
    fallback: str,
    judge: str | None,
) -> Plan:
    """The card's plan with one more epic split. `judge` takes the epic over from its assignee, if one is given."""
    above = graph.ancestors(plan.tasks)
    own = _as_card(card, plan, epic)
    team = shortlist(model.similarity, own, roster, keep=[fallback, *filter(None, [epic.assignee])])
    offer = Offer(levels=plan.depth - len(above[epic.key]) - 1, requirements=own.requirements)
    prompt = plan_prompt(own, team, max_tasks, offer, may_ask=False)
    # A task may touch a file that an earlier one is to create.
    created = {path: True for task in plan.tasks for path in task.new_paths}
    tracked = None if card.tracked is None else {**card.tracked, **created}
    draft = model.ask(prompt, checking_paths(_epic_schema(routable(team), plan, epic, max_tasks, offer), tracked))
    part = assigned(draft, routable(roster), fallback, list(above), card.requirements)
    tasks = with_reasons(part.tasks, [], roster)
    if len(tasks) == 1:
        tasks = (_unsplit_as(epic, tasks[0], card),)
    elif judge:
        tasks = (epic.model_copy(update={"assignee": judge, "reason": "judges each plan here"}), *tasks)
    else:
        tasks = (epic, *tasks)
    grown = {
        "tasks": tuple(task for old in plan.tasks for task in (tasks if old is epic else [old])),
        "notes": (*plan.notes, *part.notes),
        "set_aside": (*plan.set_aside, *part.set_aside),
        "is_risk_assessed": plan.is_risk_assessed and part.is_risk_assessed,
    }
    return plan.model_copy(update=grown)


def _as_card(card: Card, plan: Plan, epic: PlanTask) -> Card:
    """The epic as a card of its own, which is a part of `card`."""
    above = graph.ancestors(plan.tasks)
    others = "\n".join(task.body for task in plan.tasks if task.key not in (epic.key, *above[epic.key]))
    # A requirement that no task has taken is offered again.
    taken = set(quoted_in(others, card.requirements)).difference(quoted_in(epic.body, card.requirements))
    return replace(
        card,
        title=epic.title,
        body=epic.body,
        comments=(),
        originals=(),
        proposal="",
        wholes=(*card.wholes, card.request),
        siblings=tuple(
            Sibling(task.title, key=task.key, level=len(above[task.key]), needs=task.needs, is_own=task is epic)
            for task in graph.in_tree_order(plan.tasks)
        ),
        requirements=tuple(one for one in card.requirements if one not in taken and one.quote not in plan.set_aside),
    )


def _unsplit_as(epic: PlanTask, task: PlanTask, card: Card) -> PlanTask:
    """One task means "do not split". It takes the epic's place, with all that the epic had been given."""
    kept = {
        "key": epic.key,
        "part_of": epic.part_of,
        "epic": False,
        "needs": tuple(dict.fromkeys([*epic.needs, *task.needs])),
        "risk": task.risk or epic.risk,
        "body": with_quotes(task.body, quoted_in(epic.body, card.requirements)),
    }
    return task.model_copy(update=kept)


def _epic_schema(names: Sequence[str], tree: Plan, epic: PlanTask, max_tasks: int, offer: Offer) -> type[Draft]:
    taken = {task.key.casefold() for task in tree.tasks}

    class Plan(TasksOnlyDraft):
        assignees, offered = names, offer

        @model_validator(mode="after")
        def _can_run(self) -> Self:
            found = offer.faults(self)
            if self.questions or not self.tasks:
                found.append("give at least one task, and no questions")
            if any(task.part_of.casefold() not in ("", epic.key.casefold()) for task in self.tasks):
                found.append("leave out part_of: every task here is a part of this card")
            # Each reply tends to count from t1 again. A key in `needs` means the reply's own task, if it has one.
            used = taken | {task.key.casefold() for task in self.tasks}
            renamed = {t.key.casefold(): _free_key(epic, t.key, used) for t in self.tasks if t.key.casefold() in taken}
            for task in self.tasks:
                task.needs = [
                    # A task that needs its own key means the earlier task that has it.
                    need if need.casefold() == task.key.casefold() else renamed.get(need.casefold(), need)
                    for need in task.needs
                ]
                task.key, task.part_of = renamed.get(task.key.casefold(), task.key), epic.key
            return self.refusing(found + graph.faults(self.tasks, max_tasks, tree.tasks))

    return Plan


def _free_key(epic: PlanTask, key: str, used: set[str]) -> str:
    while key.casefold() in used:
        key = f"{epic.key}.{key}"
    return key
