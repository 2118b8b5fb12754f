"""Asks for a new version of the part of a plan that has not been done."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from pydantic import model_validator

from decomposer import graph
from decomposer.routing import routable
from decomposer.schema import Draft, RosterDraft
from decomposer.shortlist import shortlist
from profiles.profile import Profile
from prompts.model import Model
from prompts.render import render
from specifier.card import Card
from specifier.prompt import prompt_for


@dataclass(frozen=True)
class Standing:
    """A subtask as it now stands."""

    key: str
    title: str
    body: str
    assignee: str
    needs: tuple[str, ...]
    status: str
    # Done or running: a new plan may need it, but cannot change it.
    is_fixed: bool
    # Its result, or its failures and comments.
    report: str = ""


def replan_schema(names: Sequence[str], standing: Sequence[Standing], max_tasks: int) -> type[Draft]:
    fixed = {task.key.casefold(): task for task in standing if task.is_fixed}

    class Plan(RosterDraft):
        @classmethod
        def adapt(cls, plan: dict[str, Any], task: dict[str, Any]) -> None:
            task["assignee"]["enum"] = list(names)
            del plan["questions"], plan["only_mentioned"]

        @model_validator(mode="after")
        def _can_run(self) -> Self:
            # Models restate the whole plan. That is harmless as long as it changes nothing.
            repeated = [task for task in self.tasks if task.key.casefold() in fixed]
            found = [
                f"'{task.key}' is done or running and cannot be changed: give new work a new key"
                for task in repeated
                if (task.title, task.body)
                != (fixed[task.key.casefold()].title, fixed[task.key.casefold()].body.strip())
            ]
            self.tasks = [task for task in self.tasks if task not in repeated]
            settled = [replace(task, needs=()) for task in fixed.values()]
            found += graph.faults(self.tasks, max_tasks, settled)
            found += ["give tasks, not questions"] * bool(self.questions)
            if found:
                raise ValueError("; ".join(found))
            return self

    return Plan


def draft_replan(
    model: Model, card: Card, standing: Sequence[Standing], roster: Sequence[Profile], max_tasks: int
) -> Draft:
    team = shortlist(model.likeness, card, roster, keep=[task.assignee for task in standing])

    def request(shown: Card) -> str:
        return render("replan.request.md", roster=team, card=shown, standing=standing)

    prompt = prompt_for(card, render("replan.system.md", max_tasks=max_tasks), request)
    return model.ask(prompt, replan_schema(routable(team), standing, max_tasks))
