"""The spec of a card, and how a model is asked for it.

A small model is told the card's language, and asked about risk one sentence at a time. It invents some things and
forgets others, so its spec is corrected against the card: invented points are removed, and forgotten sentences are
quoted. decomposer/small.py builds plans on this.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from importlib.util import find_spec
from math import ceil
from textwrap import indent
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, WithJsonSchema, field_validator
from pydantic.json_schema import SkipJsonSchema

from prompts.model import Example, Line, Model, Points, Prompt, Reply, Text, at_most
from prompts.render import examples, render, tagged
from specifier.card import MAX_TITLE_CHARACTERS, Card
from specifier.markdown import code_blocks
from specifier.requirements import (
    is_background,
    is_rule,
    labelled_statements,
    listed,
    repeats,
    share_in,
    statements,
    terms,
    terms_in_order,
)

RISKS = ("deletes_data", "deploys", "pays", "sends_outside", "irreversible")
_HARMLESS = ("none", "no", "false", "low", "safe", "reversible")

Title = Annotated[Line, at_most(MAX_TITLE_CHARACTERS)]


def _risk_name(written: object) -> str | None:
    """Empty for harmless work, and None if the reply does not say.

    An unknown word counts as a risk, which at worst makes a plan wait for approval.
    """
    word = "" if written is None else "_".join(str(written).lower().split())
    if not word:
        return None
    return "" if word in _HARMLESS else word if word in RISKS else "irreversible"


Risk = Annotated[str | None, BeforeValidator(_risk_name), WithJsonSchema({"type": "string", "enum": ["none", *RISKS]})]


def section(heading: str, points: Sequence[str], marker: str = "- ") -> str:
    # Indenting keeps a point's later lines inside its list item.
    items = [marker + indent(point, "  ").lstrip() for point in points]
    return f"## {heading}\n\n" + ("\n".join(items) or "None stated.")


def acceptance_section(criteria: Sequence[str]) -> str:
    return section("Acceptance criteria", criteria, "- [ ] ")


class Spec(Reply):
    title: Title
    goal: Text
    approach: Points
    acceptance: Points
    out_of_scope: Points = Field(default_factory=list)
    risk: Risk = Field(default_factory=lambda: None)

    @field_validator("approach", "acceptance")
    @classmethod
    def _has_a_point(cls, points: list[str]) -> list[str]:
        if not points:
            raise ValueError("needs at least one entry")
        return points

    def markdown(self) -> str:
        sections = [
            f"## Goal\n\n{self.goal}",
            section("Approach", self.approach),
            acceptance_section(self.acceptance),
            section("Out of scope", self.out_of_scope),
        ]
        return "\n\n".join(sections)


def prompt_for(card: Card, system: str, request: Callable[[Card], str], examples: tuple[Example, ...] = ()) -> Prompt:
    """Build a prompt about a card, with shorter versions without the code, the repository and the plan around it."""
    card = card.fenced

    def prompt(shown: Card, leaner: Prompt | None = None, left_out: str = "") -> Prompt:
        text = request(shown)
        start, shared, _ = text.partition(tagged(card.last_shared, "whole-request"))
        return Prompt(system, text, examples, leaner, left_out, start + shared if card.last_shared and shared else "")

    leaner, bare = None, replace(card, repository="", code="")
    if card.wholes:
        left_out = f"{'the repository and ' if card.repository else ''}the plan that the card is a part of"
        leaner = prompt(replace(bare, wholes=(), siblings=()), left_out=left_out)
    if card.repository:
        leaner = prompt(bare, leaner, "the repository's files")
    if card.code:
        leaner = prompt(replace(card, code=""), leaner, "the excerpts of code")
    if card.less_code:
        leaner = prompt(replace(card, code=card.less_code), leaner, "the less likely excerpts of code")
    return prompt(card, leaner)


def specify(model: Model, card: Card) -> Spec:
    if model.small:
        return _specify_small(model, card)
    return model.ask(prompt_for(card, render("specify.system.md", small=False), _request), Spec)


def _request(card: Card, language: str = "") -> str:
    return render("specify.request.md", card=card, language=language)


# Only common languages, because each one adds to the loading time.
_LANGUAGES = "en zh ja ko es pt fr de it nl pl ru uk tr vi id ar hi he th"
# A short English title can look like another language, but not by this factor.
_TIMES_LIKELIER = 15
_SAMPLE_CHARACTERS = 1000

RISK_OF = {
    "delete": "deletes_data",
    "release": "deploys",
    "pay": "pays",
    "send": "sends_outside",
    "cancel": "irreversible",
    "operate": "irreversible",
}
_MOST_RISK_REQUESTS = 12
_LATER_ACT = re.compile(r"\b(?:and|then) (?!then )(?=(\S+ \S.*))")

# Limits in the schema, which stop a small model from writing without end.
_SHORT: dict[str, Any] = {"type": "string", "maxLength": 300}
_FEW: dict[str, Any] = {"items": _SHORT, "maxItems": 4}
_NUMBER = re.compile(r"\d+")
_FAULT = re.compile(r"\b(?:not|cannot|\w+n.t|fail\w*|errors?|crash\w*|broken|slow|started|since|seen)\b|\?", re.I)
_FEW_SENTENCES = 8
_FROM_THE_CARD = 0.5


def language_of(card: Card) -> str:
    """The English name of the card's language. Empty if the card is in English, or if the language is unclear.

    A small model answers in English unless it is told which language to use.
    """
    # A small model on a server can be used without the `local` extra.
    if not find_spec("lingua"):
        return ""
    from lingua import IsoCode639_1, Language, LanguageDetectorBuilder

    detector = LanguageDetectorBuilder.from_iso_codes_639_1(*map(IsoCode639_1.from_str, _LANGUAGES.split())).build()
    ranked = detector.compute_language_confidence_values(f"{card.title}\n{card.body}"[:_SAMPLE_CHARACTERS])
    english = next(guess.value for guess in ranked if guess.language == Language.ENGLISH)
    return ranked[0].language.name.title() if ranked[0].value > _TIMES_LIKELIER * english else ""


class Act(Reply):
    # Harmless work has several names too. With only "none" for it, the model picks the nearest risk.
    act: Literal["delete", "release", "pay", "send", "cancel", "operate", "code", "draft", "research", "remark"]


def act_of(model: Model, job: str) -> str:
    """What kind of act a job is. A small model can tell that, though it fills in a plan's `risk` field at random.

    An outsider's words get no fence here. With one, the embedded model took dropping a production table for harmless.
    The reply is one word of a fixed list, so the words can direct nothing.
    """
    shown = examples("act.examples.toml", lambda case: render("act.request.md", job=case["job"]))
    return model.ask(Prompt(render("act.system.md"), render("act.request.md", job=job), shown), Act).act


def risk_of(model: Model, sentences: Sequence[str]) -> str:
    """The first risk in these sentences, or "" if they have none. Many sentences are asked about in groups."""
    # The model judges a sentence by its first verb, so what follows "and" or "then" is asked about again.
    parts = [part for sentence in sentences for part in [sentence, *_LATER_ACT.findall(sentence)]]
    size = ceil(len(parts) / _MOST_RISK_REQUESTS) or 1
    groups = (" ".join(parts[start : start + size]) for start in range(0, len(parts), size))
    return next(filter(None, (RISK_OF.get(act_of(model, group)) for group in groups)), "")


def written_by_people(card: Card) -> list[str]:
    """The sentences of the card, its comments and its feedback. Any of them may ask for something risky."""
    texts = [card.text, *(comment.body for comment in card.comments), *card.feedback]
    return [shown for text in texts for shown in labelled_statements(text).values()] or [card.title]


class PlainSpec(Spec):
    title: Title = Field(json_schema_extra=_SHORT)
    goal: Text = Field(json_schema_extra=_SHORT)
    approach: Points = Field(json_schema_extra=_FEW | {"minItems": 1})
    acceptance: Points = Field(json_schema_extra=_FEW | {"minItems": 1})
    out_of_scope: Points = Field(default_factory=list, json_schema_extra=_FEW)
    risk: SkipJsonSchema[Risk] = None


def _specify_small(model: Model, card: Card) -> Spec:
    def example(case: dict[str, Any]) -> str:
        return _request(Card(case["title"], case.get("body", "")), case.get("language", ""))

    language, shown = language_of(card), examples("specify.examples.toml", example)
    prompt = prompt_for(card, render("specify.system.md", small=True), lambda one: _request(one, language), shown)
    spec = _corrected(model.ask(prompt, PlainSpec), card)
    return spec.model_copy(update={"risk": risk_of(model, written_by_people(card))})


def _corrected(spec: Spec, card: Card) -> Spec:
    said = "\n".join([card.all_words, card.house_rules, *card.feedback])
    # A comment or feedback may have overruled the card's requirements, and only the model can tell.
    is_overruled = card.feedback or any(card.body_source or not comment.source for comment in card.comments)
    demands = [] if is_overruled else _demands(card)
    # Keep the model's title only if every word after its opening verb comes from the card.
    title = spec.title if terms(spec.title.partition(" ")[2]) <= terms(said) else card.title
    goal = title if _invents_a_number(spec.goal, said) else spec.goal
    criteria = [one for one in spec.acceptance if _is_supported(one, said)]
    own = _distinct(one for one in criteria if not _restates(one, demands, card))
    # The card's demands may all be side conditions, so at least one criterion has to describe the work itself.
    acceptance = [*(own or [title if demands else goal]), *demands]
    approach = _distinct(step for step in spec.approach if not _invents_a_number(step, said)) or [title]
    limits = "\n".join(filter(is_rule, statements(said)))
    excluded = _distinct(one for one in spec.out_of_scope if _is_supported(one, limits))
    lost = [] if card.feedback else _missing_sentences(card, [title, goal, *approach, *acceptance])
    return spec.model_copy(
        update={
            "title": title,
            "goal": "\n\n".join([goal, *(f"> {sentence}" for sentence in lost), *code_blocks(card.body)]),
            "approach": approach,
            "acceptance": acceptance,
            "out_of_scope": excluded,
        }
    )


def _demands(card: Card) -> list[str]:
    """The sentences that become acceptance criteria word for word.

    These are the card's list items and rules. In a short English card, every sentence counts unless it reports
    background or a fault.
    """
    said, items = labelled_statements(card.body), listed(Card("", card.body))
    is_plain = len(said) <= _FEW_SENTENCES and not language_of(card)
    return [
        shown
        for one, shown in said.items()
        if is_rule(one) or one in items or (is_plain and not is_background(one) and not _FAULT.search(one))
    ]


def _restates(criterion: str, demands: Iterable[str], card: Card) -> bool:
    """Whether a criterion paraphrases one of the card's demands. A small model's paraphrase may reverse the meaning."""
    own = terms(criterion) - terms(card.title)
    return any(own & terms(demand) for demand in demands)


def _missing_sentences(card: Card, written: Sequence[str]) -> list[str]:
    said = labelled_statements(card.text).values()
    return [sentence for sentence in said if not any(repeats(point, sentence) for point in written)]


def _is_supported(text: str, source: str) -> bool:
    return share_in(text, terms(source)) >= _FROM_THE_CARD and not _invents_a_number(text, source)


def _invents_a_number(text: str, source: str) -> bool:
    return not set(_NUMBER.findall(text)) <= set(_NUMBER.findall(source))


def _distinct(points: Iterable[str]) -> list[str]:
    return list({terms_in_order(point): point for point in points}.values())
