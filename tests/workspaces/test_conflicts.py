"""Triago begins a merge, a worker resolves it in the files, and Triago concludes it."""

import json
import re

import pytest

from tests.support.git import KEEP_BOTH, files_on, folder_of, notes_on, planned, sh
from tests.support.replies import plan, task
from tests.support.workers import COMPLETES, until

VERDICT = json.dumps({"summary": "All there.", "outcome": "done"})


def after(bench, *scripts):
    """A task that waits for one finished task for each script."""
    return bench.task(*(word for script in scripts for word in ("--parent", bench.work(script))))


def test_a_worker_with_no_git_resolves_the_conflict_in_the_files(triago, crew, model, repository):
    crew.hire(f'echo "$HERMES_KANBAN_TASK" > README; {COMPLETES}')
    crew.hire(f"cat; {KEEP_BOTH}; {COMPLETES}", "default")
    root, *sides = planned(triago, model, "--workspace", f"worktree:{repository}", tasks=plan(task("a"), task("b")))
    crew.run(), crew.run()
    assert (triago.status(root), files_on(repository, root)["README"].split()) == ("done", sides)
    assert sh(repository, f"git branch --no-merged triago/{root}") == ""
    assert "there are conflicts in: README" in triago("log", root).out
    assert "Conflicts were left in: README" in notes_on(triago, root)


@pytest.mark.parametrize(
    "script",
    [
        "true",
        "echo x > other",
        "echo more >> README",
        "sed -i.log '/^[<>]/d' README",
        "sed -i.log 's/^/    /' README; git add -A",
        "git merge --abort",
        "git reset -q --hard",
        "git add -A",
        "git add -A; git commit -qm Merged",
    ],
)
def test_a_conflict_that_is_not_resolved_is_never_done(triago, bench, script):
    task_id = after(bench, "echo a > README", "echo b > README")
    bench.work(script, task_id=task_id, status=1)
    assert "README" in bench.told.err
    bench.report(task_id, status=1)
    assert (triago.status(task_id), "README" in triago("diagnostics").out) == ("blocked", True)


@pytest.mark.parametrize(
    ("sides", "resolution", "result"),
    [
        (["printf 'a\\0' > README", "printf 'b\\0' > README"], "printf 'c\\0' > README", "c"),
        (["rm README", "echo b > README"], "echo b > README", "b"),
        (["echo a > README", "rm README"], "rm README", None),
        (["echo a > README", "rm README"], "git checkout -q --ours README", "a"),
    ],
)
def test_a_conflict_with_no_markers_needs_a_decision(bench, repository, sides, resolution, result):
    task_id = bench.work(
        "true" if "git" in resolution else "git commit -qam Blindly", task_id=after(bench, *sides), status=1
    )
    sh(bench.prepared.path, resolution)
    bench.report(task_id)
    assert files_on(repository, task_id).get("README") == result


@pytest.mark.parametrize("blindly", ["git add -A", "git add -A; git commit -qm Merged"])
@pytest.mark.parametrize(("take_theirs", "result"), [(False, "a"), (True, "b")])
def test_the_remedy_for_a_conflict_with_no_markers_works_after_git_add(bench, repository, blindly, take_theirs, result):
    task_id = bench.work(blindly, task_id=after(bench, *(f"printf '{side}\\0' > README" for side in "ab")), status=1)
    keep, fetch = (command.replace("FILE", "README") for command in re.findall("`(.*?)`", bench.told.err))
    sh(bench.prepared.path, f"{fetch}; {keep}" if take_theirs else keep)
    bench.report(task_id)
    assert files_on(repository, task_id)["README"] == result


def test_several_conflicts_come_one_at_a_time_after_the_clean_merges_and_cost_no_attempt(triago, bench, repository):
    task_id = after(bench, *(f"echo {side} > README" for side in "abcd"), "echo x > clean")
    folder = bench.start(task_id).path
    assert (folder / "clean").exists()
    for status in (1, 1, 0):
        sh(folder, KEEP_BOTH)
        bench.report(task_id, status)
    assert (triago.status(task_id), files_on(repository, task_id)["README"].split()) == ("done", [*"abcd"])


def test_a_worker_that_leaves_at_each_new_conflict_is_started_again_without_a_failure(triago, crew, bench):
    task_id = after(bench, *(f"echo {side} > README" for side in "abc"))
    triago.sql("UPDATE tasks SET max_retries = 1, assignee = 'backend' WHERE id = ?", task_id)
    crew.hire(f"{KEEP_BOTH}; {COMPLETES}")
    crew.run(), crew.run()
    assert [run["outcome"] for run in triago.show(task_id)["runs"]] == ["uncollected", "completed"]


def test_a_conflict_that_a_subtask_resolved_does_not_return_at_the_root(triago, bench, model, repository):
    root, first, second, last = planned(triago, model, "--workspace", f"worktree:{repository}")
    for task_id, script in {first: "echo a > README", second: "echo b > README", last: KEEP_BOTH}.items():
        bench.work(script, task_id=task_id)
    assert "Conflicts were left in: README" in triago("context", root).out
    assert bench.start(root).conflict is None


def test_a_judge_with_no_agent_is_not_asked_and_a_person_gets_the_files(triago, crew, bench, serve, repository):
    server = serve(lambda request: VERDICT if "You judge" in str(request) else json.dumps(plan(task("a"), task("b"))))
    outcome = triago("plan", "Build", "--workspace", f"worktree:{repository}", "--json").json
    for task_id in outcome["child_ids"]:
        bench.work(f"echo {task_id} > README", task_id=task_id)
    root = outcome["task_id"]
    crew.run()
    assert (triago.status(root), len(server.requests)) == ("blocked", 1)
    assert all(text in triago("diagnostics").out for text in ("conflicts in README", str(folder_of(triago, root))))
    sh(folder_of(triago, root), KEEP_BOTH)
    triago("unblock", root)
    until(lambda: crew.run() and triago.status(root) == "done")
    assert files_on(repository, root)["README"].split() == outcome["child_ids"]
    assert "Conflicts were left in: README" in str(server.requests[-1])


def test_an_agent_that_gives_up_on_a_conflict_shows_in_diagnostics_with_the_files(triago, bench):
    task_id = after(bench, "echo a > README", "echo b > README")
    bench.start(task_id), triago("block", task_id, "I cannot tell which is right")
    assert all(text in triago("diagnostics").out for text in ("merge_conflict", "left in: README"))


def test_unlinking_a_prerequisite_takes_its_merge_back(triago, bench, repository):
    task_id = after(bench, "echo a > README", "echo b > README; echo b > more")
    unwanted = bench.start(task_id).conflict.source.task_id
    triago("reclaim", task_id), triago("unlink", unwanted, task_id)
    files = files_on(repository, bench.work("true", task_id=task_id))
    assert (files["README"], "more" in files) == ("a", False)


def test_a_half_resolved_conflict_survives_a_restart(triago, bench):
    task_id = after(bench, "echo a | tee README src/app", "echo b | tee README src/app")
    sh(bench.start(task_id).path, "echo both > README")
    triago("reclaim", task_id)
    again = bench.start(task_id)
    assert (again.conflict.files, (again.path / "README").read_text()) == (["src/app"], "both\n")


def test_a_task_that_a_judge_adds_builds_on_the_judges_resolution(triago, crew, bench, model, repository):
    root, *sides = planned(triago, model, "--workspace", f"worktree:{repository}", tasks=plan(task("a"), task("b")))
    for task_id in sides:
        bench.work(f"echo {task_id} > README", task_id=task_id)
    crew.hire(f"{KEEP_BOTH}; [ -e gap ] || triago create Gap --assignee backend; {COMPLETES}", "default")
    crew.hire(f"cp README gap; {COMPLETES}")
    until(lambda: crew.run() and triago.status(root) in ("done", "blocked"))
    assert files_on(repository, root)["gap"].split() == sides


@pytest.mark.parametrize(
    "setting",
    [
        "git config merge.default union",
        "echo '* merge=union' > ../attributes; git config --global core.attributesFile $PWD/../attributes",
        "git config pull.twohead ours",
        "git config branch.feature.mergeOptions '-X theirs'",
        "git config merge.conflictStyle diff3",
        """git config rerere.enabled true; git config rerere.autoUpdate true; git switch -qc x; echo a > README
           git commit -qam a; git switch -qc y main; echo b > README; git commit -qam b
           git merge x || echo learnt > README; git commit -qam both; git switch -q main""",
    ],
)
def test_a_persons_settings_settle_no_conflict(bench, repository, setting):
    sh(repository, setting)
    parents = [word for side in "ab" for word in ("--parent", bench.work(f"echo {side} > README"))]
    bench.work(KEEP_BOTH, "--branch", "feature", *parents)
    assert (bench.prepared.conflict.files, files_on(repository, "", "feature")["README"]) == (["README"], "a\nb")


def test_lines_that_only_look_like_markers_are_no_conflict(bench, repository):
    sample = "printf '<<<<<<< a\\n=======\\n>>>>>>> b\\n'"
    sh(repository, f"{sample} > old; git add .; git commit -qm Sample")
    task_id = after(bench, "printf 'Title A\\n=======\\n' > README", "printf 'Title B\\n-------\\n' > README")
    resolve = "printf 'Title C\\n=======\\n' > README"
    allow = "echo 'guide conflict-marker-size=32' > .gitattributes"
    bench.work(f"{resolve}; mv old moved; echo more >> moved; {sample} > guide; {allow}", task_id=task_id)
    assert {"moved", "guide"} <= files_on(repository, task_id).keys()


@pytest.mark.one_quick_case
def test_a_prerequisite_that_was_squashed_into_the_base_and_changed_since_is_no_conflict(bench, repository):
    first = bench.work("echo a > README")
    sh(repository, f"git merge -q --squash triago/{first}; git commit -qm A; echo b > README; git commit -qam B")
    assert files_on(repository, bench.work("true", "--parent", first))["README"] == "b"


@pytest.mark.one_quick_case
def test_a_merge_that_was_killed_half_way_is_not_taken_for_the_workers_work(triago, bench, repository, tmp_path):
    task_id = after(bench, "echo a > a", "echo b | tee README b z")
    smudge = f"[ -e {tmp_path}/killed ] || {{ touch {tmp_path}/killed; kill -9 $PPID $(ps -o ppid= $PPID); }}; cat"
    sh(repository, f"echo 'z filter=fatal' > .git/info/attributes; git config filter.fatal.smudge '{smudge}'")
    assert triago.start("complete", task_id).wait() == -9
    assert (folder_of(triago, task_id) / "b").exists()
    files = files_on(repository, bench.work("true", task_id=task_id))
    assert [files[name] for name in ("a", "README", "b", "z")] == [*"abbb"]
    assert "A merge was interrupted" in notes_on(triago, task_id)
    assert sh(repository, f"git log --no-merges --grep={task_id} triago/{task_id}") == ""
