"""A worker that amends, squashes or rebases what it was given keeps its edits, and loses nobody's work."""

import pytest

from tests.support.git import KEEP_BOTH, files_on, notes_on, sh

COMMIT = "git add -A; git commit -qm Mine"
TIDY = "rm draft; mv feature src/feature; echo tidy > README"
MAIN_MOVES = "echo x > upstream; git add .; git commit -qm Upstream"


@pytest.fixture
def first(bench):
    return bench.work("echo x > draft; echo y > feature; echo rough > README")


def started_before(triago, bench, task_id, script):
    """The task's folder in a second run, after the person has run the script in their checkout."""
    bench.start(task_id), triago("reclaim", task_id)
    sh(triago.show(task_id)["worktree"]["repository"], script)
    return bench.start(task_id).path


@pytest.mark.parametrize(
    "script",
    [
        f"{TIDY}; {COMMIT}; git rebase -q main",
        f"git rebase -q main; {TIDY}",
        f"{TIDY}; git add -A; git commit -q --amend -m Tidy",
        f"{TIDY}; git add -A; git commit -q --amend -m Tidy; git rebase -q main",
        f"{TIDY}; {COMMIT}; git reset -q --soft main~; {COMMIT}",
        f"{TIDY}; {COMMIT}; git reset -q main~",
        f"{TIDY}; {COMMIT}; git rebase -q main; git reset -q --soft main; {COMMIT}",
        f"git pull -q --rebase . main; {TIDY}; {COMMIT}; git reset -q --soft main; {COMMIT}",
        f"{TIDY}; {COMMIT}; GIT_SEQUENCE_EDITOR='sed -i.log 2s/pick/fixup/' git rebase -qi main~",
    ],
)
def test_what_a_worker_deleted_or_moved_stays_so_after_a_rewrite(triago, bench, repository, first, script):
    task_id = bench.task("--parent", first)
    sh(started_before(triago, bench, task_id, MAIN_MOVES), script)
    bench.report(task_id)
    files = files_on(repository, bench.work("true", "--parent", first, "--parent", task_id))
    assert ({"draft", "feature", "src/feature"} & files.keys(), files["README"]) == ({"src/feature"}, "tidy")
    sh(repository, f"git merge-base --is-ancestor triago/{first} triago/{task_id}")


def test_a_conflict_that_a_worker_resolved_in_a_rebase_does_not_return(triago, bench, repository, first):
    task_id = bench.task("--parent", first)
    folder = started_before(triago, bench, task_id, "echo upstream > README; git commit -qam Upstream")
    sh(folder, f"git rebase -q main || {KEEP_BOTH}; git add -A; GIT_EDITOR=true git rebase --continue")
    bench.report(task_id)
    assert files_on(repository, task_id)["README"].split() == ["upstream", "rough"]


@pytest.mark.one_quick_case
def test_a_worker_that_amends_the_persons_commit_still_merges_as_it_meant(bench, repository):
    sh(repository, MAIN_MOVES)
    task_id = bench.work("git mv upstream moved; git commit -q --amend -m Moved")
    sh(repository, f"git merge -q --no-edit triago/{task_id}")
    assert {"upstream", "moved"} & files_on(repository, "", "main").keys() == {"moved"}


def test_a_card_may_ask_for_its_own_branch_to_be_squashed(bench, repository):
    sh(repository, f"git switch -qc feature; touch a; {COMMIT}; touch b; {COMMIT}; git switch -q main")
    bench.work(f"git reset -q --soft main; {COMMIT}", "--branch", "feature")
    assert sh(repository, "git rev-list --count main..feature") == "1"


@pytest.mark.parametrize(
    "script",
    ["git reset -q --hard main; touch own", f"touch own; {COMMIT}; git rebase -q --onto main HEAD~"],
)
def test_work_that_a_worker_dropped_is_brought_back_and_the_worker_is_told(triago, bench, repository, first, script):
    task_id = bench.work(script, "--parent", first, status=1)
    assert all(
        "their version of README, draft, feature" in text for text in (bench.told.err, notes_on(triago, task_id))
    )
    bench.report(task_id)
    assert {"draft", "feature", "own"} <= files_on(repository, task_id).keys()


def test_what_a_rewrite_changed_of_the_given_work_is_named(triago, bench, repository, first):
    task_id = bench.work(f"rm draft; git reset -q --soft main; {COMMIT}", "--parent", first)
    assert "its version of these files stands: draft" in notes_on(triago, task_id)
    assert {"draft", "feature"} & files_on(repository, task_id).keys() == {"feature"}


def test_a_reset_and_an_edit_of_the_same_lines_loses_no_other_file(bench, repository, first):
    task_id = bench.work("git reset -q --hard main; echo mine > README", "--parent", first, status=1)
    sh(bench.prepared.path, KEEP_BOTH)
    bench.report(task_id)
    assert {"draft", "feature"} <= files_on(repository, task_id).keys()


@pytest.mark.one_quick_case
def test_a_worker_cannot_wipe_the_existing_branch_that_its_card_names(bench, repository):
    sh(repository, f"git switch -qc feature; echo theirs > a; {COMMIT}; git switch -q main")
    before = sh(repository, "git rev-parse feature")
    bench.work("git reset -q --hard main; touch own", "--branch", "feature", status=1)
    assert sh(repository, f"git merge-base --is-ancestor {before} feature; git show feature:a") == "theirs"


def test_a_worker_may_amend_the_first_commit_of_the_repository(triago, bench, repository):
    triago("merge", bench.work("git mv README moved; git commit -q --amend --no-edit"))
    assert {"README", "moved"} & files_on(repository, "", "main").keys() == {"moved"}
