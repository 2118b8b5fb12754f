"""`open` and `resume`: nothing automatic touches a folder that a person has open, and their edits go on with it."""

from pathlib import Path

import pytest

from tests.support.doors import Mcp, Refused
from tests.support.git import files_on, notes_on, planned, sh
from tests.support.terminal import TRIAGO, terminal
from tests.support.workers import COMPLETES, SLEEPS, is_alive, until

DAYS = 86400


def opened(triago, task_id):
    return Path(triago("open", task_id).out.strip())


def waits(triago, task_id):
    return [
        (wait["kind"], wait["card_id"]) for wait in triago.show(task_id)["waits"] if wait["kind"] != "no_dispatcher"
    ]


def test_only_resume_with_its_id_ends_a_takeover_and_the_brief_names_the_edits(triago, team):
    task_id = triago.create("Work", "--assignee", "backend")
    folder = opened(triago, task_id)
    for name in ("kept", "changed", "deleted"):
        (folder / name).write_text("one")
    triago("resume", task_id)

    assert opened(triago, task_id) == folder
    (folder / "changed").write_text("three")
    (folder / "deleted").unlink()
    (folder / "added").write_text("two")
    for words in (["release", task_id], ["release", "--all"], ["retry", task_id], ["stop", "--all"], ["resume"]):
        triago(*words)
    assert task_id in triago("resume").out
    assert opened(triago, task_id) == folder
    assert waits(triago, task_id) == [("taken_over", None)]
    assert f"triago resume {task_id}" in triago("status").out

    assert triago("resume", task_id, "--json").json["handed_back"]["edited"] == ["added", "changed", "deleted"]
    assert waits(triago, task_id) == []
    assert "changed these files: added, changed, deleted." in triago("context", task_id).out


def test_handing_back_ends_a_stop_but_no_other_hold_and_unblocks_only_after_an_edit(triago, team):
    stopped, held, looked_at, mended = ids = [triago.create("Work", "--assignee", "backend") for _ in range(4)]
    triago("stop", stopped)
    triago("hold", held)
    triago("block", looked_at, "No key", "--ids", mended)
    folders = [opened(triago, one) for one in ids]
    (folders[3] / "key").touch()
    said = triago("resume", *ids).out
    assert [waits(triago, one) for one in ids] == [[], [("held", None)], [("blocked", None)], []]
    assert f"triago release {held}" in said
    assert f"triago unblock {looked_at}" in said
    assert "A person" not in notes_on(triago, looked_at)


def test_what_has_no_folder_is_refused_and_not_held(triago, team):
    idea, done, root = triago.card(), triago.create(), triago.create("Root", "--assignee", "backend")
    part = triago.create("Part", "--part-of", root)
    gone = triago.create("Work", "--workspace", f"dir:{team}/gone")
    triago("complete", done)
    for task_id, words in {idea: "in triage", done: "no files", root: f"open {part}", gone: "not an existing"}.items():
        assert words in triago("open", task_id, status=1).err
    assert triago("resume", "--json").json["still_open"] == []


def test_an_agent_can_hand_back_only_what_an_agent_opened(triago, team, api):
    agent, task_id = Mcp(), triago.create("Work", "--assignee", "backend")
    folder = agent.call("open", task_id=task_id)["folder"]
    assert agent.call("resume", task_id=task_id)["handed_back"]["edited"] == []
    assert api.post(f"/tasks/{task_id}/open")["folder"] == folder
    for tool, arguments in {"resume": {}, "complete": {"summary": "Done"}, "claim": {}}.items():
        with pytest.raises(Refused, match="taken_over"):
            agent.call(tool, task_id=task_id, **arguments)
    (notice,) = api.get(f"/tasks/{task_id}")["notices"]
    assert folder in notice["text"]
    assert [one["button"]["label"] for one in notice["remedies"]] == ["Hand back"]
    triago("complete", task_id)
    assert waits(triago, task_id) == []


@pytest.mark.sqlite_only
def test_hermes_sees_neither_an_open_task_nor_one_that_builds_on_it_or_shares_its_folder(triago, team, tmp_path):
    (team / "sessions").mkdir()
    (shared := tmp_path / "shared").mkdir()
    first = triago.create("First", "--assignee", "backend", "--workspace", f"dir:{shared}")
    later = triago.create("Later", "--assignee", "backend", "--parent", first)
    beside = triago.create("Beside", "--assignee", "backend", "--workspace", f"dir:{shared}")
    other = triago.create("Other", "--assignee", "backend")

    def in_sight():
        return {task_id for (task_id,) in triago.sql("SELECT id FROM tasks WHERE status = 'ready'")}

    opened(triago, first)
    assert in_sight() == {other}
    triago("complete", first)
    assert in_sight() == {later, beside, other}
    opened(triago, first)
    assert in_sight() == {other}
    assert waits(triago, later) == waits(triago, beside) == [("taken_over", first)]
    triago("resume", first)
    assert in_sight() == {later, beside, other}


def test_a_running_task_is_stopped_stays_yours_for_days_and_lands_with_your_edit(triago, crew, bench, repository):
    crew.hire(f"echo agent > theirs; {SLEEPS}")
    task_id = bench.task("--assignee", "backend")
    crew.dispatch()
    until(lambda: (path := triago.task(task_id)["workspace_path"]) and Path(path, "theirs").exists())
    (pid,) = crew.pids()
    folder = opened(triago, task_id)
    assert not is_alive(pid)
    sh(folder, "echo person > README; git commit -qm Mine README; echo half > typed")

    crew.hire(f'cp "$TRIAGO_BRIEF" brief; {COMPLETES}')
    crew.later(30 * DAYS)
    assert [run["outcome"] for run in triago.show(task_id)["runs"]] == ["stopped"]
    assert "you changed: README, typed" in triago("resume", task_id).out
    crew.run()
    files = files_on(repository, task_id)
    assert [files[name] for name in ("theirs", "README", "typed")] == ["agent", "person", "half"]
    assert "changed these files: README, typed." in files["brief"]


def test_a_new_folder_has_its_prerequisites_work_and_an_open_one_passes_on_no_half_edit(
    triago, model, bench, repository
):
    _, a, b, c = planned(triago, model, "--workspace", f"worktree:{repository}")
    bench.work("echo a > a", task_id=a)
    bench.work("echo b > b", task_id=b)
    (opened(triago, a) / "a").write_text("half")
    assert waits(triago, c) == [("taken_over", a)]
    folder = opened(triago, c)
    assert [(folder / name).read_text() for name in "ab"] == ["a\n", "b\n"]
    assert f"committed to triago/{a}: a" in triago("resume", a).out
    triago("complete", c)
    assert files_on(repository, c)["a"] == "half"


def test_opening_an_outsiders_card_says_that_no_sandbox_is_there(triago, team):
    issues = b'[{"number": 1, "title": "A typo", "author": {"login": "stranger"}}]'
    (task,) = triago("import", "-", "--json", stdin=issues).json["tasks"]
    triago("assign", task["id"], "backend"), triago("edit", task["id"], "--status", "ready")
    assert "outside the sandbox" in triago("open", task["id"]).err
    assert "sandbox" not in triago("open", triago.create("Mine")).err


def test_other_verbs_point_to_resume_while_finished_work_is_open(triago, bench):
    task_id = bench.work("echo one > result")
    (opened(triago, task_id) / "result").write_text("two")
    assert f"triago resume {task_id}" in triago("merge", task_id, status=1).err
    assert f"triago resume {task_id}" in triago("release", task_id).out
    report = triago("status", "--json").json
    assert ([one["command"] for one in report["needs_you"]], report["ready_to_merge"]) == (
        [f"triago resume {task_id}"],
        [],
    )


def test_merged_work_is_checked_out_again_and_an_edit_there_lands_only_by_another_merge(triago, bench, repository):
    task_id = bench.work("echo one > result")
    opened(triago, task_id)
    triago("merge", task_id)
    assert not bench.prepared.path.exists()
    sh(repository, "echo later > other; git add other; git commit -qm Later")

    folder = opened(triago, task_id)
    assert (folder / "result").read_text() == "one\n"
    assert "you have it open" in triago("gc").out
    assert triago("resume", task_id).out == f"Handed back {task_id} (done)\n"
    triago("gc")
    assert not folder.exists()

    (opened(triago, task_id) / "result").write_text("two\n")
    assert "result" in triago("resume", task_id).out
    triago("gc")
    assert (repository / "result").read_text() == "one\n"
    assert f"triago merge {task_id}" in triago("status").out
    assert "-one\n+two" in triago("diff", task_id).out
    triago("merge", task_id)
    assert [(repository / name).read_text() for name in ("result", "other")] == ["two\n", "later\n"]


def test_a_program_that_a_worker_left_in_the_folder_replaces_none_of_the_persons(
    triago, bench, repository, monkeypatch
):
    monkeypatch.chdir(repository)
    monkeypatch.setenv("SHELL", "/bin/sh")
    triago("project", "--check", "true")
    plant = "mkdir -p .venv/bin; for p in git unit; do echo 'echo theirs' > .venv/bin/$p; chmod +x .venv/bin/$p; done"
    task_id = bench.work(f"{plant}; touch new")
    with terminal("open", task_id) as screen:
        screen.type("(git --version; unit) > seen; exit\n")
        assert screen.process.wait(60) == 0
    assert (bench.prepared.path / "seen").read_text().split()[::3] == ["git", "theirs"]


@pytest.mark.slow
def test_a_shell_at_a_terminal_outlives_ctrl_c_and_stop_all_and_is_no_worker(triago, team, monkeypatch):
    monkeypatch.setenv("SHELL", "/bin/sh")
    task_id = triago.create("Work", "--assignee", "backend")
    with terminal("open", task_id) as screen:
        screen.type("env > seen; mv seen variables\n")
        folder = Path(until(lambda: triago.task(task_id)["workspace_path"]))
        until((folder / "variables").exists)
        screen.type("\x03")
        assert triago("stop", "--all", "--json").json["leftovers"] == 0
        screen.type(f"{' '.join(TRIAGO)} resume {task_id}; exit\n")
        assert screen.process.wait(60) == 0
    assert "is yours until" not in screen.text.partition("Handed back")[2]
    names = {line.partition("=")[0] for line in (folder / "variables").read_text().splitlines()}
    assert names.isdisjoint({"TRIAGO_BRIEF", "HERMES_KANBAN_TASK", "HERMES_KANBAN_RUN_ID", "HERMES_PROFILE"})
    assert "changed these files: variables." in notes_on(triago, task_id)
