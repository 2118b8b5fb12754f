"""Who reaches the server, and how it is started."""

import re

import httpx
import pytest
from websockets.exceptions import InvalidStatus

from orchestrator.web.access import PREFIX, Access
from tests.support.web import Api
from tests.support.workers import COMPLETES, until


def bare(api, method, path, **options):
    return httpx.request(method, api.address + path, trust_env=False, **options)


@pytest.mark.slow
def test_every_route_needs_the_token(api):
    paths = api.http.get(f"{api.address}/openapi.json").json()["paths"]
    routes = [(method, re.sub(r"\{\w+\}", "x", path)) for path, methods in paths.items() for method in methods]
    assert len(routes) > 40
    with httpx.Client(base_url=api.address, trust_env=False) as stranger:
        for method, path in [*routes, ("get", "/openapi.json"), ("get", f"{PREFIX}/health?token={api.token}")]:
            for headers in ({}, {"Authorization": "Bearer wrong"}, {"X-Hermes-Session-Token": b"\xe9"}):
                assert stranger.request(method, path, headers=headers).status_code == 401, path
    assert bare(api, "GET", f"{PREFIX}/health", headers={"X-Hermes-Session-Token": api.token}).json()["ok"]


def test_the_socket_needs_the_token_and_our_origin(api):
    with pytest.raises(InvalidStatus, match="403"):
        Api(api.address, "wrong").events()
    with pytest.raises(InvalidStatus, match="403"):
        api.events(origin="http://elsewhere.example")
    with pytest.raises(InvalidStatus, match=r"40[34]"):
        api.events("board=missing")


def test_a_wrong_host_or_origin_is_refused(api):
    assert api.http.get("/health", headers={"Host": "elsewhere.example"}).status_code == 400
    assert bare(api, "GET", "/", headers={"Host": "elsewhere.example"}).status_code == 400
    for origin in ("http://elsewhere.example", "null", "http://127.0.0.1:1"):
        assert api.http.post("/tasks", json={"title": "x"}, headers={"Origin": origin}).status_code == 403
    assert api.http.get("/health", headers={"Origin": api.address}).status_code == 200


@pytest.mark.parametrize(
    ("listening", "host", "known"),
    [
        ("127.0.0.1", "localhost:1", True),
        ("127.0.0.1", "[::1]:9120", True),
        ("127.0.0.1", "Board.Example", True),
        ("127.0.0.1", "192.0.2.7:9120", False),
        ("127.0.0.1", "127.0.0.1.elsewhere.example", False),
        ("127.0.0.1", "[", False),
        ("0.0.0.0", "192.0.2.7:9120", True),
        ("0.0.0.0", "elsewhere.example", False),
    ],
)
def test_hosts(listening, host, known):
    assert Access({}, listening, ["board.example"]).knows_host(host) == known


def test_an_oversized_body_is_refused_with_or_without_its_length(api):
    large = b'{"title": "x", "body": "' + b"x" * 2**21 + b'"}'
    headers = {"Content-Type": "application/json"}
    assert "2 MB" in api.http.post("/tasks", content=large, headers=headers).json()["detail"]
    assert api.http.post("/tasks", content=iter([large]), headers=headers).status_code == 413
    assert "1 MB" in api.post("/tasks", {"title": "x", "body": "x" * (2**20 + 1)}, status=400)["detail"]
    assert api.get("/search") == []


def test_the_launch_code_buys_the_token_once(api):
    headers = {"Authorization": f"Bearer {api.access.launch_code}"}
    assert bare(api, "GET", f"{PREFIX}/health", headers=headers).status_code == 401
    assert bare(api, "GET", f"{PREFIX}/session", headers=headers).json() == {"token": api.token}
    assert bare(api, "GET", f"{PREFIX}/session", headers=headers).status_code == 401


@pytest.mark.parametrize(
    "content",
    [
        b'{"title": "\\ud800"}',
        b'{"title": "a\\u0000"}',
        b'{"title": "x", "priority": 1e99}',
        b"[" * 10**5,
        b"\xff",
        b"",
    ],
    ids=range(6),
)
def test_bad_input_names_its_cause(api, content):
    response = api.http.post("/tasks", content=content, headers={"Content-Type": "application/json"})
    assert response.status_code in (400, 422)
    assert isinstance(response.json()["detail"], str)


@pytest.fixture
def start(triago):
    started = []

    def run(*words):
        started.append(triago.start(*words, "--port", 0, "--no-open"))
        return Api(*re.fullmatch(r"Dashboard: (.*)/#token=(.*)\n", started[-1].stdout.readline()).groups()), started[-1]

    yield run
    for process in started:
        process.terminate()
        assert (process.communicate(timeout=30)[1], process.returncode) == ("", 0)


def test_serve_dispatches_and_keeps_its_token_from_workers(triago, crew, start, monkeypatch):
    monkeypatch.setenv("HERMES_DASHBOARD_SESSION_TOKEN", "fixed-token")
    crew.hire(f"env; {COMPLETES}")
    crew.get_ready()
    api, _ = start("serve")
    assert api.token == "fixed-token"
    task = api.create(assignee="backend")
    until(lambda: triago.status(task) == "done")
    log = until(lambda: api.get(f"/tasks/{task}/log")["content"])
    assert task in log
    assert "fixed-token" not in log
    assert api.get("/status")["dispatcher"] == "triago"
    assert "in use" in triago.start("dashboard", "--port", api.address.rpartition(":")[2]).communicate()[1]


def test_serve_leaves_dispatching_alone_when_told_to(triago, start):
    triago("config", "set", "kanban.dispatch_in_gateway", "false")
    api, process = start("serve")
    assert "no dispatcher was started" in process.stdout.readline()
    assert api.get("/status")["dispatcher"] is None
