import pytest

from tests.support.replies import SPEC


def test_specify_writes_the_four_sections_and_keeps_the_original(triago, model):
    model.says(SPEC)
    card = triago.card("refactor limiter", "--body", "token bucket\nno new deps")
    assert triago("specify", card, "--json").json == {
        "task_id": card,
        "ok": True,
        "reason": "specified",
        "new_title": SPEC["title"],
    }
    assert triago.task(card)["body"] == (
        "## Goal\n\nBursts are allowed without raising the steady rate.\n\n"
        "## Approach\n\n- Replace the fixed window.\n- Keep the public API.\n\n"
        "## Acceptance criteria\n\n- [ ] A burst of 10 passes.\n- [ ] The existing tests pass.\n\n"
        "## Out of scope\n\n- New dependencies."
    )
    assert triago.events(card, "specified") == [{"changed_fields": ["title", "body"]}]
    words = {"title": "refactor limiter", "body": "token bucket\nno new deps"}
    assert triago.show(card)["originals"] == [words | {"author": "user", "role": "person"}]
    assert "token bucket\nno new deps" in triago("context", card).out


def test_a_second_specify_still_shows_the_first_words(triago, model):
    model.says(SPEC, SPEC | {"title": "Again"})
    card = triago.card("my words")
    triago("specify", card)
    triago.sql("UPDATE tasks SET status = 'triage'")
    triago("specify", card)
    assert triago("show", card, "--original").out == "my words\n"


def test_a_specified_card_is_ready_once_assigned_and_unblocked(triago, model):
    model.says(SPEC)
    earlier = triago.create()
    card = triago.card("limiter", "--parent", earlier)
    triago("specify", card)
    triago("complete", earlier)
    assert triago.status(card) == "todo"
    assert "needs an assignee" in triago("show", card).out
    triago("assign", card, "backend")
    assert triago.status(card) == "ready"


def test_a_mention_assigns(triago, model):
    model.says(SPEC)
    card = triago.card("limiter, for @backend")
    triago("specify", card)
    assert (triago.task(card)["assignee"], triago.status(card)) == ("backend", "ready")


@pytest.mark.parametrize(
    "bad", [{"goal": " "}, {"acceptance": []}, {"approach": [""]}, {"title": "x" * 501}, {"goal": "a\0b"}]
)
def test_a_hollow_spec_never_replaces_the_card(triago, model, bad):
    model.says(SPEC | bad)
    card = triago.card("mine", "--body", "my body")
    before = triago.task(card)
    assert next(iter(bad)) in triago("specify", card, status=1).err
    assert triago.task(card) == before


def test_every_wording_by_a_person_is_kept_and_reaches_the_model_again(triago, model):
    model.says(SPEC)
    card = triago.card("limiter", "--body", "NEVER touch billing")
    triago("specify", card)
    triago.sql("UPDATE tasks SET status = 'triage', body = 'My second try'")
    triago("specify", card)
    assert "NEVER touch billing" in model.last_turn
    for words in (["show", card, "--original"], ["context", card]):
        assert all(text in triago(*words).out for text in ("NEVER touch billing", "My second try"))
