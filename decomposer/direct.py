"""The direct strategy: the whole plan in one request."""

from collections.abc import Sequence
from typing import Any

from decomposer.mentions import mentions
from decomposer.routing import routable
from decomposer.schema import MAX_QUESTIONS, Draft, DraftTask, choice_schema, draft_schema, ignored_mentions
from profiles.profile import Profile
from prompts.model import Model, Prompt
from prompts.render import examples, render
from specifier.card import Card
from specifier.language import language_of
from specifier.prompt import prompt_for


def draft_plan(model: Model, card: Card, roster: Sequence[Profile], max_tasks: int, *, may_ask: bool = True) -> Draft:
    names, small = routable(roster), model.small
    language = language_of(card) if small else ""
    prompt = prompt_for(
        card,
        render("decompose.system.md", max_tasks=max_tasks, max_questions=MAX_QUESTIONS * may_ask, small=small),
        lambda shown: _request(shown, roster, language),
        examples("decompose.examples.toml", _example_request) if small else (),
    )
    # Feedback comes later than the card, and may take work from a profile that the card names.
    mentioned = [] if card.feedback else mentions(card, names)
    if not small:
        return model.ask(prompt, draft_schema(names, mentioned, max_tasks, small=False, may_ask=may_ask))
    # Told that it ignored a mention, a small model repeats itself. Asked which task is meant, it can say.
    draft = model.ask(prompt, draft_schema(names, [], max_tasks, small=True, may_ask=False))
    for name in ignored_mentions(draft, mentioned):
        _give_to(model, card, name, [task for task in draft.tasks if not _is_only_task_of(task, draft, mentioned)])
    return draft


def _is_only_task_of(task: DraftTask, draft: Draft, mentioned: Sequence[str]) -> bool:
    return task.assignee in mentioned and sum(other.assignee == task.assignee for other in draft.tasks) == 1


def _give_to(model: Model, card: Card, name: str, candidates: Sequence[DraftTask]) -> None:
    by_title = {task.title: task for task in candidates}
    if by_title:
        request = render("mention.request.md", card=card, titles=list(by_title), name=name)
        choice = model.ask(Prompt(render("mention.system.md"), request), choice_schema(list(by_title)))
        by_title[choice.task].assignee = name


def _request(card: Card, roster: Sequence[Profile], language: str) -> str:
    # The card comes last, so that everything before it can be served from a prefix cache.
    offered = [profile for profile in roster if profile.routable]
    return render(
        "decompose.request.md", roster=offered, card=card, language=language, mentioned=mentions(card, routable(roster))
    )


def _example_request(case: dict[str, Any]) -> str:
    team = [Profile(name, description) for name, description in case["team"].items()]
    return _request(Card(case["title"], case.get("body", "")), team, case.get("language", ""))
