"""A scripted OpenAI-compatible server on loopback, for tests and benchmarks that start real processes."""

import json
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

# Returns the reply's text, a whole assistant message, the pieces of a raw body, or an error's HTTP status.
Script = Callable[[dict[str, Any]], str | dict[str, Any] | Iterator[bytes] | int]


def completion(content: Any, finish: str = "stop", prompt_tokens: int = 100, **message: Any) -> dict[str, Any]:
    return {
        "id": "scripted",
        "object": "chat.completion",
        "created": 0,
        "model": "scripted",
        "choices": [
            {"index": 0, "finish_reason": finish, "message": {"role": "assistant", "content": content} | message}
        ],
        "usage": {"prompt_tokens": prompt_tokens, "completion_tokens": 20, "total_tokens": prompt_tokens + 20},
    }


class ScriptedServer(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, script: Script) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script = script
        self.requests: list[dict[str, Any]] = []
        self.url = f"http://127.0.0.1:{self.server_port}/v1"

    @property
    def config(self) -> str:
        return f"model:\n  provider: custom\n  default: scripted\n  base_url: {self.url}\n  api_key: scripted-key\n"


class _Handler(BaseHTTPRequestHandler):
    server: ScriptedServer

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if not self.path.endswith("/chat/completions"):
            self.send_error(404)
            return
        self.server.requests.append(request)
        reply = self.server.script(request)
        if isinstance(reply, int):
            self.send_error(reply)
            return
        kind = "text/event-stream" if request.get("stream") else "application/json"
        with suppress(ConnectionError):
            self.send_response(200)
            self.send_header("Content-Type", kind)
            self.end_headers()
            for piece in _body(reply, bool(request.get("stream"))) if isinstance(reply, str | dict) else reply:
                self.wfile.write(piece)

    def log_message(self, *_: Any) -> None:
        pass


def _body(reply: str | dict[str, Any], streamed: bool) -> list[bytes]:
    message = {"content": reply} if isinstance(reply, str) else reply
    body = completion(finish="tool_calls" if "tool_calls" in message else "stop", **message)
    if not streamed:
        return [json.dumps(body).encode()]
    body["choices"][0]["delta"] = body["choices"][0].pop("message")
    return [f"data: {json.dumps(body | {'object': 'chat.completion.chunk'})}\n\ndata: [DONE]\n\n".encode()]


@contextmanager
def serving(script: Script) -> Iterator[ScriptedServer]:
    with ScriptedServer(script) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
