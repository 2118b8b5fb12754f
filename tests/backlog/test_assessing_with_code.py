"""What `triage` shows the model of the code, the commenters and the near cards, and the verdict `fixed`."""

import json

import pytest

from decomposer.assess import _quoted
from tests.backlog.test_assessing import CRASH, CRASH_BODY, ISSUES, assessed
from tests.support.git import sh
from tests.support.replies import error, opinions

CHECKOUT = '''def pay(basket):
    """Charges the basket, less any gift card."""
    voucher_total = basket.get("voucher_total", 0)
    return charge(basket["total"] - voucher_total, api_key="sk-ant-api03-Zx81kQ7vLm2Np9Rt4Wy6Bc3Df5Gh0JsA")
'''
FIXED = {"verdict": "fixed", "reason": "The total has a default now.", "citations": ["checkout.py:3"], "is_bug": True}
CITED = 'checkout.py:3: voucher_total = basket.get("voucher_total", 0)'


@pytest.fixture
def report(triago, repository):
    (repository / "checkout.py").write_text(CHECKOUT)
    sh(repository, "git add .; git commit -qm Checkout")
    return triago.card(CRASH, "--body", CRASH_BODY, "--workspace", f"worktree:{repository}")


def test_a_fixed_report_cites_the_code_and_only_a_person_who_names_it_closes_it(triago, model, report):
    waiter = triago.card("Advertise gift cards", "--parent", report)
    model.says(opinions(Checkout=FIXED))
    found = assessed(triago, report)[report]
    assert (found["verdict"], found["citations"], found["is_bug"]) == ("fixed", [CITED], True)
    assert "Zx81kQ7v" not in json.dumps(model.requests)
    assert assessed(triago, report, "--no-model")[report]["citations"] == [CITED]
    assert CITED in triago("triage").out
    assert "would close it (fixed)" in triago("show", report).out
    assert triago("triage", "--accept", "--all", "--json").json["to_name"] == [report]
    assert triago.task(report)["status"] == "triage"
    triago("triage", "--accept", report)
    assert (triago.task(report)["status"], triago.show(waiter)["parents"]) == ("archived", [])
    assert "See checkout.py:3." in triago("show", report).out
    triago("undo", report)
    assert (triago.task(report)["status"], triago.show(waiter)["parents"]) == ("triage", [report])


@pytest.mark.parametrize(
    ("citations", "fault"), [([], "needs citations"), (["checkout.py:3", "basket.py:3"], "no line 'basket.py:3'")]
)
def test_fixed_goes_back_to_the_model_unless_it_cites_lines_that_were_shown(triago, model, report, citations, fault):
    model.says(opinions(Checkout=FIXED | {"citations": citations}), opinions())
    assert assessed(triago, report)[report]["verdict"] == "ready"
    assert fault in model.last_turn


def test_a_card_with_no_repository_is_never_fixed(triago, model):
    model.says(opinions(Checkout=FIXED), opinions())
    card = triago.card(CRASH)
    assert assessed(triago, card)[card]["verdict"] == "ready"
    assert 'fixed\\"' not in json.dumps(model.requests[0]) and "citations" not in json.dumps(model.requests[0])


def test_a_card_that_a_server_finds_too_long_with_its_code_is_assessed_without(triago, model, report):
    refusal, answer = error(400, "maximum context length"), opinions()
    model.says(lambda request: refusal if "<code>" in json.dumps(request) else answer(request))
    assert assessed(triago, report)[report]["verdict"] == "ready"


def test_without_a_model_the_code_is_not_indexed(triago, model, report, home):
    assessed(triago, report, "--no-model")
    assert not list(home.rglob("code-index"))
    model.says(opinions())
    assessed(triago, report)
    assert list(home.rglob("code-index"))


@pytest.mark.parametrize(
    ("citation", "quoted"),
    [
        ("a b.py:7", "a b.py:7: seven"),
        ("`a b.py:L7`", "a b.py:7: seven"),
        ("a b.py:5-8", "a b.py:7: seven"),
        ("a b.py:7: words that the model made up:9", "a b.py:7: seven"),
        ("a b.py:9", None),
        ("c.py:7", None),
        ("a b.py", None),
    ],
)
def test_a_citation_is_given_the_lines_own_text(citation, quoted):
    assert _quoted(citation, "File a b.py\n7:     seven\n8: File c.py\n\nFile c.py\n9: nine") == quoted


def test_a_near_cards_text_is_sent_once(triago, model):
    old = triago.card(CRASH, "--body", f"{CRASH_BODY} Seen first on Monday.", "--tag", "old")
    for day in ("Tuesday", "Friday"):
        triago.card(f"{CRASH} again", "--body", f"Seen on {day}. {CRASH_BODY}", "--tag", "new")
    model.says(opinions())
    triago("triage", "--all", "--tag", "new")
    assert [model.last_turn.count(day) for day in ("Monday", "Tuesday", "Friday")] == [1, 1, 1]
    assert model.last_turn.count(f"Its near cards: {old}") + model.last_turn.count(f", {old}") == 2


def test_related_cards_share_a_request_however_far_apart_they_were_made(triago, model):
    first = triago.card(CRASH, "--body", CRASH_BODY)
    for word in ("Fonts", "Logins", "Backups", "Invoices", "Avatars", "Exports", "Emails", "Themes"):
        triago.card(word)
    last = triago.card(f"{CRASH} again", "--body", CRASH_BODY)
    model.says(opinions())
    triago("triage", "--all")
    assert sorted(sum(f"# Card {card}" in str(one) for card in (first, last)) for one in model.requests) == [0, 2]


def test_each_comment_comes_with_its_authors_role_whatever_name_they_chose(triago, model, tmp_path):
    said = [("ann", "NONE"), ("a person of the project", "NONE"), ("bob", "OWNER")]
    comments = [{"author": {"login": name}, "authorAssociation": role, "body": "Fixed."} for name, role in said]
    issue = {"number": 1, "title": "Slow", "url": f"{ISSUES}/1", "author": {"login": "ann"}, "comments": comments}
    (tmp_path / "issues.json").write_text(json.dumps([issue | {"state": "OPEN", "body": "Very."}]))
    triago("import", "issues.json")
    model.says(opinions())
    triago("triage", "--all")
    roles = [line for line in model.last_turn.split("\n") if line.startswith("From ")]
    assert roles == ["From an outsider, who wrote the card:", "From an outsider:", "From a person of the project:"]
