"""The file ESTOP, as a newer Hermes's `hermes pause` writes it."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.replies import PLAN
from tests.support.workers import COMPLETES, SLEEPS, is_alive, until

WRITTEN = json.dumps({"engaged_at": "2026-10-01T09:30:00.123456+00:00", "reason": "deploy\nwindow"}).encode()


@pytest.mark.parametrize(
    "content", [WRITTEN, b"", b"\xff{", b"[]", b'{"expires_at": "soon", "engaged_at": 1, "reason": "\\ud800"}']
)
def test_nothing_starts_or_is_planned_while_the_file_is_there(triago, crew, serve, home, content):
    server = serve(lambda _: json.dumps(PLAN))
    crew.hire(SLEEPS)
    task, card = crew.task(), triago.card()
    (home / "ESTOP").write_bytes(content)
    report = crew.dispatch()
    assert report["spawned"] == report["auto_decomposed"] == server.requests == []
    (home / "ESTOP").unlink()
    crew.get_ready()
    until(lambda: task in crew.started())
    assert triago.status(card) != "triage"


def test_it_shows_with_its_reason_and_the_way_to_lift_it(triago, api, home):
    task = triago.create("A task", "--assignee", "backend")
    (home / "ESTOP").write_bytes(WRITTEN)
    for words in (["status"], ["show", task], ["list"], ["dispatch"], ["doctor", "--offline"]):
        result = triago(*words, status=None)
        text = " ".join((result.out + result.err).split())
        assert "Hermes's emergency stop" in text and "(deploy window). To go on: hermes resume" in text, words
    since = int(datetime(2026, 10, 1, 9, 30, tzinfo=UTC).timestamp())
    shown = {"by": "hermes", "since": since, "reason": "deploy\nwindow", "file": str(home / "ESTOP")}
    assert api.get("/status")["pause"] == shown


@pytest.mark.sqlite_only
def test_a_profiles_file_counts_where_hermes_would_obey_it(triago, crew, home, monkeypatch):
    crew.hire(SLEEPS)
    (home / "profiles/backend/ESTOP").touch()
    task = crew.task()
    (home / "active_profile").write_text("backend")
    assert crew.started() == []
    (home / "active_profile").unlink()
    with monkeypatch.context() as changed:
        changed.setenv("HERMES_HOME", str(home / "profiles/backend"))
        assert crew.started() == []
        (home / "profiles/backend/ESTOP").rename(home / "ESTOP")
        assert crew.started() == []
    (home / "ESTOP").rename(home / "profiles/backend/ESTOP")
    assert crew.started() == [task]


@pytest.mark.sqlite_only
def test_runs_go_on_and_nothing_is_hidden_from_hermes(triago, crew, home):
    (home / "sessions").mkdir()
    crew.hire(SLEEPS)
    crew.task(), crew.started()
    (home / "ESTOP").touch()
    waiting = crew.task()
    assert crew.started() == [] and is_alive(crew.pids()[0])
    assert triago.sql("SELECT status FROM tasks WHERE id = ?", waiting) == [("ready",)]


def test_a_daemon_goes_on_once_the_stop_has_expired(triago, crew, daemon, home):
    def expire_in(days):
        (home / "ESTOP").write_text(json.dumps({"expires_at": (datetime.now(UTC) + timedelta(days)).isoformat()}))

    triago("config", "set", "kanban.dispatch_interval_seconds", "3600")
    crew.hire(COMPLETES)
    task = crew.task()
    expire_in(1)
    assert "Hermes's emergency stop" in daemon().stdout.readline()
    assert triago.status(task) == "ready"
    expire_in(-1)
    until(lambda: triago.status(task) == "done")
