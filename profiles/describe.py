"""Asks a model for the description by which a profile is routed."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from profiles.profile import ProfileError
from profiles.roster import Skill, model_of, skills_of, soul_of
from prompts.model import Line, Model, Prompt, Reply, at_most
from prompts.render import examples, render

# Matching does not understand negation, so "never writes code" would attract coding tasks.
_DENIAL = re.compile(r"[,;] (?:and |but )?(?:never|not|does not|doesn't)\b[^,;.]*")


class Description(Reply):
    description: Annotated[Line, at_most(500)]


def describe(model: Model, name: str, folder: Path) -> str:
    runs_on = " ".join(filter(None, model_of(folder)))
    soul, skills = soul_of(folder), skills_of(folder)
    if model.small and not (soul or skills):
        # Given only a name, a small model invents a description.
        raise ProfileError("it has no SOUL.md or skills to describe it from. Write a description with --text")
    system = render("describe.system.md")
    names_only = _request(name, runs_on, soul, [Skill(skill.name) for skill in skills])
    prompt = Prompt(
        system,
        _request(name, runs_on, soul, skills),
        examples("describe.examples.toml", _example_request) if model.small else (),
        leaner=Prompt(system, names_only, left_out="the skills' descriptions"),
    )
    text = model.ask(prompt, Description).description
    return _DENIAL.sub("", text) if model.small else text


def _request(name: str, runs_on: str, soul: str, skills: Sequence[Skill]) -> str:
    return render("describe.request.md", name=name, model=runs_on, soul=soul, skills=skills)


def _example_request(case: dict[str, Any]) -> str:
    return _request(case["name"], "", case["soul"], [Skill(*skill) for skill in case["skills"].items()])
