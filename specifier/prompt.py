"""What every prompt about a card needs: a shorter version to fall back on, and the name of the card's language."""

from collections.abc import Callable
from dataclasses import replace

from prompts.model import Example, Prompt
from specifier.card import Card

# Only common languages, because each one adds to the loading time.
_LANGUAGES = "en zh ja ko es pt fr de it nl pl ru uk tr vi id ar hi he th"
# A short English title can look like another language, but not by this factor.
_TIMES_LIKELIER = 15
_SAMPLE_CHARACTERS = 1000


def prompt_for(card: Card, system: str, request: Callable[[Card], str], examples: tuple[Example, ...] = ()) -> Prompt:
    """Build a prompt about a card, with shorter versions that leave out its code, and then its repository too."""
    leaner = None
    if card.repository:
        bare = replace(card, repository="", code="")
        leaner = Prompt(system, request(bare), examples, left_out="the repository's files")
    if card.code:
        leaner = Prompt(system, request(replace(card, code="")), examples, leaner, left_out="the excerpts of code")
    return Prompt(system, request(card), examples, leaner)


def language_of(card: Card) -> str:
    """The English name of the card's language. Empty if the card is in English, or if the language is unclear.

    A small model answers in English unless it is told which language to use.
    """
    from lingua import IsoCode639_1, Language, LanguageDetectorBuilder

    detector = LanguageDetectorBuilder.from_iso_codes_639_1(*map(IsoCode639_1.from_str, _LANGUAGES.split())).build()
    ranked = detector.compute_language_confidence_values(f"{card.title}\n{card.body}"[:_SAMPLE_CHARACTERS])
    english = next(guess.value for guess in ranked if guess.language == Language.ENGLISH)
    return ranked[0].language.name.title() if ranked[0].value > _TIMES_LIKELIER * english else ""
