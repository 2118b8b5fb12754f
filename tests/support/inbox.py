"""A webhook on loopback. It is also enough of an ntfy server to be a platform of Hermes's gateway."""

import json
import threading
import uuid
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from queue import SimpleQueue


class Inbox(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.origin}/hooks/s3cr3t-path?token=s3cr3t-query"
        # (status, headers) for the next requests. After those, each is accepted.
        self.refusals = []
        # Requests wait while this is clear.
        self.answering = threading.Event()
        self.answering.set()
        self.paths = []
        self.bodies = []
        self.outgoing = SimpleQueue()

    @property
    def messages(self):
        return [json.loads(body)["message"] if body.startswith("{") else body for body in self.bodies]

    def saying(self, *words):
        return [message for message in self.messages if all(word in message for word in words)]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        self.server.paths.append(self.path)
        self.server.answering.wait()
        status, headers = self.server.refusals.pop(0) if self.server.refusals else (200, {})
        if status == 200:
            self.server.bodies.append(body)
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b'{"ok": true, "result": {}}')

    do_PUT = do_POST

    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        with suppress(ConnectionError):
            while (text := self.server.outgoing.get()) is not None:
                event = {"event": "message", "id": uuid.uuid4().hex, "message": text}
                self.wfile.write(f"{json.dumps(event)}\n".encode())

    def log_message(self, *_):
        pass


@contextmanager
def receiving():
    with Inbox() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.answering.set()
            server.outgoing.put(None)
            server.shutdown()
