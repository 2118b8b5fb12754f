"""A task's folder is a repository of its own: what a worker does to git stays there, and its branch is fetched."""

import shutil

import pytest

from tests.support.git import KEEP_BOTH, files_on, folder_of, notes_on, sh, state_of
from tests.support.workers import COMPLETES

COMMIT = "git add -A; git commit -qm Mine"
PRUNE = "git reflog expire --expire=now --all; git gc -q --prune=now"


def refs_of(repository):
    """All but Triago's own."""
    return [line for line in sh(repository, "git for-each-ref").splitlines() if "triago/" not in line]


@pytest.mark.parametrize(
    "accident",
    [
        "git stash; git stash pop || :",
        "git stash clear",
        "git config user.name Worker; git config core.editor false",
        "git branch -qD other; git tag -d v1; git tag v2; git remote add theirs nowhere",
        "echo 'exit 1' > .git/hooks/pre-commit; echo '*' >> .git/info/exclude",
        "git update-ref refs/heads/main HEAD~; git gc -q --prune=now",
    ],
)
def test_a_workers_git_changes_nothing_of_the_persons(bench, repository, accident):
    sh(repository, "git commit -q --allow-empty -m Two; git branch other; git tag -am One v1")
    sh(repository, "echo draft >> README; git stash -q; echo 'exit 0' > .git/hooks/pre-commit")
    before = state_of(repository), refs_of(repository), sh(repository, "git stash list")
    task_id = bench.work(f"{accident}; echo x > new")
    assert sh(repository, f"git diff --name-only main triago/{task_id}") == "new"
    assert (state_of(repository), refs_of(repository), sh(repository, "git stash list")) == before
    assert sh(repository, f"git log -1 --format=%an triago/{task_id}") == "Test Person"


def test_a_commit_on_the_workers_main_goes_to_its_branch_and_not_to_the_persons(bench, repository):
    before = state_of(repository)
    task_id = bench.work(f"git checkout -q main; echo x > new; {COMMIT}")
    assert ("new" in files_on(repository, task_id), state_of(repository)) == (True, before)


def test_the_worker_has_the_persons_refs_hooks_and_identity_for_that_folder(bench, repository, tmp_path):
    (tmp_path / "work").write_text('[user]\nemail = "at\\\\work@example.org"\n')
    sh(repository, f"git config --global includeIf.gitdir:{repository}/.path {tmp_path}/work; git tag -am One v1")
    sh(repository, "printf '#!/bin/sh\\necho Hooked >> $1' > .git/hooks/commit-msg; chmod +x .git/hooks/commit-msg")
    task_id = bench.work(f"git describe > version; {COMMIT}; echo x > later")
    assert sh(repository, f"git log -2 --format='%ae %B' triago/{task_id}").count("at\\work@example.org") == 2
    assert "Hooked" in sh(repository, f"git log -1 --format=%B triago/{task_id}~")
    assert files_on(repository, task_id)["version"] == "v1"


def test_hooks_in_a_folder_of_the_persons_are_copied_too(bench, repository, tmp_path):
    sh(tmp_path, "mkdir hooks; printf '#!/bin/sh\\ntouch ran' > hooks/pre-commit; chmod +x hooks/pre-commit")
    sh(repository, f"git config --global core.hooksPath {tmp_path}/hooks")
    bench.work("git commit -q --allow-empty -m Mine; test -e ran; rm $(git rev-parse --git-path hooks)/pre-commit")
    assert (tmp_path / "hooks/pre-commit").exists()


def test_triago_runs_nothing_that_the_workers_config_names(triago, bench, repository, tmp_path):
    sh(tmp_path, f"git init -q -b main library; cd library; echo 1 > version; {COMMIT}")
    sh(repository, "git -c protocol.file.allow=always submodule -q add ../library lib; git commit -qm Library")
    (planted := tmp_path / "planted").write_text(f'#!/bin/sh\necho "$PWD $*" >> {tmp_path}/ran\ncat\n')
    planted.chmod(0o755)
    names = "filter.x.clean filter.x.smudge merge.x.driver diff.x.textconv core.fsmonitor uploadpack.packObjectsHook"
    plant = f"""for name in {names}; do git config $name {planted}; done; own=$(git rev-parse --git-dir)
        mkdir -p $own/info $own/hooks; echo '* filter=x merge=x diff=x' > $own/info/attributes
        for hook in post-index-change reference-transaction post-checkout; do cp {planted} $own/hooks/$hook; done"""
    task_id = bench.task()
    sh(
        folder := bench.start(task_id).path,
        f"echo '* filter=x' > .gitattributes; echo x > new; (cd lib; {plant}); {plant}",
    )
    sh(folder, "touch -d tomorrow README lib/version")
    triago("show", task_id), bench.report(task_id), triago("diff", task_id), triago("status")
    assert triago("merge", task_id, "--json").json["freed_folders"] == [str(folder)]
    assert not (tmp_path / "ran").exists()


def test_what_is_borrowed_outlives_the_persons_branches_and_goes_with_the_folder(triago, bench, repository):
    sh(repository, f"git switch -qc other; touch other; {COMMIT}; git tag -am One v1; git switch -qc base main")
    sh(repository, f"touch base; {COMMIT}")
    task_id = bench.task()
    sh(folder := bench.start(task_id).path, f"git merge -q --no-edit other; echo x > new; {COMMIT}")
    sh(repository, f"git switch -q main; git branch -qD base other triago/{task_id}; git tag -d v1; {PRUNE}")
    sh(folder, "git fsck --no-progress")
    bench.report(task_id)
    assert {"base", "other", "new"} <= files_on(repository, task_id).keys()
    shutil.rmtree(folder), triago("gc")
    assert sh(repository, "git for-each-ref refs/triago") == ""


def test_freeing_one_folder_leaves_the_pins_of_another(triago, bench, repository):
    sh(repository, f"git switch -qc other; touch other; {COMMIT}; git switch -q main")
    first, folder = bench.work("touch one"), bench.start(bench.task()).path
    sh(repository, "git branch -qD other"), triago("merge", first), sh(repository, PRUNE)
    assert sh(folder, "git fsck --no-progress --no-dangling; git show --format= --name-only other") == "other"


@pytest.mark.parametrize("ending", ["exit 1", "triago block stuck", "kill -9 0"])
def test_the_branch_is_fetched_however_a_run_ends(triago, crew, repository, ending):
    crew.hire(f"echo x > new; {COMMIT}; {ending}")
    task_id = crew.task("--workspace", f"worktree:{repository}", "--max-retries", "1")
    crew.run(), crew.run()
    assert (triago.status(task_id), files_on(repository, task_id)["new"]) == ("blocked", "x")


@pytest.mark.parametrize("ending", ["block", "reclaim", "stop", "archive", "its claim expires"])
def test_the_branch_of_a_run_by_hand_is_fetched_too(triago, crew, bench, repository, ending):
    sh(bench.start(task_id := bench.task()).path, f"echo x > new; {COMMIT}")
    crew.later(1000) if "expires" in ending else triago(ending, task_id)
    assert files_on(repository, task_id)["new"] == "x"


def in_their_checkout(repository, task_id, script):
    sh(repository, f"git switch -q triago/{task_id}; {script}; git switch -q main")


@pytest.mark.parametrize("then", ["merge", "run"])
@pytest.mark.parametrize("places", [["repository"], ["folder"], ["repository", "folder"]])
def test_a_persons_commits_on_the_branch_are_taken_in_from_either_place(triago, bench, repository, places, then):
    task_id = bench.work("echo x > new")
    if "repository" in places:
        in_their_checkout(repository, task_id, f"touch repository; {COMMIT}")
    if "folder" in places:
        sh(folder_of(triago, task_id), f"touch folder; {COMMIT}")
    before = sh(repository, f"git rev-parse triago/{task_id}")
    if then == "run":
        triago("edit", task_id, "--status", "ready")
        bench.work(f"ls {' '.join(places)}", task_id=task_id)
    assert all(name in triago("diff", task_id, "--stat").out for name in places)
    assert triago("merge", task_id, "--json").json["kept"] == {}
    sh(repository, f"ls new {' '.join(places)}; git merge-base --is-ancestor {before} main")


@pytest.mark.one_quick_case
def test_a_persons_commit_during_a_run_conflicts_like_any_other(triago, bench, repository):
    task_id = bench.task()
    sh(folder := bench.start(task_id).path, "echo worker > README")
    in_their_checkout(repository, task_id, f"echo person > README; {COMMIT}")
    assert "README" in bench.report(task_id, status=1).err
    sh(folder, KEEP_BOTH), bench.report(task_id)
    assert files_on(repository, task_id)["README"].split() == ["worker", "person"]


@pytest.mark.parametrize("place", ["repository", "folder", "repository, while it runs"])
@pytest.mark.one_quick_case
def test_a_commit_that_a_person_took_off_the_branch_stays_off(triago, bench, repository, place):
    task_id = bench.work(f"echo x > good; {COMMIT}; echo x > bad")
    if place == "folder":
        sh(folder_of(triago, task_id), "git reset -q --hard HEAD~")
    elif place == "repository":
        in_their_checkout(repository, task_id, "git reset -q --hard HEAD~")
    triago("request-changes", task_id, "More")
    sh(bench.start(task_id).path, "echo x > more")
    if "while" in place:
        in_their_checkout(repository, task_id, "git reset -q --hard HEAD~")
    bench.report(task_id)
    assert sh(repository, f"git diff --name-only main triago/{task_id}").split() == ["good", "more"]


def test_a_branch_is_never_moved_under_the_persons_checkout(triago, crew, bench, repository):
    task_id = bench.task("--assignee", "backend")
    sh(bench.start(task_id).path, "echo x > new")
    sh(repository, f"git switch -q triago/{task_id}")
    before = state_of(repository)
    assert f"is checked out in {repository}" in bench.report(task_id, status=1).err
    crew.hire(f"touch ../ran; {COMPLETES}"), triago("reclaim", task_id), crew.run()
    assert (state_of(repository), list(repository.parent.rglob("ran"))) == (before, [])
    sh(repository, "git switch -q main"), crew.run(), crew.run()
    assert files_on(repository, task_id)["new"] == "x"


@pytest.mark.parametrize("flags", ["--depth=1", "--filter=blob:none", "--filter=tree:0"])
@pytest.mark.one_quick_case
def test_a_shallow_or_partial_clone_serves(triago, bench, repository, flags):
    sh(repository, f"echo two > README; {COMMIT}; git config uploadpack.allowFilter true")
    sh(repository, f"git clone -q {flags} file://$PWD ../clone; echo three > upstream; {COMMIT}")
    sh(clone := repository.parent / "clone", "git fetch -q")
    task_id = triago.create("Work", "--workspace", f"worktree:{clone}")
    bench.work(f"git log -p > /dev/null; grep three upstream; echo x >> README; {COMMIT}; touch new", task_id=task_id)
    triago("merge", task_id)
    assert sh(clone, "git fsck --no-progress --no-dangling; cat README upstream new").split() == ["two", "x", "three"]


def test_a_repository_with_sha256_ids_serves(triago, bench, repository, tmp_path):
    sh(tmp_path, f"git init -q -b main --object-format=sha256 other; cd other; touch a; {COMMIT}")
    task_id = bench.work("touch new", task_id=triago.create("Work", "--workspace", f"worktree:{tmp_path}/other"))
    triago("merge", task_id, "--squash")
    assert (tmp_path / "other/new").exists()


@pytest.mark.skipif(not shutil.which("git-crypt"), reason="git-crypt is not installed")
def test_git_crypt_files_are_plain_in_the_folder_and_encrypted_in_commits(triago, bench, repository):
    sh(
        repository,
        f"git-crypt init; echo '*.private filter=git-crypt' > .gitattributes; echo old > a.private; {COMMIT}",
    )
    task_id = bench.work(f"grep old a.private; echo own > b.private; {COMMIT}; echo new > a.private")
    files = files_on(repository, task_id)
    assert files["a.private"][:8] == files["b.private"][:8] == "GITCRYPT"
    triago("merge", task_id)
    assert sh(repository, "cat a.private b.private").split() == ["new", "own"]


def test_a_tasks_folder_stands_for_the_persons_repository(triago, bench, repository, team, monkeypatch):
    monkeypatch.chdir(repository)
    triago("project")
    monkeypatch.chdir(folder_of(triago, first := bench.work("touch one")) / "src")
    shown = triago.show(triago.create("More", "--workspace", "worktree:."))["worktree"]
    assert (shown["repository"], shown["base_branch"]) == (str(repository), triago.task(first)["branch_name"])


def test_commits_on_a_side_branch_are_named_until_they_are_brought_over(triago, bench):
    task_id = bench.work(f"git switch -q main; echo x > astray; {COMMIT}; git switch -q -", status=1)
    assert "the branch main holds commits" in bench.told.err
    triago("reclaim", task_id)
    bench.work("git cherry-pick main", task_id=task_id)
    assert "astray" not in notes_on(triago, task_id)


def test_commits_that_conflict_between_the_two_places_are_named_and_not_merged_past(triago, bench, repository):
    task_id = bench.work("echo x > new")
    in_their_checkout(repository, task_id, f"echo repository > new; {COMMIT}")
    sh(folder := folder_of(triago, task_id), f"echo folder > new; {COMMIT}")
    assert "Not shown, as it conflicts" in triago("diff", task_id).err
    assert "new" in triago("merge", task_id, status=1).err
    sh(folder, f"{KEEP_BOTH}; {COMMIT}"), triago("merge", task_id)
    assert (repository / "new").read_text().split() == ["folder", "repository"]
