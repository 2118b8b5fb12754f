"""attach, detach and the launcher, with no Hermes or with a stand-in that prints its arguments."""

import json
import os
import subprocess
from contextlib import closing

import apsw
import pytest

from orchestrator.hermes import gateway
from orchestrator.home import PYTHON
from profiles import yaml_file
from tests.support.git import sh
from tests.support.replies import PLAN, plan
from tests.support.workers import COMPLETES, until

pytestmark = pytest.mark.sqlite_only

CONFIG = "\ufeff# Mine.\r\nplugins:\r\n    enabled: [other]   # keep\r\nkanban: {max_spawn: 2}\r\n"


@pytest.fixture(autouse=True)
def bin_dir(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    monkeypatch.setenv("PATH", f"{tmp_path / 'my bin'}:{tmp_path / 'user/.local/bin'}:{os.defpath}")
    return tmp_path / "my bin"


@pytest.fixture
def stand_in(tmp_path, team):
    path = tmp_path / "user/.local/bin/hermes"
    path.parent.mkdir(parents=True)
    path.write_text('#!/bin/sh\nprintf "[%s]" "$@"\nexit 7\n')
    path.chmod(0o755)
    return path


def hermes(*words, status=0):
    done = subprocess.run(["hermes", *words], capture_output=True, text=True)
    assert done.returncode == status, done
    return done.stdout or done.stderr


def files(folder):
    paths = [path for path in folder.rglob("*") if "triago" not in path.parts[-4:] or "plugins" in path.parts]
    return {path: path.is_file() and path.read_bytes() for path in paths if "kanban.db" not in path.name}


def test_attach_is_idempotent_and_detach_restores_every_byte(triago, team, stand_in, bin_dir, tmp_path):
    (team / "profiles/backend/config.yaml").write_bytes(CONFIG.encode())
    task_id = triago.create()
    before = files(tmp_path)
    changes = triago("attach", "--bin-dir", bin_dir, "--json").json["changes"]
    assert [change.split()[0] for change in changes] == ["Backed", "Wrote", *["Installed", "Added"] * 2]
    with closing(apsw.Connection(changes[0].rpartition(" to ")[2])) as backup:
        assert backup.execute("SELECT id FROM tasks").fetchall() == [(task_id,)]
    assert "[other, triago]" in (team / "profiles/backend/config.yaml").read_text()
    attached = files(tmp_path)
    assert "Already attached" in triago("attach").out
    assert files(tmp_path) == attached
    triago("detach")
    assert files(tmp_path) == before
    assert "Not attached" in triago("detach").out


def test_detach_keeps_later_edits(triago, team, stand_in, bin_dir):
    triago("attach", "--bin-dir", bin_dir), triago("config", "set", "kanban.max_spawn", "9")
    (bin_dir / "hermes").write_text("Mine now.")
    triago("detach")
    assert (bin_dir / "hermes").read_text() == "Mine now."
    assert triago("config", "get", "kanban.max_spawn").out == "9\n"
    assert "triago" not in (team / "config.yaml").read_text()


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("my bin/hermes", "theirs", "not Triago's"),
        ("home/plugins/triago/x.py", "theirs", "not Triago's"),
        ("home/profiles/writer/config.yaml", "plugins: {enabled: all}", "must be a list"),
        ("home/config.yaml", "a: [", "not valid YAML"),
    ],
)
def test_an_obstacle_changes_nothing(triago, stand_in, bin_dir, tmp_path, name, text, cause):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text(text)
    before = files(tmp_path)
    assert cause in triago("attach", "--bin-dir", bin_dir, status=1).err
    assert files(tmp_path) == before


def test_hermess_own_place_is_left_to_it_and_path_is_explained(triago, team, stand_in):
    warnings = triago("attach").err
    assert f"PATH finds {stand_in} first" in warnings and f"export PATH={team}/triago/bin:" in warnings
    assert "Hermes does not load it" in triago("doctor", "--offline", status=None).out
    assert hermes("kanban", "decompose", status=7) == "[kanban][decompose]"


@pytest.mark.slow
def test_three_commands_come_to_us_and_all_else_goes_on_untouched(triago, serve, stand_in, bin_dir):
    serve(lambda _: json.dumps(PLAN))
    triago("boards", "create", "ops"), triago("attach", "--bin-dir", bin_dir)
    card = triago.card("Idea", "--board", "ops")
    assert json.loads(hermes("-p", "writer", "kanban", "--board", "ops", "decompose", card, "--json"))["fanout"]
    assert triago("--board", "ops", "show", card, "--json").json["task"]["assignee"] == "writer"
    assert "not in triage" in hermes("kanban", "specify", card, "--board=ops", "--profile=default", status=1)
    assert hermes("profile", "describe", "backend") == triago("profile", "describe", "backend").out
    assert "not in triage" in hermes("--yolo", "--tui", "kanban", "decompose", card, "--board=ops", status=1)
    assert "no profile 'nobody'" in hermes("-p", "nobody", "kanban", "specify", card, status=1)
    for words in (["-p", "writer", "kanban", "create", "a $b 'c'", ""], ["chat", "-q", "kanban", "decompose"], []):
        assert hermes(*words, status=7) == ("".join(f"[{word}]" for word in words) or "[]")


@pytest.mark.slow
def test_with_no_hermes_the_specs_commands_run_on_triago(triago, team, bin_dir):
    assert "plugin" not in triago("attach", "--bin-dir", bin_dir).out
    hermes("kanban", "init"), hermes("profile", "create", "ops", "--description", "Runs things")
    task = json.loads(hermes("kanban", "create", "Audit", "--assignee", "ops", "--json"))
    assert task["id"] in hermes("kanban", "list")
    assert "not installed" in hermes("chat", status=127)
    # The launcher is no agent.
    assert "Hermes is not installed" in triago("dispatch").err


def test_with_no_hermes_gateway_and_dashboard_are_ours(triago, crew, bin_dir):
    crew.hire(COMPLETES)
    triago("attach", "--bin-dir", bin_dir)
    try:
        assert hermes("gateway", "start") == hermes("gateway", "start") == hermes("gateway", "status")
        assert "has start, stop" in hermes("gateway", "stop", "--help", status=2)
        task_id = crew.task()
        until(lambda: triago.status(task_id) == "done")
        with subprocess.Popen(["hermes", "dashboard", "--no-open", "--port", "0"], stdout=subprocess.PIPE) as page:
            first_line = page.stdout.readline()
            page.terminate()
        assert first_line.startswith(b"Dashboard: http://127.0.0.1:")
    finally:
        assert "not running" in hermes("gateway", "stop")


@pytest.mark.parametrize("command", [["hermes", "gateway", "start"], ["HERMES_KANBAN_TASK=t_1", "hermes", "chat"]])
@pytest.mark.slow
def test_a_later_profile_gets_the_plugin_before_its_gateway_or_worker(triago, team, stand_in, bin_dir, command):
    triago("attach", "--bin-dir", bin_dir)
    (team / "profiles/writer/config.yaml").write_text("model: x\n")
    assert "the plugin is missing" in triago("doctor", "--offline", status=None).out
    assert subprocess.run(["env", *command, "-p", "writer"], capture_output=True).returncode == 7
    assert "the plugin is missing" not in triago("doctor", "--offline", status=None).out
    triago("detach")
    assert (team / "profiles/writer/config.yaml").read_text() == "model: x\n"


def test_attach_replaces_the_plugin_of_an_earlier_release(triago, team, stand_in, bin_dir):
    triago("attach", "--bin-dir", bin_dir)
    current = files(plugin := team / "plugins/triago")
    (plugin / "__init__.py").write_text("from . import chat\n"), (plugin / "chat.py").touch()
    triago("attach")
    assert files(plugin) == current


@pytest.mark.parametrize("provider", ["nous", "openai-codex", "vertex", "github-copilot", "aws"])
@pytest.mark.one_quick_case
def test_a_provider_that_only_hermes_can_sign_in_to_needs_hermes(triago, team, bin_dir, provider):
    (team / "config.yaml").write_text(f"model: {{provider: {provider}, default: x, base_url: 'http://127.0.0.1:9/v1'}}")
    told = [triago("attach", "--bin-dir", bin_dir).err, hermes("kanban", "decompose", triago.card(), status=1)]
    assert all("Only Hermes can sign in" in one for one in told)


def test_a_gateway_is_offered_no_parked_card_and_gets_three_attempts_an_interval(triago, model, board):
    model.says(plan(questions=["Why?"]), PLAN)
    triago("decompose", triago.card("Parked"), status=1)
    held, cards = triago.card("Held", "--hold"), [triago.card(f"Card {number}") for number in range(4)]
    assert gateway.due(board) == cards
    outcomes = [gateway.attempt(board, card) for card in [held, *cards]]
    assert [outcome.ok for outcome in outcomes] == [False, True, True, True, False]
    assert ("3 cards in 60 s" in outcomes[-1].reason, len(model.requests)) == (True, 4)


def completed_as_the_plugin_does(task_id):
    command = [*PYTHON, "orchestrator.hermes.gateway", "complete", task_id]
    return json.loads(subprocess.check_output(command, input=b"{}"))


@pytest.mark.parametrize(("check", "taken"), [("test -f made.txt", True), ("", False)])
@pytest.mark.one_quick_case
def test_work_is_committed_and_checked_in_the_worktree_that_hermes_made(triago, model, repository, check, taken):
    task_id = triago("plan", "Export invoices", "--json").json["child_ids"][0]
    assert completed_as_the_plugin_does(task_id) == {"taken": False}
    triago("edit", task_id, "--check", check), triago("claim", task_id)
    sh(repository, "git worktree add -q -b wt ../tree; echo x > ../tree/made.txt")
    changes = "workspace_kind = 'worktree', branch_name = 'wt', workspace_path = ?"
    triago.sql(f"UPDATE tasks SET {changes} WHERE id = ?", str(repository.parent / "tree"), task_id)
    assert completed_as_the_plugin_does(task_id) == {"taken": taken}
    assert (triago.status(task_id), sh(repository, "git show wt:made.txt")) == ("done" if taken else "running", "x")


@pytest.mark.parametrize(
    ("text", "other"),
    [
        ("other: &a [web]\nplugins: {enabled: *a}\n", ["web"]),
        ("other: &a {enabled: [web]}\nplugins: {<<: *a}\n", {"enabled": ["web"]}),
        ("plugins: {enabled: &a [web]}\nother: *a\n", ["web"]),
        ("other: &a {enabled: [web]}\nplugins: *a\n", {"enabled": ["web"]}),
    ],
)
@pytest.mark.one_quick_case
def test_attach_changes_no_key_that_shares_the_list(triago, team, stand_in, bin_dir, text, other):
    (team / "config.yaml").write_text(text)
    triago("attach", "--bin-dir", bin_dir)
    assert yaml_file.read(team / "config.yaml") == {"other": other, "plugins": {"enabled": ["web", "triago"]}}
