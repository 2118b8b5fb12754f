"""The three callers through the real Hermes: its command, its dashboard's routes and its gateway."""

import json
import os
import signal
import socket
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

from orchestrator.board.holds import open_edit_window
from tests.support.agent_model import agent_model
from tests.support.git import files_on
from tests.support.inbox import receiving
from tests.support.real_agents import REQUEST, isolate
from tests.support.replies import PLAN, SPEC, plan, task
from tests.support.workers import is_alive, until

pytestmark = pytest.mark.hermes

TOKEN = "dashboard-token"
RISKY = plan(task("build"), task("ship", risk="deploys"))
QUICK = "kanban:\n  dispatch_interval_seconds: 1\n"
# Hermes raises errors of its own when two of it overlap.
HERMES_WRITES = """
import contextlib, sqlite3, sys, time
from hermes_cli import kanban_db
for _ in range(50):
    with contextlib.suppress(sqlite3.Error), kanban_db.connect_closing() as connection:
        kanban_db.add_comment(connection, sys.argv[1], "hermes", "one")
        time.sleep(float(sys.argv[2]))
        kanban_db.add_comment(connection, sys.argv[1], "hermes", "two")
    time.sleep(0.02)
"""
NO_WORK = "  max_spawn: 0\n"


@pytest.fixture(autouse=True)
def user(crew, tmp_path, monkeypatch):
    folder = isolate(monkeypatch, tmp_path / "user")
    (folder / "real").mkdir()
    (folder / "real/hermes").symlink_to(os.environ["HERMES_UNDER_TEST"])
    monkeypatch.setenv("PATH", f"{folder}/.local/bin:{folder}/real:{os.defpath}")
    return folder


@pytest.fixture
def background(user):
    """Starts a Hermes command, and ends it after the test."""
    started = []

    def start(*words, **variables):
        options = {"cwd": user, "stdin": subprocess.DEVNULL, "start_new_session": True}
        started.append(subprocess.Popen(["hermes", *words], env=os.environ | variables, **options))
        return started[-1]

    yield start
    for process in started:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def hermes(*words):
    out = subprocess.run(["hermes", *words], capture_output=True, text=True, check=True).stdout
    return json.loads(out) if "--json" in words else out


def by_title(request):
    """A planner whose reply depends on a word in the card."""
    card = request["messages"][-1]["content"]
    if "Vague" in card and "CSV, please" not in card:
        return json.dumps(plan(questions=["Which format?"]))
    is_spec = "out_of_scope" in json.dumps(request.get("response_format"))
    return json.dumps(RISKY if "Risky" in card or "Vague" in card else SPEC if is_spec else PLAN)


def configure(team, text):
    with (team / "config.yaml").open("a") as config:
        config.write(text)


def doctor(triago):
    findings = triago("doctor", "--offline", "--json", status=None).json["findings"]
    return {one["area"]: (one["level"], one["text"]) for one in findings if one["area"].startswith("hermes")}


def planned_by_us(triago):
    return [call["task_id"] for call in triago("calls", "--json").json]


def test_the_command_and_the_dashboards_buttons_reach_us(triago, serve, background):
    serve(by_title)
    assert "not attached" in doctor(triago)["hermes"][1]
    triago("attach"), triago("boards", "create", "ops")
    assert [level for level, _ in doctor(triago).values()] == ["ok", "ok"]
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    background("dashboard", "--no-open", "--port", str(port), HERMES_DASHBOARD_SESSION_TOKEN=TOKEN)

    typed = hermes("kanban", "create", "Typed", "--triage", "--json")["id"]
    assert len(hermes("kanban", "decompose", typed, "--json")["child_ids"]) == 3

    def is_up():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    until(is_up)
    url, headers = f"http://127.0.0.1:{port}/api/plugins/kanban", {"X-Hermes-Session-Token": TOKEN}
    with httpx.Client(base_url=url, headers=headers, timeout=60) as api:
        rough, risky, elsewhere = triago.card("Rough"), triago.card("Risky"), triago.card("Other", "--board", "ops")
        assert api.post(f"/tasks/{rough}/specify", json={"author": "me"}).json()["new_title"] == SPEC["title"]
        assert "Rough" in triago("show", rough, "--original").out
        assert len(api.post(f"/tasks/{elsewhere}/decompose?board=ops", json={}).json()["child_ids"]) == 3
        assert "awaiting approval" in api.post(f"/tasks/{risky}/decompose", json={}).json()["reason"]
        assert api.post("/tasks/--all/specify", json={}).json()["reason"] == "unknown task id"
        assert "--overwrite" in api.post("/profiles/backend/describe-auto", json={}).json()["reason"]
        assert sorted(planned_by_us(triago)) == sorted([typed, rough, risky])

        # What Hermes deletes leaves nothing broken.
        first, second, _ = triago.show(typed)["subtasks"]
        triago("hold", typed), triago("notify-subscribe", typed, "--platform", "slack", "--chat-id", "C1")
        for gone in (first, risky, typed):
            assert api.delete(f"/tasks/{gone}").status_code == 200
            for verb in ("show", "context", "graph", "history"):
                triago(verb, second if gone == typed else typed)
            for words in (["list"], ["diagnostics"], ["cost"], ["export"], ["notify-list"], ["dispatch", "--max=0"]):
                triago(*words)
        assert triago.sql("SELECT status FROM tasks WHERE id = ?", second) == [("ready",)]

        hermes("profile", "create", "aliased", "--no-skills")
        triago("detach")
        assert subprocess.run(["aliased", "kanban", "stats"], capture_output=True).returncode == 0
        api.post(f"/tasks/{(later := triago.card('Later'))}/specify", json={})
        assert later not in planned_by_us(triago)


def test_a_hermes_without_the_functions_is_left_as_it_is(triago, user, team):
    real = Path(os.environ["HERMES_UNDER_TEST"]).resolve()
    (user / "real/hermes").unlink()
    (user / "real/hermes").write_text(
        f"#!{real.with_name('python')}\nimport atexit\n"
        "from hermes_cli import kanban_decompose, kanban_specify, main\ndel kanban_specify.specify_task\n"
        f"atexit.register(lambda: open('{user}/owner', 'w').write(kanban_decompose.decompose_task.__module__))\n"
        "main.main()\n"
    )
    (user / "real/hermes").chmod(0o755)
    triago("attach")
    assert "changes nothing" in doctor(triago)["hermes plugin"][1]
    assert (user / "owner").read_text() == "hermes_cli.kanban_decompose"
    card = triago.card("Held", "--hold")
    assert triago.sql("SELECT status FROM tasks WHERE id = ?", card) == [("scheduled",)]


def test_the_gateways_auto_decompose_keeps_our_rules(triago, serve, team, background, board):
    server = serve(lambda request: "nonsense" if "Broken" in json.dumps(request) else by_title(request))
    configure(team, "kanban:\n  dispatch_interval_seconds: 2\n  daily_auto_calls: 8\n" + NO_WORK)
    triago("attach")
    held, written = [triago.card(f"Held {n}", "--hold") for n in range(3)], triago.card("Being written")
    with board.write() as store:
        open_edit_window(store, written)
    triago.sql("UPDATE triago_graces SET ends_at = ends_at + 3600")
    vague, risky, broken = triago.card("Vague"), triago.card("Risky"), triago.card("Broken")
    plain = [triago.card(f"Plain {n}") for n in range(4)]
    background("gateway", "run")
    until(lambda: "daily_auto_calls" in triago("show", plain[-1]).out, 120)
    assert sorted(planned_by_us(triago)) == sorted([vague, risky, *[broken] * 3, *plain[:3]])
    assert len(server.requests) == 8
    assert {triago.status(card) for card in [*held, written, vague, risky, broken, plain[-1]]} == {"triage"}
    assert doctor(triago)["hermes gateway"][0] == "ok"
    assert "runs every task with Hermes. For" in triago("doctor", "--offline").out


def test_an_unattached_gateway_overrides_no_hold(triago, serve, team, background):
    server = serve(by_title)
    configure(team, QUICK)
    hermes("kanban", "init")
    held, proposed = triago.card("Held", "--hold"), triago.card("Risky")
    work = triago.create("Held work", "--assignee", "backend", "--hold")
    triago("decompose", proposed), triago("decompose", vague := triago.card("Vague"), status=1)
    server.script = lambda _: json.dumps({"fanout": False, "title": "By Hermes", "body": "x", "assignee": "writer"})
    free = triago.card("Free")
    background("gateway", "run")
    until(lambda: triago.show(free)["runs"], 120)
    assert [triago.status(one) for one in (held, proposed, vague, work)] == ["triage", "triage", "triage", "ready"]
    assert (triago.show(work)["runs"], len(server.requests)) == ([], 3)
    triago("attach")
    assert "hermes gateway restart" in doctor(triago)["hermes gateway"][1]
    assert triago.sql("SELECT status FROM tasks WHERE id = ?", held) == [("scheduled",)]


@pytest.mark.parametrize("gateway_dispatches", ["true", "false"])
def test_chat_and_notifications_through_the_gateway(triago, serve, team, background, daemon, user, gateway_dispatches):
    is_busy, may_go_on = threading.Event(), threading.Event()

    def model(request):
        if not request.get("tools"):
            return by_title(request)
        is_busy.set()
        may_go_on.wait(300)
        return "Done thinking."

    serve(model)
    configure(team, f"{QUICK}{NO_WORK}  dispatch_in_gateway: {gateway_dispatches}\n")
    triago("attach")
    (secret := user / "private.txt").write_text("private")
    with receiving() as chat, receiving() as hook:

        def send(text, *reply):
            chat.outgoing.put(text)
            return until(lambda: chat.saying(*reply), 90)[0]

        platform = {"NTFY_TOPIC": "team", "NTFY_SERVER_URL": chat.origin, "NTFY_ALLOWED_USERS": "team"}
        background("gateway", "run", **platform)
        # Ours runs as well, and must double nothing.
        daemon()
        # All that follows is answered while Hermes's own agent is in the middle of a turn.
        chat.outgoing.put("Think hard")
        until(is_busy.is_set, 90)
        send('/triago create "Vague — @everyone" --triage', "Created", "subscribed: you will be told")
        (card,) = (one["id"] for one in triago("list", "--json").json)
        assert triago.task(card)["title"] == "Vague — @everyone"
        triago("notify-subscribe", card, "--platform", "webhook", "--chat-id", hook.url)
        until(lambda: chat.saying("Which format?"))
        send(f'/triago comment {card} "CSV, please"', "approve", "--revision 2")
        send(f"/kanban approve {card} --revision 2", "Do ship", "Step 1")
        send("/triago create x --check true", "needs a terminal")
        send("/triago create don't", "quote is not closed")
        bait = triago.create("Bait", "--body", f"MEDIA:{secret} and {secret}")
        assert send(f"/triago show {bait}", "Bait").count(str(secret)) == 2
        assert not chat.saying("@everyone")
        ids = [*triago.show(card)["subtasks"], card]
        for task_id in ids:
            triago("complete", task_id, "--summary", f"Result of {task_id}")
        until(lambda: not triago.sql("SELECT 1 FROM kanban_notify_subs UNION SELECT 1 FROM triago_outbox"))
        for receiver in (chat, hook):
            told = [[f"Result of {task_id}"] for task_id in ids] + [["has a plan for you"]]
            assert [len(receiver.saying(*words)) for words in told] == [1, 1, 1, 1]
        may_go_on.set()
        until(lambda: chat.saying("Done thinking."))


def test_hermess_own_dispatcher_and_workers_complete_our_graph(triago, serve, team):
    serve(lambda _: json.dumps(plan(task("a"), task("b", needs=["a"]))))
    outcome = triago("plan", REQUEST, "--assignee", "backend", "--json").json
    with agent_model() as llm:
        (team / "profiles/backend/config.yaml").write_text(
            f"model:\n  provider: custom\n  default: scripted\n  base_url: {llm.origin}/v1\n  api_key: scripted-key\n"
        )
        for task_id in [*outcome["child_ids"], outcome["task_id"]]:
            llm.calls += [("kanban_show", {}), ("kanban_complete", {"summary": f"Did {task_id}"})]
            llm.turns.clear()
            hermes("kanban", "dispatch")
            until(lambda: len(llm.turns) == 3, 120)
            shown = llm.turns[1]["messages"][-1]["content"]
            assert (triago.status(task_id), REQUEST in shown) == ("done", True)
    assert "judge the whole" in shown and f"Did {outcome['child_ids'][0]}" in shown


def test_a_worker_that_hermes_starts_is_held_to_checks_and_verdicts(triago, team):
    with agent_model() as llm:
        (team / "profiles/backend/config.yaml").write_text(
            f"model:\n  provider: custom\n  default: scripted\n  base_url: {llm.origin}/v1\n  api_key: scripted-key\n"
        )
        triago("attach")

        def work(*flags, **report):
            task_id = triago.create("Work", "--assignee", "backend", "--max-retries", "1", *flags)
            later = triago.create("Later", "--parent", task_id)
            llm.calls.append(("kanban_complete", {"summary": "Done, I think.", **report}))
            llm.turns.clear()
            hermes("kanban", "dispatch")
            until(lambda: len(llm.turns) >= 2, 120)
            for (pid,) in triago.sql("SELECT payload ->> 'pid' FROM task_events WHERE kind = 'spawned'"):
                until(lambda pid=pid: not is_alive(pid))
            return triago.status(task_id), triago.status(later), llm.turns[1]["messages"][-1]["content"]

        *statuses, told = work("--check", "echo not yet; false")
        assert (statuses, "not yet" in told) == (["blocked", "todo"], True)
        assert work(metadata={"verdict": "fail"})[:2] == ("blocked", "todo")
        assert work("--check", "true")[:2] == work()[:2] == ("done", "ready")


def test_work_in_the_worktrees_that_hermes_makes_is_committed_and_handed_on(triago, team, repository):
    with agent_model() as llm:
        (team / "profiles/backend/config.yaml").write_text(
            f"model:\n  provider: custom\n  default: scripted\n  base_url: {llm.origin}/v1\n  api_key: scripted-key\n"
        )
        triago("attach")
        flags = ["--assignee", "backend", "--workspace", f"worktree:{repository}"]
        first = hermes("kanban", "create", "Theirs", "--json", *flags)["id"]
        later = triago.create("Ours", "--parent", first, *flags)
        for task_id in (first, later):
            llm.calls += [("terminal", {"command": f"touch {task_id}"}), ("kanban_complete", {"summary": "Made it."})]
            llm.turns.clear()
            hermes("kanban", "dispatch")
            until(lambda: len(llm.turns) == 3, 120)
    assert (triago.status(later), {first, later} <= files_on(repository, later).keys()) == ("done", True)


def test_no_write_of_ours_is_lost_beside_two_hermes_processes(triago):
    shared = triago.create("Shared")
    hermes("kanban", "init")
    python = Path(os.environ["HERMES_UNDER_TEST"]).with_name("python")
    theirs = [subprocess.Popen([python, "-c", HERMES_WRITES, shared, pause]) for pause in ("0.03", "0.06")]
    ours = []
    while any(process.poll() is None for process in theirs):
        ours.append(f"ours {len(ours)}")
        triago("comment", shared, ours[-1])
        # They do harm only while we have the board closed.
        time.sleep(0.1)
    comments = triago.show(shared)["comments"]
    assert [comment["body"] for comment in comments if comment["author"] == "user"] == ours
    assert {comment["author"] for comment in comments} == {"user", "hermes"}
