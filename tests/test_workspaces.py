import os
import subprocess
from pathlib import Path

import pytest

from tests.support.replies import plan, task
from tests.support.workers import COMPLETES, SLEEPS, until

DIAMOND = plan(task("a"), task("b"), task("c", needs=["a", "b"]))


def git(folder, *words):
    command = ["git", "-C", folder, "-c", "user.name=Test", "-c", "user.email=test@localhost", *words]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


@pytest.fixture
def repository(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    folder = tmp_path / "repository"
    folder.mkdir()
    (folder / "prompts.py").write_text("raise SystemExit('imported from the workspace')")
    git(folder, "init", "-b", "main")
    git(folder, "add", ".")
    git(folder, "commit", "-m", "Start")
    return folder


def planned(triago, model, *flags):
    model.says(DIAMOND)
    outcome = triago("plan", "Build", "--json", *flags).json
    return outcome["task_id"], *outcome["child_ids"]


def folder_of(triago, task_id):
    return Path(triago.task(task_id)["workspace_path"])


def test_subtasks_that_share_a_dir_take_turns(triago, crew, model, tmp_path):
    crew.hire(SLEEPS)
    _, first, second, _ = planned(triago, model, "--workspace", f"dir:{tmp_path}")
    assert crew.started() + crew.started() == [first]
    assert "another task is working in" in triago.show(second)["not_running"]
    triago("archive", first)
    assert crew.started() == [second]


@pytest.mark.parametrize("flags", [["worktree", "--branch", "feature"], ["worktree:."], ["worktree:../tree"]])
def test_parallel_subtasks_get_worktrees_and_later_ones_their_work(triago, crew, model, repository, monkeypatch, flags):
    for name in ("backend", "default"):
        crew.hire(f'echo x > "$HERMES_KANBAN_TASK"; {COMPLETES}', name)
    monkeypatch.chdir(repository)
    root, *subtasks = planned(triago, model, "--workspace", *flags)
    monkeypatch.chdir("/")
    assert [len(crew.run()["spawned"]) for _ in range(3)] == [2, 1, 1]
    files = [{path.name for path in folder_of(triago, task_id).glob("t_*")} for task_id in [*subtasks, root]]
    assert files == [{subtasks[0]}, {subtasks[1]}, set(subtasks), {root, *subtasks}]
    assert (git(repository, "status", "--porcelain"), git(repository, "log", "--format=%s")) == ("", "Start")


def test_a_conflict_is_left_to_the_worker_and_named_in_its_brief(triago, crew, model, repository):
    crew.hire(f'cat; git status --porcelain; echo "$HERMES_KANBAN_TASK" > same; {COMPLETES}')
    _, _, second, last = planned(triago, model, "--workspace", f"worktree:{repository}")
    crew.run()
    crew.run()
    log = triago("log", last).out
    assert f"The branch `triago/{second}` holds a prerequisite's work, and did not merge cleanly" in log
    assert "AA same" not in log


@pytest.mark.sqlite_only
def test_a_worktree_with_no_branch_falls_back_to_scratch_on_every_run(triago, crew, home, repository, monkeypatch):
    monkeypatch.chdir(repository)
    crew.hire("exit 1")
    task_id = crew.task("--workspace", "worktree")
    folders = [crew.run()["spawned"][0]["workspace"] for _ in range(2)]
    assert folders == [str(home / "kanban/workspaces" / task_id)] * 2
    assert len(git(repository, "worktree", "list").splitlines()) == 1


@pytest.mark.sqlite_only
def test_an_odd_id_cannot_lead_out_of_our_folders(triago, crew, home):
    crew.hire("true")
    crew.task()
    triago.sql("UPDATE tasks SET id = '../../escape'")
    assert Path(crew.run()["spawned"][0]["workspace"]).resolve().parent == home / "kanban/workspaces"


def test_gc_deletes_only_spent_folders_of_ours(triago, crew, home, tmp_path):
    crew.hire(f"echo work > report; {COMPLETES}")
    crew.hire(COMPLETES, "writer")
    crew.hire("echo half > draft; triago block stuck", "frontend")
    (theirs := home / "kanban/workspaces/theirs").mkdir(parents=True)
    delivered, empty, abandoned = crew.task(), crew.task(assignee="writer"), crew.task(assignee="frontend")
    in_dir = crew.task("--workspace", f"dir:{theirs}", assignee="writer")
    crew.run()
    crew.dispatch()
    triago("archive", delivered, abandoned, in_dir)
    done = triago("gc", "--json").json
    assert set(done["workspaces"]) == {str(folder_of(triago, task_id)) for task_id in (empty, abandoned)}
    assert {path.name for path in theirs.parent.iterdir()} == {"theirs", delivered}
    assert (done["events"], done["logs"]) == (0, 0)


def test_gc_keeps_a_worktree_until_its_work_is_merged(triago, crew, repository):
    crew.hire(f"echo x > new; {COMPLETES}")
    task_id = crew.task("--workspace", f"worktree:{repository}", "--branch", "feature")
    crew.run()
    crew.dispatch()
    folder = folder_of(triago, task_id)
    assert "not committed" in triago("gc").out
    git(folder, "add", ".")
    git(folder, "commit", "-m", "Work")
    assert "not merged" in triago("gc").out
    git(repository, "merge", "feature")
    assert (triago("gc", "--json").json["workspaces"], folder.exists()) == ([str(folder)], False)


def test_gc_forgets_old_events_and_logs_of_closed_tasks_only(triago, crew, home):
    crew.hire(COMPLETES)
    crew.hire("triago block stuck", "writer")
    closed, still_open = crew.task(), crew.task(assignee="writer")
    crew.run()
    crew.dispatch()
    triago.sql("UPDATE task_events SET created_at = 1")
    for log in (home / "kanban/logs").iterdir():
        os.utime(log, (1, 1))
    triago("gc")
    assert [len(triago.show(task_id)["events"]) for task_id in (closed, still_open)] == [1, 4]
    assert [path.stem for path in (home / "kanban/logs").iterdir()] == [still_open]


def test_a_dependant_gets_late_work_on_any_branch(triago, crew, repository):
    crew.hire(f"git checkout -q -b mine; {COMPLETES}; until [ -e go ]; do sleep 0.02; done; echo x > late")
    crew.hire("ls", "writer")
    first = crew.task("--workspace", f"worktree:{repository}")
    second = crew.task("--workspace", f"worktree:{repository}", "--parent", first, assignee="writer")
    crew.dispatch()
    until(lambda: triago.status(first) == "done")
    assert crew.started() == []
    (folder_of(triago, first) / "go").touch()
    until(lambda: crew.run()["spawned"])
    assert "late" in triago("log", second).out


@pytest.mark.sqlite_only
def test_an_unresolved_conflict_is_not_committed_for_a_worker(triago, crew, model, repository):
    merge = "git -c user.name=a -c user.email=a@b merge $(grep -o 'triago/t_[0-9a-f]*' | sed -n 2p)"
    crew.hire(f'if [ -e same ]; then {merge}; else echo "$HERMES_KANBAN_TASK" > same; fi; {COMPLETES}')
    crew.hire(COMPLETES, "default")
    root, *_ = planned(triago, model, "--workspace", f"worktree:{repository}")
    assert [crew.run() for _ in range(3)][-1]["spawn_failed"] == [root]
    assert "conflicts unresolved" in triago.events(root, "spawn_failed")[0]["error"]


def test_gc_keeps_what_was_offered_for_review(triago, crew):
    crew.hire("echo x > report; triago block 'review-required: see report'")
    task_id = crew.task()
    crew.run(), crew.dispatch()
    triago("archive", task_id)
    assert triago("gc", "--json").json["workspaces"] == []


def test_a_dependant_is_told_where_a_prerequisite_left_files(triago, crew):
    crew.hire(f"touch report; {COMPLETES}")
    crew.hire(COMPLETES, "writer")
    full, empty = crew.task(), crew.task(assignee="writer")
    later = triago.create("Later", "--parent", full, "--parent", empty)
    crew.run()
    context = triago("context", later).out
    assert (str(folder_of(triago, full)) in context, str(folder_of(triago, empty)) in context) == (True, False)
