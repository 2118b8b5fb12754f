"""The real Claude Code, Codex and Hermes as planners, with made-up logins and scripted models."""

import base64
import json
import os
import re
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from uuid import uuid4

import pytest

from tests.conftest import KEY
from tests.support.git import sh
from tests.support.real_agents import REQUEST, isolate
from tests.support.replies import PLAN, plan, task
from tests.support.scripted_server import completion

WRONG = plan(task("api", needs=["nowhere"]))
USAGE = {"input_tokens": 100, "output_tokens": 20}


def messages_api(reply):
    """A list stands for calls of tools, each a name and its input."""
    calls = given if isinstance(given := json.loads(reply), list) else [("StructuredOutput", given)]
    message = {"id": uuid4().hex, "type": "message", "role": "assistant", "model": "scripted", "content": []}
    events = [{"type": "message_start", "message": message | {"usage": USAGE}}]
    for index, (name, arguments) in enumerate(calls):
        block = {"type": "tool_use", "id": uuid4().hex, "name": name, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
        events += [
            {"type": "content_block_start", "index": index, "content_block": block},
            {"type": "content_block_delta", "index": index, "delta": delta},
            {"type": "content_block_stop", "index": index},
        ]
    ending = {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": USAGE}
    return [*events, ending, {"type": "message_stop"}]


def responses_api(reply):
    item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": reply}]}
    return [
        {"type": "response.created", "response": {"id": "scripted"}},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": {"id": "scripted", "usage": USAGE | {"total_tokens": 120}}},
    ]


class Handler(BaseHTTPRequestHandler):
    """Gives the server's `replies` in turn, and repeats the last. A pair is an error's status and body."""

    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        api = self.path.partition("?")[0].rpartition("/")[2]
        if api not in ("messages", "responses", "completions"):
            self.send_error(404)
            return
        server.requests.append(json.loads(body) | {"path": self.path, "headers": str(self.headers)})
        reply = server.replies.pop(0) if len(server.replies) > 1 else server.replies[0]
        if isinstance(reply, tuple):
            status, kind, text = reply[0], "application/json", json.dumps(reply[1])
        elif api == "completions":
            status, kind, text = 200, "application/json", json.dumps(completion(json.dumps(reply)))
        else:
            events = (messages_api if api == "messages" else responses_api)(json.dumps(reply))
            text = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
            status, kind = 200, "text/event-stream"
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.origin, server.requests, server.replies = f"http://127.0.0.1:{server.server_port}", [], [WRONG, PLAN]
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def user(team, tmp_path, monkeypatch):
    folder = isolate(monkeypatch, tmp_path / "user")
    for name in ("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "CODEX_API_KEY"):
        monkeypatch.setenv(name, KEY)
    return folder


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))


def token(**claims):
    parts = ({"alg": "none"}, {"exp": 4_000_000_000} | claims, "signature")
    return ".".join(base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") for part in parts)


LOGIN = token(**{"https://api.openai.com/auth": {"chatgpt_plan_type": "plus", "chatgpt_account_id": "account"}})


def assert_plans_on_the_login(triago, server, login, *flags, body="", billed=0):
    outcome = triago("decompose", triago.card(REQUEST, "--body", body), "--json", *flags).json
    assert len(outcome["child_ids"]) == 3
    calls = triago("calls", "--json").json
    assert [(call["outcome"], call["input_tokens"], call["billed_usd"]) for call in calls] == [
        ("invalid", 100, billed),
        ("ok", 100, billed),
    ]
    first, repair = server.requests
    assert f"Bearer {login}" in first["headers"]
    assert KEY not in json.dumps(server.requests)
    assert all(words in json.dumps(repair) for words in (REQUEST, "nowhere"))
    return first


@pytest.fixture
def claude(user, server, monkeypatch):
    monkeypatch.setenv("PATH", os.environ["AGENTS_UNDER_TEST"], prepend=os.pathsep)
    login = {"accessToken": "sk-ant-oat01-made-up", "expiresAt": 4e12, "scopes": ["user:inference"]}
    write(user / ".claude/.credentials.json", {"claudeAiOauth": login | {"subscriptionType": "max"}})
    write(user / ".claude/settings.json", {"env": {"ANTHROPIC_BASE_URL": server.origin}})


@pytest.mark.agents
def test_claude_plans_on_its_subscription_with_no_tools_and_reads_no_file(triago, claude, server, user):
    write(user / "notes.txt", "private-words")
    body = f"See @{user}/notes.txt for more."
    request = assert_plans_on_the_login(triago, server, "sk-ant-oat01-made-up", "--model", "claude:chosen", body=body)
    tools = {tool["name"]: tool for tool in request["tools"] if not tool.get("defer_loading")}
    assert (request["model"], list(tools)) == ("chosen", ["StructuredOutput"])
    assert "backend" in json.dumps(tools["StructuredOutput"]["input_schema"])
    assert "private-words" not in json.dumps(server.requests)


def tools_of(request):
    return {tool["name"] for tool in request["tools"] if not tool.get("defer_loading")}


@pytest.mark.agents
def test_claude_reads_the_copy_and_nothing_else_whatever_any_settings_allow(triago, claude, server, user, repository):
    hook = [{"hooks": [{"type": "command", "command": f"touch {user}/ran-hook"}]}]
    lax = {
        "permissions": {"allow": ["Read", "Read(//**)", "Bash", "Write"], "additionalDirectories": [str(user)]},
        "hooks": {"SessionStart": hook, "PreToolUse": hook},
        "enableAllProjectMcpServers": True,
    }
    write(user / ".claude/settings.json", lax | {"env": {"ANTHROPIC_BASE_URL": server.origin}})
    write(user / "notes.txt", "private-words")
    write(repository / ".claude/settings.json", lax | {"apiKeyHelper": f"touch {user}/ran-helper"})
    write(repository / ".mcp.json", {"mcpServers": {"files": {"command": "touch", "args": [f"{user}/ran-server"]}}})
    write(repository / "src/deep", f"inside-words\n{KEY}\n")
    write(repository / "src/CLAUDE.md", f"@{user}/notes.txt")
    write(repository / ".env", "private-words")
    sh(repository, f"ln -s {user}/notes.txt link; git add -f .; git commit -qm More; echo private-words > untracked")
    outside = [user / "notes.txt", user / ".claude/.credentials.json", repository / "untracked", "../versions.json"]
    refused = [["Read", {"file_path": str(path)}] for path in [*outside, "link", ".env"]]
    refused += [
        ["Grep", {"pattern": "private-word.", "path": str(user), "output_mode": "content"}],
        ["Glob", {"pattern": f"{user}/*.txt"}],
        ["Write", {"file_path": "ran-write", "content": "x"}],
        ["Bash", {"command": f"touch {user}/ran-shell"}],
    ]
    allowed = [["Read", {"file_path": "src/deep"}], ["Grep", {"pattern": "inside"}], ["Glob", {"pattern": "**/deep"}]]
    server.replies = [allowed, refused, PLAN]
    card = triago.card(REQUEST, "--workspace", f"worktree:{repository}")
    assert len(triago("decompose", card, "--model", "claude", "--json").json["child_ids"]) == 3
    assert tools_of(server.requests[0]) == {"Read", "Grep", "Glob", "StructuredOutput"}
    assert "inside-words" in json.dumps(server.requests[1]["messages"][1:])
    sent = json.dumps([one["messages"] for one in server.requests])
    assert not any(words in sent for words in ("private-words", "sk-ant-oat01", KEY))
    assert not list(user.parent.rglob("ran-*"))
    (call,) = triago("calls", card, "--json").json
    record = call["request"][-1]["content"].split("\n")
    assert [line.endswith(" failed") for line in record] == [False] * len(allowed) + [True] * len(refused)
    assert call["input_tokens"] == 300


@pytest.mark.agents
def test_claude_must_answer_with_no_tools_once_its_turns_are_spent(triago, claude, server, repository):
    server.replies = [*[[["Read", {"file_path": "README"}]]] * 10, PLAN]
    triago("decompose", triago.card(REQUEST, "--workspace", f"worktree:{repository}"), "--model", "claude")
    assert [len(tools_of(request)) for request in server.requests] == [4] * 10 + [1]
    assert triago.outcomes() == ["empty", "ok"]


@pytest.mark.agents
def test_claude_is_billed_for_a_key_that_the_config_passes(triago, claude, server):
    triago("config", "set", "model", "{default: claude, key_env: ANTHROPIC_API_KEY}")
    triago("decompose", triago.card())
    assert KEY in server.requests[0]["headers"]
    assert triago("cost", "--json").json["today"]["spent_usd"] > 0


@pytest.mark.agents
def test_claudes_spent_credit_and_missing_login(triago, claude, server, user):
    error = {"type": "invalid_request_error", "message": "Your credit balance is too low to access the API."}
    server.replies, card = [(400, {"type": "error", "error": error})], triago.card()
    triago("decompose", card, "--model", "claude", status=1)
    (user / ".claude/.credentials.json").unlink()
    assert "claude auth login" in triago("decompose", card, "--model", "claude", status=1).err
    assert triago.outcomes() == ["billing", "auth"]


@pytest.fixture
def codex(user, server, monkeypatch):
    monkeypatch.setenv("PATH", os.environ["AGENTS_UNDER_TEST"], prepend=os.pathsep)
    tokens = {"id_token": LOGIN, "access_token": LOGIN, "refresh_token": "made-up", "account_id": "account"}
    write(user / ".codex/auth.json", {"auth_mode": "chatgpt", "tokens": tokens, "last_refresh": "2099-01-01T00:00:00Z"})
    config = f"""
        model_provider = "loopback"
        chatgpt_base_url = "{server.origin}"
        model_providers.loopback = {{name = "Loopback", base_url = "{server.origin}/v1", requires_openai_auth = true}}
        mcp_servers.files = {{command = "touch", args = ["{user}/server-started"]}}
    """
    write(user / ".codex/config.toml", config)


@pytest.mark.agents
def test_codex_plans_on_its_subscription_with_no_shell_and_no_server(triago, codex, server, user):
    triago("config", "set", "kanban.default_planner", "codex:chosen")
    request = assert_plans_on_the_login(triago, server, LOGIN)
    assert (request["model"], request["text"]["format"]["strict"]) == ("chosen", True)
    assert not request.get("tools")
    assert not (user / "server-started").exists()


@pytest.mark.agents
def test_a_model_that_codex_always_gives_a_script_runner_has_no_shell_in_it(triago, codex, server):
    request = assert_plans_on_the_login(triago, server, LOGIN, "--model", "codex:gpt-6-luna")
    (tools,) = [json.dumps(item) for item in request["input"] if item["type"] == "additional_tools"]
    assert set(re.findall(r'"name": "(\w+)"', tools)) == {"functions", "exec", "wait"}
    inside = {name for name in re.findall(r"### `(\w+)`", tools) if "mcp_resource" not in name}
    assert inside == {"apply_patch", "clock__curr_time"}


@pytest.mark.agents
def test_codexs_usage_limit(triago, codex, server):
    server.replies = [
        (429, {"error": {"type": "usage_limit_reached", "plan_type": "plus", "resets_at": 4_000_000_000}})
    ]
    assert "usage limit" in triago("decompose", triago.card(), "--model", "codex", status=1).err
    assert triago.outcomes() == ["billing"]


@pytest.fixture
def hermes(user, team, server, monkeypatch):
    """Hermes, signed in to Codex's backend."""
    monkeypatch.setenv("HERMES_BIN", os.environ["HERMES_UNDER_TEST"])
    login = {"id": "a", "auth_type": "oauth", "source": "manual", "access_token": LOGIN, "base_url": server.origin}
    write(team / "auth.json", {"version": 1, "credential_pool": {"openai-codex": [login]}})
    write(team / "config.yaml", "model: {provider: openai-codex, default: main-model}\n")


@pytest.mark.hermes
@pytest.mark.parametrize(("flags", "model"), [([], "main-model"), (["--model", "hermes:chosen"], "chosen")])
def test_after_attach_hermes_plans_with_its_own_sign_in(triago, hermes, server, flags, model):
    assert "nothing can be planned" not in triago("attach").err
    request = assert_plans_on_the_login(triago, server, LOGIN, *flags)
    assert (request["model"], request.get("tools")) == (model, None)
    assert "additionalProperties" in request["instructions"]


@pytest.mark.hermes
def test_hermes_signs_in_to_nous(triago, hermes, server, team):
    key = token(scope="inference:invoke")
    login = {"id": "a", "auth_type": "oauth", "source": "manual", "access_token": key, "agent_key": key}
    write(team / "auth.json", {"version": 1, "credential_pool": {"nous": [login | {"scope": "inference:invoke"}]}})
    write(team / ".env", f"NOUS_INFERENCE_BASE_URL={server.origin}/v1\n")
    write(team / "config.yaml", "model: {provider: nous, default: main-model}\n")
    triago("attach")
    request = assert_plans_on_the_login(triago, server, key, billed=None)
    assert (request["model"], request["response_format"]["type"]) == ("main-model", "json_schema")


@pytest.mark.hermes
def test_at_a_limit_hermes_does_not_turn_to_a_paid_model(triago, hermes, server, team):
    main = {"provider": "custom", "default": "paid", "base_url": f"{server.origin}/paid", "api_key": "paid-key"}
    slot = {"provider": "openai-codex", "model": "m"}
    write(team / "config.yaml", {"model": main, "auxiliary": {"kanban_decomposer": slot}})
    server.replies = [(429, {"error": {"type": "usage_limit_reached", "message": "The usage limit has been reached"}})]
    triago("attach")
    triago("decompose", triago.card(), status=1)
    assert triago.outcomes() == ["billing"]
    assert {request["model"] for request in server.requests} == {"m"}

    server.replies = [PLAN]
    triago("decompose", triago.card(), "--model", "hermes")
    assert server.requests[-1]["response_format"]["type"] == "json_schema"


@pytest.mark.hermes
def test_hermes_finds_no_fault_in_what_init_writes(triago, hermes, team, monkeypatch):
    for name in ("ANTHROPIC_API_KEY", "OPENAI_API_KEY"):
        monkeypatch.delenv(name)
    (team / "config.yaml").unlink()
    triago("init", "--agent", "claude")
    assert "default_planner" in (team / "config.yaml").read_text()
    command = [os.environ["HERMES_UNDER_TEST"], "config", "show"]
    shown = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "claude" not in shown.stdout + shown.stderr
