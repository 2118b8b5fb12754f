"""A scripted model for real agent programs: it makes given tool calls in turn, in the API that each one speaks."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from tests.support.scripted_server import completion

LAST_WORDS = "That is all."


class AgentModel(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        # Pairs of a tool's name and its arguments.
        self.calls = []
        # Only those that offer tools: agents also ask for titles and the like.
        self.turns = []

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


def _chat_completions(call):
    if call:
        call_id, name, arguments = call
        tool = {"index": 0, "id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
        body = completion(None, "tool_calls", tool_calls=[tool])
    else:
        body = completion(LAST_WORDS)
    body["choices"][0]["delta"] = body["choices"][0].pop("message")
    return f"data: {json.dumps(body | {'object': 'chat.completion.chunk'})}\n\ndata: [DONE]\n\n"


def _messages(call):
    if call:
        call_id, name, arguments = call
        block = {"type": "tool_use", "id": call_id, "name": name, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": arguments}
    else:
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": LAST_WORDS}
    usage = {"input_tokens": 100, "output_tokens": 20}
    message = {"id": f"msg_{call and call[0]}", "type": "message", "role": "assistant", "model": "scripted"}
    return _events(
        {"type": "message_start", "message": message | {"content": [], "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use" if call else "end_turn"}, "usage": usage},
        {"type": "message_stop"},
    )


def _responses(call):
    if call:
        call_id, dotted, arguments = call
        namespace, _, name = dotted.rpartition(".")
        item = {"type": "function_call", "call_id": call_id, "name": name, "arguments": arguments}
        item |= {"namespace": namespace} if namespace else {}
    else:
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": LAST_WORDS}]}
    return _events(
        {"type": "response.created", "response": {"id": "scripted"}},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": {"id": "scripted"}},
    )


def _events(*events):
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)


_APIS = {"/v1/chat/completions": _chat_completions, "/v1/messages": _messages, "/v1/responses": _responses}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        api = _APIS.get(urlsplit(self.path).path)
        if not api:
            self.send_error(404)
            return
        stream = api(self.server.next_call(json.loads(body)))
        with suppress(ConnectionError):
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            self.wfile.write(stream.encode())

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
