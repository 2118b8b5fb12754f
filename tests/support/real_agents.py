"""What the tests of real agent programs share."""

import json
import os
import socket

from tests.support.replies import PLAN

REQUEST = "Export invoices for the Zanzibar office"
SUMMARY = "The endpoint serves CSV."


def isolate(monkeypatch, folder):
    """Makes `folder` the user's home. Agents find logins and settings through many variables, so few are kept."""
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run these through their script in scripts/"
    for name in set(os.environ) - {
        "PATH",
        "LANG",
        "COLUMNS",
        "HERMES_HOME",
        "TRIAGO_DATABASE_URL",
        "PYTEST_CURRENT_TEST",
    }:
        if not name.endswith("_UNDER_TEST"):
            monkeypatch.delenv(name)
    (folder / "tmp").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("TMPDIR", str(folder / "tmp"))
    return folder


def first_subtask(triago, serve):
    """Plans REQUEST. Only this subtask is ready, and it is the backend's."""
    serve(lambda _: json.dumps(PLAN))
    return triago("plan", REQUEST, "--json").json["child_ids"][0]


def assert_completes(triago, crew, model, task_id, tool):
    """Dispatches the task. After any calls that it already has, the model completes it with `tool`."""
    model.calls.append((tool, {"summary": SUMMARY}))
    assert [one["task_id"] for one in crew.run()["spawned"]] == [task_id]
    shown = triago.show(task_id)
    assert shown["task"]["status"] == "done", triago("log", task_id).out
    assert [(run["outcome"], run["summary"]) for run in shown["runs"]] == [("completed", SUMMARY)]
    # A script can call a tool that it was never shown, but a model cannot.
    assert tool in model.first_tools
    assert REQUEST in json.dumps(model.turns[0])
