"""Which tasks a tick starts."""

import fcntl
import sys

import pytest

from tests.support.workers import COMPLETES, SLEEPS, until


@pytest.mark.sqlite_only
def test_a_worker_gets_the_specs_variables_and_its_brief_but_no_shell(triago, crew, home, tmp_path):
    crew.hire(f"env > seen; cat > brief; echo to the log; {COMPLETES}")
    attack = f"$(touch {tmp_path}/pwned) `touch {tmp_path}/pwned`; \"'"
    task = crew.task("--body", attack, "--tenant", attack, title=attack)
    workspace = home / "kanban/workspaces" / task
    assert crew.run()["spawned"] == [{"task_id": task, "assignee": "backend", "workspace": str(workspace)}]
    seen = dict(line.split("=", 1) for line in (workspace / "seen").read_text().splitlines() if "=" in line)
    expected = {
        "HERMES_HOME": str(home / "profiles/backend"),
        "HERMES_PROFILE": "backend",
        "HERMES_KANBAN_TASK": task,
        "HERMES_KANBAN_RUN_ID": "1",
        "HERMES_KANBAN_CLAIM_LOCK": triago.events(task, "claimed")[0]["lock"],
        "HERMES_KANBAN_DB": str(home / "kanban.db"),
        "HERMES_KANBAN_BOARD": "default",
        "HERMES_KANBAN_WORKSPACE": str(workspace),
        "HERMES_KANBAN_WORKSPACES_ROOT": str(workspace.parent),
        "HERMES_TENANT": attack,
    }
    assert {name: seen[name] for name in expected} == expected
    assert attack in (workspace / "brief").read_text()
    assert not (tmp_path / "pwned").exists()
    assert [event["kind"] for event in triago.show(task)["events"]] == ["created", "claimed", "spawned", "completed"]
    assert triago("log", task).out == f"to the log\nCompleted {task}\n"
    assert triago("log", task, "--tail", "11").out == f"{task}\n"


def test_a_worker_gets_its_own_secrets_only(triago, crew, home, monkeypatch):
    (home / ".env").write_text("OPENAI_API_KEY=leak-planner\n")
    (home / "config.yaml").write_text("model: {provider: ollama, default: m, key_env: GPU_PASS}\n")
    (home / "profiles/writer/.env").write_text("BLOG_LOGIN=leak-writer\n")
    (home / "profiles/backend/.env").write_text("DB_TOKEN=mine\n")
    for name in ("GH_TOKEN", "GH_CONFIG_DIR", "ANTHROPIC_API_KEY", "GPU_PASS", "BLOG_LOGIN", "HERMES_TENANT"):
        monkeypatch.setenv(name, "leak-shell")
    monkeypatch.setenv("EDITOR", "kept")
    crew.hire("env")
    task = crew.task()
    crew.run()
    log = triago("log", task).out
    assert "leak-" not in log
    assert all(line in log for line in ("DB_TOKEN=mine", "EDITOR=kept", f"GH_CONFIG_DIR={home}/profiles/backend/gh"))


def test_order_is_priority_then_age_over_all_assignees(triago, crew):
    crew.hire(SLEEPS)
    crew.hire(SLEEPS, "writer")
    low, high, older, _ = crew.task(), crew.task("--priority", "2", assignee="writer"), crew.task(), crew.task()
    triago.sql("UPDATE tasks SET created_at = created_at - 9 WHERE id = ?", older)
    assert crew.started("--max", "3") == [high, older, low]


@pytest.mark.parametrize(
    ("setting", "value", "count"),
    [
        ("max_spawn", "null", 4),
        ("max_spawn", "0", 0),
        ("max_in_progress", "3", 3),
        ("max_in_progress_per_profile", "1", 2),
    ],
)
def test_limits_count_workers_that_are_already_running(triago, crew, setting, value, count):
    triago("config", "set", f"kanban.{setting}", value)
    for name in ("backend", "writer"):
        crew.hire(SLEEPS, name)
        for _ in range(3):
            crew.task(assignee=name)
    assert len(crew.started("--max", "1") + crew.started() + crew.started()) == count


def test_max_spawn_is_for_the_whole_host(triago, crew):
    triago("config", "set", "kanban.max_spawn", "1")
    triago("init", "other")
    crew.hire(SLEEPS)
    here, _ = crew.task(), crew.task("--board", "other")
    assert crew.started() == [here]
    assert crew.started("--board", "other") == []


@pytest.mark.one_quick_case
def test_what_cannot_run_is_noted_once_with_its_remedy(triago, crew):
    ghost, bare, nobodys = crew.task(assignee="ghost"), crew.task(), triago.create()
    for _ in range(3):
        report = crew.dispatch()
    assert (set(report["skipped_nonspawnable"]), report["skipped_unassigned"]) == ({ghost, bare}, [nobodys])
    assert [event["assignee"] for event in triago.events(ghost, "skipped_nonspawnable")] == ["ghost"]
    assert "triago profile set backend --agent" in triago("show", bare).out
    crew.hire(SLEEPS)
    triago("config", "set", "kanban.default_assignee", "backend")
    assert crew.started() == [bare, nobodys]


@pytest.mark.sqlite_only
def test_a_profile_with_no_lane_runs_in_hermes(triago, crew, tmp_path, monkeypatch):
    (tmp_path / "hermes").write_text('#!/bin/sh\nprintf "[%s]" "$@"\n')
    (tmp_path / "hermes").chmod(0o755)
    monkeypatch.setenv("HERMES_BIN", str(tmp_path / "hermes"))
    task = crew.task("--skill", "sql")
    crew.run()
    assert triago("log", task).out == f"[-p][backend][--cli][--skills][sql][chat][-q][work kanban task {task}]\n"


def test_holding_a_root_holds_its_plan(triago, crew, model):
    crew.hire(SLEEPS)
    root = triago.card("Export", "--hold")
    assert crew.dispatch()["auto_decomposed"] == []
    api, *_ = triago("decompose", root, "--json").json["child_ids"]
    assert crew.started() == []
    assert f"triago release {root}" in triago.show(api)["not_running"]
    triago("release", root)
    assert crew.started() == [api]


def test_without_auto_promote_every_plan_waits(triago, crew, model):
    triago("config", "set", "kanban.auto_promote_children", "false")
    crew.hire(SLEEPS)
    assert "triago approve" in triago("plan", "Export").out
    assert crew.started() == []


@pytest.mark.one_quick_case
def test_a_task_freed_by_another_program_is_promoted_but_a_waiting_one_never_starts(triago, crew):
    crew.hire(SLEEPS)
    finished, unfinished = triago.create(), triago.create()
    freed, forced = crew.task("--parent", finished), crew.task("--parent", unfinished)
    triago.sql("UPDATE tasks SET status = 'done' WHERE id = ?", finished)
    triago.sql("UPDATE tasks SET status = 'ready' WHERE id = ?", forced)
    report = crew.dispatch()
    assert (report["promoted"], [one["task_id"] for one in report["spawned"]]) == (1, [freed])
    assert triago.status(forced) == "todo"


@pytest.mark.sqlite_only
@pytest.mark.one_quick_case
def test_dry_run_says_and_does_nothing(triago, crew, model, home):
    crew.hire(SLEEPS)
    running = crew.task("--max-runtime", "1")
    crew.dispatch()
    triago.sql("UPDATE task_runs SET started_at = started_at - 60")
    waiting, card = crew.task(), triago.card()
    before = triago.sql("SELECT * FROM tasks; SELECT * FROM task_events"), sorted(home.rglob("*"))
    report = crew.dispatch("--dry-run")
    assert (report["timed_out"], report["would_decompose"]) == ([running], [card])
    assert waiting in [one["task_id"] for one in report["spawned"]]
    assert (triago.sql("SELECT * FROM tasks; SELECT * FROM task_events"), sorted(home.rglob("*"))) == before
    assert model.requests == []
    assert crew.dispatch("--dry-run")["timed_out"] == [running], "its worker was not signalled"


def test_an_unreadable_config_pauses_automation(triago, crew, home):
    crew.hire(SLEEPS)
    task = crew.task()
    (home / "config.yaml").write_text("kanban: {max_spawn: lots}")
    assert "automation is paused" in triago("dispatch", status=1).err
    assert triago.status(task) == "ready"


@pytest.mark.parametrize("lock", ["kanban/.dispatcher.lock", "kanban.db.dispatch.lock"])
@pytest.mark.sqlite_only
def test_it_gives_way_to_hermes(crew, home, lock):
    crew.hire(SLEEPS)
    task = crew.task()
    (home / "kanban").mkdir()
    with (home / lock).open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        report = crew.dispatch()
    assert (report["spawned"], len(report["notices"])) == ([], 1)
    assert crew.started() == [task]


@pytest.mark.sqlite_only
def test_dispatchers_at_once_start_each_task_once_and_keep_the_limit(triago, crew):
    crew.hire(SLEEPS)
    for _ in range(6):
        crew.task()
    for process in [triago.start("dispatch") for _ in range(4)]:
        process.communicate()
    assert triago.sql("SELECT COUNT(*), COUNT(DISTINCT task_id) FROM task_events WHERE kind = 'spawned'") == [(4, 4)]


def guarded_for(triago, crew, task):
    reports = [crew.dispatch(), crew.dispatch()]
    assert [(report["respawn_guarded"], report["spawned"]) for report in reports] == [([task], [])] * 2
    (event,) = triago.events(task, "respawn_guarded")
    return event["reason"]


@pytest.mark.sqlite_only
def test_guard_after_a_quota_error_lifts_with_time(triago, crew):
    crew.hire("echo 'HTTP 429: rate limit'; exit 1")
    task = crew.task()
    crew.run()
    assert guarded_for(triago, crew, task) == "blocker_auth"
    crew.later(301)
    assert len(triago.events(task, "spawned")) == 2


def test_guard_after_a_recent_success(triago, crew):
    crew.hire(COMPLETES)
    task = crew.task()
    crew.run()
    triago.sql("UPDATE tasks SET status = 'ready'")
    assert guarded_for(triago, crew, task) == "recent_success"


@pytest.mark.one_quick_case
def test_guard_for_a_workers_pull_request_but_not_a_persons_link(triago, crew):
    crew.hire('triago comment "$HERMES_KANBAN_TASK" https://github.com/o/r/pull/2; exit 1')
    task = crew.task()
    triago("comment", task, "Like https://github.com/o/r/pull/1")
    assert crew.run()["spawned"]
    assert guarded_for(triago, crew, task) == "active_pr"
    triago("retry", task)
    assert crew.started() == [task]


def test_logs_rotate(triago, crew, home):
    triago("config", "set", "kanban.worker_log_rotate_bytes", "3")
    crew.hire('echo "run $HERMES_KANBAN_RUN_ID"; exit 1')
    task = crew.task()
    for _ in range(3):
        crew.run()
    logs = {path.name: path.read_text() for path in (home / "kanban/logs").iterdir()}
    assert logs == {f"{task}.log": "run 3\n", f"{task}.log.1": "run 2\n"}


def test_a_relative_command_is_found_from_the_workspace(triago, crew, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my worker").write_text(f"#!{sys.executable}\nimport sys; print(sys.argv[1:])\n")
    (tmp_path / "my worker").chmod(0o755)
    triago("profile", "create", "own", "--command", "'./my worker' '$HOME' *")
    task = crew.task(assignee="own")
    crew.run()
    assert until(lambda: triago("log", task).out) == "['$HOME', '*']\n"


def test_the_default_profiles_command_does_not_get_the_planners_key(triago, crew, home):
    (home / ".env").write_text("OPENAI_API_KEY=leak-planner\nDB_TOKEN=mine\n")
    crew.hire("env", "default")
    task = crew.task(assignee="default")
    crew.run()
    assert ("leak-" in triago("log", task).out, "DB_TOKEN=mine" in triago("log", task).out) == (False, True)
