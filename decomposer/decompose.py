"""Asks a model to plan a card, or to plan its unfinished work again.

The direct strategy, which is here, asks for the whole plan in one request. guided.py asks for it in steps. small.py has
what each does differently for a small model.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

from pydantic import model_validator

from decomposer import graph, small
from decomposer.guided import draft_guided
from decomposer.paths import checking_paths
from decomposer.plan import Plan, PlanTask
from decomposer.routing import Precedent, mentions, routable, route, shortlist, shortlist_notes
from decomposer.schema import MAX_QUESTIONS, Draft, Offer, TasksOnlyDraft, draft_schema
from profiles.profile import Profile
from prompts.model import Model, Prompt
from prompts.render import render
from specifier.card import Card
from specifier.spec import prompt_for

NOBODY = "nobody"


def decompose(
    model: Model,
    card: Card,
    roster: Sequence[Profile],
    *,
    strategy: Literal["direct", "guided"],
    max_tasks: int,
    may_ask: bool,
    owner: str | None,
    fallback: str,
    precedents: Sequence[Precedent] = (),
    depth: int = 1,
    earlier: Sequence[PlanTask] = (),
) -> Plan:
    """Plan a card's first level. With a `depth` over 1, the model may mark tasks as epics, for epics.py to plan.

    `owner` is the card's own assignee. `fallback` gets any task whose assignee is unknown. `earlier` holds the tasks of
    the proposal that the card's feedback is about.
    """
    # Feedback is about the plan as a whole, so it needs the direct strategy, which shows the whole plan.
    if strategy == "guided" and not card.feedback:
        draft, notes = (
            small.draft_guided(model, card, roster, max_tasks, precedents)
            if model.small
            else draft_guided(model, card, roster, max_tasks)
        )
    else:
        proposed = [profile.name for profile in roster if f'"assignee": "{profile.name}"' in card.proposal]
        team = shortlist(model.similarity, card, roster, keep=[fallback, *filter(None, [owner]), *proposed])
        draft = draft_plan(model, card, team, max_tasks, may_ask=may_ask, depth=depth, earlier=earlier)
        notes = shortlist_notes(team, roster)
    plan = route(draft, card, roster, owner=owner, fallback=fallback)
    return plan.model_copy(update={"notes": (*plan.notes, *notes), "depth": depth})


def draft_plan(
    model: Model,
    card: Card,
    roster: Sequence[Profile],
    max_tasks: int,
    *,
    may_ask: bool = True,
    depth: int = 1,
    earlier: Sequence[PlanTask] = (),
) -> Draft:
    if model.small:
        return small.draft_direct(model, card, roster, max_tasks, _plan_request)
    names = routable(roster)
    offer = Offer(depth, any(task.part_of for task in earlier), card.requirements)
    # Feedback is newer than the card, so it may overrule the card's @mentions.
    mentioned = [] if card.feedback else mentions(card, names)
    schema = draft_schema(names, mentioned, max_tasks, may_ask=may_ask, offer=offer, earlier=earlier)
    return model.ask(plan_prompt(card, roster, max_tasks, offer, may_ask=may_ask), checking_paths(schema, card.tracked))


def plan_prompt(card: Card, roster: Sequence[Profile], max_tasks: int, offer: Offer, *, may_ask: bool) -> Prompt:
    limits = {"max_tasks": max_tasks, "max_questions": MAX_QUESTIONS if may_ask else 0}
    system = render("decompose.system.md", **limits, may_mark_epics=offer.levels > 1, small=False)
    return _prompt(card, system, lambda shown: _plan_request(shown, roster), max_tasks, offer)


def _prompt(card: Card, system: str, request: Callable[[Card], str], max_tasks: int, offer: Offer) -> Prompt:
    # This is added here and not by an include, so that a user's own copy of a template can plan a document too.
    more = render("tree.request.md", offer=offer, max_tasks=max_tasks)
    return prompt_for(card, system, lambda shown: f"{request(shown)}\n\n{more}".strip())


def _plan_request(card: Card, roster: Sequence[Profile], language: str = "") -> str:
    # The card comes last, so that everything before it can be served from a prefix cache.
    offered = [profile for profile in roster if profile.routable]
    return render(
        "decompose.request.md", roster=offered, card=card, language=language, mentioned=mentions(card, routable(roster))
    )


@dataclass(frozen=True)
class SubtaskState:
    """A subtask of the current plan, as the model is shown it when replanning."""

    key: str
    title: str
    body: str
    assignee: str
    needs: tuple[str, ...]
    status: str
    # True if it is done or running. A new plan may depend on it, but cannot change it.
    is_fixed: bool
    # Its result, or its failures and comments.
    report: str = ""
    # The key of its epic. Empty if it is directly under the root.
    part_of: str = ""
    # From the plan that made it.
    risk: str = ""
    paths: tuple[str, ...] = ()
    new_paths: tuple[str, ...] = ()

    @property
    def takes_tasks(self) -> bool:
        """Whether a new plan may give it tasks of its own. An epic that is under way is fixed, but takes them."""
        return self.status not in ("running", "done", "archived")

    @property
    def as_planned(self) -> PlanTask:
        names = ("key", "title", "body", "needs", "part_of", "risk", "paths", "new_paths")
        same = {name: getattr(self, name) for name in names}
        return PlanTask(**same, assignee=None if self.assignee == NOBODY else self.assignee)


def draft_replan(
    model: Model, card: Card, standing: Sequence[SubtaskState], roster: Sequence[Profile], max_tasks: int
) -> Draft:
    team = shortlist(model.similarity, card, roster, keep=[task.assignee for task in standing])

    def request(shown: Card) -> str:
        return render("replan.request.md", roster=team, card=shown, standing=standing)

    offer = Offer(1, any(task.part_of for task in standing), () if model.small else card.requirements)
    prompt = _prompt(card, render("replan.system.md", max_tasks=max_tasks), request, max_tasks, offer)
    return model.ask(prompt, checking_paths(replan_schema(routable(team), standing, max_tasks, offer), card.tracked))


def replan_schema(
    names: Sequence[str], standing: Sequence[SubtaskState], max_tasks: int, offer: Offer, *, is_whole: bool = False
) -> type[Draft]:
    """With `is_whole`, the reply lists every open task that is to stay, at any level."""
    fixed = {task.key.casefold(): task for task in standing if task.is_fixed}

    class Plan(TasksOnlyDraft):
        assignees, offered = names, offer

        @model_validator(mode="after")
        def _can_run(self) -> Self:
            # Models tend to repeat the finished tasks too. A repeat is dropped, unless it changes the task.
            repeated = [task for task in self.tasks if task.key.casefold() in fixed]
            found = [
                f"'{task.key}' is done or running and cannot be changed: give new work a new key"
                for task in repeated
                if (task.title, task.body)
                != (fixed[task.key.casefold()].title, fixed[task.key.casefold()].body.strip())
            ]
            self.tasks = [task for task in self.tasks if task not in repeated]
            if not is_whole:
                found += self.keep_unlisted(
                    [task.as_planned for task in standing], [task.key for task in fixed.values()]
                )
            found += [
                f"'{epic.key}' is {epic.status}, so '{task.key}' cannot be a part of it"
                for task in self.tasks
                if (epic := fixed.get(task.part_of.casefold())) and not epic.takes_tasks
            ]
            settled = [task if task.takes_tasks else replace(task, needs=()) for task in fixed.values()]
            found += offer.faults(self) + graph.faults(self.tasks, max_tasks, settled, self.kept)
            if self.questions:
                found.append("give tasks, not questions")
            return self.refusing(found)

    return Plan
