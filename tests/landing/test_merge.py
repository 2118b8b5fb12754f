"""`triago merge`: the only command that changes a person's branch and checkout."""

import os
import signal

import pytest

from tests.support.doors import Refused, through
from tests.support.git import KEEP_BOTH, PERSON, SETTINGS, folder_of, planned, sh, state_of
from tests.support.workers import COMPLETES, until

MOVE_ON = "echo later > later; git add later; git commit -qm Later"


def merged_into(triago, task_id):
    return triago.show(task_id)["worktree"]["merged_into"]


@pytest.mark.parametrize("flags", [[], ["--squash"]])
def test_a_plan_is_merged_and_freed_and_unsaved_work_stays(triago, project, model, bench, flags):
    root, *parts = planned(triago, model)
    for part in [*parts, root]:
        bench.work(f"echo {part} > {part}", task_id=part)
    sh(project, f"{MOVE_ON}; echo unsaved >> README; echo staged > staged; git add staged")
    assert "Use that id" in triago("merge", parts[0], status=1).err
    assert triago("status", "--json").json["ready_to_merge"][0]["command"] == f"triago merge {root}"
    merged = triago("merge", root, "--json", *flags).json
    assert (merged["commit"], merged["kept"]) == (sh(project, "git rev-parse main"), {})
    assert sh(project, f"cat {' '.join([root, *parts])} later").split() == [root, *parts, "later"]
    assert sh(project, "git status --porcelain").split() == ["M", "README", "A", "staged"]
    assert sh(project, "git log -1 --format='%an <%ae>'") == PERSON
    assert len(sh(project, "git log -1 --format=%p").split()) == (1 if flags else 2)
    assert sh(project, "git worktree list | wc -l; git branch --format='%(refname:short)'") == "1\nmain"
    sh(project, "git reflog expire --expire=now --all; git gc -q --prune=now")
    assert {merged_into(triago, one) for one in (root, *parts)} == {"main"}
    assert triago("status", "--json").json["ready_to_merge"] == []
    assert "4 files" in triago("diff", root, "--stat").out
    assert "already" in triago("merge", root).out
    sh(project, "git reset -q --hard HEAD^")
    assert merged_into(triago, root) is None
    assert triago("merge", root, "--json").json["commit"]


@through("cli", "rest")
def test_only_finished_work_that_passes_with_the_base_is_merged(triago, inside, bench, door):
    triago("project", "--check", "! test -e new -a -e later || { echo they clash; false; }")
    bench.start(task_id := bench.task())
    with pytest.raises(Refused, match="is not done"):
        door.merge(task_id)
    sh(folder_of(triago, task_id), "touch new"), bench.report(task_id), sh(inside, MOVE_ON)
    before = state_of(inside)
    with pytest.raises(Refused, match="they clash"):
        door.merge(task_id)
    assert state_of(inside) == before
    sh(inside, "git reset -q --hard HEAD^")
    door.merge(task_id)
    assert sh(inside, "git log --format=%s").splitlines() == ["A task", "Start"]


def test_the_check_sees_only_what_the_branch_has(triago, inside, bench):
    triago("project", "--check", "test ! -e uses-it || test -e needed.log")
    task_id = bench.work("touch uses-it needed.log")
    assert "exited with status 1" in triago("merge", task_id, status=1).err
    merged = triago("merge", task_id, "--skip-check", "--json").json
    assert "needed.log" in merged["kept"][str(folder_of(triago, task_id))]
    assert merged["freed_branches"] == []


@pytest.mark.parametrize(
    "script",
    [
        "echo mine >> README",
        "echo mine >> README; git add README",
        "echo mine > new",
        "echo mine > new; echo new > .git/info/exclude",
        "mkdir new; echo mine > new/file",
        "echo mine >> README; git update-index --assume-unchanged README",
        "echo mine >> README; git update-index --skip-worktree README",
        f"git switch -qc side; {MOVE_ON}; git switch -q main; git merge -q --no-ff --no-commit side",
        f"{MOVE_ON}; GIT_SEQUENCE_EDITOR='sed -i s/^pick/edit/' git rebase -qi HEAD^",
    ],
)
def test_nothing_of_the_persons_is_overwritten(triago, project, bench, script):
    task_id = bench.work("echo theirs >> README; echo theirs > new")
    sh(project, script)

    def state():
        files, refs = state_of(project)
        # git refreshes the index's time stamps, and notes where HEAD was, before it refuses.
        own = {path: content for path, content in files.items() if path.name not in ("index", "ORIG_HEAD")}
        return own, refs, sh(project, "git ls-files --stage -v")

    before = state()
    assert "Cannot merge" in triago("merge", task_id, status=1).err
    assert state() == before
    assert folder_of(triago, task_id).exists()


# A merge is signed, so a broken signing program stops it.
@pytest.mark.parametrize("setting", [one for one in SETTINGS if "gpgSign" not in one])
def test_a_persons_settings_do_not_change_the_result(triago, project, bench, setting):
    task_id = bench.work("echo theirs > new")
    sh(project, f"{MOVE_ON}; {setting}")
    triago("merge", task_id)
    assert sh(project, "git show main:new main:later").split() == ["theirs", "later"]
    assert (project / "new").exists() == ("sparse" not in setting)
    assert not (project / "hooked").exists()


def test_a_base_that_is_not_checked_out_moves_alone(triago, project, bench):
    task_id = bench.work("touch new")
    sh(project, "git switch -qc feature; echo unsaved > new")
    files, _ = state_of(project)
    triago("merge", task_id)
    assert state_of(project)[0] == files
    assert sh(project, "git log -1 --format=%s main") == "A task"


def test_a_commit_made_while_the_check_runs_is_not_passed_over(triago, inside, bench):
    triago("project")
    task_id = bench.work("touch new")
    triago("edit", task_id, "--check", f"cd {inside}; {MOVE_ON}")
    assert "main has moved meanwhile" in triago("merge", task_id, status=1).err
    assert sh(inside, "git log --format=%s").splitlines() == ["Later", "Start"]


@pytest.mark.one_quick_case
def test_a_conflict_with_a_base_that_has_moved_can_go_to_an_agent(triago, project, crew):
    crew.hire(f"grep -q theirs README || echo theirs >> README; {KEEP_BOTH}; {COMPLETES}; sleep 0.3; touch last-words")
    task_id = crew.task()
    crew.run(), crew.run(), sh(project, f"echo mine >> README; git commit -qam Mine; {MOVE_ON}")
    before = state_of(project)
    assert "conflicts with main in README" in triago("merge", task_id, status=1).err
    assert triago.status(task_id) == "done"
    assert "gone back" in triago("merge", task_id, "--resolve").out
    assert state_of(project) == before
    crew.dispatch(), until(lambda: triago.status(task_id) == "done")
    # It waits for the worker's last words, which have yet to be checked.
    triago("merge", task_id, status=None), crew.run()
    triago("merge", task_id)
    assert sh(project, "cat README; ls last-words").split() == ["hello", "theirs", "mine", "last-words"]
    assert "later" not in triago("diff", task_id, "--stat").out
    assert not folder_of(triago, task_id).exists()


@pytest.mark.parametrize("how", ["merge -q", "merge -q --squash"])
def test_a_merge_by_hand_is_noticed(triago, project, bench, how):
    task_id = bench.work("echo work > new")
    assert "not yet" in triago("show", task_id).out
    sh(project, f"git {how} {triago.task(task_id)['branch_name']}; git commit -q --allow-empty -m Merged")
    assert "into main" in triago("show", task_id).out
    merged = triago("merge", task_id, "--json").json
    assert (merged["commit"], len(merged["freed_folders"]), len(merged["freed_branches"])) == (None, 1, 1)


def test_what_a_person_named_or_an_open_task_needs_is_kept(triago, repository, team, bench):
    named, needed = bench.work("touch one", "--branch", "feature"), bench.work("touch two")
    bench.task("--parent", needed)
    assert triago("merge", named, "--json").json["freed_branches"] == []
    assert list(triago("merge", needed, "--json").json["kept"].values()) == ["an open task may need it"]
    assert sh(repository, "git branch --format='%(refname:short)'").split() == ["feature", "main", f"triago/{needed}"]


def test_work_is_not_merged_by_a_worker_or_past_a_failed_review(triago, project, bench, monkeypatch):
    task_id = bench.work("touch new")
    with monkeypatch.context() as worker:
        worker.setenv("HERMES_KANBAN_TASK", task_id)
        assert "Only a person" in triago("merge", task_id, status=1).err
    bench.review(bench.task("--parent", task_id), "fail")
    assert "has not passed its review" in triago("merge", task_id, status=1).err
    assert not triago("slash", "--json", f"/kanban merge {task_id}", status=None).json["ok"]


@pytest.mark.parametrize("how", ["review", "request"])
def test_rejected_work_is_not_merged_through_a_task_that_was_built_on_it(triago, project, bench, how):
    first = bench.work("touch rejected")
    later = bench.work("touch later", "--parent", first)
    bench.review(bench.task("--parent", first), "fail") if how == "review" else triago("request-changes", first, "No")
    assert triago("status", "--json").json["ready_to_merge"] == []
    assert f"holds the work of A task ({first})" in triago("merge", later, status=1).err
    if how == "request":
        bench.work("mv rejected accepted", task_id=first)
        assert "lacks later work" in triago("merge", later, status=1).err


def test_work_that_failed_at_its_merge_is_checked_and_reviewed_again(triago, inside, bench, tmp_path):
    triago("project", "--check", f"test ! -e {tmp_path}/fails")
    task_id = bench.work("touch new", "--assignee", "backend")
    bench.review(review := bench.task("--parent", task_id), "pass")
    (tmp_path / "fails").touch()
    triago("merge", task_id, "--resolve")
    assert triago.status(review) == "todo"
    bench.work("true", task_id=task_id, status=1)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupt_does_not_leave_the_checkout_half_written(triago, inside, bench, tmp_path, how):
    sh(inside, "echo 'slow filter=slow' > .gitattributes; git add .; git commit -qm Filter")
    task_id = bench.work("touch early zebra; echo text > slow", task_id=bench.task())
    wait = f"touch {tmp_path}/writing; until test -e {tmp_path}/go; do sleep 0.05; done"
    sh(inside, f"""git config filter.slow.smudge 'test "$PWD" != {inside} || {{ {wait}; }}; cat' """)
    merging = triago.start("merge", task_id, start_new_session=True)
    until((tmp_path / "writing").exists)
    os.killpg(merging.pid, how), (tmp_path / "go").touch()
    merging.communicate()
    until(lambda: sh(inside, "git log -1 --format=%s") == "A task")
    assert sh(inside, "git status --porcelain; ls early slow zebra | wc -l") == "3"
    assert "already" in triago("merge", task_id).out
    assert sh(inside, "git branch | wc -l") == "1"


def test_a_fix_by_hand_in_a_worktree_is_not_left_behind(triago, project, model, bench):
    root, *parts = planned(triago, model)
    for part in [*parts, root]:
        bench.work(f"touch {part}", task_id=part)
    sh(folder := folder_of(triago, parts[0]), "touch fix")
    assert "fix" in triago("diff", root).err
    assert "not committed: fix" in triago("merge", root, status=1).err
    sh(folder, "git add fix; git commit -qm Fix")
    report = triago("status", "--json").json
    assert [line["command"] for line in report["needs_you"]] == [f"triago edit {root} --status ready"]
    assert report["ready_to_merge"] == []
    triago("edit", root, "--status", "ready"), bench.work("true", task_id=root), triago("merge", root)
    assert (project / "fix").exists()
