"""Names a card's language for a small model, which otherwise answers everything in English."""

from specifier.card import Card

# Short English titles resemble other languages too, but never this much.
_LEAST_CONFIDENCE = 0.5
_SAMPLE_CHARACTERS = 1000


def language_of(card: Card) -> str:
    """Its name in English, or nothing if it is English or in doubt."""
    from lingua import Language, LanguageDetectorBuilder

    detector = LanguageDetectorBuilder.from_all_spoken_languages().build()
    best = detector.compute_language_confidence_values(f"{card.title}\n{card.body}"[:_SAMPLE_CHARACTERS])[0]
    return best.language.name.title() if best.value >= _LEAST_CONFIDENCE and best.language != Language.ENGLISH else ""
