"""Plans a card with a small model, which needs worked examples, plain schemas and one question at a time."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

from pydantic import create_model

from decomposer import guided
from decomposer.matching import Precedent, mentions
from decomposer.routing import routable
from decomposer.schema import Draft, DraftTask, draft_schema, ignored_mentions
from profiles.profile import Profile
from prompts.model import Model, Prompt, Reply
from prompts.render import examples, render
from specifier.card import Card
from specifier.prompt import language_of, prompt_for

# Lays out the request for a card, a team and the name of the card's language.
PlanRequest = Callable[[Card, Sequence[Profile], str], str]


def draft_guided(
    model: Model, card: Card, roster: Sequence[Profile], max_tasks: int, precedents: Sequence[Precedent]
) -> tuple[Draft, list[str]]:
    return guided.draft_guided(model, card, roster, max_tasks)


def draft_direct(model: Model, card: Card, roster: Sequence[Profile], max_tasks: int, request: PlanRequest) -> Draft:
    """Ask for the whole plan in one request. It has one level, and no questions."""

    def example(case: dict[str, Any]) -> str:
        team = [Profile(name, description) for name, description in case["team"].items()]
        return request(Card(case["title"], case.get("body", "")), team, case.get("language", ""))

    names, language = routable(roster), language_of(card)
    system = render("decompose.system.md", max_tasks=max_tasks, max_questions=0, small=True)
    shown = examples("decompose.examples.toml", example)
    prompt = prompt_for(card, system, lambda one: request(one, roster, language), shown)
    draft = model.ask(prompt, _numbered_schema(names, max_tasks))
    # Feedback is newer than the card, so it may overrule the card's @mentions.
    mentioned = [] if card.feedback else mentions(card, names)
    # A small model that is told it ignored a mention just repeats its plan. So it is asked a separate question: which
    # of these tasks is meant for that profile?
    for name in ignored_mentions(draft, mentioned):
        candidates = [task for task in draft.tasks if not _is_only_task_of(task, draft, mentioned)]
        _assign_mentioned(model, card, name, candidates)
    return draft


def _numbered_schema(names: Sequence[str], max_tasks: int) -> type[Draft]:
    """The plan's schema, restricted so that a small model cannot go wrong.

    It fills in every field that it is offered, so it gets no optional ones. It does not learn from being told of a
    fault, so its keys are numbered and can depend only on earlier keys, which rules out cycles.
    """
    keys = [f"t{number}" for number in range(1, max_tasks + 1)]
    checked: Any = draft_schema(names, [], max_tasks, may_ask=False)

    def numbered(index: int, task: dict[str, Any]) -> dict[str, Any]:
        needs = {"type": "array", "items": {"enum": keys[:index] or keys}, "maxItems": index}
        fields = {"key": {"enum": [keys[index]]}} | {name: task[name] for name in ("title", "body", "assignee")}
        return {"type": "object", "properties": fields | {"needs": needs}}

    def adapt(plan: dict[str, Any], task: dict[str, Any]) -> None:
        checked.adapt(plan, task)
        for name in plan.keys() - {"rationale", "tasks"}:
            del plan[name]
        tasks = [numbered(index, task) for index in range(max_tasks)]
        plan["tasks"] = {"type": "array", "prefixItems": tasks, "minItems": 1, "maxItems": max_tasks}

    return type("Plan", (checked,), {"adapt": staticmethod(adapt), "__module__": __name__})


def _is_only_task_of(task: DraftTask, draft: Draft, mentioned: Sequence[str]) -> bool:
    return task.assignee in mentioned and sum(other.assignee == task.assignee for other in draft.tasks) == 1


class Choice(Reply):
    task: str


def _assign_mentioned(model: Model, card: Card, name: str, candidates: Sequence[DraftTask]) -> None:
    by_title = {task.title: task for task in candidates}
    if by_title:
        one_of: Any = Literal[tuple(by_title)]
        schema = create_model("Choice", __base__=Choice, task=(one_of, ...))
        request = render("mention.request.md", card=card, titles=list(by_title), name=name)
        by_title[model.ask(Prompt(render("mention.system.md"), request), schema).task].assignee = name
