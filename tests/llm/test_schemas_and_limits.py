"""What providers do with a schema and a token limit, in the shapes of their own errors."""

import json
import re

import httpx
import pytest

from orchestrator.workers.model import PlainVerdict, Verdict, Work
from tests.llm.test_provider_shapes import URLS, provider  # noqa: F401
from tests.support.replies import PLAN, SPEC, claude_said, error, opinions, plan, task

pytestmark = pytest.mark.usefixtures("team")


@pytest.fixture
def use(provider):  # noqa: F811
    return provider


def formats(model):
    return [request.get("response_format", {}).get("type") for request in model.requests]


def gemini_refuses(field):
    message = f"* GenerateContentRequest.generation_config.response_schema.properties[{field}]: cannot be empty\n"
    return httpx.Response(400, json=[{"error": {"code": 400, "message": message, "status": "INVALID_ARGUMENT"}}])


def test_triage_sends_no_empty_enum_and_forgives_the_case_of_each_choice(triago, use):
    model, card = use("gemini"), triago.card("Typo in the docs")

    def gemini(request):
        if re.search(r'"enum": \[[^]]*(?<!\\)""', json.dumps(request["response_format"])):
            return gemini_refuses("assignee")
        shouted = {"card": card.upper(), "verdict": "Ready", "size": "SMALL", "assignee": "None"}
        return opinions(Typo=shouted)(request)

    model.says(gemini)
    (assessed,) = triago("triage", card, "--json").json["cards"]
    assert (assessed["verdict"], assessed["size"], assessed["assignee"] or None) == ("ready", "small", None)
    assert formats(model) == ["json_schema"]


@pytest.mark.parametrize("schema", [Work, Verdict, PlainVerdict])
def test_a_models_outcome_may_have_any_case_but_no_other_word(schema):
    assert schema.model_validate({"summary": "Done", "outcome": "Blocked"}).outcome == "blocked"
    with pytest.raises(ValueError, match="outcome"):
        schema.model_validate({"summary": "Done", "outcome": "Finished"})


def test_a_refused_schema_is_left_out_for_a_day_and_no_other_schema_is(triago, use):
    model = use("gemini")
    model.says(gemini_refuses("goal"), SPEC, PLAN, SPEC)
    triago("init")
    # What the last release stored, after Gemini had refused the schema of `triage`.
    address = URLS["gemini"].removesuffix("/chat/completions")
    triago.sql("INSERT INTO triago_formats VALUES (?, 'm', 'json_object')", address)
    assert "refused this request's schema" in triago("specify", triago.card()).err
    triago("decompose", triago.card())
    triago("specify", triago.card())
    triago.sql("UPDATE triago_fallbacks SET ends_at = ends_at - 24 * 3600")
    triago("specify", triago.card())
    assert formats(model) == ["json_schema", "json_object", "json_schema", "json_object", "json_schema"]
    states_it = ["follows this JSON Schema" in request["messages"][0]["content"] for request in model.requests]
    assert states_it == [False, True, False, True, False]


@pytest.mark.parametrize(
    ("name", "called", "states_it"),
    [("ollama-cloud", "gpt-oss:120b", True), ("ollama", "gpt-oss:120b-cloud", True), ("ollama", "gpt-oss:20b", False)],
)
def test_ollamas_cloud_is_given_the_schema_in_words(triago, use, name, called, states_it):
    model = use(name, called)
    triago("decompose", triago.card())
    (request,) = model.requests
    schema = json.dumps(request["response_format"]["json_schema"]["schema"], ensure_ascii=False)
    assert (schema in request["messages"][0]["content"]) == states_it


def test_a_reply_that_claude_could_not_fit_is_asked_for_again_in_the_same_words(triago, use):
    model, missed = use("anthropic", "claude-sonnet-5-6"), claude_said('{"rationale": "Be', "schema_enforcement_failed")
    model.says(missed, claude_said(PLAN), missed)
    triago("decompose", triago.card())
    assert model.requests[0] == model.requests[1]
    said = triago("decompose", triago.card(), status=1).err
    assert "could not make the reply fit its schema" in said
    assert model.requests[2] == model.requests[3] == model.requests[4] == model.requests[-1]


def test_each_plans_example_has_exactly_the_fields_of_its_schema(triago, model, tmp_path):
    (document := tmp_path / "prd.md").write_text("# Shop\n\n- Users must be able to pay.\n- It must send a receipt.\n")
    model.says(plan(task("a", epic=True), task("b")), plan(task("c"), task("d")))
    root = triago("plan", document, "--json").json["task_id"]
    triago("approve", root)
    triago("replan", root, status=None)
    triago("decompose", triago.card(), "--depth", 1)
    seen = set()
    for request in model.requests:
        example = json.loads(request["messages"][0]["content"].splitlines()[-1])
        schema = request["response_format"]["json_schema"]["schema"]
        assert set(example) == set(schema["required"])
        assert set(example["tasks"][0]) == set(schema["$defs"]["DraftTask"]["required"])
        seen.add(frozenset([*example, *example["tasks"][0]]) & {"epic", "part_of", "covers", "questions"})
    assert len(seen) == 4


@pytest.mark.parametrize(
    ("refusal", "most"),
    [
        (error(400, "max_tokens is too large: 32000. This model supports at most 16384 completion tokens"), 16384),
        (error(400, "Invalid max_tokens value, the valid range of max_tokens is [1, 8192]"), 8192),
        (error(402, "This request requires more credits, or fewer max_tokens. You can only afford 20000"), 16384),
        (error(400, "The maximum context length is 32768 tokens (900 of text input, 32000 in the output)"), 16384),
    ],
)
def test_a_model_has_room_to_think_unless_its_provider_refuses_that(triago, use, refusal, most):
    model = use("openrouter")
    model.says(lambda request: refusal if request["max_tokens"] > most else PLAN)
    triago("decompose", triago.card())
    limits = [request["max_tokens"] for request in model.requests]
    assert (limits[0], limits[-1], triago.outcomes().count("ok")) == (32_000, most, 1)


def test_a_limit_that_the_person_set_is_not_lowered(triago, model, team):
    with (team / "config.yaml").open("a") as config:
        config.write("  max_tokens: 50000\n")
    model.says(error(400, "max_tokens is too large: 50000"))
    assert "too large" in triago("decompose", triago.card(), status=1).err
    assert len(model.requests) == 1
