"""Nothing that is wrong with a reason, the config or one board keeps a stop from stopping the rest."""

import json
from contextlib import closing

import apsw
import pytest

from orchestrator.board.automation import current_pause
from orchestrator.home import Home
from tests.support.doors import Refused, through
from tests.support.workers import SLEEPS, is_alive, until

AWKWARD = 'Wrong repository.\nIt\'s "live"\t\x1b[2J \0 \udcff \ud83d'
STORED = 'Wrong repository.\nIt\'s "live"\t\x1b[2J \\x00 \\udcff \\ud83d'
OVER_A_MEGABYTE = "word " * 220_000 + "end"


@pytest.fixture
def busy(crew):
    """A running task, and its worker's pid."""
    crew.hire(SLEEPS)
    task = crew.task()
    assert crew.started() == [task]
    return task, crew.pids()[0]


@through()
@pytest.mark.parametrize(("reason", "stored"), [(AWKWARD, STORED), (OVER_A_MEGABYTE,) * 2], ids=["awkward", "long"])
def test_no_reason_is_refused_or_lost(triago, crew, busy, door, reason, stored):
    task, pid = busy
    door.stop_all(reason=reason)
    assert not is_alive(pid)
    assert stored in current_pause(Home.locate()).reason
    assert stored in triago.events(task, "stopped")[0]["reason"]
    assert len(triago("context", task).out) < 10_000
    notice = triago("list").err
    assert notice.count("\n") == 1 and len(notice) < 400
    door.resume()
    assert crew.started() == [task]
    (pid,) = crew.pids()
    door.stop(task, reason=reason)
    assert not is_alive(pid)
    assert stored in triago.events(task, "held")[0]["reason"]


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        ("stop --all --reason it's the wrong repository", "it's the wrong repository"),
        ("stop —all —reason two\nlines", "two\nlines"),
        ("stop --reason it's wrong --all", "it's wrong"),
        ("stop --reason 'in quotes' --all", "in quotes"),
        ("pause --reason=“in quotes” --json", "in quotes"),
        ("pause --reason --force was wrong", "--force was wrong"),
        ("pause --reason -", "-"),
        ("pause --reason", ""),
    ],
)
def test_a_chats_reason_needs_no_quotes(triago, message, reason):
    triago("slash", f"/kanban {message}")
    assert current_pause(Home.locate()).reason == reason


@pytest.mark.parametrize("verb", [["pause"], ["stop", "--all"]])
def test_a_shells_reason_needs_no_quotes(triago, verb):
    triago(*verb, "t_00000000", status=2)
    assert current_pause(Home.locate()) is None
    triago(*verb, "--reason", "wrong", "repository")
    assert current_pause(Home.locate()).reason == "wrong repository"


@through()
@pytest.mark.parametrize("content", [b"{[: \xff", b"kanban: {max_spawn: many}"])
def test_broken_settings_do_not_keep_work_running(triago, busy, door, home, content):
    task, pid = busy
    names = ("config.yaml", ".env", "active_profile", "profiles/backend/profile.yaml", "profiles/backend/config.yaml")
    state = ("pause.json", "paused-profiles.json", "automation.json")
    for path in [*(home / name for name in names), *(home / "triago" / name for name in state)]:
        path.write_bytes(content)
    door.stop_all(reason="broken")
    assert not is_alive(pid)
    assert current_pause(Home.locate()).reason == "broken"
    assert triago.sql("SELECT outcome FROM task_runs WHERE task_id = ?", task) == [("stopped",)]


@pytest.mark.sqlite_only
@pytest.mark.parametrize(("name", "content"), [("triago/projects.json", "["), ("kanban/current", "gone")])
def test_stopping_everything_needs_no_current_board(triago, busy, api, home, name, content):
    (home / name).write_text(content)
    assert api.post("/chat", {"text": "/kanban stop --all"})["ok"]
    assert not is_alive(busy[1])
    triago("stop", "--all")
    assert api.post("/stop")["ok"]


@pytest.mark.sqlite_only
@through()
@pytest.mark.parametrize("fault", ["INSERT INTO triago_migrations VALUES (999)", "DROP TABLE triago_workers"])
def test_the_workers_of_a_board_that_cannot_be_read_end_too(triago, crew, busy, door, fault):
    triago("boards", "create", "other")
    crew.task("--board", "other")
    crew.started("--all-boards")
    pids = crew.pids()
    triago.sql(fault)
    with pytest.raises(Refused, match="board default"):
        door.stop_all()
    assert len(pids) == 2 and not any(map(is_alive, pids))
    assert crew.started("--board", "other") == []


@pytest.mark.sqlite_only
def test_a_locked_board_does_not_keep_the_others_waiting(triago, crew, home):
    triago("boards", "create", "other")
    crew.hire(SLEEPS)
    crew.task(), crew.task("--board", "other"), crew.started("--all-boards")
    locked, free = crew.pids()
    with closing(apsw.Connection(str(home / "kanban.db"))) as another_program:
        another_program.execute("BEGIN IMMEDIATE")
        stop = triago.start("stop", "--all", "--json")
        until(lambda: not is_alive(free))
        assert is_alive(locked)
    assert len(json.loads(stop.communicate()[0])["stopped"]) == 2


@pytest.mark.sqlite_only
@pytest.mark.one_quick_case
def test_runs_end_even_if_the_pause_cannot_be_stored(triago, busy, home):
    (home / "triago/pause.json").mkdir()
    result = triago("stop", "--all", status=1)
    assert "could not be stored" in result.err and "is paused" not in result.out
    assert not is_alive(busy[1])
