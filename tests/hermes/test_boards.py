"""One home, shared with the real Hermes Agent."""

import json
import os
import socket
import subprocess
from pathlib import Path

import pytest

from tests.support.git import files_on, sh
from tests.support.replies import PLAN

pytestmark = pytest.mark.hermes


@pytest.fixture
def hermes(tmp_path):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run these through scripts/with-hermes"

    def run(*words):
        environment = os.environ | {"HOME": str(tmp_path)}
        command = [os.environ["HERMES_UNDER_TEST"], *words]
        out = subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout
        return json.loads(out) if "--json" in words else out

    return run


def test_hermes_reads_and_completes_our_graph(triago, hermes, serve):
    serve(lambda _: json.dumps(PLAN))
    outcome = triago("plan", "Export invoices", "--json").json
    root = outcome["task_id"]
    assert {t["id"]: t for t in hermes("kanban", "list", "--json")} == {
        t["id"]: t for t in triago("list", "--json").json
    }
    theirs, ours = hermes("kanban", "show", root, "--json"), triago.show(root)
    # Triago adds these to each comment.
    (comment,) = ours["comments"]
    assert [comment.pop(key) for key in ("role", "delivered", "deliveries")] == ["agent", False, []]
    assert (set(theirs.pop("parents")), theirs) == (set(ours["parents"]), {key: ours[key] for key in theirs})
    for task_id in outcome["child_ids"]:
        hermes("kanban", "complete", task_id, "--summary", f"Hermes did {task_id}")
    assert triago.status(root) == "ready"
    assert f"Hermes did {outcome['child_ids'][0]}" in triago("context", root).out
    hermes("kanban", "archive", root)
    hermes("kanban", "archive", "--rm", root)
    assert len(triago("list", "--json").json) == 3


def test_we_work_a_graph_that_hermes_made(triago, hermes, serve):
    tasks = [{"title": "First", "body": "a", "assignee": "backend"}, {"title": "Second", "body": "b", "parents": [0]}]
    serve(lambda _: json.dumps({"fanout": True, "tasks": tasks}))
    root = hermes("kanban", "create", "Their idea", "--triage", "--json")["id"]
    first, second = hermes("kanban", "decompose", root, "--json")["child_ids"]
    assert triago.show(root)["subtasks"] == [first, second]
    triago("complete", first, "--summary", "Triago did it")
    assert "Their idea" in triago("context", second).out
    assert "Triago did it" in hermes("kanban", "context", second)


def test_hermess_attachment_is_listed_and_our_model_is_shown(triago, hermes, tmp_path):
    task = triago.create("A task", "--model", "chosen")
    (tmp_path / "notes.txt").write_text("Whole florins.")
    hermes("kanban", "attach", task, str(tmp_path / "notes.txt"))
    (attachment,) = triago.show(task)["attachments"]
    assert Path(attachment["stored_path"]).read_text() == "Whole florins."
    assert attachment["stored_path"] in triago("context", task).out
    assert "chosen" in hermes("kanban", "show", task)


def test_both_make_the_same_core_tables(triago, hermes, home):
    def core_columns():
        tables = triago.sql("SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'triago%'")
        return {name: triago.sql(f"PRAGMA table_info({name})") for (name,) in tables}

    triago("init")
    ours = core_columns()
    (home / "kanban.db").unlink()
    hermes("kanban", "init")
    assert core_columns() == ours


def test_profiles_are_shared(triago, hermes):
    triago("profile", "create", "ours", "--description", "no")
    hermes("profile", "create", "theirs", "--description", "Made by Hermes", "--no-alias")
    assert hermes("profile", "describe", "ours").strip() == "no"
    assert triago("profile", "describe", "theirs").out == "Made by Hermes\n"


def test_hermes_goes_on_in_the_folder_that_we_made(triago, hermes, bench, repository):
    hermes("kanban", "init")
    task_id = bench.task()
    sh(folder := bench.start(task_id).path, "echo x > ours")
    triago("reclaim", task_id)
    assert f"Workspace: {folder}\n" in hermes("kanban", "claim", task_id)
    sh(folder, "echo x > theirs; git add theirs; git commit -qm Theirs; git gc -q; git stash -qu; git stash pop -q")
    hermes("kanban", "complete", task_id)
    later = bench.work("true", "--parent", task_id)
    assert {"ours", "theirs"} <= files_on(repository, later).keys()
    assert triago("merge", later, "--json").json["kept"] == {}


def test_hermes_starts_work_that_is_sent_back_after_a_pull_request(triago, hermes, team, bench, repository, github):
    """Hermes's guard knows only addresses at github.com."""
    github.repo.connect(repository)
    github.repo.url = "https://github.com/acme/app"
    task_id = bench.work("touch new", "--assignee", "backend")
    url = triago("pr", task_id, "--json").json["url"]
    assert url == "https://github.com/acme/app/pull/1"
    triago("request-changes", task_id, "One more file")
    assert url in triago("show", task_id).out
    assert [one["task_id"] for one in hermes("kanban", "dispatch", "--dry-run", "--json")["spawned"]] == [task_id]
