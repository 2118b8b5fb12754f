import json
import os
import socket
import time

import httpx
import pytest

from tests.conftest import KEY
from tests.support.replies import PLAN, claude_said, error, plan


@pytest.fixture
def claude(team, scripted, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    return scripted("https://api.anthropic.com/v1/messages")


def formats(model):
    return [request.get("response_format", {}).get("type") for request in model.requests]


def test_openai_gets_a_strict_schema_and_nothing_that_reasoning_models_refuse(triago, model):
    triago("decompose", triago.card())
    (request,) = model.requests
    assert set(request) == {"model", "messages", "response_format", "max_completion_tokens"}
    definition = request["response_format"]["json_schema"]
    assert definition["strict"]
    for shape in (definition["schema"], definition["schema"]["$defs"]["DraftTask"]):
        assert (shape["required"], shape["additionalProperties"]) == (list(shape["properties"]), False)
    assert not any(word in json.dumps(definition) for word in ('"default":', "maxLength", "maxItems", "oneOf"))
    assert model.headers[0]["authorization"] == f"Bearer {KEY}"


def test_anthropic_gets_its_native_schema_and_is_repaired(triago, claude):
    claude.says(claude_said(plan()), claude_said(PLAN, cache_read_input_tokens=900))
    card = triago.card()
    assert triago("decompose", card, "--json").json["fanout"]
    first, second = claude.requests
    assert set(first) == {"model", "system", "messages", "max_tokens", "output_config"}
    assert (
        "backend" in first["output_config"]["format"]["schema"]["$defs"]["DraftTask"]["properties"]["assignee"]["enum"]
    )
    assert [turn["role"] for turn in second["messages"]] == ["user", "assistant", "user"]
    assert claude.headers[0]["authorization"] == f"Bearer {KEY}"
    recorded = [(c["task_id"], c["model"], c["input_tokens"], c["output_tokens"]) for c in triago.show(card)["calls"]]
    assert recorded == [(card, "anthropic:claude-sonnet-5-6", 100, 20), (card, "anthropic:claude-sonnet-5-6", 1000, 20)]


@pytest.mark.parametrize(
    ("reply", "outcomes"),
    [
        (claude_said("No.", "refusal"), ["refused"]),
        (claude_said(PLAN, "model_context_window_exceeded"), ["too_long"]),
        (claude_said(PLAN, "max_tokens"), ["truncated"] * 3),
        (claude_said(""), ["empty"] * 3),
        (httpx.Response(200, json={"type": "error", "error": {"message": "Overloaded"}}), ["error"]),
        (error(400, "Your credit balance is too low"), ["billing"]),
        (error(429, "Limit", details={"error_code": "enforced_spend_limit_reached"}), ["billing"]),
        (error(529, "Overloaded", {"retry-after": "4000000"}), ["busy"]),
        (error(400, "output_config.effort: not supported"), ["error"]),
        (error(400, "output_config.format: not supported"), ["format_refused"] * 2),
    ],
)
def test_anthropic_failures(triago, claude, reply, outcomes):
    claude.says(reply)
    triago("decompose", triago.card(), status=1)
    assert triago.outcomes() == outcomes


def test_a_refused_format_is_stepped_down_and_remembered(triago, model):
    model.says(error(400, "This response_format type is unavailable now"), PLAN)
    triago("decompose", triago.card())
    triago("decompose", triago.card())
    assert formats(model) == ["json_schema", "json_object", "json_object"]
    triago("decompose", triago.card(), "--model", "openai:another")
    assert formats(model)[-1] == "json_schema"


def test_the_last_step_is_plain_text_and_costs_no_repair(triago, model):
    refused = error(400, "Unsupported parameter", param="response_format")
    model.says(refused, refused, plan(), plan(), PLAN)
    triago("decompose", triago.card())
    assert formats(model) == ["json_schema", "json_object", None, None, None]


def test_any_other_400_is_only_that_cards_failure(triago, model):
    model.says(error(400, "Prompt is too long"), PLAN)
    assert "Prompt is too long" in triago("decompose", triago.card(), status=1).err
    triago("decompose", triago.card())
    assert formats(model) == ["json_schema", "json_schema"]


def test_429_and_5xx_are_waited_out(triago, model, waits):
    model.says(error(429, "Slow down", {"retry-after": "7"}), error(500, "Oops"), error(503, "Busy"), PLAN)
    triago("decompose", triago.card())
    assert triago.outcomes() == ["busy", "busy", "busy", "ok"]
    assert waits[0] == 7
    assert 0 < waits[1] < waits[2]


def test_one_deadline_covers_waits_and_repairs(triago, model, waits):
    triago("config", "set", "auxiliary.kanban_decomposer.timeout", "20")
    busy = error(429, "Slow down", {"retry-after": "12"})
    model.says(busy, plan(), busy, PLAN)
    err = triago("decompose", triago.card(), status=1).err
    assert "Slow down" in err
    assert "timeout of 20 s" in err
    assert waits == [12]


def test_the_deadline_ends_a_server_that_trickles(triago, serve):
    def trickle(_):
        for _ in range(600):
            yield b" "
            time.sleep(0.05)

    serve(trickle)
    triago("config", "set", "auxiliary.kanban_decomposer.timeout", "3")
    assert "timeout of 3 s" in triago("decompose", triago.card(), status=1).err
    assert triago.outcomes() == ["timeout"]


def test_a_server_that_is_not_there(triago, waits):
    with socket.socket() as unserved:
        unserved.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unserved.getsockname()[1]}/v1"
        triago("config", "set", "model", json.dumps({"base_url": url, "default": "m"}))
        assert f"cannot reach {url}" in triago("decompose", triago.card(), status=1).err
    assert triago.outcomes() == ["unreachable"] * 3


@pytest.mark.parametrize(
    ("reply", "words", "remedy"),
    [
        (error(401, f"Incorrect API key provided: {KEY}"), "Incorrect API key provided: [key]", "api_key in config"),
        (error(429, f"You exceeded your quota {KEY}", type="insufficient_quota"), "exceeded your quota", "Add credit"),
        (error(402, "Insufficient credits"), "Insufficient credits", "Add credit"),
        (error(404, "The model does not exist"), "does not exist", "model's name"),
    ],
)
def test_a_bad_key_or_spent_credit_is_not_retried_and_leaks_no_key(triago, model, home, reply, words, remedy):
    model.says(reply)
    err = triago("decompose", triago.card(), status=1).err
    assert words in err
    assert remedy in err
    assert len(model.requests) == 1
    assert KEY not in err
    assert all(KEY.encode() not in path.read_bytes() for path in home.glob("kanban.db*"))


def test_a_key_echoed_in_a_reply_is_not_stored(triago, model, home):
    model.says(f"{'x' * 150} {KEY} is invalid")
    assert KEY[:9] not in triago("decompose", triago.card(), status=1).err
    assert all(KEY.encode() not in path.read_bytes() for path in home.glob("kanban.db*"))


def test_a_redirect_is_not_followed_with_the_key(triago, claude, scripted):
    elsewhere = scripted("https://elsewhere.test/v1/messages")
    claude.says(httpx.Response(307, headers={"location": "https://elsewhere.test/v1/messages"}))
    triago("decompose", triago.card(), status=1)
    assert elsewhere.requests == []


@pytest.mark.parametrize(
    ("mode", "path"), [("chat_completions", "chat/completions"), ("anthropic_messages", "messages")]
)
def test_another_server_gets_nothing_from_the_environment(triago, team, scripted, monkeypatch, mode, path):
    for name in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"):
        monkeypatch.setenv(name, "secret-value")
    for name in ("OPENAI_CUSTOM_HEADERS", "ANTHROPIC_CUSTOM_HEADERS"):
        monkeypatch.setenv(name, "X-Gateway: secret-value")
    (team / "config.yaml").write_text(f"model: {{default: m, base_url: 'http://own.test/v1', api_mode: {mode}}}")
    server = scripted(f"http://own.test/v1/{path}")
    server.says(claude_said(PLAN) if path == "messages" else PLAN)
    triago("decompose", triago.card())
    assert not any("secret-value" in value for value in server.headers[0].values())


def test_a_slots_extras_reach_the_server(triago, model):
    triago("config", "set", "auxiliary.kanban_decomposer", "{reasoning_effort: low, extra_body: {top_k: 3}}")
    triago("decompose", triago.card())
    assert (model.requests[0]["reasoning_effort"], model.requests[0]["top_k"]) == ("low", 3)


@pytest.mark.parametrize(
    ("verb", "unwanted"),
    [
        ("list", ["pydantic", "jinja2", "ruamel", "filelock", "markdown_it", "dateutil"]),
        ("plan", ["anthropic", "tiktoken"]),
    ],
)
@pytest.mark.one_quick_case
def test_a_command_imports_no_slow_library_that_it_does_not_use(triago, serve, verb, unwanted):
    serve(lambda _: json.dumps(PLAN))
    with triago.start(verb, *["idea"] * (verb == "plan"), env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}) as command:
        imported = {line.split()[-1] for line in command.communicate()[1].splitlines()}
    assert "apsw" in imported
    assert imported.isdisjoint(unwanted)


@pytest.mark.parametrize(
    ("reply", "outcomes", "words"),
    [
        (error(500, "response_format is not supported"), ["format_refused"] * 3, "not supported"),
        (httpx.Response(422, json={"detail": [{"msg": "Bad n", "input": {"response_format": 1}}]}), ["error"], "Bad n"),
        (error(400, "Provider returned error", metadata={"raw": "Too many stops"}), ["error"], "Too many stops"),
    ],
)
def test_errors_are_read_by_what_they_complain_of(triago, model, reply, outcomes, words):
    model.says(reply)
    assert words in triago("decompose", triago.card(), status=1).err
    assert triago.outcomes() == outcomes


def test_a_query_in_the_address_is_kept(triago, model, scripted):
    triago("config", "set", "model.base_url", "https://own.test/v1?api-version=1")
    server = scripted("https://own.test/v1/chat/completions?api-version=1")
    triago("decompose", triago.card())
    assert len(server.requests) == 1


@pytest.mark.parametrize(("name", "value"), [("ALL_PROXY", "socks://127.0.0.1:1"), ("SSL_CERT_FILE", "/no/such/file")])
def test_a_bad_network_variable_is_named(triago, model, monkeypatch, waits, name, value):
    monkeypatch.setenv(name, value)
    assert name.removeprefix("ALL") in triago("decompose", triago.card(), status=1).err


def test_a_key_inside_a_good_reply_is_not_shown(triago, model):
    model.says(PLAN | {"rationale": f"Sent with {KEY}"})
    assert "Sent with [key]" in triago("plan", "Export").out
