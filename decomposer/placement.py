"""Gives each job of the guided strategy an assignee and its prerequisites.

A capable model is asked for both. A small model answers no better than chance, so for it the assignee is matched by
similarity, and the order is read from the card's wording.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

from pydantic import AfterValidator, Field, create_model

from decomposer.matching import Matcher, mentions
from decomposer.routing import NAMED
from decomposer.schema import profile_name
from profiles.profile import DEFAULT, Profile
from profiles.starters import is_starter
from prompts.model import Line, Model, Note, Prompt, Reply, Similarity
from prompts.render import examples, render
from specifier.card import Card
from specifier.prompt import prompt_for
from specifier.requirements import clauses, listed, share_in, statements, terms
from specifier.spec import Risk

# Weights in a profile's score. The job's own text has the weight 1.
_WEIGHT_OF_FIELD = 0.7
_WEIGHT_OF_VERB = 0.3
_NAMED_FOR_OTHER_WORK = 0.4

_FOLLOWS = re.compile(r"\b(?:then|after\w*|once|finally|lastly|based on|accordingly|to match|if (?!any|you))\b", re.I)
_POINTS_BACK = re.compile(
    r"\b(?:it|its|them|their|these|those|(?:of|about|by|to|with|from|for|on) that|the (?:\w{3,}ed|chosen|best one))\b",
    re.I,
)
_APART = re.compile(r"\b(?:also|separately|meanwhile|unrelated|in parallel|independently)\b", re.I)
_NUMBERED = re.compile(r"^\s*2[.)]\s", re.MULTILINE)
_SAME_SUBJECT = 0.4
# When two earlier jobs are about equally similar, the later one is more likely to be the prerequisite.
_RECENCY = 0.1


@dataclass(frozen=True)
class Step:
    title: str
    assignee: str
    reason: str
    # The indexes of the earlier steps that this one waits for.
    needs: tuple[int, ...] = ()
    risk: str | None = None


class Specialism(Reply):
    # Only the embedded model is sent this schema. The length limit stops it from rambling.
    field: Line = Field(json_schema_extra={"maxLength": 80})


class Placement(Reply):
    reason: Note = Field(default_factory=str)
    assignee: Line
    needs: list[int] = Field(default_factory=list)
    risk: Risk = Field(default_factory=lambda: None)


def place_by_similarity(
    model: Model, card: Card, jobs: Sequence[str], team: Sequence[Profile], similarity: Similarity
) -> list[Step]:
    """Place the jobs for a small model, which cannot pick from a list of profiles.

    It can name a job's field, such as "databases". The encoder then finds the profile closest to that field.
    """
    named = _named(card, jobs, team)
    team = [profile for profile in team if not _is_catch_all(profile)] or team
    matcher = Matcher(team, similarity)
    shown = examples("field.examples.toml", lambda case: render("field.request.md", job=case["job"]))

    def chosen(job: str) -> tuple[str, str]:
        prompt = Prompt(render("field.system.md"), render("field.request.md", job=job), shown)
        field = model.ask(prompt, Specialism).field
        totals = {profile.name: -_NAMED_FOR_OTHER_WORK if profile.name in named.values() else 0.0 for profile in team}
        for text, weight in ((job, 1), (field, _WEIGHT_OF_FIELD), (job.split()[0], _WEIGHT_OF_VERB)):
            for profile, score in zip(team, matcher.scores(text), strict=True):
                totals[profile.name] += weight * score
        best, *others = sorted(totals, key=lambda name: -totals[name])
        return best, f'closest to "{field}"' + (f", ahead of {others[0]}" if others else "")

    return [
        Step(job, *((named[job], NAMED) if job in named else chosen(job)), needs=tuple(needs))
        for job, needs in zip(jobs, needs_of(card, jobs, similarity), strict=True)
    ]


def place_by_asking(model: Model, card: Card, jobs: Sequence[str], team: Sequence[Profile]) -> list[Step]:
    """Place the jobs with one request each. Only the last line differs, so a server can cache the rest."""
    system = render("placement.system.md")

    def placed(index: int) -> Step:
        def request(shown: Card) -> str:
            return render("placement.request.md", roster=team, card=shown, jobs=jobs, number=index + 1)

        reply = model.ask(prompt_for(card, system, request), _placement_schema(team, index, small=model.small))
        needs = tuple(dict.fromkeys(number - 1 for number in reply.needs))
        return Step(jobs[index], profile_name(reply.assignee), reply.reason, needs, None if model.small else reply.risk)

    # A capable model can tell "@writer: do the docs" from "thanks @writer", so mentions are left to it.
    named = _named(card, jobs, team) if model.small else {}
    steps = [placed(index) for index in range(len(jobs))]
    return [replace(step, assignee=named[step.title], reason=NAMED) if step.title in named else step for step in steps]


def _placement_schema(team: Sequence[Profile], earlier: int, *, small: bool) -> type[Placement]:
    def only_earlier(numbers: list[int]) -> list[int]:
        if any(not 1 <= number <= earlier for number in numbers):
            raise ValueError(f"may hold only the numbers of jobs before job {earlier + 1}")
        return numbers

    names: Any = [profile.name for profile in team]
    fields: dict[str, Any] = {"assignee": (Line, Field(json_schema_extra={"enum": names}))}
    narrow: Any = {"items": {"enum": list(range(1, earlier + 1)) or [0]}, "maxItems": earlier} if small else None
    checked = Annotated[list[int], AfterValidator(only_earlier)]
    fields["needs"] = (checked, Field(default_factory=list, json_schema_extra=narrow))
    if small:
        # A small model would choose a risk at random.
        fields["risk"] = (Risk, Field(default_factory=str, json_schema_extra={"enum": ["none"]}))
    return create_model("Placement", __base__=Placement, **fields)


def _is_catch_all(profile: Profile) -> bool:
    return profile.name == DEFAULT and (not profile.description or is_starter(profile))


def _named(card: Card, jobs: Sequence[str], team: Sequence[Profile]) -> dict[str, str]:
    """Map jobs to the profiles mentioned for them. Each @name gets the job that is most like its clause."""
    named: dict[str, str] = {}
    for name in mentions(card, [profile.name for profile in team]):
        said = terms(" ".join(clause for clause in clauses(card.text) if mentions(Card(clause), [name])))
        if shared := {job: len(terms(job) & said) for job in jobs if job not in named and terms(job) & said}:
            named[max(shared, key=shared.__getitem__)] = name
    return named


def needs_of(card: Card, jobs: Sequence[str], similarity: Similarity) -> list[list[int]]:
    """For each job, the indexes of the earlier jobs that it waits for.

    A job waits for the most similar earlier job, unless the card says "separately" or the like. Without a similar job,
    it waits for the previous one only if the card says "then", refers back with "it", or lists its steps in order.
    """
    is_sequence = bool(listed(Card(card.title)) or _NUMBERED.search(card.body))
    needs: list[list[int]] = [[]]
    for index, job in enumerate(jobs[1:], 1):
        closeness, lead = similarity(job, jobs[:index]), _introducing_words(card, jobs[index - 1], job)
        related = [i for i in range(index) if closeness[i] >= _SAME_SUBJECT or _subject(jobs[i]) & _subject(job)]
        follows = is_sequence or _FOLLOWS.search(lead) or _POINTS_BACK.search(job)
        if related and (follows or not _APART.search(lead)):
            needs.append([max(related, key=lambda i: closeness[i] + _RECENCY * i)])
        else:
            needs.append([index - 1] if follows else [])
    return needs


def _subject(job: str) -> frozenset[str]:
    # The first word is the verb. "Write the API" and "Write the docs" do not share a subject.
    return terms(job.partition(" ")[2])


def _introducing_words(card: Card, previous: str, job: str) -> str:
    """The words with which the card leads from the previous job to this one, such as "and then write the docs"."""
    sentence = max(statements(card.text) or [card.text], key=lambda text: share_in(job, terms(text)))
    parts = re.split(r"(?<=[,;])\s|\s(?=and\s)", sentence)
    own = max(range(len(parts)), key=lambda i: share_in(job, terms(parts[i])))
    start = max((i + 1 for i in range(own) if share_in(previous, terms(parts[i])) >= 0.5), default=0)
    return " ".join(parts[start : own + 1])
