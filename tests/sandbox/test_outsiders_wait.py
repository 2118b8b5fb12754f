"""Who may start a card with an outsider's text, and what a worker is told where no sandbox can run."""

import json
import os

import pytest

pytestmark = pytest.mark.sqlite_only


def outsiders_card(triago, tmp_path):
    """An imported issue that is ready for the profile `backend`, and that nobody has released by name."""
    issue = {"number": 7, "title": "It crashes", "body": "Always.", "state": "OPEN", "author": {"login": "stranger"}}
    (file := tmp_path / "issues.json").write_text(
        json.dumps([issue | {"url": "https://github.localhost/o/r/issues/7"}])
    )
    triago("import", file)
    (task_id,) = [task["id"] for task in triago("list", "--json").json]
    triago.sql("UPDATE tasks SET status = 'ready', assignee = 'backend'")
    triago("release", "--all")
    return task_id


@pytest.fixture
def programs(team, tmp_path, monkeypatch):
    """Stand-ins for the agents, which save their brief, and for a bubblewrap that may not make a namespace."""
    (folder := tmp_path / "bin").mkdir()
    scripts = dict.fromkeys(("claude", "codex", "opencode"), 'cp "$TRIAGO_BRIEF" "$0.brief"')
    for name, script in (scripts | {"bwrap": "echo 'bwrap: No permissions to create new namespace'; exit 1"}).items():
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.defpath}")
    monkeypatch.delenv("TRIAGO_SANDBOX")
    return folder


def would_start(triago):
    return [one["task_id"] for one in triago("dispatch", "--dry-run", "--json").json["spawned"]]


@pytest.mark.parametrize(
    ("flags", "why"),
    [
        (["--agent", "opencode"], "its provider"),
        (["--agent", "claude", "--no-sandbox"], "the sandbox is off"),
        (["--agent", "codex", "--agent-args=--sandbox=danger-full-access"], "replace the sandbox"),
        (["--agent", "claude"], "no sandbox can run"),
    ],
)
def test_an_agent_that_cannot_be_held_waits_for_a_release_by_name(triago, programs, tmp_path, flags, why):
    triago("profile", "set", "backend", *flags)
    task_id = outsiders_card(triago, tmp_path)
    assert triago("dispatch", "--json").json["spawned"] == []
    wait = triago.show(task_id)["waits"][0]
    assert (wait["kind"], why in wait["detail"]) == ("outsiders_text", True)
    assert f"triago release {task_id}" in wait["remedies"]
    assert task_id in triago("status").out

    assert "may have the network" in triago("release", task_id).out
    assert "outsiders_text" not in [wait["kind"] for wait in triago.show(task_id)["waits"]]
    assert would_start(triago) == [task_id]


def test_the_pages_release_button_ends_the_wait(triago, programs, tmp_path, api):
    triago("profile", "set", "backend", "--agent", "opencode")
    task_id = outsiders_card(triago, tmp_path)
    triago("dispatch")
    api.post(f"/tasks/{task_id}/resume")
    assert would_start(triago) == [task_id]


def test_a_plain_command_starts_it_and_a_release_then_grants_no_other_agent_the_network(triago, programs, tmp_path):
    triago("profile", "set", "backend", "--command", "true")
    task_id = outsiders_card(triago, tmp_path)
    triago("release", task_id)
    assert would_start(triago) == [task_id]
    triago("profile", "set", "backend", "--agent", "opencode")
    own = triago.create("My own", "--assignee", "backend")
    assert would_start(triago) == [own]


def test_where_no_sandbox_can_run_doctor_says_why_and_the_brief_says_what_is_allowed(triago, crew, programs):
    triago("profile", "set", "backend", "--agent", "opencode")

    def doctor():
        findings = triago("doctor", "--offline", "--json", status=None).json["findings"]
        return " ".join(finding["text"] for finding in findings if finding["area"] == "sandbox")

    assert "user namespaces" in doctor()
    crew.task()
    crew.run()
    assert "run each command of the task's check" in (programs / "opencode.brief").read_text()
    (programs / "bwrap").unlink()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(programs))
        assert "Install the package bubblewrap" in doctor()


def test_a_command_that_asks_for_the_sandbox_does_not_run_without_one(triago, programs):
    triago("profile", "set", "backend", "--command", "true", "--sandbox")
    task_id = triago.create("My own", "--assignee", "backend")
    assert triago("dispatch", "--json").json["spawned"] == []
    wait = triago.show(task_id)["waits"][0]
    assert "No permissions to create new namespace" in wait["detail"]
    assert "triago profile set backend --no-sandbox" in wait["remedies"]
    triago("sandbox", "--off")
    assert would_start(triago) == [task_id]
