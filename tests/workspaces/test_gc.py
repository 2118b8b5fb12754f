"""gc frees a worktree only if git can give back all that it holds."""

import pytest

from tests.support.git import files_on, folder_of, planned, sh

EDIT_TOP = "sed -i.bak 's/^line 1$/first/' src/app; rm src/app.bak"
EDIT_END = "sed -i.bak 's/^line 20$/last/' src/app; rm src/app.bak; git commit -qam Other"


def freed(triago):
    return triago("gc", "--json").json["workspaces"]


@pytest.mark.parametrize(
    "merge",
    [
        "git merge -q BRANCH",
        "git merge -q BRANCH; git switch -qc elsewhere main~2",
        "git merge -q --squash BRANCH; git commit -qm Squashed",
        f"{EDIT_END}; git merge -q --squash BRANCH; git commit -qm Squashed; echo z > new; git commit -qam Later",
        f"{EDIT_END}; git cherry-pick main..BRANCH",
    ],
)
@pytest.mark.one_quick_case
def test_a_worktree_is_freed_once_its_work_is_merged_in_any_way(triago, bench, repository, merge):
    caches = "mkdir -p node_modules/a src/__pycache__; touch node_modules/a/x.log src/__pycache__/a.pyc"
    task_id = bench.work(f"{EDIT_TOP}; git commit -qam Mine; echo x > new; {caches}")
    assert "is not merged" in triago("gc").out
    sh(repository, merge.replace("BRANCH", f"triago/{task_id}"))
    assert freed(triago) == [str(folder := folder_of(triago, task_id))]
    assert (list(folder.parent.iterdir()), len(sh(repository, "git worktree list").splitlines())) == ([], 1)
    assert "new" in files_on(repository, task_id)


@pytest.mark.parametrize(("is_ignored", "is_freed"), [(True, True), (False, False)])
def test_a_coverage_report_keeps_no_worktree(triago, bench, repository, is_ignored, is_freed):
    task_id = bench.work(f"echo {'coverage' if is_ignored else 'other'} >> .gitignore")
    sh(repository, f"git merge -q triago/{task_id}")
    sh(folder_of(triago, task_id), "mkdir coverage .nyc_output; touch coverage/lcov.info .nyc_output/1.json")
    assert bool(freed(triago)) == is_freed


def test_a_squash_of_the_root_frees_the_whole_plan(triago, bench, model, repository):
    root, *subtasks = planned(triago, model, "--workspace", f"worktree:{repository}")
    for task_id, script in zip(subtasks, ["echo a > a", "echo b > b", "echo changed > a"], strict=True):
        bench.work(script, task_id=task_id)
    triago("complete", root)
    sh(repository, f"git merge -q --squash triago/{root}; git commit -qm Squashed")
    assert len(freed(triago)) == 4


@pytest.mark.parametrize(
    ("then", "reason"),
    [
        ("git config status.showUntrackedFiles no; echo x > only", "not committed: only"),
        ("echo x > results.log", "not committed: results.log"),
        ("echo x > .env", "not committed: .env"),
        ("git update-index --assume-unchanged README; echo x > README", "not committed: README"),
        ("echo x > README; git add README; echo hello > README", "not committed: README"),
        ("mkdir -p src/node_modules; echo x > src/node_modules/fixture", "not committed: src/node_modules/"),
        ("git init -q src", "not committed: src/.git"),
        ("git init -q .venv/src/mine", "not committed: .venv/src/mine/.git"),
        ("git switch -q --detach; git commit -q --allow-empty -m Adrift", "only this worktree leads"),
        ("git switch -q --detach; touch a; git add a; git commit -qm A; git switch -q -", "only this worktree leads"),
        ("echo x > README; git stash -q", "it has a stash"),
        ("git switch -q main; git commit -q --allow-empty -m Astray; git switch -q -", "only this worktree leads"),
        ("git worktree add -q ../../inner", "worktrees of its own"),
    ],
)
def test_a_merged_worktree_stays_while_it_holds_the_only_copy_of_anything(triago, bench, repository, then, reason):
    task_id = bench.work("echo x > new")
    sh(repository, f"git merge -q triago/{task_id}")
    sh(folder := folder_of(triago, task_id), then)
    assert (reason in triago("gc", "--json").json["kept"][str(folder)], folder.exists()) == (True, True)


def test_a_freed_task_can_be_reopened_and_built_on(triago, bench, repository):
    task_id = bench.work("echo x > one")
    sh(repository, f"git merge -q triago/{task_id}")
    assert freed(triago)
    sh(repository, f"git branch -qd triago/{task_id}")
    assert "one" in files_on(repository, bench.work("true", "--parent", task_id))
    triago("edit", task_id, "--status", "ready")
    assert {"one", "two"} <= files_on(repository, bench.work("echo x > two", task_id=task_id)).keys()


def test_a_deletion_that_was_killed_is_finished_and_loses_nothing(triago, bench, repository):
    task_id = bench.work("echo x > new")
    sh(folder := folder_of(triago, task_id), f"rm README; mv {folder} {folder}.deleting")
    assert (freed(triago), list(folder.parent.iterdir())) == ([str(folder)], [])
    assert {"new", "README"} <= files_on(repository, bench.work("true", "--parent", task_id)).keys()
