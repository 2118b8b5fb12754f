"""Asks a model to plan a card, or its unfinished work again. Each epic in a plan then gets a request of its own.

The direct strategy, which is here, asks for the whole plan in one request. guided.py asks for it in steps. small.py has
what each does differently for a small model.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal

from pydantic import Field

from decomposer import graph, small
from decomposer.coverage import quoted_in, with_quotes
from decomposer.guided import draft_guided
from decomposer.plan import Plan, PlanTask
from decomposer.routing import Precedent, assigned, mentions, routable, route, shortlist, shortlist_notes, with_reasons
from decomposer.schema import MAX_QUESTIONS, Draft, Offer, draft_schema
from profiles.profile import Profile
from prompts.model import Model, Prompt
from prompts.outsiders import Source, fenced
from prompts.render import render
from specifier.card import Card, Sibling
from specifier.shares import request_for_part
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
    """Plan a card's first level. With a `depth` over 1, the model may mark tasks as epics, for `plan_epic` to plan.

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
    plan = route(draft, card, roster, owner=owner, fallback=fallback, earlier=earlier)
    return plan.model_copy(update={"depth": depth}).noting(*notes)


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
    has_tree = any(task.part_of for task in earlier)
    offer = Offer(routable(roster), max_tasks, depth, has_tree, card.requirements, card.tracked)
    # Feedback is newer than the card, so it may overrule the card's @mentions.
    mentioned = [] if card.feedback else mentions(card, offer.assignees)
    schema = draft_schema(offer, may_ask=may_ask, mentioned=mentioned, earlier=earlier)
    return model.ask(_plan_prompt(card, roster, offer, may_ask=may_ask), schema)


def _plan_prompt(
    card: Card, roster: Sequence[Profile], offer: Offer, *, may_ask: bool, only_tasks: bool = False
) -> Prompt:
    limits = {"max_tasks": offer.max_tasks, "max_questions": MAX_QUESTIONS if may_ask else 0}
    fields = {"offer": offer, "may_mark_epics": offer.levels > 1, "only_tasks": only_tasks}
    system = render("decompose.system.md", **limits, **fields, small=False)
    return _prompt(card, system, lambda shown: _plan_request(shown, roster), offer)


def _prompt(card: Card, system: str, request: Callable[[Card], str], offer: Offer) -> Prompt:
    # This is added here and not by an include, so that a user's own copy of a template can plan a document too.
    fence = partial(fenced, source=card.body_source)
    more = render("tree.request.md", offer=offer, max_tasks=offer.max_tasks, fenced=fence)
    return prompt_for(card, system, lambda shown: f"{request(shown)}\n\n{more}".strip())


def _plan_request(card: Card, roster: Sequence[Profile], language: str = "") -> str:
    # The card comes last, so that everything before it can be served from a prefix cache.
    offered = [profile for profile in roster if profile.routable]
    return render(
        "decompose.request.md", roster=offered, card=card, language=language, mentioned=mentions(card, routable(roster))
    )


class SubtaskState(PlanTask):
    """A subtask of the current plan, as the model is shown it when replanning."""

    assignee: str
    status: str
    # True if it is done or running. A new plan may depend on it, but cannot change it.
    is_fixed: bool
    # Its result, or its failures and comments.
    report: str
    # Set if it holds an outsider's text, or text derived from one's.
    source: Source | None = Field(default=None, exclude=True)

    @property
    def fenced(self) -> "SubtaskState":
        texts = {name: fenced(getattr(self, name), self.source) for name in ("title", "body")}
        return self.model_copy(update=texts)

    @property
    def takes_tasks(self) -> bool:
        """Whether a new plan may give it tasks of its own. An epic that is under way is fixed, but takes them."""
        return self.status not in ("running", "done", "archived")

    @property
    def as_planned(self) -> PlanTask:
        return PlanTask.model_validate(dict(self) | {"assignee": None if self.assignee == NOBODY else self.assignee})


def draft_replan(
    model: Model, card: Card, standing: Sequence[SubtaskState], roster: Sequence[Profile], max_tasks: int
) -> Draft:
    team = shortlist(model.similarity, card, roster, keep=[task.assignee for task in standing])

    def request(shown: Card) -> str:
        return render("replan.request.md", roster=team, card=shown, standing=[task.fenced for task in standing])

    has_tree, requirements = any(task.part_of for task in standing), () if model.small else card.requirements
    offer = Offer(routable(team), max_tasks, 1, has_tree, requirements, card.tracked)
    prompt = _prompt(card, render("replan.system.md", max_tasks=max_tasks, offer=offer), request, offer)
    return model.ask(prompt, replan_schema(offer, standing))


def replan_schema(offer: Offer, standing: Sequence[SubtaskState], *, is_whole: bool = False) -> type[Draft]:
    """With `is_whole`, the reply lists every open task that is to stay, at any level."""
    fixed = {task.key.casefold(): task for task in standing if task.is_fixed}
    settled = [task if task.takes_tasks else task.model_copy(update={"needs": ()}) for task in fixed.values()]

    def faults_of(draft: Draft) -> list[str]:
        # Models tend to repeat the finished tasks too. A repeat is dropped, unless it changes the task.
        found = [
            f"'{task.key}' is done or running and cannot be changed: give new work a new key"
            for task in draft.tasks
            if (old := fixed.get(task.key.casefold())) and (task.title, task.body) != (old.title, old.body.strip())
        ]
        draft.tasks = [task for task in draft.tasks if task.key.casefold() not in fixed]
        if not is_whole:
            found += draft.keep_unlisted([task.as_planned for task in standing], [task.key for task in settled])
        found += [
            f"'{epic.key}' is {epic.status}, so '{task.key}' cannot be a part of it"
            for task in draft.tasks
            if (epic := fixed.get(task.part_of.casefold())) and not epic.takes_tasks
        ]
        found += offer.faults(draft) + graph.faults(draft.tasks, offer.max_tasks, settled, draft.kept)
        if draft.questions:
            found.append("give tasks, not questions")
        return found

    return offer.schema(faults_of, only_tasks=True)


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
    # To write to a cache costs extra. It is of no use to a lone epic, or where each is offered another team.
    level = [task for task in plan.tasks if task.epic and len(above[task.key]) == len(above[epic.key])]
    if len(level) > 1 and not shortlist_notes(team, roster):
        own = replace(own, last_shared=own.wholes[len(card.wholes)])
    # A task may touch a file that an earlier one is to create.
    created = {path: True for task in plan.tasks for path in task.new_paths}
    tracked = None if card.tracked is None else {**card.tracked, **created}
    levels = plan.depth - len(above[epic.key]) - 1
    offer = Offer(routable(team), max_tasks, levels, requirements=own.requirements, tracked=tracked)
    draft = model.ask(_plan_prompt(own, team, offer, may_ask=False, only_tasks=True), _epic_schema(offer, plan, epic))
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
    given = quoted_in(epic.body, card.requirements)
    taken, aside = set(quoted_in(others, card.requirements)).difference(given), set(plan.set_aside)
    offered = tuple(one for one in card.requirements if one not in taken and one.quote not in aside)
    request = request_for_part(card, [one.quote for one in offered], [one.quote for one in given], aside)
    return replace(
        card,
        title=epic.title,
        body=epic.body,
        title_source=card.derived,
        body_source=card.derived,
        comments=(),
        originals=(),
        proposal="",
        wholes=(*card.wholes, *request),
        siblings=tuple(
            Sibling(
                fenced(task.title, card.derived),
                key=task.key,
                level=len(above[task.key]),
                needs=task.needs,
                is_own=task is epic,
            )
            for task in graph.in_tree_order(plan.tasks)
        ),
        requirements=offered,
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


def _epic_schema(offer: Offer, tree: Plan, epic: PlanTask) -> type[Draft]:
    taken = {task.key.casefold() for task in tree.tasks}

    def faults_of(draft: Draft) -> list[str]:
        found = offer.faults(draft)
        if draft.questions or not draft.tasks:
            found.append("give at least one task, and no questions")
        if any(task.part_of.casefold() not in ("", epic.key.casefold()) for task in draft.tasks):
            found.append("leave out part_of: every task here is a part of this card")
        # Each reply tends to count from t1 again. A key in `needs` means the reply's own task, if it has one.
        used = taken | {task.key.casefold() for task in draft.tasks}
        renamed = {t.key.casefold(): _free_key(epic, t.key, used) for t in draft.tasks if t.key.casefold() in taken}
        for task in draft.tasks:
            task.needs = [
                # A task that needs its own key means the earlier task that has it.
                need if need.casefold() == task.key.casefold() else renamed.get(need.casefold(), need)
                for need in task.needs
            ]
            task.key, task.part_of = renamed.get(task.key.casefold(), task.key), epic.key
        return found + graph.faults(draft.tasks, offer.max_tasks, tree.tasks)

    return offer.schema(faults_of, only_tasks=True)


def _free_key(epic: PlanTask, key: str, used: set[str]) -> str:
    while key.casefold() in used:
        key = f"{epic.key}.{key}"
    return key
