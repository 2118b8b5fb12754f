"""Several hosts on one PostgreSQL server. Each host is a home and a name; faults are in test_faults.py."""

import json
import os
import shlex
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import psutil
import psycopg
import pytest

from orchestrator.board.board import Board
from orchestrator.board.card import valid_lease
from orchestrator.board.dependencies import link
from orchestrator.board.situation import Situation
from orchestrator.board.waits import waits_of
from orchestrator.domain.problem import Conflict
from orchestrator.home import Home
from orchestrator.planning import attempts
from orchestrator.store import backend_of
from orchestrator.workspaces.preparing import make_folder
from tests.support.git import files_on
from tests.support.postgres import PASSWORD
from tests.support.replies import PLAN, plan, task
from tests.support.web import received
from tests.support.workers import COMPLETES, SLEEPS, is_alive, until

pytestmark = pytest.mark.hosts

WHERE = 'triago complete --summary "$TRIAGO_HOST"'


@pytest.fixture
def host(triago, tmp_path, monkeypatch):
    """Starts `triago worker` on a home of its own, with a profile for each script."""
    monkeypatch.setenv("HERMES_BIN", "no-such-hermes")
    started = []

    def start(name, *flags, **scripts):
        for profile, script in scripts.items():
            (folder := tmp_path / name / "profiles" / profile).mkdir(parents=True, exist_ok=True)
            fields = {"description": f"Does {profile} work on {name}", "command": shlex.join(["sh", "-c", script])}
            (folder / "profile.yaml").write_text(json.dumps(fields))
        environment = os.environ | {"HERMES_HOME": str(tmp_path / name), "TRIAGO_HOST": name}
        started.append(triago.start("worker", *flags, env=environment))
        until(lambda: any(one.host == name and one.is_alive for one in backend_of(Home.locate()).runners()))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        assert PASSWORD not in "".join(process.communicate())


@pytest.fixture
def daemons(triago):
    started = []

    def start(count=1):
        started.extend(triago.start("daemon") for _ in range(count))
        for process in started:
            assert PASSWORD not in process.stdout.readline()

    yield start
    for process in started:
        process.terminate()
        assert process.communicate(timeout=30)[1] == ""


def summary(triago, task_id):
    until(lambda: triago.status(task_id) == "done")
    return triago.show(task_id)["latest_summary"]


def pid_of(triago, task_id):
    return until(lambda: triago.events(task_id, "spawned"))[-1]["pid"]


def test_the_planner_sees_every_hosts_profiles_and_each_runs_its_own(triago, host, daemons, serve):
    server = serve(lambda _: json.dumps(plan(task("train", "gpu"), task("sign", "mac", ["train"]))))
    host("one", gpu=f"echo training; touch model.bin; {WHERE}")
    host("two", "--profile", "mac", mac=f'cat "$TRIAGO_BRIEF"; {WHERE}', unlisted=WHERE)
    first, second = triago("plan", "Ship the model", "--json").json["child_ids"]
    asked = json.dumps(server.requests[0])
    assert ("Does gpu work on one" in asked, "Does mac work on two" in asked, "unlisted" in asked) == (
        True,
        True,
        False,
    )
    assert "gpu, mac, reviewer" in triago("doctor", "--offline", status=None).out
    stranded = triago.create("Nobody's", "--assignee", "unlisted")
    daemons()
    assert [summary(triago, one) for one in (first, second)] == ["one", "two"]
    until(lambda: "training" in triago("log", first).out)
    until(lambda: "on the host one, which is not this one" in triago("log", second).out)
    assert "no live runner has the profile 'unlisted'" in triago("show", stranded).out


def test_a_task_goes_where_its_folder_is_and_a_plan_keeps_to_one_host(triago, host, daemons, serve, tmp_path):
    serve(lambda _: json.dumps(plan(*(task(key, "backend") for key in "abcd"))))
    repository = tmp_path / "repository"
    subprocess.run(["git", "init", "-q", repository], check=True)
    identity = ["-c", "user.name=Test", "-c", "user.email=test@localhost"]
    subprocess.run(["git", "-C", repository, *identity, "commit", "-q", "--allow-empty", "-m", "First"], check=True)
    for name in ("one", "two"):
        host(name, "--concurrency", 1, backend=WHERE)
    absent = triago.create("Later", "--assignee", "backend", "--workspace", f"dir:{tmp_path}/absent")
    parts = triago("plan", "Four parts", "--workspace", f"worktree:{repository}", "--json").json["child_ids"]
    daemons()
    assert len({summary(triago, part) for part in parts}) == 1
    until(lambda: "has the folder" in triago("show", absent).out)
    assert triago.show(absent)["runs"] == []
    (tmp_path / "absent").mkdir()
    assert summary(triago, absent)


def test_a_dry_run_queues_nothing(triago, host, tmp_path):
    host("one", backend=SLEEPS)
    made = triago.create("Work", "--assignee", "backend", "--workspace", f"dir:{tmp_path}")
    assert [one["task_id"] for one in triago("dispatch", "--dry-run", "--json").json["spawned"]] == [made]
    assert (triago.status(made), triago.sql("SELECT id FROM procrastinate_jobs UNION SELECT id FROM task_runs")) == (
        "ready",
        [],
    )


def test_a_start_that_fails_on_the_host_counts_against_the_task(triago, host, daemons, tmp_path):
    host("one", backend=SLEEPS)
    made = triago.create("Work", "--assignee", "backend", "--workspace", f"worktree:{tmp_path}/empty")
    subprocess.run(["git", "init", "-q", tmp_path / "empty"], check=True)
    daemons()
    until(lambda: triago.status(made) == "blocked")
    assert [run["outcome"] for run in triago.show(made)["runs"]] == ["spawn_failed"] * 2
    assert "has no commit" in triago("diagnostics").out


@pytest.mark.parametrize("flags", [[], ["--skip-check"]])
def test_work_accepted_from_another_host_is_committed_where_it_is(triago, host, daemons, repository, flags):
    host("one", backend="echo x > page; triago block 'review-required: see the page'")
    check = "false" if flags else "test -f page"
    made = triago.create("Page", "--assignee", "backend", "--workspace", f"worktree:{repository}", "--check", check)
    daemons()
    until(lambda: triago.status(made) == "blocked")
    assert "will be completed on one" in triago("complete", made, "--summary", "Accepted", *flags).out
    assert (summary(triago, made), files_on(repository, made)["page"]) == ("Accepted", "x")


def test_cancel_and_timeouts_reach_the_remote_process(triago, host, daemons):
    host("one", backend=SLEEPS)
    cancelled = triago.create("Cancelled", "--assignee", "backend")
    late = triago.create("Late", "--assignee", "backend", "--max-runtime", 1, "--max-retries", 1)
    daemons()
    pids = [pid_of(triago, one) for one in (cancelled, late)]
    triago("reassign", cancelled, "nobody-here", "--reclaim")
    assert not is_alive(pids[0])
    until(lambda: triago.status(late) == "blocked")
    assert not is_alive(pids[1])
    assert [triago.show(one)["runs"][0]["outcome"] for one in (cancelled, late)] == ["reclaimed", "timed_out"]


def test_crashes_trip_the_breaker_and_checks_run_on_the_host(triago, host, daemons):
    host("one", backend="exit 3", writer=f"touch page; {COMPLETES}", reviewer="touch page; triago block why")
    crashing = triago.create("Crashes", "--assignee", "backend", "--max-retries", 2)
    checked, blocked = (
        triago.create("Page", "--assignee", who, "--check", "test -f page") for who in ("writer", "reviewer")
    )
    daemons()
    until(lambda: triago.status(crashing) == triago.status(blocked) == "blocked")
    assert ["status 3" in run["error"] for run in triago.show(crashing)["runs"]] == [True, True]
    assert summary(triago, checked)
    assert "in its workspace, on one" in triago("complete", blocked, status=1).err


def test_one_signal_drains_and_a_second_gives_the_runs_back(triago, host):
    worker = host("one", backend=SLEEPS)
    first = triago.create("First", "--assignee", "backend")
    triago("dispatch")
    pid = pid_of(triago, first)
    worker.send_signal(signal.SIGTERM)
    until(lambda: backend_of(Home.locate()).runners()[0].slots == 0)
    triago.create("Second", "--assignee", "backend")
    assert (triago("dispatch", "--json").json["spawned"], is_alive(pid)) == ([], True)
    worker.send_signal(signal.SIGTERM)
    assert worker.wait(60) == 0
    assert (triago.status(first), triago.show(first)["runs"][0]["outcome"], is_alive(pid)) == (
        "ready",
        "reclaimed",
        False,
    )


def test_the_password_reaches_no_log_environment_or_message(triago, host, daemons, database, monkeypatch, tmp_path):
    host("one", backend=f'env > "{tmp_path}/seen"; cat "$TRIAGO_DATABASE_URL_FILE"; {COMPLETES}')
    made = triago.create(
        "Nosy", "--assignee", "backend", "--check", 'cat "$TRIAGO_DATABASE_URL_FILE"; false', "--max-retries", 1
    )
    daemons()
    until(lambda: triago.status(made) == "blocked")
    until(lambda: "[database password]" in triago("log", made).out)
    told = [
        triago(*words, status=None) for words in (["log", made], ["export", "-"], ["doctor", "--offline"], ["init"])
    ]
    for password in ("wrong-one", "wrong@one", "wrong/one", "wrong%one", "wrong one"):
        monkeypatch.setenv("TRIAGO_DATABASE_URL", database.replace(PASSWORD, password))
        told.append(triago("list", status=1))
    text = "".join([*(result.out + result.err for result in told), (tmp_path / "seen").read_text()])
    assert (PASSWORD in text, "wrong" in text, "authentication failed" in text) == (False, False, True)


def test_the_url_may_be_in_the_env_file(triago, team, database, monkeypatch):
    made = triago.create()
    monkeypatch.delenv("TRIAGO_DATABASE_URL")
    assert triago("list", "--json").json == []
    (team / ".env").write_bytes(f'\ufeffexport TRIAGO_DATABASE_URL="{database}"\r\n'.encode())
    assert triago.status(made) == "ready"
    (team / "url").write_text(database)
    (team / ".env").write_text(f"TRIAGO_DATABASE_URL_FILE={team}/url\n")
    assert triago.status(made) == "ready"


@pytest.mark.parametrize(("setting", "calls"), [({}, 3), ({"auto_decompose_per_tick": 50, "daily_auto_calls": 5}, 5)])
def test_the_cap_of_three_and_the_budget_hold_across_hosts(triago, serve, tmp_path, setting, calls):
    server = serve(lambda _: json.dumps(plan(task("a", "default"))))
    for _ in range(12):
        triago.card()
    dispatchers = []
    for name in ("one", "two", "three"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "config.yaml").write_text(f"{server.config}kanban: {json.dumps(setting)}\n")
        dispatchers.append(
            triago.start("dispatch", env=os.environ | {"HERMES_HOME": str(tmp_path / name), "TRIAGO_HOST": name})
        )
    for process in dispatchers:
        process.communicate()
    assert len(server.requests) == calls


def test_two_daemons_and_two_hosts_run_each_task_once(triago, host, daemons):
    for name in ("one", "two"):
        host(name, "--concurrency", 2, backend=WHERE)
    made = [triago.create(f"Task {number}", "--assignee", "backend") for number in range(12)]
    daemons(2)
    assert {summary(triago, one) for one in made} == {"one", "two"}
    assert triago.sql("SELECT COUNT(*) FROM task_runs") == [(12,)]


def test_a_claim_and_its_job_commit_together(triago, board):
    triago("init")
    with board.write() as store, pytest.raises(Conflict), store.transaction():
        store.deliver("runner", 1)
        assert store.outside_changes()
        raise Conflict("no")
    with board.write() as store, store.transaction():
        store.deliver("runner", 2)
    assert triago.sql("SELECT args FROM procrastinate_jobs") == [({"board": "default", "run_id": 2},)]


def test_concurrent_links_make_no_cycle(triago, board):
    ring = [triago.create() for _ in range(4)]
    together = threading.Barrier(len(ring))

    def join(index):
        with board.write() as store:
            together.wait()
            link(store, ring[index - 1], ring[index])

    for _ in range(10):
        with ThreadPoolExecutor(len(ring)) as pool:
            refused = [done.exception() for done in [pool.submit(join, index) for index in range(len(ring))]]
        assert [type(error) for error in refused if error] == [Conflict]
        triago.sql("DELETE FROM task_links")


def test_the_stream_misses_no_event_of_a_slow_transaction(triago, api, database):
    made = triago.create()
    with api.events("since=1") as socket, psycopg.connect(database) as slow, ThreadPoolExecutor() as pool:
        slow.execute(
            "INSERT INTO triago_default.task_events (task_id, kind, created_at) VALUES (%s, 'slow', 1)", [made]
        )
        quick = pool.submit(api.post, f"/tasks/{made}/comments", {"body": "Quick"})
        until(lambda: triago.sql("SELECT 1 FROM pg_locks WHERE NOT granted"))
        slow.commit()
        quick.result()
        assert [event["kind"] for event in received(socket, 2)] == ["slow", "commented"]


@pytest.fixture
def in_file(database, monkeypatch):
    """Starts without the server, and returns a function that names it."""
    monkeypatch.delenv("TRIAGO_DATABASE_URL")
    return lambda: monkeypatch.setenv("TRIAGO_DATABASE_URL", database)


def test_migrate_moves_every_row(triago, team, serve, in_file):
    serve(lambda _: json.dumps(PLAN))
    first = triago("plan", "Größe 計画\nTabs\tand \\N", "--tag", "x", "--json").json["child_ids"][0]
    triago("complete", first, "--summary", "Done", "--metadata", '{"a": 1}')
    triago("decompose", triago.card(), "--preview")
    triago("boards", "create", "web", "--name", "The shop")
    (team / "kanban/logs").mkdir(parents=True)
    (team / f"kanban/logs/{first}.log").write_text("It ran.\n")
    triago.sql(
        "ALTER TABLE tasks ADD COLUMN mood TEXT; UPDATE tasks SET mood = CAST('calm' AS BLOB); CREATE TABLE theirs (x)"
    )
    before = json.loads(triago("export", "-").out)
    before["tables"]["triago_workspaces"] = [
        {"task_id": first, "host": Home.locate().host}
        | dict.fromkeys(["path", "repository", "branch", "state", "red_base", "edited_by", "pushed_to_merge"])
        | dict.fromkeys(
            ["base_branch", "base_commit", "head_commit", "author", "left_out", "base_to_merge", "base_from"]
        )
    ]
    in_file()
    assert "theirs" in triago("migrate", "--all-boards").err
    assert json.loads(triago("export", "-").out) == before
    assert (triago("log", first).out, triago("boards", "list", "--json").json[1]["name"]) == ("It ran.\n", "The shop")
    triago("plan", "New ids follow the old")
    assert "already has tasks" in triago("migrate", status=1).err


def test_a_pause_moves_with_the_boards(triago, in_file):
    triago.create(), triago("stop", "--all", "--reason", "moving")
    in_file()
    triago("migrate")
    assert "(moving)" in triago("dispatch").err


def test_migrate_copies_malformed_values_as_they_are_shown_and_names_their_tasks(triago, in_file):
    made = triago.create()
    triago.sql(
        "UPDATE tasks SET created_at = 'yesterday', title = CAST(X'636166E9' AS TEXT), body = 'a' || char(0) || 'b'"
    )
    in_file()
    assert made in triago("migrate").err
    task = triago.task(made)
    assert (task["created_at"], task["title"], task["body"]) == (0, "caf\ufffd", "a\ufffdb")


def test_attach_is_refused(triago, tmp_path):
    assert "cannot open boards" in triago("attach", "--bin-dir", tmp_path / "bin", status=1).err
    assert not (tmp_path / "bin").exists()


def test_a_server_written_by_a_newer_triago_is_refused(triago):
    triago.create()
    triago.sql("UPDATE triago.boards SET version = 99")
    assert "newer Triago" in triago("list", status=1).err


def test_more_boards_take_no_more_connections(triago):
    slugs = [f"board{number}" for number in range(8)]
    for slug in slugs:
        triago("boards", "create", slug)
    with ExitStack() as stack:
        stores = [stack.enter_context(Board.named(Home.locate(), slug).write()) for slug in slugs]
        before = [store.outside_changes() for store in stores]
        triago("--board", slugs[3], "create", "Here")
        until(lambda: stores[3].outside_changes() != before[3])
        assert [store.outside_changes() != count for store, count in zip(stores, before, strict=True)].count(True) == 1
        assert [store.events.last_id() for store in stores] == [0, 0, 0, 1, 0, 0, 0, 0]
        ours = "SELECT COUNT(*) FROM pg_stat_activity WHERE application_name = 'triago'"
        assert triago.sql(ours) == [(2,)]


def test_a_suspended_workers_runs_are_paused_until_it_is_back(triago, host):
    worker = host("one", "--patience", 5, backend=SLEEPS)
    made = triago.create("Work", "--assignee", "backend")
    until(lambda: triago("dispatch", "--json").json["spawned"])
    leader = psutil.Process(pid_of(triago, made))
    worker.send_signal(signal.SIGSTOP)
    until(lambda: leader.status() == psutil.STATUS_STOPPED)
    worker.send_signal(signal.SIGCONT)
    until(lambda: leader.status() == psutil.STATUS_SLEEPING)
    (guard,) = [child for child in psutil.Process(worker.pid).children() if "guard" in child.cmdline()[3]]
    guard.kill()
    assert worker.wait(60) == 1
    until(lambda: not is_alive(leader.pid))


def test_a_runner_exits_at_a_newer_board_once_the_other_boards_runs_have_finished(triago, host, tmp_path):
    triago("boards", "create", "web")
    worker = host("one", slow=SLEEPS, backend=f"until [ -e {tmp_path}/go ]; do sleep 0.02; done; {COMPLETES}")
    doomed = triago.create("Doomed", "--assignee", "slow")
    spared = triago.create("Spared", "--assignee", "backend", "--board", "web")
    triago("dispatch", "--all-boards")
    pid = pid_of(triago, doomed)
    triago("boards", "switch", "web")
    pid_of(triago, spared)
    triago.sql("UPDATE triago.boards SET version = 99 WHERE slug = 'default'")
    until(lambda: not is_alive(pid) and not any(one.slots for one in backend_of(Home.locate()).runners()))
    (tmp_path / "go").touch()
    assert (worker.wait(60), triago.status(spared)) == (1, "done")
    assert "newer Triago (format 99). Upgrade Triago" in worker.stderr.read()


def test_a_runner_takes_nothing_while_its_own_host_has_hermess_emergency_stop(triago, host, tmp_path):
    host("one", backend=WHERE)
    (tmp_path / "one/ESTOP").touch()
    until(lambda: not any(one.slots for one in backend_of(Home.locate()).runners()))
    made = triago.create("Work", "--assignee", "backend")
    assert triago("dispatch", "--json").json["spawned"] == []
    (tmp_path / "one/ESTOP").unlink()
    until(lambda: triago("dispatch", "--json").json["spawned"])
    assert summary(triago, made) == "one"


def test_spending_that_cannot_be_read_pauses_automation(triago, serve):
    server = serve(lambda _: json.dumps(plan(task("a", "default"))))
    triago("boards", "create", "web")
    triago.sql("UPDATE triago.boards SET version = 99 WHERE slug = 'web'")
    triago.card()
    result = triago("dispatch", status=None)
    assert ("auto-decompose is paused" in result.out + result.err, server.requests) == (True, [])


def test_a_reply_that_arrives_in_an_outage_is_kept(triago, serve, cluster, database, monkeypatch):
    name = database.rpartition("/")[2]

    def let_in(is_open):
        with psycopg.connect(cluster.url(), autocommit=True) as admin:
            admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS {is_open}")
            admin.execute("SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE datname = %s", [name])

    serve(lambda _: let_in(False) or json.dumps(PLAN))
    clock = SimpleNamespace(monotonic=lambda: 0, sleep=lambda _: let_in(True))
    monkeypatch.setattr("orchestrator.store.postgres.connections.time", clock)
    assert len(triago("plan", "Export invoices", "--json").json["child_ids"]) == len(PLAN["tasks"])
    assert triago.sql("SELECT outcome, output_tokens FROM triago_calls") == [("ok", 20)]


def test_a_lease_from_a_copy_of_this_machine_stands(triago, board, monkeypatch):
    card = triago.card()
    monkeypatch.setenv("TRIAGO_HOST", "one")
    with board.write() as store:
        with store.transaction():
            attempts.reserve(store, card, automatic=True)
        triago.sql("UPDATE triago_leases SET fingerprint = 'no process here'")
        assert not valid_lease(store, card)
        monkeypatch.setenv("TRIAGO_HOST", "two")
        assert valid_lease(store, card)


def test_show_follows_workers_as_they_come(triago, host, board):
    first, second = (triago.create(title, "--assignee", "backend") for title in ("First", "Second"))
    triago.sql("UPDATE tasks SET assignee = 'Backend'")
    triago("dispatch")
    assert "no live runner has the profile 'backend'" in triago("show", second).out
    host("one", "--concurrency", 1, backend=SLEEPS)
    assert [one["task_id"] for one in triago("dispatch", "--json").json["spawned"]] == [first]
    with board.read() as store:
        kinds = [wait.kind for wait in waits_of(Situation(board, store), store.tasks.get(second))]
    assert kinds == ["no_room", "no_dispatcher"]


def test_a_task_waits_for_the_host_that_has_its_own_files(triago, host, daemons):
    script = f"test -f draft && {WHERE} || {{ touch draft; triago block Which; }}"
    host("one", "--concurrency", 1, backend=script, writer=SLEEPS)
    made = triago.create("Work", "--assignee", "backend")
    triago("dispatch")
    until(lambda: triago.status(made) == "blocked" and not triago.sql("SELECT 1 FROM triago_workers"))
    other = triago.create("In its way", "--assignee", "writer")
    triago("dispatch")
    host("two", backend=script)
    triago("unblock", made)
    assert triago("dispatch", "--json").json["spawned"] == []
    daemons()
    until(lambda: "a free place on one, which has its files" in triago("show", made).out)
    triago("archive", other)
    assert summary(triago, made) == "one"


def test_a_task_is_opened_on_its_own_host_and_does_not_leave_a_persons_edits_behind(triago, host, monkeypatch):
    host("two", backend=WHERE)
    made = triago.create("Work", "--assignee", "backend")
    monkeypatch.setenv("TRIAGO_HOST", "laptop")
    Path(triago("open", made).out.strip(), "draft").touch()
    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("TRIAGO_HOST", "two")
        assert "is on laptop. Run this there" in triago("open", made, status=1).err
    triago("resume", made)
    assert "your edits are on laptop" in json.dumps(triago("dispatch", "--json").json["notices"])
    triago("retry", made), triago("dispatch")
    assert summary(triago, made) == "two"


def test_a_task_that_moves_to_and_fro_works_in_each_hosts_own_folder(triago, tmp_path):
    made = triago.create()
    for name in ("one", "two", "one", "two"):
        board = Board.locate(Home.locate(os.environ | {"HERMES_HOME": str(tmp_path / name), "TRIAGO_HOST": name}))
        with board.write() as store:
            folder = make_folder(board, store, store.tasks.get(made))
            assert (folder, store.workspaces.of(made).path) == (board.workspaces / made, str(folder))


def test_an_import_tells_the_servers_planner_how_large_the_board_has_grown(triago, tmp_path):
    triago.create()
    triago.sql("ALTER TABLE tasks SET (autovacuum_enabled = off)")
    (tmp_path / "ideas.txt").write_text("".join(f"Idea {number}\n" for number in range(600)))
    triago("import", tmp_path / "ideas.txt")
    assert triago.sql("SELECT reltuples FROM pg_class WHERE oid = 'tasks'::regclass") == [(512,)]


def test_the_triage_column_is_read_from_an_index_in_order(triago):
    triago.create()
    triago.sql(
        """INSERT INTO tasks (id, title, status, created_at)
           SELECT n, 'Idea', 'triage', n FROM generate_series(1, 5000) n"""
    )
    triago.sql("ANALYZE tasks")
    page = "SELECT * FROM tasks WHERE status = 'triage' ORDER BY priority DESC, created_at DESC, rowid DESC LIMIT 20"
    assert "Index Scan Backward using triago_newest" in triago.sql(f"EXPLAIN {page}")[1][0]
