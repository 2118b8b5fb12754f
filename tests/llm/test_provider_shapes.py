"""Replies and errors in the shapes that particular providers give them."""

import json
import ssl
import subprocess
import threading

import httpx
import pytest
from genai_prices import Usage, calc_price

from tests.conftest import KEY
from tests.support.replies import PLAN, claude_said, plan, said, task
from tests.support.scripted_server import ScriptedServer, completion

URLS = {
    "xai": "https://api.x.ai/v1/chat/completions",
    "gemini": "https://generativelanguage.googleapis.com/v1beta/openai/chat/completions",
    "openrouter": "https://openrouter.ai/api/v1/chat/completions",
    "anthropic": "https://api.anthropic.com/v1/messages",
    "lmstudio": "http://127.0.0.1:1234/v1/chat/completions",
    "llamacpp": "http://127.0.0.1:8080/v1/chat/completions",
    "ollama-cloud": "https://ollama.com/v1/chat/completions",
    "ollama": "http://127.0.0.1:11434/v1/chat/completions",
}


@pytest.fixture
def provider(team, scripted):
    def use(name, model="m"):
        (team / "config.yaml").write_text(f"model: {{provider: {name}, default: '{model}', api_key: {KEY}}}")
        return scripted(URLS[name])

    return use


def with_usage(**usage):
    return httpx.Response(200, json=completion(json.dumps(PLAN)) | {"usage": usage})


@pytest.mark.parametrize(("name", "model"), [("xai", "grok-4"), ("gemini", "gemini-2.5-pro")])
def test_thinking_that_is_only_in_the_total_is_counted_and_priced(triago, provider, name, model):
    provider(name, model).says(with_usage(prompt_tokens=1000, completion_tokens=200, total_tokens=3200))
    triago("decompose", triago.card())
    cost = triago("cost", "--json").json
    assert cost["output_tokens"] == 2200
    expected = calc_price(Usage(input_tokens=1000, output_tokens=2200), model).total_price
    assert cost["today"]["spent_usd"] == pytest.approx(float(expected))


def gemini_quota(limit, period="Minute"):
    metric = "generativelanguage.googleapis.com/generate_content_free_tier_requests"
    violation = {"quotaMetric": metric, "quotaId": f"GenerateRequestsPer{period}PerProjectPerModel-FreeTier"}
    details = [
        {"@type": "type.googleapis.com/google.rpc.QuotaFailure", "violations": [violation]},
        {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "41s"},
    ]
    message = f"You exceeded your current quota.\n* Quota exceeded for metric: {metric}, limit: {limit}, model: m"
    error = {"code": 429, "message": message, "status": "RESOURCE_EXHAUSTED", "details": details}
    return httpx.Response(429, json=[{"error": error}])


def test_geminis_wait_is_read_from_the_body(triago, provider, waits):
    provider("gemini").says(gemini_quota(10), PLAN)
    triago("decompose", triago.card())
    assert waits == [41]


@pytest.mark.parametrize("reply", [gemini_quota(0), gemini_quota(20, "Day")])
def test_a_gemini_quota_that_no_wait_restores_is_final(triago, provider, waits, reply):
    provider("gemini").says(reply)
    assert "Add credit or raise the limit" in triago("decompose", triago.card(), status=1).err
    assert triago.outcomes() == ["billing"]


def test_openrouters_errors_inside_a_200_are_treated_by_their_code(triago, provider, waits):
    in_choice = completion("", "error")
    in_choice["choices"][0]["error"] = {"code": 502, "message": "Provider disconnected"}
    limited, broke = ({"error": {"code": code, "message": "Provider returned error"}} for code in (429, 402))
    provider("openrouter").says(*(httpx.Response(200, json=body) for body in (limited, in_choice, broke)))
    triago("decompose", triago.card(), status=1)
    assert triago.outcomes() == ["busy", "busy", "billing"]


@pytest.mark.parametrize(
    ("usage", "billed"),
    [
        ({"cost": 0.25, "cost_details": {"upstream_inference_cost": 0.25}}, 0.25),
        ({"cost": 0.25, "is_byok": True, "cost_details": {"upstream_inference_cost": 5}}, 5.25),
        ({"cost": -1}, None),
    ],
)
def test_openrouters_own_price_is_recorded(triago, provider, usage, billed):
    provider("openrouter", "new/model").says(with_usage(prompt_tokens=10, completion_tokens=2, **usage))
    triago.card("One"), triago.card("Two")
    triago("decompose", "--all")
    assert [call["billed_usd"] for call in triago("calls", "--json").json] == [billed, billed]
    cost = triago("cost", "--json").json
    assert cost["cost_usd"] == cost["today"]["spent_usd"] == (billed and 2 * billed)


def test_lm_studios_reply_is_taken_from_the_reasoning_only_if_that_is_all_json(triago, provider):
    draft = f"A first idea: {json.dumps(plan(task('draft')))} No, that will not do."
    provider("lmstudio").says(said("", reasoning_content=draft), said("", reasoning_content=json.dumps(PLAN)))
    assert len(triago("decompose", triago.card(), "--json").json["child_ids"]) == 3
    assert triago.outcomes() == ["empty", "ok"]


@pytest.mark.parametrize(("model", "limit"), [("claude-sonnet-5-6", 32_000), ("claude-3-5-haiku-latest", 8192)])
def test_claude_has_room_to_think(triago, provider, model, limit):
    server = provider("anthropic", model)
    server.says(claude_said(PLAN))
    triago("decompose", triago.card())
    assert server.requests[0]["max_tokens"] == limit


def test_claudes_refusal_gives_its_explanation(triago, provider):
    details = {"type": "refusal", "category": "cyber", "explanation": "This could enable harm."}
    provider("anthropic").says(httpx.Response(200, json=claude_said("", "refusal").json() | {"stop_details": details}))
    assert "This could enable harm" in triago("decompose", triago.card(), status=1).err


def test_anthropics_auth_token_goes_to_the_address_beside_it(triago, team, scripted, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", KEY)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "https://gateway.test")
    gateway = scripted("https://gateway.test/v1/messages")
    gateway.says(claude_said(PLAN))
    triago("decompose", triago.card())
    assert gateway.headers[0]["authorization"] == f"Bearer {KEY}"


def test_llama_cpps_full_context_is_the_cards_length(triago, provider):
    message = "request (7057 tokens) exceeds the available context size (4096 tokens), try increasing it"
    body = {"error": {"code": 400, "message": message, "type": "exceed_context_size_error"}}
    provider("llamacpp").says(httpx.Response(400, json=body))
    assert "Shorten the card" in triago("decompose", triago.card(), status=1).err
    assert triago.outcomes() == ["too_long"]


class Ollama:
    """Fits a conversation into 4,096 tokens as Ollama does: it drops old messages, and then cuts the front."""

    def __init__(self, *replies):
        self._replies = list(replies)
        self.read = []

    def __call__(self, request):
        system, *turns = (message["content"] for message in request["messages"])
        while len(turns) > 1 and len(system + "".join(turns)) > 4096 * 4:
            del turns[0]
        self.read.append((system + "".join(turns))[-4096 * 4 :])
        return said(self._replies.pop(0), prompt_tokens=len(self.read[-1]) // 4)


def card_that_fills(triago, server, tokens):
    """A card whose first request takes this many of Ollama's tokens."""
    server.says(measuring := Ollama(PLAN))
    triago("decompose", triago.card("Zanzibar", "--body", "x"))
    return triago.card("Zanzibar", "--body", ("word " * 9000)[: tokens * 4 - len(measuring.read[0])] + "x")


LONG_AND_WRONG = plan(task("api", needs=["nothing"]) | {"body": "Do this. " * 400})


@pytest.mark.parametrize(("tokens", "sees_last_reply"), [(1200, True), (3500, False)])
def test_a_repair_on_ollama_still_has_the_card(triago, provider, tokens, sees_last_reply):
    card = card_that_fills(triago, server := provider("ollama"), tokens)
    server.says(ollama := Ollama(LONG_AND_WRONG, PLAN))
    triago("decompose", card)
    assert ollama.read[1].startswith(ollama.read[0])
    assert "nothing" in ollama.read[1].removeprefix(ollama.read[0])
    assert ("Do this." in ollama.read[1]) == sees_last_reply


@pytest.mark.parametrize(("tokens", "outcomes"), [(4080, ["invalid", "too_long"]), (4200, ["too_long"])])
def test_a_request_that_ollama_cut_even_a_little_gives_no_plan(triago, provider, tokens, outcomes):
    card = card_that_fills(triago, server := provider("ollama"), tokens)
    server.says(Ollama(LONG_AND_WRONG, PLAN))
    assert "OLLAMA_CONTEXT_LENGTH" in triago("decompose", card, status=1).err
    assert (triago.status(card), triago.outcomes()[1:]) == ("triage", outcomes)


def test_hermess_ca_bundle_is_trusted(triago, team, tmp_path, waits):
    certificate, key = tmp_path / "ca.pem", tmp_path / "key.pem"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with ScriptedServer(lambda _: json.dumps(PLAN)) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            (team / "config.yaml").write_text(server.config.replace("http:", "https:"))
            card = triago.card()
            assert "CERTIFICATE_VERIFY_FAILED" in triago("decompose", card, status=1).err
            (team / ".env").write_text("HERMES_CA_BUNDLE=/no/such/file")
            assert "HERMES_CA_BUNDLE" in triago("decompose", card, status=1).err
            (team / ".env").write_text(f"HERMES_CA_BUNDLE={certificate}")
            triago("decompose", card)
        finally:
            server.shutdown()
