"""Done means that the branch holds the work. What a commit leaves out is named, and what it would miss is refused."""

import os
import re
import sys
from pathlib import Path

import pytest

from tests.operations.test_checks import around_us
from tests.support.git import PERSON, SETTINGS, files_on, folder_of, notes_on, planned, sh, state_of
from tests.support.workers import COMPLETES, until

GIT_DIR = "$(git rev-parse --git-dir)"
COMMIT = "git add -A; git commit -qm Mine"


def test_a_lone_tasks_work_is_committed_as_the_person_with_the_task_in_a_trailer(bench, repository):
    task_id = bench.task(title="Add --the $(feature)")
    bench.work("echo x > new; echo y > README; rm src/app", task_id=task_id)
    shape = "%an <%ae>|%cn <%ce>|%s|%(trailers:key=Triago-Task,valueonly)"
    commit = sh(repository, f"git log -1 --format='{shape}' triago/{task_id}")
    assert commit == f"{PERSON}|{PERSON}|Add --the $(feature)|{task_id}"
    assert sh(repository, f"git diff --name-status main triago/{task_id}").split() == [
        *("M", "README", "A", "new", "D", "src/app")
    ]


def test_a_token_in_the_title_stays_out_of_the_commit(bench, repository):
    task_id = bench.task(title="Reset password: replace " + "ghp_" + "a1B2c3D4e5" * 3 + "F6g7H8")
    bench.work("echo x > new", task_id=task_id)
    assert sh(repository, f"git log -1 --format=%s triago/{task_id}") == "Reset password: replace [secret]"


def test_the_identity_is_the_persons_even_if_the_worker_has_another_home(bench, repository, monkeypatch):
    task_id = bench.task()
    sh(bench.start(task_id).path, "echo x > new")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", "/dev/null")
    bench.report(task_id)
    assert sh(repository, f"git log -1 --format='%an <%ae>' triago/{task_id}") == PERSON


def test_titles_and_names_reach_git_as_utf8_in_any_locale(triago, bench, repository):
    sh(repository, "git config user.name Zoë; echo café.log > .worktreeinclude; touch café.log")
    task_id = bench.task("--check", "test -f caf*.log && echo x >> README", title="Größe 計画")
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert triago.start("complete", task_id, env=ascii_only).communicate()[1] == ""
    assert sh(repository, f"git log -1 --format='%an %s' triago/{task_id}") == "Zoë Größe 計画"


def test_with_no_identity_the_commit_is_triagos(bench, repository, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", "/dev/null")
    assert sh(repository, f"git log -1 --format=%an triago/{bench.work('echo x > new')}") == "Triago"


@pytest.mark.parametrize("then", [":", "git add -A"], ids=["untracked", "staged"])
def test_secrets_dependencies_and_large_files_are_left_out_and_named(triago, bench, repository, then):
    key = "-----BEGIN RSA PRIVATE KEY-----"
    task_id = bench.work(f"""
        mkdir -p node_modules/a src/__pycache__ env/bin target credentials
        echo x | tee .env src/prod.env node_modules/a/index.js src/__pycache__/a.pyc env/pyvenv.cfg env/bin/python
        echo x | tee target/CACHEDIR.TAG run.log .env.d.ts .env.example src/secrets.py credentials/store.py env/bin/mine
        echo '{key}' > deploy; echo 'KEY = "{key}"' > test_keys.py
        dd if=/dev/zero of=dump bs=1 count=0 seek=50000001; {then}""")
    new = set(sh(repository, f"git diff --name-only main triago/{task_id}").split())
    assert new == {
        ".env.d.ts",
        ".env.example",
        "src/secrets.py",
        "credentials/store.py",
        "env/bin/mine",
        "test_keys.py",
    }
    assert triago.show(task_id)["worktree"]["left_out"] == {
        "look like secrets": ".env, deploy, src/prod.env",
        "dependencies and caches": "env/bin/python, env/pyvenv.cfg, node_modules/, src/__pycache__/, target/",
        "ignored by .gitignore": "run.log",
        "larger than 50 MB": "dump",
    }
    assert all(".env, deploy" in text for text in (notes_on(triago, task_id), bench.told.out))
    assert (folder_of(triago, task_id) / ".env").exists()


def test_what_the_repository_already_commits_is_never_left_out(bench, repository):
    sh(repository, f"mkdir -p node_modules/a; echo x > node_modules/a/old; echo k > a.pem; echo e > .env; {COMMIT}")
    files = files_on(repository, bench.work("echo y > node_modules/a/new; mv a.pem src/b.pem; echo f > .env"))
    assert (files["node_modules/a/new"], files["src/b.pem"], files[".env"]) == ("y", "k", "f")


def test_secrets_and_dependencies_that_a_worker_committed_itself_are_pointed_out(triago, bench):
    task_id = bench.work(f"mkdir -p node_modules/a; touch .env node_modules/a/b; {COMMIT}")
    assert "Look before you push: .env, node_modules/" in notes_on(triago, task_id)


@pytest.mark.parametrize("place", [".", "venv"])
@pytest.mark.one_quick_case
def test_work_inside_a_virtual_environment_is_committed_and_the_environment_is_not(triago, bench, repository, place):
    task_id = bench.work(f"""{sys.executable} -m venv --without-pip {place}; cd {place}
        info=$(echo lib/*/site-packages)/tool-1.dist-info; mkdir $info; echo ../../../bin/tool,, > $info/RECORD
        touch bin/tool bin/release.sh lib/util.py; git checkout -q :/.gitignore; [ {place} = . ] || rm -f .gitignore""")
    new = sh(repository, f"git diff --name-only main triago/{task_id}").split()
    assert new == [str(Path(place, name)) for name in ("bin/release.sh", "lib/util.py")]
    sh(repository, f"git merge -q triago/{task_id}")
    assert triago("gc", "--json").json["kept"] == {}


def test_the_root_and_its_judge_are_told_what_subtasks_left_out(triago, bench, model, repository):
    root, *subtasks = planned(triago, model, "--workspace", f"worktree:{repository}")
    for task_id in subtasks:
        bench.work(f"echo x > {task_id}.pem", task_id=task_id)
    assert f"{subtasks[0]}.pem (look like secrets)" in triago("context", root).out
    triago("complete", root)
    assert all(f"{task_id}.pem" in notes_on(triago, root) for task_id in subtasks)


def test_awkward_names_and_changes_of_kind_are_committed_or_named(triago, bench, repository):
    task_id = bench.work("""
        touch -- '-n' '*' ':(top)x' 'two
lines' "$(printf 'caf\\351')" "$(printf 'caf\\351.pem')"
        rm README; mkdir README; touch README/inside; mv src lib; ln -s lib src; chmod +x prompts.py""")
    assert sh(folder_of(triago, task_id), "git status --porcelain") == '?? "caf\\351.pem"'
    assert "caf\\xe9.pem" in notes_on(triago, task_id)


@pytest.mark.parametrize("setting", SETTINGS)
def test_a_persons_settings_and_hooks_change_nothing(triago, bench, repository, setting):
    sh(repository, setting)
    before = state_of(repository)
    first = bench.work("echo x > new; chmod +x new; sed -i.log 's/^line 1\\b/first/' src/app")
    second = bench.work("sed -i.log 's/^line 20/last/' src/app")
    files = files_on(repository, both := bench.work("true", "--parent", first, "--parent", second))
    assert (files["new"], files["src/app"][:5], files["src/app"][-4:]) == ("x", "first", "last")
    assert "hooked" not in files
    assert sh(repository, f"git ls-tree triago/{both} new").startswith("100755")
    assert state_of(repository) == before


@pytest.mark.parametrize(
    "accident",
    [
        "git switch -qc mine",
        f"git switch -qc mine; {COMMIT}",
        f"git switch -q --detach; {COMMIT}",
        "git switch -q theirs",
        f"git switch -qc mine; git branch -qD @{{-1}}; {COMMIT}",
        f"git switch -qc mine; {COMMIT}; git switch -q -; git merge -q --squash mine",
        "git update-index --assume-unchanged README",
        "git update-index --skip-worktree README",
        "git sparse-checkout set --no-cone /README /new",
        "git add -N new",
        f"rm {GIT_DIR}/index",
        "rm -rf .git",
        "cd src; git init -q",
        "git stash -qu; git stash pop -q",
    ],
)
def test_work_reaches_the_branch_whatever_the_worker_did_to_git(bench, repository, accident):
    sh(repository, "git branch theirs")
    task_id = bench.work(f"echo x > new; echo y > README; {accident}")
    assert sh(repository, f"git diff --name-status main triago/{task_id}").split() == ["M", "README", "A", "new"]
    assert sh(repository, "git diff main theirs") == ""


@pytest.mark.parametrize(
    ("accident", "cause", "remedy"),
    [
        ("git init -q app; mv new app", "nested repository in app/", "rm -rf app/.git"),
        (
            f"git init -q app; mv new app; (cd app; {COMMIT}); {COMMIT}",
            "nested repository in app",
            "git rm -q --cached app; rm -rf app/.git",
        ),
        ("mv .git ../link; git init -q", ".git no longer leads", "rm -rf .git"),
        (f"touch {GIT_DIR}/index.lock", "index.lock", f"rm {GIT_DIR}/index.lock"),
        (f"{COMMIT}; git rebase -q --exec false HEAD~ || :", "rebase is unfinished", "git rebase --abort"),
        ("git stash -qu", "holds changes to new", "git stash pop -q"),
        ("git switch -qc mine; git stash -qu; git switch -q -", "holds changes to new", "git stash pop -q"),
        ("git switch -q --detach; git stash -qu; git switch -q -", "holds changes to new", "git stash pop -q"),
        (f"git switch -qc mine; {COMMIT}; git switch -q -", "with changes to new", "git merge -q mine"),
        (f"{COMMIT}; git switch -qc b HEAD~; touch b; {COMMIT}", "lacks commits", "git switch -q -; git merge -q b"),
        ("printf '<<<<<<< a\\n=======\\n>>>>>>> b\\n' > README", "conflict markers in README", "echo > README"),
        (
            "echo 'new filter=broken' > .gitattributes; git config --global filter.broken.clean false; "
            "git config --global filter.broken.required true",
            "filter",
            "rm .gitattributes",
        ),
    ],
)
def test_work_that_a_commit_would_miss_is_refused_until_it_is_mended(
    triago, bench, repository, accident, cause, remedy
):
    task_id = bench.work(f"echo x > new; {accident}", status=1)
    assert (cause in bench.told.err, triago.status(task_id)) == (True, "running")
    sh(bench.prepared.path, remedy)
    bench.report(task_id)
    assert any(name.endswith("new") for name in files_on(repository, task_id))


def test_a_persons_older_stash_is_not_the_workers(bench, repository):
    old = "GIT_COMMITTER_DATE='2020-01-01 00:00' git stash -q"
    sh(repository, f"git switch -qc feature; echo mine > README; {old}; git switch -q main")
    assert "Completed" in (bench.work("echo x > new", "--branch", "feature") and bench.told.out)


def test_commits_left_on_no_branch_are_named(triago, bench):
    task_id = bench.work(f"git switch -q --detach; echo x > tried; {COMMIT}; git switch -q -")
    assert "tried (in the commit" in notes_on(triago, task_id)


def test_a_nested_repository_gets_a_second_attempt_and_then_blocks_with_the_cause(triago, crew, repository):
    (repository / "README").write_text("my unsaved draft")
    before = state_of(repository)
    crew.hire(f"cat; git init -q app; echo x > app/main; {COMPLETES}")
    first = crew.task("--workspace", f"worktree:{repository}")
    later = crew.task("--workspace", f"worktree:{repository}", "--parent", first)
    assert [len(crew.run()["spawned"]) for _ in range(3)] == [1, 1, 0]
    assert [run["outcome"] for run in triago.show(first)["runs"]] == ["uncollected"] * 2
    assert "Attempt 1, uncollected: its work in" in triago("log", first).out
    assert all(text in triago("diagnostics").out for text in ("work_not_collected", "nested repository in app/"))
    assert (triago.status(first), triago.status(later), state_of(repository)) == ("blocked", "todo", before)
    assert "nested repository" in triago("complete", first, "--skip-check", status=1).err
    sh(folder_of(triago, first), "rm -rf app/.git")
    triago("complete", first)
    assert files_on(repository, first)["app/main"] == "x"


@pytest.mark.one_quick_case
def test_a_second_refusal_in_one_run_blocks_too(triago, bench):
    task_id = bench.work("git init -q app", status=1)
    assert "waits for a person" in bench.report(task_id, status=1).err
    assert triago.status(task_id) == "blocked"


@pytest.mark.one_quick_case
def test_a_lock_that_a_dead_worker_left_is_cleared_for_the_next(triago, crew, repository):
    crew.hire(f"[ -e new ] || touch {GIT_DIR}/index.lock; echo x > new; {COMPLETES}")
    task_id = crew.task("--workspace", f"worktree:{repository}")
    crew.run(), crew.run()
    assert [run["outcome"] for run in triago.show(task_id)["runs"]] == ["uncollected", "completed"]


def test_what_a_worker_writes_after_its_report_is_handed_on_too(triago, crew, repository, tmp_path):
    crew.hire(f"{COMPLETES}; until [ -e {tmp_path}/go ]; do sleep 0.02; done; echo x > late")
    first = crew.task("--workspace", f"worktree:{repository}")
    crew.task("--workspace", f"worktree:{repository}", "--parent", first)
    crew.dispatch()
    until(lambda: triago.status(first) == "done")
    assert crew.started() == []
    (tmp_path / "go").touch()
    until(lambda: "late" in files_on(repository, first))


@pytest.mark.parametrize("first", [":", "rm -rf app"])
def test_a_completion_is_taken_back_if_later_work_cannot_be_collected(triago, crew, repository, first):
    crew.hire(f"{first}; {COMPLETES}; git init -q app; echo x > app/main")
    task_id = crew.task("--workspace", f"worktree:{repository}", "--max-retries", "2")
    until(lambda: crew.run() and triago.status(task_id) == "blocked")
    assert "nested repository" in triago("diagnostics").out


@pytest.mark.sqlite_only
@pytest.mark.parametrize(("work", "status"), [("echo x > new", "done"), ("git init -q app", "blocked")])
def test_a_completion_that_went_around_triago_is_collected_or_taken_back(triago, crew, repository, work, status):
    crew.hire(f"{work}; {around_us()}")
    task_id = crew.task("--workspace", f"worktree:{repository}")
    until(lambda: not crew.run()["spawned"])
    assert (triago.status(task_id), "new" in files_on(repository, task_id)) == (status, status == "done")


def test_what_a_check_rewrites_is_committed_and_what_it_adds_is_only_named(triago, bench, repository):
    task_id = bench.work("echo x > new", "--check", "echo formatted > new; echo x > junit.xml")
    files = files_on(repository, task_id)
    assert (files["new"], "junit.xml" in files) == ("formatted", False)
    assert "junit.xml (written by its check)" in notes_on(triago, task_id)


def follow(bench):
    """Runs the first command that the refusal gave."""
    sh(bench.prepared.path, re.search("`(.*?)`", bench.told.err)[1])


@pytest.mark.one_quick_case
def test_the_remedy_for_a_stash_leaves_the_persons_own_alone(bench, repository):
    task_id = bench.work(f"echo x > new; git stash -qu; cd {repository}; echo mine > README; git stash -q", status=1)
    follow(bench), bench.report(task_id)
    assert (files_on(repository, task_id)["new"], sh(repository, "git stash show --name-only")) == ("x", "README")


@pytest.mark.one_quick_case
def test_a_persons_branch_that_a_worker_switched_to_is_not_handed_on(triago, bench, repository):
    sh(repository, f"git switch -qc theirs; touch unrelated; {COMMIT}; git switch -q main")
    task_id = bench.work(f"git switch -q theirs; echo x > new; {COMMIT}; echo y > README", status=1)
    follow(bench)
    bench.told = triago("complete", task_id, status=1)
    follow(bench), bench.report(task_id)
    assert sh(repository, f"git diff --name-only main triago/{task_id}").split() == ["README", "new"]


@pytest.mark.parametrize("how", ["rerun", "link", "commit"])
def test_a_done_task_says_when_a_prerequisite_has_later_work(triago, bench, repository, how):
    first = bench.work("echo x > one")
    later = bench.work("true", "--parent", first)
    if how == "rerun":
        triago("edit", first, "--status", "ready"), bench.work("echo x > more", task_id=first)
    elif how == "link":
        triago("link", first := bench.work("echo x > more"), later)
    else:
        sh(folder_of(triago, first), f"echo x > more; {COMMIT}")
    assert triago.show(later)["worktree"]["behind"] == [first]
    assert ("branch_behind" in triago("diagnostics").out) == (how != "commit")
    triago("edit", later, "--status", "ready")
    assert "more" in files_on(repository, bench.work("true", task_id=later))
    assert (triago.show(later)["worktree"]["behind"], triago("diagnostics", "--json").json) == ([], [])


def test_later_work_is_missed_all_along_a_chain(triago, bench):
    first = bench.work("echo x > one")
    last = bench.work("true", "--parent", bench.work("true", "--parent", first))
    triago("edit", first, "--status", "ready"), bench.work("echo x > more", task_id=first)
    assert triago.show(last)["worktree"]["behind"] == [first]
    assert "branch_behind" in triago("diagnostics", "--task", last).out


def test_work_is_handed_on_through_a_prerequisite_that_has_no_branch(triago, bench, repository):
    review = triago.create("Review", "--parent", bench.work("echo x > feature"))
    triago("complete", review)
    assert "feature" in files_on(repository, bench.work("true", "--parent", review))


@pytest.mark.one_quick_case
def test_a_prerequisite_that_is_linked_during_the_run_is_waited_for_and_merged(triago, bench, repository):
    task_id, other = bench.task(), bench.task()
    sh(bench.start(task_id).path, "echo x > own")
    triago("link", other, task_id)
    assert ("is not finished" in bench.report(task_id, status=1).err, triago.status(task_id)) == (True, "todo")
    bench.work("echo x > theirs", task_id=other)
    assert {"own", "theirs"} <= files_on(repository, bench.work("true", task_id=task_id)).keys()


def test_a_prerequisites_branch_that_was_deleted_is_still_handed_on(triago, bench, repository):
    first = bench.work("echo x > feature")
    sh(repository, f"rm -rf {folder_of(triago, first)}; git branch -qD triago/{first}")
    assert "feature" in files_on(repository, bench.work("true", "--parent", first))


@pytest.mark.one_quick_case
def test_show_and_reclaim_mention_uncommitted_work(triago, bench, api):
    task_id = bench.task()
    sh(bench.start(task_id).path, "echo x > draft; echo y > README; git update-index --assume-unchanged README")
    assert "uncommitted  README, draft" in triago("show", task_id).out
    assert "uncommitted work stays in" in triago("reclaim", task_id).out
    triago("claim", task_id)
    assert api.post(f"/tasks/{task_id}/reclaim", {})["worktree"]["uncommitted"] == ["README", "draft"]
