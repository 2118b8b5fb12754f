"""A client of the dashboard's API."""

import json
from contextlib import contextmanager

import httpx
from websockets.sync.client import connect

from orchestrator.home import Home
from orchestrator.web.access import PREFIX, Access
from orchestrator.web.app import address_of, build_app, listen, serving


class Api:
    def __init__(self, address, token):
        self.address, self.token = address, token
        self.http = httpx.Client(
            base_url=address + PREFIX, headers={"Authorization": f"Bearer {token}"}, timeout=60, trust_env=False
        )

    def __call__(self, method, path, body=None, status=200, **params):
        response = self.http.request(method, path, json=body, params=params)
        assert response.status_code == status, response.text
        return response.json()

    def get(self, path, **options):
        return self("GET", path, **options)

    def post(self, path, body=None, **options):
        return self("POST", path, body or {}, **options)

    def create(self, title="A task", **fields):
        return self.post("/tasks", {"title": title} | fields)["task"]["id"]

    def patch(self, task_id, expect=200, **fields):
        answer = self("PATCH", f"/tasks/{task_id}", fields, status=expect)
        return answer.get("task") or answer["detail"]

    def propose(self, *steps, **fields):
        """A card in triage, with these tasks as its proposal."""
        made = self.create(triage=True, **fields)
        self("PUT", f"/tasks/{made}/proposal", {"plan": {"tasks": steps}})
        return made

    def tile(self, task_id):
        return self.get(f"/tasks/{task_id}")["tile"]

    def events(self, query="", **options):
        return connect(f"ws{self.address[4:]}{PREFIX}/events?token={self.token}&{query}", proxy=None, **options)


def received(socket, count):
    events = []
    while len(events) < count:
        events += json.loads(socket.recv(timeout=60))["events"]
    return events


@contextmanager
def running_api():
    access, listener = Access({}), listen("127.0.0.1", 0)
    with listener, serving(build_app(Home.locate(), access), listener):
        api = Api(address_of(listener), access.token)
        api.access = access
        with api.http:
            yield api
