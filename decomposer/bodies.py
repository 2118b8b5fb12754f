"""Writes each task's body from the card's own sentences, so that none is lost and none is invented."""

from collections.abc import Sequence

from prompts.render import render
from specifier.card import Card
from specifier.markdown import code_blocks
from specifier.requirements import is_rule, statements
from specifier.words import share_in, terms

_ABOUT_ONE_TASK = 0.5


def bodies(card: Card, titles: Sequence[str]) -> list[str]:
    """A sentence goes to the tasks that it is about. A rule, or one that is about none, goes to all."""
    quoted: list[list[str]] = [[] for _ in titles]
    for sentence in statements(card.body):
        about = [_are_related(sentence, title) for title in titles]
        for quotes, title, is_about in zip(quoted, titles, about, strict=True):
            adds_something = not terms(sentence) <= terms(title) and sentence != card.title
            if adds_something and (is_about or is_rule(sentence) or not any(about)):
                quotes.append(sentence)
    return [
        render("task_body.md", job=title, card=card, quotes=quotes, code=code_blocks(card.body))
        for title, quotes in zip(titles, quoted, strict=True)
    ]


def _are_related(sentence: str, title: str) -> bool:
    return max(share_in(title, terms(sentence)), share_in(sentence, terms(title))) >= _ABOUT_ONE_TASK
