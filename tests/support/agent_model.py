"""A scripted model for real agent programs: it makes given tool calls in turn, in the API that each one speaks."""

import json
import threading
import uuid
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from tests.support.scripted_server import completion

LAST_WORDS = "That is all."
# What each program calls the tool kanban_complete.
COMPLETE = {
    "claude": "mcp__kanban__kanban_complete",
    "codex": "mcp__kanban.kanban_complete",
    "opencode": "kanban_kanban_complete",
}
ACP_COMPLETE = {"gemini": "mcp_kanban_kanban_complete", "acp:opencode acp": COMPLETE["opencode"]}
_CODEX_CONFIG = """
model = "scripted"
model_provider = "loopback"

[model_providers.loopback]
name = "Loopback"
base_url = "{url}"
env_key = "SCRIPTED_KEY"
"""


@dataclass(frozen=True)
class Tokens:
    """What each reply says that it used. `cached` is read from the cache, and is not part of `input`."""

    input: int = 100
    cached: int = 0
    output: int = 20


@dataclass(frozen=True)
class HttpError:
    status: int
    # The body's `error` object.
    error: dict
    headers: dict = field(default_factory=dict)


class AgentModel(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        # Pairs of a tool's name and its arguments.
        self.calls = []
        # Only those that offer tools: agents also ask for titles and the like.
        self.turns = []
        self.tokens = Tokens()
        # An HttpError that answers every request once the calls are used up.
        self.error = None
        # The last request's header.
        self.authorization = None

    @property
    def first_tools(self):
        """The names of the tools that the first turn offered. A namespace's are NAMESPACE.NAME."""
        tools = [tool.get("function", tool) for tool in self.turns[0]["tools"]]
        nested = [f"{tool['name']}.{inner['name']}" for tool in tools for inner in tool.get("tools", ())]
        return [tool.get("name") for tool in tools] + nested

    def next_call(self, request):
        if not request.get("tools"):
            return None
        self.turns.append(request)
        if not self.calls:
            return None
        # A function is called when its turn comes.
        name, arguments = call() if callable(call := self.calls.pop(0)) else call
        return f"call_{len(self.turns)}", name, json.dumps(arguments)


def _chat_completions(call, tokens, _):
    if call:
        call_id, name, arguments = call
        tool = {"index": 0, "id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
        body = completion(None, "tool_calls", tool_calls=[tool])
    else:
        body = completion(LAST_WORDS)
    prompt = tokens.input + tokens.cached
    body["usage"] = {
        "prompt_tokens": prompt,
        "prompt_tokens_details": {"cached_tokens": tokens.cached},
        "completion_tokens": tokens.output,
        "total_tokens": prompt + tokens.output,
    }
    body["choices"][0]["delta"] = body["choices"][0].pop("message")
    return f"data: {json.dumps(body | {'object': 'chat.completion.chunk'})}\n\ndata: [DONE]\n\n"


def _messages(call, tokens, model):
    if call:
        call_id, name, arguments = call
        block = {"type": "tool_use", "id": call_id, "name": name, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": arguments}
    else:
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": LAST_WORDS}
    usage = {"input_tokens": tokens.input, "cache_read_input_tokens": tokens.cached, "output_tokens": tokens.output}
    message = {"id": f"msg_{uuid.uuid4().hex}", "type": "message", "role": "assistant", "model": model}
    return _events(
        # Like the real API, this does not know the output's length when it starts.
        {"type": "message_start", "message": message | {"content": [], "usage": usage | {"output_tokens": 1}}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use" if call else "end_turn"}, "usage": usage},
        {"type": "message_stop"},
    )


def _responses(call, tokens, _):
    if call:
        call_id, dotted, arguments = call
        namespace, _, name = dotted.rpartition(".")
        item = {"type": "function_call", "call_id": call_id, "name": name, "arguments": arguments}
        item |= {"namespace": namespace} if namespace else {}
    else:
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": LAST_WORDS}]}
    usage = {
        "input_tokens": tokens.input + tokens.cached,
        "input_tokens_details": {"cached_tokens": tokens.cached},
        "output_tokens": tokens.output,
        "total_tokens": tokens.input + tokens.cached + tokens.output,
    }
    return _events(
        {"type": "response.created", "response": {"id": "scripted"}},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": {"id": "scripted", "usage": usage}},
    )


def _generate_content(call, tokens, _):
    part = {"functionCall": {"name": call[1], "args": json.loads(call[2])}} if call else {"text": LAST_WORDS}
    usage = {
        "promptTokenCount": tokens.input + tokens.cached,
        "cachedContentTokenCount": tokens.cached,
        "candidatesTokenCount": tokens.output,
    }
    candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
    return f"data: {json.dumps({'candidates': [candidate], 'usageMetadata': usage})}\n\n"


def _events(*events):
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)


_APIS = {"/v1/chat/completions": _chat_completions, "/v1/messages": _messages, "/v1/responses": _responses}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        path = urlsplit(self.path).path
        api = _generate_content if path.endswith(":streamGenerateContent") else _APIS.get(path)
        if not api:
            self.send_error(404)
            return
        if (error := self.server.error) and not self.server.calls:
            headers = {"Content-Type": "application/json"} | error.headers
            self._answer(error.status, headers, json.dumps({"type": "error", "error": error.error}))
            return
        request, self.server.authorization = json.loads(body), self.headers["Authorization"]
        stream = api(self.server.next_call(request), self.server.tokens, request.get("model"))
        self._answer(200, {"Content-Type": "text/event-stream"}, stream)

    def _answer(self, status, headers, text):
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@contextmanager
def agent_model():
    with AgentModel() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def point_agents_at(model, user):
    """Writes Codex's and OpenCode's settings in a user's home. Returns the variables that the three programs need."""
    url = f"{model.origin}/v1"
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": url, "apiKey": "{env:SCRIPTED_KEY}"},
        "models": {"scripted": {"cost": {"input": 3, "output": 15, "cache_read": 0.3}}, "chosen": {}},
    }
    opencode = {"model": "loopback/scripted", "provider": {"loopback": provider}}
    for path, text in {
        user / ".codex/config.toml": _CODEX_CONFIG.format(url=url),
        user / ".config/opencode/opencode.json": json.dumps(opencode),
    }.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return {"ANTHROPIC_BASE_URL": model.origin, "ANTHROPIC_API_KEY": "scripted-key", "SCRIPTED_KEY": "scripted-key"}
