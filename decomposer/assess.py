"""Asks a model to assess several cards in one request: whether to do each, how soon, and by whom."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, GetJsonSchemaHandler, WithJsonSchema, model_validator
from pydantic_core import CoreSchema

from decomposer.routing import routable
from decomposer.schema import MAX_QUESTIONS, profile_name
from profiles.profile import Profile
from prompts.model import Line, Model, Note, Points, Prompt, Reply, as_offered
from prompts.render import render
from specifier.card import Card
from specifier.spec import Risk

_USUAL_PRIORITY = 2
# Gemini refuses a schema with an empty string in an enum.
_NOBODY = "none"
_MOST_CITATIONS = 5
# A path and a line, or a range of lines. Models often add the line's text.
_CITATION = re.compile(r"`?(?P<path>.+?):\s?L?(?P<first>\d{1,9})(?:[-\u2013]L?(?P<last>\d{1,9}))?(?:\W[\s\S]*)?")


@dataclass(frozen=True)
class SimilarCard:
    """A card that resembles the one being assessed, and what people decided about it. Its texts come fenced."""

    id: str
    title: str
    excerpt: str
    decision: str
    priority: int
    # False for a newer card, so that two cards are never called duplicates of each other.
    may_be_original: bool


@dataclass(frozen=True)
class Case:
    id: str
    card: Card
    # The card's own tags, priority and assignee, in words.
    settings: str
    priority: int
    precedents: tuple[SimilarCard, ...]
    # For each of the card's comments, its author's standing in words.
    commenters: tuple[str, ...] = ()
    # Excerpts of its repository: "File PATH", and under it lines such as "12: text".
    code: str = ""


class Opinion(Reply):
    card: Line
    verdict: Literal["ready", "needs_information", "duplicate", "fixed", "decline"]
    reason: Line
    questions: Points = Field(default_factory=list)
    duplicate_of: Note = Field(default_factory=str)
    # The lines that show the card to be fixed. Once checked, each is "PATH:LINE: the line's own text".
    citations: Points = Field(default_factory=list)
    is_bug: Annotated[bool | None, WithJsonSchema({"type": "boolean"})] = Field(default_factory=lambda: None)
    priority: int = Field(default_factory=int)
    size: Literal["small", "medium", "large"] | None = None
    split: bool = Field(default_factory=bool)
    # Spelt out, since an opinion is stored and read again, and an empty word would then mean that none was given.
    risk: Annotated[Risk, AfterValidator(lambda risk: "none" if risk == "" else risk)] = Field(
        default_factory=lambda: None
    )
    tags: Points = Field(default_factory=list)
    assignee: Note = Field(default_factory=str)
    waits_for: Points = Field(default_factory=list)


class Opinions(Reply):
    assessments: list[Opinion]


def assess(
    model: Model, cases: Sequence[Case], roster: Sequence[Profile], tags: Sequence[str], house_rules: str
) -> dict[str, Opinion]:
    """The model's opinion of each case, by the card's id. `tags` are the ones that it may suggest."""

    def prompt(shown: Sequence[Case], left_out: str = "", leaner: Prompt | None = None) -> Prompt:
        team = [profile for profile in roster if profile.routable]
        shown = [replace(case, card=case.card.fenced) for case in shown]
        each = [one for case in shown for one in case.precedents]
        near = list(({one.id: one for one in each} | {one.id: one for one in each if one.excerpt}).values())
        request = render(
            "assess.request.md", roster=team, cases=shown, near_cards=near, tags=tags, house_rules=house_rules
        )
        system = render("assess.system.md", max_questions=MAX_QUESTIONS, has_code=any(case.code for case in shown))
        return Prompt(system, request, leaner=leaner, left_out=left_out)

    brief = [replace(case, precedents=tuple(replace(one, excerpt="") for one in case.precedents)) for case in cases]
    # Several cards that do not fit with their code are better asked about in two requests.
    may_lose_code = len(cases) == 1 and cases[0].code
    leanest = prompt([replace(brief[0], code="")], "the excerpts of near cards and of code") if may_lose_code else None
    fullest = prompt(cases, leaner=prompt(brief, "the excerpts of near cards", leanest))
    reply = model.ask(fullest, _schema(cases, routable(roster), tags))
    return {opinion.card: opinion for opinion in reply.assessments}


def _schema(cases: Sequence[Case], names: Sequence[str], tags: Sequence[str]) -> type[Opinions]:
    by_id = {case.id: case for case in cases}
    # One card's excerpts may show another card's fix.
    code = "\n".join(case.code for case in cases)

    class Triage(Opinions):
        @model_validator(mode="after")
        def _fits_the_cards(self) -> Self:
            for opinion in self.assessments:
                _respell(opinion, by_id, tags)
            given = Counter(opinion.card for opinion in self.assessments)
            found = [f"give exactly one assessment of {card}" for card in by_id if given[card] != 1]
            found += [f"'{card}' is not one of the cards to assess" for card in given if card not in by_id]
            for opinion in (one for one in self.assessments if one.card in by_id):
                faults = [*_faults(opinion, by_id[opinion.card], names, tags), *_faults_of_citations(opinion, code)]
                found += [f"{opinion.card}: {fault}" for fault in faults]
            self.refusing(found)
            for opinion in self.assessments:
                cited = opinion.citations if opinion.verdict == "fixed" else ()
                quoted = dict.fromkeys(_quoted(one, code) for one in cited)
                opinion.citations = list(filter(None, quoted))[:_MOST_CITATIONS]
            return self

        @classmethod
        def __get_pydantic_json_schema__(cls, core: CoreSchema, handler: GetJsonSchemaHandler) -> dict[str, Any]:
            schema = handler.resolve_ref_schema(handler(core))
            fields = handler.resolve_ref_schema(schema["properties"]["assessments"]["items"])["properties"]
            fields["card"]["enum"] = list(by_id)
            fields["assignee"]["enum"] = [*names, _NOBODY]
            if not code.strip():
                fields["verdict"]["enum"] = [one for one in fields["verdict"]["enum"] if one != "fixed"]
                fields.pop("citations", None)
            return schema

    return Triage


def _respell(opinion: Opinion, cases: Mapping[str, Case], tags: Sequence[str]) -> None:
    near = [one.id for case in cases.values() for one in case.precedents]
    opinion.card, opinion.duplicate_of = as_offered(opinion.card, cases), as_offered(opinion.duplicate_of, near)
    opinion.waits_for = [as_offered(card, near) for card in opinion.waits_for]
    opinion.tags = [as_offered(tag, tags) for tag in opinion.tags]
    opinion.assignee = "" if (name := profile_name(opinion.assignee)) == _NOBODY else name


def _faults(opinion: Opinion, case: Case, names: Sequence[str], tags: Sequence[str]) -> list[str]:
    originals = [one.id for one in case.precedents if one.may_be_original]
    near = [one.id for one in case.precedents]
    highest = max(_USUAL_PRIORITY, abs(case.priority), *(abs(one.priority) for one in case.precedents))
    found = [f"the board has no tag '{tag}'" for tag in opinion.tags if tag not in tags]
    found += [f"waits_for has '{card}', which is not a near card" for card in opinion.waits_for if card not in near]
    if opinion.verdict == "duplicate" and opinion.duplicate_of not in originals:
        found.append(f"duplicate_of must be one of {', '.join(originals)}" if originals else "it can duplicate no card")
    if opinion.verdict == "needs_information" and not 0 < len(opinion.questions) <= MAX_QUESTIONS:
        found.append(f"give 1 to {MAX_QUESTIONS} questions")
    if opinion.assignee and opinion.assignee not in names:
        found.append(f"'{opinion.assignee}' is not on the team")
    if abs(opinion.priority) > highest:
        found.append(f"priority must be from -{highest} to {highest}")
    return found


def _faults_of_citations(opinion: Opinion, code: str) -> list[str]:
    if opinion.verdict != "fixed":
        return []
    if not opinion.citations:
        return [
            "the verdict 'fixed' needs citations, each as PATH:LINE, of the lines in the excerpts that show the fix"
        ]
    return [f"the excerpts have no line '{one}'" for one in opinion.citations if not _quoted(one, code)]


def _quoted(citation: str, code: str) -> str | None:
    """The citation with the text of its first line. None if the excerpts do not have that line."""
    if not (cited := _CITATION.fullmatch(citation)):
        return None
    wanted, is_in_file = range(int(cited["first"]), int(cited["last"] or cited["first"]) + 1), False
    for line in code.split("\n"):
        number, _, text = line.partition(": ")
        if line.startswith("File "):
            is_in_file = line == f"File {cited['path']}"
        elif is_in_file and number.isdecimal() and int(number) in wanted:
            return f"{cited['path']}:{number}: {text.strip()}"
    return None
