"""A small model's spec is held against its card."""

from specifier.card import Card, Remark
from specifier.spec import specify
from tests.support.small_model import Small


def specified(card, **reply):
    plain = {"title": card.title, "goal": "It is done.", "approach": ["Do it."], "acceptance": ["It is done."]}
    return specify(Small(plain | reply), card)


def test_requirements_stand_in_the_cards_own_words():
    card = Card("Write the notes", "Stay under 300 words.\n- Thank the contributors")
    spec = specified(card, acceptance=["The notes are written.", "The notes do not thank contributors."])
    assert spec.acceptance == ["The notes are written.", "Stay under 300 words.", "Thank the contributors"]


def test_invented_numbers_exclusions_and_title_words_go():
    spec = specified(
        Card("make the API faster"),
        title="Rewrite the API in Rust",
        goal="The API answers in 1 second.",
        approach=["Measure it.", "Add 4 servers."],
        acceptance=["The API is faster.", "The API is faster than 1 second.", "A dashboard shows the latency."],
        out_of_scope=["Making the API faster."],
    )
    assert (spec.title, spec.goal) == ("make the API faster",) * 2
    assert (spec.approach, spec.acceptance, spec.out_of_scope) == (["Measure it."], ["The API is faster."], [])


def test_no_word_drops_a_criterion():
    spec = specified(Card("Let users log in"), acceptance=["Users log in successfully."])
    assert spec.acceptance == ["Users log in successfully."]


def test_the_same_words_in_another_order_are_not_lost():
    card = Card("Convert CSV to JSON. Then convert JSON to CSV")
    assert "> Then convert JSON to CSV" in specified(card, title="Convert CSV to JSON").goal


def test_an_excluded_item_keeps_its_heading():
    assert "Out of scope: PDF files" in specified(Card("Add export", "Out of scope:\n- PDF files")).acceptance


def test_a_symptom_and_a_trace_are_kept_but_are_no_criteria():
    spec = specified(Card("Fix the crash", "The log points at line 88.\n```\nKeyError: 'id'\n```"), goal="No crash.")
    assert spec.goal.endswith("> The log points at line 88.\n\n```\nKeyError: 'id'\n```")
    assert spec.acceptance == ["No crash."]


def test_a_requirement_that_a_comment_may_have_overridden_is_not_enforced():
    card = Card("Limit uploads", "At most 5 MB.", comments=(Remark("user", "Make that 10 MB."),))
    assert specified(card, acceptance=["Uploads are limited to 10 MB."]).acceptance == ["Uploads are limited to 10 MB."]


def test_the_work_itself_stays_a_criterion_beside_its_rules():
    spec = specified(Card("Add an index", "No table may be locked."), acceptance=["The table has an index."])
    assert spec.acceptance == ["Add an index", "No table may be locked."]
