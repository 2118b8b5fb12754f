"""Scratch and dir: workspaces, and what gc does with them."""

import os
from pathlib import Path

import pytest

from tests.support.git import folder_of, planned, sh
from tests.support.workers import COMPLETES, SLEEPS


def test_subtasks_that_share_a_dir_take_turns(triago, crew, model, tmp_path):
    crew.hire(SLEEPS)
    _, first, second, _ = planned(triago, model, "--workspace", f"dir:{tmp_path}")
    assert crew.started() + crew.started() == [first]
    assert "another task is working in" in triago.show(second)["not_running"]
    triago("archive", first)
    assert crew.started() == [second]


def test_a_scratch_worker_cannot_reach_a_repository_around_the_home(triago, crew, repository, tmp_path):
    sh(tmp_path, "git init -q; git commit -q --allow-empty -m Dotfiles")
    crew.hire(f"echo x > file; git add file; git commit -m Oops; {COMPLETES}")
    task_id = crew.task()
    crew.run()
    assert (triago.status(task_id), sh(tmp_path, "git log --format=%s")) == ("done", "Dotfiles")


@pytest.mark.one_quick_case
def test_another_programs_scratch_path_is_never_a_persons_checkout(triago, crew, repository):
    crew.hire(f"touch oops; {COMPLETES}")
    task_id = crew.task("--max-retries", "1")
    triago.sql("UPDATE tasks SET workspace_path = ?", str(repository))
    crew.run()
    assert (triago.status(task_id), (repository / "oops").exists()) == ("blocked", False)


@pytest.mark.sqlite_only
def test_an_odd_id_cannot_lead_out_of_our_folders(triago, crew, home):
    crew.hire("true")
    crew.task()
    triago.sql("UPDATE tasks SET id = '../../escape'")
    assert Path(crew.run()["spawned"][0]["workspace"]).resolve().parent == home / "kanban/workspaces"


def test_gc_deletes_only_folders_of_ours_that_hold_nothing(triago, crew, home, tmp_path):
    crew.hire(f"echo work > report; {COMPLETES}")
    crew.hire(f"mkdir __pycache__; touch __pycache__/a.pyc; {COMPLETES}", "writer")
    crew.hire("echo half > draft; triago block stuck", "frontend")
    (theirs := home / "kanban/workspaces/theirs").mkdir(parents=True)
    delivered, empty, abandoned = crew.task(), crew.task(assignee="writer"), crew.task(assignee="frontend")
    in_dir = crew.task("--workspace", f"dir:{theirs}", assignee="writer")
    crew.run()
    crew.dispatch()
    triago("archive", delivered, abandoned, in_dir)
    done = triago("gc", "--json").json
    assert done["workspaces"] == [str(folder_of(triago, empty))]
    assert done["kept"][str(folder_of(triago, abandoned))].endswith("in no repository: draft")
    assert {path.name for path in theirs.parent.iterdir()} == {"theirs", delivered, abandoned}
    assert (done["events"], done["logs"]) == (0, 0)


@pytest.mark.one_quick_case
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
    assert [event["kind"] for event in triago.show(closed)["events"]] == ["created", "completed"]
    assert len(triago.show(still_open)["events"]) == 4
    assert [path.stem for path in (home / "kanban/logs").iterdir()] == [still_open]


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
