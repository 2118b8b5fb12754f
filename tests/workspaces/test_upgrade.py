"""Boards of format 6, made by the release that wrote that format, go on working with their worktrees in use."""

import json
import shlex
import sys

import pytest

from tests.support.git import KEEP_BOTH, files_on, folder_of, sh, state_of
from tests.support.release import Released
from tests.support.replies import plan, task
from tests.support.workers import COMPLETES, is_alive, until


@pytest.fixture
def old(release, repository, team):
    return Released(release, repository)


@pytest.mark.parametrize("route", ["in place", "export"])
def test_a_plan_in_mid_flight_ends_with_all_its_work(triago, crew, old, serve, repository, tmp_path, route):
    serve(lambda _: json.dumps(plan(task("a"), task("b"), task("c"))))
    outcome = json.loads(old("plan", "Build", "--workspace", "worktree:.", "--json"))
    root, (finished, interrupted, waiting) = outcome["task_id"], outcome["child_ids"]
    old.work(finished, "git switch -qc mine; echo a > README; echo x > uncommitted; echo x > .env")
    old.work(interrupted, "echo b > README; echo x > draft", then="reclaim")
    exported = old("export", "-")
    assert json.loads(exported)["version"] == 6
    sh(repository, "git switch -qc experiment; echo x > unrelated; git add .; git commit -qm Unrelated")
    before = state_of(repository)
    if route == "export":
        triago("boards", "create", "restored", "--switch")
        triago("import", "-", stdin=exported.encode())
        triago("release", root, interrupted, waiting)
    else:
        now = json.loads(triago("export", "-").out)["tables"]
        for table, rows in json.loads(exported)["tables"].items():
            assert [{name: new[name] for name in row} for row, new in zip(rows, now[table], strict=True)] == rows
    assert triago.show(interrupted)["worktree"]["uncommitted"] == ["README", "draft"]
    for profile in ("backend", "default"):
        crew.hire(f"{KEEP_BOTH}; {COMPLETES}", profile)
    until(lambda: crew.run() and triago.status(root) in ("done", "blocked"))
    files = files_on(repository, root)
    assert files.keys() - files_on(repository, "", "main").keys() == {"uncommitted", "draft"}
    assert (triago.status(root), files["README"], state_of(repository)) == ("done", "a\nb", before)


def test_the_releases_other_workspaces_go_on_where_they_were(triago, crew, old, repository):
    in_scratch, unstarted = old.create("--workspace", "worktree"), old.create("--workspace", "worktree:../tree")
    merged = old.create("--workspace", "worktree", "--branch", "feature")
    old.work(in_scratch, "echo x > draft", then="reclaim")
    old.work(merged, "echo x > feature; git add .; git commit -qm Feature")
    sh(repository, "git merge -q --squash feature; git commit -qm Squashed")
    assert triago("gc", "--json").json["workspaces"] == [str(folder_of(triago, merged))]
    crew.hire(f"ls > seen; {COMPLETES}")
    crew.run()
    assert "draft" in (folder_of(triago, in_scratch) / "seen").read_text()
    assert (folder_of(triago, unstarted), "seen" in files_on(repository, unstarted)) == (
        repository.parent / "tree",
        True,
    )


@pytest.mark.sqlite_only
@pytest.mark.one_quick_case
def test_a_card_that_the_release_sent_into_the_checkout_goes_back_to_its_worktree(triago, crew, old, repository):
    first = old.create("--workspace", "worktree:.")
    later = old.create("--workspace", "worktree:.", "--parent", first)
    old.work(first, "git init -q app; echo x > app/main")
    crew.hire("exit 1")
    for _ in range(2):
        old("dispatch")
    until(lambda: not any(map(is_alive, crew.pids())))
    assert folder_of(triago, later) == repository
    before = state_of(repository)
    crew.hire(f"echo x > new; {COMPLETES}")
    until(lambda: crew.run() and triago.status(later) == "blocked")
    assert "nested repository in app/" in triago("diagnostics").out
    sh(folder_of(triago, first), "rm -rf app/.git")
    triago("unblock", later), crew.run()
    assert ({"app/main", "new"} <= files_on(repository, later).keys(), state_of(repository)) == (True, before)


@pytest.mark.sqlite_only
def test_a_worker_that_the_release_started_reports_to_this_one(triago, crew, old, repository, tmp_path):
    report = f"env -u PYTHONPATH {shlex.quote(sys.executable)} -P -m orchestrator complete"
    crew.hire(f"echo x > new; until [ -e {tmp_path}/go ]; do sleep 0.02; done; {report}")
    task_id = old.create("--workspace", "worktree:.")
    old("dispatch")
    (tmp_path / "go").touch()
    crew.run()
    assert (triago.status(task_id), files_on(repository, task_id)["new"]) == ("done", "x")
