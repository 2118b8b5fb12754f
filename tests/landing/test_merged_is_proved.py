"""Work is merged only if that is proved, and what lands is what `diff` showed and the check passed."""

import os
import re
import signal

import pytest

from tests.support.git import KEEP_BOTH, files_on, folder_of, notes_on, planned, sh, state_of
from tests.support.replies import plan, task
from tests.support.workers import COMPLETES, is_alive, until

COMMIT = "git add -A; git commit -qm Mine"
PRUNE = "git reflog expire --expire=now --all; git gc -q --prune=now"


def on_main(repository):
    return files_on(repository, "", "main")


def commands(triago, part):
    return [line["command"] for line in triago("status", "--json").json[part]]


def shown(triago, task_id):
    (branch,) = triago("diff", task_id, "--json").json["branches"]
    return [change["path"] for change in branch["files"]]


def branch_of(triago, task_id):
    return triago.task(task_id)["branch_name"]


@pytest.fixture
def remote(project):
    """Another clone of the project's remote."""
    sh(project, "git clone -q --bare . ../remote.git; git remote add origin ../remote.git; git fetch -q")
    sh(project, "git branch -qu origin/main; git clone -q ../remote.git ../other")
    return project.parent / "other"


def test_the_same_line_in_another_place_is_other_work(triago, project, bench):
    first, second = (bench.work(f"sed -i 's/^line {number}$/@guard\\n&/' src/app") for number in (3, 15))
    triago("merge", first), triago("gc")
    assert (commands(triago, "ready_to_merge"), folder_of(triago, second).exists()) == (
        [f"triago merge {second}"],
        True,
    )
    triago("merge", second)
    assert on_main(project)["src/app"].count("@guard") == 2


@pytest.mark.parametrize("when", ["before", "between", "after"])
@pytest.mark.parametrize("how", ["triago", "by hand", "by hand, and edited since"])
def test_a_card_on_squashed_work_keeps_its_renames_and_reversals(triago, project, bench, how, when):
    first = bench.work("echo debug > README; seq 50 > old; echo x > draft; echo one > kept")
    branch, second = branch_of(triago, first), bench.task("--parent", first)

    def squash():
        triago("merge", first, "--squash") if how == "triago" else sh(project, f"git merge --squash {branch}; {COMMIT}")
        sh(project, f"echo two > kept; {COMMIT}" if "edited" in how else ":")

    when == "before" and squash()
    bench.work("echo hello > README; mv old new; rm draft", task_id=second)
    last = bench.task("--parent", second)
    when == "between" and squash()
    bench.work("touch last", task_id=last)
    when == "after" and squash()
    assert shown(triago, last) == ["README", "draft", "last", "new"]
    triago("merge", last)
    files = on_main(project)
    assert (files["README"], {"old", "new", "draft"} & files.keys()) == ("hello", {"new"})
    assert (files["kept"], commands(triago, "ready_to_merge")) == ("two" if "edited" in how else "one", [])


def test_a_card_that_only_reverses_squashed_work_is_not_taken_for_merged(triago, project, bench):
    first = bench.work("echo debug > README")
    second = bench.work("echo hello > README", "--parent", first)
    triago("merge", first, "--squash")
    assert commands(triago, "ready_to_merge") == [f"triago merge {second}"]
    triago("merge", second)
    assert on_main(project)["README"] == "hello"


def test_a_squash_by_hand_stays_merged_when_the_next_card_reverses_it(triago, project, bench):
    first = bench.work("echo debug > README")
    sh(project, f"git merge --squash {branch_of(triago, first)}; {COMMIT}")
    triago("merge", second := bench.work("echo hello > README; touch two", "--parent", first))
    triago("merge", bench.work("touch three", "--parent", second))
    assert (on_main(project)["README"], commands(triago, "ready_to_merge")) == ("hello", [])


@pytest.mark.parametrize("has_landed", [False, True])
@pytest.mark.one_quick_case
def test_work_and_its_whole_reversal_make_no_empty_commit(triago, project, bench, has_landed):
    first = bench.work("echo debug > README")
    second = bench.work("echo hello > README", "--parent", first)
    sh(project, f"echo debug > README; {COMMIT}; echo hello > README; {COMMIT}" if has_landed else ":")
    assert commands(triago, "ready_to_merge") == ([] if has_landed else [f"triago merge {second}"])
    assert "change nothing, taken together" in triago("diff", second).err
    before = state_of(project)
    assert len(triago("merge", second, "--json").json["freed_branches"]) == 2
    assert state_of(project) == before


@pytest.mark.parametrize("how", ["triago", "by hand"])
def test_a_task_that_goes_on_after_its_own_squash_lands_only_the_rest(triago, project, bench, how):
    task_id = bench.work("echo debug > README; touch one")
    by_hand = f"git merge --squash {branch_of(triago, task_id)}; {COMMIT}"
    triago("merge", task_id, "--squash") if how == "triago" else sh(project, by_hand)
    triago("edit", task_id, "--status", "ready"), bench.work("echo hello > README", task_id=task_id)
    assert shown(triago, task_id) == ["README"]
    triago("merge", task_id)
    assert (on_main(project)["README"], "one" in on_main(project)) == ("hello", True)


@pytest.mark.parametrize("undo", ["git reset -q --hard HEAD~", "git revert --no-edit HEAD"])
def test_a_squash_by_hand_that_is_taken_back_is_unmerged(triago, project, bench, undo):
    task_id = bench.work("echo x > new; echo y > README")
    sh(project, f"git merge -q --squash {branch_of(triago, task_id)}; {COMMIT}; {undo}")
    assert (triago("gc", "--json").json["workspaces"], commands(triago, "ready_to_merge")) == (
        [],
        [f"triago merge {task_id}"],
    )
    assert ("taken back since" in triago("diff", task_id).err) == ("revert" in undo)


def test_a_part_of_the_work_is_not_the_work(triago, project, bench):
    task_id = bench.work("echo x > one; echo y > two")
    sh(project, f"echo x > one; {COMMIT}")
    assert triago.show(task_id)["worktree"]["merged_into"] is None
    assert "main has the changes to one already" in triago("diff", task_id).err


@pytest.mark.parametrize("flags", [[], ["--squash"]])
def test_work_whose_merge_is_undone_is_listed_again_and_lands_again(triago, project, bench, flags):
    task_id = bench.work("echo x > new")
    triago("merge", task_id, *flags), sh(project, f"git reset -q --hard HEAD~; {PRUNE}")
    assert commands(triago, "ready_to_merge") == [f"triago merge {task_id}"]
    triago("merge", task_id)
    assert on_main(project)["new"] == "x"


def test_work_that_was_built_on_an_undone_merge_names_it(triago, project, bench):
    triago("merge", first := bench.work("echo one > new"), "--squash")
    second = bench.work("echo two > new", "--parent", first)
    sh(project, "git reset -q --hard HEAD~")
    advice = f"To merge that first: triago merge {first}"
    assert advice in triago("diff", second).err and advice in triago("status", "--full").out
    triago("merge", first), triago("merge", second)
    assert on_main(project)["new"] == "two"


def test_a_diverged_upstream_that_has_a_part_of_the_work_is_named(triago, project, remote, bench):
    second = bench.work("touch two", "--parent", bench.work("echo x > one"))
    sh(remote, f"echo x > one; {COMMIT}; git push -q"), sh(project, f"git fetch -q; touch mine; {COMMIT}")
    assert "origin/main has some of this work already" in triago("diff", second).err


@pytest.mark.one_quick_case
def test_the_record_of_a_merge_outlives_its_event_and_later_edits(triago, repository, bench):
    task_id = bench.work("echo x > new")
    triago("merge", task_id, "--squash"), sh(repository, f"git rm -q new; {COMMIT}")
    triago.sql("DELETE FROM task_events WHERE kind = 'merged'")
    assert triago.show(task_id)["worktree"]["merged_into"] == "main"


@pytest.mark.parametrize("how", ["started on it", "merged it", "built on a card that has it", "resolved"])
def test_a_commit_that_was_dropped_from_the_base_does_not_come_back(triago, project, bench, how):
    task_id = bench.task("--assignee", "backend")
    if how == "merged it":
        bench.start(task_id), triago("reclaim", task_id)
    sh(project, f"echo private > dropped; {COMMIT}")
    dropped = sh(project, "git rev-parse HEAD")
    bench.work("git merge -q main; echo x > new", task_id=task_id)
    sh(project, f"git reset -q --hard HEAD~; {PRUNE}")
    if "built" in how:
        task_id = bench.work("test ! -e dropped", "--parent", task_id)
    if how == "resolved":
        sh(project, f"echo y > new; {COMMIT}"), triago("merge", task_id, "--resolve")
        bench.work("test ! -e dropped; echo z > new", task_id=task_id)
    assert shown(triago, task_id) == ["new"]
    assert "lands as one commit" in triago("merge", task_id).out
    assert ({"dropped", "new"} & on_main(project).keys(), dropped in sh(project, "git rev-list main")) == (
        {"new"},
        False,
    )


# On several hosts, a missing base may be on another, and has to be fetched.
@pytest.mark.sqlite_only
def test_a_plan_whose_base_was_rewritten_and_pruned_starts_from_the_new_one(triago, project, model, bench):
    sh(project, f"touch dropped; {COMMIT}")
    root, *parts = planned(triago, model)
    sh(project, f"git reset -q --hard HEAD~; {PRUNE}")
    for part in [*parts, root]:
        bench.work(f"touch {part}", task_id=part)
    assert shown(triago, root) == sorted([root, *parts])


@pytest.mark.parametrize("is_wanted_again", [False, True])
def test_a_cancelled_subtask_does_not_land(triago, project, model, bench, is_wanted_again):
    root, kept, tracking = planned(triago, model, tasks=plan(task("kept"), task("tracking")))
    bench.work("touch kept", task_id=kept), bench.work("echo spy | tee README tracker", task_id=tracking)
    bench.work("touch judged", task_id=root), triago("request-changes", tracking, "No")
    model.says(plan(task("note")))
    triago("replan", root, "Drop the tracking"), triago("approve", root, status=None)
    (note,) = [one["id"] for one in triago("list", "--status", "ready", "--json").json]
    bench.work("test ! -e tracker; touch note", task_id=note)
    if is_wanted_again:
        triago("edit", tracking, "--status", "ready"), triago("link", tracking, root)
        bench.work("echo more >> tracker", task_id=tracking)
    bench.work("true", task_id=root), triago("merge", root)
    files = on_main(project)
    assert {"kept", "judged", "note"} <= files.keys()
    assert (files["README"], files.get("tracker")) == (("spy", "spy\nmore") if is_wanted_again else ("hello", None))
    assert ("spy" in sh(project, "git log -p main")) == is_wanted_again


@pytest.mark.one_quick_case
def test_finished_work_that_holds_a_cancelled_tasks_must_run_again(triago, project, bench):
    first = bench.work("touch unwanted")
    second = bench.work("touch wanted", "--parent", first)
    triago("request-changes", first, "No"), triago("archive", first)
    assert f"triago edit {second} --status ready" in commands(triago, "needs_you")
    for command in re.findall(r": triago ([^.\n]+)", triago("merge", second, status=1).err):
        triago(*command.split())
    bench.work("true", task_id=second), triago("merge", second)
    assert {"unwanted", "wanted"} & on_main(project).keys() == {"wanted"}
    triago("edit", first, "--status", "ready"), bench.work("true", task_id=first)
    assert commands(triago, "ready_to_merge") == [f"triago merge {first}"]


def test_merged_work_stays_when_its_task_is_reopened_and_cancelled(triago, project, bench):
    first = bench.work("touch one")
    second = bench.work("touch two", "--parent", first)
    triago("merge", first, "--squash"), triago("edit", first, "--status", "ready"), triago("archive", first)
    triago("unlink", first, second), triago("edit", second, "--status", "ready")
    bench.work("test -e one", task_id=second), triago("merge", second)
    assert {"one", "two"} <= on_main(project).keys()


@pytest.mark.parametrize("fault", ["conflict", "check"])
@pytest.mark.one_quick_case
def test_status_does_not_recommend_a_merge_that_has_failed(triago, inside, bench, api, fault):
    triago("project", "--check", "! test -e new -a -e clash")
    task_id = bench.work("echo x > new")
    sh(inside, f"echo y > {'new' if fault == 'conflict' else 'clash'}; {COMMIT}")
    triago("merge", task_id, status=1)
    assert (commands(triago, "ready_to_merge"), commands(triago, "needs_you")) == (
        [],
        [f"triago merge {task_id} --resolve"],
    )
    assert "--resolve" in triago("diff", task_id).err
    assert api.get("/ready-to-merge")["ready"][0]["fault"] and api.get(f"/tasks/{task_id}/review")["fault"]
    sh(inside, "git reset -q --hard HEAD~")
    assert commands(triago, "ready_to_merge") == [f"triago merge {task_id}"]


@pytest.mark.parametrize("flags", [[], ["--squash"]])
def test_what_the_check_edits_at_a_merge_is_checked_and_lands(triago, inside, bench, flags):
    sh(inside, f"mkdir items; touch items/a; echo 1 > count; {COMMIT}")
    triago("project", "--check", "test $(cat count) -lt 4 && ls items | wc -l > count && touch report")
    first, second, third = (bench.work(f"touch items/{name}") for name in "bcd")
    triago("merge", first, *flags)
    assert "The checks changed count" in triago("merge", second, *flags).out
    assert (on_main(inside)["count"], "report" in on_main(inside)) == ("3", False)
    triago("merge", third, *flags, status=1)
    assert on_main(inside)["count"] == "3"


@pytest.mark.parametrize("then", ["nothing", "an edit"])
@pytest.mark.parametrize("ending", ["exit 1", "kill -9 $MERGE $PPID"], ids=["fails", "crashes"])
def test_a_move_that_stops_half_way_is_taken_back(triago, inside, bench, tmp_path, ending, then):
    sh(inside, f"echo 'm filter=fatal' > .gitattributes; echo old | tee a gone m z; {COMMIT}")
    task_id = bench.work("mkdir b; echo new | tee a b/new m z; rm gone")
    once = f'test "$PWD" != {inside} -o -e {tmp_path}/tried || {{ touch {tmp_path}/tried; : > m; {ending}; }}'
    smudge = f"MERGE=$(ps -o ppid= $PPID); {once}; cat"
    sh(inside, f"git config filter.fatal.smudge '{smudge}'; git config filter.fatal.clean cat")
    sh(inside, "git config filter.fatal.required true; echo unsaved > README")
    columns = "task_id, tip, state, pushed"
    triago.sql(
        f"INSERT INTO triago_landings ({columns}) SELECT task_id, head_commit, 'open', 'PR' FROM triago_workspaces"
    )
    merging = triago.start("merge", task_id)
    merging.communicate()
    if ending == "exit 1":
        assert (merging.returncode, sh(inside, "git status --porcelain")) == (1, "M README")
    else:
        assert "index.lock" in triago("merge", task_id, status=1).err
        (inside / ".git/index.lock").unlink()
    if then == "an edit":
        (inside / "a").write_text("mine")
        assert "your uncommitted changes to a in" in triago("merge", task_id, status=1).err
        assert sh(inside, "git status --porcelain").split() == ["M", "README", "M", "a"]
    else:
        triago("merge", task_id)
        assert sh(inside, "git status --porcelain; cat a b/new m z").split() == ["M", "README", *["new"] * 4]
    assert triago.sql("SELECT pushed FROM triago_landings") == [("PR",)]


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_the_check_ends_with_the_merge(triago, inside, bench, tmp_path, how):
    triago("project")
    task_id = bench.work("touch new")
    triago("edit", task_id, "--check", f"sleep 300 & echo $! > {tmp_path}/new; mv {tmp_path}/new {tmp_path}/pid; wait")
    before, merging = (
        state_of(inside),
        triago.start("merge", task_id, preexec_fn=lambda: signal.signal(1, signal.SIG_DFL)),
    )
    until((tmp_path / "pid").exists)
    os.kill(merging.pid, how), merging.communicate()
    until(lambda: not is_alive((tmp_path / "pid").read_text()))
    assert state_of(inside) == before
    triago("merge", task_id, "--skip-check")
    assert sh(inside, "git for-each-ref --format='%(refname:lstrip=2)' refs/triago").startswith("merged/")


def test_a_merge_runs_git_in_step_with_the_plan(triago, project, model, bench, tmp_path, monkeypatch):
    calls = []
    for size in (2, 4, 6):
        steps = (task(f"s{at}", needs=[f"s{at - 1}"] if at else []) for at in range(size))
        root, *parts = planned(triago, model, tasks=plan(*steps))
        for part in [*parts, root]:
            bench.work(f"touch {part}", task_id=part)
        with monkeypatch.context() as tracing:
            tracing.setenv("GIT_TRACE", str(trace := tmp_path / f"trace-{size}"))
            triago("diff", root), triago("status"), triago("merge", root)
        calls.append(trace.read_text().count("built-in: git"))
    # One more command tells whether the older plans are still in the base, however many they are.
    assert calls[2] - calls[1] <= calls[1] - calls[0] + 1


def test_cards_on_top_add_no_git_to_a_merge_and_their_squash_counts(triago, project, bench, tmp_path, monkeypatch):
    stack = [bench.work("touch 0")]
    for script in ("touch 1", "touch 2", "echo 3 > notes", "echo 4 > notes", "touch 5", "touch 6"):
        stack.append(bench.work(script, "--parent", stack[-1]))
    sh(project, f"touch unrelated; {COMMIT}")
    calls = []
    for task_id in stack[:3]:
        with monkeypatch.context() as tracing:
            tracing.setenv("GIT_TRACE", str(trace := tmp_path / f"trace-{task_id}"))
            triago("merge", task_id)
        calls.append(trace.read_text().count("built-in: git"))
    assert calls[1] <= calls[2]
    sh(project, f"git merge -q --squash {branch_of(triago, stack[4])}; {COMMIT}")
    merged = [triago.show(one)["worktree"]["merged_into"] for one in stack[3:]]
    assert merged == ["main", "main", None, None]


@pytest.mark.parametrize("fetched", ["before the work", "after the work"])
def test_work_goes_on_top_of_an_upstream_that_is_ahead(triago, project, remote, bench, fetched):
    sh(remote, f"touch one; {COMMIT}; touch two; {COMMIT}; git push -q")
    sh(project, "git fetch -q" if "before" in fetched else ":")
    task_id = bench.work("ls > seen")
    sh(project, "git fetch -q")
    assert shown(triago, task_id) == ["seen"]
    assert "2 commits of origin/main come into main" in triago("diff", task_id).err
    assert triago("merge", task_id, "--json").json["upstream_commits"] == 2
    assert ("two" in on_main(project)["seen"]) == ("before" in fetched)
    sh(project, "git push -q; ls one two seen")


@pytest.mark.parametrize("diverges", ["before the work", "after the work"])
def test_a_base_that_has_diverged_is_used_as_it_is_and_that_is_said(triago, project, remote, bench, diverges):
    sh(remote, f"touch theirs; {COMMIT}; git push -q"), sh(project, "git fetch -q")
    sh(project, f"touch mine; {COMMIT}" if (is_early := "before" in diverges) else ":")
    task_id = bench.work("touch new")
    sh(project, ":" if is_early else f"touch mine; {COMMIT}")
    assert ("have diverged" in notes_on(triago, task_id)) == is_early
    assert shown(triago, task_id) == (["new"] if is_early else ["new", "theirs"])
    said = triago("merge", task_id).out
    assert ("have diverged" in said, "1 commit of origin/main" in said) == (True, not is_early)
    sh(project, "git pull -q --no-rebase --no-edit; ls mine new theirs")


def test_a_squash_on_the_remote_is_found_and_built_on(triago, project, remote, bench):
    first = bench.work("echo debug > README; touch one")
    second = bench.work("echo hello > README", "--parent", first)
    sh(project, f"git push -q origin {branch_of(triago, first)}:first")
    sh(remote, f"git fetch -q; git merge -q --squash origin/first; {COMMIT}; git mv one uno; {COMMIT}; git push -q")
    sh(project, "git fetch -q")
    assert (triago.show(first)["worktree"]["merged_into"], shown(triago, second)) == ("main", ["README"])
    assert "It is on origin/main" in triago("merge", first).out
    triago("merge", second)
    assert (on_main(project)["README"], {"one", "uno"} & on_main(project).keys()) == ("hello", {"uno"})


@pytest.mark.one_quick_case
def test_each_change_of_base_is_recorded(triago, project, bench):
    task_id, old = bench.work("echo theirs >> README", "--assignee", "backend"), sh(project, "git rev-parse main")
    new = sh(project, f"echo mine >> README; {COMMIT}; git rev-parse main")
    triago("merge", task_id, "--resolve"), bench.work(KEEP_BOTH, task_id=task_id)
    assert triago.events(task_id, "base_changed") == [{"from": old, "to": new}]
    assert triago.show(task_id)["worktree"]["base_commit"] == new


class TestRedBase:
    @pytest.fixture
    def runs(self, triago, project, crew, tmp_path):
        """How often the agent has run. The base fails the check, and the agent runs the script `work`."""
        sh(project, f"touch broken; {COMMIT}")
        (tmp_path / "work").write_text("echo x > new")
        crew.hire(f"echo >> {tmp_path}/runs; . {tmp_path}/work; {COMPLETES}")
        return lambda: len((tmp_path / "runs").read_text())

    @pytest.mark.parametrize("mend", ["a commit", "a card", "another check"])
    @pytest.mark.one_quick_case
    def test_the_task_waits_at_no_cost_and_goes_on_with_the_mended_base(self, triago, project, crew, bench, runs, mend):
        task_id = crew.task("--max-retries", "1")
        crew.run(), crew.run()
        card = triago.show(task_id)
        assert [run["outcome"] for run in card["runs"]] == ["base_failed"]
        assert "fails on main too" in card["not_running"] and "fails on main too" in triago("status", "--full").out
        if mend == "a commit":
            sh(project, f"touch other; {COMMIT}"), crew.run(), crew.run()
            sh(project, f"rm broken; {COMMIT}")
        elif mend == "a card":
            triago("merge", bench.work("rm broken"))
        else:
            triago("project", "--check", "true")
        until(lambda: crew.run() and triago.status(task_id) == "done")
        assert (runs(), shown(triago, task_id), triago.task(task_id)["result"]) == (1, ["new"], "done")

    def test_retry_overrides_the_wait_and_later_failures_count(self, triago, crew, runs, tmp_path):
        task_id = crew.task()
        crew.run(), triago("retry", task_id), crew.run()
        assert [run["outcome"] for run in triago.show(task_id)["runs"]] == ["base_failed", "check_failed"]
        (tmp_path / "work").write_text("rm broken")
        until(lambda: crew.run() and triago.status(task_id) == "done")
        assert runs() == 3

    def test_a_persons_stop_outlasts_the_mend(self, triago, project, crew, runs):
        task_id = crew.task()
        crew.run(), triago("stop", task_id), sh(project, f"rm broken; {COMMIT}"), crew.run()
        assert (crew.started(), runs()) == ([], 1)

    def test_a_cards_own_check_is_retried_as_before(self, triago, crew, runs):
        triago("project", "--check", "")
        task_id = crew.task("--check", "test ! -e broken", "--max-retries", "2")
        until(lambda: crew.run() and triago.status(task_id) == "blocked")
        assert runs() == 2

    @pytest.mark.one_quick_case
    def test_a_merge_says_that_the_base_is_at_fault(self, triago, project, bench):
        task_id = bench.work("touch new")
        sh(project, f"touch broken; {COMMIT}")
        assert "It fails on main alone too" in triago("merge", task_id, status=1).err

    def test_a_set_up_that_failed_on_the_base_goes_on_with_the_mended_one(self, triago, project, crew, runs):
        triago("project", "--setup", "test ! -e broken")
        task_id = crew.task()
        until(lambda: crew.run() and triago.status(task_id) == "blocked")
        sh(project, f"rm broken; {COMMIT}"), triago("unblock", task_id)
        until(lambda: crew.run() and triago.status(task_id) == "done")
        assert runs() == 1
