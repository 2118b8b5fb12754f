"""Asks a model for a card's spec.

A small model invents some things and forgets others, so its spec is corrected against the card. Invented points are
removed, and forgotten sentences are quoted.
"""

import re
from collections.abc import Iterable
from typing import Any

from prompts.model import Model
from prompts.render import examples, render
from specifier.card import Card
from specifier.markdown import code_blocks
from specifier.prompt import language_of, prompt_for
from specifier.requirements import is_background, is_rule, listed, share_in, statements, terms
from specifier.spec import PlainSpec, Spec

_NUMBER = re.compile(r"\d+")
_UNCHECKABLE = re.compile(
    r"\b(?:as expected|successfully|as intended|properly|correctly"
    r"|easier|easy|efficient\w*|user.friendly|intuitive|seamless\w*)\b",
    re.IGNORECASE,
)
_FAULT = re.compile(r"\b(?:not|cannot|\w+n.t|fail\w*|errors?|crash\w*|broken|slow|started|since|seen)\b|\?", re.I)
_FEW_SENTENCES = 8
_FROM_THE_CARD = 0.5
_NEARLY_ALL = 0.8


def specify(model: Model, card: Card) -> Spec:
    language = language_of(card) if model.small else ""
    prompt = prompt_for(
        card,
        render("specify.system.md", small=model.small),
        lambda shown: _request(shown, language),
        examples("specify.examples.toml", _example_request) if model.small else (),
    )
    return _corrected(model.ask(prompt, PlainSpec), card) if model.small else model.ask(prompt, Spec)


def _request(card: Card, language: str) -> str:
    return render("specify.request.md", card=card, language=language)


def _example_request(case: dict[str, Any]) -> str:
    return _request(Card(case["title"], case.get("body", "")), case.get("language", ""))


def _corrected(spec: Spec, card: Card) -> Spec:
    said = "\n".join([card.all_words, card.house_rules, *card.feedback])
    # A comment or feedback may have overruled the card's requirements, and only the model can tell.
    demands = [] if card.comments or card.feedback else _demands(card)
    # Keep the model's title only if every word after its opening verb comes from the card.
    title = spec.title if terms(spec.title.partition(" ")[2]) <= terms(said) else card.title
    goal = title if _invents_a_number(spec.goal, said) else spec.goal
    criteria = [one for one in spec.acceptance if _is_supported(one, said) and not _UNCHECKABLE.search(one)]
    own = _distinct(one for one in criteria if not _restates(one, demands, card))
    # The card's demands may all be side conditions, so at least one criterion has to describe the work itself.
    acceptance = [*(own or [title if demands else goal]), *demands]
    approach = _distinct(step for step in spec.approach if not _invents_a_number(step, said)) or [title]
    limits = "\n".join(filter(is_rule, statements(said)))
    excluded = _distinct(one for one in spec.out_of_scope if _is_supported(one, limits))
    lost = (
        [] if card.feedback else _missing_sentences(card, "\n".join([title, goal, *approach, *acceptance, *excluded]))
    )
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
    said, items = statements(card.body), listed(Card("", card.body))
    is_plain = len(said) <= _FEW_SENTENCES and not language_of(card)
    return [
        one
        for one in said
        if is_rule(one) or one in items or (is_plain and not is_background(one) and not _FAULT.search(one))
    ]


def _restates(criterion: str, demands: Iterable[str], card: Card) -> bool:
    """Whether a criterion paraphrases one of the card's demands. A small model's paraphrase may reverse the meaning."""
    own = terms(criterion) - terms(card.title)
    return any(own & terms(demand) for demand in demands)


def _missing_sentences(card: Card, written: str) -> list[str]:
    return [
        sentence
        for sentence in statements(card.text)
        if share_in(sentence, terms(written)) < _NEARLY_ALL or _invents_a_number(sentence, written)
    ]


def _is_supported(text: str, source: str) -> bool:
    return share_in(text, terms(source)) >= _FROM_THE_CARD and not _invents_a_number(text, source)


def _invents_a_number(text: str, source: str) -> bool:
    return not set(_NUMBER.findall(text)) <= set(_NUMBER.findall(source))


def _distinct(points: Iterable[str]) -> list[str]:
    return list({terms(point): point for point in points}.values())
