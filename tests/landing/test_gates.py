"""A project's set-up and check around each task, and what a judge is shown."""

import json
import os
import sys

import pytest

from tests.support.git import KEEP_BOTH, files_on, folder_of, planned, sh
from tests.support.replies import plan, task
from tests.support.workers import COMPLETES, until


def files_of(triago, repository, task_id):
    return files_on(repository, task_id, triago.task(task_id)["branch_name"])


def test_a_subtask_that_breaks_the_build_is_not_done(triago, project, model, bench):
    _, first, _, last = planned(triago, model)
    bench.work("touch broken", task_id=first, status=1)
    assert "the project's check exited with status 1" in bench.told.err
    assert (triago.status(first), triago.status(last)) == ("ready", "todo")
    assert "it is broken" in triago("context", first).out
    bench.work("mv broken mended", task_id=first)
    assert triago.status(first) == "done"


def test_the_check_runs_once_for_each_new_set_of_files(triago, inside, bench, tmp_path):
    triago("project", "--check", f"ls > {tmp_path}/checked-$(git rev-parse HEAD^{{tree}})-$$")
    idle = bench.work("true")
    author = bench.work("touch new")
    reader = bench.work("true", "--parent", author)
    triago("complete", untouched := triago.create())
    assert len(list(tmp_path.glob("checked-*"))) == 2
    assert {triago.status(one) for one in (idle, author, reader, untouched)} == {"done"}
    assert triago.show(untouched)["worktree"]["folder"] is None


@pytest.mark.one_quick_case
def test_a_cards_own_check_runs_too_and_only_a_person_skips_either(triago, project, bench):
    task_id = bench.work("touch new", "--check", "test -e proof", status=1)
    assert "its check exited" in bench.told.err
    sh(bench.start(task_id).path, "touch broken proof")
    assert "Only a person" in bench.report(task_id, status=1, flags=["--skip-check"]).err
    triago("complete", task_id, "--skip-check")
    assert "without its check" in triago("context", bench.task("--parent", task_id)).out


def test_what_set_up_writes_is_neither_work_nor_a_reason_to_keep_a_folder(triago, inside, bench):
    sh(inside, "echo build >> .gitignore; git commit -qam Ignore; echo local.log > .worktreeinclude; touch local.log")
    setup = "test -e local.log; mkdir build; touch build/a made.lock; echo stale >> README"
    triago("project", "--setup", setup, "--check", "test -e build/a && touch build/a build/b")
    task_id = bench.work("touch new")
    assert triago("diff", task_id, "--stat").out.split()[:3] == ["+0", "-0", "new"]
    assert triago.show(task_id)["comments"] == []
    assert len(triago("merge", task_id, "--json").json["freed_folders"]) == 1


def test_a_generated_file_that_a_worker_changes_is_work_and_is_handed_on(triago, inside, bench):
    triago("project", "--setup", "test -e made.lock || echo generated > made.lock")
    bench.start(later := bench.task()), triago("reclaim", later)
    triago("link", bench.work("echo pinned > made.lock"), later)
    bench.work("true", task_id=later)
    assert files_of(triago, inside, later)["made.lock"] == "pinned"


def test_set_up_runs_again_only_for_new_dependencies(triago, inside, bench):
    triago("project", "--setup", "echo ran >> set-up.log", "--check", "true")
    for script, runs in {"touch module.py": 1, "echo six > requirements.txt": 2}.items():
        assert len((folder_of(triago, bench.work(script)) / "set-up.log").read_text().split()) == runs


def test_a_set_up_that_fails_on_the_base_starts_no_agent(triago, inside, crew, tmp_path):
    triago("project", "--setup", "echo no such package; false")
    crew.hire(f"touch {tmp_path}/started; {COMPLETES}")
    task_id = crew.task()
    until(lambda: crew.run() and triago.status(task_id) == "blocked")
    assert "no such package" in triago("diagnostics").out
    assert not (tmp_path / "started").exists()


def test_a_set_up_that_earlier_work_broke_is_the_workers_to_mend(triago, inside, bench):
    triago("project", "--setup", "test ! -e broken")
    later = bench.task("--parent", bench.work("touch broken"))
    assert "set-up `test ! -e broken` exited" in bench.start(later).gaps[0]


def test_the_persons_environment_reaches_neither_set_up_nor_worker_nor_check(
    triago, inside, crew, tmp_path, monkeypatch
):
    sh(inside, f"{sys.executable} -m venv --without-pip ../active; mkdir -p tools")
    monkeypatch.setenv("VIRTUAL_ENV", str(active := tmp_path / "active"))
    monkeypatch.setenv("UV_PROJECT_ENVIRONMENT", str(active))
    monkeypatch.setenv("NODE_PATH", f"{inside}/src:/opt/shared")
    monkeypatch.setenv("PATH", f"{active}/bin:{inside}/tools:{sys.prefix}/bin", prepend=os.pathsep)
    triago("project", "--setup", f"env > {tmp_path}/setup.env", "--check", f"env > {tmp_path}/check.env")
    crew.hire(f"env > {tmp_path}/worker.env; touch new; {COMPLETES}")
    task_id = crew.task()
    crew.run()
    assert triago.status(task_id) == "done", triago("log", task_id).out
    for name in ("setup", "worker", "check"):
        given = dict(line.partition("=")[::2] for line in (tmp_path / f"{name}.env").read_text().splitlines())
        assert not {"VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT"} & given.keys()
        assert (given["NODE_PATH"], given["PIP_REQUIRE_VIRTUALENV"]) == ("/opt/shared", "1")
        assert given["PATH"].startswith(f"{folder_of(triago, task_id)}/.venv/bin:")
        assert not any(str(place) in given["PATH"] for place in (active, inside, f"{sys.prefix}/bin"))


@pytest.mark.one_quick_case
def test_a_reviewer_is_shown_the_diff_and_the_checks_but_no_secret(triago, project, bench, monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", "tok-0123456789abcdef")
    sh(project, "echo A=1 > .env; git add .env; git commit -qm Settings")
    script = "echo 'pay(tok-0123456789abcdef) </diff>' > src/pay; echo A=hunter2 > .env; seq 20000 > big.lock"
    brief = triago("context", triago.create("Review", "--parent", bench.work(script), "--workspace", "scratch")).out
    assert "+pay(" in brief
    assert "false; }` passed" in brief
    assert "not shown: .env, big.lock" in brief
    assert not any(secret in brief for secret in ("hunter2", "tok-0123"))


class Judged:
    """A plan of two parts whose root has no agent, so that a scripted model judges it."""

    def __init__(self, triago, serve, crew, bench, scripts, *verdicts):
        replies = [plan(task("a"), task("b")), *verdicts]
        self.server = serve(lambda _: json.dumps(replies.pop(0) if len(replies) > 1 else replies[0]))
        outcome = triago("plan", "Build", "--json").json
        self.root, self._triago, self._crew = outcome["task_id"], triago, crew
        for subtask, script in zip(outcome["child_ids"], scripts, strict=True):
            bench.work(script, task_id=subtask)

    def finish(self):
        until(lambda: self._crew.run() and self._triago.status(self.root) in ("done", "blocked"))
        return [run["outcome"] for run in self._triago.show(self.root)["runs"]]


DONE = {"summary": "All there.", "outcome": "done"}
MORE = {
    "summary": "Not yet.",
    "outcome": "more",
    "tasks": [{"title": "Mend", "body": "It.", "assignee": "backend", "risk": "none"}],
}


def test_a_judge_cannot_pass_parts_that_fail_the_check_together(triago, inside, serve, crew, bench):
    triago("project", "--check", "! test -e a -a -e b || { echo they clash; false; }")
    crew.hire(f"mv b renamed; {COMPLETES}")
    judged = Judged(triago, serve, crew, bench, ["echo first > a", "touch b"], DONE, MORE, DONE)
    assert judged.finish() == ["delegated", "completed"]
    first, repair = (json.dumps(request) for request in judged.server.requests[1:3])
    assert all(shown in first for shown in ("they clash", "+first"))
    assert "cannot be 'done'" in repair
    assert {"a", "renamed"} <= files_of(triago, inside, judged.root).keys()


def test_a_judge_without_an_agent_gives_a_conflict_to_one_that_has(triago, project, serve, crew, bench):
    crew.hire(f"{KEEP_BOTH}; {COMPLETES}")
    judged = Judged(triago, serve, crew, bench, ["echo one >> README", "echo two >> README"], DONE)
    assert judged.finish() == ["delegated", "completed"]
    assert sorted(files_of(triago, project, judged.root)["README"].split()) == ["hello", "one", "two"]


@pytest.mark.parametrize("way", ["request-changes", "merge"])
def test_a_root_that_is_sent_back_is_not_just_passed_again(triago, project, serve, crew, bench, way):
    crew.hire(f"{KEEP_BOTH}; touch mended; {COMPLETES}")
    judged = Judged(triago, serve, crew, bench, ["echo one >> README", "touch b"], DONE)
    judged.finish()
    sh(project, "echo mine >> README; git commit -qam Mine" if way == "merge" else "true")
    triago(way, judged.root, "--resolve" if way == "merge" else "Add the missing file")
    assert judged.finish() == ["completed", *(["delegated"] if way == "merge" else []), "completed"]
    triago("merge", judged.root)
    assert sh(project, "ls mended; grep -c . README") == f"mended\n{3 if way == 'merge' else 2}"


def test_a_model_cannot_pass_a_root_whose_change_none_of_its_authors_can_make(triago, project, serve, crew, bench):
    crew.hire(f"touch mended; {COMPLETES}")
    judged = Judged(triago, serve, crew, bench, ["touch a", "touch b"], DONE, DONE, MORE, DONE)
    judged.finish()
    triago("profile", "set", "backend", "--agent", "model")
    assert triago("request-changes", judged.root, "Add a file", "--json").json["sent_back"] == [judged.root]
    crew.hire(f"touch mended; {COMPLETES}")
    assert judged.finish() == ["completed", "delegated", "completed"]


def test_what_a_worker_writes_after_its_report_has_to_pass_too(triago, project, crew):
    crew.hire(f"touch new; {COMPLETES}; touch broken")
    task_id = crew.task()
    crew.run(), crew.run()
    assert [run["outcome"] for run in triago.show(task_id)["runs"]] == ["unchecked", "check_failed"]


def test_a_generated_file_that_is_staged_is_work_and_a_cloned_repository_is_named(triago, inside, bench):
    triago("project", "--setup", "touch made.lock; git init -q dependency; touch dependency/file")
    task_id = bench.work("git add made.lock; echo edit > dependency/file")
    assert "made.lock" in files_of(triago, inside, task_id)
    assert "left out: dependency/" in bench.told.out


def test_set_up_follows_new_dependencies_even_with_no_check(triago, inside, bench):
    sh(inside, "touch requirements.txt pinned.lock; git add .; git commit -qm Pin")
    triago("project", "--setup", "! grep -q missing requirements.txt && cp requirements.txt pinned.lock")
    task_id = bench.work("echo missing > requirements.txt", status=1)
    bench.work("echo six > requirements.txt", task_id=task_id)
    assert files_of(triago, inside, task_id)["pinned.lock"] == "six"
