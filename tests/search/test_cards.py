"""Related cards, likely duplicates and likely tags, on the small boards where there is least to learn from."""

import pytest

from orchestrator.board.completion import complete
from orchestrator.board.create import NewTask, create
from orchestrator.search.cards import Comparer, duplicate_notes, related_cards
from orchestrator.search.tags import Tagger
from orchestrator.store import search

OTHERS = [
    "Rotate the signing keys",
    "Add a dark theme to the settings page",
    "Write the guide for new users",
    "The nightly backup is slow",
]


@pytest.fixture(params=["in memory", "stored"])
def store(request, board, monkeypatch):
    if request.param == "stored":
        monkeypatch.setattr(search, "_SMALL_BOARD_CARDS", 0)
    with board.write() as store:
        yield store


def add(store, title, body=None, *tags):
    return create(store, NewTask(title, body, tags=tags))


def likely_tags(store, task, similarity=None):
    return Tagger(Comparer(store, similarity)).likely_tags(task)


def flagged(store, task, **options):
    return [one.task.title for one in related_cards(store, task, **options) if one.likely_duplicate]


PAIRS = {
    ("Export invoices as CSV", "CSV export of the invoices"): True,
    ("Login button broken on Safari", "Login button does not work in Safari"): True,
    ("Crash when saving a file with a long name", "App crashes on saving files with long names"): True,
    ("Le café est fermé", "le cafe est ferme"): True,
    ("导出发票为CSV文件", "把发票导出为CSV"): True,
    ("Export invoices as CSV", "Export invoices as PDF"): False,
    ("Update jackson to 2.9", "Upgrade jackson to 2.9"): True,
    ("Export invoices as CSV", "Import invoices from CSV"): False,
    ("Invoices", "Email invoices to customers"): False,
    ("Fix login bug", "Fix export bug in invoices"): False,
    ("Add a login page", "Add a logout page"): False,
    ("Build on CentOS 7", "Build on CentOS 8"): False,
    ("Fix the login bug", "Document login for administrators"): False,
    ("Export invoices", "Send invoices by mail each month"): False,
}


@pytest.mark.parametrize(("pair", "is_duplicate"), PAIRS.items())
def test_a_card_on_the_same_subject_is_first_but_is_not_always_a_duplicate(store, pair, is_duplicate):
    for title in OTHERS:
        add(store, title)
    old, new = (add(store, title) for title in pair)
    first = related_cards(store, new)[0]
    assert (first.task.id, first.likely_duplicate) == (old.id, is_duplicate)


def test_bodies_and_closed_cards_count(store):
    fault = "KeyError in TokenCache.refresh when the session has expired"
    old, new = add(store, "Signed out at random", fault), add(store, "Stack trace", f"I see {fault}")
    add(store, OTHERS[1])
    complete(store, old.id)
    assert [one.task.id for one in related_cards(store, new)] == [old.id]


def test_every_copy_is_flagged_and_the_limit_holds(store):
    cards = [add(store, "Export invoices") for _ in range(8)]
    assert len(flagged(store, cards[0])) == 7
    assert len(related_cards(store, cards[0], limit=3)) == 3


def test_a_card_without_words_or_without_company_has_no_relatives(store):
    assert related_cards(store, add(store, "Alone")) == []
    for title in ("???", "the"):
        assert related_cards(store, add(store, title)) == []


def test_the_cards_of_one_plan_are_related_but_no_duplicates(store):
    root, first, second = (add(store, "Export invoices") for _ in range(3))
    with store.transaction():
        for part in (first, second):
            store.parts.add(part.id, root.id)
    for card in (root, first):
        assert (len(related_cards(store, card)), flagged(store, card)) == (2, [])


def test_an_encoder_finds_a_card_that_shares_no_word(store):
    def similarity(text, others):
        return [0.7 if "Login" in other else 0.1 for other in others]

    old, _, new = add(store, "Login fails"), add(store, OTHERS[0]), add(store, "Cannot authenticate")
    assert related_cards(store, new) == []
    assert [one.task.id for one in related_cards(store, new, similarity=similarity)] == [old.id]


def test_a_plans_notes_name_open_cards_that_its_tasks_repeat(store):
    twin, closed = add(store, "CSV export of the invoices"), add(store, "Export invoices to CSV")
    complete(store, closed.id)
    card = add(store, "Better billing")
    notes = duplicate_notes(store, card, ["Export invoices as CSV", "Better billing"])
    assert notes == [f"Likely duplicate: {twin.title} ({twin.id})"]


def test_tags_are_learnt_from_the_few_cards_that_have_them(store):
    for title in OTHERS * 5:
        add(store, title)
    add(store, "Invoice total is wrong", "It crashes with an error", "billing", "bug")
    add(store, "Invoice export crashes", "An error appears", "billing", "bug")
    add(store, "Add VAT to the invoice", None, "billing")
    add(store, "Login crashes", "An error appears", "auth", "bug")
    add(store, "Login with a passkey", None, "auth")
    assert set(likely_tags(store, add(store, "Invoice total crashes", "An error appears"))) == {"billing", "bug"}
    assert likely_tags(store, add(store, "Login with a code")) == ["auth"]
    assert likely_tags(store, add(store, "Invoice total crashes", "An error appears", "bug")) == ["billing"]
    assert likely_tags(store, add(store, "Add a logo to the website")) == []


def test_a_boards_only_tag_is_not_given_to_every_card(store):
    template = "Steps to reproduce, expected result, actual result, version of the program"
    for title in OTHERS:
        add(store, title, template)
    assert likely_tags(store, card := add(store, "Translate the menu", template)) == []
    for place in ("comments", "search", "profiles"):
        add(store, f"Script injection in {place}", template, "security")
    assert likely_tags(store, card) == []
    assert likely_tags(store, add(store, "Script injection in titles", template)) == ["security"]
