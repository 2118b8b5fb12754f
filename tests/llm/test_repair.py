import json

import httpx
import pytest

from tests.support.replies import PLAN, plan, said, task

TEXT = json.dumps(PLAN)


@pytest.mark.parametrize(
    "reply",
    [
        f"```json\n{TEXT}\n```",
        f'<think>Perhaps {{"tasks": []}} would do. {"{" * 40}</think>\n{TEXT}',
        f'Perhaps {{"tasks": []}} would do.</think>\n```\n{TEXT}\n```',
        f"Here is the plan for {{x}}:\n{TEXT}\nSee task [0].",
        f"\ufeff{TEXT}",
        TEXT.replace('["api"]', '["API", "api"]').replace('"writer"', '"Writer"'),
        TEXT.replace('"needs": []', '"needs": null, "acceptance": null'),
        [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": TEXT}],
    ],
)
def test_presentation_is_forgiven_at_no_cost(triago, model, reply):
    model.says(said(reply))
    api, _, help_page = triago("decompose", triago.card(), "--json").json["child_ids"]
    assert (triago.show(help_page)["parents"], triago.task(help_page)["assignee"]) == ([api], "writer")
    assert len(model.requests) == 1


def test_markup_inside_a_body_is_untouched(triago, model):
    body = 'Strip <think>x</think> {"tasks": []}\n```json\n{"a": 1}\n```'
    model.says(f"```json\n{json.dumps(plan(task('a', body=body), task('b')))}\n```")
    first, _ = triago("decompose", triago.card(), "--json").json["child_ids"]
    assert triago.task(first)["body"] == body


FAULTS = {
    "unknown key 'ghost'": plan(task("a"), task("b", needs=["ghost"])),
    "cycle: a needs b needs a": plan(task("a", needs=["b"]), task("b", needs=["a"])),
    "cycle: a needs a": plan(task("a", needs=["a"])),
    "duplicate key 'a'": plan(task("a"), task("A", title="Other")),
    "duplicate task 'do a'": plan(task("a"), task("b", title="do  A")),
    "must not be empty": plan(task("a", body=" \n"), task("b")),
    "there are 13 and the limit is 12": plan(*(task(f"k{n}") for n in range(13))),
    "no tasks": plan(),
    "not both": plan(task("a"), questions=["Why?"]),
    "depends_on": plan(task("a"), task("b", depends_on=["a"])),
    "the limit is 500": plan(task("a", title="x" * 501)),
    "more than one answer": f"{TEXT}\nor\n{json.dumps(plan(task('a')))}",
    "appears twice": TEXT.replace('"needs": ["api"]', '"needs": ["api"], "needs": []'),
    "hex escape": TEXT.replace("Call the", "\\ud83d the"),
    "it was empty": said(None),
    "cut off": said(TEXT, "length"),
    "JSON": "I would rather chat.",
    "EOF while parsing": TEXT[:-40],
    "error": {"error": "model is loading"},
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_named_to_the_model_and_repaired(triago, model, fault):
    model.says(FAULTS[fault], PLAN)
    assert len(triago("decompose", triago.card(), "--json").json["child_ids"]) == 3
    assert fault in model.last_turn
    assert triago.outcomes()[1:] == ["ok"]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_reply_that_stays_bad_leaves_the_card_with_the_reason(triago, model, fault):
    model.says(FAULTS[fault])
    card = triago.card("Mine", "--body", "My words")
    before = triago("list", "--json").json
    assert fault in triago("decompose", card, status=1).err
    assert triago("list", "--json").json == before
    assert fault in triago.show(card)["comments"][-1]["body"]
    assert len(model.requests) == 3
    assert "ok" not in triago.outcomes()


def test_every_kind_of_fault_draws_on_the_same_two_repairs(triago, model):
    model.says(said(""), said(TEXT, "length"), plan(), PLAN)
    triago("decompose", triago.card(), status=1)
    assert triago.outcomes() == ["empty", "truncated", "invalid"]
    assert [request["max_completion_tokens"] for request in model.requests] == [32_000, 32_000, 64_000]


def test_the_task_limit_is_a_setting(triago, model):
    triago("config", "set", "kanban.max_plan_tasks", "2")
    assert "the limit is 2" in triago("decompose", triago.card(), status=1).err


@pytest.mark.parametrize(
    ("reply", "words", "outcome"),
    [
        (said(None, refusal="I cannot help with that"), "I cannot help with that", "refused"),
        (said(TEXT, "content_filter"), "content filter", "refused"),
        (
            httpx.Response(200, json={"error": {"message": "Upstream is down"}}),
            "Upstream is down",
            "error",
        ),
        (said(TEXT, "error"), "answered 200", "error"),
        (httpx.Response(200, text="<html>Please sign in</html>"), "Please sign in", "error"),
        (httpx.Response(200, json={"choices": []}), "answered 200", "error"),
        (httpx.Response(200, json=[1]), "answered 200", "error"),
        (httpx.Response(200, text='{"error": "\\ud800\\u0000"}'), "answered 200", "error"),
    ],
)
def test_a_refusal_or_false_success_ends_at_once(triago, model, reply, words, outcome):
    model.says(reply)
    card = triago.card()
    assert words in triago("decompose", card, "--json", status=1).json["reason"]
    assert words in triago("show", card).out
    assert (triago.status(card), triago.outcomes()) == ("triage", [outcome])


def test_failure_notes_neither_pile_up_nor_reach_the_model(triago, model):
    model.says(said(None, refusal="Not today"), said(None, refusal="Not today"), PLAN)
    card = triago.card()
    triago("decompose", card, status=1)
    triago("decompose", card, status=1)
    assert len(triago.show(card)["comments"]) == 1
    triago("decompose", card)
    assert "Not today" not in model.last_turn
