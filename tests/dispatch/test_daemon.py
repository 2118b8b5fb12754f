import fcntl
import json

import pytest

from tests.support.replies import PLAN
from tests.support.workers import COMPLETES, until

GATED = f'while [ ! -e "$HERMES_HOME/go" ]; do sleep 0.05; done; {COMPLETES}'


@pytest.mark.one_quick_case
def test_a_restarted_daemon_adopts_its_workers(triago, crew, daemon, home, tmp_path):
    crew.hire(GATED)
    first = crew.task()
    second = crew.task("--parent", first)
    old = daemon()
    until(crew.pids)
    old.kill()
    old.wait()
    new = daemon("--pidfile", tmp_path / "pid")
    assert int((tmp_path / "pid").read_text()) == new.pid
    (home / "profiles/backend/go").touch()
    until(lambda: triago.status(second) == "done")
    assert [run["outcome"] for run in triago.show(first)["runs"]] == ["completed"]
    new.terminate()
    assert (new.wait(30), (tmp_path / "pid").exists()) == (0, False)


def test_two_daemons_run_each_task_once(triago, crew, daemon):
    crew.hire(COMPLETES)
    daemon(), daemon()
    for _ in range(10):
        crew.task()
    until(lambda: triago("stats", "--json").json["by_status"] == {"done": 10})
    assert triago.sql("SELECT COUNT(*) FROM task_runs") == [(10,)]


@pytest.mark.sqlite_only
def test_it_follows_settings_profiles_and_boards_as_they_change(triago, crew, daemon, home):
    config = "kanban: {dispatch_interval_seconds: 3600}"
    (home / "config.yaml").write_text(config + "[")
    process = daemon()
    assert "automation is paused" in process.stdout.readline()
    triago("init", "other")
    task = crew.task("--board", "other")
    (home / "config.yaml").write_text(config)
    assert "has no agent" in process.stdout.readline()
    crew.hire(COMPLETES)
    until(lambda: triago("show", task, "--board", "other", "--json").json["task"]["status"] == "done")


def test_it_never_keeps_the_gateways_lock_and_a_damaged_board_stops_no_other(triago, crew, daemon, home):
    triago("init", "broken")
    (home / "kanban/boards/broken/kanban.db").write_text("not a database" * 99)
    (home / "kanban/.dispatcher.lock").touch()
    crew.hire(COMPLETES)
    task = crew.task()
    assert "no dispatcher is running" in triago.show(task)["not_running"]
    daemon()
    until(lambda: triago.status(task) == "done" and not crew.pids())
    with (home / "kanban/.dispatcher.lock").open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)


def test_it_does_not_take_the_card_of_a_plan_command(triago, serve, daemon):
    server = serve(lambda _: json.dumps(PLAN))
    daemon()
    with triago.start("plan", "Export") as command:
        assert "Step 1" in command.communicate()[0]
    assert len(server.requests) == 1
